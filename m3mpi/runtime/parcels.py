"""Values on their way to another rank.

mpi4py pickles a message inside the call that sends it, and unpickles it inside the one that
receives it. A failure there leaves other ranks waiting. A parcel is packed before and opened after,
where its failure can be reported like any other.
"""

import pickle
from typing import Any, NamedTuple

from m3mpi.io.packing import pieces_of


class Parcel(NamedTuple):
    pieces: list[Any]

    @classmethod
    def of(cls, value: object) -> Parcel:
        return cls(pieces_of(value))

    def __reduce__(self) -> tuple[Any, ...]:
        """Its arrays travel without a copy."""
        return Parcel, (list(map(pickle.PickleBuffer, self.pieces)),)


def opened(value: Any) -> Any:
    """What a parcel holds. A value that never left its rank needs none."""
    if isinstance(value, Parcel):
        return pickle.loads(value.pieces[0], buffers=value.pieces[1:])
    return value
