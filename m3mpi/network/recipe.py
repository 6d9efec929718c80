"""What a network was made from, and the settings that decide its answers."""

from typing import Literal, Self

import msgspec

from m3mpi.config.options import Data, Decompose
from m3mpi.data.vocabulary import LabelType
from m3mpi.network.calibration import Calibration

ClassWeight = dict[str, float] | Literal["balanced"] | None


class Source(msgspec.Struct, frozen=True, kw_only=True):
    """A training table. Its path is `options.train`, or empty for arrays in memory."""

    options: Data
    stage: int  # of the encoding, when it was learnt
    # For each class: a hash of its encoded rows, its rows before any sampling, and for each
    # categorical feature the categories that it has, which formats 1 and 2 did not record.
    fingerprints: dict[str, str]
    counts: dict[str, int]
    categories: dict[str, list[list[int]]] | None
    calibration: Calibration | None = None  # of the whole network, once this source was learnt


class Recipe(msgspec.Struct, frozen=True, kw_only=True):
    labels: list[str]  # as they are spelt in answers
    label_type: LabelType
    decompose: Decompose
    seed: int
    sources: list[Source]
    reject: float | None = None
    class_weight: ClassWeight = None
    balanced: bool = False  # whether calibration chose to train with balanced classes
    # For a network from an earlier format: its digest in this one, and that by which it is known.
    former_digest: tuple[str, str] | None = None

    @property
    def calibration(self) -> Calibration | None:
        return self.sources[-1].calibration

    def with_calibration(self, calibration: Calibration) -> Self:
        last = msgspec.structs.replace(self.sources[-1], calibration=calibration)
        return msgspec.structs.replace(self, sources=[*self.sources[:-1], last])

    def counts(self, classes: list[str]) -> dict[str, int]:
        return {key: sum(source.counts.get(key, 0) for source in self.sources) for key in classes}
