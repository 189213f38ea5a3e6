"""METRO for more than two classes, and for metrics of both of two."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import softmax
from sklearn import metrics as sk
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.svm import LinearSVC

from sklearn_metro import METROClassifier
from sklearn_metro.metrics import (
    CostMatrix,
    LinearFractional,
    fbeta_scorer,
    metric_score,
)
from sklearn_metro.models import LinearModel, MLPModel
from tests.data import imbalanced, matching_folds


def three_classes(n_rows, seed):
    """Return rows, their classes in about 85 : 10 : 5, and the true probabilities."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 3))
    logits = X @ [[0, 1.5, 0], [0, 0, 1.5], [0, 0, 0]] + [0, -2.8, -3.8]
    return X, (logits + rng.gumbel(size=logits.shape)).argmax(1), softmax(logits, 1)


X, y, _ = three_classes(1000, 0)
X_NEW, Y_NEW, P_NEW = three_classes(20_000, 1)
COSTS = np.array([[0, 1, 2], [6, 0, 0.5], [30, 1, 0]])


def best_by_weights(metric, average="macro"):
    """Return the best score of the true probabilities under a grid of class weights."""
    grid = 2.0 ** np.arange(6)
    return max(
        metric_score(Y_NEW, (P_NEW * [1, a, b]).argmax(1), metric, average=average)
        for a in grid
        for b in grid
    )


def test_three_classes_get_the_macro_average_by_default():
    names = np.array(["ok", "late", "lost"])
    classifier = METROClassifier().fit(X, names[y])
    predicted, scores = classifier.predict(X_NEW), classifier.decision_function(X_NEW)
    score = sk.f1_score(names[Y_NEW], predicted, average="macro")
    assert (classifier.average_, classifier.pos_label_) == ("macro", None)
    assert classifier.score(X_NEW, names[Y_NEW]) == pytest.approx(score)
    assert_allclose(scores, X_NEW @ classifier.coef_.T + classifier.intercept_)
    assert_array_equal(classifier.classes_[scores.argmax(1)], predicted)
    assert_allclose(classifier.held_out_confusion_.sum(1), np.bincount(y)[[1, 2, 0]])
    low, high = classifier.held_out_interval_
    assert low < classifier.held_out_score_ < high < low + 0.15
    for class_weight in (None, "balanced"):
        peer = LogisticRegression(class_weight=class_weight).fit(X, y).predict(X_NEW)
        assert score > sk.f1_score(Y_NEW, peer, average="macro") + 0.02


@pytest.mark.parametrize(
    ("metric", "average"),
    [
        ("f2", "macro"),
        ("jaccard", "weighted"),
        ("balanced_accuracy", "macro"),
        ("g_mean", "macro"),
        ("mcc", "macro"),
        (lambda tp, fp, fn, tn: tp / ((tp + fp) * (tp + fn)) ** 0.5, "macro"),
    ],
)
def test_each_metric_comes_close_to_the_true_probabilities(metric, average):
    classifier = METROClassifier(metric=metric, average=average, cv=3).fit(X, y)
    assert classifier.score(X_NEW, Y_NEW) > best_by_weights(metric, average) - 0.025


@pytest.mark.parametrize(
    "params",
    [
        {"estimator": LogisticRegression()},
        {"estimator": LinearSVC()},
        {"estimator": FrozenEstimator(LogisticRegression().fit(X_NEW, Y_NEW))},
        {
            "estimator": MLPModel(
                8, learning_rate=0.05, batch_size=128, n_iter_no_change=3
            )
        },
        {"loss": "gce", "max_iter": 2},
        {"search": "fixed_point", "max_iter": 2},
    ],
)
def test_every_model_and_search_beats_plain_logistic_regression(params):
    plain = LogisticRegression().fit(X, y).predict(X_NEW)
    score = METROClassifier(**params, cv=2).fit(X, y).score(X_NEW, Y_NEW)
    assert score > sk.f1_score(Y_NEW, plain, average="macro") + 0.01


def test_the_logistic_loss_for_balanced_accuracy_is_balanced_class_weights():
    model = LinearModel(alpha=0.01, standardize=False)
    classifier = METROClassifier(
        model, metric="balanced_accuracy", loss="logistic"
    ).fit(X, y)
    peer = LogisticRegression(C=100 / len(y), class_weight="balanced", tol=1e-10).fit(
        X, y
    )
    assert_allclose(classifier.coef_, peer.coef_, atol=0.01)
    assert (classifier.loss_, classifier.n_iter_) == ("logistic", 1)


@pytest.mark.parametrize(("loss", "excess"), [("auto", 1.04), ("mae", 1.2)])
def test_a_cost_matrix_comes_close_to_the_least_expected_cost(loss, excess):
    least = COSTS[Y_NEW, (P_NEW @ COSTS).argmin(1)].mean()
    classifier = METROClassifier(metric=CostMatrix(COSTS), loss=loss, cv=3).fit(X, y)
    paid = COSTS[Y_NEW, classifier.predict(X_NEW)].mean()
    assert classifier.score(X_NEW, Y_NEW) == pytest.approx(-paid)
    assert paid < excess * least


def test_true_probabilities_decide_by_the_least_expected_cost():
    model = LogisticRegression().fit(X_NEW, Y_NEW)
    classifier = METROClassifier(FrozenEstimator(model), metric=CostMatrix(COSTS)).fit(
        X, y
    )
    assert classifier.loss_ == "plug_in"
    assert_allclose(
        classifier.decision_function(X), -model.predict_proba(X) @ COSTS, atol=1e-4
    )
    assert classifier.held_out_score_ == pytest.approx(classifier.score(X, y))


@pytest.mark.parametrize("rare", ["a", "z"])
def test_two_classes_with_a_cost_matrix_or_an_average(rare):
    X, y = imbalanced(3000)
    logit, names = 2 * X[:, 0] - X[:, 1] - 2.4, np.where(y, rare, "m")
    costs = CostMatrix([[0, 9], [1, 0]], labels=[rare, "m"])
    flagged = METROClassifier(metric=costs).fit(X, names).predict(X) == rare
    same = METROClassifier(metric=LinearFractional((0, -1, -9, 0))).fit(X, y)
    assert_array_equal(flagged, same.predict(X))
    classifier = METROClassifier(average="macro").fit(X, names)
    best = max(sk.f1_score(y, logit > t, average="macro") for t in (-1, -0.5, 0))
    assert classifier.score(X, names) == pytest.approx(best, abs=0.01)


def test_weights_equal_repeated_rows_and_sparse_equals_dense():
    repeats = np.random.default_rng(0).integers(0, 3, len(X))
    folds, repeated_folds = matching_folds(repeats)
    weighted = METROClassifier(cv=folds).fit(sparse.csr_array(X), y, repeats)
    repeated = METROClassifier(cv=repeated_folds).fit(
        X.repeat(repeats, 0), y.repeat(repeats)
    )
    assert_allclose(
        weighted.decision_function(X), repeated.decision_function(X), atol=1e-5
    )


@pytest.mark.parametrize("metric", ["f1", "g_mean"])
@pytest.mark.parametrize("cv", [3, 0.3])
def test_a_class_of_one_row_does_no_harm(metric, cv):
    classifier = METROClassifier(metric=metric, cv=cv).fit(X, np.r_[3, y[1:]])
    assert np.isfinite(classifier.decision_function(X)).all()
    predicted = classifier.predict(X_NEW)
    assert sk.recall_score(Y_NEW, predicted, labels=[0, 1, 2], average="macro") > 0.45


def test_draws_that_lose_a_rare_class_do_not_lift_the_interval():
    classifier = METROClassifier(search="threshold").fit(X, np.r_[3, y[1:]])
    low, high = classifier.held_out_interval_
    assert low < classifier.held_out_score_ < high < low + 0.1


def test_a_bare_matrix_as_the_metric_is_pointed_to_cost_matrix():
    with pytest.raises(TypeError, match="CostMatrix"):
        cross_val_score(METROClassifier(metric=COSTS), X, y, error_score="raise")


def test_the_default_scorer_agrees_with_score():
    classifier = METROClassifier(search="threshold", cv=2)
    assert_allclose(
        *(
            cross_val_score(classifier, X, y, cv=2, scoring=s)
            for s in (None, fbeta_scorer())
        )
    )


@pytest.mark.parametrize(
    ("params", "cause"),
    [
        ({"average": "binary"}, "Only binary.*3 classes"),
        ({"pos_label": 1}, "no meaning"),
        ({"loss": "hinge"}, "several classes.*'mae'"),
        ({"search": "bisection"}, "matrix of costs"),
        ({"metric": "savings"}, "Only binary"),
        ({"metric": CostMatrix(1 - np.eye(4))}, r"for 4 classes.*\[0, 1, 2\]"),
        ({"metric": lambda tp, fp, fn, tn: fp + fn}, "rewards false"),
    ],
)
def test_bad_settings(params, cause):
    with pytest.raises(ValueError, match=cause):
        METROClassifier(**params).fit(X, y)
