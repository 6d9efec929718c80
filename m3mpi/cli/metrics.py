"""An evaluation as text and as a picture."""

from pathlib import Path
from typing import Any

from m3mpi.cli.common import columns, listing, percent
from m3mpi.prediction.evaluate import Evaluation

_LARGEST_PRINTED_MATRIX = 40
_TITLES = {
    "error": "error",
    "balanced_error": "balanced error",
    "f1": "F1",
    "roc_auc": "ROC AUC",
    "pr_auc": "PR AUC",
    "log_loss": "log loss",
}


def spelt(metric: str, value: float | None) -> str:
    return percent(value) if value is None or metric.endswith("error") else f"{value:.4f}"


def of_test(facts: dict[str, Any]) -> dict[str, str]:
    """The lines that a training command gives to its test rows."""
    lines = {
        f"test {title}": spelt(key, facts[key]) for key, title in _TITLES.items() if key in facts
    }
    rejected = f", {facts['rejected']} rejected" if facts["rejected"] else ""
    lines["test error"] += f" ({facts['wrong']} of {facts['rows']} rows{rejected})"
    return lines


def report(evaluation: Evaluation, facts: dict[str, Any]) -> str:
    """`facts` are its summary, perhaps with the `spread` of each metric."""
    parts = [_measures(evaluation, facts), _by_class(facts)]
    if len(facts["classes"]) <= _LARGEST_PRINTED_MATRIX:
        pairs = zip(evaluation.labels, facts["confusion"], strict=True)
        matrix = [[label, *map(_amount, line)] for label, line in pairs]
        parts.append(columns([["true \\ predicted", *facts["classes"]], *matrix]))
    if facts.get("thresholds"):
        parts.append(_thresholds(facts["thresholds"]))
    return "\n\n".join(parts)


def _measures(evaluation: Evaluation, facts: dict[str, Any]) -> str:
    values = {title: spelt(key, facts[key]) for key, title in _TITLES.items() if key in facts}
    for key, spread in facts.get("spread", {}).items():
        values[_TITLES[key]] += f" +/- {spelt(key, spread)}"
    counts = f"{facts['right']} right, {facts['wrong']} wrong, {facts['rejected']} rejected"
    majority = evaluation.labels[evaluation.majority]
    lines = {
        "rows": f"{facts['rows']}: {counts}",
        "error": values.pop("error"),
        "baseline error": f"{percent(facts['baseline_error'])}, by always answering {majority!r}",
        **values,
    }
    if "positive" in facts:
        lines["positive class"] = facts["positive"]
    if "folds" in facts:
        lines["folds"] = f"{len(facts['folds'])}; +/- is the standard deviation between them"
    return listing(lines)


def _by_class(facts: dict[str, Any]) -> str:
    lines = zip(*(facts[key] for key in ("classes", "support", "precision", "recall")), strict=True)
    cells = [[label, rows, *map(percent, shares)] for label, rows, *shares in lines]
    return columns([["class", "rows", "precision", "recall"], *cells])


def _thresholds(lines: list[dict[str, Any]]) -> str:
    kind = next(iter(lines[0]))
    cells = [
        [
            f"{line[kind]:.3g}",
            *(
                _amount(line[key])
                for key in ("true_positives", "false_negatives", "false_positives")
            ),
            *(percent(line[key]) for key in ("recall", "precision")),
            spelt("f1", line["f1"]),
        ]
        for line in lines
    ]
    titles = [kind, "found", "missed", "false alarms", "recall", "precision", "F1"]
    return columns([titles, *cells])


def _amount(value: float) -> str:
    """A count in full, or a sum of weights to six figures."""
    return f"{value:.0f}" if value == round(value) else f"{value:.6g}"


def draw(evaluation: Evaluation, path: Path) -> None:
    from m3mpi.plots import evaluations, figures

    figures.save(evaluations.overview(evaluation), path)
