"""The training kernels, against NumPy's dense products."""

from itertools import pairwise

import numpy as np
import pytest
from scipy.sparse import csr_array

from chatcore.pooled_model.span_products import (
    compute_squared_norms,
    multiply_features,
    multiply_transposed_features,
)


def generate_values(rng, *shape, density=1.0):
    return (rng.normal(size=shape) * (rng.random(shape) < density)).astype(np.float32)


@pytest.mark.parametrize("seed", range(10))
def test_products_equal_dense_products(seed):
    rng = np.random.default_rng(seed)
    span_count, width = rng.integers(0, 30, 2)
    features = generate_values(rng, span_count, width, density=0.1)
    weights, gradients = generate_values(rng, width, 3), generate_values(rng, span_count, 3)
    np.testing.assert_allclose(multiply_features(csr_array(features), weights), features @ weights, atol=1e-5)
    np.testing.assert_allclose(
        multiply_transposed_features(csr_array(features), gradients), features.T @ gradients, atol=1e-5
    )


@pytest.mark.parametrize("dense_width", [0, 5])
def test_squared_norms_equal_those_of_each_groups_product(dense_width):
    rng, offsets = np.random.default_rng(0), np.array([0, 1, 1, 9, 30])
    dense, sparse = generate_values(rng, 30, dense_width), generate_values(rng, 30, 12, density=0.3)
    features, gradients = np.hstack([dense, sparse]), generate_values(rng, 30, 3, density=0.7)
    expected = [np.sum((features[a:b].T @ gradients[a:b]) ** 2) for a, b in pairwise(offsets)]
    actual = compute_squared_norms(dense, csr_array(sparse), gradients, offsets)
    np.testing.assert_allclose(actual, expected, rtol=1e-5)


@pytest.mark.parametrize("multiply", [multiply_features, multiply_transposed_features])
def test_product_with_too_few_rows_is_rejected(multiply):
    with pytest.raises(ValueError, match=r"has shape \(3, 3\), expected \(4, 3\)"):
        multiply(csr_array(np.eye(4, dtype=np.float32)), np.ones((3, 3), np.float32))
