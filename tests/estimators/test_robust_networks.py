"""RobustClassifier with networks."""

import pickle
from functools import cache
from unittest import mock

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from skorch import NeuralNetClassifier
from torch import nn

from sklearn_metro import RobustClassifier, SurrogateClassifier
from sklearn_metro.losses import SmoothAdversarialLoss, SumLoss
from sklearn_metro.models import MLPModel, TorchModel
from sklearn_metro.models._network._average import RunningAverage
from tests.estimators.test_robust import blobs, convex
from tests.production.fake_device import DEVICE, fake_device

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def brittle(n_samples=300, seed=0):
    """Return one feature that is nearly right, and a perfect one that 0.1 turns over."""
    rng = np.random.default_rng(seed)
    y = np.arange(n_samples) % 2
    signs = 2 * y - 1
    return np.column_stack([signs + 0.7 * rng.normal(size=n_samples), 0.05 * signs]), y


def quick(model=None, **params):
    model = model or MLPModel(8, max_epochs=4, batch_size=32, learning_rate=0.05)
    loss = SmoothAdversarialLoss(n_steps=2)
    return RobustClassifier(
        model, **{"epsilon": 0.1, "cv": 0.2, "loss": loss, **params}
    )


@cache
def fitted():
    return quick(cv=2).fit(*blobs())


@pytest.mark.parametrize(
    "loss", ["auto", SmoothAdversarialLoss(SumLoss("logistic"), nu=0.5, n_steps=3)]
)
def test_training_ignores_the_brittle_feature(loss):
    model = MLPModel(8, max_epochs=10, batch_size=60, learning_rate=0.05)
    robust, plain = (
        quick(model, epsilon=e, loss=loss).fit(*brittle()) for e in (0.1, 0)
    )
    X, y = brittle(seed=1)
    assert robust.score(X, y) == robust.estimate_robust_accuracy(X, y) > 0.8
    assert plain.score(X, y) == 1
    assert plain.estimate_robust_accuracy(X, y, epsilon=0.1) < 0.5


def cycle(**params):
    return MLPModel(8, cycle_epochs=10, batch_size=60, learning_rate=0.05, **params)


@pytest.mark.parametrize("params", [{}, {"n_frequencies": 2, "mixed_precision": True}])
def test_each_network_of_a_cycle_ignores_the_brittle_feature(params):
    robust, plain = (
        quick(cycle(**params), epsilon=e, cv=2).fit(*brittle()) for e in (0.1, 0)
    )
    X, y = brittle(seed=1)
    assert (
        robust.score(X, y)
        > 0.8
        > 0.6
        > plain.estimate_robust_accuracy(X, y, epsilon=0.1)
    )
    first, second = (each.decision_function(X * [1, -1]) for each in robust.estimators_)
    assert min(np.mean((first > 0) == y), np.mean((second > 0) == y)) > 0.8
    assert not np.allclose(first, second, atol=0.01)


def test_a_cycle_trains_on_all_rows_that_have_weight():
    X, y = brittle()
    weight, rows = np.arange(300) < 240, np.arange(300)
    expected = quick(cycle()).fit(X, y, weight).decision_function(X)
    spoiled = np.where(weight, y, 1 - y)
    other = quick(cycle(), cv=[(rows[:10], rows[10:])]).fit(X, spoiled, weight)
    assert_array_equal(other.decision_function(X), expected)
    from_sparse = quick(cycle()).fit(sparse.csr_array(X), y, weight)
    assert_allclose(from_sparse.decision_function(X), expected, atol=1e-3)


def test_a_cycle_that_diverges_is_reported():
    with pytest.raises(ValueError, match="diverged"):
        quick(cycle().set_params(learning_rate=1e9)).fit(*brittle())


@pytest.mark.slow
def test_a_cycle_is_attacked_on_a_device():
    X, y = brittle()
    with fake_device():
        assert quick(cycle(), device=DEVICE).fit(X, y).score(X, y) > 0.8


def test_only_a_linear_model_certifies():
    for network in (fitted(), RobustClassifier(MLPModel())):
        assert not hasattr(network, "certified_radius")
    assert not hasattr(RobustClassifier(), "estimate_robust_accuracy")
    assert fitted().loss_ == "smooth_adversarial"


@pytest.mark.parametrize("norm", [1, 2, "inf"])
@pytest.mark.parametrize("n_classes", [2, 4])
def test_on_a_linear_module_the_attack_meets_the_certificate(norm, n_classes):
    X, y = blobs(n_classes, 200)
    ball = {"norm": norm, "feature_budgets": [1, 0, 2], "feature_limits": (0, 1)}
    linear = convex(**ball).fit(X, y)
    network = quick(TorchModel(nn.Linear, max_epochs=1, learning_rate=0.3), **ball)
    module = network.fit(X, y).estimator_.module_
    module.weight.data = torch.tensor(linear.coef_, dtype=torch.float32)
    module.bias.data = torch.tensor(linear.intercept_, dtype=torch.float32)
    radii, weight = linear.certified_radius(X, y), np.arange(200)
    for epsilon in (0, 0.1, 0.25):
        estimate = network.estimate_robust_accuracy(X, y, weight, epsilon=epsilon)
        # Under the l1 norm, steps are slow to choose between two steep features.
        missed = estimate - np.average(radii > epsilon, weights=weight)
        assert 0 <= missed <= (0.005 if norm == 1 else 0)


def test_the_attack_on_averaged_networks_agrees_with_a_grid():
    X, y = blobs(seed=1)
    steps = np.stack(np.meshgrid(*[np.linspace(-0.1, 0.1, 5)] * 3)).reshape(3, -1).T
    right = np.all([fitted().predict(X + step) == y for step in steps], axis=0)
    assert len(fitted().estimators_) == 2
    assert fitted().score(X, y) == right.mean() < np.mean(fitted().predict(X) == y)


def test_scoring_changes_nothing_and_repeats():
    X, y = blobs()
    before = pickle.dumps(fitted()), torch.get_rng_state().tolist()
    score = fitted().score(X, y)
    with torch.inference_mode():
        assert fitted().score(X[::-1], y[::-1]) == score
    assert pickle.loads(before[0]).score(sparse.csr_array(X), y) == score
    assert (pickle.dumps(fitted()), torch.get_rng_state().tolist()) == before


def test_sparse_rows_and_a_second_fit_give_the_same_network():
    X, y = blobs()
    expected = fitted().decision_function(X)
    assert_array_equal(quick(cv=2).fit(X, y).decision_function(X), expected)
    other = quick(cv=2).fit(sparse.csr_array(X), y)
    assert_allclose(other.decision_function(X), expected, atol=1e-3)


def test_the_radius_is_in_the_units_of_x():
    X, y = blobs()
    moved = quick(cv=2, epsilon=100).fit(1000 * X + 1e6, y)
    assert moved.score(1000 * X + 1e6, y) == pytest.approx(
        fitted().score(X, y), abs=0.03
    )


def convnet(n_channels, n_outputs):
    layers = nn.Conv2d(n_channels, 4, 1), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten()
    return nn.Sequential(*layers, nn.Dropout(0.1), nn.Linear(4, n_outputs))


def test_images_with_a_budget_for_each_channel():
    X, y = blobs()
    X, budgets = X.reshape(-1, 3, 1, 1), np.reshape([1, 0, 1], (3, 1, 1))
    model = TorchModel(convnet, max_epochs=8, batch_size=24, learning_rate=0.05)
    classifier = quick(model, feature_budgets=budgets, feature_limits=(0, 1)).fit(X, y)
    assert classifier.feature_limits_.shape == (2, 3, 1, 1)
    assert 0.7 < classifier.score(X, y) < np.mean(classifier.predict(X) == y)
    with pytest.raises(ValueError, match="shape"):
        classifier.score(X[..., 0], y)


def test_a_skorch_net_that_ends_in_a_softmax():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        module = nn.Sequential(nn.Linear(2, 2), nn.Softmax(1))
    net = NeuralNetClassifier(module, lr=0.5, max_epochs=10, verbose=0)
    assert quick(net).fit(*brittle()).score(*brittle(seed=1)) > 0.8


class Recorded(nn.Module):
    """Notes its state at each training step; it has an infinite mask, too."""

    def __init__(self, n_features=2, n_outputs=1):
        super().__init__()
        self.linear, self.norm = nn.Linear(n_features, n_outputs), nn.BatchNorm1d(1)
        self.register_buffer("mask", torch.tensor(-torch.inf))
        self.states = []

    def state(self):
        return torch.cat([self.linear.weight[0].detach(), self.norm.running_var])

    def forward(self, X):
        if self.training:
            self.states.append(self.state())
        return self.norm(self.linear(X)).maximum(self.mask)


def trained(Estimator, model, **params):
    classifier = Estimator(model, cv=0.2, **params)
    return classifier.fit(*brittle()).estimator_.module_


def test_the_average_is_kept_and_does_not_steer_the_training():
    model = TorchModel(Recorded, max_epochs=8, batch_size=60, learning_rate=0.03)
    robust = trained(RobustClassifier, model, epsilon=0)
    # Another estimator takes the same steps, and a ninth epoch shows where they end.
    plain = trained(
        SurrogateClassifier, model.set_params(max_epochs=9), loss="logistic"
    )
    assert_allclose(robust.states, plain.states[:32], atol=1e-5)
    average = plain.states[0]
    for step, state in enumerate(plain.states[1:33]):
        average = average + (state - average) / min(1 + step / 4, 3 * 4)
    assert_allclose(robust.state(), average, atol=1e-5)
    assert robust.mask == -torch.inf


def test_other_estimators_and_a_users_net_keep_the_weights_of_a_step():
    with mock.patch.object(RunningAverage, "update") as update:
        trained(SurrogateClassifier, TorchModel(Recorded, max_epochs=1))
        trained(
            RobustClassifier, NeuralNetClassifier(Recorded, max_epochs=1, verbose=0)
        )
        update.assert_not_called()
        trained(RobustClassifier, TorchModel(Recorded, max_epochs=1, batch_size=60))
    assert update.call_count == 4


def test_a_constant_network_is_reported():
    X, y = brittle()
    classifier = quick(epsilon=20, loss=SmoothAdversarialLoss(nu=3, n_steps=2))
    with pytest.warns(UserWarning, match="collapsed to a constant.* nu of the loss"):
        classifier.set_params(estimator__max_epochs=10).fit(X, y, 1 + 3 * y)


def test_token_numbers_cannot_be_moved():
    def embedded(n_features, n_outputs):
        return nn.Sequential(nn.EmbeddingBag(3, n_outputs))

    _, y = blobs()
    with pytest.raises(ValueError, match="Pass the embedded rows"):
        quick(TorchModel(embedded)).fit(y[:, None], y)
