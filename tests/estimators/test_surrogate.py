"""SurrogateClassifier finds the minimum that other solvers find."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, sparse
from scipy.special import softmax
from sklearn.base import clone
from sklearn.datasets import load_digits, load_iris, load_wine, make_blobs
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold, StratifiedKFold
from sklearn.svm import SVC, LinearSVC
from torch.nn.functional import cross_entropy

from sklearn_metro import SurrogateClassifier
from sklearn_metro._methods import surrogate
from sklearn_metro.losses import (
    CompSumLoss,
    ConstrainedLoss,
    LinearCore,
    MarginLoss,
    MaxLoss,
    OneVsAllLoss,
    SumLoss,
)
from sklearn_metro.models import LinearModel, MLPModel
from tests.class_data import class_in_one_fold

ALPHA = 0.02


def blobs(n_classes, n_samples=150):
    return make_blobs(
        n_samples, 3, centers=n_classes, center_box=(-2, 2), random_state=0
    )


def fixed(loss, alpha=ALPHA, **params):
    model = LinearModel(alpha=alpha, standardize=False, **params)
    return SurrogateClassifier(model, loss=loss)


def exact_logistic(total_weight, **params):
    C = 1 / (ALPHA * total_weight)
    return LogisticRegression(C=C, solver="newton-cg", tol=1e-10, **params)


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_logistic_is_logistic_regression(n_classes, container, fit_intercept):
    X, y = blobs(n_classes)
    weight = np.random.default_rng(0).exponential(size=len(y))
    ours = fixed("logistic", fit_intercept=fit_intercept).fit(container(X), y, weight)
    peer = exact_logistic(weight.sum(), fit_intercept=fit_intercept).fit(X, y, weight)
    assert_allclose(ours.coef_, peer.coef_, atol=5e-4)
    assert_allclose(ours.intercept_, peer.intercept_, atol=1e-3)
    assert_allclose(ours.predict_proba(X), peer.predict_proba(X), atol=5e-4)
    assert_allclose(ours.predict_log_proba(X), peer.predict_log_proba(X), atol=5e-3)


def test_logistic_is_logistic_regression_in_single_precision(monkeypatch):
    monkeypatch.setattr("sklearn_metro.models._solver._trainer._FLOAT64_LIMIT", 0)
    X, y = blobs(4)
    ours = fixed("logistic").fit(X, y)
    assert_allclose(ours.coef_, exact_logistic(len(y)).fit(X, y).coef_, atol=3e-3)
    assert_allclose(ours.coef_.sum(0), 0, atol=1e-6)


def test_hinge_is_the_support_vector_machine():
    X, y = blobs(2)
    peer = SVC(kernel="linear", C=1 / (ALPHA * len(y)), tol=1e-8).fit(X, y)
    assert_allclose(fixed("hinge").fit(X, y).coef_, peer.coef_, atol=1e-2)


def test_max_hinge_is_crammer_and_singer():
    X, y = blobs(4)
    peer = LinearSVC(
        C=1 / (ALPHA * len(y)),
        multi_class="crammer_singer",
        fit_intercept=False,
        tol=1e-6,
        max_iter=100_000,
        random_state=0,
    )
    ours = fixed(MaxLoss("hinge"), fit_intercept=False).fit(X, y)
    assert_allclose(ours.coef_, peer.fit(X, y).coef_, atol=1e-2)


def test_plain_one_vs_all_is_a_logistic_regression_for_each_class():
    X, y = blobs(4)
    ours = fixed(OneVsAllLoss(piecewise_linear=False)).fit(X, y)
    expected = [exact_logistic(len(y)).fit(X, y == k).coef_[0] for k in range(4)]
    assert_allclose(ours.coef_, expected, atol=1e-3)


def core(t):
    return np.where(t > 1, 2 * np.logaddexp(0, 1 - t), 1 - t + 2 * np.log(2))


def summed(phi):
    return lambda h, true: (phi(h[true][:, None] - h) * ~true).sum(1)


@pytest.mark.parametrize(
    ("loss", "formula"),
    [
        ("linear_core", summed(core)),
        (
            SumLoss(LinearCore(tau=0, symmetric=True)),
            summed(lambda t: 2 * np.logaddexp(0, -t)),
        ),
        ("exponential", summed(lambda t: np.exp(-t))),
        (CompSumLoss("exponential"), summed(lambda t: np.exp(-t))),
        ("quadratic", summed(lambda t: (1 - t).clip(0) ** 2)),
        ("gce", lambda h, true: (1 - softmax(h, 1)[true] ** 0.7) / 0.7),
        ("mae", lambda h, true: 1 - softmax(h, 1)[true]),
        (CompSumLoss("mae"), lambda h, true: 1 - softmax(h, 1)[true]),
        (
            ConstrainedLoss("linear_core"),
            lambda h, true: (core(h.mean(1, keepdims=True) - h) * ~true).sum(1),
        ),
    ],
)
def test_smooth_losses_reach_the_minimum_of_their_formula(loss, formula):
    X, y = blobs(3)

    def risk(params):
        coef, intercept = params[:9].reshape(3, 3), params[9:]
        losses = formula(X @ coef.T + intercept, y[:, None] == np.arange(3))
        return losses.mean() + ALPHA / 2 * (coef**2).sum()

    ours = fixed(loss).fit(X, y)
    least = optimize.minimize(risk, np.zeros(12)).fun
    assert risk(np.r_[ours.coef_.ravel(), ours.intercept_]) == pytest.approx(least)


def test_two_classes_share_one_linear_core_score():
    X, y = blobs(2)

    def risk(w):
        return core((2 * y - 1) * (X @ w[:3] + w[3])).mean() + ALPHA / 2 * w[:3] @ w[:3]

    ours, expected = fixed("linear_core").fit(X, y), optimize.minimize(risk, [0] * 4).x
    assert_allclose(np.r_[ours.coef_[0], ours.intercept_], expected, atol=1e-3)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(
    "loss",
    [
        lambda scores, y: cross_entropy(scores, y, reduction="none"),
        torch.nn.CrossEntropyLoss(reduction="none"),
        CompSumLoss(),
    ],
)
def test_a_callable_is_minimised(loss, n_classes):
    X, y = blobs(n_classes)
    # Two opposite vectors have half the penalty of their difference.
    ours = fixed(loss, ALPHA * (2 if n_classes == 2 else 1)).fit(X, y)
    peer = exact_logistic(len(y)).fit(X, y)
    assert_allclose(ours.coef_, peer.coef_, atol=1e-3)
    assert_allclose(ours.decision_function(X), peer.decision_function(X), atol=5e-3)


def test_class_weights_of_a_torch_loss_count_and_are_left_alone():
    X, y = blobs(3)
    weight = np.array([0.5, 0.5, 2])
    loss = torch.nn.CrossEntropyLoss(torch.tensor(weight).float(), reduction="none")
    peer = exact_logistic(len(y)).fit(X, y, weight[y])
    assert_allclose(fixed(loss).fit(X, y).coef_, peer.coef_, atol=1e-3)
    assert loss.weight.dtype == torch.float32


@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_margin_loss_of_the_user(n_classes):
    class Mine(MarginLoss):
        def __call__(self, margins):
            return torch.exp(-margins)

    X, y = blobs(n_classes)
    expected = fixed("exponential").fit(X, y).coef_
    assert_allclose(fixed(Mine()).fit(X, y).coef_, expected, atol=1e-3)


@pytest.mark.parametrize("loss", ["linear_core", "hinge", "gce"])
def test_the_searched_model_is_the_exact_fit_at_its_penalty(loss):
    X, y = blobs(3)
    searched = SurrogateClassifier(loss=loss, cv=3).fit(X, y)
    direct = SurrogateClassifier(LinearModel(alpha=searched.alpha_), loss=loss)
    assert_allclose(searched.coef_, direct.fit(X, y).coef_, atol=0.02)


def test_useless_features_get_a_stronger_penalty():
    X, y = blobs(3)
    noise = np.random.default_rng(0).normal(size=(len(y), 100))
    plain, padded = (SurrogateClassifier().fit(Z, y) for Z in (X, np.c_[X, noise]))
    assert padded.alpha_ > 5 * plain.alpha_


def test_classes_of_one_row_do_not_set_the_penalty():
    X, y = load_digits(return_X_y=True)
    labels = np.r_[10:16, y[6:400]]
    plain, rare = (
        SurrogateClassifier(loss="exponential", cv=3).fit(X[:400], each)
        for each in (y[:400], labels)
    )
    assert len(rare.classes_) == 16
    assert rare.score(X[400:], y[400:]) > plain.score(X[400:], y[400:]) - 0.02


def test_a_number_of_folds_stops_at_ample_rows(monkeypatch):
    X, y = blobs(3)
    folds = list(StratifiedKFold(5, shuffle=True, random_state=0).split(X, y))
    expected = [SurrogateClassifier(cv=cv).fit(X, y).coef_ for cv in (folds[:2], folds)]
    assert not np.array_equal(*expected)
    monkeypatch.setattr(surrogate, "_AMPLE_HELD_OUT", 60)
    assert_array_equal(SurrogateClassifier(cv=5).fit(X, y).coef_, expected[0])
    assert_array_equal(SurrogateClassifier(cv=folds).fit(X, y).coef_, expected[1])


@pytest.mark.parametrize("loss", ["sigmoid", "rho_margin", "gce"])
def test_bounded_losses_ignore_far_wrong_labels(loss):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 2))
    y = X[:, 0] > 0
    X_train = np.r_[X, rng.normal([-8, 2], 0.3, (30, 2))]
    y_train = np.r_[y, np.ones(30, dtype=bool)]
    assert LogisticRegression().fit(X_train, y_train).score(X, y) < 0.9
    assert SurrogateClassifier(loss=loss).fit(X_train, y_train).score(X, y) > 0.97


@pytest.mark.parametrize(
    ("loss", "error"),
    [
        (OneVsAllLoss(piecewise_linear=False), 0.083),
        (OneVsAllLoss(), 0),
        (OneVsAllLoss("hinge"), 0),
        (MaxLoss("hinge"), 0),
        ("linear_core", 0),
    ],
)
def test_only_plain_one_vs_all_fails_on_intervals(loss, error):
    X = np.linspace(-3, 3, 300)[:, None]
    y = np.digitize(X[:, 0], [-1, -0.5, 1])
    score = fixed(loss, alpha=0).fit(X, y).score(X, y)
    assert 1 - score == pytest.approx(error, abs=0.01 if error else 0)


@pytest.mark.parametrize("loss", ["linear_core", "sigmoid", "gce"])
def test_a_class_that_the_first_fold_never_saw_is_learnt(loss):
    X, y, folds = class_in_one_fold()
    classifier = SurrogateClassifier(loss=loss, cv=folds).fit(X, y)
    assert classifier.score(X[y == 3], y[y == 3]) == 1


def test_folds_that_hold_out_only_new_classes_are_refused():
    with pytest.raises(ValueError, match="sorted by class"):
        SurrogateClassifier(cv=KFold(3)).fit(*load_iris(return_X_y=True))


@pytest.mark.parametrize(("factor", "shift"), [(1e-4, 0), (1, -5), (1, 1000)])
def test_the_level_of_a_callable_does_not_set_the_penalty(factor, shift):
    def loss(scores, y):
        return factor * cross_entropy(scores, y, reduction="none") + shift

    loss.convex = True
    X, y = load_wine(return_X_y=True)
    assert SurrogateClassifier(loss=loss, cv=3).fit(X, y).score(X, y) > 0.98


def flipped(rate, n_classes, seed):
    """Return blobs in which a share of the labels, on one side, move to the next class."""
    X, y = make_blobs(400, 3, centers=n_classes, center_box=(-4, 4), random_state=seed)
    wrong = np.random.default_rng(seed).random(400) < 2 * rate * (
        X[:, 0] > X[:, 0].mean()
    )
    return X, np.where(wrong, (y + 1) % n_classes, y)


def test_auto_keeps_gce_unless_another_loss_is_clearly_better():
    fold, cases = (np.arange(200), np.arange(200, 400)), set()
    # Unscaled, since the scales would come from the held-out rows too.
    model = LinearModel(alpha=0.01, standardize=False)
    for seed in range(6):
        X, y = flipped(0.2, 2 + seed % 3, seed)
        fits = {
            name: SurrogateClassifier(model, loss=name, cv=[fold])
            for name in ("logistic", "linear_core", "gce")
        }
        hits = {
            name: fit.fit(X[:200], y[:200]).predict(X[200:]) == y[200:]
            for name, fit in fits.items()
        }
        best = max(hits, key=lambda name: hits[name].sum())
        lead = hits[best].sum() - hits["gce"].sum()
        is_clear = lead > np.sqrt((hits[best] != hits["gce"]).sum())
        auto = clone(fits["gce"]).set_params(loss="auto").fit(X, y)
        assert auto.loss_ == (best if is_clear else "gce")
        assert np.mean(auto.predict(X) == fits[auto.loss_].fit(X, y).predict(X)) > 0.99
        cases.add((lead > 0, is_clear))
    assert len(cases) == 3


@pytest.mark.parametrize("n_classes", [2, 3])
def test_auto_keeps_the_network_that_its_loss_gives_alone(n_classes):
    X, y = flipped(0.2, n_classes, 1)
    auto = SurrogateClassifier(MLPModel(8, cycle_epochs=3), loss="auto", cv=0.5).fit(
        X, y
    )
    named = clone(auto).set_params(loss=auto.loss_).fit(X, y)
    assert_array_equal(auto.decision_function(X), named.decision_function(X))


def test_auto_searches_the_penalty_and_has_no_probabilities():
    X, y = flipped(0.15, 2, 1)
    auto = SurrogateClassifier(loss="auto", cv=3).fit(X, y)
    named = SurrogateClassifier(loss=auto.loss_, cv=3).fit(X, y)
    assert auto.alpha_ == named.alpha_
    assert_array_equal(auto.coef_, named.coef_)
    separable = make_blobs(40, centers=[[-9], [9]], random_state=0)
    assert auto.fit(*separable).loss_ == "gce"  # It wins a tie.
    assert not hasattr(auto, "predict_proba")
