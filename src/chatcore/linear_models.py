"""Linear classifiers, fitted with scikit-learn. It is imported late, because scoring does not need it."""

import numpy as np
from scipy.sparse import csr_array

from chatcore.arrays import Bools, Floats, Ints

_LOGISTIC_TOLERANCE = 1e-10
_SVM_TOLERANCE = 0.1  # LIBLINEAR's own default


def fit_logistic(features: Floats, positive: Bools, ridge: float = 1e-9) -> Floats:
    """Fit a logistic regression to Platt's targets, which keep the weights finite on separable data.

    Args:
        features: `[rows]` or `[rows, columns]`.
        positive: Each row's class.
        ridge: The L2 penalty of the weights. The intercept has none.

    Returns:
        A weight for each column, and then the intercept. A constant column has weight 0.
    """
    from sklearn.linear_model import LogisticRegression

    positive_count, negative_count = positive.sum(), (~positive).sum()
    targets = np.where(positive, (positive_count + 1) / (positive_count + 2), 1 / (negative_count + 2))
    features = np.column_stack([features]).astype(np.float64)
    weights, is_varying = np.zeros(features.shape[1]), np.ptp(features, axis=0) > 0
    if not is_varying.any():
        return np.append(weights, np.log(targets.sum() / (1 - targets).sum()))
    means = features.mean(axis=0)
    # A soft target is a row of each class, weighted by that class's probability.
    model = LogisticRegression(alpha=ridge, solver="newton-cholesky", tol=_LOGISTIC_TOLERANCE).fit(
        np.tile((features - means)[:, is_varying], (2, 1)),
        np.repeat([True, False], len(targets)),
        sample_weight=np.append(targets, 1 - targets),
    )
    weights[is_varying] = model.coef_[0]
    return np.append(weights, model.intercept_[0] - weights @ means)


def fit_linear_svm(
    vectors: Floats | csr_array,
    positive: Bools,
    cost: float,
    seed: int = 0,
    sample_weights: Floats | None = None,
) -> Floats:
    """Fit a linear SVM with the squared hinge loss.

    Args:
        vectors: `[rows, columns]`.
        positive: Each row's class. Both classes must occur.
        cost: The SVM's C.
        seed: For the solver's order of rows.
        sample_weights: Each row's weight. The default is 1.

    Returns:
        A weight for each column. The intercept is left out, since a threshold absorbs it.
    """
    from sklearn.svm import LinearSVC

    svm = LinearSVC(C=cost, dual=True, tol=_SVM_TOLERANCE, random_state=seed)
    return svm.fit(vectors, positive, sample_weight=sample_weights).coef_[0]


def cross_fit_svm(
    vectors: csr_array, positive: Bools, used: Bools, fold: Ints, cost: float, seed: int
) -> tuple[Floats, Floats]:
    """Fit one linear SVM for each fold, on the `used` rows of the other folds.

    Returns:
        The mean of the folds' weights, as a column, and each row's out-of-fold decision value.
    """
    folds = np.unique(fold)
    weights, decisions = np.zeros(vectors.shape[1], np.float32), np.zeros(len(fold))
    for held_out in folds:
        rows = np.flatnonzero(used & (fold != held_out))
        if len(np.unique(positive[rows])) == 2:
            fold_weights = fit_linear_svm(vectors[rows], positive[rows], cost, seed)
            decisions[fold == held_out] = vectors[np.flatnonzero(fold == held_out)] @ fold_weights
            weights += fold_weights / len(folds)
    return weights[:, None], decisions
