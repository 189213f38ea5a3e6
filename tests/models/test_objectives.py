"""Objectives with many outputs, on every kind of model."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.special import log_softmax
from sklearn.datasets import load_wine
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import scale
from skorch import NeuralNetClassifier

from sklearn_metro._fitting.cross_fit import CrossFitter
from sklearn_metro._fitting.out_of_fold import export
from sklearn_metro._fitting.path import tune_penalty
from sklearn_metro._inputs.cv import make_folds
from sklearn_metro._tensors import CPU
from sklearn_metro.models import LinearModel, MLPModel
from sklearn_metro.models._blends import blend_scores
from sklearn_metro.models._objectives import MarginObjective, RowObjective, Task
from sklearn_metro.models._resolve import resolve_model
from sklearn_metro.models._solver import _trainer

X, y = load_wine(return_X_y=True)
X, WEIGHT = scale(X), np.ones(len(y))
FOLDS = make_folds(3, X, y, WEIGHT, groups=None, seed=0)


def cross_entropy(scores, targets):
    return -(targets * scores.log_softmax(1)).sum(1)


def cross_fit(model, objective, X=X, **task):
    fitter = CrossFitter(resolve_model(model), Task(X, WEIGHT, **task), FOLDS, seed=0)
    return fitter, tune_penalty(fitter, objective)


@pytest.mark.parametrize(
    "model",
    [
        LinearModel(alpha=0.1, tol=1e-10),
        LogisticRegression(C=1 / (0.1 * len(FOLDS[0].train)), tol=1e-10),
    ],
)
def test_class_weights_in_a_row_equal_repeating_it_for_each_class(model):
    rewards = (
        np.random.default_rng(0).dirichlet(np.ones(3), len(y)) / 2 + np.eye(3)[y] / 2
    )
    _, fit = cross_fit(model, RowObjective(cross_entropy, rewards, 3))
    train, test = FOLDS[0]
    peer = LogisticRegression(C=1 / (0.1 * len(train)), tol=1e-10)
    peer.fit(X[train].repeat(3, 0), [0, 1, 2] * len(train), rewards[train].ravel())
    found = log_softmax(fit.states[0].held_out.numpy(), axis=1)
    assert_allclose(found, peer.predict_log_proba(X[test]), atol=1e-4)


@pytest.mark.parametrize(
    "model",
    [
        None,
        MLPModel(8),
        NeuralNetClassifier(torch.nn.Linear(13, 3), lr=0.5, verbose=0),
        LogisticRegression(),
        FrozenEstimator(LogisticRegression().fit(X, y)),
    ],
)
def test_every_model_learns_three_classes(model):
    fitter, fit = cross_fit(model, RowObjective(cross_entropy, np.eye(3)[y], 3))
    assert np.mean(fit.scores().argmax(1).numpy() == y[fitter.held_out_rows]) > 0.9
    scores = blend_scores(export(fit), X, "classes", CPU)
    assert np.mean(scores.argmax(1) == y) > 0.95


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("n_features", [13, 300])
def test_many_labels_equal_one_logistic_regression_each(
    container, n_features, monkeypatch
):
    monkeypatch.setattr(_trainer, "_FLOAT64_LIMIT", 0)
    rng = np.random.default_rng(0)
    X = rng.random((len(y), n_features)) * (rng.random((len(y), n_features)) < 0.2)
    Y = rng.random((len(y), 40)) < 0.1 + X[:, :1]
    Y[:, 5] = False
    model = LinearModel(alpha=0.01, standardize=False, tol=1e-6)
    objective = MarginObjective.plain(np.arange(40))
    _, fit = cross_fit(model, objective, container(X), labels=sparse.csc_array(Y))
    (train, test), found = FOLDS[1], fit.states[1].held_out.numpy()
    assert_allclose(found[:, 5], np.log(0.5 / (len(train) + 0.5)), rtol=1e-5)
    for j in (0, 20, 39):
        peer = LogisticRegression(C=1 / (0.01 * len(train)), tol=1e-10).fit(
            X[train], Y[train, j]
        )
        assert_allclose(found[:, j], peer.decision_function(X[test]), atol=0.02)
