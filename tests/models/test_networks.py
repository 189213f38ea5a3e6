"""Networks as the model."""

import pickle
import signal

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from skorch import NeuralNet, NeuralNetBinaryClassifier, NeuralNetClassifier
from skorch.callbacks import Callback, EarlyStopping, EpochScoring, LRScheduler
from torch import nn

from sklearn_metro import METROClassifier
from sklearn_metro.metrics import metric_score
from sklearn_metro.models import MLPModel, TorchModel
from tests.cases import brief
from tests.data import imbalanced, rings

X, y = rings()
TEST = rings(seed=1)
SPLIT = [(np.arange(200), np.arange(200, 300))]
QUICK = {"optimizer": torch.optim.Adam, "lr": 0.05, "batch_size": 50, "verbose": 0}


class Small(nn.Module):
    def __init__(self, n_features=2, n_outputs=1, last=None):
        super().__init__()
        layers = (
            nn.Linear(n_features, 16),
            nn.BatchNorm1d(16),
            nn.ReLU(),
            nn.Dropout(0.1),
        )
        self.layers = nn.Sequential(
            *layers, nn.Linear(16, n_outputs), last or nn.Identity()
        )

    def forward(self, X):
        return self.layers(X).squeeze(-1)


def fit(model, X=X, y=y, sample_weight=None, **params):
    return METROClassifier(model, **{"cv": SPLIT, **params}).fit(X, y, sample_weight)


@pytest.mark.parametrize(
    "model",
    [
        MLPModel((16, 8), learning_rate=0.05, batch_size=100, max_epochs=12),
        TorchModel(Small, learning_rate=0.05, batch_size=100, max_epochs=12),
        NeuralNet(Small, criterion=nn.MSELoss, criterion__reduction="sum", **QUICK),
        NeuralNetBinaryClassifier(Small, module__last=nn.Sigmoid(), **QUICK),
        NeuralNetClassifier(
            Small, module__n_outputs=2, module__last=nn.Softmax(-1), **QUICK
        ),
    ],
)
@brief
def test_a_network_learns_the_ring_repeatably_and_can_be_saved(model):
    before = torch.get_rng_state()
    classifier = fit(model)
    assert torch.equal(torch.get_rng_state(), before)
    assert classifier.score(*TEST) > 0.95
    assert list(classifier.history_["loss"]) == [
        "logistic",
        "logistic",
        "gce",
        "sigmoid",
    ]
    scores = classifier.decision_function(X)
    assert np.ptp(scores) > 2  # Raw scores, also where the module gives probabilities.
    assert_array_equal(fit(model).decision_function(X), scores)
    assert_allclose(classifier.decision_function(X[:1]), scores[:1], rtol=1e-4)
    saved = pickle.dumps(classifier.estimators_)
    assert b"skorch" not in saved
    assert b"optim" not in saved
    assert_array_equal(
        pickle.loads(pickle.dumps(classifier)).decision_function(X), scores
    )


@brief
def test_an_mlp_reads_sparse_unscaled_and_image_shaped_rows_alike():
    def scores(features):
        return fit(
            MLPModel(8, max_epochs=5), features, search="threshold"
        ).decision_function(features)

    expected = scores(X)
    for features in (
        sparse.csr_array(X),
        X * [1e6, 1e-3] + [1e9, 0],
        X.reshape(-1, 1, 2, 1),
    ):
        assert_allclose(scores(features), expected, atol=1e-3)


@brief
def test_a_module_gets_images_and_token_indices_as_they_are():
    def convnet(n_channels, n_outputs):
        return nn.Sequential(nn.Conv2d(n_channels, n_outputs, 4), nn.Flatten())

    def bag(length, n_outputs):
        return nn.EmbeddingBag(10, n_outputs)

    rng = np.random.default_rng(0)
    images = rng.normal(size=(300, 3, 4, 4)) + 2 * y[:, None, None, None]
    tokens = rng.integers(0, 5, (300, 6)) + 5 * y[:, None]
    for factory, features in ((convnet, images), (bag, tokens)):
        model = TorchModel(factory, learning_rate=0.3, max_epochs=8)
        classifier = fit(model, features, search="threshold")
        assert classifier.score(features, y) > 0.98
    with pytest.raises(ValueError, match="trained on"):
        classifier.predict(tokens[:, :, None])


class Tabular(nn.Module):
    def __init__(self, n_features, n_outputs):
        super().__init__()
        self.category, self.linear = nn.Embedding(2, 1), nn.Linear(1, n_outputs)

    def forward(self, X):
        return self.category(X[:, 0].long()) + self.linear(X[:, 1:])


@brief
def test_fractions_beside_an_embedding_are_kept():
    features = np.column_stack([np.arange(300) % 2, 0.9 * y])
    model = TorchModel(Tabular, learning_rate=0.3, max_epochs=8)
    assert fit(model, features, search="threshold").score(features, y) == 1


class OwnLoss(NeuralNet):
    def get_loss(self, y_pred, y_true, **kwargs):
        return (y_pred - y_true).square().mean()


@brief
def test_weights_are_trained_on():
    # The wrongly labelled copies outnumber the rest, but weigh next to nothing.
    features, labels = np.tile(X, (3, 1)), np.r_[y, 1 - y, 1 - y]
    weight = np.repeat([1, 1e-3, 1e-3], 300)
    assert (
        fit(
            MLPModel(16, learning_rate=0.05, max_epochs=8),
            features,
            labels,
            weight,
            cv=0.3,
        ).score(*TEST)
        > 0.95
    )


def test_a_network_minimises_the_named_loss_with_its_costs():
    X, y = imbalanced(2000)

    def slopes(model):
        classifier = fit(
            model, X, y, metric="balanced_accuracy", loss="quadratic", cv=0.3
        )
        return np.polyfit(X[:, 0], classifier.decision_function(X), 1)

    assert_allclose(
        slopes(TorchModel(nn.Linear, learning_rate=0.02)), slopes(None), rtol=0.2
    )


class Spy(Callback):
    histories = []  # noqa: RUF012

    def on_train_end(self, net, **kwargs):
        self.histories.append(net.history)


def test_training_stops_early_and_keeps_the_epoch_with_the_best_metric():
    X, y = imbalanced(300)
    Spy.histories.clear()
    net = NeuralNetClassifier(
        Small, module__n_features=5, callbacks=[Spy()], max_epochs=500, **QUICK
    )
    classifier = fit(net, X, y, metric="f1", loss="logistic", max_iter=1, refit=False)
    values = Spy.histories[-1][:, "valid_metric"]
    assert len(values) == classifier.estimator_.n_iter_ < 100
    assert metric_score(y[200:], classifier.predict(X[200:])) == max(values) > values[0]


def test_a_net_keeps_its_callbacks_and_nested_parameters():
    Spy.histories.clear()
    callbacks = [
        Spy(),
        EpochScoring("f1", use_caching=False, lower_is_better=False),
        LRScheduler("StepLR", step_size=1, gamma=0.5),
        EarlyStopping("valid_metric", patience=2, threshold=10, lower_is_better=False),
    ]
    net = NeuralNetClassifier(Small, callbacks=callbacks, **QUICK)
    classifier = METROClassifier(net, cv=SPLIT, search="threshold", refit=False)
    classifier.set_params(estimator__lr=0.04).fit(X, y)
    (history,) = Spy.histories
    assert history[:, "event_lr"] == [0.04, 0.02, 0.01]
    assert 0.5 < history[1, "valid_acc"] <= 1
    assert "f1" in history[1]
    assert not net.initialized_


def test_ctrl_c_is_not_mistaken_for_early_stopping():
    class CtrlC(Callback):
        def on_epoch_end(self, net, **kwargs):
            signal.default_int_handler(signal.SIGINT, None)

    with pytest.raises(KeyboardInterrupt):
        fit(NeuralNetClassifier(Small, callbacks=[CtrlC()], **QUICK))


@pytest.mark.slow
def test_the_same_networks_for_any_n_jobs():
    first, second = (
        fit(MLPModel(8), cv=2, search="threshold", n_jobs=n) for n in (1, 2)
    )
    assert_allclose(first.decision_function(X), second.decision_function(X), atol=1e-4)


def test_running_out_of_epochs_warns():
    with pytest.warns(ConvergenceWarning, match="max_epochs=2"):
        fit(MLPModel(max_epochs=2))


@pytest.mark.gpu
def test_a_network_from_cuda_is_stored_on_the_cpu():
    classifier = fit(TorchModel(Small, learning_rate=0.05), device="cuda")
    assert classifier.score(*TEST) > 0.95
    assert all(p.is_cpu for m in classifier.estimators_ for p in m.module_.parameters())


@pytest.mark.parametrize(
    ("model", "error", "cause"),
    [
        (MLPModel(learning_rate=1e30), ValueError, "diverged"),
        (OwnLoss(Small, nn.MSELoss, verbose=0), ValueError, "without its criterion"),
        (MLPModel((8, 0)), ValueError, "positive integers"),
        (TorchModel(Small()), TypeError, "new torch module"),
        (TorchModel(lambda *sizes: nn.ReLU()), ValueError, "parameter"),
        (
            TorchModel(lambda n, _: nn.Linear(n, 3)),
            ValueError,
            "one score or two logits",
        ),
        (
            NeuralNetClassifier(Small, iterator_train__sampler=[0]),
            ValueError,
            "__sampler",
        ),
    ],
)
def test_bad_networks(model, error, cause):
    with pytest.raises(error, match=cause):
        fit(model)
