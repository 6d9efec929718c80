"""Finding a number's bin."""

import numpy as np

from m3mpi.encoding.kernels import bins
from m3mpi.learners.core.runs import offsets_of


def test_the_search_tree_agrees_with_a_binary_search_at_every_depth():
    random, counts = np.random.default_rng(0), np.array([0, 1, 15, 16, 17, 255, 256, 4096, 5000])
    edges = [np.sort(random.choice(6000, count, replace=False)).astype(float) for count in counts]
    values = np.append(np.arange(-1, 6001, 0.5), [np.inf, -np.inf, np.nan])
    codes = np.empty((len(values), len(counts)), np.uint16)
    tree = bins.search_tree(np.concatenate(edges), offsets_of(counts))
    bins.assign_bins(values[:, None].repeat(len(counts), 1), np.arange(len(counts)), tree, codes)
    assert np.array_equal(codes[:-1].T, [1 + line.searchsorted(values[:-1]) for line in edges])
    assert not codes[-1].any()
