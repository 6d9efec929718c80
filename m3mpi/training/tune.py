"""The settings that `tune` tries, and which of them wins."""

import itertools
import math
from typing import Any, NamedTuple, Self

import numpy as np
from msgspec.structs import replace

from m3mpi.config import jobfile
from m3mpi.config.options import Job, Metric
from m3mpi.errors import InputError
from m3mpi.model.metrics import LARGER_IS_BETTER
from m3mpi.model.registry import make_learner, options_of
from m3mpi.partition.subsets import method_of
from m3mpi.training.validate import Validated

MOST_SETTINGS = 10_000
_TRIED_DATA = ("data.scale", "data.weigh_columns")
_LEAST_RECALL, _ROWS_TO_FIND = 0.05, 10
_NOT_TRIED = {
    "metric": "it is what the trials are compared by",
    "positive": "it decides what the metric measures",
    "reject": "rejected rows count as no errors, so the highest would always win; "
    "validate --set reject=SCORE shows how many it rejects",
    "validation": "all trials share the same folds",
    "decompose.group": "all trials share one reading of the data",
    "data": "all trials share one reading of the data",
}


class Setting(NamedTuple):
    keys: dict[str, Any]
    job: Job


def settings_of(tree: dict[str, Any], tries: list[str]) -> list[Setting]:
    """Every combination of `KEY=V1,V2`, checked before any is run."""
    axes = dict(map(_axis, tries))
    if math.prod(map(len, axes.values())) > MOST_SETTINGS:
        raise InputError(f"--try makes more than {MOST_SETTINGS} combinations")
    combinations = [
        dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())
    ]
    options = [_options_under(tree, keys) for keys in combinations]
    known, settings = set[str]().union(*options), {}
    for keys, offered in zip(combinations, options, strict=True):
        # An option goes to those learners that have it. One that none has is refused below.
        keys = {key: value for key, value in keys.items() if key in offered or key not in known}
        job = jobfile.to_job(jobfile.overridden(tree, keys))
        method_of(job.decompose, make_learner(job.learner))
        settings[repr(keys)] = Setting(keys, replace(job, reject=None))
    return list(settings.values())


def _axis(text: str) -> tuple[str, list[Any]]:
    key, equals, values = text.partition("=")
    if not equals or not values:
        raise InputError(f"--try takes KEY=V1,V2, not {text!r}")
    reason = _NOT_TRIED.get(key) or _NOT_TRIED.get(key.partition(".")[0])
    if reason and key not in _TRIED_DATA:
        raise InputError(f"{key} cannot be tried: {reason}")
    if set(values) & set("[{"):
        return key, jobfile.parse(f"[{values}]", key)
    return key, list(map(jobfile.parse_value, values.split(",")))


def _options_under(tree: dict[str, Any], keys: dict[str, Any]) -> set[str]:
    """The dotted options of the learner that these keys lead to."""
    naming: dict[str, Any] = {key: keys[key] for key in ("learner", "learner.name") if key in keys}
    name = jobfile.to_job(jobfile.overridden(tree, naming)).learner_name
    return {f"learner.{option}" for option in options_of(name)}


class Result(NamedTuple):
    value: float  # of the metric
    standard_error: float | None
    error: float
    missed: list[str]  # the classes of which almost no rows were found

    @classmethod
    def of(cls, validated: Validated, metric: Metric) -> Self:
        """The mean over the folds or, if some lack a class, the value for all rows together."""
        pooled, folds = validated.pooled, [fold.judged for fold in validated.folds]
        values = np.array([fold.measure(metric) for fold in folds])
        actual, hits, _ = pooled.judged.by_class()
        is_whole = all(((fold.by_class()[0] > 0) == (actual > 0)).all() for fold in folds)
        value = float(values.mean()) if is_whole else pooled.judged.measure(metric)
        if math.isnan(value):
            raise InputError(f"{metric} cannot be measured: the held-out rows are of one class")
        values = values[~np.isnan(values)]
        doubt = float(values.std(ddof=1) / len(values) ** 0.5) if len(values) > 1 else None
        error = float(np.mean([fold.measure("error") for fold in folds]))
        support = np.bincount(pooled.judged.truth, minlength=len(actual))
        is_missed = (hits < _LEAST_RECALL * actual) & (support >= _ROWS_TO_FIND)
        missed = [pooled.labels[label] for label in np.flatnonzero(is_missed)]
        return cls(value, doubt, value if metric == "error" else error, missed)


def best(results: list[Result], metric: Metric | None) -> int:
    """Ignoring a rare class costs little error, so by default it counts against a setting."""
    sign = -1 if metric in LARGER_IS_BETTER else 1
    ranks = [(len(result.missed) * (metric is None), sign * result.value) for result in results]
    return ranks.index(min(ranks))
