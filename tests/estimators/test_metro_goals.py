"""METRO and MMO for operating points and for metrics that are no ratio; their reports."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn import metrics as sk
from sklearn.datasets import make_classification
from sklearn.ensemble import RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.multiclass import OneVsRestClassifier

from sklearn_metro import METROClassifier, MMOClassifier
from sklearn_metro.metrics import (
    PrecisionAtBudget,
    PrecisionAtRecall,
    RecallAtFPR,
    RecallAtPrecision,
    metric_score,
    metric_scorer,
)
from sklearn_metro.models import MLPModel
from tests.data import four_points, imbalanced, matching_folds, multilabel

X, y = imbalanced()
LARGE, NEW = imbalanced(3000), imbalanced(20_000, seed=1)
LOGIT = 2 * NEW[0][:, 0] - NEW[0][:, 1] - 2.4


def small_network():
    return MLPModel(8, learning_rate=0.05, batch_size=256, n_iter_no_change=3)


def h_mean(tp, fp, fn, tn):
    recall, specificity = tp / (tp + fn), tn / (tn + fp)
    return 2 * recall * specificity / (recall + specificity)


def expected(metric, flagged):
    p = expit(LOGIT)
    return float(
        metric(*(side @ call for call in (flagged, ~flagged) for side in (p, 1 - p)))
    )


@pytest.mark.parametrize(
    ("metric", "params"),
    [
        ("mcc", {}),
        ("cohen_kappa", {}),
        (h_mean, {}),
        ("g_mean", {"loss": "logistic", "search": "bisection"}),
        ("mcc", {"loss": "logistic", "search": "fixed_point"}),
    ],
)
def test_any_metric_comes_close_to_the_bayes_rule(metric, params):
    best = max(metric_score(NEW[1], t < LOGIT, metric) for t in np.linspace(-2, 1, 13))
    classifier = METROClassifier(metric=metric, **params).fit(*LARGE)
    assert classifier.score(*NEW) > best - 0.01


def test_the_level_of_the_g_mean_is_near_the_share_of_positives():
    classifier = METROClassifier(metric="g_mean", loss="logistic", search="fixed_point")
    assert classifier.fit(*LARGE).level_ == pytest.approx(LARGE[1].mean(), abs=0.03)


@pytest.mark.parametrize(
    ("average", "model"), [("micro", None), ("macro", None), ("macro", small_network())]
)
def test_mmo_for_mcc_keeps_up_with_the_true_model(average, model):
    train, new = multilabel(), multilabel(2000, seed=5)
    plain = OneVsRestClassifier(LogisticRegression()).fit(*train).predict(new[0])
    classifier = MMOClassifier(model, metric="mcc", average=average, cv=2).fit(*train)
    assert (
        classifier.score(*new)
        > metric_score(new[1], plain, "mcc", average=average) - 0.04
    )


@pytest.mark.parametrize("average", ["micro", "macro"])
def test_mmo_beats_a_plain_fit_where_the_metric_asks_for_other_costs(average):
    train, new = multilabel(), multilabel(2000, seed=5)
    plain = OneVsRestClassifier(LogisticRegression()).fit(*train).predict(new[0])
    classifier = MMOClassifier(metric=h_mean, average=average, cv=2).fit(*train)
    baseline = metric_score(new[1], plain, h_mean, average=average)
    assert classifier.score(*new) > baseline + 0.03


def test_a_function_without_a_bound_separates_classes_that_are_apart():
    apart = X + 12 * y[:, None]
    classifier = METROClassifier(metric=lambda tp, fp, fn, tn: tp / (fp + fn))
    assert_array_equal(classifier.fit(apart, y).predict(apart), y)


@pytest.mark.parametrize("Estimator", [METROClassifier, MMOClassifier])
@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda tp, fp, fn, tn: fp + fn, "rewards false"),
        (lambda tp, fp, fn, tn: tp / (tp + fn), "ignores false positives"),
        (lambda tp, fp, fn, tn: np.sqrt(tp), "torch operations"),
    ],
)
def test_a_function_that_cannot_be_trained_for(Estimator, function, cause):
    with pytest.raises(ValueError, match=cause):
        Estimator(metric=function).fit(
            *(multilabel() if Estimator is MMOClassifier else (X, y))
        )


@pytest.mark.parametrize(
    "metric",
    [
        RecallAtPrecision(0.7, confidence=0.95),
        PrecisionAtRecall(0.8, confidence=0.95),
        RecallAtFPR(0.05, confidence=0.95),
        PrecisionAtBudget(0.2, confidence=0.95),
    ],
)
def test_a_limit_is_kept_on_new_rows_at_a_modest_price(metric):
    classifier = METROClassifier(metric=metric).fit(*LARGE)
    best = max(expected(metric, t < LOGIT) for t in np.linspace(-3, 3, 61))
    assert classifier.constraint_met_
    assert expected(metric, classifier.predict(NEW[0]) == 1) > 0.75 * best


def test_training_reaches_an_operating_point_that_no_threshold_does():
    X, y = four_points()
    X, y, metric = X.repeat(10, 0), y.repeat(10), RecallAtPrecision(0.6)
    tuned = METROClassifier(metric=metric, search="threshold").fit(X, y)
    assert tuned.score(X, y) < 14 / 28
    assert METROClassifier(metric=metric).fit(X, y).score(X, y) == pytest.approx(
        18 / 28
    )


@pytest.mark.parametrize(
    "metric",
    [
        RecallAtPrecision(0.52),
        PrecisionAtRecall(0.7),
        RecallAtFPR(0.1),
        PrecisionAtBudget(0.3),
    ],
)
@pytest.mark.parametrize("seed", range(3))
def test_a_limit_holds_where_many_rows_are_equal(metric, seed):
    X, y = (part.repeat(10, 0) for part in four_points())
    classifier = METROClassifier(metric=metric, search="threshold", random_state=seed)
    assert classifier.fit(X, y).score(X, y) > 0


def test_a_floor_out_of_reach_is_reported_with_the_best_precision():
    group = np.repeat([[1.0], [0.0]], 100, axis=0)
    labels = np.r_[np.arange(100) < 60, np.arange(100) < 10]
    frozen = FrozenEstimator(LogisticRegression().fit(group, labels))
    with pytest.warns(UserWarning, match=r"cannot be met.*is 0\.6 on 100 rows"):
        classifier = METROClassifier(frozen, metric=RecallAtPrecision(0.9)).fit(
            group, labels
        )
    assert not classifier.constraint_met_
    assert_array_equal(classifier.predict(group), group[:, 0] == 1)
    assert classifier.score(group, labels) == pytest.approx(-0.3)
    assert classifier.held_out_score_ == pytest.approx(-0.3)


@pytest.mark.parametrize(
    ("metric", "bound", "n_flagged"),
    [
        (RecallAtPrecision(0.9, confidence=0.9), 0.1**0.1, 10),
        (PrecisionAtRecall(0.9, confidence=0.9), 0.1**0.1, 40),
        (RecallAtFPR(0.01, confidence=0.9), 1 - 0.1 ** (1 / 30), 0),
    ],
)
def test_too_few_rows_certify_nothing_even_if_they_separate(metric, bound, n_flagged):
    labels = np.arange(40) < 10
    apart = X[:40] + 12 * labels[:, None]
    with pytest.warns(UserWarning, match=f"cannot be certified.*only {bound:.4g}"):
        classifier = METROClassifier(metric=metric).fit(apart, labels)
    assert not classifier.constraint_met_
    assert classifier.predict(apart).sum() == n_flagged


@pytest.mark.parametrize(
    ("metric", "flagged"),
    [
        (RecallAtFPR(0.001, confidence=0.9), False),
        (PrecisionAtBudget(0.001, confidence=0.9), False),
        (PrecisionAtRecall(0.999, confidence=0.9), True),
    ],
)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_cautious_classifier_holds_for_rows_beyond_those_seen(
    metric, flagged, dtype
):
    with pytest.warns(UserWarning, match="cannot be certified"):
        classifier = METROClassifier(metric=metric, search="threshold").fit(X, y)
    rows = NEW[0].astype(dtype)
    assert (classifier.predict(20 * rows) == flagged).all()
    assert sk.roc_auc_score(
        NEW[1], classifier.decision_function(rows)
    ) == pytest.approx(sk.roc_auc_score(NEW[1], rows @ classifier.coef_[0]), abs=1e-4)


def test_a_precision_that_may_be_luck_is_said_to_be():
    scores = -np.arange(100.0)[:, None]
    labels = (np.arange(100) < 6) | (np.arange(100) % 4 == 0)
    frozen = FrozenEstimator(LogisticRegression().fit(scores, labels))
    classifier = METROClassifier(frozen, metric=RecallAtPrecision(0.66, confidence=0.9))
    with pytest.warns(UserWarning, match="is 1 on 6 rows, which may be luck"):
        classifier.fit(scores, labels)


@pytest.mark.parametrize("confidence", [None, 0.9])
def test_features_that_say_nothing_flag_nothing(confidence):
    classifier = METROClassifier(metric=RecallAtPrecision(0.9, confidence=confidence))
    with pytest.warns(UserWarning, match="cannot be"):
        classifier.fit(0 * X, y)
    assert not classifier.predict(X).any()


def test_a_flexible_model_is_certified_as_it_will_predict():
    metric = PrecisionAtRecall(0.3, confidence=0.9)
    classifier = METROClassifier(
        RandomForestClassifier(5), metric=metric, search="threshold"
    )
    assert len(classifier.fit(*LARGE).estimators_) == 1
    assert classifier.constraint_met_
    with pytest.warns(UserWarning, match="cv of one split"):
        classifier.set_params(cv=KFold(2)).fit(X, y)


def test_rows_that_are_held_out_again_are_no_further_evidence():
    folds, metric = list(KFold(3).split(X)), RecallAtFPR(0.1, confidence=0.9)
    once, thrice = (
        METROClassifier(metric=metric, cv=folds * n).fit(X, y) for n in (1, 3)
    )
    assert_allclose(thrice.decision_function(X), once.decision_function(X), atol=1e-6)
    assert_allclose(thrice.held_out_interval_, once.held_out_interval_, atol=0.02)


@pytest.mark.parametrize("metric", ["mcc", RecallAtPrecision(0.5, confidence=0.8)])
def test_weights_equal_repeated_rows(metric):
    repeats = np.random.default_rng(0).integers(0, 4, len(X))
    folds, repeated_folds = matching_folds(repeats)
    weighted = METROClassifier(metric=metric, cv=folds).fit(X, y, repeats)
    repeated = METROClassifier(metric=metric, cv=repeated_folds)
    repeated.fit(X.repeat(repeats, 0), y.repeat(repeats))
    assert_allclose(
        weighted.decision_function(X), repeated.decision_function(X), atol=1e-6
    )
    assert_allclose(weighted.held_out_interval_, repeated.held_out_interval_)


@pytest.mark.parametrize("weight", [1 + X[:, 2] ** 2, np.full(len(X), 37.5)])
def test_a_confidence_warns_of_weights_that_are_not_counts(weight):
    with pytest.warns(UserWarning, match="not whole numbers"):
        METROClassifier(metric=RecallAtFPR(0.2, confidence=0.9)).fit(X, y, weight)


def test_even_weights_that_sum_to_one_certify_as_no_weights_do():
    metric = RecallAtFPR(0.2, confidence=0.9)
    plain, weighted = (
        METROClassifier(metric=metric, search="threshold").fit(X, y, weight)
        for weight in (None, np.full(len(X), 1 / len(X)))
    )
    assert_array_equal(weighted.predict(X), plain.predict(X))


def test_a_confidence_warns_of_folds_that_train_on_their_held_out_rows():
    rows, metric = np.arange(len(X)), RecallAtFPR(0.2, confidence=0.9)
    classifier = METROClassifier(metric=metric, search="threshold", cv=[(rows, rows)])
    with pytest.warns(UserWarning, match="rows that it also trains on"):
        classifier.fit(X, y)


def test_an_operating_point_in_a_search_with_named_labels():
    names, metric = np.where(y, "fraud", "legit"), RecallAtFPR(0.2, confidence=0.95)
    search = GridSearchCV(
        METROClassifier(metric=metric, pos_label="fraud"),
        {"loss": ["auto", "hinge"]},
        scoring=metric_scorer(metric),
        cv=2,
        error_score="raise",
    ).fit(X, names)
    flagged = pickle.loads(pickle.dumps(search)).predict(X) == "fraud"
    assert search.score(X, names) == sk.recall_score(y, flagged) > 0.6


def test_settings_that_cannot_keep_a_limit():
    metric = RecallAtFPR(0.1)
    with pytest.raises(ValueError, match="kept by its threshold"):
        METROClassifier(metric=metric, tune_threshold=False).fit(X, y)
    with pytest.raises(ValueError, match="Only binary"):
        METROClassifier(metric=metric).fit(X, np.arange(len(X)) % 3)
    with pytest.raises(ValueError, match="one class a row"):
        MMOClassifier(metric=metric).fit(*multilabel())


@pytest.mark.parametrize("pos_label", [0, 1])
def test_the_report_of_a_frozen_model_is_that_of_its_predictions(pos_label):
    frozen = FrozenEstimator(LogisticRegression().fit(*LARGE))
    weight = np.random.default_rng(0).exponential(0.1, len(X))
    classifier = METROClassifier(frozen, pos_label=pos_label).fit(X, y, weight)
    confusion = sk.confusion_matrix(y, classifier.predict(X), sample_weight=weight)
    assert_allclose(classifier.held_out_confusion_, confusion)
    assert classifier.held_out_score_ == pytest.approx(classifier.score(X, y, weight))


def test_the_interval_is_that_of_resampling_the_rows():
    classifier = METROClassifier(FrozenEstimator(LogisticRegression().fit(*LARGE))).fit(
        X, y
    )
    rows = np.random.default_rng(0).integers(0, len(X), (4000, len(X)))
    true, flagged = y[rows], classifier.predict(X)[rows]
    values = 2 * (true * flagged).sum(1) / (true + flagged).sum(1)
    assert_allclose(
        classifier.held_out_interval_, np.quantile(values, [0.025, 0.975]), atol=0.015
    )


def test_the_counts_are_for_as_many_rows_as_fit_had():
    confusion = METROClassifier(cv=0.25).fit(X, y).held_out_confusion_
    assert_allclose(confusion.sum(axis=1), np.bincount(y), atol=2)


@pytest.mark.parametrize("average", ["micro", "macro"])
def test_copies_of_a_label_do_not_narrow_the_interval(average):
    def fit(n_copies):
        Y = np.tile(y[:, None], n_copies)
        classifier = MMOClassifier(average=average, loss="logistic", cv=KFold(3))
        return classifier.fit(X, Y)

    one, nine = fit(1), fit(9)
    assert_allclose(nine.held_out_interval_, one.held_out_interval_, atol=0.01)
    assert one.held_out_interval_[0] < one.held_out_score_ < one.held_out_interval_[1]
    assert one.held_out_score_ == pytest.approx(one.history_["score"].max())


def test_the_report_on_labels_is_that_of_a_frozen_model_s_predictions():
    X, Y = multilabel()
    frozen = FrozenEstimator(
        OneVsRestClassifier(LogisticRegression()).fit(*multilabel(seed=3))
    )
    classifier = MMOClassifier(frozen, average="macro").fit(X, Y)
    confusion = sk.multilabel_confusion_matrix(Y, classifier.predict(X))
    assert_allclose(classifier.held_out_confusion_, confusion)
    assert classifier.held_out_score_ == pytest.approx(classifier.score(X, Y))


def test_a_frozen_classifier_is_certified_for_its_own_positive_class():
    X, y = make_classification(600, weights=[0.15], random_state=0)
    frozen = FrozenEstimator(METROClassifier(pos_label=0).fit(X[:300], y[:300]))
    audit = METROClassifier(frozen, metric=RecallAtPrecision(0.7)).fit(X[300:], y[300:])
    assert audit.pos_label_ == 0
    assert np.mean(y[300:][audit.predict(X[300:]) == 0] == 0) >= 0.7


@pytest.mark.parametrize("is_retuned", [False, True])
@pytest.mark.parametrize("budget", [0.05, 0.15])
def test_a_budget_is_spent_where_the_features_outnumber_the_rows(budget, is_retuned):
    rng = np.random.default_rng(0)
    labels, rows = rng.random(2200) < 0.2, rng.normal(size=(2200, 500))
    rows[:, :20] += labels[:, None]
    metric = PrecisionAtBudget(budget)
    classifier = METROClassifier(metric="f1" if is_retuned else metric)
    classifier.fit(rows[:200], labels[:200])
    classifier = classifier.retune(metric) if is_retuned else classifier
    assert classifier.predict(rows[200:]).mean() == pytest.approx(budget, rel=0.4)
