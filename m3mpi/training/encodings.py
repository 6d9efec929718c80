"""A job's encoding, with the column weights that a kernel may want."""

import functools

import numpy as np

from m3mpi.config.options import Job
from m3mpi.dataset.dataset import Dataset
from m3mpi.encoding import relevance
from m3mpi.encoding.encoder import Encoder, in_class_order
from m3mpi.encoding.encoding import Encoding, fit_encoding
from m3mpi.learners.protocol import Learner
from m3mpi.model.hashing import fingerprint
from m3mpi.model.registry import make_learner
from m3mpi.training.folds import Fold, Splitter

_FEW_CATEGORIES = 24  # Up to so many get their indicators whatever the labels are.
_MOST_ROWS = 8000  # on either side of a trial


class FoldEncodings:
    """What an encoding learnt from labels is learnt again from each fold's own rows."""

    def __init__(self, job: Job, whole: Encoding) -> None:
        self.job, self.whole = job, whole
        self._by_rows: dict[str, Encoding] = {}  # A fold may serve several candidates.

    def of(self, dataset: Dataset) -> Encoding:
        name = fingerprint(fingerprint(None, dataset.chosen_weights), dataset.labels)
        if name not in self._by_rows:
            self._by_rows[name] = self._fit(dataset)
        return self._by_rows[name]

    def _fit(self, dataset: Dataset) -> Encoding:
        job, encoding = self.job, self.whole
        if any(len(keys) > _FEW_CATEGORIES for keys in dataset.schema.categories.values()):
            encoding = fit_encoding(dataset, make_learner(job.learner), job.data.scale, job.seed)
        if not job.data.weigh_columns:
            return encoding
        sample = dataset.thinned(relevance.rows_for_weights(encoding, len(dataset)), job.seed)
        return with_column_weights(
            encoding, sample, job.learner.get("kernel") == "laplace", job.seed
        )


class Encodings:
    """The candidates' encodings, each fitted once, and the sample that they are tried on."""

    def __init__(self, dataset: Dataset, trained: Dataset, job: Job) -> None:
        self.dataset, self.trained, self.job = dataset, trained, job
        self.trial_rows = min(max(len(trained) // 8, 400), _MOST_ROWS)
        self._plain: dict[str, Encoding] = {}
        self._weighted: dict[tuple[bool, bool], Encoding] = {}

    def plain(self, learner: Learner) -> Encoding:
        if learner.features not in self._plain:
            scale, seed = self.job.data.scale, self.job.seed
            self._plain[learner.features] = fit_encoding(self.dataset, learner, scale, seed)
        return self._plain[learner.features]

    @functools.cached_property
    def _rows_for_weights(self) -> int:
        return relevance.rows_for_weights(next(iter(self._plain.values())), len(self.trained))

    @functools.cached_property
    def _sample(self) -> tuple[Dataset, Fold]:
        held = min(max(len(self.trained) // 6, 600), _MOST_ROWS)
        size = max(self.trial_rows, self._rows_for_weights) + held
        sample = self.trained.thinned(size, self.job.seed).gathered()
        return sample, Splitter(sample, self.job.seed).hold_out(min(held / len(sample), 0.4))

    @property
    def fold(self) -> Fold:
        return self._sample[1]

    def for_trial(self, job: Job) -> Encoding:
        return self._for(job, sees_all=False)

    def final(self, job: Job) -> Encoding:
        """The trial's column weights serve again, unless they were learnt from too few rows."""
        if not job.data.weigh_columns:
            return self.plain(make_learner(job.learner))
        sample, fold = self._sample
        return self._for(job, len(fold.trained) < 0.8 * min(self._rows_for_weights, len(sample)))

    def _for(self, job: Job, sees_all: bool) -> Encoding:
        encoding = self.plain(make_learner(job.learner))
        if not job.data.weigh_columns:
            return encoding
        key = sees_all, job.learner.get("kernel") == "laplace"
        if key not in self._weighted:
            rows = self._sample[0] if sees_all else self.fold.trained
            rows = rows.thinned(self._rows_for_weights, job.seed)
            self._weighted[key] = with_column_weights(encoding, rows, key[1], job.seed)
        return self._weighted[key]


def with_column_weights(
    encoding: Encoding, sample: Dataset, is_laplace: bool, seed: int
) -> Encoding:
    shuffle = np.random.default_rng(seed).permutation(len(sample))
    order = np.argsort(sample.chosen_labels, kind="stable")[shuffle]
    rows = in_class_order(sample, Encoder(encoding))[shuffle]
    labels, row_weights = sample.chosen_labels[order], sample.chosen_weights[order]
    factors = relevance.column_weights(rows, labels, row_weights, encoding, is_laplace, seed)
    return encoding.with_column_weights(factors)
