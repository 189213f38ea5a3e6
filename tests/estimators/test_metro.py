"""What METRO learns, and what it reports."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize
from sklearn import config_context
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score, fbeta_score, precision_recall_curve
from sklearn.svm import SVC, LinearSVC

from sklearn_metro import METROClassifier
from sklearn_metro.losses import MarginLoss, cost_sensitive_loss
from sklearn_metro.metrics import FBeta, LinearFractional, WeightedAccuracy
from sklearn_metro.models import LinearModel
from tests.callbacks import Stopper, logged_scores, training_monitor
from tests.data import four_points, imbalanced, in_sample
from tests.grids import diagonal

X, y = imbalanced()
ALPHA = 0.01


def fit_named(loss, **params):
    model = LinearModel(alpha=ALPHA, standardize=False)
    return METROClassifier(model, loss=loss, **params).fit(X, y)


def parameters(model):
    return np.append(model.coef_, model.intercept_)


def objective(classifier):
    """Return the function that a named loss must have minimised, written afresh."""
    costs = FBeta().costs(classifier.level_)
    options = {"costs": costs, "form": classifier.form}
    labels = torch.tensor(y)
    # At a score of 0 the quadratic loss is 1, which leaves the mean of the weights.
    scale = cost_sensitive_loss(
        torch.zeros(len(y)).double(), labels, loss="quadratic", **options
    )

    def value(params):
        scores = torch.tensor(X @ params[:-1] + params[-1])
        risk = cost_sensitive_loss(scores, labels, loss=classifier.loss, **options)
        return float(risk / scale) + ALPHA / 2 * params[:-1] @ params[:-1]

    return value


@pytest.mark.parametrize(
    ("loss", "peer"),
    [
        ("logistic", LogisticRegression(tol=1e-10)),
        ("quadratic", LinearSVC(tol=1e-10, intercept_scaling=100)),
        ("hinge", SVC(kernel="linear", tol=1e-8)),
    ],
)
def test_a_convex_loss_equals_its_class_weighted_peer(loss, peer):
    classifier = fit_named(loss)
    weight = np.where(y, 2 - classifier.level_, classifier.level_)
    peer.set_params(C=1 / (ALPHA * len(y))).fit(
        X, y, sample_weight=weight / weight.mean()
    )
    assert_allclose(
        parameters(classifier), parameters(peer), atol=0.01 if loss == "hinge" else 1e-3
    )
    assert classifier.loss_ == loss


class Savage(MarginLoss):
    def __call__(self, margins):
        return torch.sigmoid(-margins) ** 2


@pytest.mark.parametrize("form", ["reduced", "literal"])
@pytest.mark.parametrize(
    "loss",
    [
        "exponential",
        "logistic",
        "quadratic",
        "hinge",
        "sigmoid",
        "rho_margin",
        "gce",
        Savage(),
    ],
)
def test_a_named_loss_is_trained_to_a_minimum(loss, form):
    classifier = fit_named(loss, form=form)
    value, found = objective(classifier), parameters(classifier)
    nearby = optimize.minimize(
        value, found, method="Powell", bounds=[(p - 0.02, p + 0.02) for p in found]
    )
    assert value(found) <= nearby.fun + 1e-4
    assert classifier.score(X, y) > 0.5


def test_the_best_line_is_out_of_reach_of_any_threshold():
    X, y = four_points()
    scores = LogisticRegression(C=1e6).fit(X, y).decision_function(X)
    precision, recall, _ = precision_recall_curve(y, scores)
    assert (2 * precision * recall / (precision + recall)).max() == pytest.approx(
        56 / 107
    )
    X, y = X.repeat(10, 0), y.repeat(10)
    assert METROClassifier().fit(X, y).score(X, y) == pytest.approx(12 / 19)


def test_bisection_finds_the_worked_level():
    X, y = four_points()
    classifier = METROClassifier(
        LinearModel(alpha=1e-8), loss="logistic", search="bisection", cv=in_sample(y)
    ).fit(X, y)
    assert classifier.level_ == 0.5625
    assert classifier.score(X, y) == pytest.approx(12 / 19)
    assert_allclose(classifier.coef_, [[-1.10, 0.20]], atol=0.01)


def test_the_literal_form_misses_the_best_line():
    X, y = four_points()
    classifier = METROClassifier(
        LinearModel(alpha=1e-8),
        loss="logistic",
        form="literal",
        max_iter=40,
        cv=in_sample(y),
    ).fit(X, y)
    assert classifier.history_["score"].max() <= 56 / 107 + 1e-9


@pytest.mark.parametrize("loss", ["auto", "logistic"])
@diagonal(search=["auto", "bisection", "fixed_point", "grid"], beta=[0.5, 2])
def test_every_search_comes_close_to_the_bayes_rule(search, loss, beta):
    X_test, y_test = imbalanced(20_000, seed=1)
    logit = 2 * X_test[:, 0] - X_test[:, 1]
    best = max(fbeta_score(y_test, logit > t, beta=beta) for t in np.linspace(0, 4, 17))
    classifier = METROClassifier(metric=FBeta(beta), loss=loss, search=search)
    classifier.fit(*imbalanced(3000))
    score = fbeta_score(y_test, classifier.predict(X_test), beta=beta)
    assert classifier.score(X_test, y_test) == pytest.approx(score)
    assert score > best - 0.012
    assert classifier.held_out_score_ == pytest.approx(score, abs=0.04)


def test_balanced_accuracy_is_balanced_class_weights_without_a_search():
    classifier = fit_named("logistic", metric="balanced_accuracy")
    peer = LogisticRegression(
        C=1 / (ALPHA * len(y)), class_weight="balanced", tol=1e-10
    )
    assert_allclose(parameters(classifier), parameters(peer.fit(X, y)), atol=1e-3)
    assert classifier.n_iter_ == 1
    assert classifier.score(X, y) == pytest.approx(
        balanced_accuracy_score(y, peer.predict(X))
    )


@pytest.mark.parametrize(
    "metric",
    [
        LinearFractional((900, -100, 0, 0)),
        LinearFractional((0, -1, -9, 0)),
        WeightedAccuracy(tp=9, fn=9),
    ],
)
def test_nine_to_one_costs_put_the_boundary_at_a_probability_of_a_tenth(metric):
    X, y = imbalanced(4000)
    bayes = 2 * X[:, 0] - X[:, 1] - 2.4 > np.log(1 / 9)
    assert np.mean(METROClassifier(metric=metric).fit(X, y).predict(X) == bayes) > 0.96


def test_separable_classes_are_cut_in_the_gap():
    apart = X + 12 * y[:, None]
    classifier = METROClassifier().fit(apart, y)
    assert classifier.held_out_score_ == pytest.approx(1)
    assert_array_equal(classifier.predict(np.array([[4.0] * 5, [8.0] * 5])), [0, 1])


def test_fitted_attributes_describe_the_result():
    classifier = METROClassifier(pos_label=0).fit(X, y)
    scores = classifier.decision_function(X)
    assert_allclose(scores, X @ classifier.coef_[0] + classifier.intercept_)
    assert_array_equal(scores, classifier.estimator_.decision_function(X))
    assert not hasattr(classifier, "predict_proba")
    history, best = classifier.history_, classifier.history_["weight"].argmax()
    assert {len(column) for column in history.values()} == {classifier.n_iter_}
    assert set(history["loss"]) == {"logistic", "gce", "sigmoid"}
    assert history["weight"].sum() == pytest.approx(1)
    assert (classifier.loss_, classifier.alpha_) == (
        history["loss"][best],
        history["alpha"][best],
    )


def test_a_number_switches_the_penalty_search_off():
    assert set(METROClassifier(LinearModel(alpha=0.5)).fit(X, y).history_["alpha"]) == {
        0.5
    }


def test_tuning_the_threshold_of_a_named_loss_moves_only_the_intercept():
    exact, tuned = (
        fit_named("hinge", metric="balanced_accuracy", tune_threshold=t)
        for t in (False, True)
    )
    assert_array_equal(tuned.coef_, exact.coef_)
    assert tuned.history_["threshold"] != 0
    assert_allclose(exact.intercept_ - tuned.intercept_, tuned.history_["threshold"])


def test_many_rows_are_searched_on_a_sample_and_finished_on_all():
    X, y = imbalanced(110_000, n_features=2)
    classifier = METROClassifier().fit(X, y)
    history = classifier.history_
    assert history["n_samples"][0] < 60_000
    assert set(history["n_samples"][history["weight"] > 0]) == {110_000}
    assert history["score"][0] == pytest.approx(classifier.held_out_score_, abs=0.01)
    assert classifier.coef_[0, 0] / classifier.coef_[0, 1] == pytest.approx(-2, abs=0.1)


@pytest.mark.parametrize("verbose", [0, 1])
def test_verbose(capsys, verbose):
    classifier = METROClassifier(verbose=verbose).fit(X, y)
    printed = capsys.readouterr().out
    assert bool(printed) == bool(verbose)
    assert (
        f"{classifier.history_['score'].max():.4f} of {classifier.n_iter_}" in printed
    ) == bool(verbose)


@pytest.mark.parametrize(("loss", "steps"), [("auto", []), ("hinge", ["levels"])])
def test_a_callback_can_stop_the_search_once_there_is_a_model(loss, steps):
    stopper = Stopper()
    classifier = METROClassifier(loss=loss).set_callbacks(stopper).fit(X, y)
    assert stopper.events == ["fit", "baseline", *steps, "teardown"]
    assert classifier.score(X, y) > 0.6


def test_scoring_monitor_sees_a_usable_estimator_at_each_step():
    monitor = training_monitor("f1")
    classifier = METROClassifier().set_callbacks(monitor).fit(X, y)
    scores = logged_scores(monitor, "f1")
    assert len(scores) == 8
    assert min(scores) > 0.6
    assert classifier.score(X, y) in scores


def test_routed_weights_do_not_trip_a_callback_that_takes_none():
    classifier = METROClassifier().set_callbacks(stopper := Stopper())
    with config_context(enable_metadata_routing=True):
        classifier.fit(X, y, sample_weight=np.arange(len(y)))
    assert "baseline" in stopper.events
