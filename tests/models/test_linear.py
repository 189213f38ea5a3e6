"""The linear solver, against scikit-learn's."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from sklearn_metro import METROClassifier, MMOClassifier, RobustClassifier
from sklearn_metro.models import LinearModel
from sklearn_metro.models._solver import _design, _trainer
from tests.data import imbalanced
from tests.grids import diagonal


def plain_logistic(X, y, sample_weight=None, **params):
    """Accuracy has equal costs, so this is the unweighted logistic loss."""
    classifier = METROClassifier(
        LinearModel(**params), metric="accuracy", loss="logistic"
    )
    return classifier.fit(X, y, sample_weight)


def peer(X, y, alpha, sample_weight=None, **params):
    total = len(y) if sample_weight is None else sample_weight.sum()
    model = LogisticRegression(
        C=1 / (alpha * total), solver="newton-cholesky", tol=1e-12, **params
    )
    return model.fit(X, y, sample_weight)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("n_features", [5, 250])  # The full and the diagonal Hessian.
@pytest.mark.parametrize("precise", [True, False])
def test_equal_to_logistic_regression(
    container, fit_intercept, n_features, precise, monkeypatch
):
    monkeypatch.setattr(_design, "_BLOCK_ROWS", 100)
    if not precise:
        monkeypatch.setattr(_trainer, "_FLOAT64_LIMIT", 0)
    X, y = imbalanced(n_features=n_features)
    X[:, -1] = 2
    weight = np.random.default_rng(0).exponential(size=len(y))
    options = {"alpha": 0.05, "fit_intercept": fit_intercept, "sample_weight": weight}
    ours = plain_logistic(container(X), y, standardize=False, **options)
    assert_allclose(
        ours.decision_function(X), peer(X, y, **options).decision_function(X), atol=0.01
    )


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("standardize", [True, False])
def test_wild_scales_do_not_slow_the_solver(container, standardize):
    X, y = imbalanced()
    X = X * [1e4, 1e-3, 1, 30, 1] + [0, 0, 500, 0, 0]
    ours = plain_logistic(
        container(X), y, alpha=0.01, standardize=standardize, max_iter=20
    )
    seen = StandardScaler(with_std=standardize).fit_transform(X)
    assert_allclose(
        ours.decision_function(X),
        peer(seen, y, 0.01).decision_function(seen),
        atol=2e-3,
    )


def test_auto_leaves_mostly_zero_features_alone_but_for_one_out_of_scale():
    X, y = imbalanced(n_features=30)
    X[:, 1:] = X[:, 1:] > 1
    expected = peer(X, y, 0.01).decision_function(X)
    assert_allclose(
        plain_logistic(X, y, alpha=0.01).decision_function(X), expected, atol=1e-3
    )
    X[:, 0] *= 1e-6
    assert_allclose(
        plain_logistic(X, y, alpha=0.01).decision_function(X), expected, atol=0.3
    )


def test_the_penalty_search_reaches_a_signal_of_small_variance():
    X, y = imbalanced(1000)
    common = 100 * X[:, 2]
    hidden = np.column_stack([common + 2 * X[:, 0] - X[:, 1], common])
    expected = METROClassifier().fit(X, y).score(X, y)
    assert METROClassifier().fit(hidden, y).score(hidden, y) > expected - 0.02


@diagonal(
    container=[np.asarray, sparse.csr_array], code=[-999, -99999, -1e9], seed=range(3)
)
def test_one_missing_value_code_does_not_silence_a_feature(container, code, seed):
    X, y = imbalanced(1500, seed=seed)
    expected = METROClassifier().fit(X, y).score(X, y)
    X[y.argmin(), 0] = code
    assert METROClassifier().fit(container(X), y).score(X, y) > expected - 0.02


def test_no_penalty_with_duplicated_features_and_separable_rows():
    X, y = imbalanced()
    X = np.column_stack([X, X]) + 10 * y[:, None]
    assert METROClassifier(LinearModel(alpha=0)).fit(X, y).score(X, y) == 1


def test_running_out_of_iterations_warns_once():
    with pytest.warns(ConvergenceWarning, match="max_iter=1") as caught:
        METROClassifier(LinearModel(alpha=1e-4, max_iter=1)).fit(*imbalanced())
    assert len(caught) == 1


def test_a_huge_sparse_matrix_is_never_made_dense():
    n = 30_000  # As a dense matrix, 24 GB.
    y = np.arange(n) % 10 == 0
    columns = np.where(y, 0, np.random.default_rng(0).integers(1, 100_000, n))
    X = sparse.csr_array((np.ones(n), (np.arange(n), columns)), shape=(n, 100_000))
    classifier = METROClassifier(LinearModel(alpha=1e-3), search="threshold", cv=2)
    assert classifier.fit(X, y).score(X, y) == 1


def test_bad_use():
    X, y = imbalanced()
    with pytest.raises(ValueError, match="'alpha' parameter of LinearModel"):
        METROClassifier(LinearModel(alpha=-1)).fit(X, y)
    with pytest.raises(ValueError, match="MLPModel"):
        METROClassifier().fit(X[:, :4].reshape(-1, 2, 2), y)
    with pytest.raises(NotFittedError):
        LinearModel().decision_function(X)


@pytest.mark.parametrize(
    "kind", ["two classes", "three classes", "labels", "robust", "stray"]
)
def test_unused_columns_change_nothing_and_get_zeros(kind):
    X, y = imbalanced(n_features=6)
    places = np.array([3, 4, 100, 2**19, 2**19 + 7, 2**20 - 1])
    budgets = np.ones(2**20)
    budgets[places] = np.arange(6)

    def fitted(X, columns):
        if kind == "robust":
            limits = -10 - budgets[columns], 10 + budgets[columns]
            return RobustClassifier(
                epsilon=0.02,
                feature_budgets=budgets[columns],
                feature_limits=limits,
                cv=2,
            ).fit(X, y)
        if kind == "labels":
            return MMOClassifier(cv=2).fit(X, np.column_stack([y, np.roll(y, 1)]))
        shift = (kind == "three classes") * (np.arange(len(y)) % 2)
        return METROClassifier(cv=2).fit(X, y + shift)

    if kind == "stray":
        X[0, 4] = 99999
    X = sparse.csr_array(X)
    wide = sparse.csr_array((X.data, places[X.indices], X.indptr), (len(y), 2**20))
    expected, found = fitted(X, places), fitted(wide, slice(None))
    assert_allclose(found.estimator_.coef_[:, places], expected.estimator_.coef_)
    assert not np.delete(found.estimator_.coef_, places, axis=1).any()
    assert_allclose(found.decision_function(wide), expected.decision_function(X))
