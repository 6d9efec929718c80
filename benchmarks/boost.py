"""Boosted trees against LightGBM and XGBoost, with encoding and binning included."""

import time

import numpy as np

from benchmarks import datasets, peers
from benchmarks.datasets import DATA
from benchmarks.harness import command, fitted, in_turn, isolated, ours, ratio, timed
from benchmarks.widths import each_width
from m3mpi.runtime.timeline import peak_bytes

TUNED = ["everyday/sick", "everyday/pension", "everyday/access", "everyday/electricity"]
TUNED += ["tables/musk2", "tables/bank", "large/flights", "large/covtype"]
UNSEEN = ["tables/wilt", "everyday/telco_churn", "tables/coil2000", "everyday/lending_club"]
UNSEEN += ["everyday/jm1", "everyday/employee", "tables/magic", "large/skin"]


def two_classes(name, share=0.7):
    """Training and test rows: frames if there are categories, and otherwise arrays."""
    frame, labels = datasets.shuffled_frame(DATA / f"{name}.parquet")
    if name == "large/covtype":  # Class 2 is the largest.
        labels = (labels == np.bincount(labels).argmax()) * 1
    rows = frame if (frame.dtypes == "category").any() else np.ascontiguousarray(frame, np.float32)
    count = int(share * len(labels))
    return rows[:count], labels[:count], rows[count:], labels[count:]


def boost(trees=100, leaves=31):
    return ours(learner="boost", options={"trees": trees, "leaves": leaves, "rate": 0.1}, threads=1)


def lightgbm(trees=100, leaves=31):
    return peers.boosted_trees(n_estimators=trees, num_leaves=leaves)


def xgboost():
    from xgboost import XGBClassifier

    shape = {"max_leaves": 31, "max_depth": 0, "grow_policy": "lossguide", "learning_rate": 0.1}
    return XGBClassifier(n_estimators=100, n_jobs=1, enable_categorical=True, **shape)


def _contest(name):
    """How many times as fast as the faster peer, and the log loss over LightGBM's."""
    from sklearn.metrics import log_loss

    rows, labels, later, truth = two_classes(name)
    boost(2).fit(rows, labels)
    fits, models = zip(
        *(timed(lambda m=m: fitted(m, rows, labels), 3, 0.5) for m in (boost, lightgbm, xgboost)),
        strict=True,
    )
    (batches, answers), (singles, _) = (
        in_turn(*(lambda m=m, part=part: m.predict_proba(part) for m in models), rounds=2)
        for part in (later, later[:1])
    )
    gains = [min(theirs) / mine for mine, *theirs in (fits, batches, singles)]
    return len(labels), fits[0], *gains, log_loss(truth, answers[0]) / log_loss(truth, answers[1])


def _contests():
    return [_contest(name) for name in TUNED + UNSEEN]


def _speeds(gains):
    return dict(zip(("fit", "batch", "one row"), map("{:.1f}x".format, gains), strict=True))


def boosting():
    """100 trees of 31 leaves: speed over the faster peer, and log loss against LightGBM."""
    results = np.array(isolated(_contests))
    names = [*TUNED, *(f"{name} (not tuned on)" for name in UNSEEN), "geometric mean"]
    for name, line in zip(names, [*results, np.exp(np.log(results).mean(axis=0))], strict=True):
        rows, seconds, *gains, loss = line
        yield (
            {"table": name.split("/")[-1], "rows": int(rows), "fit, s": seconds}
            | _speeds(gains)
            | {"log loss": f"{loss - 1:+.1%}"}
        )


def boosting_widths():
    """Three of those tables, with m3mpi held to each width of vector."""
    for width in each_width():
        for name in ("tables/magic", "tables/musk2", "large/flights"):
            _, seconds, *gains, _ = isolated(_contest, name)
            yield {"vectors": width, "table": name.split("/")[1], "fit, s": seconds} | _speeds(
                gains
            )


def _covtype(make, *shape):
    rows, labels, later, truth = datasets.load("covtype")
    model, began = make(*shape), time.perf_counter()
    model.fit(rows, labels == 1)
    seconds = time.perf_counter() - began
    return seconds, 100 * np.mean(model.predict(later) != (truth == 1)), peak_bytes() / 2**20


def boosting_covtype():
    """Class 2 against the rest: seconds, percent of errors and peak MB, with the data included."""
    isolated(_covtype, boost, 1)
    for shape in ((100, 31), (300, 1023)):
        mine, theirs = (isolated(_covtype, make, *shape) for make in (boost, lightgbm))
        yield {
            "trees x leaves": "{} x {}".format(*shape),
            "m3mpi": "{:.3g} / {:.2f} / {:.0f}".format(*mine),
            "LightGBM": "{:.3g} / {:.2f} / {:.0f}".format(*theirs),
            "speed": ratio(theirs[0], mine[0]),
        }


def _train(rows, columns, trees, ranks=None):
    source = f"synthetic:blobs,rows={rows},columns={columns},spread=3"
    began = time.perf_counter()
    facts = command("train", source, "--learner=boost", f"--set=learner.trees={trees}", ranks=ranks)
    return time.perf_counter() - began, facts["digest"][:12]


def boosting_grid():
    """One module as a whole command: on more ranks, and with five times the rows or columns."""
    _train(1000, 10, 1)
    alone, digest = _train(2_000_000, 30, 300)
    yield {"job": "2,000,000 x 30, 300 trees", "seconds": alone, "digest": digest}
    for ranks in (2, 3):
        seconds, digest = _train(2_000_000, 30, 300, ranks)
        speed = f"{alone / seconds:.2f}x as fast"
        yield {"job": f"on {ranks} ranks", "seconds": seconds, "digest": digest, "ratio": speed}
    for title, shape in {"rows": (400_000, 30), "columns": (2_000_000, 6)}.items():
        seconds, digest = _train(*shape, 300)
        cost = f"1 / {alone / seconds:.1f}"
        yield {
            "job": f"a fifth of the {title}",
            "seconds": seconds,
            "digest": digest,
            "ratio": cost,
        }


CASES = [boosting, boosting_widths, boosting_covtype, boosting_grid]
