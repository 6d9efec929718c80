"""The default learner beside LIBSVM and oneDAL."""

import statistics
from functools import partial

import m3mpi
from benchmarks.datasets import load
from benchmarks.harness import SCRATCH, command, contest, isolated, ratio, timed

TUNED_ON = ("usps", "dna", "letter", "shuttle", "ijcnn1", "fashion")
UNSEEN = ("connect-4", "leaves", "reuters", "synthetic:blobs,rows=500,classes=3")
MILLION = "synthetic:blobs,rows=1000000,columns=50,classes=10"


def ours(**options):
    return m3mpi.M3Classifier(**options)


def libsvm():
    from sklearn.svm import SVC

    return SVC(C=10, cache_size=2000)


def onedal():
    from sklearnex.svm import SVC

    return SVC(C=10, cache_size=2000, n_jobs=1)


def _compare(names):
    gains = []
    for name in names:
        own, *peers = (
            contest(make, load, name) for make in (partial(ours, scale="none"), libsvm, onedal)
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
    return _compare(TUNED_ON)


def svm_unseen():
    """The same, on data on which the solver was not tuned."""
    return _compare(UNSEEN)


def splitting():
    """Subsets of about 2000: fit s / predict s / test error % / peak MB."""
    ways = {
        "unsplit": {},
        "no overlap": {"subset_size": 2000, "overlap": 0},
        "default": {"subset_size": 2000},
    }
    for name in ("ijcnn1", "fashion"):
        yield {"data": name} | {
            way: contest(partial(ours, **own), load, name) for way, own in ways.items()
        }


def _error(model):
    later, truth = load(MILLION)[2:]
    return 100 * (1 - model.score(later[:5000], truth[:5000]))


def _libsvm_on(count):
    rows, labels = load(MILLION)[:2]
    seconds, model = timed(lambda: libsvm().fit(rows[:count], labels[:count]), most=1)
    return {"side": "SVC", "rows": count, "seconds": round(seconds), "error %": _error(model)}


def million_rows():
    """Default settings on two ranks, beside SVC on doubling samples that fit in the same time."""
    found = command("train", MILLION, "-o", "million.h5", ranks=2)
    allowed = found["seconds"]["total"]
    yield {
        "side": "m3mpi",
        "rows": 10**6,
        "seconds": round(allowed),
        "error %": _error(m3mpi.load(SCRATCH / "million.h5")),
        "MB, summed": sum(rank["peak_bytes"] for rank in found["by_rank"]) >> 20,
    }
    peer = {"rows": 25_000, "seconds": 0}
    while 4 * peer["seconds"] < allowed:  # twice the rows take at least four times as long
        yield (peer := isolated(_libsvm_on, 2 * peer["rows"]))


CASES = [svm, svm_unseen, splitting, million_rows]
