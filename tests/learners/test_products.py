import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.spatial.distance import cdist

from m3mpi.learners.core import products
from m3mpi.learners.core.simd import padded
from m3mpi.learners.svm import kernels
from m3mpi.learners.svm.gram import gram
from m3mpi.learners.svm.indicators import Packing, graded_columns


def multiplied(rows, lanes, streamed):
    view = rows if isinstance(rows, products.Matrix) else products.matrix(rows)
    panel, out = products.new_panel(view), products.aligned(products.STRIP * products.LANES)
    products.fill_panel(panel, view, lanes)
    products.multiply(panel, len(lanes), view, streamed, out)
    return out.reshape(-1, products.LANES)[: len(streamed), : len(lanes)]


@given(st.integers(1, 64), st.integers(1, 96), st.integers(1, 70), st.booleans())
def test_products_equal_numpys_and_keep_their_bits_in_any_block(lanes, streamed, width, thin):
    random = np.random.default_rng(width)
    values = (random.normal(size=(100, width)) * (random.random((100, width)) < 0.4)).astype("f4")
    rows = sparse.csr_array(values) if thin else values
    lanes, streamed = random.permutation(100)[:lanes], random.permutation(100)[:streamed]
    block = multiplied(rows, lanes, streamed)
    np.testing.assert_allclose(block, values[streamed] @ values[lanes].T, atol=1e-4)
    assert multiplied(rows, lanes[-1:], streamed[-1:])[0, 0] == block[-1, -1]


@given(st.integers(1, 64), st.integers(20, 200), st.integers(0, 5), st.sampled_from([0.1, 0.97]))
def test_packed_indicators_keep_their_products(lanes, width, numeric, density):
    random = np.random.default_rng(width)
    rows = (random.random((90, width)) < density).astype("f4")
    rows[-1, random.permutation(width)[:numeric]] = -2.5  # only the last row gives them away
    packed, is_unfit = Packing.of(graded_columns(rows)).applied_to(rows)
    everyone = np.arange(90)[::-1].copy()
    assert not is_unfit.any()
    assert packed.width == numeric + -(-width // 32)
    expected = rows[everyone] @ rows[everyone[:lanes]].T
    assert (multiplied(packed, everyone[:lanes], everyone) == expected).all()


@given(st.integers(1, 300), st.floats(0.001, 30))
def test_the_kernel_matrix_equals_its_definition(count, gamma):
    rows = np.random.default_rng(count).normal(size=(count, 5)).astype("f4") / 3
    view = products.matrix(rows)
    points, side = kernels.Points(view, products.squared_norms(view), view), padded(count)
    out = np.full(side * side, np.nan, "f4")
    shape = kernels.Kernel(False, gamma / np.log(2), 30.0)
    gram(kernels.new_workspace(points, shape), points, np.arange(count), 0, out)
    values = out.reshape(side, side)[:count]
    assert np.isfinite(values).all()
    np.testing.assert_allclose(
        values[:, :count], np.exp(-gamma * cdist(rows, rows) ** 2), atol=5e-5
    )
