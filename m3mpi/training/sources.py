"""What a network records of a training table, so that it can be explained, extended and checked."""

import msgspec
import numpy as np

from m3mpi.config.options import Data
from m3mpi.dataset.dataset import Dataset
from m3mpi.encoding.encoder import Encoder, in_class_order
from m3mpi.encoding.encoding import Encoding
from m3mpi.learners.protocol import Learner
from m3mpi.model.recipe import Source

_ROWS_FOR_MOMENTS = 256


def source_of(dataset: Dataset, encoding: Encoding, options: Data) -> Source:
    """Its fingerprints follow once the rows are encoded."""
    keys, shares = dataset.classes.keys, dataset.shares(options.sample).tolist()
    sample = {key: share for key, share in zip(keys, shares, strict=True) if share < 1}
    masses = dict(zip(keys, dataset.masses.tolist(), strict=True))
    return Source(
        options=msgspec.structs.replace(options, sample=sample or 1.0),
        stage=len(encoding.stages) - 1,
        fingerprints={},
        counts=dict(zip(keys, dataset.counts.tolist(), strict=True)),
        masses=None if (dataset.masses == dataset.counts).all() else masses,
        are_counts=dataset.are_counts,
        categories=categories_by_class(dataset),
    )


def fingerprints(keys: list[str], hashes: np.ndarray) -> dict[str, str]:
    return {key: f"{value:016x}" for key, value in zip(keys, hashes.tolist(), strict=True)}


def categories_by_class(dataset: Dataset) -> dict[str, list[list[int]]]:
    by_class: dict[str, list[list[int]]] = {key: [] for key in dataset.classes.keys}
    for tally in dataset.tallies:
        known = np.flatnonzero(tally.slots > 0)
        order = known[np.argsort(tally.classes[known], kind="stable")]
        ends = np.cumsum(np.bincount(tally.classes[known], minlength=len(by_class)))
        runs = np.split(tally.slots[order] - 1, ends)
        for by_feature, codes in zip(by_class.values(), runs, strict=False):
            by_feature.append(codes.tolist())
    return by_class


def with_moments(encoding: Encoding, dataset: Dataset, learner: Learner) -> Encoding:
    """Records the columns' moments, so that a network that keeps no rows can be explained."""
    if encoding.has_codes or learner.keeps_rows:
        return encoding
    size = _ROWS_FOR_MOMENTS * (16 if encoding.is_sparse else 1)
    is_taken = np.zeros(len(dataset), bool)
    is_taken[:: 1 + len(dataset) // size] = True
    return encoding.with_moments(in_class_order(dataset.take(is_taken), Encoder(encoding)))
