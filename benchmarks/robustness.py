"""Real tables, as they are and with hard columns. Errors are on a stratified 30% of each."""

import warnings

import numpy as np

from benchmarks.datasets import DATA
from benchmarks.harness import command, ours

NUMERIC = ("svm", "mlp", "perceptron", "gzc")
_MOST_ROWS = 12_000


def _paths():
    if not (paths := sorted((DATA / "tables").glob("*.parquet"))):
        raise FileNotFoundError(DATA / "tables")
    return paths


def _tables():
    """Each with its training rows first, and their count."""
    import pandas as pd
    from sklearn.model_selection import train_test_split

    for path in _paths():
        frame = pd.read_parquet(path).sample(frac=1, random_state=0)[:_MOST_ROWS]
        first, rest = train_test_split(frame, test_size=0.3, random_state=0, stratify=frame.label)
        frame = pd.concat([first, rest], ignore_index=True)
        yield path.stem, frame.drop(columns="label"), frame.label.to_numpy(), len(first)


def _spoilt(frame, count):
    random, names = np.random.default_rng(0), frame.select_dtypes("number").columns
    values, is_later = frame[names].to_numpy(float), np.arange(len(frame)) >= count
    scattered = random.random(values.shape) < 0.005
    scores = ((values - np.nanmean(values, 0)) / np.nanstd(values, 0)).clip(-10, 10)

    def with_numbers(own):
        return frame.assign(**dict(zip(names, own.T, strict=True)))

    return {
        "-99999 in 0.5% of the cells": with_numbers(np.where(scattered, -99999, values)),
        "0.5% of the cells times 1000": with_numbers(np.where(scattered, 1000, 1) * values),
        "every column as exp(3 z)": with_numbers(np.exp(3 * scores)),
        "a column constant in training": frame.assign(odd=100 + 10 * is_later),
        "a column constant up to rounding": frame.assign(
            odd=np.where(np.roll(is_later, 1), 0.1 + 0.2, 0.3)
        ),
        "a column of random categories, 8 rows each": frame.assign(
            odd=random.integers(0, len(frame) // 8, len(frame)).astype(str)
        ),
    }


def _error(learner, rows, labels, count):
    with warnings.catch_warnings(action="ignore"):
        model = ours(learner=learner).fit(rows[:count], labels[:count])
        return 100 * (1 - model.score(rows[count:], labels[count:]))


def _with_offset(frame):
    """The table among 1000 columns of sparse noise: as it is, and with timestamps beside it."""
    import pandas as pd
    from scipy import sparse

    numbers = pd.get_dummies(frame, dtype=float).fillna(0).to_numpy()
    noise = sparse.random_array((len(frame), 20 * numbers.shape[1]), density=0.002, rng=0)
    times = 1.7e9 + np.arange(len(frame))[:, None] % 100 * 3600
    return [sparse.hstack([numbers, *more, noise], format="csr") for more in ([], [times])]


def hard_columns():
    """Points of error that each kind costs against the clean table: the mean, and the worst."""
    costs = {}
    for _, frame, labels, count in _tables():
        pairs = {kind: (frame, own) for kind, own in _spoilt(frame, count).items()}
        pairs["timestamps in a sparse table"] = _with_offset(frame)
        for learner in NUMERIC:
            clean = _error(learner, frame, labels, count)
            for kind, (before, after) in pairs.items():
                base = clean if before is frame else _error(learner, before, labels, count)
                cost = _error(learner, after, labels, count) - base
                costs.setdefault(kind, {}).setdefault(learner, []).append(cost)
    for kind, own in costs.items():
        yield {"kind": kind} | {
            name: f"{np.mean(c):+.1f}, {max(c):+.1f}" for name, c in own.items()
        }


def rare_classes():
    """On the tables whose rarer class has 2% to 10% of the rows: the range of mean probability /
    true rate, and the worst log loss / that of a constant."""
    from sklearn.metrics import log_loss

    tables = [own for own in _tables() if 0.02 < np.mean(own[2] == 1) < 0.1]
    for learner in (*NUMERIC, "aq", "id3"):
        row = {"learner": learner}
        for weights in (None, "balanced"):
            means, losses = [], []
            for _, rows, labels, count in tables:
                model, truth = (
                    ours(learner=learner, probability=True, class_weight=weights),
                    labels[count:],
                )
                with warnings.catch_warnings(action="ignore"):
                    found = model.fit(rows[:count], labels[:count]).predict_proba(rows[count:])[
                        :, 1
                    ]
                means.append(found.mean() / truth.mean())
                losses.append(
                    log_loss(truth, found) / log_loss(truth, np.full(len(truth), truth.mean()))
                )
            row[f"class_weight {weights}"] = (
                f"{min(means):.2f} to {max(means):.2f}; {max(losses):.3f}"
            )
        yield row


def real_tables():
    """`mpiexec -n 2 m3mpi train TABLE --set data.holdout=0.2`."""
    for path in _paths():
        found = command("train", path, "--set=data.holdout=0.2", "-o", "table.h5", ranks=2)
        yield {"table": path.stem, "error %": f"{100 * found['test_error']:.2f}"}


CASES = [real_tables, hard_columns, rare_classes]
