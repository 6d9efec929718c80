"""Training rows, their labels, test rows and theirs, read without m3mpi's own readers."""

import gzip
import os
from pathlib import Path

import numpy as np

from benchmarks.harness import ROOT, SCRATCH
from m3mpi.data.synthetic import generate, spec_of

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
        cells, labels = cells[::3], labels[::3]  # LIBSVM takes many minutes on the whole
        return _shuffled(np.hstack([cells == value for value in "012"]).astype(float), labels)
    if name == "mushroom":
        return _shuffled(*_text("categorical/agaricus-lepiota.data", 0, delimiter=","))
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


def load(name):
    """Through a cache, so that parsing adds nothing to a side's peak memory."""
    if name == "reuters":
        return _read(name)
    cached = SCRATCH / f"{name}.npz"
    if not cached.exists():
        rows, labels, later, truth = _read(name)
        codes = np.unique(np.concatenate([labels, truth]), return_inverse=True)[1]
        np.savez(
            cached,
            *map(np.ascontiguousarray, _split(np.concatenate([rows, later]), codes, len(labels))),
        )
    with np.load(cached) as archive:
        return list(archive.values())
