"""The keys of a job, with their types and defaults. docs/jobs.md describes each."""

import functools
import re
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct, field

from m3mpi.errors import InputError, nearest

GENERATED = ("sklearn:", "synthetic:")  # sources that are not files
DEFAULT_LEARNER = "svm"

Count = Annotated[int, Meta(ge=1, le=2**31 - 1)]
Share = Annotated[float, Meta(gt=0, le=1)]
Column = int | str
Paths = str | list[str]  # each a file, a folder or a glob
Metric = Literal["error", "balanced_error", "roc_auc", "pr_auc", "log_loss", "f1"]


class Section(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    pass


class Data(Section, frozen=True, kw_only=True):
    train: Paths = ""
    test: Paths | None = None
    folder: str = ""
    holdout: Annotated[float, Meta(ge=0, lt=1)] = 0.0
    sample: Share | dict[str, Share] = 1.0
    label: Column | None = None
    weight: Column | None = None
    ignore: list[Column] = []
    categorical: Literal["auto", "all"] | list[Column] = "auto"
    numeric: list[Column] = []
    scale: Literal["auto", "standard", "range", "length", "none"] = "auto"
    weigh_columns: bool | None = None
    keep_rows: bool = False
    header: bool | None = None
    separator: str | None = None
    decimal: Literal[".", ","] | None = None
    skip: Annotated[int, Meta(ge=0)] | None = None
    encoding: str = "utf-8-sig"
    date_order: Literal["day_first", "month_first"] | None = None
    first_index: Literal[0, 1] | None = None
    missing: list[str] | None = None
    case: Literal["refuse", "fold", "keep"] = "refuse"
    label_strip: str = ""
    unlabelled: Literal["refuse", "skip"] = "refuse"


class Decompose(Section, frozen=True, kw_only=True):
    method: Literal["auto", "random", "hyperplane", "cluster", "cells", "group", "none"] = "auto"
    subset_size: Count | None = None
    cell_size: Annotated[int, Meta(ge=8, le=2**31 - 1)] | None = None
    subsets: Count | dict[str, Count] | None = None
    overlap: Annotated[float, Meta(ge=0, le=4)] | None = None
    reweight: Annotated[float, Meta(ge=0, le=1)] | None = None
    group: Column | None = None
    module_mb: Count = 2048


class Validation(Section, frozen=True, kw_only=True):
    group: Column | None = None
    time: Column | None = None
    folds: Annotated[int, Meta(ge=2, le=100)] | None = None


class Checkpoint(Section, frozen=True, kw_only=True):
    enabled: bool = True
    every_seconds: Annotated[float, Meta(ge=0)] = 60.0


class Job(Section, frozen=True, kw_only=True):
    data: Data = field(default_factory=Data)
    decompose: Decompose = field(default_factory=Decompose)
    validation: Validation = field(default_factory=Validation)
    learner: dict[str, Any] = {}
    reject: Annotated[float, Meta(ge=-1e30, le=1e30)] | None = None
    probability: bool = False
    threshold: Annotated[float, Meta(gt=0, lt=1)] | None = None
    positive: str | bool | int | float | None = None
    metric: Metric | None = None
    grid: Count | Literal["auto"] = "auto"
    threads: Annotated[int, Meta(ge=1, le=4096)] | None = None
    memory_mb: Count | None = None
    seed: Annotated[int, Meta(ge=0, le=2**63 - 1)] = 0
    checkpoint: Checkpoint = field(default_factory=Checkpoint)
    output: str | None = None

    @property
    def is_calibrated(self) -> bool:
        return self.probability or self.threshold is not None or self.metric == "log_loss"

    @property
    def learner_name(self) -> str:
        name = str(self.learner.get("name", DEFAULT_LEARNER))
        return name if ":" in name else name.lower()


def convert[Options: Struct](given: Any, kind: type[Options], prefix: str = "") -> Options:
    """Checks keys and values, and words any fault in terms of the job's dotted keys."""
    _check_keys(given, kind, prefix)
    try:
        return msgspec.convert(given, kind, strict=False)
    except msgspec.ValidationError as error:
        fault, _, where = str(error).partition(" - at `$.")
        path = re.split(r"[\[`]", where)[0]
        *sections, key = path.split(".")
        for section in sections:
            kind, given = _fields(kind)[section], given[section]
        if not key:
            raise InputError(f"{prefix.rstrip('.') or 'the job'}: {fault}") from None
        allowed = re.findall(r"Literal\[(.*?)]", str(_fields(kind)[key]))
        hint = f" (it may be {', '.join(allowed)})" if allowed else ""
        raise InputError(f"{prefix}{path} cannot be {given[key]!r}: {fault}{hint}") from None


@functools.cache
def _fields(kind: type[Struct]) -> dict[str, Any]:
    return {entry.name: entry.type for entry in msgspec.structs.fields(kind)}


def _check_keys(given: Any, kind: type[Struct], prefix: str) -> None:
    fields = _fields(kind)
    for key, value in given.items() if isinstance(given, dict) else ():
        if key not in fields:
            elsewhere = [f"{name}.{inner}" for name in fields for inner in _keys(fields[name])]
            moved = [path for path in elsewhere if path.endswith(f".{key}")]
            hint = nearest(prefix + str(key), moved or [prefix + name for name in fields])
            raise InputError(f"unknown key {prefix + str(key)!r}; {hint}")
        if _keys(fields[key]):
            _check_keys(value, fields[key], f"{prefix}{key}.")


def _keys(kind: Any) -> tuple[str, ...]:
    return tuple(getattr(kind, "__struct_fields__", ()))
