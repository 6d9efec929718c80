"""The evidence for the defaults: errors on 30% of each training set. Test sets are not used."""

import numpy as np

from benchmarks.datasets import load
from benchmarks.harness import ours
from m3mpi.io.synthetic import BUNDLED

SUBSET_SIZES = {
    "usps": 100,
    "dna": 100,
    "letter": 100,
    "shuttle": 1000,
    "ijcnn1": 1400,
    "connect-4": 2000,
    "synthetic:blobs,rows=20000,columns=10,noise=0.15": 1400,
}


def _errors(name, variants, shuffle=True):
    from sklearn import datasets
    from sklearn.model_selection import train_test_split

    data = getattr(datasets, f"load_{name}")(return_X_y=True) if name in BUNDLED else load(name)[:2]
    rows, held, labels, truth = train_test_split(
        *data, test_size=0.3, random_state=1, shuffle=shuffle
    )
    found = {
        title: ours(C=10, gamma="scale", **options).fit(rows, labels).predict(held)
        for title, options in variants.items()
    }
    return {"data": name + ", its last 30%" * (not shuffle)} | {
        title: f"{100 * np.mean(own != truth):.2f}" for title, own in found.items()
    }


def default_scaling():
    """Validation error % of svm, by `data.scale` and by a tenth of the default tolerance."""
    variants = {scale: {"scale": scale} for scale in ("auto", "standard", "range", "none")}
    variants["auto, tolerance 0.001"] = {"options": {"tolerance": 0.001}}
    return (_errors(name, variants) for name in (*BUNDLED, "usps", "dna", "ijcnn1"))


def default_splitting():
    """Validation error % of svm, by `method`, `overlap` and `reweight`."""
    keys = ("method", "overlap", "reweight")
    ways = [("random", 0, 0), ("random", 0, 0.5), *(("random", 1, power) for power in (0, 0.5, 1))]
    ways += [(method, overlap, 0) for method in ("hyperplane", "cluster") for overlap in (0, 1)]
    for name, size in SUBSET_SIZES.items():
        variants = {
            ", ".join(map(str, way)): dict(zip(keys, way, strict=True), subset_size=size)
            for way in ways
        }
        yield _errors(name, {"unsplit": {"method": "random"}, **variants})
        if name == "ijcnn1":  # a time series, whose later rows have drifted
            yield _errors(name, {"unsplit": {"method": "random"}, **variants}, shuffle=False)


CASES = [default_scaling, default_splitting]
