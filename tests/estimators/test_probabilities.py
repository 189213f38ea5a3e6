"""METRO's probabilities and MMO's marginals, against the true ones."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, softmax
from sklearn.ensemble import RandomForestClassifier, VotingClassifier
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import cross_val_score
from sklearn.svm import LinearSVC

from sklearn_metro import METROClassifier, MMOClassifier
from sklearn_metro._fitting import class_calibration
from sklearn_metro.metrics import CostMatrix, RecallAtPrecision
from sklearn_metro.models import MLPModel
from tests.cases import brief
from tests.data import known_classes, known_labels, matching_folds
from tests.grids import diagonal

MODELS = {
    "linear": None,
    "network": MLPModel(8, max_epochs=8),
    "svm": LinearSVC(),
    "forest": RandomForestClassifier(20, min_samples_leaf=20),
}


def excess_log_loss(found, truth):
    """Return the mean Kullback-Leibler divergence from the true probabilities."""
    return np.mean(np.sum(truth * np.log(truth / found), axis=1))


@brief
@diagonal(n_classes=[4, 2], model=MODELS)
def test_probabilities_are_near_the_true_ones_and_change_no_decision(model, n_classes):
    X, y, _ = known_classes(3000, n_classes)
    X_new, _, truth = known_classes(3000, n_classes, seed=1)
    plain = METROClassifier(MODELS[model], metric="f2", cv=2).fit(X, y)
    classifier = METROClassifier(MODELS[model], metric="f2", cv=2, probability=True)
    found = classifier.fit(X, y).predict_proba(X_new)
    assert_allclose(found.sum(axis=1), 1)
    assert_allclose(found.mean(axis=0), truth.mean(axis=0), atol=0.015)
    assert excess_log_loss(found, truth) < (0.07 if model == "forest" else 0.03)
    assert_array_equal(classifier.predict(X_new), plain.predict(X_new))
    assert (classifier.predict(X_new) != found.argmax(axis=1)).any()


@pytest.mark.parametrize(
    "params",
    [
        {"pos_label": "a"},
        {"pos_label": "b"},
        {"average": "macro"},
        {"pos_label": "a", "loss": "sigmoid"},
        {"pos_label": "a", "metric": RecallAtPrecision(0.7)},
        {"pos_label": "a", "metric": "savings"},
        {"pos_label": "a", "refit": True},
        {"metric": CostMatrix([[0, 5], [1, 0]])},
    ],
    ids=str,
)
def test_columns_follow_the_classes_whatever_the_goal(params):
    X, y, truth = known_classes(3000)
    costs = {}
    if params.get("metric") == "savings":
        costs["costs"] = np.outer(np.exp(X[:, 2]), [0, 0, 4, 0]) + np.array(
            [1, 1, 0, 0]
        )
    classifier = METROClassifier(probability=True, **params)
    classifier.fit(X, np.array(["b", "a"])[y], **costs)
    assert excess_log_loss(classifier.predict_proba(X), truth[:, ::-1]) < 0.01


def test_weights_count_as_repeated_rows():
    X, y, _ = known_classes(400, 3)
    repeats = np.random.default_rng(0).integers(0, 4, len(y))
    folds, repeated_folds = matching_folds(repeats)
    weighted = METROClassifier(cv=folds, probability=True).fit(X, y, repeats)
    repeated = METROClassifier(cv=repeated_folds, probability=True)
    repeated.fit(X.repeat(repeats, 0), y.repeat(repeats))
    assert_allclose(weighted.predict_proba(X), repeated.predict_proba(X), atol=1e-3)


def test_log_loss_scorers_and_soft_voting():
    X, y, truth = known_classes(1000)
    classifier = METROClassifier(probability=True)
    losses = -cross_val_score(classifier, X, y, scoring="neg_log_loss", cv=2)
    assert losses.mean() == pytest.approx(log_loss(y, truth), rel=0.1)
    voters = [("ours", classifier), ("peer", LogisticRegression())]
    voting = VotingClassifier(voters, voting="soft").fit(X, y)
    assert excess_log_loss(voting.predict_proba(X), truth) < 0.01


def test_probabilities_are_there_only_on_request():
    X, y, truth = known_classes(1000)
    classifier = METROClassifier().fit(X, y)
    assert not hasattr(classifier, "predict_proba")
    with pytest.raises(NotFittedError, match="probability=False"):
        classifier.set_params(probability=True).predict_proba(X)
    assert excess_log_loss(classifier.retune().predict_proba(X), truth) < 0.02


@pytest.mark.parametrize(
    "distort",
    [np.exp, np.tanh, lambda s: 1e6 * s + 1e9, lambda s: np.r_[1e12, s[1:]], np.round],
    ids=["exp", "tanh", "far from 0", "outlier", "ties"],
)
def test_any_rising_function_of_the_log_odds_is_undone(distort):
    _, y, truth = known_classes(20_000)
    scores = distort(np.log(truth[:, 1] / truth[:, 0]))
    classifier = METROClassifier("precomputed_scores", probability=True).fit(scores, y)
    found = classifier.predict_proba(scores)
    assert excess_log_loss(found, truth) < 0.01
    assert (np.diff(found[np.argsort(scores), 1]) >= 0).all()


def test_scores_that_say_nothing_or_everything():
    y = np.arange(200) % 4 == 0
    classifier = METROClassifier("precomputed_scores", probability=True)
    flat = classifier.fit(np.ones(200), y).predict_proba([1.0, 7.0])
    assert_allclose(flat[:, 1], 0.25, atol=0.01)
    # Platt's targets for 150 negatives and 50 positives.
    sure = classifier.fit(y * 1.0, y).predict_proba([-9.0, 0.0, 1.0, 9.0])
    assert_allclose(sure[:, 1], [1 / 152, 1 / 152, 51 / 52, 51 / 52], atol=1e-4)


def test_a_temperature_and_biases_are_recovered():
    _, y, truth = known_classes(30_000, 3)
    scores = 4 * (np.log(truth) - [1, 0, -1]) + np.arange(len(y))[:, None]
    slope, biases = class_calibration.temperature(scores, y, np.ones(len(y)))
    assert slope == pytest.approx(0.25, rel=0.03)
    assert_allclose(softmax(slope * scores + biases, axis=1), truth, atol=0.03)


def test_a_frozen_metro_with_probabilities_keeps_its_ranking():
    X, y, _ = known_classes(1000)
    inner = METROClassifier(probability=True).fit(X[:500], y[:500])
    outer = METROClassifier(FrozenEstimator(inner)).fit(X[500:], y[500:])
    assert np.ptp(outer.decision_function(X) - inner.decision_function(X)) < 1e-9


@brief
@pytest.mark.parametrize(
    "params",
    [
        {},
        {"average": "macro", "metric": "f2"},
        {"loss": "hinge", "metric": "f2"},
        {"loss": "logistic", "average": "macro", "tune_threshold": True},
        {"tune_threshold": False, "metric": "balanced_accuracy"},
        {"estimator": MLPModel(8, max_epochs=10), "metric": "f2"},
        {"estimator": LinearSVC(), "average": "macro"},
        {"refit": True},
    ],
    ids=str,
)
def test_marginals_are_calibrated_and_thresholds_give_the_predictions(params):
    X, Y, truth = known_labels(2000)
    Y = np.column_stack([Y, np.zeros(len(Y), int), np.ones(len(Y), int)])
    classifier = MMOClassifier(cv=2, **params).fit(X, Y)
    marginals = classifier.predict_marginals(X)
    assert np.abs(marginals[:, :-2] - truth).mean() < 0.05
    assert_array_equal(marginals[:, -2:], Y[:, -2:])
    assert_array_equal(marginals > classifier.thresholds_, classifier.predict(X))


def test_the_per_example_average_has_marginals_but_no_thresholds():
    X, Y, truth = known_labels(2000)
    classifier = MMOClassifier(average="samples").fit(X, Y)
    assert np.abs(classifier.predict_marginals(X) - truth).mean() < 0.04
    assert not hasattr(classifier, "thresholds_")


def test_the_micro_threshold_of_f1_is_half_its_best_value():
    X, Y, _ = known_labels(10_000)
    classifier = MMOClassifier().fit(X, Y)
    assert_allclose(classifier.thresholds_, classifier.held_out_score_ / 2, atol=0.04)
    with pytest.raises(AttributeError):
        classifier.thresholds_ = expit(0)
