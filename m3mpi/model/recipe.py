"""What a network was made from, and the settings that decide its answers."""

from typing import Any, Literal, Self

import msgspec
import numpy as np

from m3mpi.config.options import Data, Decompose, Metric, Paths, Validation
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
    masses: dict[str, float] | None = None  # the weight of those rows together, if they have any
    are_counts: bool = False  # whether those weights say how often each row occurred
    calibration: Calibration | None = None  # of the whole network, once this source was learnt


class Choice(msgspec.Struct, frozen=True, kw_only=True):
    """The job keys that training set itself, and the errors on the rows that it held out."""

    keys: dict[str, Any]
    given: dict[str, Any]  # the learner's options that the job set
    error: float | None = None
    baseline_error: float | None = None
    is_useless: bool = False  # whether, by the job's metric, a constant answer did as well there

    @property
    def described(self) -> str:
        values = {
            key: f"{value:.3g}" if isinstance(value, float) else str(value).lower()
            for key, value in self.keys.items()
        }
        return ", ".join(f"{key}={value}" for key, value in values.items()) or "nothing"


class Recipe(msgspec.Struct, frozen=True, kw_only=True):
    labels: list[str]  # as they are spelt in answers
    label_type: LabelType
    decompose: Decompose
    validation: Validation | None = None  # None if it was split row by row, before format 4
    seed: int
    sources: list[Source]
    reject: float | None = None
    threshold: float | None = None
    positive: str | None = None  # the key of one of two classes; the second if None
    metric: Metric | None = None
    choice: Choice | None = None
    class_weight: ClassWeight = None
    balanced: bool = False  # whether calibration chose to train with balanced classes
    balanced_rows: float | None = None  # the weight that balancing gives each class
    # For a network from an earlier format: its digest in this one, and that by which it is known.
    former_digest: tuple[str, str] | None = None

    @property
    def calibration(self) -> Calibration | None:
        """A threshold is the same as weights for the two classes' probabilities."""
        fitted = self.sources[-1].calibration
        if fitted is None or self.threshold is None:
            return fitted
        positive = self.positive or list(fitted.biases)[1]
        weights = {
            key: 1 - self.threshold if key == positive else self.threshold for key in fitted.biases
        }
        return msgspec.structs.replace(fitted, weights=weights)

    @property
    def files(self) -> list[Paths | None]:
        """Those that it was trained or tested on."""
        return [
            path for source in self.sources for path in (source.options.train, source.options.test)
        ]

    def with_last_source(self, **changes: Any) -> Self:
        last = msgspec.structs.replace(self.sources[-1], **changes)
        return msgspec.structs.replace(self, sources=[*self.sources[:-1], last])

    def with_threshold(self, threshold: float | None) -> Self:
        if threshold is not None:
            check_threshold(len(self.labels))
            if self.sources[-1].calibration is None:
                raise InputError("a threshold needs a network trained with probability: true")
        return msgspec.structs.replace(self, threshold=threshold)

    def masses(self, classes: list[str], sampled: bool = False) -> dict[str, float]:
        """The weight of each class's rows together, or of those that `data.sample` kept."""
        masses = dict.fromkeys(classes, 0.0)
        for source in self.sources:
            shares = source.options.sample if sampled else 1.0
            for key, mass in (source.masses or source.counts).items():
                masses[key] += mass * (shares.get(key, 1.0) if isinstance(shares, dict) else shares)
        return masses

    @property
    def are_counts(self) -> bool:
        """Whether the rows' weights say how often each occurred."""
        weighted = [source.are_counts for source in self.sources if source.masses]
        return bool(weighted) and all(weighted)

    @property
    def trained_with(self) -> ClassWeight:
        return "balanced" if self.balanced else self.class_weight

    def class_factors(self, classes: list[str]) -> np.ndarray:
        """Each class's weight in its modules."""
        masses = self.masses(classes, sampled=True)
        return _class_weights(self.trained_with, masses, self.balanced_rows)

    def preferences(self, classes: list[str]) -> dict[str, float]:
        """Each class's weight in the choice of an answer from the probabilities."""
        weights = _class_weights(self.class_weight, self.masses(classes), None)
        return dict(zip(classes, weights.tolist(), strict=True))


def _class_weights(given: ClassWeight, masses: dict[str, float], even: float | None) -> np.ndarray:
    """Balancing makes the mass of each class `even`, or else their mean."""
    if given != "balanced":
        return np.array([(given or {}).get(key, 1.0) for key in masses])
    even = even or sum(masses.values()) / sum(mass > 0 for mass in masses.values())
    return np.array([even / mass if mass else 1.0 for mass in masses.values()])


def check_threshold(classes: int) -> None:
    if classes != 2:
        raise InputError(f"threshold is for two classes, and there are {classes}; leave it unset")
