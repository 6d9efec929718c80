"""The settings that are worth trying on a table, given what its job leaves unset.

docs/defaults.md gives the reason for each.
"""

from m3mpi.learners.protocol import Candidate, Keys, Shape


def _recipe(kernel: str, penalty: float, gamma_factor: float) -> Candidate:
    keys = {"learner.kernel": kernel, "learner.C": penalty, "learner.gamma_factor": gamma_factor}
    if kernel == "laplace":  # Its matrix is so well conditioned that a rough solution is as good.
        keys["learner.tolerance"] = 0.1
    return Candidate(keys | {"data.weigh_columns": kernel == "laplace"})


TABLE = _recipe("laplace", 5.0, 0.7)
CLEAN = _recipe("laplace", 25.0, 1.0)
NOISY = _recipe("laplace", 1.5, 0.45)
SMOOTH = _recipe("rbf", 10.0, 1.0)
LINEAR = _recipe("linear", 1.0, 1.0)

_LARGE = 20_000  # rows, beyond which a table gets cells
_SMALL = 2000  # rows, too few to tell neighbouring settings apart
_WIDE = 200  # numeric columns, from which on a table is taken for images, signals or text
_WIDE_CLASS_ROWS = 10_000  # Cells cost wide rows accuracy, so each class may have so many first.
# Two classes that overlap this much make most rows support vectors, and get cells much earlier.
_OVERLAP, _OVERLAPPING_ROWS = 0.08, 6000


def candidates(given: Keys, table: Shape) -> list[Candidate]:
    recipes, metric = _recipes_for(table), given.get("metric", "error")
    is_open = not {"learner.C", "learner.gamma"} <= given.keys()
    if is_open and table.has_rare_class and metric not in ("error", "log_loss"):
        balanced = [Candidate(keys | {"learner.class_weight": "balanced"}) for keys, _ in recipes]
        preferred = recipes + balanced if metric == "pr_auc" else balanced + recipes
        strengths = [min(recipe.evidence, 1) for recipe in recipes] * 2
        recipes = [Candidate(r.keys, s) for r, s in zip(preferred, strengths, strict=True)]
    distinct: list[Candidate] = []
    for keys, evidence in recipes:
        # Weights multiply C, so their unit must not change the model.
        keys = _left_open(given, keys | {"learner.C": keys["learner.C"] / table.weight_unit})
        if given.get("data.weigh_columns") and keys.get("learner.kernel") == "linear":
            continue  # A linear svm would ignore the weights that the job asks for.
        if all(keys != other.keys for other in distinct):
            distinct.append(Candidate(keys, evidence))
    return distinct


def _recipes_for(table: Shape) -> list[Candidate]:
    is_large = table.rows > _LARGE
    if table.numeric >= _WIDE and table.is_sparse:
        return [LINEAR, SMOOTH] if is_large else [SMOOTH, LINEAR]
    if table.numeric >= _WIDE:
        return [SMOOTH, TABLE, LINEAR] if is_large else [SMOOTH, TABLE]
    if is_large:
        return [TABLE, SMOOTH, CLEAN, NOISY, LINEAR]
    if table.rows < _SMALL:
        return [TABLE, SMOOTH]
    # With two classes, NOISY is quicker and seldom worse.
    return [TABLE, SMOOTH, CLEAN, NOISY._replace(evidence=0.5) if table.classes == 2 else NOISY]


def _left_open(given: Keys, recipe: Keys) -> Keys:
    """The recipe's keys, without those that the job sets itself or makes pointless."""
    keys, has_gamma = dict(recipe), "learner.gamma" in given
    if has_gamma:  # The learner's own default, RBF, then holds.
        del keys["learner.kernel"]
    kernel = (keys | given).get("learner.kernel")
    if kernel != "laplace":
        keys.pop("learner.tolerance", None)
    if kernel == "linear" or has_gamma:
        del keys["learner.gamma_factor"]
    elif given.get("decompose.method") == "cells" or "decompose.cell_size" in given:
        keys["learner.gamma_by_cell"] = True
    if kernel == "linear" or has_gamma or "data.scale" in given:
        del keys["data.weigh_columns"]
    return {key: value for key, value in keys.items() if key not in given}


def cells(given: Keys, table: Shape) -> Keys:
    """Cells, if the job leaves that open and they pay.

    Larger cells are more accurate and dearer, so they grow only with the fifth root of the rows.
    """
    is_decided = any(key.startswith("decompose.") and key != "decompose.module_mb" for key in given)
    if is_decided or given.get("learner.kernel") == "linear":
        return {}
    size = min(6000 * (table.rows / _LARGE) ** 0.2, 16_000)
    if table.numeric >= _WIDE:
        size = max(size, _WIDE_CLASS_ROWS * table.classes)
    keys: Keys = {"decompose.method": "cells", "decompose.cell_size": int(round(size, -2))}
    if not {"learner.gamma", "learner.gamma_by_cell"} & given.keys():
        keys["learner.gamma_by_cell"] = table.rows > _LARGE
    overlaps = table.classes == 2 and (table.trial_error or 0) > _OVERLAP
    return keys if table.rows > max(_OVERLAPPING_ROWS if overlaps else _LARGE, size) else {}
