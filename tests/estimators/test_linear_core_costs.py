"""METRO and MMO with the Linear-Core losses."""

import numpy as np
import pytest
import torch
from scipy import optimize

from sklearn_metro import METROClassifier, MMOClassifier
from sklearn_metro.losses import LinearCore
from sklearn_metro.models import LinearModel, MLPModel
from tests.data import imbalanced, multilabel, rings
from tests.estimators.test_metro import ALPHA, fit_named, objective, parameters
from tests.losses.catalogue import LINEAR_CORES


@pytest.mark.parametrize("form", ["reduced", "literal"])
@pytest.mark.parametrize("loss", [*LINEAR_CORES, LinearCore(tau=5)], ids=repr)
def test_metro_reaches_the_minimum(loss, form):
    classifier = fit_named(loss, form=form, search="fixed_point")
    value, found = objective(classifier), parameters(classifier)
    assert value(found) <= optimize.minimize(value, 0 * found).fun + 1e-6
    assert classifier.loss_ == "linear_core"
    assert classifier.score(*imbalanced(1000, seed=1)) > 0.6


@pytest.mark.parametrize("average", ["micro", "macro"])
@pytest.mark.parametrize("loss", ["linear_core", LINEAR_CORES[-1]], ids=repr)
def test_mmo_reaches_each_labels_minimum(loss, average):
    X, Y = multilabel()
    model = LinearModel(alpha=ALPHA, standardize=False)
    classifier = MMOClassifier(model, loss=loss, average=average).fit(X, Y)
    (linear,) = classifier.estimators_
    phi = LinearCore() if loss == "linear_core" else loss
    weights = np.where(Y, 2 - classifier.level_, classifier.level_)
    coef, intercept = (
        torch.tensor(part, requires_grad=True)
        for part in (linear.coef_, linear.intercept_)
    )
    margins = torch.tensor(2 * Y - 1) * (torch.tensor(X) @ coef.T + intercept)
    risk = (torch.tensor(weights / weights.sum(0)) * phi(margins)).sum()
    (risk + ALPHA / 2 * coef.square().sum()).backward()
    assert max(coef.grad.abs().max(), intercept.grad.abs().max()) < 2e-3
    assert classifier.score(*multilabel(1000, seed=1)) > 0.75


def test_a_network_trains_with_it():
    model = MLPModel(hidden_layer_sizes=(16,), learning_rate=0.05)
    classifier = METROClassifier(model, loss="linear_core", cv=0.3, max_iter=2)
    assert classifier.fit(*rings()).score(*rings(seed=1)) > 0.95
