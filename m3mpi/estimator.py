"""The scikit-learn estimator."""

import os
import warnings
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import msgspec
import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import (
    check_array,
    check_consistent_length,
    check_is_fitted,
    column_or_1d,
)

from m3mpi import jobfile, plasticity, prediction, training
from m3mpi.data import cells
from m3mpi.data.arrays import from_memory
from m3mpi.data.examples import examples_in, training_examples
from m3mpi.data.table import Table
from m3mpi.errors import InputError
from m3mpi.model import answers, store
from m3mpi.model.network import LabelType, Network
from m3mpi.model.registry import learner_class, make_learner, section_of
from m3mpi.options import Job
from m3mpi.parallel.checkpoint import Memory
from m3mpi.parallel.crew import Crew
from m3mpi.reporting import Reporter

_LABEL_TYPES: dict[str, LabelType] = {"b": "bool", "i": "int", "u": "int", "f": "float"}
_READERS: dict[str, Callable[[str], Any]] = {
    "text": str,
    "int": int,
    "float": float,
    "bool": "True".__eq__,
}
_LEARNER_KEYS = ("C", "kernel", "gamma", "class_weight", "hidden")


class M3Classifier(ClassifierMixin, BaseEstimator):
    """A min-max modular network. docs/python.md lists the parameters.

    With `comm`, every rank of that communicator calls each method, rank 0's data is used, and
    all ranks get the same model, answer or exception.
    """

    def __init__(
        self,
        learner: str = "svm",
        *,
        C: float | None = None,
        kernel: str | None = None,
        gamma: float | str | None = None,
        class_weight: Any = None,
        hidden: int | None = None,
        options: dict[str, Any] | None = None,
        method: str = "auto",
        subset_size: int | None = None,
        subsets: Any = None,
        overlap: float | None = None,
        group: int | str | None = None,
        categorical: Any = "auto",
        scale: str = "auto",
        keep_rows: bool = False,
        reject: float | None = None,
        probability: bool = False,
        random_state: int | None = 0,
        grid: int | str = "auto",
        threads: int | None = None,
        comm: Any = None,
    ) -> None:
        self.learner, self.options = learner, options
        self.C, self.kernel, self.gamma, self.class_weight, self.hidden = (
            C,
            kernel,
            gamma,
            class_weight,
            hidden,
        )
        self.method, self.subset_size, self.subsets = method, subset_size, subsets
        self.overlap, self.group = overlap, group
        self.categorical, self.scale, self.keep_rows = categorical, scale, keep_rows
        self.reject, self.probability, self.random_state = reject, probability, random_state
        self.grid, self.threads, self.comm = grid, threads, comm

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def __sklearn_clone__(self) -> Self:
        """A communicator is shared by the clone, since it cannot be copied."""
        comm, self.comm = self.comm, None
        try:
            return super().__sklearn_clone__().set_params(comm=comm)
        finally:
            self.comm = comm

    def __getstate__(self) -> dict[str, Any]:
        return dict(super().__getstate__()) | {"comm": None, "_rows": None}

    def _job(self, labels: np.ndarray) -> Job:
        named = {key: getattr(self, key) for key in _LEARNER_KEYS if getattr(self, key) is not None}
        sample: Any = 1.0
        if "class_weight" not in learner_class(self.learner).__struct_fields__ and named.pop(
            "class_weight", None
        ):
            # A learner with no weights of its own sees fewer rows of the lighter classes.
            classes = np.unique(labels)
            weights = compute_class_weight(self.class_weight, classes=classes, y=labels)
            sample = dict(zip(classes, weights / weights.max(), strict=True))
        tree = {
            "data": {
                "categorical": self.categorical,
                "scale": self.scale,
                "keep_rows": True,  # in memory, for `extend`; `_adopt` decides about the file
                "case": "keep",
                "sample": sample,
            },
            "decompose": {
                key: getattr(self, key)
                for key in ("method", "subset_size", "subsets", "overlap", "group")
            },
            "learner": {"name": self.learner, **named, **(self.options or {})},
            "seed": self.random_state,
            **{key: getattr(self, key) for key in ("reject", "probability", "grid", "threads")},
        }
        return jobfile.to_job(_plain(tree))

    def _together(self, program: Callable[[Crew], Any]) -> Any:
        crew = Crew(self.comm, threads=self.threads)
        result = crew.lead(lambda: program(crew))
        if crew.size == 1:
            return result
        from mpi4py.util import pkl5

        return pkl5.Intracomm(self.comm).bcast(result)

    def fit(self, X: Any, y: Any) -> Self:
        def program(crew: Crew) -> tuple[Network, np.ndarray]:
            labels = _labels(X, y)
            job, table = self._job(labels), _table(X, labels)
            options = msgspec.structs.replace(job.data, missing=_markers(job, table))
            job = msgspec.structs.replace(job, data=options)
            examples = training_examples(table, options, job.decompose.group)
            examples = examples.for_training(options, job.seed)[0]
            design = training.Design(examples, job, make_learner(job.learner))
            outcome = training.train(design, training.Run(crew, Memory(), Reporter()))
            return self._finished(outcome, labels.dtype)

        return self._adopt(*self._together(program))

    def extend(self, X: Any, y: Any, old: Any = None) -> Self:
        """Learns new classes, or new rows of known ones, and keeps every existing module.

        A loaded model that holds no rows needs `old`: paths, or the earlier (X, y) pairs.
        """
        check_is_fitted(self)

        def program(crew: Crew) -> tuple[Network, np.ndarray]:
            network, labels = self.network_, _labels(X, y)
            plasticity.check_modular(network)
            options = msgspec.structs.replace(network.reading, keep_rows=True)
            group = network.recipe.decompose.group
            examples = examples_in(
                self._checked(_table(X, labels)), network.encoding.schema, options, group
            )
            design = plasticity.design_extension(
                network, examples, Job(data=options, grid=self._job(labels).grid)
            )
            rows = self._rows if self._rows is not None else self._old_rows(old)
            outcome = plasticity.extend(
                network, rows, design, training.Run(crew, Memory(), Reporter())
            )
            same_kind = labels.dtype.kind == self.classes_.dtype.kind
            return self._finished(outcome, labels.dtype if same_kind else None)

        return self._adopt(*self._together(program))

    def _old_rows(self, old: Any) -> Any:
        network = self.network_
        given = [] if old is None else old if isinstance(old, list) else [old]
        arrays = [_table(pair[0], _labels(*pair)) for pair in given if isinstance(pair, tuple)]
        paths = [os.fspath(path) for path in given if not isinstance(path, tuple)]
        tables = [examples_in(table, network.encoding.schema, network.reading) for table in arrays]
        return plasticity.recorded_rows(network, paths, tables)

    def forget(self, label: Any) -> Self:
        """Removes a class, with its modules and its rows."""
        check_is_fitted(self)
        network = plasticity.forget(replace(self.network_, kept_rows=self._rows), str(label))
        return self._adopt(network, _typed_labels(network).astype(self.classes_.dtype))

    def _finished(self, outcome: training.Outcome, dtype: Any) -> tuple[Network, np.ndarray]:
        if unfinished := np.count_nonzero(~outcome.journal.converged):
            warnings.warn(
                f"{unfinished} modules did not converge", ConvergenceWarning, stacklevel=2
            )
        network = outcome.network
        if dtype is not None:
            kind = _LABEL_TYPES.get(dtype.kind, "text")
            network = replace(
                network, recipe=msgspec.structs.replace(network.recipe, label_type=kind)
            )
        labels = _typed_labels(network)
        return network, labels if dtype is None or dtype.kind in "US" else labels.astype(dtype)

    def _adopt(self, network: Network, labels: np.ndarray) -> Self:
        self._rows, self._labels = network.kept_rows, labels
        self.network_ = (
            network if self.keep_rows or self._rows is None else replace(network, kept_rows=None)
        )
        self._order = np.argsort(labels, kind="stable")
        self.classes_ = labels[self._order]
        schema = network.encoding.schema
        columns = [c for c in range(schema.columns) if c != schema.label]
        self.n_features_in_ = len(columns)
        self.__dict__.pop("feature_names_in_", None)
        if schema.names:
            self.feature_names_in_ = np.array([schema.names[c] for c in columns], object)
        return self

    @property
    def digest_(self) -> str:
        return self.network_.digest

    @property
    def n_modules_(self) -> int:
        return self.network_.module_count

    def _checked(self, table: Table) -> Table:
        schema = self.network_.encoding.schema
        if not (table.names and schema.names) and table.width not in (
            self.n_features_in_,
            len(schema.used),
        ):
            raise InputError(
                f"X has {table.width} features, but M3Classifier is expecting "
                f"{self.n_features_in_} features as input"
            )
        return table

    def _ask(self, X: Any, with_scores: bool) -> Any:
        check_is_fitted(self)
        network = self.network_

        def program(crew: Crew) -> prediction.Answer:
            features, _ = network.encoding.schema.extract(self._checked(_table(X)), network.reading)
            return prediction.answer_all(
                crew, prediction.Question(network, self.reject, with_scores), features
            )

        return self._together(program)

    def predict(self, X: Any) -> np.ndarray:
        """With `reject`, an array of objects in which rejected rows are "unknown"."""
        found = self._ask(X, False).classes
        if self.reject is None:
            return np.asarray(self._labels[found])
        return np.asarray(np.array([*self._labels.tolist(), "unknown"], object)[found])

    def decision_function(self, X: Any) -> np.ndarray:
        """g for each class; for two classes, one value that is above zero for the second."""
        scores = self._ask(X, True).scores[:, self._order].astype(np.float64)
        return np.asarray((scores[:, 1] - scores[:, 0]) / 2 if len(self.classes_) == 2 else scores)

    @available_if(lambda self: self.probability)
    def predict_proba(self, X: Any) -> np.ndarray:
        scores, temperature = self._ask(X, True).scores, self.network_.recipe.temperature
        if temperature is None:
            raise InputError("this model was fitted without probability=True")
        return answers.probabilities(scores[:, self._order], temperature)

    def save(self, path: str | os.PathLike[str]) -> None:
        check_is_fitted(self)
        self._together(lambda _: store.save(self.network_, Path(path)))

    @classmethod
    def load(cls, path: str | os.PathLike[str], learner: str | None = None) -> Self:
        """`learner` names the plug-in that the file may import, if it needs one."""
        network = store.load(Path(path), learner)
        recipe, options = network.recipe, section_of(network.learner)
        decompose = msgspec.structs.asdict(recipe.decompose)
        del decompose["module_mb"]
        model = cls(
            options.pop("name"),
            options=options,
            scale=recipe.sources[0].options.scale,
            keep_rows=network.kept_rows is not None,
            reject=recipe.reject,
            probability=recipe.temperature is not None,
            random_state=recipe.seed,
            **decompose,
        )
        return model._adopt(network, _typed_labels(network))


load = M3Classifier.load


def _typed_labels(network: Network) -> np.ndarray:
    return np.array(list(map(_READERS[network.recipe.label_type], network.recipe.labels)))


def _plain(value: Any) -> Any:
    """Parameters as a job file would hold them."""
    if isinstance(value, dict):
        return {str(key): _plain(inner) for key, inner in value.items()}
    if isinstance(value, (list, tuple, range)):
        return list(map(_plain, value))
    return value.tolist() if isinstance(value, (np.generic, np.ndarray)) else value


def _markers(job: Job, table: Table) -> list[str]:
    """The words for a missing value, less any that the caller uses as a label."""
    labels = cells.markers(table.labels.cells if table.labels else [])
    return [marker for marker in job.data.missing if marker.casefold() not in labels]


def _labels(X: Any, y: Any) -> np.ndarray:
    if y is None:
        raise InputError("M3Classifier requires y to be passed, but the target y is None")
    labels: np.ndarray = column_or_1d(y, warn=True)
    check_consistent_length(X, labels)
    if labels.dtype.kind not in "biuU":
        check_classification_targets(labels)
    return labels


def _table(X: Any, labels: np.ndarray | None = None) -> Table:
    plain = type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype.kind in "biuf"
    if not plain and not (hasattr(X, "iloc") and X.ndim == 2 and X.size):
        X = check_array(X, accept_sparse="csr", dtype=None, ensure_all_finite=False)
    return from_memory(X, labels)
