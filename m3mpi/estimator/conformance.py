"""The test that a plug-in learner should pass."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from m3mpi.estimator.classifier import M3Classifier
from m3mpi.io.synthetic import Spec, generate


def _require(holds: object, fault: str) -> None:
    if not holds:
        raise AssertionError(fault)


def check_learner(name: str, comm: Any = None, **options: Any) -> None:
    """Raises AssertionError, naming the broken promise, unless the learner keeps the protocol.

    With a communicator, all of whose ranks call it, the learner is also run on a grid.
    """
    rows, labels = generate(Spec(kind="blobs", rows=240, columns=40, classes=3, spread=0.2))

    def fitted(rows: Any = rows, labels: Any = labels, **more: Any) -> M3Classifier:
        settings: dict[str, Any] = {"options": options, "subsets": 2, "threads": 1} | more
        return M3Classifier(name, **settings).fit(rows, labels)

    model = fitted()
    scores = model.decision_function(rows)
    _require(np.isfinite(scores).all(), "scores must be finite")
    _require(
        model.score(rows, labels) > 0.6,
        "it must learn easy classes, with positive scores for side 0",
    )
    _require(
        fitted().digest_ == model.digest_, "a module must depend only on its rows, seed and options"
    )
    _require(
        fitted(threads=3).digest_ == model.digest_,
        "a module must not depend on its batch or thread",
    )
    alone = np.concatenate([model.decision_function(rows[at : at + 1]) for at in range(5)])
    _require(
        np.allclose(alone, scores[:5], atol=1e-4), "a row's score must not depend on other rows"
    )
    with tempfile.TemporaryDirectory() as folder:
        model.save(path := Path(folder, "network.h5"))
        again = M3Classifier.load(path, name).decision_function(rows)
    _require(np.array_equal(again, scores), "a module's words must hold all that scoring needs")
    awkward = {
        "a class of one row": (rows[:41], np.arange(41) == 0),
        "equal rows in different classes": (np.ones((12, 3)), np.arange(12) % 2),
    }
    for case, (few, classes) in awkward.items():
        _require(
            np.isfinite(fitted(few, classes).decision_function(few)).all(),
            f"it must cope with {case}",
        )
    if comm is not None:
        _require(
            fitted(comm=comm, grid=comm.size).digest_ == model.digest_,
            "a module must not depend on the grid's size",
        )
