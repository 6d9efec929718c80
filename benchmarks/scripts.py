"""What a user of a peer would run in place of each command: python -m benchmarks.scripts NAME ...

Each prints its error, if it has one, as the commands' --json does.
"""

import json
import pickle
import sys
import warnings
from pathlib import Path

import numpy as np

from benchmarks import peers


def _usps(*paths):
    table = np.vstack([np.loadtxt(path) for path in paths])
    return table[:, 1:], table[:, 0]


def _save(model, path):
    Path(path).write_bytes(pickle.dumps(model))
    return model


def _load(path):
    return pickle.loads(Path(path).read_bytes())


def train_on_table(training, test, peer, leaves=None):
    import pandas as pd

    rows, later = pd.read_csv(training), pd.read_csv(test)
    labels, truth = rows.pop("label"), later.pop("label")
    model = peers.for_frames(peer, *([int(leaves)] if leaves else []))
    model.fit(rows, labels)
    return np.mean(_save(model, f"{peer}.pickle").predict(later) != truth)


def train(output, test, *training):
    model = _save(peers.libsvm().fit(*_usps(*training)), output)
    return 1 - model.score(*_usps(test)) if test else None


def predict(model, rows):
    np.savetxt("predicted.txt", _load(model).predict(np.loadtxt(rows, ndmin=2)), "%d")


def evaluate(model, test):
    from sklearn import metrics

    rows, labels = _usps(test)
    found = _load(model).predict(rows)
    report = metrics.classification_report(labels, found), metrics.confusion_matrix(labels, found)
    print(*report, file=sys.stderr)
    return np.mean(found != labels)


def tune(training, penalties, gammas):
    from sklearn.model_selection import GridSearchCV, StratifiedKFold

    grid = {"C": json.loads(f"[{penalties}]"), "gamma": json.loads(f"[{gammas}]")}
    folds = StratifiedKFold(shuffle=True, random_state=0)
    search = GridSearchCV(peers.libsvm(), grid, cv=folds, refit=False)
    return 1 - search.fit(*_usps(training)).best_score_


def rules(model):
    from sklearn.tree import export_text

    print(export_text(_load(model)[-1], max_depth=1000), file=sys.stderr)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print(json.dumps({"error": globals()[sys.argv[1]](*sys.argv[2:])}))
