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
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from m3mpi.checkpoint.folder import Sink
from m3mpi.config import jobfile
from m3mpi.config.options import Data, Job
from m3mpi.data.examples import examples_in, training_examples
from m3mpi.data.novelty import Novelty
from m3mpi.errors import InputError
from m3mpi.estimator.conversions import (
    as_labels,
    as_plain,
    as_table,
    shares_for,
    sparing_labels,
    with_labels,
)
from m3mpi.io.table import Table
from m3mpi.network import answers
from m3mpi.network import file as network_file
from m3mpi.network.network import Network
from m3mpi.network.registry import learner_class, make_learner, section_of
from m3mpi.reporting import Reporter
from m3mpi.runtime.executor import Executor
from m3mpi.workflows import extend as plasticity
from m3mpi.workflows import predict as prediction
from m3mpi.workflows import recorded as old_rows
from m3mpi.workflows import train as training
from m3mpi.workflows.decompose import Design

_LEARNER_KEYS = ("C", "kernel", "gamma", "class_weight", "hidden")
_DECOMPOSE_KEYS = ("method", "subset_size", "subsets", "overlap", "reweight", "group")
_DATA_KEYS = ("categorical", "numeric", "ignore", "missing", "scale")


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
        reweight: float | None = None,
        group: int | str | None = None,
        categorical: Any = "auto",
        numeric: Any = None,
        ignore: Any = None,
        missing: Any = None,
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
        self.C, self.kernel, self.gamma = C, kernel, gamma
        self.class_weight, self.hidden = class_weight, hidden
        self.method, self.subset_size, self.subsets = method, subset_size, subsets
        self.overlap, self.reweight, self.group = overlap, reweight, group
        self.categorical, self.numeric, self.ignore = categorical, numeric, ignore
        self.missing, self.scale, self.keep_rows = missing, scale, keep_rows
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

    def _given(self, keys: tuple[str, ...]) -> dict[str, Any]:
        return {key: getattr(self, key) for key in keys if getattr(self, key) is not None}

    def _job(self, labels: np.ndarray, known: Any = ()) -> Job:
        named = self._given(_LEARNER_KEYS)
        weighs = "class_weight" in learner_class(self.learner).__struct_fields__
        weights = None if weighs else named.pop("class_weight", None)
        tree = {
            "data": {
                **self._given(_DATA_KEYS),
                "keep_rows": True,  # in memory, for `extend`; `_adopt` decides about the file
                "case": "keep",
                "sample": shares_for(weights, labels, known) if weights else 1.0,
            },
            "decompose": self._given(_DECOMPOSE_KEYS),
            "learner": {"name": self.learner, **(self.options or {}), **named},
            "seed": self.random_state,
            **self._given(("reject", "probability", "grid", "threads")),
        }
        return jobfile.to_job(as_plain(tree))

    def _together(self, program: Callable[[Executor], Any]) -> Any:
        executor = Executor(self.comm, threads=self.threads)
        return executor.lead(lambda: program(executor), tell_all=True)

    def fit(self, X: Any, y: Any) -> Self:
        def program(executor: Executor) -> tuple[Network, np.ndarray]:
            labels = as_labels(X, y)
            job, table = self._job(labels), as_table(X, labels)
            options = sparing_labels(job.data, table)
            job = msgspec.structs.replace(job, data=options)
            examples = training_examples(table, options, job.decompose.group)
            examples = examples.for_training(options, job.seed)[0]
            design = Design(examples, job, make_learner(job.learner))
            outcome = training.train(design, training.Run(executor, Sink(), Reporter()))
            return self._finished(outcome, labels.dtype)

        return self._adopt(*self._together(program))

    def extend(self, X: Any, y: Any, old: Any = None) -> Self:
        """Learns new classes, or new rows of known ones, and keeps every existing module.

        A loaded model that holds no rows needs `old`: paths, or the earlier (X, y) pairs.
        """
        check_is_fitted(self)

        def program(executor: Executor) -> tuple[Network, np.ndarray]:
            network, labels = self.network_, as_labels(X, y)
            plasticity.check_modular(network)
            table = self._checked(as_table(X, labels))
            job = self._job(labels, self.classes_)
            options = msgspec.structs.replace(
                network.reading, keep_rows=True, sample=job.data.sample
            )
            options = sparing_labels(options, table)
            group = network.recipe.decompose.group
            examples = examples_in(table, network.encoding.schema, options, group)
            examples = examples.for_training(options, network.recipe.seed)[0]
            job = msgspec.structs.replace(job, data=options)
            design = plasticity.design_extension(network, examples, job, Reporter())
            rows = self._rows if self._rows is not None else self._old_rows(old)
            outcome = plasticity.extend(
                network, rows, design, training.Run(executor, Sink(), Reporter())
            )
            same_kind = labels.dtype.kind == self.classes_.dtype.kind
            return self._finished(
                outcome, np.result_type(labels, self.classes_) if same_kind else None
            )

        return self._adopt(*self._together(program))

    def _old_rows(self, old: Any) -> Any:
        network = self.network_
        given = [] if old is None else old if isinstance(old, list) else [old]
        arrays = [as_table(pair[0], as_labels(*pair)) for pair in given if isinstance(pair, tuple)]
        paths = [os.fspath(path) for path in given if not isinstance(path, tuple)]
        tables = [examples_in(table, network.encoding.schema, network.reading) for table in arrays]
        return old_rows.recorded_rows(network, paths, tables)

    def forget(self, label: Any) -> Self:
        """Removes a class, with its modules and its rows."""
        check_is_fitted(self)
        network = (
            self.network_ if self._rows is None else replace(self.network_, kept_rows=self._rows)
        )
        return self._adopt(
            *with_labels(plasticity.forget(network, str(label)), self.classes_.dtype)
        )

    def _finished(self, outcome: training.Outcome, dtype: Any) -> tuple[Network, np.ndarray]:
        if unfinished := np.count_nonzero(~outcome.journal.converged):
            warnings.warn(
                f"{unfinished} modules did not converge", ConvergenceWarning, stacklevel=2
            )
        return with_labels(outcome.network, dtype)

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

        def program(executor: Executor) -> prediction.Answer:
            features, _ = network.encoding.schema.extract(
                self._checked(as_table(X)), network.reading
            )
            if network.encoding.schema.categories:
                Novelty(network.encoding.schema).add(features).report(Reporter())
            return prediction.answer_all(
                executor, prediction.Question(network, self.reject, with_scores), features
            )

        return self._together(program)

    def predict(self, X: Any) -> np.ndarray:
        """With `reject`, an array of objects in which rejected rows are "unknown"."""
        found = self._ask(X, False).classes
        if self.reject is None:
            return np.asarray(self._labels[found])
        return np.asarray(np.array([*self._labels.tolist(), self.network_.refusal], object)[found])

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of rows that are right, which rejected ones are not."""
        if self.reject is None:
            return float(super().score(X, y, sample_weight))
        right = self.predict(X) == as_labels(X, y).astype(object)
        return float(np.average(right, weights=sample_weight))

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
        self._together(lambda _: network_file.save(self.network_, Path(path)))

    @classmethod
    def load(cls, path: str | os.PathLike[str], learner: str | None = None) -> Self:
        """`learner` names the plug-in that the file may import, if it needs one."""
        network = network_file.load(Path(path), learner)
        recipe, options = network.recipe, section_of(network.learner)
        # A file's columns are numbered with its label among them, and an array's without.
        data = recipe.sources[0].options
        columns: dict[str, Any] = {}
        if not data.train:
            columns = {"ignore": data.ignore or None, "numeric": data.numeric or None}
        if not data.train or data.categorical == "all":
            columns["categorical"] = data.categorical
        model = cls(
            options.pop("name"),
            **{key: options.pop(key) for key in _LEARNER_KEYS if key in options},
            options=options,
            scale=data.scale,
            missing=None if data.missing == Data().missing else data.missing,
            keep_rows=network.kept_rows is not None,
            reject=recipe.reject,
            probability=recipe.temperature is not None,
            random_state=recipe.seed,
            **columns,
            **{key: getattr(recipe.decompose, key) for key in _DECOMPOSE_KEYS},
        )
        return model._adopt(*with_labels(network))


load = M3Classifier.load
