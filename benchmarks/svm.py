"""The plain exact svm beside LIBSVM and oneDAL."""

import statistics
from functools import partial
from pathlib import Path

import numpy as np

import m3mpi
from benchmarks.datasets import DATA, as_numbers, load, load_frames, shuffled_frame
from benchmarks.harness import (
    EXACT,
    SCRATCH,
    command,
    contest,
    fitted,
    in_turn,
    isolated,
    ours,
    ratio,
    timed,
)
from benchmarks.peers import libsvm, onedal
from benchmarks.widths import each_width

CLASSIC = ("usps", "dna", "letter", "shuttle", "ijcnn1", "fashion")
AWKWARD = ("connect-4", "leaves", "reuters")
UNSEEN = (
    *(f"tables/{own}" for own in ("bank", "coil2000", "credit_default", "magic")),
    *(f"tables/{own}" for own in ("mammography", "musk2", "wilt")),
    *(f"large/{own}" for own in ("fars", "skin", "sleep")),
    *("mushroom", "nursery"),
)
MILLION = "synthetic:blobs,rows=1000000,columns=50,classes=10"


def _compare(names):
    gains = []
    for name in names:
        own, *peers = (
            contest(make, load, name) for make in (partial(ours, **EXACT), libsvm, onedal)
        )
        gains.append(
            [min(p.fit for p in peers) / own.fit, min(p.predict for p in peers) / own.predict]
        )
        sides = {"m3mpi": own, "LIBSVM": peers[0], "oneDAL": peers[1]}
        yield {
            "data": name,
            **sides,
            "fit": ratio(gains[-1][0], 1),
            "predict": ratio(gains[-1][1], 1),
        }
    fit, predict = map(statistics.geometric_mean, zip(*gains, strict=True))
    yield {"data": "geometric mean", "fit": ratio(fit, 1), "predict": ratio(predict, 1)}


def svm():
    """Fit s / predict s / test error % / peak MB. Ratios are against the faster peer."""
    return _compare(CLASSIC)


def svm_awkward():
    """The same, with very many support vectors or classes, or sparse rows."""
    return _compare(AWKWARD)


def _unseen(name, most):
    if "/" not in name:
        rows, labels, later, truth = as_numbers(*load_frames(name))
    else:
        frame, answers = shuffled_frame(DATA / f"{name}.parquet", 20_000)
        count = len(answers) * 3 // 4
        rows, labels, later, truth = as_numbers(
            frame[:count], answers[:count], frame[count:], answers[count:]
        )
    return rows[:most], labels[:most], later[:most], truth[:most]


def _gains(name, most):
    """The table's shape, our seconds, our gains in fit, predict and one row, and both errors."""
    rows, labels, later, truth = _unseen(name, most)
    makers, rounds = (partial(ours, **EXACT), libsvm, onedal), 15 if most else 4
    fits, models = in_turn(
        *(partial(fitted, make, rows, labels) for make in makers), rounds=rounds, budget=1
    )
    predicts, found = in_turn(
        *(partial(own.predict, later) for own in models), rounds=15, budget=0.3
    )
    singles = in_turn(*(partial(own.predict, later[:1]) for own in models[:2]), rounds=60)[0]
    gains = [min(peers) / own for own, *peers in (fits, predicts, singles)]
    return (
        rows.shape,
        [fits[0], predicts[0]],
        gains,
        [100 * np.mean(own != truth) for own in found[:2]],
    )


def _on_unseen_tables(most):
    lines, summaries = {}, {"geometric mean": {}, "least": {}}
    for width in each_width():
        found = {name: isolated(_gains, name, most) for name in UNSEEN}
        for name, ((count, columns), seconds, gains, errors) in found.items():
            line = lines.setdefault(name, {"table": f"{Path(name).name}, {count} x {columns}"})
            line.setdefault("error %, and LIBSVM's", "{:.2f} / {:.2f}".format(*errors))
            line.setdefault("ms", " / ".join(f"{1000 * own:.3g}" for own in seconds))
            line[width] = _ratios(gains)
        gains, errors = (np.array([own[field] for own in found.values()]) for field in (2, 3))
        summaries["geometric mean"].setdefault(
            "error %, and LIBSVM's", "{:.2f} / {:.2f}".format(*errors.mean(axis=0))
        )
        summaries["geometric mean"][width] = _ratios(np.exp(np.log(gains).mean(axis=0)))
        summaries["least"][width] = _ratios(gains.min(axis=0))
    return [*lines.values(), *({"table": title} | own for title, own in summaries.items())]


def _ratios(gains):
    return " / ".join(ratio(own, 1) for own in gains)


def svm_unseen():
    """At each vector width: gains in fit / predict over the faster peer / one row over `SVC`."""
    return _on_unseen_tables(None)


def svm_small():
    """The same, with 500 rows to fit and 500 to predict."""
    return _on_unseen_tables(500)


def splitting():
    """Subsets of about 2000: fit s / predict s / test error % / peak MB."""
    ways = {
        "unsplit": {"method": "random"},
        "the paper's way": {"subset_size": 2000, "method": "random"},
        "1000 + overlap": {"subset_size": 1000},
        "2000 + overlap": {"subset_size": 2000},
    }
    for name in ("ijcnn1", "fashion"):
        yield {"data": name} | {
            way: contest(partial(ours, C=10, gamma="scale", **own), load, name)
            for way, own in ways.items()
        }


def _error(model):
    later, truth = load(MILLION)[2:]
    return 100 * (1 - model.score(later[:5000], truth[:5000]))


def _libsvm_on(count):
    rows, labels = load(MILLION)[:2]
    seconds, model = timed(lambda: libsvm().fit(rows[:count], labels[:count]), most=1)
    return {"side": "SVC", "rows": count, "seconds": round(seconds), "error %": _error(model)}


def million_rows():
    """Default settings on two ranks, beside SVC on samples that grow until it takes as long."""
    found = command("train", MILLION, "-o", "million.h5", ranks=2)
    allowed = found["seconds"]["total"]
    yield {
        "side": "m3mpi",
        "rows": 10**6,
        "seconds": round(allowed),
        "error %": _error(m3mpi.load(SCRATCH / "million.h5")),
        "MB, summed": sum(rank["peak_bytes"] for rank in found["by_rank"]) >> 20,
    }
    count, growth = 25_000, 2
    while growth > 1.03:
        count = round(int(count * growth), -3)
        yield (peer := isolated(_libsvm_on, count))
        growth = min(2, (allowed / peer["seconds"]) ** (1 / 3))  # its time grows about as the cube


CASES = [svm, svm_awkward, svm_unseen, svm_small, splitting, million_rows]
