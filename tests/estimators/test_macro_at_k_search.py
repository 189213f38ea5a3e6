"""What Frank-Wolfe finds on given marginals."""

from itertools import combinations, product

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, sparse, special

from sklearn_metro import MacroAtKClassifier
from sklearn_metro.datasets import make_long_tail
from sklearn_metro.decoding import weighted_top_k
from sklearn_metro.metrics import LinearFractional, PropensityPrecision, at_k_score

_, LABELS, MARGINALS = make_long_tail(6000, n_labels=30, return_marginals=True)
P, Y, P_TEST, Y_TEST = MARGINALS[:2000], LABELS[:2000], MARGINALS[2000:], LABELS[2000:]
PRIORS = (Y.sum(0) + 0.5) / 2001
SLOPES = {"top_k": PRIORS**0, "-log(prior)": -np.log(PRIORS)} | {
    f"prior**{power}": PRIORS**power for power in (-0.25, -0.5, -1)
}
PAPER = {"counts": "empirical", "smoothing": 0}


def fit(marginals=P, labels=Y, k=3, **params):
    return MacroAtKClassifier("precomputed", k=k, **params).fit(marginals, labels)


def mixture_f1(classifier, marginals, labels):
    inclusion = classifier.predict_inclusion(marginals)
    hits = (inclusion * labels).sum(0)
    return np.mean(2 * hits / (inclusion + labels).sum(0))


def test_one_line_search_step_finds_the_worked_mixture():
    marginals, labels = np.tile([0.8, 0.2], (10, 1)), np.eye(2)[[0] * 8 + [1] * 2]
    classifier = fit(marginals, labels, 1, step="line_search", max_iter=1, **PAPER)
    assert_allclose(classifier.history_["score"], [4 / 9, 1 / 2])
    assert_allclose(classifier.mixture_weights_, [0.8, 0.2], atol=1e-3)
    assert classifier.score(marginals, labels) == pytest.approx(4 / 9)


@pytest.mark.parametrize("step", ["fixed", "line_search"])
@pytest.mark.parametrize("cut", [0, 0.1])
def test_the_history_is_that_of_the_mixture(step, cut):
    marginals = sparse.csr_array(P * (cut < P))
    classifier = fit(marginals, step=step, **PAPER)
    assert classifier.mixture_weights_.sum() == pytest.approx(1)
    assert classifier.history_["score"][-1] == pytest.approx(
        mixture_f1(classifier, marginals, Y)
    )
    assert classifier.held_out_score_ == pytest.approx(classifier.score(marginals, Y))


@pytest.mark.parametrize("metric", ["precision", "recall", "f1", "instance_recall"])
def test_zero_division_counts_in_the_held_out_score(metric):
    marginals, labels = P[:40].copy(), Y[:40].toarray()
    marginals[:, -1] = labels[:, -1] = labels[0] = 0
    classifier = fit(marginals, labels, metric=metric, zero_division=1.0)
    assert classifier.held_out_score_ == pytest.approx(
        classifier.score(marginals, labels)
    )


def test_fixed_steps_give_linear_weights():
    classifier = fit(max_iter=7, tol=0)
    assert classifier.n_iter_ == 7
    assert_allclose(classifier.mixture_weights_, 2 * np.arange(1, 8) / (7 * 8))


def test_line_search_never_descends_and_tol_stops_early():
    classifier = fit(step="line_search", max_iter=100)
    assert (np.diff(classifier.history_["objective"]) >= 0).all()
    assert 1 < classifier.n_iter_ < 100
    assert fit(tol=0.01).n_iter_ < fit(tol=1e-4).n_iter_


@pytest.mark.parametrize(
    ("metric", "closed_form"),
    [
        ("f1", lambda tp, r, p: (2 / (p + r), -2 * tp / (p + r) ** 2)),
        ("f2", lambda tp, r, p: (5 / (4 * p + r), -5 * tp / (4 * p + r) ** 2)),
        ("precision", lambda tp, r, p: (1 / r, -tp / r**2)),
        ("jaccard", lambda tp, r, p: np.array([p + r, -tp]) / (p + r - tp) ** 2),
    ],
)
def test_the_first_rule_is_the_closed_form_gradient(metric, closed_form):
    marginals, labels = P[:, :8], Y[:, :8].toarray()
    first = fit(marginals, labels, metric=metric, max_iter=1, **PAPER)
    slopes = SLOPES[max(first.baseline_scores_, key=first.baseline_scores_.get)][:8]
    predicted = weighted_top_k(marginals, 3, slopes=slopes)
    counts = (predicted * labels).sum(0), predicted.sum(0), labels.sum(0)
    expected = np.array(closed_form(*counts))
    found = [first.mixture_slopes_[0], first.mixture_offsets_[0]]
    assert_allclose(found, expected / np.abs(expected).max(), atol=1e-8)


def test_a_concave_metric_reaches_the_optimum_of_a_general_solver():
    kinds = np.array([[0.8, 0.3, 0.1], [0.5, 0.4, 0.2], [0.6, 0.1, 0.3]])
    marginals = kinds.repeat(10, 0)
    labels = np.tile(np.arange(10), 3)[:, None] < np.round(10 * marginals)
    solved = optimize.minimize(
        lambda h: -np.log1p(10 * (h.reshape(3, 3) * kinds).sum(0)).mean(),
        np.full(9, 1 / 3),
        bounds=[(0, 1)] * 9,
        constraints={"type": "eq", "fun": lambda h: h.reshape(3, 3).sum(1) - 1},
        tol=1e-12,
    )
    history = fit(
        marginals,
        labels,
        1,
        metric=lambda tp, fp, fn, tn: torch.log1p(tp),
        max_iter=100,
        tol=0,
        **PAPER,
    ).history_
    assert history["score"][-1] == pytest.approx(-solved.fun, abs=1e-3)
    assert (history["score"][:-1] + history["gap"][1:] >= -solved.fun - 1e-7).all()


@pytest.mark.parametrize("seed", range(5))
def test_a_linear_metric_equals_exhaustive_search(seed):
    rng = np.random.default_rng(seed)
    gains, marginals = rng.normal(size=4), rng.random((3, 4))

    def expected_value(h):
        cells = marginals * h, (1 - marginals) * h, marginals * (1 - h)
        return gains @ [*map(np.sum, cells), np.sum((1 - marginals) * (1 - h))]

    rows = [np.isin(range(4), pair) for pair in combinations(range(4), 2)]
    best = max(map(np.array, product(rows, repeat=3)), key=expected_value)
    classifier = fit(marginals, np.ones((3, 4)), 2, metric=LinearFractional(gains))
    assert_array_equal(classifier.predict(marginals), best)


@pytest.mark.parametrize(
    ("metric", "slopes", "offsets"),
    [
        ("instance_precision", None, None),
        ("instance_recall", None, None),
        ("recall", 1 / PRIORS, None),
        ("balanced_accuracy", 1 / PRIORS / (1 - PRIORS), -1 / (1 - PRIORS)),
        (
            "propensity_precision",
            1 / PropensityPrecision.from_labels(Y).propensities,
            None,
        ),
        ({"recall": 1, "instance_precision": 2}, 1 / PRIORS / 30 + 2 / 3, None),
    ],
)
def test_linear_metrics_take_their_closed_form(metric, slopes, offsets):
    classifier = fit(metric=metric)
    assert (classifier.rule_, classifier.n_iter_) == ("linear", 0)
    expected = weighted_top_k(P_TEST, 3, slopes=slopes, offsets=offsets)
    # The two smooth their priors a little differently.
    assert (classifier.predict(P_TEST).toarray() != expected).any(1).mean() < 0.002


def test_recall_as_a_function_is_found_by_the_search():
    found = fit(metric=lambda tp, fp, fn, tn: tp / (tp + fn), smoothing=1)
    assert found.score(P_TEST, Y_TEST) == pytest.approx(
        fit(metric="recall").score(P_TEST, Y_TEST), abs=0.01
    )


@pytest.mark.parametrize("metric", ["f1", "jaccard", "precision", "g_mean", "h_mean"])
def test_the_default_beats_top_k_on_new_rows(metric):
    score = fit(metric=metric).score(P_TEST, Y_TEST)
    assert score > 1.08 * at_k_score(Y_TEST, P_TEST, metric, k=3)


def test_few_tuning_rows_do_not_cost_the_labels_that_they_lack():
    rng = np.random.default_rng(0)
    marginals = special.expit(
        4 * rng.normal(size=(3000, 300)) - 5 - 1.3 * np.log(np.arange(1, 301))
    )
    labels = rng.random(marginals.shape) < marginals
    assert (~labels[:100].any(0)).sum() > 100
    classifier = fit(marginals[:100], labels[:100])
    assert classifier.baseline_scores_["top_k"] == pytest.approx(
        at_k_score(labels[:100], marginals[:100], k=3)
    )
    top_k = at_k_score(labels[100:], marginals[100:], k=3)
    assert classifier.score(marginals[100:], labels[100:]) > 0.9 * top_k


def test_coverage_reaches_labels_that_top_k_never_shows():
    score = fit(P[:500], Y[:500], 1, metric="coverage").score(
        P_TEST[:500], Y_TEST[:500]
    )
    assert score > at_k_score(Y_TEST[:500], P_TEST[:500], "coverage", k=1) + 0.1


def test_a_mixture_lies_between_its_parts():
    mixtures = [{"f1": w, "instance_precision": 1 - w} for w in (0, 0.6, 1)]
    predictions = [fit(metric=metric).predict(P_TEST) for metric in mixtures]
    for metric, sign in (("f1", 1), ("instance_precision", -1)):
        scores = [at_k_score(Y_TEST, p, metric, k=3) for p in predictions]
        assert (sign * np.diff(scores) > 0).all()


def test_calibrated_counts_mend_marginals_that_are_too_low():
    distorted = MARGINALS * np.where(np.arange(30) % 2, 0.2, 1)
    scores = {
        counts: fit(distorted[:2000], counts=counts).score(distorted[2000:], Y_TEST)
        for counts in ("calibrated", "expected")
    }
    assert scores["calibrated"] > scores["expected"] + 0.005


def test_a_baseline_is_kept_where_the_search_is_misled():
    squashed = 0.5 + P / 100
    classifier = fit(squashed, counts="expected")
    assert classifier.rule_ in classifier.baseline_scores_
    for slopes in SLOPES.values():
        rival = at_k_score(Y, weighted_top_k(squashed, 3, slopes=slopes), k=3)
        assert classifier.score(squashed, Y) >= rival - 1e-12


@pytest.mark.parametrize(
    ("metric", "cause"),
    [
        (lambda tp, fp, fn, tn: (tp > 0).double(), "no gradient"),
        (lambda tp, fp, fn, tn: (-tp).sqrt(), "NaN or infinite"),
        (lambda tp, fp, fn, tn: 0.5, "returns a tensor"),
        (lambda tp, fp, fn, tn: np.sqrt(tp), "torch operations"),
        (lambda y_true, y_pred: 0.5, "takes the tensors"),
    ],
)
def test_a_function_that_cannot_be_climbed_is_refused(metric, cause):
    with pytest.raises(ValueError, match=cause):
        fit(metric=metric)
