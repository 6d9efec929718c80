"""How cost grows with the data, and the solvers that keep it from growing with its square."""

from functools import partial

import numpy as np

from benchmarks import peers
from benchmarks.datasets import load
from benchmarks.harness import EXACT, contest, isolated, ours, ratio, timed

LEARNERS = {
    "svm": {},
    "svm, cells": {"method": "cells", "C": 10, "gamma": "scale"},
    "svm, linear": {"kernel": "linear", "C": 1},
    **{name: {"learner": name} for name in ("mlp", "perceptron", "aq", "id3", "gzc")},
    "gzc, cells": {"learner": "gzc", "method": "cells"},
}
BASE = {"rows": 10_000, "columns": 20, "classes": 4, "categories": 0}


def overlapping(rows, columns, classes, categories):
    """Gaussian classes, as far apart at any width, and a text column that tells a little too."""
    import pandas as pd

    random = np.random.default_rng(0)
    centres = random.standard_normal((classes, columns)) * 1.5 / columns**0.5
    labels = np.arange(rows) % classes
    table = (centres[labels] + random.standard_normal((rows, columns))).astype(np.float32)
    if categories:
        values = random.integers(0, categories // classes, rows) * classes + labels
        values = np.where(random.random(rows) < 0.5, values, random.permutation(values))
        table = pd.DataFrame(table).add_prefix("x").assign(kind=[f"k{own}" for own in values])
    return table, labels


def _seconds(options, shape, later=None):
    rows, labels = overlapping(**shape)
    fit, model = timed(lambda: ours(**options).fit(rows, labels), most=3, budget=4)
    return fit, timed(lambda: model.predict(rows[:later]), most=3, budget=4)[0]


def growth():
    """Times as long to fit / to predict the training rows, for ten times as many of each."""
    for name, options in LEARNERS.items():
        first = isolated(_seconds, options, BASE)
        row = {"learner": name, "seconds": f"{first[0]:.2g} / {first[1]:.2g}"}
        for key in BASE:
            start = BASE | {"categories": 200} if key == "categories" else BASE
            small = first if start is BASE else isolated(_seconds, options, start)
            large = isolated(_seconds, options, start | {key: 10 * start[key]})
            row[key] = " / ".join(f"{b / a:.1f}" for a, b in zip(small, large, strict=True))
        yield row


def fivefold():
    """Seconds to fit five times the rows, or to predict among five times the classes."""
    for name in ("svm", "svm, cells", "svm, linear", "aq"):
        for rows in (20_000,) if name == "aq" else (20_000, 100_000):
            shapes = (BASE | {"classes": 2, "rows": own} for own in (rows, 5 * rows))
            small, large = (isolated(_seconds, LEARNERS[name], own, 1)[0] for own in shapes)
            yield {"job": f"{name}, {rows} rows", "once": small, "five times": large} | {
                "growth": ratio(large, small)
            }
    shapes = (BASE | {"classes": own, "rows": 10 * own} for own in (200, 1000))
    small, large = (isolated(_seconds, EXACT, own, 500)[1] for own in shapes)
    job = "RBF, 500 rows among 200 classes"
    yield {"job": job, "once": small, "five times": large, "growth": ratio(large, small)}


def _two_covers(name):
    rows, labels, later, truth = load("covtype")
    low, span, count = rows.min(axis=0), np.ptp(rows, axis=0), int(name)
    return (rows[:count] - low) / span, labels[:count] == 1, (later - low) / span, truth == 1


def covtype():
    """Class 2 against the rest, C = 32, gamma = 32: fit s / predict s / test error % / peak MB."""
    settings = {"C": 32, "gamma": 32}
    for rows, method, peer in (
        (
            "464810",
            "cells",
            partial(peers.boosted_trees, n_estimators=300, num_leaves=1023, learning_rate=0.15),
        ),
        ("30000", "random", partial(peers.onedal, **settings)),
    ):
        own = contest(partial(ours, scale="none", method=method, **settings), _two_covers, rows)
        other = contest(peer, _two_covers, rows, warm=False)
        yield {
            "rows": rows,
            "method": method,
            "m3mpi": own,
            "peer": f"{'LightGBM' if method == 'cells' else 'oneDAL'}: {other}",
            "fit": ratio(other.fit, own.fit),
            "predict": ratio(other.predict, own.predict),
        }


def _linear(name, penalty):
    from sklearn.svm import LinearSVC

    rows, labels = (
        overlapping(**BASE | {"classes": 2, "rows": 100_000})
        if name == "clouds"
        else load(name)[:2]
    )
    labels, signs = labels == labels[0], np.where(labels == labels[0], 1, -1)
    make = partial(ours, kernel="linear", C=penalty, scale="none")
    seconds, model = timed(lambda: make().fit(rows, labels))
    # LIBLINEAR penalises the bias too, but hardly so behind a large constant column.
    peer = LinearSVC(C=penalty, loss="hinge", intercept_scaling=3, max_iter=100_000)
    peer_seconds = timed(lambda: peer.fit(rows, labels))[0]

    def objective(weights, outputs):
        return weights @ weights / 2 + penalty * np.maximum(1 - signs * outputs, 0).sum()

    own = objective(model.network_.modules.words.view("f4")[:-2], model.decision_function(rows))
    return seconds, peer_seconds, own / objective(peer.coef_[0], peer.decision_function(rows))


def linear_svm():
    """Seconds to fit the hinge loss, and the ratio of the objectives, where lower is better."""
    for name in ("clouds", "ijcnn1", "usps", "dna", "reuters"):
        for penalty in (1, 10):
            own, peer, objective = isolated(_linear, name, penalty)
            sides = {"m3mpi": own, "LIBLINEAR": peer, "gain": ratio(peer, own)}
            yield {"data": name, "C": penalty, **sides, "objective": f"{objective:.5f}"}


CASES = [growth, fivefold, covtype, linear_svm]
