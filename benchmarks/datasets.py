"""Training rows, their labels, test rows and theirs, read without m3mpi's own readers."""

import gzip
import os
import warnings
import zlib
from pathlib import Path

import numpy as np

from benchmarks.harness import ROOT, SCRATCH
from m3mpi.io.synthetic import generate, spec_of

DATA = Path(os.environ.get("M3MPI_DATA", ROOT.parent / "shared" / "data"))
FASHION = Path("/usr/share/datasets/fashion-mnist")  # Debian's dataset-fashion-mnist
LIBSVM = {
    "dna": ("dna.scale", "dna.scale.t"),
    "ijcnn1": ("ijcnn1.trn.bz2", "ijcnn1.tst.bz2"),
    "reuters": ("reuters.trn.bz2", "reuters.tst.bz2"),
}


def _split(rows, labels, count):
    return rows[:count], labels[:count], rows[count:], labels[count:]


def _shuffled(rows, labels):
    order = np.random.default_rng(0).permutation(len(labels))
    return _split(rows[order], labels[order], int(0.7 * len(labels)))


def _standardised(rows, labels, later, truth):
    mean, deviation = rows.mean(axis=0), rows.std(axis=0)
    return (rows - mean) / deviation, labels, (later - mean) / deviation, truth


def _text(path, label, **options):
    with warnings.catch_warnings(action="ignore"):  # of blank lines
        cells = np.loadtxt(DATA / path, str, **options)
    return np.delete(cells, label, axis=1), cells[:, label]


def _read(name):
    if name.startswith("synthetic:"):
        spec = spec_of(name)
        return *generate(spec), *generate(spec_of(f"{name},part=1,rows={min(spec.rows, 20_000)}"))
    if name in LIBSVM:
        from sklearn.datasets import load_svmlight_files

        parts = load_svmlight_files([DATA / "numeric" / file for file in LIBSVM[name]])
        for rows in parts[::2]:
            rows.indices, rows.indptr = rows.indices.astype(np.int32), rows.indptr.astype(np.int32)
        return [p.toarray() if p.ndim == 2 and name != "reuters" else p for p in parts]
    if name == "splice":  # The same DNA, with a letter in place of each three indicators.
        rows, labels, later, truth = _read("dna")
        spelt = [
            np.array(list("TACG"))[own.astype(int).reshape(-1, 60, 3) @ [1, 2, 3]]
            for own in (rows, later)
        ]
        return spelt[0], labels, spelt[1], truth
    if name == "usps":
        train, test = (np.loadtxt(DATA / f"usps/zip.{part}.gz") for part in ("train", "test"))
        return train[:, 1:], train[:, 0], test[:, 1:], test[:, 0]
    if name == "letter":
        rows, labels = _text("numeric/letter-recognition.data", 0, delimiter=",")
        return _standardised(*_split(rows.astype(float), labels, 16_000))
    if name == "shuttle":
        parts = [
            _text(f"numeric/shuttle.{part}.csv", -1, delimiter=",", skiprows=1)
            for part in ("train", "test")
        ]
        rows, labels = map(np.concatenate, zip(*parts, strict=True))
        return _standardised(*_split(rows.astype(float), labels, 43_500))
    if name == "connect-4":
        cells, labels = _text("categorical/connect_4.tsv.gz", -1, skiprows=1)
        return _shuffled(np.hstack([cells == value for value in "012"]).astype(float), labels)
    if name == "mushroom":
        return _shuffled(*_text("categorical/agaricus-lepiota.data", 0, delimiter=","))
    if name == "nursery":
        return _shuffled(*_text("categorical/nursery.data", -1, delimiter=","))
    if name in ("digits", "breast_cancer"):
        from sklearn import datasets

        return _shuffled(*getattr(datasets, f"load_{name}")(return_X_y=True))
    if name == "adult":
        parts = [
            _text(f"categorical/adult.{part}", -1, delimiter=",", comments="|")
            for part in ("data", "test")
        ]
        rows, labels = (np.char.strip(np.concatenate(p), " .") for p in zip(*parts, strict=True))
        return _split(rows, labels, len(parts[0][1]))
    if name == "covtype":
        import pandas as pd

        frame = pd.read_parquet(DATA / "large/covtype.parquet").sample(frac=1, random_state=0)
        return _split(frame.drop(columns="label").to_numpy("f4"), frame.label.to_numpy(), 464_810)
    if name == "leaves":
        with np.load(DATA / "numeric/leaves100.npz") as archive:
            return _standardised(*_shuffled(archive["X"].astype(float), archive["y"]))

    def idx(file, header):
        return np.frombuffer(
            gzip.decompress((FASHION / f"{file}-ubyte.gz").read_bytes()), "u1", offset=header
        )

    return [
        part
        for stem in ("train", "t10k")
        for part in (
            idx(f"{stem}-images-idx3", 16).reshape(-1, 784) / np.float32(255),
            idx(f"{stem}-labels-idx1", 8),
        )
    ]


def _cached(name, suffix):
    """Named by this file's text too, so that an edit here outdates it."""
    return SCRATCH / f"{zlib.crc32(name.encode() + Path(__file__).read_bytes()):08x}.{suffix}"


def load(name):
    """Through a cache, so that parsing adds nothing to a side's peak memory."""
    if name == "reuters":
        return _read(name)
    cached = _cached(name, "npz")
    if not cached.exists():
        rows, labels, later, truth = _read(name)
        codes = np.unique(np.concatenate([labels, truth]), return_inverse=True)[1]
        np.savez(
            cached,
            *map(np.ascontiguousarray, _split(np.concatenate([rows, later]), codes, len(labels))),
        )
    with np.load(cached) as archive:
        return list(archive.values())


def as_csv(name):
    """A training file and a test file, each with a header and the label last."""
    import pandas as pd

    paths = _cached(name, "train.csv"), _cached(name, "test.csv")
    if not paths[1].exists():
        rows, labels, later, truth = load(name)
        for path, own, answers in zip(paths, (rows, later), (labels, truth), strict=True):
            frame = pd.DataFrame(own).add_prefix("x").assign(label=answers)
            frame.to_csv(path, index=False, float_format="%.5g")
    return paths


def load_frames(name):
    import pandas as pd

    rows, later = map(pd.read_csv, as_csv(name))
    labels, truth = rows.pop("label").to_numpy(), later.pop("label").to_numpy()
    return rows, labels, later, truth


def shuffled_frame(path, most=None):
    """The columns and the labels of a Parquet table."""
    import pandas as pd

    frame = pd.read_parquet(path).sample(frac=1, random_state=0)[:most]
    labels = pd.factorize(frame.pop("label"))[0]
    words = dict.fromkeys(frame.select_dtypes(exclude=["number", "bool"]), "category")
    return frame.astype(words).set_axis([f"c{n}" for n in range(frame.shape[1])], axis=1), labels


def as_numbers(rows, labels, later, truth):
    """Frames with their words as indicators, and their numbers standardised."""
    import pandas as pd

    both, numeric = pd.concat([rows, later]), rows.select_dtypes("number").columns
    both[numeric] = (both[numeric] - rows[numeric].mean()) / rows[numeric].std().replace(0, 1)
    values = np.ascontiguousarray(pd.get_dummies(both).to_numpy(float))
    return values[: len(labels)], labels, values[len(labels) :], truth
