"""The plain exact svm beside LIBSVM and oneDAL."""

import statistics
from functools import partial

import m3mpi
from benchmarks.datasets import load, load_numbers
from benchmarks.harness import EXACT, SCRATCH, command, contest, isolated, ours, ratio, timed
from benchmarks.peers import libsvm, onedal

CLASSIC = ("usps", "dna", "letter", "shuttle", "ijcnn1", "fashion")
AWKWARD = ("connect-4", "leaves", "reuters", "synthetic:blobs,rows=500,classes=3")
UNSEEN = ("adult", "nursery", "mushroom", "digits", "hastie", "madelon")
MILLION = "synthetic:blobs,rows=1000000,columns=50,classes=10"


def _compare(names):
    gains = []
    for name in names:
        own, *peers = (
            contest(make, load_numbers, name) for make in (partial(ours, **EXACT), libsvm, onedal)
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
    """The same, with very many support vectors or classes, sparse rows, or few rows."""
    return _compare(AWKWARD)


def svm_unseen():
    """The same, on data on which the solver was not tuned."""
    return _compare(UNSEEN)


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


CASES = [svm, svm_awkward, svm_unseen, splitting, million_rows]
