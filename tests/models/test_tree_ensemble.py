"""Trees as arrays give the scores of the scikit-learn models that they were taken from."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.ensemble import ExtraTreesRegressor, HistGradientBoostingClassifier

from sklearn_metro._compat import boosted_nodes
from sklearn_metro.models._auto._ensemble import Nodes, TreeEnsemble
from sklearn_metro.models._auto._trees import _nodes


def rows(seed, n_classes=2):
    """Return features with gaps that matter, and with neighbouring floats."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(2000, 5)).astype(np.float32)
    steps = rng.integers(4, size=2000)
    X[:, 4] = 2**24 + 2 * steps
    X[:, : 2 + seed][rng.random((2000, 2 + seed)) < 0.2] = np.nan
    y = np.isnan(X[:, 0]) * 1 + (X[:, 1] > 0) + (X[:, 2] > 1) + steps
    return X, y % n_classes


@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_booster(n_classes):
    booster = HistGradientBoostingClassifier(max_iter=20).fit(*rows(0, n_classes))
    trees, intercept = boosted_nodes(booster)
    X, _ = rows(1)
    found = TreeEnsemble.of([Nodes(*tree) for tree in trees]).sums(X, len(intercept))
    assert_allclose(
        (found + intercept).squeeze(), booster.decision_function(X), atol=1e-6
    )


@pytest.mark.parametrize("n_outputs", [1, 3])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_a_forest(n_outputs, container):
    X, y = rows(0, 3)
    forest = ExtraTreesRegressor(20, min_samples_leaf=2, random_state=0)
    forest.fit(X, np.eye(3)[y, :n_outputs].squeeze())
    X, _ = rows(1)
    trees = TreeEnsemble.of([_nodes(tree.tree_) for tree in forest.estimators_])
    found = trees.sums(container(X), n_outputs) / 20
    assert_allclose(found.squeeze(), forest.predict(X), atol=1e-6)
