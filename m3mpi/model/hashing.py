"""Hashes of arrays and of the plain facts that go with them."""

from collections.abc import Iterable
from typing import Any

import msgspec
import numpy as np
import xxhash


def arrays_of(rows: Any) -> dict[str, np.ndarray]:
    if isinstance(rows, np.ndarray):
        return {"rows": rows}
    columns, starts = rows.indices.astype(np.int32, copy=False), rows.indptr.astype(np.int64)
    return {"values": rows.data, "columns": columns, "starts": starts}


def hashed(digest: Any, facts: object, arrays: Iterable[np.ndarray]) -> Any:
    digest.update(msgspec.json.encode(facts, order="deterministic"))
    for array in arrays:
        digest.update(f"{array.dtype.str}{array.shape}".encode())
        digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8))
    return digest


def fingerprint(facts: object, rows: Any) -> str:
    return str(hashed(xxhash.xxh3_128(), facts, arrays_of(rows).values()).hexdigest())
