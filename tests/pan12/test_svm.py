"""The SVM's scorer and solver, against unmodified LIBSVM."""

import numpy as np
import pytest
from libsvm.svmutil import svm_predict, svm_train
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits

import groomwatch
from chatcore.arrays import compute_offsets, sigmoid
from chatcore.corpus.writers import write_jsonl
from chatcore.errors import InputError
from chatcore.linear_models import fit_logistic
from chatcore.text.sparse_sets import SparseSets
from pan12.config import Pan12Config
from pan12.svm import kernel, libsvm_solver, solver
from pan12.svm.model import Svm

pytestmark = pytest.mark.slow

WIDTH = 2_000


def build_sets(rows, width=WIDTH):
    return SparseSets.from_rows(
        np.concatenate(rows).astype(np.int32), compute_offsets([len(row) for row in rows]), width
    )


def generate_rows(rng, count, max_length):
    return [rng.zipf(1.2, rng.integers(max_length)) % WIDTH for _ in range(count)]


def convert_to_libsvm(rows):
    return [{int(item) + 1: 1 for item in row} for row in rows]


@pytest.fixture(scope="module")
def problem():
    rng = np.random.default_rng(0)
    rows = generate_rows(rng, 1_500, 25)
    positive = (
        np.array([np.isin(row, [5, 8, 13, 21]).sum() for row in rows]) + rng.normal(0, 0.4, 1_500) > 1.5
    )
    return rows, positive


@pytest.mark.parametrize("max_length", [12, 60, 900])
def test_decisions_match_kernel_definition(max_length, monkeypatch):
    monkeypatch.setattr(kernel, "_KERNEL_VALUES_PER_BATCH", 10_000)
    rng = np.random.default_rng(max_length)
    support = generate_rows(rng, 101, 40)
    queries = generate_rows(rng, 400, max_length)
    weights = rng.normal(0, 32, 101)
    columns = np.where(np.arange(WIDTH) % 7 == 3, -1, np.arange(WIDTH))
    query_sets = [{item if columns[item] >= 0 else -item for item in row} for row in queries]
    expected = [
        weights @ np.exp([-len(query ^ set(row)) / 128 for row in support]) + 0.5 for query in query_sets
    ]
    actual = Svm(build_sets(support), weights, 0.5).compute_decisions(build_sets(queries), columns)
    np.testing.assert_allclose(actual, expected, atol=1e-9)


def test_decisions_vectors_beyond_16_bits_are_exact():
    huge = np.arange(70_000)
    svm = Svm(build_sets([huge, huge[:1]], 70_000), np.array([1.0, 1.0]), 0.0)
    np.testing.assert_allclose(
        svm.compute_decisions(build_sets([huge[128:], huge[:1]], 70_000)), [np.exp(-1), 1]
    )


@pytest.mark.parametrize("working_set_size", [1024, 16])
@threadpool_limits.wrap(limits=1)  # LIBSVM's threads are very slow under CPU contention.
def test_fit_svm_matches_libsvm(problem, monkeypatch, working_set_size):
    monkeypatch.setattr(solver, "_WORKING_SET_SIZE", working_set_size)
    rows, positive = problem
    svm = solver.fit_svm(build_sets(rows), positive, np.random.default_rng(0))
    model = svm_train(np.where(positive, 1, -1), convert_to_libsvm(rows), "-q -c 32 -g 0.0078125 -b 1")
    decisions = np.ravel(svm_predict([], convert_to_libsvm(rows), model, "-q")[2])
    np.testing.assert_allclose(svm.compute_decisions(build_sets(rows)), decisions, atol=0.01)
    # LIBSVM draws different random folds, so its sigmoid matches only approximately.
    libsvm_probabilities = np.array(svm_predict([], convert_to_libsvm(rows), model, "-q -b 1")[2])[
        :, model.get_labels().index(1)
    ]
    assert np.abs(svm.compute_probabilities(build_sets(rows)) - libsvm_probabilities).max() < 0.08


def test_fit_svm_equal_vectors_in_both_classes_reach_bounds():
    rows, positive = [[1, 2]] * 6 + [[7]] * 2, np.array([1, 1, 1, 1, 0, 0, 0, 0], bool)
    svm = solver.fit_svm(build_sets(rows), positive, np.random.default_rng(0))
    model = svm_train(np.where(positive, 1, -1), convert_to_libsvm(rows), "-q -c 32 -g 0.0078125")
    decisions = np.ravel(svm_predict([], convert_to_libsvm(rows), model, "-q")[2])
    np.testing.assert_allclose(svm.compute_decisions(build_sets(rows)), decisions, atol=0.01)
    assert svm.weights.sum() == pytest.approx(0, abs=1e-9)
    assert np.abs(svm.weights).max() == solver.C


def test_fit_svm_two_positives_separates_classes():
    rows = [[1, 2], [1, 3], *[[4, other] for other in range(5, 30)]]
    svm = solver.fit_svm(build_sets(rows), np.arange(27) < 2, np.random.default_rng(0))
    assert (svm.compute_decisions(build_sets([[1, 2], [4, 5]])) > 0).tolist() == [True, False]


def test_fit_logistic_matches_weighted_logistic_regression():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, 2))
    positive = rng.random(300) < sigmoid(3 * x[:, 0] - 1)
    target = np.where(positive, (positive.sum() + 1) / (positive.sum() + 2), 1 / ((~positive).sum() + 2))
    oracle = LogisticRegression(alpha=0.3, tol=1e-10).fit(
        np.vstack([x, x]), np.arange(600) < 300, sample_weight=np.append(target, 1 - target)
    )
    np.testing.assert_allclose(
        fit_logistic(x, positive, 0.3), [*oracle.coef_[0], *oracle.intercept_], atol=1e-5
    )


def test_fit_logistic_separable_data_predicts_platt_targets():
    slope, intercept = fit_logistic(np.repeat([1.0, -1.0], [3, 8]), np.arange(11) < 3)
    np.testing.assert_allclose(
        sigmoid(np.array([slope + intercept, intercept - slope])), [4 / 5, 1 / 10], atol=1e-5
    )


def test_fit_logistic_constant_column_has_zero_weight():
    slope, intercept = fit_logistic(np.full(11, 0.3), np.arange(11) < 3)
    assert slope == 0
    assert sigmoid(np.array(intercept)) == pytest.approx((3 * 4 / 5 + 8 / 10) / 11)


@pytest.fixture(scope="module")
def small_problem(problem):
    return problem[0][:300], problem[1][:300]


@pytest.mark.parametrize("labels", [(1, -1), (-1, 1)])
@threadpool_limits.wrap(limits=1)
def test_convert_libsvm_model_either_label_order_gives_libsvm_probabilities(small_problem, labels):
    rows, positive = small_problem
    model = svm_train(np.where(positive, 1, -1), convert_to_libsvm(rows), "-q -c 32 -g 0.0078125 -b 1")
    model.label[0], model.label[1] = labels
    expected = np.array(svm_predict([], convert_to_libsvm(rows), model, "-q -b 1")[2])[:, labels.index(1)]
    support = build_sets(rows).take(np.array(model.get_sv_indices()) - 1)
    svm = libsvm_solver.convert_libsvm_model(model, support)
    np.testing.assert_allclose(svm.compute_probabilities(build_sets(rows)), expected, atol=0.005)


@threadpool_limits.wrap(limits=1)
def test_libsvm_fit_svm_matches_builtin_decisions(small_problem):
    vectors, positive = build_sets(small_problem[0]), small_problem[1]
    actual, expected = (
        module.fit_svm(vectors, positive, np.random.default_rng(0)).compute_decisions(vectors)
        for module in (libsvm_solver, solver)
    )
    np.testing.assert_allclose(actual, expected, atol=0.01)


@threadpool_limits.wrap(limits=1)
def test_libsvm_fit_svm_seed_determines_platt_scaling(small_problem):
    vectors, positive = build_sets(small_problem[0]), small_problem[1]
    first, repeated, other = (
        libsvm_solver.fit_svm(vectors, positive, np.random.default_rng(seed)).platt for seed in (1, 1, 2)
    )
    assert first == repeated != other


def test_train_command_libsvm_solver_writes_model_that_flags_like_builtin(
    cli, tmp_path, train_data, test_data
):
    write_jsonl(tmp_path / "train.jsonl", *train_data)
    cli("pan12", "train", tmp_path / "train.jsonl", "--solver", "libsvm", "-o", tmp_path / "model")
    models = groomwatch.load(tmp_path / "model"), groomwatch.train(tmp_path / "train.jsonl")
    actual, expected = (model.predict(test_data[0], task="authors").authors for model in models)
    assert actual == expected != set()
    assert models[0].detector.posts.platt != models[1].detector.posts.platt


def test_config_libsvm_solver_with_tuned_preset_is_rejected():
    with pytest.raises(InputError, match="only to --preset paper"):
        Pan12Config(preset="tuned", solver="libsvm")
