"""The paper's warm-up and centralised baselines: logistic regression on centrally held rows."""

import numpy as np
from threadpoolctl import threadpool_limits

from chatcore.arrays import Floats
from federated.paper.rows import FeatureRows

_MAX_FOLDS = 5  # As in the released code.


def fit_baseline(rows: FeatureRows) -> Floats:
    """Return weights `[1, features]`, with C chosen by cross-validated log loss.

    The released code chooses by accuracy, which selects a model that flags nothing if positives are rare.
    """
    from sklearn.linear_model import LogisticRegression, LogisticRegressionCV

    fold_count = min(_MAX_FOLDS, int(np.bincount(rows.label > 0).min()))
    if fold_count > 1:
        model = LogisticRegressionCV(cv=fold_count, scoring="neg_log_loss", max_iter=1000)
    else:
        model = LogisticRegression(max_iter=1000)
    with threadpool_limits(1):  # Threading overhead exceeds the gain on such small matrices.
        model.fit(rows.features[:, 1:], rows.label)
    return np.concatenate([model.intercept_, model.coef_[0]], dtype=np.float32)[None]
