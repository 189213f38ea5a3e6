"""METRO with costs for each row."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn import config_context
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

from sklearn_metro import METROClassifier
from sklearn_metro.metrics import metric_score, metric_scorer
from sklearn_metro.models import MLPModel
from tests.callbacks import logged_scores, training_monitor
from tests.data import imbalanced, matching_folds

FEE, NAMES = 10.0, np.array(["legit", "fraud"])


def payments(n_rows, seed):
    """Return rows, frauds, and costs; the third feature tells only of the amount."""
    X, y = imbalanced(n_rows, seed=seed)
    amount = np.exp(3 + X[:, 2] + np.random.default_rng(seed + 9).normal(size=n_rows))
    return X, y, pd.DataFrame({"tp": FEE, "fp": FEE, "fn": amount})


X, y, COSTS = payments(1500, 0)
X_NEW, Y_NEW, COSTS_NEW = payments(20_000, 1)
P_NEW = expit(2 * X_NEW[:, 0] - X_NEW[:, 1] - 2.4)


def savings(flagged):
    return metric_score(Y_NEW, flagged, "savings", costs=COSTS_NEW)


BEST = savings(P_NEW * COSTS_NEW["fn"] > FEE)


@pytest.fixture(scope="module")
def fitted():
    return METROClassifier(metric="savings").fit(X, y, costs=COSTS)


def test_training_on_costs_beats_any_threshold_and_being_told_them_is_best(fitted):
    told = fitted.score(X_NEW, Y_NEW, costs=COSTS_NEW)
    blind = savings(fitted.predict(X_NEW))
    threshold = max(savings(t < P_NEW) for t in np.linspace(0.05, 0.6, 12))
    assert threshold + 0.03 < blind < told - 0.03
    assert told == savings(fitted.predict(X_NEW, costs=COSTS_NEW)) > BEST - 0.01
    assert fitted.held_out_interval_[0] < told < fitted.held_out_interval_[1]
    assert fitted.history_["score"].max() == pytest.approx(blind, abs=0.1)
    assert_allclose(fitted.held_out_confusion_.sum(1), np.bincount(y))


def test_new_prices_need_no_new_fit(fitted):
    cheap = COSTS_NEW.assign(tp=1.0, fp=1.0)
    assert (
        np.mean(fitted.predict(X_NEW, costs=cheap) == (P_NEW * cheap["fn"] > 1)) > 0.97
    )


def test_an_amount_below_the_fee_is_never_flagged(fitted):
    costs = [[FEE, FEE, FEE / 2, 0], [0, 0, 1, 0], [0, 0, 0, 0]]
    rows = np.outer([9, -9, 9], np.eye(5)[0])
    assert_array_equal(fitted.predict(rows, costs=costs), [0, 1, 0])


@pytest.mark.parametrize(
    "params",
    [
        {"estimator": LinearSVC()},
        {"estimator": FrozenEstimator(LinearSVC().fit(X_NEW, NAMES[Y_NEW]))},
        {
            "estimator": MLPModel(
                8, learning_rate=0.05, batch_size=256, n_iter_no_change=3
            )
        },
        {"loss": "hinge"},
    ],
)
def test_any_model_serves_even_without_probabilities(params):
    classifier = METROClassifier(metric="savings", pos_label="fraud", cv=2, **params)
    classifier.fit(X, NAMES[y], costs=COSTS)
    classifier = pickle.loads(pickle.dumps(classifier))
    assert classifier.score(X_NEW, NAMES[Y_NEW], costs=COSTS_NEW) > BEST - 0.03
    assert savings(classifier.predict(X_NEW) == "fraud") > BEST - 0.3


def test_the_currency_and_the_baseline_change_no_decision(fitted):
    gains = pd.DataFrame({"tp": FEE - COSTS["fn"], "fp": FEE}) / 1e4
    other = METROClassifier(metric="neg_cost").fit(X, y, costs=gains)
    assert_array_equal(other.predict(X), fitted.predict(X))
    assert_array_equal(other.predict(X, costs=gains), fitted.predict(X, costs=COSTS))


def test_weights_equal_repeated_rows():
    repeats = np.random.default_rng(0).integers(0, 3, len(X))
    folds, repeated_folds = matching_folds(repeats)
    weighted = METROClassifier(metric="savings", cv=folds).fit(
        X, y, repeats, costs=COSTS
    )
    rows = np.arange(len(X)).repeat(repeats)
    repeated = METROClassifier(metric="savings", cv=repeated_folds)
    repeated.fit(X[rows], y[rows], costs=COSTS.iloc[rows])
    for costs in (None, COSTS):
        assert_allclose(
            *(m.decision_function(X, costs=costs) for m in (weighted, repeated)),
            atol=1e-5,
        )


@pytest.mark.parametrize("scoring", [None, metric_scorer("savings")])
def test_routed_costs_reach_fit_predict_and_the_scorer(scoring):
    pipeline = make_pipeline(StandardScaler(), METROClassifier(metric="savings"))
    train, test = next(KFold(2).split(X))
    search = GridSearchCV(
        pipeline,
        {},
        scoring=scoring,
        cv=[(train, test)],
        refit=False,
        error_score="raise",
    )
    with config_context(enable_metadata_routing=True):
        search.fit(X, y, costs=COSTS)
        pipeline.fit(X[train], y[train], costs=COSTS.iloc[train])
        told = pipeline.predict(X[test], costs=COSTS.iloc[test])
    assert (told != pipeline.predict(X[test])).any()
    assert search.best_score_ == metric_score(
        y[test], told, "savings", costs=COSTS.iloc[test]
    )


@pytest.mark.parametrize("scoring", [None, metric_scorer("savings")])
def test_costs_that_do_not_reach_the_scorer_are_an_error(scoring):
    classifier = METROClassifier(metric="savings", search="threshold")
    with pytest.raises(ValueError, match="enable_metadata_routing"):
        GridSearchCV(classifier, {}, scoring=scoring, cv=2, error_score="raise").fit(
            X, y, costs=COSTS
        )


def test_the_scorer_serves_a_classifier_that_knows_no_costs():
    model = LogisticRegression().fit(X, y)
    with config_context(enable_metadata_routing=True):
        score = metric_scorer("savings")(model, X_NEW, Y_NEW, costs=COSTS_NEW)
    assert score == savings(model.predict(X_NEW))


def test_a_classifier_of_another_metric_can_be_judged_on_savings():
    classifier = METROClassifier(search="threshold")
    search = GridSearchCV(
        classifier, {}, scoring=metric_scorer("savings"), cv=2, error_score="raise"
    )
    with config_context(enable_metadata_routing=True):
        with pytest.raises(ValueError, match=r"set_fit_request\(costs=False\)"):
            search.fit(X, y, costs=COSTS)
        classifier.set_fit_request(costs=False)
        score = search.fit(X, y, costs=COSTS).score(X_NEW, Y_NEW, costs=COSTS_NEW)
    assert score == savings(search.predict(X_NEW))


def test_a_callback_can_score_the_model_so_far():
    monitor = training_monitor({"savings": metric_scorer("savings")})
    classifier = METROClassifier(metric="savings").set_callbacks(monitor)
    with config_context(enable_metadata_routing=True):
        classifier.fit(X, y, costs=COSTS)
    scores = logged_scores(monitor, "savings")
    assert classifier.score(X, y, costs=COSTS) in scores


@pytest.mark.parametrize(
    ("params", "costs", "cause"),
    [
        ({"metric": "f1"}, COSTS, "would ignore"),
        ({}, None, "none arrived"),
        ({}, COSTS["fn"], "shape"),
        ({}, COSTS[:100], "100 entries for 1500 rows"),
        ({}, COSTS.assign(fn=1.0), "nothing to learn"),
        ({}, pd.DataFrame({"tp": -COSTS["fn"] / 1e3, "fp": FEE}), "neg_cost"),
        ({"estimator": KNeighborsClassifier(), "search": "threshold"}, COSTS, "Frozen"),
    ],
)
def test_bad_costs(params, costs, cause):
    with pytest.raises(ValueError, match=cause):
        METROClassifier(**{"metric": "savings", **params}).fit(X, y, costs=costs)


def test_predict_refuses_costs_that_it_cannot_use(fitted):
    with pytest.raises(ValueError, match="not trained on costs"):
        METROClassifier(search="threshold").fit(X, y).predict(X, costs=COSTS)
    with pytest.raises(ValueError, match="1500 entries for 3 rows"):
        fitted.predict(X[:3], costs=COSTS)
