"""Products of span features with one value for each of the three heads.

Training spends most of its time here. The kernels unroll the heads and use unsigned indices, which makes them
about twice as fast as SciPy's products with a matrix of any width.
"""

import numpy as np
from numba import njit
from scipy.sparse import csr_array

from chatcore.arrays import Floats, Ints
from chatcore.pooled_model.pooling import CONTEXT, HEAD_COUNT, PEAK, ROLE

type _CsrArrays = tuple[Floats, Ints, Ints]  # The values, their columns, and the offsets of the rows.


def multiply_features(features: csr_array, weights: Floats) -> Floats:
    """Return `features @ weights` in float32. `weights` is `[columns, HEAD_COUNT]`."""
    _check_shape("weights", weights, features.shape[1])
    return _multiply_rows(_get_csr_arrays(features), weights)


def multiply_transposed_features(features: csr_array, gradients: Floats) -> Floats:
    """Return `features.T @ gradients` in float32. `gradients` is `[spans, HEAD_COUNT]`."""
    _check_shape("gradients", gradients, features.shape[0])
    sums = np.zeros((features.shape[1], HEAD_COUNT), np.float32)
    _accumulate_rows(_get_csr_arrays(features), gradients, 0, len(gradients), sums)
    return sums


def compute_squared_norms(dense: Floats, sparse: csr_array, gradients: Floats, group_offsets: Ints) -> Floats:
    """Return the squared norm of `features.T @ gradients` over each group of consecutive spans.

    Args:
        dense: The spans' dense features.
        sparse: Their sparse features.
        gradients: `[spans, HEAD_COUNT]`.
        group_offsets: The offsets of each group's spans.
    """
    _check_shape("gradients", gradients, sparse.shape[0])
    squared_norms = _compute_sparse_norms(_get_csr_arrays(sparse), sparse.shape[1], gradients, group_offsets)
    if dense.shape[1]:
        squared_norms += _compute_dense_norms(dense, gradients, group_offsets)
    return squared_norms


def _check_shape(name: str, array: Floats, row_count: int) -> None:
    if array.shape != (row_count, HEAD_COUNT):  # Numba code does not check array bounds.
        raise ValueError(f"{name} has shape {array.shape}, expected {(row_count, HEAD_COUNT)}")


def _get_csr_arrays(features: csr_array) -> _CsrArrays:
    return features.data, features.indices, features.indptr


@njit(cache=True, nogil=True, fastmath={"contract"})
def _multiply_rows(features: _CsrArrays, weights: Floats) -> Floats:
    values, columns, offsets = features
    products = np.empty((len(offsets) - 1, HEAD_COUNT), np.float32)
    for span in range(len(products)):
        peak = context = role = np.float32(0)
        for i in range(np.uint64(offsets[span]), np.uint64(offsets[span + 1])):
            value, column = values[i], np.uint64(columns[i])
            peak += value * weights[column, PEAK]
            context += value * weights[column, CONTEXT]
            role += value * weights[column, ROLE]
        products[span, PEAK], products[span, CONTEXT], products[span, ROLE] = peak, context, role
    return products


@njit(cache=True, nogil=True, fastmath={"contract"})
def _accumulate_rows(features: _CsrArrays, gradients: Floats, start: int, end: int, sums: Floats) -> None:
    values, columns, offsets = features
    for span in range(start, end):
        peak, context, role = gradients[span, PEAK], gradients[span, CONTEXT], gradients[span, ROLE]
        for i in range(np.uint64(offsets[span]), np.uint64(offsets[span + 1])):
            value, column = values[i], np.uint64(columns[i])
            sums[column, PEAK] += value * peak
            sums[column, CONTEXT] += value * context
            sums[column, ROLE] += value * role


@njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})
def _compute_sparse_norms(features: _CsrArrays, width: int, gradients: Floats, group_offsets: Ints) -> Floats:
    _, columns, offsets = features
    squared_norms, sums = np.zeros(len(group_offsets) - 1), np.zeros((width, HEAD_COUNT), np.float32)
    for group in range(len(squared_norms)):
        start, end, total = group_offsets[group], group_offsets[group + 1], 0.0
        _accumulate_rows(features, gradients, start, end, sums)
        for i in range(np.uint64(offsets[start]), np.uint64(offsets[end])):
            column = np.uint64(columns[i])
            for head in range(HEAD_COUNT):
                total += np.float64(sums[column, head]) ** 2
                sums[column, head] = 0  # So a repeated column adds nothing more.
        squared_norms[group] = total
    return squared_norms


@njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})
def _compute_dense_norms(features: Floats, gradients: Floats, group_offsets: Ints) -> Floats:
    squared_norms = np.zeros(len(group_offsets) - 1)
    sums = np.zeros((HEAD_COUNT, features.shape[1]), np.float32)
    for group in range(len(squared_norms)):
        for span in range(group_offsets[group], group_offsets[group + 1]):
            for head in range(HEAD_COUNT):
                gradient = gradients[span, head]
                if gradient != 0:
                    for column in range(features.shape[1]):
                        sums[head, column] += gradient * features[span, column]
        total = 0.0
        for head in range(HEAD_COUNT):
            for column in range(features.shape[1]):
                total += np.float64(sums[head, column]) ** 2
                sums[head, column] = 0
        squared_norms[group] = total
    return squared_norms
