"""Regrets and gaps, against entropies, linear programming and worked values."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy.optimize import linprog
from scipy.special import expit, logit, rel_entr, softmax

from sklearn_metro.bounds import (
    conditional_regret,
    consistency_bound,
    minimizability_gap,
)
from sklearn_metro.losses import CompSumLoss, ConstrainedLoss, SumLoss

CONSTANTS = np.linspace(-3, 3, 6001)[:, None] * [1, 1]


def random_rows(n_classes, n_rows=10):
    rng = np.random.default_rng(0)
    truth = rng.dirichlet(np.ones(n_classes), size=n_rows)
    truth[0] = np.arange(n_classes) == 1
    return truth, rng.normal(size=truth.shape)


def test_the_regret_of_the_logistic_loss_is_a_divergence():
    truth, scores = np.linspace(0, 1, 11), np.linspace(3, -2, 11)
    expected = rel_entr(truth, expit(scores)) + rel_entr(1 - truth, expit(-scores))
    assert_allclose(conditional_regret("logistic", truth, scores), expected, atol=1e-9)
    truth, scores = random_rows(30)
    expected = rel_entr(truth, softmax(scores, axis=1)).sum(1)
    assert_allclose(conditional_regret(CompSumLoss(), truth, scores), expected)


@pytest.mark.parametrize("n_classes", [3, 6])
@pytest.mark.parametrize("name", ["logistic", "exponential", "gce", "mae"])
def test_the_search_finds_the_least_risk_of_a_comp_sum_loss(name, n_classes):
    loss, rows = CompSumLoss(name), random_rows(n_classes)
    found = conditional_regret(lambda scores, y: loss(scores, y), *rows)
    assert_allclose(found, conditional_regret(loss, *rows), atol=1e-6)


@pytest.mark.parametrize("limit", [None, 0.7])
@pytest.mark.parametrize("form", [SumLoss, ConstrainedLoss])
def test_the_search_follows_kinks_as_far_as_a_linear_program(form, limit):
    n = 5
    truth, _ = random_rows(n)
    true, wrong = np.nonzero(1 - np.eye(n))
    margins = (np.eye(n)[true] if form is SumLoss else 1 / n) - np.eye(n)[wrong]
    # One slack for each pair of a true and a wrong class is at least its hinge.
    least = [
        linprog(
            np.append(np.zeros(n), p[true]),
            A_ub=-np.hstack([margins, np.eye(len(true))]),
            b_ub=-np.ones(len(true)),
            bounds=[(limit and -limit, limit)] * n + [(0, None)] * len(true),
        ).fun
        for p in truth
    ]
    found = conditional_regret(form("hinge"), truth, 0 * truth, score_limit=limit)
    assert_allclose(found, n - 1 - np.array(least), atol=1e-6)


def test_ties_go_to_the_negative_or_the_first_class():
    assert conditional_regret("zero_one", [0.75], [0]) == 0.5
    assert conditional_regret("zero_one", [[0.25, 0.75]], [[1, 1]]) == 0.5


def test_the_worked_gaps_of_constant_scores():
    gap = minimizability_gap("logistic", [0.9, 0.2], CONSTANTS)
    assert gap == pytest.approx(0.275396, abs=1e-6)
    assert minimizability_gap("zero_one", [0.9, 0.2], CONSTANTS) == pytest.approx(0.3)
    allowed = consistency_bound("logistic").inverse_transform(gap)
    assert allowed == pytest.approx(0.705680, abs=1e-6)


def test_the_gap_vanishes_if_the_class_holds_the_best_scores():
    truth = np.array([0.9, 0.2])
    assert minimizability_gap("logistic", truth, [[0, 0], logit(truth)]) < 1e-12
    assert minimizability_gap("logistic", truth, [[1, -1]]) > 0.01
    assert minimizability_gap("logistic", truth, [[1, -1]], score_limit=1) < 1e-12


def test_weights_equal_repeated_inputs():
    (truth, scores), loss, repeats = random_rows(3, 3), SumLoss(), [2, 0, 3]
    hypotheses = np.array([scores, -scores])
    weighted = minimizability_gap(loss, truth, hypotheses, sample_weight=repeats)
    repeated = truth.repeat(repeats, 0), hypotheses.repeat(repeats, 1)
    assert weighted == pytest.approx(minimizability_gap(loss, *repeated))


@pytest.mark.parametrize(
    ("loss", "truth", "scores", "cause"),
    [
        ("hinge", [1.5], [0], "between 0 and 1"),
        ("hinge", [np.nan], [0], "between 0 and 1"),
        ("hinge", [], [], "must have the shape"),
        ("hinge", [0.5, 0.5], [0], "one score for each"),
        ("hinge", [0.5], [np.nan], "NaN or infinity"),
        ("hinge", [0.5], [2000], "beyond score_limit"),
        ("hinge", [[0.5, 0.5]], [[0, 0]], r"probabilities\[:, 1\]"),
        (torch.exp, [0.5], [999], "infinite at some"),
        (SumLoss(), [0.5], [0], "a score for each class"),
        (SumLoss(), [[0.5, 0.6]], [[0, 0]], "sum to 1"),
        (SumLoss(), [np.ones(11) / 11], [np.ones(11)], "up to 10 classes"),
    ],
)
def test_bad_input(loss, truth, scores, cause):
    with pytest.raises(ValueError, match=cause):
        conditional_regret(loss, truth, scores, score_limit=1000)
    with pytest.raises(ValueError, match=cause):
        minimizability_gap(loss, truth, [scores], score_limit=1000)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_output_of_a_module_can_be_passed_as_it_is(dtype):
    truth = torch.tensor([0.75, 0.25], dtype=dtype, requires_grad=True)
    scores = torch.ones(2, dtype=dtype, requires_grad=True)
    assert_allclose(conditional_regret("zero_one", truth, scores), [0, 0.5])
    assert minimizability_gap("zero_one", truth, scores[None]) == pytest.approx(0.25)
