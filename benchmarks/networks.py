"""Networks of many modules: training, answering and growing them."""

import time
from functools import partial

import numpy as np

import m3mpi
from benchmarks.datasets import load
from benchmarks.harness import PLAIN_SVM, SCRATCH, command, contest, isolated, ours, ratio, timed
from benchmarks.peers import one_against_one
from m3mpi.model import units

MANY_CLASSES = "synthetic:blobs,rows=6000,columns=20,classes=300,spread=0.3"


def _the_papers_network():
    rows, labels, later, _ = load("usps")
    seconds, model = timed(
        lambda: ours(learner="mlp", method="random", subset_size=50).fit(rows, labels)
    )
    return seconds, model, rows, labels, later


def _compile():
    _the_papers_network()


def _mlp_loop():
    from sklearn.neural_network import MLPClassifier

    seconds, model, rows, labels, _ = _the_papers_network()
    plan, origins = (
        model.network_.plan,
        np.split(model.network_.origins, model.network_.plan.starts[1:-1]),
    )
    subsets = [
        rows[labels == own][members]
        for own, members in zip(plan.subset_class, origins, strict=True)
    ]
    began = time.perf_counter()
    for positive, negative in plan.subsets_of(np.arange(plan.modules)):
        sides = np.repeat([1, 0], plan.sizes[[positive, negative]])
        MLPClassifier((5,), solver="lbfgs", random_state=0).fit(
            np.vstack([subsets[positive], subsets[negative]]), sides
        )
    return plan.modules, seconds, time.perf_counter() - began


def paper_modules():
    """The whole fit, beside `MLPClassifier((5,), solver="lbfgs")` on each subproblem."""
    isolated(_compile)
    modules, own, loop = isolated(_mlp_loop)
    yield {"modules": modules, "m3mpi s": own, "scikit-learn s": loop, "gain": ratio(loop, own)}


def _answering():
    _, trained, _, _, later = _the_papers_network()
    trained.save(SCRATCH / "paper.h5")
    model = m3mpi.load(SCRATCH / "paper.h5")
    network = model.network_
    table, arrays = (
        network.modules.words.view("f4").reshape(network.plan.modules, -1),
        network.encoding.arrays,
    )
    weights = np.ascontiguousarray(table[:, :1280]).reshape(-1, 256)
    biases, outputs, bias = (
        table[:, 1280:1285, None].copy(),
        table[:, None, 1285:1290].copy(),
        table[:, 1290:].copy(),
    )

    def full():
        rows, found = ((later - arrays["shift"]) * arrays["factor"]).astype("f4"), []
        for part in np.array_split(rows, 8):
            hidden = (weights @ part.T).reshape(len(table), 5, -1)
            hidden += biases
            scores = (outputs @ np.tanh(hidden, out=hidden))[:, 0] + bias
            found.append(
                units.discriminants(scores, network.plan.class_starts, False).argmax(axis=0)
            )
        return np.concatenate(found)

    (dense, expected), (own, found) = timed(full), timed(lambda: model.predict(later))
    singles = [1000 * timed(partial(model.predict, row[None]), most=1)[0] for row in later]
    return {
        "2007 rows s": own,
        "every module by BLAS s": dense,
        "gain": ratio(dense, own),
        "same labels": bool((found == expected).all()),
        "one row ms: median": float(np.median(singles)),
        "mean": float(np.mean(singles)),
        "99th percentile": float(np.percentile(singles, 99)),
    }


def answering():
    """The 9514-module network on the USPS test rows, loaded from its file."""
    yield isolated(_answering)


def _with_few_test_rows(name):
    rows, labels, later, truth = load(name)
    return rows, labels, later[:2000], truth[:2000]


def many_classes():
    """300 classes x 20 rows x 20 columns, perceptrons: fit s / predict s / error % / peak MB."""
    own = contest(partial(ours, learner="perceptron"), _with_few_test_rows, MANY_CLASSES)
    peer = contest(one_against_one, _with_few_test_rows, MANY_CLASSES, warm=False)
    yield {
        "m3mpi": own,
        "OneVsOneClassifier": peer,
        "fit": ratio(peer.fit, own.fit),
        "predict": ratio(peer.predict, own.predict),
    }


def _life_cycle(classes):
    rows, labels, later, _ = load(
        f"synthetic:blobs,rows={20 * classes},columns=20,classes={classes},spread=0.3"
    )
    fit, model = timed(lambda: ours(learner="perceptron").fit(rows, labels))
    path = SCRATCH / "many.h5"
    save = timed(lambda: model.save(path))[0]
    opening, model = timed(lambda: m3mpi.load(path))
    laps = {
        "fit": fit,
        "save": save,
        "load": opening,
        "predict 1000": timed(lambda: model.predict(later[:1000]))[0],
    }
    return {"modules": model.n_modules_} | {
        step: 1e6 * lap / model.n_modules_ for step, lap in laps.items()
    }


def million_modules():
    """Microseconds for each perceptron module, and `plan` as a share of what `train` then used."""
    for classes in (142, 1415):
        job = [
            f"synthetic:blobs,rows={20 * classes},columns=20,classes={classes},spread=0.3",
            "--learner=perceptron",
        ]
        costs, planned = isolated(_life_cycle, classes), command("plan", *job)
        trained = [command("train", *job, "-o", "many.h5") for _ in range(2)][1]
        yield costs | {
            "planned memory": planned["memory_bytes"] / trained["by_rank"][0]["peak_bytes"],
            "planned file": planned["file_bytes"] / (SCRATCH / "many.h5").stat().st_size,
        }


def extending():
    """USPS without its 9s, then extended with them, through the command line."""
    rows, labels, later, _ = load("usps")
    for name, chosen in {"all": labels >= 0, "old": labels < 9, "nines": labels == 9}.items():
        np.savez(SCRATCH / f"{name}.npz", X=rows[chosen], y=labels[chosen])
    old = command("train", "old.npz", *PLAIN_SVM)
    gamma = command("inspect", "old.h5")["learner"]["gamma"]
    runs = [
        (
            command("train", "all.npz", *PLAIN_SVM, f"--set=learner.gamma={gamma}"),
            command("extend", "old.h5", "nines.npz", "-o", "new.h5"),
        )
        for _ in range(5)
    ]
    whole, part = (min(pair[side]["seconds"]["train"] for pair in runs) for side in (0, 1))
    answers = [m3mpi.load(SCRATCH / name).predict(later) for name in ("all.h5", "new.h5")]
    yield {
        "new modules": runs[0][1]["trained"],
        "share of the full training phase": f"{part / whole:.0%}",
        "same predictions": bool((answers[0] == answers[1]).all()),
        "forget restores the digest": command("forget", "new.h5", "--class=9", "-o", "back.h5")[
            "digest"
        ]
        == old["digest"],
    }


CASES = [paper_modules, answering, many_classes, million_modules, extending]
