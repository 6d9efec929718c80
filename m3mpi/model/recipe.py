"""What a network was made from, and the settings that decide its answers."""

from typing import Any, Literal, Self

import msgspec

from m3mpi.config.options import Data, Decompose, Metric
from m3mpi.dataset.vocabulary import LabelType
from m3mpi.errors import InputError
from m3mpi.model.calibration import Calibration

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


class Choice(msgspec.Struct, frozen=True, kw_only=True):
    """The job keys that training set itself, and the errors on the rows that it held out."""

    keys: dict[str, Any]
    given: dict[str, Any]  # the learner's options that the job set
    metric: Metric | None
    error: float | None
    baseline_error: float | None

    @property
    def described(self) -> str:
        values = {
            key: f"{own:.3g}" if isinstance(own, float) else str(own).lower()
            for key, own in self.keys.items()
        }
        return ", ".join(f"{key}={value}" for key, value in values.items()) or "nothing"


class Recipe(msgspec.Struct, frozen=True, kw_only=True):
    labels: list[str]  # as they are spelt in answers
    label_type: LabelType
    decompose: Decompose
    seed: int
    sources: list[Source]
    reject: float | None = None
    threshold: float | None = None
    choice: Choice | None = None
    class_weight: ClassWeight = None
    balanced: bool = False  # whether calibration chose to train with balanced classes
    # For a network from an earlier format: its digest in this one, and that by which it is known.
    former_digest: tuple[str, str] | None = None

    @property
    def calibration(self) -> Calibration | None:
        """A threshold is the same as weights for the two classes' probabilities."""
        found = self.sources[-1].calibration
        if found is None or self.threshold is None:
            return found
        weights = dict(zip(found.biases, (self.threshold, 1 - self.threshold), strict=True))
        return msgspec.structs.replace(found, weights=weights)

    def with_calibration(self, calibration: Calibration) -> Self:
        last = msgspec.structs.replace(self.sources[-1], calibration=calibration)
        return msgspec.structs.replace(self, sources=[*self.sources[:-1], last])

    def with_threshold(self, threshold: float | None) -> Self:
        if threshold is not None:
            check_threshold(len(self.labels))
            if self.sources[-1].calibration is None:
                raise InputError("a threshold needs a network trained with probability: true")
        return msgspec.structs.replace(self, threshold=threshold)

    def counts(self, classes: list[str]) -> dict[str, int]:
        return {key: sum(source.counts.get(key, 0) for source in self.sources) for key in classes}


def check_threshold(classes: int) -> None:
    if classes != 2:
        raise InputError(f"threshold is for two classes, and there are {classes}; leave it unset")
