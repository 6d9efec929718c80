"""`m3mpi evaluate`."""

from argparse import Namespace
from pathlib import Path

from m3mpi.cli.common import Output, columns, listing, percent, run_of
from m3mpi.cli.predict import open_network
from m3mpi.io.files import check_output
from m3mpi.prediction.evaluate import evaluate, no_better_than_baseline
from m3mpi.prediction.predict import Question
from m3mpi.reporting import Reporter
from m3mpi.runtime.executor import Executor

_LARGEST_PRINTED_MATRIX = 40
_TITLES = {"f1": "F1", "roc_auc": "ROC AUC", "pr_auc": "PR AUC", "log_loss": "log loss"}


def run(arguments: Namespace, executor: Executor, reporter: Reporter) -> Output:
    network, job = open_network(arguments, executor, reporter)
    if arguments.plot:
        check_output(Path(arguments.plot), [arguments.network, arguments.data])
    reader = run_of(job, executor, reporter).reader
    dataset = reader.later(arguments.data, network.encoding.schema, job.data, network.plan.classes)
    has_curves = len(network.plan.classes) == 2 or network.recipe.calibration is not None
    evaluation = evaluate(executor, Question(network, job.reject, has_curves), dataset, reporter)
    facts = evaluation.summary()
    if warning := no_better_than_baseline(facts["error"], facts["baseline_error"], "file's"):
        reporter.warn(warning)
    if arguments.plot:
        from m3mpi.plots import evaluations as drawing
        from m3mpi.plots import figures

        figures.save(drawing.overview(evaluation), Path(arguments.plot))
    counts = f"{facts['right']} right, {facts['wrong']} wrong, {facts['rejected']} rejected"
    lines = zip(*(facts[key] for key in ("classes", "support", "precision", "recall")), strict=True)
    by_class = [
        [label, rows, percent(precision), percent(recall)]
        for label, rows, precision, recall in lines
    ]
    majority = evaluation.labels[evaluation.majority]
    measures = {
        "rows": f"{facts['rows']}: {counts}",
        "error": percent(facts["error"]),
        "baseline error": f"{percent(facts['baseline_error'])}, by always answering {majority!r}",
        "balanced error": percent(facts["balanced_error"]),
        **{title: f"{facts[key]:.4f}" for key, title in _TITLES.items() if key in facts},
    }
    if len(facts["classes"]) == 2:
        measures["positive class"] = facts["classes"][1]
    parts = [
        listing(measures),
        columns([["class", "rows", "precision", "recall"], *by_class]),
    ]
    if len(facts["classes"]) <= _LARGEST_PRINTED_MATRIX:
        matrix = [
            [label, *map(_amount, line)]
            for label, line in zip(evaluation.labels, facts["confusion"], strict=True)
        ]
        parts.append(columns([["true \\ predicted", *facts["classes"]], *matrix]))
    return Output(facts, "\n\n".join(parts))


def _amount(value: float) -> str:
    """A count in full, or a sum of weights to six figures."""
    return f"{value:.0f}" if value == round(value) else f"{value:.6g}"
