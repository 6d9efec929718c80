"""The scikit-learn estimator."""

import os
import warnings
from collections.abc import Callable
from dataclasses import replace
from operator import attrgetter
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
from m3mpi.config.options import Job
from m3mpi.dataset import inference, splitting
from m3mpi.dataset.dataset import Dataset
from m3mpi.editing import extend
from m3mpi.editing.forget import forget
from m3mpi.editing.recorded import recorded_datasets
from m3mpi.errors import InputError
from m3mpi.estimator.conversions import as_labels, as_plain, as_table, typed_labels
from m3mpi.estimator.messages import LEARNER_KEYS, in_python
from m3mpi.explain.importance import importances
from m3mpi.io.table import Expectation, Table
from m3mpi.model import file as network_file
from m3mpi.model.network import Network
from m3mpi.model.registry import learner_class
from m3mpi.prediction import predict
from m3mpi.reporting import Printer, Reporter
from m3mpi.runtime.executor import Executor
from m3mpi.training.fit import Outcome
from m3mpi.training.folds import check_splittable
from m3mpi.training.run import Run
from m3mpi.training.train import train

_DECOMPOSE_KEYS = ("method", "subset_size", "subsets", "cell_size", "overlap", "reweight", "group")
_DATA_KEYS = ("categorical", "numeric", "ignore", "missing", "date_order", "scale", "weigh_columns")


class M3Classifier(ClassifierMixin, BaseEstimator):
    """A min-max modular network: many small two-class modules, joined by MIN and MAX units.

    X may be an array, a sparse matrix or a data frame, with text columns and missing values.

    Parameters
    ----------
    learner : str, default="svm"
        The algorithm that trains each module: "svm", "boost", "mlp", "perceptron", "aq", "id3",
        "gzc", or a plug-in's "module:Class".
    C : float, default=None
        The svm's penalty on mistakes. What the svm is not given, it chooses.
    kernel : {"rbf", "laplace", "linear"}, default=None
        The svm's kernel. With a `gamma` it is "rbf" unless given.
    gamma : float or {"scale", "auto"}, default=None
        How quickly the kernel falls with distance.
    class_weight : dict or "balanced", default=None
        A factor on the weight of each class's rows, for any learner.
    hidden : int, default=None
        The mlp's hidden units; 5 unless given.
    max_depth : int, default=None
        The most levels of an id3 tree.
    options : dict, default=None
        Any further options of the learner, as docs/learners.md lists them.
    method : {"auto", "cells", "random", "hyperplane", "cluster", "group", "none"}, default="auto"
        How the problem is divided into modules.
    subset_size : int, default=None
        Cut each class into subsets of about so many rows.
    subsets : int or dict, default=None
        Or into so many subsets, for all classes or for each.
    cell_size : int, default=None
        The most rows in a cell, not counting those that it borrows from its neighbours.
    overlap : float, default=None
        The rows that a subset or cell borrows from its neighbours, as a share of its own.
    reweight : float, default=None
        A subset weighs as the rows that it stands for, to this power.
    group : int or str, default=None
        A column whose values give the subsets. It is not a feature.
    categorical : "auto", "all" or list, default="auto"
        The columns to take as categories, besides those of text.
    numeric : list, default=None
        The columns to take as numbers, whatever they look like.
    ignore : list, default=None
        The columns to leave out.
    missing : list of str, default=None
        The words that mean a missing value, in place of the usual ones.
    date_order : {"day_first", "month_first"}, default=None
        How to read dates such as 01/02/2024, where their column does not show it.
    scale : {"auto", "standard", "range", "length", "none"}, default="auto"
        How numeric columns are scaled. "length" scales them to their range, and then each row to
        unit length.
    weigh_columns : bool, default=None
        Whether a kernel svm weighs each column by how much it tells about the class.
    keep_rows : bool, default=False
        Whether a saved model holds its training rows, so that `extend` needs no `old`.
    reject : float, default=None
        Answer "unknown" where no class's score reaches this.
    probability : bool, default=False
        Whether to calibrate probabilities by cross-validation, for `predict_proba`.
    threshold : float, default=None
        For two classes, the probability above which the positive one is answered. It implies
        `probability`.
    positive : label, default=None
        Of two classes, the one that `threshold`, "f1" and "pr_auc" are about. Unless given, it is
        1, True or "yes" in the usual pairs, and otherwise the rarer class.
    folds : int, default=None
        The folds of the cross-validation that calibrates probabilities; up to 5 unless given.
    metric : {"error", "balanced_error", "roc_auc", "pr_auc", "log_loss", "f1"}, default=None
        What the svm's own choices aim at; "error" unless given.
    random_state : int, default=0
        The seed. The same rows, parameters and seed always give the same model.
    grid : int or "auto", default="auto"
        How many ranks and threads share one module.
    threads : int, default=None
        The threads of each rank; all its cores unless given.
    n_jobs : int, default=None
        Another name for `threads`, under which -1 is all cores and -2 all but one.
    memory_mb : int, default=None
        Refuse a job that would need more memory than this on a node.
    verbose : bool, default=False
        Whether to print what is being trained, and its progress.
    comm : mpi4py.MPI.Comm, default=None
        Every rank of it then calls each method. Rank 0's data is used, and all ranks get the same
        model, answer or exception.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels, in the order of the columns of `decision_function` and `predict_proba`.
    n_features_in_ : int
        The columns of X.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if X had any.
    feature_importances_ : ndarray of shape (n_features_in_,)
        Each column's share in the changes of the scores. It is worked out on first use.
    positive_ : label
        For two classes, the positive one.
    chosen_ : dict
        The job keys that `fit` set itself.
    n_modules_ : int
        The modules in the network.
    digest_ : str
        A hash of all that decides the answers.
    network_ : m3mpi.model.network.Network
        The network itself.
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
        max_depth: int | None = None,
        options: dict[str, Any] | None = None,
        method: str = "auto",
        subset_size: int | None = None,
        subsets: Any = None,
        cell_size: int | None = None,
        overlap: float | None = None,
        reweight: float | None = None,
        group: int | str | None = None,
        categorical: Any = "auto",
        numeric: Any = None,
        ignore: Any = None,
        missing: Any = None,
        date_order: str | None = None,
        scale: str = "auto",
        weigh_columns: bool | None = None,
        keep_rows: bool = False,
        reject: float | None = None,
        probability: bool = False,
        threshold: float | None = None,
        positive: Any = None,
        folds: int | None = None,
        metric: str | None = None,
        random_state: int | None = 0,
        grid: int | str = "auto",
        threads: int | None = None,
        n_jobs: int | None = None,
        memory_mb: int | None = None,
        verbose: bool | int = False,
        comm: Any = None,
    ) -> None:
        self.learner, self.options = learner, options
        self.C, self.kernel, self.gamma = C, kernel, gamma
        self.class_weight, self.hidden = class_weight, hidden
        self.method, self.subset_size, self.subsets = method, subset_size, subsets
        self.cell_size, self.weigh_columns = cell_size, weigh_columns
        self.threshold, self.metric = threshold, metric
        self.positive, self.folds, self.date_order = positive, folds, date_order
        self.max_depth, self.verbose = max_depth, verbose
        self.overlap, self.reweight, self.group = overlap, reweight, group
        self.categorical, self.numeric, self.ignore = categorical, numeric, ignore
        self.missing, self.scale, self.keep_rows = missing, scale, keep_rows
        self.reject, self.probability, self.random_state = reject, probability, random_state
        self.grid, self.threads, self.n_jobs = grid, threads, n_jobs
        self.memory_mb, self.comm = memory_mb, comm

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
        """The rows go along only if they are part of the model."""
        rows = self.network_.kept_rows if hasattr(self, "network_") else None
        return dict(super().__getstate__()) | {"comm": None, "_rows": rows}

    def set_params(self, **params: Any) -> Self:
        """`options__name` sets one of the learner's options, as a search spells it."""
        nested = {key: params.pop(key) for key in list(params) if key.startswith("options__")}
        super().set_params(**params)
        if nested:
            named = {key.removeprefix("options__"): value for key, value in nested.items()}
            self.options = (self.options or {}) | named
        return self

    def _given(self, keys: tuple[str, ...]) -> dict[str, Any]:
        return {key: getattr(self, key) for key in keys if getattr(self, key) is not None}

    def _job(self) -> Job:
        tree = {
            # The rows stay in memory, for `extend`; `_adopt` decides about the file.
            "data": {**self._given(_DATA_KEYS), "keep_rows": True},
            "decompose": self._given(_DECOMPOSE_KEYS),
            "learner": {"name": self.learner, **(self.options or {}), **self._given(LEARNER_KEYS)},
            "validation": self._given(("folds",)),
            "seed": self.random_state,
            "positive": None if self.positive is None else str(self.positive),
            **self._given(
                ("reject", "probability", "threshold", "metric", "grid", "threads", "memory_mb")
            ),
        }
        return jobfile.to_job(as_plain(tree))

    @property
    def _reporter(self) -> Reporter:
        return Printer() if self.verbose else Reporter()

    def _together(self, program: Callable[[Run], Any], for_others: Any = None) -> Any:
        """Runs the program on rank 0. The other ranks get `for_others` of its result."""
        executor = Executor(self.comm, threads=self.threads)
        if self.n_jobs and not self.threads:
            # As in scikit-learn, -1 is all cores and -2 all but one.
            executor.use_threads(
                max(1, self.n_jobs + (self.n_jobs < 0) * (executor.threads[0] + 1))
            )
        run = Run(executor, Sink(), self._reporter, self.grid, self.memory_mb)
        with in_python():
            return executor.lead(lambda: program(run), for_others or (lambda result: result))

    def _learn(self, program: Callable[[Run], tuple[Network, np.ndarray]]) -> Self:
        """Only rank 0 holds the rows for a later `extend`, unless they are part of the model."""

        def without_rows(result: tuple[Network, np.ndarray]) -> tuple[Network, np.ndarray]:
            return result if self.keep_rows else (replace(result[0], kept_rows=None), result[1])

        return self._adopt(*self._together(program, without_rows))

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, times: Any = None
    ) -> Self:
        """In every inner split, equal `groups` stay together, and later `times` judge earlier."""

        def program(run: Run) -> tuple[Network, np.ndarray]:
            job, labels = self._job(), as_labels(y)
            table = as_table(X, labels, inference.expectation("X", job.data), sample_weight)
            dataset = _with_splits(
                run.reader.training(table, job.data, job.decompose.group), groups, times
            )
            check_splittable(dataset)
            run.reporter.say(f"X: {dataset.describe()}")
            if note := dataset.schema.note_on_ids:
                run.reporter.warn(note)
            outcome = train(dataset, job, run._replace(grid=job.grid))
            if choice := outcome.network.recipe.choice:
                run.reporter.say(f"chose {choice.described}")
            return self._finished(outcome, labels.dtype)

        return self._learn(program)

    def extend(
        self,
        X: Any,
        y: Any,
        old: Any = None,
        sample_weight: Any = None,
        groups: Any = None,
        times: Any = None,
    ) -> Self:
        """Learns new classes, or new rows of known ones, and keeps every existing module.

        A loaded model that holds no rows needs `old`: paths, or earlier (X, y[, weights]).
        """
        check_is_fitted(self)

        def program(run: Run) -> tuple[Network, np.ndarray]:
            network, labels = replace(self._current(), kept_rows=self._rows), as_labels(y)
            extend.check_modular(network)
            table, schema = self._as_later_table(X, labels, sample_weight), network.encoding.schema
            options = msgspec.structs.replace(
                network.reading, keep_rows=True, date_order=self.date_order, **self._named_kinds()
            )
            job, group = (
                msgspec.structs.replace(self._job(), data=options),
                network.recipe.decompose.group,
            )
            new = run.reader.further(table, schema, options, network.plan.classes, group)
            new = _with_splits(new, groups, times)
            given = [] if old is None else old if isinstance(old, list) else [old]
            pairs = [pair for pair in given if isinstance(pair, tuple)]
            tables = [
                as_table(rows, as_labels(truth), Expectation(), *rest)
                for rows, truth, *rest in pairs
            ]
            paths = [os.fspath(path) for path in given if not isinstance(path, tuple)]
            learnt = recorded_datasets(network, run.reader, paths, tables)
            outcome = extend.extend(network, learnt, new, job, run._replace(grid=job.grid))
            same_kind = labels.dtype.kind == self.classes_.dtype.kind
            dtype = np.result_type(labels, self.classes_) if same_kind else None
            return self._finished(outcome, dtype)

        return self._learn(program)

    def _named_kinds(self) -> dict[str, Any]:
        """The columns that are listed by name, since positions are those of the first table."""
        data = self._job().data
        lists = {"numeric": data.numeric, "categorical": data.categorical}
        return {
            kind: [column for column in columns if isinstance(column, str)]
            for kind, columns in lists.items()
            if columns and isinstance(columns, list)
        }

    def forget(self, label: Any) -> Self:
        """Removes a class, with its modules, its rows and the categories that only it had."""
        check_is_fitted(self)

        def program(run: Run) -> tuple[Network, np.ndarray]:
            network = forget(replace(self._current(), kept_rows=self._rows), str(label), [], run)
            return network, typed_labels(network, self.classes_.dtype)

        self._learn(program)
        if self.positive is not None and str(self.positive) == str(label):
            self.positive = self._named_positive = None
        return self

    def _finished(self, outcome: Outcome, dtype: Any) -> tuple[Network, np.ndarray]:
        if unfinished := np.count_nonzero(~outcome.journal.converged):
            message = f"{unfinished} modules did not converge"
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return outcome.network, typed_labels(outcome.network, dtype)

    def _adopt(self, network: Network, labels: np.ndarray) -> Self:
        self._rows, self._labels = network.kept_rows, labels
        self._importances: list[np.ndarray] = []  # They are worked out on first use.
        self._order = np.argsort(labels, kind="stable")
        # Text such as "10" and "9" sorts otherwise here, and a tie goes to the first of `classes_`.
        precedence = self._order if (np.diff(self._order) < 0).any() else None
        kept_rows = self._rows if self.keep_rows else None
        self.network_ = replace(network, kept_rows=kept_rows, precedence=precedence)
        self._named_positive = self.positive
        self.classes_ = labels[self._order]
        schema = network.encoding.schema
        self.n_features_in_ = schema.unlabelled_width
        self.__dict__.pop("feature_names_in_", None)
        if schema.names:
            names = [name for column, name in enumerate(schema.names) if column != schema.label]
            self.feature_names_in_ = np.array(names, object)
        return self

    def _current(self) -> Network:
        """With `reject`, `threshold` and `positive`, which may be set after the fit."""
        if not hasattr(self, "network_"):  # scikit-learn's check takes as long as a prediction.
            check_is_fitted(self)
        if self.reject != self.network_.recipe.reject:
            with in_python():
                reject = jobfile.to_job({"reject": as_plain(self.reject)}).reject
            self.network_ = self.network_.with_recipe(reject=reject)
        if self.threshold != self.network_.recipe.threshold:
            with in_python():
                threshold = jobfile.to_job({"threshold": as_plain(self.threshold)}).threshold
                self.network_ = self.network_.with_threshold(threshold)
        if self.positive != self._named_positive:
            with in_python():
                self.network_ = self.network_.with_positive(self.positive)
            self._named_positive = self.positive
        return self.network_

    @property
    def positive_(self) -> Any:
        if len(self.classes_) != 2:
            raise AttributeError("only a model of two classes has a positive one")
        return self._labels[self._current().positive]

    @property
    def chosen_(self) -> dict[str, Any]:
        choice = self.network_.recipe.choice
        return dict(choice.keys) if choice else {}

    @property
    def digest_(self) -> str:
        return self._current().digest

    @property
    def n_modules_(self) -> int:
        return self.network_.module_count

    def _as_later_table(
        self, X: Any, labels: np.ndarray | None = None, weights: Any = None
    ) -> Table:
        schema, wanted = self.network_.encoding.schema, self.n_features_in_
        expected = Expectation()
        if schema.categories:
            expected = schema.expectation("X", self.network_.reading, [])
        table = as_table(X, labels, expected, weights)
        brings_columns = labels is not None and not isinstance(table.numbers, np.ndarray)
        fits = wanted - table.width in (
            0,
            len(schema.ignored),
            len(schema.ignored) - len(schema.ids),
        )
        if not (
            fits
            or schema.is_matched_by_name(table.names)
            or (brings_columns and table.width > wanted)
        ):
            raise InputError(
                f"X has {table.width} features, but M3Classifier is expecting "
                f"{wanted} features as input"
            )
        return table

    def _pieces(self, X: Any, question: predict.Question) -> list[Any]:
        def query() -> predict.Query:
            return predict.query_of(self._as_later_table(X), self.network_, self._reporter)

        # Setting up an executor would take longer than answering a few rows.
        if self.comm is None and getattr(X, "ndim", 0) == 2 and X.shape[0] <= predict.FEW_ROWS:
            with in_python():
                return list(map(question.answer, question.pieces(query())))
        return list(
            self._together(lambda run: predict.answer_query(query(), question, run.executor))
        )

    def _ask(self, X: Any, with_scores: bool) -> Any:
        network = self._current()
        question = predict.Question(network, network.recipe.reject, with_scores)
        return predict.joined(self._pieces(X, question))

    def explain(self, X: Any) -> np.ndarray:
        """For each row, a sentence that gives the reason for its answer."""
        network = self._current()
        question = predict.Question(network, network.recipe.reject, form=attrgetter("explanations"))
        pieces = self._pieces(X, predict.explaining(question))
        return np.concatenate([piece.to_numpy(zero_copy_only=False) for piece in pieces])

    @property
    def feature_importances_(self) -> np.ndarray:
        check_is_fitted(self)
        if not self._importances:
            shares, label = importances(self.network_), self.network_.encoding.schema.label
            self._importances.append(shares if label is None else np.delete(shares, label))
        return self._importances[0].copy()

    def to_onnx(self) -> Any:
        """The model, with its encoding, as an `onnx.ModelProto`."""
        with in_python():
            from m3mpi.export.model import to_onnx

            return to_onnx(self._current(), self._labels, self._order)

    def predict(self, X: Any) -> np.ndarray:
        """With `reject`, an array of objects in which rejected rows are "unknown"."""
        winners = self._ask(X, False).classes
        if self.reject is None:
            return np.asarray(self._labels[winners])
        return np.asarray(
            np.array([*self._labels.tolist(), self.network_.refusal], object)[winners]
        )

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of rows that are right, which rejected ones are not."""
        if self.reject is None:
            return float(super().score(X, y, sample_weight))
        right = self.predict(X) == as_labels(y).astype(object)
        return float(np.average(right, weights=sample_weight))

    def decision_function(self, X: Any) -> np.ndarray:
        """Each class's score; for two classes, one value that is above zero for the second."""
        scores = self._ask(X, True).scores[:, self._order].astype(np.float64)
        return np.asarray((scores[:, 1] - scores[:, 0]) / 2 if len(self.classes_) == 2 else scores)

    def _has_probabilities(self) -> bool:
        if self.probability or self.threshold is not None or self.metric == "log_loss":
            return True
        if hasattr(self, "network_"):
            return self.network_.recipe.calibration is not None
        try:
            return learner_class(self.learner).gives_log_odds
        except InputError, AttributeError:  # `fit` says what is wrong with the name.
            return False

    @available_if(_has_probabilities)
    def predict_proba(self, X: Any) -> np.ndarray:
        probabilities = self._ask(X, True).probabilities
        if probabilities is None:
            raise InputError("this model was fitted without probability=True")
        return np.asarray(probabilities[:, self._order])

    def save(self, path: str | os.PathLike[str]) -> None:
        network = self._current()
        self._together(lambda _: network_file.save(network, Path(path)))

    @classmethod
    def load(cls, path: str | os.PathLike[str], learner: str | None = None) -> Self:
        """`learner` names the plug-in that the file may import, if it needs one."""
        with in_python():
            network = network_file.load(Path(path), learner)
        recipe, choice = network.recipe, network.recipe.choice
        # What training chose is left unset, as it was in the estimator that was saved.
        options: Any = network.stored_learner.section
        if choice:
            options = {"name": options["name"]} | choice.given
        chosen = {key.partition(".")[2] for key in choice.keys} if choice else set()
        options["class_weight"] = None if "class_weight" in chosen else recipe.class_weight
        # A file's columns are numbered with its label among them, and an array's without.
        data = recipe.sources[0].options
        columns: dict[str, Any] = {}
        if not data.train:
            columns = {"ignore": data.ignore or None, "numeric": data.numeric or None}
        if not data.train or data.categorical == "all":
            columns["categorical"] = data.categorical
        model = cls(
            options.pop("name"),
            **{key: options.pop(key) for key in LEARNER_KEYS if key in options},
            options=options,
            scale=data.scale,
            weigh_columns=None if "weigh_columns" in chosen else data.weigh_columns,
            metric=recipe.metric,
            threshold=recipe.threshold,
            folds=recipe.validation.folds if recipe.validation else None,
            missing=data.missing,
            date_order=data.date_order,
            keep_rows=network.kept_rows is not None,
            reject=recipe.reject,
            probability=recipe.calibration is not None,
            random_state=recipe.seed,
            **columns,
            **{key: getattr(recipe.decompose, key) for key in _DECOMPOSE_KEYS if key not in chosen},
        )
        labels = typed_labels(network)
        if len(labels) == 2 and network.with_positive(None).positive != network.positive:
            model.positive = labels.tolist()[network.positive]
        return model._adopt(network, labels)


def _with_splits(dataset: Dataset, groups: Any, times: Any) -> Dataset:
    if groups is None and times is None:
        return dataset
    hashes, moments = splitting.from_memory(groups, times, len(dataset.labels))
    return replace(dataset, validation_groups=hashes, times=moments)


load = M3Classifier.load
