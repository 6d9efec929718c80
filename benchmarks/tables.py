"""Default against default: m3mpi with no options, beside LightGBM, SVC and a random forest."""

import statistics

import numpy as np

from benchmarks import peers
from benchmarks.datasets import DATA, load, shuffled_frame
from benchmarks.harness import SCRATCH, command, contest, isolated, ours, ratio, timed

# The recipe of release 0.2.0, which was its default.
FORMER = {"kernel": "rbf", "C": 10, "gamma": "scale", "method": "random"}
_MOST_ROWS, _HELD_OUT = 20_000, 4000


def _filled(name):
    from sklearn.compose import make_column_selector, make_column_transformer
    from sklearn.ensemble import RandomForestClassifier
    from sklearn.impute import SimpleImputer
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder, StandardScaler
    from sklearn.svm import SVC

    words = OneHotEncoder(handle_unknown="ignore", max_categories=64, sparse_output=False)
    columns = make_column_transformer(
        (words, make_column_selector(dtype_include="category")),
        remainder=make_pipeline(SimpleImputer(), StandardScaler()),
    )
    return make_pipeline(
        columns, SVC() if name == "SVC" else RandomForestClassifier(random_state=0)
    )


def _one_table(path):
    """Error % and seconds of each side, on folds of a fifth until enough rows were held out."""
    from sklearn.model_selection import KFold

    rows, labels = shuffled_frame(path, _MOST_ROWS)
    sides = {
        "m3mpi": ours,
        "LightGBM": peers.boosted_trees,
        "0.2.0's recipe": lambda: ours(**FORMER),
    }
    sides |= {name: lambda name=name: _filled(name) for name in ("SVC", "forest")}
    folds, found = list(KFold(5).split(rows))[: -(-5 * _HELD_OUT // len(rows))], {}
    for name, make in sides.items():
        results = []
        for number, (trained, held) in enumerate(folds):
            own, most = (
                rows.iloc[trained],
                3 if number == 0 and name in ("m3mpi", "LightGBM") else 1,
            )
            seconds, model = timed(lambda: make().fit(own, labels[trained]), most)  # noqa: B023
            results.append((100 * np.mean(model.predict(rows.iloc[held]) != labels[held]), seconds))
        found[name] = np.mean([error for error, _ in results]), results[0][1]
    return rows.shape, labels.max() + 1, found


def _tables(first):
    """Every other table of each folder served to choose the defaults."""
    paths = [
        own
        for name in ("more_tables", "tables")
        for own in sorted((DATA / name).glob("*.parquet"))[first::2]
    ]
    if not paths:
        raise FileNotFoundError(DATA / "tables")
    everything = []
    for path in paths:
        (rows, columns), classes, found = isolated(_one_table, path)
        if rows >= 500:
            everything.append(found)
            cells = {
                name: f"{error:.2f} / {seconds:.2g}" for name, (error, seconds) in found.items()
            }
            gain = ratio(found["LightGBM"][1], found["m3mpi"][1])
            yield {"table": f"{path.stem}, {rows} x {columns}, {classes}", **cells, "gain": gain}
    errors = {name: statistics.mean(own[name][0] for own in everything) for name in found}
    times = {name: statistics.geometric_mean(own[name][1] for own in everything) for name in found}
    means = {name: f"{errors[name]:.2f} / {times[name]:.2g}" for name in found}
    yield {"table": "mean", **means, "gain": ratio(times["LightGBM"], times["m3mpi"])}


def unseen_tables():
    """Error % / fit seconds, on tables that had no part in choosing the defaults."""
    return _tables(1)


def _whole(name):
    rows, labels = shuffled_frame(DATA / f"large/{name}.parquet")
    count = len(labels) * 4 // 5
    return rows[:count], labels[:count], rows[count:], labels[count:]


def large_tables():
    """Four fifths train: fit s / predict s / test error % / peak MB."""
    for name in ("covtype", "flights", "sleep", "fars", "skin"):
        sides = {"m3mpi": ours, "LightGBM": peers.boosted_trees}
        yield {"table": name} | {
            side: contest(sides[side], _whole, name, warm=False) for side in sides
        }
    words = [
        "train",
        DATA / "large/covtype.parquet",
        "--set=data.holdout=0.2",
        "-o",
        SCRATCH / "c.h5",
    ]
    found = command(*words, ranks=2)
    cost = f"{found['seconds']['total']:.3g} s in all, {100 * found['test_error']:.2f}%"
    yield {"table": "covtype, the command on two ranks", "m3mpi": cost}


def images_and_text():
    """Fit s / predict s / test error % / peak MB."""
    for name in ("fashion", "usps", "letter", "reuters", "ijcnn1"):
        own, former = (contest(make, load, name) for make in (ours, _former))
        yield {
            "data": name,
            "m3mpi": own,
            "0.2.0's recipe": former,
            "time": ratio(own.fit, former.fit),
        }


def _former():
    return ours(**FORMER)


def _from_rows(name, count):
    rows, labels, later, truth = _whole(name)
    seconds, model = timed(lambda: ours().fit(rows[:count], labels[:count]), most=2)
    return f"{seconds:.2f} / {100 - 100 * model.score(later[:30_000], truth[:30_000]):.2f}"


def more_rows():
    """Fit s / test error %, with no options."""
    for name in ("covtype", "flights"):
        counts = (10_000, 20_000, 50_000, 100_000, 250_000)
        yield {"table": name} | {f"{own} rows": isolated(_from_rows, name, own) for own in counts}


CASES = [unseen_tables, large_tables, images_and_text, more_rows]
