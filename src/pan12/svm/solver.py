"""Train the paper's SVM: LIBSVM's problem and stopping rule, solved by working-set decomposition.

LIBSVM updates every example after each step on two weights. This solver takes many steps within the few
hundred examples that most violate optimality, and then updates the rest in one kernel pass (Wen et al.,
ThunderSVM, 2018). A weight is an example's dual variable times its class, so the weights sum to 0.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numba import njit

from chatcore.arrays import Bools, Floats, Ints
from chatcore.execution.threads import map_in_threads
from chatcore.linear_models import fit_logistic
from chatcore.progress import create_progress_bar
from chatcore.text.sparse_sets import SparseSets
from pan12.svm.kernel import Kernel
from pan12.svm.model import Svm

C = 32
FOLD_COUNT = 5  # As in LIBSVM's Platt scaling.

_TOLERANCE = 1e-3  # LIBSVM's default
_FOLD_TOLERANCE = 0.05  # The folds only fit the sigmoid's two parameters.
_WORKING_SET_SIZE = 1024  # Half is replaced in each iteration. Its kernel matrix fits in the CPU cache.
_INNER_TOLERANCE_FACTOR = 0.1  # A working set is solved to this fraction of the overall violation.
_MIN_CURVATURE = 1e-12  # LIBSVM's substitute for the zero curvature between equal vectors.


@dataclass(frozen=True)
class _DualProblem:
    """Each array has one entry per example. `solve` updates `weights` and `residuals` in place."""

    vectors: SparseSets
    lower_bounds: Floats
    upper_bounds: Floats
    weights: Floats
    residuals: Floats  # The class minus the decision value, without the bias.

    def solve(self, tolerance: float, on_iteration: Callable[[], object]) -> float:
        """Optimize until the KKT violation is below `tolerance`, and return the bias."""
        working_set: Ints = np.zeros(0, np.int64)
        while True:
            # At the optimum, no increasable weight has a larger residual than a decreasable one.
            increasable_residuals = np.where(self.weights < self.upper_bounds, self.residuals, -np.inf)
            decreasable_residuals = np.where(self.weights > self.lower_bounds, self.residuals, np.inf)
            if (violation := increasable_residuals.max() - decreasable_residuals.min()) < tolerance:
                free_residuals = self.residuals[increasable_residuals == decreasable_residuals]
                return float(
                    free_residuals.mean()
                    if len(free_residuals)
                    else (increasable_residuals.max() + decreasable_residuals.min()) / 2
                )
            new_rows = np.union1d(
                _find_smallest_indices(-increasable_residuals, _WORKING_SET_SIZE // 4),
                _find_smallest_indices(decreasable_residuals, _WORKING_SET_SIZE // 4),
            )
            # Free weights keep changing, so they are retained first.
            old_rows = working_set[~np.isin(working_set, new_rows)]
            old_rows = old_rows[
                np.argsort(increasable_residuals[old_rows] != decreasable_residuals[old_rows], kind="stable")
            ]
            working_set = np.append(new_rows, old_rows)[:_WORKING_SET_SIZE]
            self.update_weights(
                working_set,
                self._solve_working_set(working_set, max(_INNER_TOLERANCE_FACTOR * violation, tolerance / 2)),
            )
            on_iteration()

    def _solve_working_set(self, rows: Ints, tolerance: float) -> Floats:
        vectors = self.vectors.take(rows)
        kernel = np.empty((len(rows), len(rows)))
        weights = self.weights[rows]
        Kernel(vectors).fill_matrix(vectors, kernel)
        _run_smo(
            kernel, self.lower_bounds[rows], self.upper_bounds[rows], weights, self.residuals[rows], tolerance
        )
        return weights

    def update_weights(self, rows: Ints, weights: Floats) -> None:
        """Set the weights of `rows`, and update all residuals."""
        steps = weights - self.weights[rows]
        if steps.any():
            self.weights[rows] = weights
            update = Svm(self.vectors.take(rows[steps != 0]), steps[steps != 0], bias=0.0)
            self.residuals[:] -= update.compute_decisions(self.vectors)

    def exclude_examples(self, is_excluded: Bools) -> _DualProblem:
        """Return the problem without the excluded examples, warm-started from the current weights."""
        subproblem = _DualProblem(
            self.vectors,
            self.lower_bounds * ~is_excluded,
            self.upper_bounds * ~is_excluded,
            self.weights.copy(),
            self.residuals.copy(),
        )
        weights = self.weights * ~is_excluded
        # Reduce the heavier class's weights, one example at a time, until the sum is 0 again.
        excess_sign = np.sign(excess := weights.sum())
        removable_weights = np.maximum(excess_sign * weights, 0)
        weights -= excess_sign * np.clip(
            abs(excess) - (np.cumsum(removable_weights) - removable_weights), 0, removable_weights
        )
        subproblem.update_weights(np.arange(len(weights)), weights)
        return subproblem


def fit_svm(vectors: SparseSets, positive: Bools, rng: np.random.Generator) -> Svm:
    """Fit an SVM with Platt scaling. Each class needs at least two examples."""
    order = rng.permutation(len(vectors))
    fold = np.argsort(order[np.argsort(positive[order], kind="stable")]) % FOLD_COUNT
    classes = np.where(positive, 1.0, -1.0)
    problem = _DualProblem(
        vectors,
        np.minimum(C * classes, 0),
        np.maximum(C * classes, 0),
        np.zeros(len(vectors)),
        classes.copy(),
    )
    with create_progress_bar("Training an SVM", unit="rounds") as bar:
        bias = problem.solve(_TOLERANCE, bar.update)

        def compute_held_out_decisions(held_out: int) -> Floats:
            subproblem = problem.exclude_examples(fold == held_out)
            bias = subproblem.solve(_FOLD_TOLERANCE, bar.update)
            return np.where(fold == held_out, classes - subproblem.residuals + bias, 0)

        decisions = np.sum(list(map_in_threads(compute_held_out_decisions, range(FOLD_COUNT))), axis=0)
    slope, intercept = fit_logistic(decisions, positive).tolist()
    support = np.flatnonzero(problem.weights)
    return Svm(vectors.take(support), problem.weights[support], bias, (slope, intercept))


def _find_smallest_indices(values: Floats, count: int) -> Ints:
    """Return the indices of up to `count` smallest finite values."""
    indices = np.argpartition(values, min(count, len(values) - 1))[:count]
    return indices[np.isfinite(values[indices])]


@njit(cache=True, nogil=True, error_model="numpy")
def _run_smo(
    kernel: Floats,
    lower_bounds: Floats,
    upper_bounds: Floats,
    weights: Floats,
    residuals: Floats,
    tolerance: float,
) -> None:
    """Run sequential minimal optimization with second-order pair selection (Fan, Chen and Lin, 2005)."""
    size = len(weights)
    gains = np.empty(size)
    while True:
        for k in range(size):
            gains[k] = residuals[k] if weights[k] < upper_bounds[k] else -np.inf
        up = gains.argmax()
        max_residual, up_row, violations = gains[up], kernel[up], 0
        for k in range(size):
            gap = max(max_residual - residuals[k], 0.0) if weights[k] > lower_bounds[k] else 0.0
            violations += gap >= tolerance
            gains[k] = gap * gap / max(2 - 2 * up_row[k], _MIN_CURVATURE)
        if not violations:
            return
        down = gains.argmax()
        max_increase, max_decrease = upper_bounds[up] - weights[up], weights[down] - lower_bounds[down]
        step = min(
            (max_residual - residuals[down]) / max(2 - 2 * up_row[down], _MIN_CURVATURE),
            max_increase,
            max_decrease,
        )
        # Assign a reached bound exactly, since adding the step could round short of it.
        weights[up] = upper_bounds[up] if step == max_increase else weights[up] + step
        weights[down] = lower_bounds[down] if step == max_decrease else weights[down] - step
        down_row = kernel[down]
        for k in range(size):
            residuals[k] -= step * (up_row[k] - down_row[k])
