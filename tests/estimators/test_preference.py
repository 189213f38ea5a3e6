"""What PreferenceRanker learns."""

import pickle

import numpy as np
import pytest
import torch
from joblib import parallel_config
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.optimize import minimize
from scipy.spatial import distance as distances
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.svm import LinearSVC
from skorch import NeuralNetClassifier

from sklearn_metro import PreferenceRanker
from sklearn_metro.losses import PolynomialHinge
from sklearn_metro.models import LinearModel, MLPModel, TorchModel
from tests.preference_data import TASTE, choices, side_by_side

X, y = choices()
ALPHA = 0.01


def assert_near_the_true_scorer(ranker, layout=np.asarray):
    pairs, winners = choices(1000, seed=1)
    best = np.mean((pairs @ TASTE).argmax(axis=1) == winners)
    assert ranker.score(layout(pairs), winners) > best - 0.02


def plain(alpha=ALPHA, **options):
    return PreferenceRanker(LinearModel(alpha=alpha, standardize=False), **options)


def test_without_a_margin_it_is_bradley_terry():
    differences = X[:, 1] - X[:, 0]
    peer = LogisticRegression(C=1 / (ALPHA * len(X)), fit_intercept=False, tol=1e-10)
    ranker, peer = plain(margin=0).fit(X, y), peer.fit(differences, y)
    assert_allclose(ranker.estimator_.coef_, peer.coef_, atol=1e-4)
    assert_allclose(ranker.predict_proba(X), peer.predict_proba(differences), atol=1e-4)
    assert ranker.estimator_.intercept_ == 0


def test_the_hinge_without_a_margin_is_a_ranking_svm():
    peer = LinearSVC(
        C=1 / (ALPHA * len(X)),
        loss="hinge",
        fit_intercept=False,
        tol=1e-7,
        max_iter=10**6,
    ).fit(X[:, 1] - X[:, 0], y)
    ranker = plain(loss="hinge", margin=0).fit(X, y)
    assert_allclose(ranker.estimator_.coef_, peer.coef_, atol=5e-3)


@pytest.mark.parametrize(
    ("loss", "phi"),
    [
        ("logistic", lambda v: np.logaddexp(0, -v)),
        ("exponential", lambda v: np.exp(-v)),
        (PolynomialHinge(3), lambda v: np.maximum(1 - v, 0) ** 3),
    ],
)
@pytest.mark.parametrize(
    ("name", "measure"),
    [
        ("cosine", distances.cosine),
        ("euclidean", distances.euclidean),
        ("uniform", lambda a, b: 1.0),
    ],
)
def test_it_minimises_the_stated_objective(loss, phi, name, measure):
    weight = np.random.default_rng(0).exponential(size=len(X))
    distance = np.array([measure(*pair) for pair in X])
    scale = 1.5 / np.average(distance, weights=weight)
    margins, leads = scale * distance, (X[:, 1] - X[:, 0]) * (2 * y - 1)[:, None]

    def objective(w):
        risk = weight @ phi(leads @ w - margins) / (weight @ phi(-margins))
        return phi(0.0) * risk + ALPHA / 2 * w @ w

    ranker = plain(loss=loss, margin=1.5, distance=name).fit(X, y, weight)
    assert ranker.margin_scale_ == pytest.approx(scale)
    assert_allclose(
        ranker.estimator_.coef_[0], minimize(objective, 0 * TASTE).x, atol=2e-3
    )


@pytest.mark.parametrize(
    "loss", ["logistic", "exponential", "quadratic", PolynomialHinge()]
)
@pytest.mark.parametrize("margin", [0, 1, 2])
def test_the_link_returns_the_share_of_wins(loss, margin):
    pairs, winners = np.tile(np.eye(2), (10, 1, 1)), [0] * 8 + [1] * 2
    ranker = plain(0, loss=loss, margin=margin).fit(pairs, winners)
    assert_allclose(ranker.predict_proba(pairs[:1]), [[0.8, 0.2]], atol=1e-4)
    if loss == "logistic":
        lead = -ranker.decision_function(pairs[:1])
        assert_allclose(lead, [1.38629, 2.15396, 3.10665][margin], atol=1e-3)


def test_probabilities_use_each_pairs_own_margin():
    ranker = PreferenceRanker(distance="euclidean").fit(X, y)
    margins = ranker.margin_scale_ * np.linalg.norm(X[:, 0] - X[:, 1], axis=1)
    leads = ranker.decision_function(X)
    win, loss = (1 / (1 + np.exp(-margins - sign * leads)) for sign in (1, -1))
    assert_allclose(ranker.predict_proba(X)[:, 1], win / (win + loss))
    assert_array_equal(ranker.predict_proba(X).argmax(1), ranker.predict(X))
    assert_allclose(ranker.predict_proba(1e6 * X).sum(1), 1)


@pytest.mark.parametrize("loss", ["hinge", "linear_core", PolynomialHinge(1)])
def test_a_loss_with_a_straight_part_has_no_probabilities(loss):
    ranker = PreferenceRanker(loss=loss).fit(X, y)
    assert_near_the_true_scorer(ranker)
    assert not hasattr(ranker, "predict_proba")


@pytest.mark.parametrize("model", [None, MLPModel(4)])
def test_the_order_within_a_pair_does_not_matter(model):
    winner_first = np.where(y[:, None, None], X[:, ::-1], X)
    given = PreferenceRanker(model, cv=0.3).fit(X, y)
    turned = PreferenceRanker(model, cv=0.3).fit(winner_first, 0 * y)
    assert_allclose(turned.score_items(X[:, 0]), given.score_items(X[:, 0]))
    assert_array_equal(turned.classes_, [0, 1])
    leads = given.decision_function(X)
    assert_array_equal(given.decision_function(X[:, ::-1]), -leads)
    assert_allclose(leads, given.score_items(X[:, 1]) - given.score_items(X[:, 0]))


def test_equal_items_tie_and_count_half():
    ranker, twins = PreferenceRanker().fit(X, y), X[:, [0, 0]]
    assert not ranker.predict(twins).any()
    assert (ranker.predict_proba(twins) == 0.5).all()
    assert ranker.score(twins, 0 * y) == 0.5
    assert ranker.fit(twins, y).margin_scale_ == 0


def test_features_on_any_scale():
    def messy(X):
        return np.dstack([X * [1e7, 1e-6, 1] + 3, np.ones((len(X), 2))])

    expected = PreferenceRanker(distance="uniform").fit(X, y).decision_function(X)
    ranker = PreferenceRanker(distance="uniform").fit(messy(X), y)
    assert_allclose(ranker.decision_function(messy(X)), expected, atol=1e-4)
    assert_near_the_true_scorer(PreferenceRanker().fit(messy(X), y), messy)


def test_a_network_learns_a_taste_that_no_line_has():
    pairs = np.random.default_rng(0).normal(size=(900, 2, 2))
    nearer = np.linalg.norm(pairs, axis=2).argmin(axis=1)
    scores = [
        PreferenceRanker(model, distance="euclidean", cv=0.25)
        .fit(pairs[:400], nearer[:400])
        .score(pairs[400:], nearer[400:])
        for model in (None, MLPModel(16))
    ]
    assert scores[0] < 0.6 < 0.9 < scores[1]


@pytest.mark.parametrize(
    "model",
    [
        MLPModel(4),
        TorchModel(torch.nn.Linear, learning_rate=0.1),
        NeuralNetClassifier(torch.nn.Linear(3, 2), lr=0.5, batch_size=32, verbose=0),
    ],
)
def test_every_kind_of_network_on_sparse_pairs(model):
    ranker = PreferenceRanker(model, cv=2).fit(sparse.csr_array(side_by_side(X)), y)
    assert_near_the_true_scorer(pickle.loads(pickle.dumps(ranker)))
    assert len(ranker.estimators_) == 2
    assert not hasattr(ranker, "estimator_")


def test_weights_and_margins_reach_a_network():
    # The pairs without weight say the opposite, and are far apart.
    pairs, winners = np.tile(np.eye(2), (200, 1, 1)), np.resize([0, 0, 0, 1, 1], 200)
    weight, distance = np.resize([4, 4, 4, 3, 0], 200), np.resize([1, 1, 1, 1, 9], 200)
    model = TorchModel(torch.nn.Linear, alpha=0, learning_rate=0.1, batch_size=200)
    folds = [(np.arange(200), np.arange(200))]
    ranker = PreferenceRanker(model, margin=2, distance="precomputed", cv=folds)
    ranker.fit(pairs, winners, weight, pair_distance=distance)
    assert ranker.decision_function(pairs[:1]) == pytest.approx(-3.10665, abs=0.1)


@pytest.mark.slow
def test_items_with_several_axes_and_any_number_of_jobs():
    images = X[..., None].repeat(2, axis=3)
    one, two = (
        PreferenceRanker(MLPModel(4), cv=2, n_jobs=n_jobs) for n_jobs in (None, 2)
    )
    with parallel_config("threading"):
        scores = two.fit(images, y).score_items(images[:, 0])
    assert_array_equal(scores, one.fit(images, y).score_items(images[:, 0]))
    assert_near_the_true_scorer(one, lambda X: X[..., None].repeat(2, axis=3))
    with pytest.raises(ValueError, match="needs vectors"):
        PreferenceRanker().fit(images, y)


def test_verbose_names_the_stages(capsys):
    PreferenceRanker(verbose=1).fit(X, y)
    assert "refit" in capsys.readouterr().out


def gumbel_choices():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 2, 3))
    return X, (X @ [3, -2, 0] + rng.gumbel(size=(400, 2))).argmax(1)


@pytest.mark.parametrize("seed", range(4))
def test_a_network_does_not_stop_before_its_probabilities_are_sharp(seed):
    X, y = gumbel_choices()
    ranker = PreferenceRanker(MLPModel(8), cv=0.2, random_state=seed).fit(X, y)
    # The true model has 0.22, and a coin 0.69.
    assert log_loss(y, ranker.predict_proba(X)) < 0.3


def test_probabilities_keep_the_link_that_was_trained():
    X, y = gumbel_choices()
    ranker = PreferenceRanker().fit(X, y)
    expected = ranker.predict_proba(X)
    ranker.set_params(loss="hinge", distance="euclidean", margin=0)
    assert_array_equal(ranker.predict_proba(X), expected)
