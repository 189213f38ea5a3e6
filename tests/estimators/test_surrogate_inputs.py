"""SurrogateClassifier with every kind of label and model, and with bad input."""

import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import load_iris
from sklearn.ensemble import RandomForestClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.utils.estimator_checks import check_estimator
from skorch import NeuralNetClassifier
from torch import nn
from torch.nn.functional import cross_entropy

from sklearn_metro import SurrogateClassifier
from sklearn_metro._inputs import memory
from sklearn_metro.losses import Hinge, LinearCore, MaxLoss, OneVsAllLoss
from sklearn_metro.models import LinearModel, MLPModel, TorchModel
from tests.callbacks import logged_scores, training_monitor
from tests.data import matching_folds, rings
from tests.production.fake_device import DEVICE, fake_device

X, Y = load_iris(return_X_y=True)
NAMES = np.array(["c", "a", "b"])
LINEAR = LinearModel(alpha=0.01)


@pytest.mark.parametrize(
    "labels",
    [
        NAMES[Y],
        NAMES[Y].tolist(),
        pd.Series(NAMES[Y], dtype="category"),
        pd.Series(5 * Y - 3, dtype="Int64"),
        Y.astype(float),
        torch.tensor(Y),
    ],
)
def test_every_form_of_y_gives_the_same_decisions(labels):
    plain = SurrogateClassifier(LINEAR).fit(X, Y)
    other = SurrogateClassifier(LINEAR).fit(X, labels)
    assert_array_equal(other.predict(X), np.asarray(labels)[50 * plain.predict(X)])
    assert other.score(X, labels) == plain.score(X, Y)


@pytest.mark.parametrize("loss", ["linear_core", MaxLoss("logistic")])
@pytest.mark.parametrize("labels", [NAMES[Y], np.where(Y == 2, "fraud", "legit")])
def test_coefficients_give_the_scores_and_scores_the_decisions(loss, labels):
    fitted = SurrogateClassifier(LINEAR, loss=loss).fit(X, labels)
    scores = fitted.decision_function(X)
    assert_allclose(scores, (X @ fitted.coef_.T + fitted.intercept_).squeeze())
    codes = scores.argmax(1) if scores.ndim == 2 else (scores > 0).astype(int)
    assert_array_equal(fitted.predict(X), fitted.classes_[codes])
    assert fitted.score(X, labels) > 0.9


@pytest.mark.parametrize("loss", ["linear_core", "gce"])
def test_weights_equal_repeated_rows_with_many_classes(loss):
    repeats = np.random.default_rng(0).integers(0, 4, len(X))
    folds, repeated_folds = matching_folds(repeats)
    weighted = SurrogateClassifier(loss=loss, cv=folds).fit(X, Y, repeats)
    repeated = SurrogateClassifier(loss=loss, cv=repeated_folds)
    repeated.fit(X.repeat(repeats, 0), Y.repeat(repeats))
    assert_allclose(weighted.coef_, repeated.coef_, atol=1e-6)


def test_groups_reach_the_splitter():
    groups = np.arange(len(X)) % 7
    given = SurrogateClassifier(cv=list(GroupKFold(3).split(X, Y, groups))).fit(X, Y)
    split = SurrogateClassifier(cv=GroupKFold(3)).fit(X, Y, groups=groups)
    assert_array_equal(split.coef_, given.coef_)


def test_only_the_logistic_loss_gives_probabilities():
    fitted = SurrogateClassifier(LINEAR).fit(X, Y)
    assert not hasattr(fitted, "predict_proba")
    assert not hasattr(fitted.set_params(loss="logistic"), "predict_log_proba")
    assert hasattr(fitted.fit(X, Y).set_params(loss="hinge"), "predict_proba")
    calibrated = CalibratedClassifierCV(
        SurrogateClassifier(LINEAR), method="temperature"
    )
    assert log_loss(Y, calibrated.fit(X, Y).predict_proba(X)) < 0.1


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Can't check dok sparse matrix")
def test_common_checks_with_probabilities():
    check_estimator(SurrogateClassifier(LINEAR, loss="logistic"), on_skip=None)


def test_a_search_over_losses():
    losses = [LinearCore(tau=0.5), MaxLoss("quadratic"), "gce"]
    search = GridSearchCV(SurrogateClassifier(LINEAR), {"loss": losses}, cv=2).fit(X, Y)
    assert search.cv_results_["mean_test_score"].min() > 0.85
    assert_array_equal(pickle.loads(pickle.dumps(search)).predict(X), search.predict(X))


def small(n_features, n_outputs):
    return nn.Sequential(nn.Linear(2, 16), nn.ReLU(), nn.Linear(16, n_outputs))


def row_cross_entropy(scores, y):
    return cross_entropy(scores, y, reduction="none")


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(
    ("model", "loss"),
    [
        (MLPModel(16, learning_rate=0.05, max_epochs=15), "linear_core"),
        (MLPModel(16, learning_rate=0.05, max_epochs=15), row_cross_entropy),
        (TorchModel(small, learning_rate=0.05, max_epochs=15), "hinge"),
    ],
)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_networks_learn_what_no_line_can(model, loss, n_classes):
    X, y = rings()
    y = y + 2 * (n_classes == 3) * (y == 0) * (X[:, 0] > 0)
    fitted = SurrogateClassifier(model, loss=loss, cv=0.3).fit(X, y)
    assert fitted.score(X, y) > 0.97
    assert np.isnan(fitted.alpha_)
    assert not hasattr(fitted, "coef_")


def test_a_skorch_net_that_ends_in_a_softmax_reads_images():
    images = (X - X.mean(0)).reshape(-1, 1, 2, 2)
    torch.manual_seed(0)
    module = nn.Sequential(nn.Conv2d(1, 3, 2), nn.Flatten(), nn.Softmax(1))
    net = NeuralNetClassifier(module, lr=0.5, batch_size=16, max_epochs=30, verbose=0)
    fitted = SurrogateClassifier(net, loss="logistic", cv=2).fit(images, Y)
    assert len(fitted.estimators_) == 2
    assert log_loss(Y, fitted.predict_proba(images)) < 0.3
    copy = pickle.loads(pickle.dumps(fitted))
    assert_array_equal(copy.decision_function(images), fitted.decision_function(images))


@pytest.mark.parametrize("model", [None, MLPModel(4, max_epochs=2)])
@pytest.mark.parametrize(
    ("loss", "error", "cause"),
    [
        ("linearcore", ValueError, "'linear_core'.*MaxLoss"),
        (None, TypeError, "Unknown loss"),
        (Hinge, TypeError, "pass an instance"),
        (cross_entropy, ValueError, "reduction='none'"),
        (lambda scores, y: scores, ValueError, "one loss for each row"),
        (lambda scores, y: (scores.argmax(1) != y).float(), ValueError, "no gradient"),
        (lambda scores, y: (scores.sum(1) - 1e3).sqrt(), ValueError, "finite"),
    ],
)
def test_bad_losses(model, loss, error, cause):
    with pytest.raises(error, match=cause):
        SurrogateClassifier(model, loss=loss, cv=0.5).fit(X[::3], Y[::3])


@pytest.mark.slow
@pytest.mark.parametrize(
    "loss",
    [
        "linear_core",
        "logistic",
        OneVsAllLoss(),
        nn.CrossEntropyLoss(torch.ones(3), reduction="none"),
    ],
)
def test_many_classes_on_another_device(loss):
    classifier = SurrogateClassifier(LINEAR, loss=loss)
    expected = classifier.fit(X, Y).coef_
    with fake_device():
        classifier.set_params(device=DEVICE).fit(X, Y)
    assert_allclose(classifier.coef_, expected, atol=1e-3)


def test_a_loss_with_the_wrong_sign():
    classifier = SurrogateClassifier(loss=lambda *pair: -row_cross_entropy(*pair))
    with pytest.raises(ValueError, match="no minimum"):
        classifier.fit(X, Y)


def test_a_forest_is_refused_before_the_data_is_read():
    with pytest.raises(ValueError, match="RandomForestClassifier minimises a loss of"):
        SurrogateClassifier(RandomForestClassifier()).fit(None, Y)


@pytest.mark.parametrize(
    ("labels", "weight", "cause"),
    [
        (0 * Y, None, "one class"),
        (Y, Y == 1, "one class"),
        (X[:, 0], None, "continuous"),
        (np.where(Y, Y, np.nan), None, "NaN"),
        (np.eye(3)[Y], None, "1d array"),
    ],
)
def test_bad_labels(labels, weight, cause):
    with pytest.raises(ValueError, match=cause):
        SurrogateClassifier().fit(X, labels, weight)


def test_score_counts_a_new_class_as_an_error_and_refuses_other_labels():
    fitted = SurrogateClassifier(LINEAR).fit(X[:100], Y[:100])
    assert fitted.score(X, Y) == pytest.approx(2 / 3)
    with pytest.raises(ValueError, match="'a'"):
        fitted.score(X, NAMES[Y])


def test_a_problem_beyond_the_memory_is_refused(monkeypatch):
    monkeypatch.setattr(memory, "memory_limit", lambda: 1000)
    with pytest.raises(ValueError, match=r"3 classes would need about"):
        SurrogateClassifier().fit(X, Y)


def test_too_few_iterations_warn_once():
    with pytest.warns(ConvergenceWarning, match="max_iter=2") as record:
        SurrogateClassifier(LinearModel(max_iter=2)).fit(X, Y)
    assert len(record) == 1


def test_progress_is_printed_and_reaches_callbacks(capsys):
    monitor = training_monitor("accuracy")
    classifier = SurrogateClassifier(loss="gce", cv=2, verbose=1).set_callbacks(monitor)
    score = classifier.fit(X, Y).score(X, Y)
    assert capsys.readouterr().out.count("[SurrogateClassifier]") == 3
    assert score in logged_scores(monitor, "accuracy")
