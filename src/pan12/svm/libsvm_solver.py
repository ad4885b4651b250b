"""Train the paper's SVM with LIBSVM itself, as `svm-train -c 32 -g 0.0078125 -b 1` does."""

import ctypes
from threading import Lock
from typing import Any

import numpy as np
from scipy.sparse import csr_matrix

from chatcore.arrays import Bools
from chatcore.extras import guard_extra_imports
from chatcore.text.sparse_sets import SparseSets
from pan12.svm.kernel import GAMMA
from pan12.svm.model import Svm
from pan12.svm.solver import C

with guard_extra_imports("libsvm", "--solver libsvm"):
    from libsvm.svmutil import svm_train

_KERNEL_CACHE_MEGABYTES = 1000  # Affects only the speed.
_OPTIONS = f"-q -c {C} -g {GAMMA} -b 1 -m {_KERNEL_CACHE_MEGABYTES}"
_rand_lock = Lock()  # `-b 1` draws its folds from the C library's process-wide `rand`.


def fit_svm(vectors: SparseSets, positive: Bools, rng: np.random.Generator) -> Svm:
    """Fit an SVM with LIBSVM's Platt scaling. `rng` seeds the folds of that scaling."""
    matrix = csr_matrix(
        (np.ones(len(vectors.items)), vectors.items, vectors.offsets), (len(vectors), vectors.width)
    )
    with _rand_lock:
        ctypes.CDLL(None).srand(int(rng.integers(2**31)))
        model = svm_train(np.where(positive, 1.0, -1.0), matrix.sorted_indices(), _OPTIONS)
    return convert_libsvm_model(model, vectors.take(np.array(model.get_sv_indices(), np.int64) - 1))


def convert_libsvm_model(model: Any, support_vectors: SparseSets) -> Svm:
    """Return the equivalent of a LIBSVM model with the labels 1 and -1, given its support vectors."""
    sign = model.get_labels()[0]  # LIBSVM's decision values are positive for its first label.
    weights = sign * np.ravel(model.get_sv_coef())
    return Svm(support_vectors, weights, -sign * model.rho[0], (-model.probA[0], -sign * model.probB[0]))
