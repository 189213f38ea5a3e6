"""RobustClassifier with a linear model."""

import itertools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.optimize import linprog, minimize
from scipy.special import logsumexp
from sklearn import config_context
from sklearn.datasets import load_digits, load_iris
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split

from sklearn_metro import RobustClassifier
from sklearn_metro._inputs import memory
from sklearn_metro.losses import SmoothAdversarialLoss
from sklearn_metro.models import LinearModel, MLPModel, _certificate
from sklearn_metro.models._solver import _design, _robust
from tests.class_data import class_in_one_fold

pytestmark = pytest.mark.filterwarnings("error:RobustClassifier collapsed")
every_norm = pytest.mark.parametrize("norm", [1, 2, "inf"])
DUAL = {1: np.inf, 2: 2, "inf": 1}
ALPHA = 0.01


def blobs(n_classes=3, n_samples=90, seed=0):
    """Return rows in [0, 1], many of whose values are at a limit."""
    rng = np.random.default_rng(seed)
    y = np.arange(n_samples) % n_classes
    centres = np.array([[0, 0.2, 0.9], [0.9, 0, 0.4], [0.3, 1, 0], [1, 1, 1]])
    return (centres[y] + 0.25 * rng.normal(size=(n_samples, 3))).clip(0, 1), y


def convex(**params):
    model = LinearModel(alpha=ALPHA, standardize=False)
    return RobustClassifier(model, **{"epsilon": 0.1, "loss": "logistic", **params})


def by_class(classifier):
    """Return weights and then the intercept, in a row for each class."""
    vectors = np.column_stack([classifier.coef_, classifier.intercept_])
    return np.vstack([0 * vectors, vectors]) if len(vectors) == 1 else vectors


@pytest.mark.parametrize(("norm", "radius"), [("inf", 0.75), (2, 1.060660), (1, 1.5)])
def test_worked_radii(norm, radius):
    X, y = blobs()
    classifier = convex(norm=norm).fit(X[:, :2], y)
    classifier.estimator_.coef_ = np.array([[1.0, 0], [0, 1], [-1, -1]])
    classifier.estimator_.intercept_ = np.zeros(3)
    rows = [[2, 0.5], [2, 0.5], [1, 1]]
    assert_allclose(classifier.certified_radius(rows), [radius, radius, 0], atol=1e-6)
    assert_allclose(classifier.certified_radius(rows, [0, 1, 0]), [radius, 0, 0], 1e-6)


def least_move(norm, slopes, lead, down, up):
    """Return the least norm of a move within bounds that takes a lead away."""
    gains, rooms, n = abs(slopes), np.where(slopes > 0, down, up), len(slopes)
    if gains @ rooms < lead:
        return np.inf
    bounds = [(0, room) for room in rooms]
    if norm == 1:
        return linprog(np.ones(n), [-gains], [-lead], bounds=bounds).fun
    if norm == "inf":
        rows = np.vstack([np.r_[-gains, 0], np.c_[np.eye(n), -np.ones(n)]])
        limits = np.r_[-lead, np.zeros(n)]
        return linprog(np.eye(n + 1)[-1], rows, limits, bounds=[*bounds, (0, None)]).fun
    reaches = {"type": "ineq", "fun": lambda u: gains @ u - lead}
    best = minimize(
        lambda u: u @ u, rooms, bounds=bounds, constraints=reaches, tol=1e-13
    )
    return np.sqrt(best.fun)


@every_norm
@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("budgets", [[1, 2, 0.5], [1, 0, 0]])
def test_radii_within_limits_are_those_of_an_optimiser(norm, n_classes, budgets):
    X, y = blobs(n_classes)
    classifier = convex(norm=norm, feature_budgets=budgets, feature_limits=(0, 1))
    vectors, expected = by_class(classifier.fit(X, y)), []
    X, units = X[:16], np.where(budgets, budgets, np.inf)
    for x, own in zip(X, classifier.predict(X), strict=True):
        moves = [
            least_move(norm, d[:-1] * budgets, d @ [*x, 1], x / units, (1 - x) / units)
            for d in np.delete(vectors[own] - vectors, own, axis=0)
        ]
        expected.append(min(moves))
    assert np.isfinite(expected).any()
    assert_allclose(classifier.certified_radius(X), expected, atol=1e-5)
    assert_allclose(
        classifier.certified_radius(sparse.csr_array(X)), expected, atol=1e-5
    )


@pytest.mark.parametrize("norm", [1, "inf"])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_score_counts_the_rows_that_are_right_at_every_corner(norm, n_classes):
    X, y = blobs(n_classes)
    weight = np.arange(len(y))
    classifier = convex(norm=norm, epsilon=0.2).fit(X, y)
    corners = itertools.product([-1, 1], repeat=3)
    corners = np.r_[np.eye(3), -np.eye(3)] if norm == 1 else np.array(list(corners))
    right = np.all([classifier.predict(X + 0.2 * c) == y for c in corners], axis=0)
    assert 0.5 < right.mean() < np.mean(classifier.predict(X) == y)
    assert classifier.score(X, y, weight) == np.average(right, weights=weight)


def worst_margins(vectors, X, y, norm, budgets, limits):
    """Return the worst margins at the radius 0.1; 0 against the row's own class."""
    slopes = vectors[y, None, :-1] - vectors[:, :-1]
    offsets, radii = vectors[y, -1:] - vectors[:, -1], 0.1 * np.array(budgets)
    if limits:
        moved = (X[:, None] - radii * np.sign(slopes)).clip(*limits)
        return (slopes * moved).sum(2) + offsets
    drops = np.linalg.norm(slopes * radii, DUAL[norm], axis=2)
    return (slopes * X[:, None]).sum(2) + offsets - drops


@pytest.mark.parametrize(
    ("norm", "limits", "loss"),
    [
        (1, None, "logistic"),
        (2, None, "logistic"),
        ("inf", None, "logistic"),
        ("inf", (0, 1), "logistic"),
        (2, None, "hinge"),
    ],
)
@pytest.mark.parametrize("n_classes", [2, 3])
def test_the_convex_fit_reaches_the_minimum(norm, limits, loss, n_classes):
    (X, y), budgets = blobs(n_classes), [1, 3, 0]

    def risk(params):
        vectors = np.r_[np.zeros(4 * (n_classes == 2)), params].reshape(-1, 4)
        margins = worst_margins(vectors, X, y, norm, budgets, limits)
        least = np.where(np.eye(n_classes)[y], np.inf, margins).min(1)
        losses = (1 - least).clip(0) if loss == "hinge" else logsumexp(-margins, axis=1)
        return losses.mean() + ALPHA / 2 * np.square(vectors[:, :-1]).sum()

    classifier = convex(
        norm=norm, feature_budgets=budgets, feature_limits=limits, loss=loss
    ).fit(X, y)
    ours = np.column_stack([classifier.coef_, classifier.intercept_]).ravel()
    # From afar, SLSQP can stall at a kink.
    starts = np.linspace(-1, 1, len(ours)), ours
    best = min(minimize(risk, x, method="SLSQP", tol=1e-9).fun for x in starts)
    assert risk(ours) == pytest.approx(best, rel=2e-3)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_without_a_radius_it_is_logistic_regression(n_classes):
    X, y = blobs(n_classes)
    classifier = convex(epsilon=0).fit(X, y)
    peer = LogisticRegression(C=1 / (ALPHA * len(y)), tol=1e-10).fit(X, y)
    assert_allclose(classifier.coef_, peer.coef_, atol=2e-3)
    assert classifier.score(X, y) == peer.score(X, y)


def test_sparse_streamed_and_grouped_fits_agree(monkeypatch):
    X, y = blobs()
    classifier = convex(feature_limits=(0, 1))
    expected = classifier.fit(X, y).certified_radius(X)
    monkeypatch.setattr(_design, "_BLOCK_ROWS", 50)
    monkeypatch.setattr(_robust, "_VALUES_AT_ONCE", 40)
    monkeypatch.setattr(_certificate, "_BLOCK_VALUES", 30)
    for rows in (X, sparse.csr_array(X)):
        with config_context(working_memory=0):
            radii = classifier.fit(rows, y).certified_radius(rows)
        assert_allclose(radii, expected, atol=1e-3)


def two_distances():
    """Return rows whose best robust accuracy at the radius 1 is 0.7."""
    x = np.repeat([1.2, -1.2, 0.2, -0.2], [70, 70, 30, 30])
    return x[:, None], np.where(x > 0, "up", "down")


def test_the_convex_loss_collapses_and_says_so():
    X, y = two_distances()
    with pytest.warns(UserWarning, match="collapsed to a constant: it predicts"):
        classifier = RobustClassifier(epsilon=1, loss="logistic").fit(X, y)
    assert not classifier.coef_.any()
    assert classifier.score(X, y) == 0.5
    assert np.isinf(classifier.certified_radius(X)).all()


@pytest.mark.parametrize("loss", ["auto", "rho_margin"])
def test_the_calibrated_loss_does_not(loss):
    X, y = two_distances()
    classifier = RobustClassifier(epsilon=1, loss=loss).fit(X, y)
    assert classifier.loss_ == "rho_margin"
    assert classifier.score(X, y) == pytest.approx(0.7)


def test_digits_are_certified_far_beyond_logistic_regression():
    X, y = load_digits(return_X_y=True)
    X, X_test, y, y_test = train_test_split(X / 16, y, train_size=500, random_state=0)
    robust, plain = (
        convex(epsilon=epsilon, feature_limits=(0, 1))
        .set_params(estimator__alpha=1e-3)
        .fit(X, y)
        for epsilon in (0.1, 0)
    )
    assert robust.score(X_test, y_test) > 0.7
    assert np.mean(plain.certified_radius(X_test, y_test) > 0.1) < 0.65


def test_the_default_radius_is_a_tenth_of_each_deviation():
    X, y = load_iris(return_X_y=True)
    units = np.array([1e6, 1, 1e-4, 1])
    default = RobustClassifier(loss="logistic").fit(X * units, y)
    given = RobustClassifier(epsilon=0.1, loss="logistic").fit(X / X.std(0), y)
    assert default.epsilon_ == 0.1
    assert_allclose(default.feature_budgets_, X.std(0) * units)
    assert_allclose(
        default.certified_radius(X * units),
        given.certified_radius(X / X.std(0)),
        atol=1e-4,
    )


def test_the_ball_is_the_one_that_was_trained_for():
    X, y = blobs()
    budgets = np.ones(3)
    classifier = convex(feature_budgets=budgets).fit(X, y)
    before = classifier.score(X, y)
    budgets[:] = 0
    classifier.set_params(epsilon=5, norm=1, estimator=MLPModel())
    assert classifier.score(X, y) == before < 1


def test_a_series_with_a_shuffled_index_is_refused():
    with pytest.raises(ValueError, match="out of order"):
        convex(feature_budgets=pd.Series([0, 1, 2], index=[1, 0, 2])).fit(*blobs())


def test_budgets_and_limits_are_matched_by_name():
    X, y = blobs()
    frame = pd.DataFrame(X, columns=list("abc"))
    high = pd.Series({"c": 3, "b": 2, "a": 1})
    named = convex(feature_budgets={"b": 2, "c": 0, "a": 1}, feature_limits=(0, high))
    assert_array_equal(named.fit(frame, y).feature_budgets_, [1, 2, 0])
    assert_array_equal(named.feature_limits_, [[0, 0, 0], [1, 2, 3]])
    with pytest.raises(ValueError, match=r"missing or unknown: \['c', 'd'\]"):
        named.fit(frame.rename(columns={"c": "d"}), y)
    with pytest.raises(ValueError, match="no feature names"):
        named.fit(X, y)


def test_labels_come_back_and_unseen_ones_are_errors():
    X, y = blobs()
    names = np.array(["low", "mid", "top", "new"])
    coded, named = convex().fit(X, y), convex().fit(X, names[y])
    assert_array_equal(named.predict(X), names[coded.predict(X)])
    radii = named.certified_radius(X, names[np.where(y == 2, 3, y)])
    assert_array_equal(radii, coded.certified_radius(X, y) * (y != 2))
    with pytest.raises(ValueError, match="label"):
        named.score(X, y)


@pytest.mark.parametrize(
    ("params", "cause"),
    [
        ({"estimator": RandomForestClassifier()}, "worst-case loss, but RandomForest"),
        ({"epsilon": -0.1}, "'epsilon' parameter"),
        ({"epsilon": np.inf}, "'epsilon' parameter"),
        ({"norm": 3}, "'norm' parameter"),
        ({"norm": "l2"}, "'norm' parameter"),
        ({"loss": "ramp"}, "rho_margin"),
        ({"loss": SmoothAdversarialLoss()}, "is for networks"),
        ({"loss": "logistic", "estimator": MLPModel()}, "only a LinearModel"),
    ],
)
def test_bad_settings_are_refused_before_the_data_is_read(params, cause):
    with pytest.raises(ValueError, match=cause):
        RobustClassifier(**params).fit(None, None)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    ("params", "cause"),
    [
        ({"feature_budgets": [1, 1]}, "does not fit rows"),
        ({"feature_budgets": [1, -1, 1]}, "0 or more"),
        ({"feature_limits": (0, 1, 2)}, "a pair"),
        ({"feature_limits": (1, 0)}, "low <= high"),
        ({"feature_limits": (0, [1, 0.5, 1])}, "Feature 1 of X runs from 0 to 1"),
    ],
)
def test_bad_budgets_and_limits(container, params, cause):
    X, y = blobs()
    with pytest.raises(ValueError, match=cause):
        RobustClassifier(**params).fit(container(X), y)


def test_too_many_pairs_of_classes_are_refused(monkeypatch):
    monkeypatch.setattr(memory, "memory_limit", lambda: 10**6)
    with pytest.raises(ValueError, match="each pair of 45 classes"):
        RobustClassifier(cv=2).fit(blobs()[0], np.arange(90) // 2)


def test_a_class_that_a_fold_never_saw_does_not_set_the_penalty():
    X, y, folds = class_in_one_fold()
    seen = [(folds[0][0], folds[0][1][y[folds[0][1]] != 3]), *folds[1:]]
    given, expected = (
        RobustClassifier(loss="logistic", cv=cv).fit(X, y) for cv in (folds, seen)
    )
    assert given.alpha_ == expected.alpha_


@pytest.mark.parametrize("loss", ["logistic", "rho_margin"])
def test_a_class_that_no_fold_saw_is_learnt(loss):
    X, y, folds = class_in_one_fold()
    classifier = RobustClassifier(loss=loss, cv=folds[:1]).fit(X, y)
    assert classifier.score(X[y == 3], y[y == 3]) == 1


def test_limits_in_a_table_are_refused_with_the_cure():
    X, y = load_iris(return_X_y=True, as_frame=True)
    for limits in X.agg(["min", "max"]), dict.fromkeys(X.columns, (0, 9)):
        with pytest.raises(TypeError, match=r"\(X.min\(\), X.max\(\)\)"):
            convex(feature_limits=limits).fit(X, y)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_a_row_without_weight_may_lie_beyond_the_limits(container):
    X, y = blobs()
    X[0] = 9
    weighted = convex(feature_limits=(0, 1)).fit(container(X), y, X[:, 0] < 9)
    dropped = convex(feature_limits=(0, 1)).fit(container(X[1:]), y[1:])
    assert_allclose(weighted.coef_, dropped.coef_, atol=1e-4)


def test_budgets_in_the_units_of_x_are_not_scaled_by_the_automatic_radius():
    with pytest.raises(ValueError, match="pass epsilon=1"):
        RobustClassifier(feature_budgets=[0.2, 50]).fit(np.eye(4, 2), [0, 1, 0, 1])
