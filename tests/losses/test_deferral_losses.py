"""The deferral losses, against worked values and their known minimisers."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy.special import expit, softmax

from sklearn_metro.losses import Hinge
from sklearn_metro.losses._comp_sum import COMP_SUM_LOSSES, CompSum
from tests.losses.by_row import (
    one_vs_all_deferral_loss,
    softmax_deferral_loss,
    two_stage_deferral_loss,
)

SINGLE_STAGE = [softmax_deferral_loss, one_vs_all_deferral_loss]


def minimiser(loss, n_scores):
    scores = torch.zeros(1, n_scores, dtype=torch.float64, requires_grad=True)
    solver = torch.optim.LBFGS([scores], max_iter=200, line_search_fn="strong_wolfe")

    def closure():
        solver.zero_grad()
        value = loss(scores).mean()
        value.backward()
        return value.detach()

    solver.step(closure)
    return scores.detach()


@pytest.mark.parametrize(
    ("loss", "value"),
    [
        ("logistic", 1.674451),
        ("exponential", 3.280760),
        ("gce", 1.160347),
        ("mae", 1.014503),
    ],
)
@pytest.mark.parametrize("shift", [0, 7])
def test_worked_values_whatever_is_added_to_a_row(loss, value, shift):
    scores, costs = torch.tensor([[2.0, 1, 0]]), torch.tensor([[0, 0.1, 1]])
    result = two_stage_deferral_loss(scores - shift, costs + shift, loss=loss)
    assert result.item() == pytest.approx(value, abs=1e-5)


@pytest.mark.parametrize(
    ("name", "power"), [("logistic", 1), ("exponential", 0.5), ("gce", 1 / 0.3)]
)
def test_the_minimiser_gives_the_weights_back(name, power):
    loss, weights = CompSum(name), torch.tensor([0.8, 0.6, 0.2], dtype=torch.float64)
    scores = minimiser(lambda scores: loss(scores, weights), 3)
    assert_allclose(
        scores.softmax(1)[0], weights**power / (weights**power).sum(), atol=1e-4
    )
    implied = (loss.sharpness * scores).softmax(1)
    assert_allclose(implied[0], [0.5, 0.375, 0.125], atol=1e-3)


@pytest.mark.parametrize("name", COMP_SUM_LOSSES)
def test_the_regret_bounds_of_the_guide_hold(name):
    generator = torch.Generator().manual_seed(0)
    weights = torch.rand(50_000, 3, generator=generator, dtype=torch.float64)
    scores = torch.randn(50_000, 3, generator=generator, dtype=torch.float64)
    loss, total = CompSum(name), weights.sum(1)
    excess = loss(scores, weights) - loss(
        weights.log() / (1 - loss.power or 1e-9), weights
    )
    factor = 3**0.7 if name == "gce" else 1
    bound = 3 * excess if name == "mae" else (2 * factor * total * excess).sqrt()
    regret = weights.amax(1) - weights.gather(1, scores.argmax(1, keepdim=True))[:, 0]
    assert 0.5 < (regret / bound).max() <= 1


@pytest.mark.parametrize("loss", COMP_SUM_LOSSES)
@pytest.mark.parametrize("size", [20.0, 1e4])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_extreme_scores(loss, size, dtype):
    scores = torch.tensor([[size, -size], [-size, size], [0, 1]], requires_grad=True)
    costs = torch.tensor([[1.05, 0]] * 3)
    values = two_stage_deferral_loss(scores.to(dtype), costs, loss=loss)
    assert values.isfinite().all()
    if dtype == torch.float32:
        (gradient,) = torch.autograd.grad(values.sum(), scores)
        assert gradient.isfinite().all()
        assert gradient.any()


def test_single_stage_minimisers_estimate_the_expert_accuracy():
    y = torch.tensor([0] * 7 + [1] * 3)
    correct = torch.tensor([[True, False]] * 4 + [[True, True]] * 5 + [[False, False]])
    chances = [0.7, 0.3, 0.9, 0.5]
    scores = minimiser(lambda s: softmax_deferral_loss(s.expand(10, 4), y, correct), 4)
    shares = softmax(scores[0].numpy())
    assert_allclose(shares / shares[:2].sum(), chances, atol=1e-3)
    scores = minimiser(
        lambda s: one_vs_all_deferral_loss(s.expand(10, 4), y, correct), 4
    )
    assert_allclose(expit(scores[0].numpy()), chances, atol=1e-3)


@pytest.mark.parametrize(
    ("costs", "options", "cause"),
    [
        ([[0.0, 1]], {}, "a column for each action"),
        ([[0, 1, np.nan]], {}, "expected cost"),
        ([[0.0, 1, 1]], {"loss": "hinge"}, "'logistic', 'exponential'"),
        ([[0.0, 1, 1]], {"loss": Hinge()}, "must be one of"),
    ],
)
def test_bad_two_stage_input(costs, options, cause):
    with pytest.raises(ValueError, match=cause):
        two_stage_deferral_loss(torch.zeros(1, 3), torch.tensor(costs), **options)


@pytest.mark.parametrize("loss", SINGLE_STAGE)
@pytest.mark.parametrize(
    ("y", "correct", "cause"),
    [([2], [[1]], "below 2"), ([0], [[2]], "between 0 and 1"), ([0], [1], "shapes")],
)
def test_bad_single_stage_input(loss, y, correct, cause):
    with pytest.raises(ValueError, match=cause):
        loss(torch.zeros(1, 3), torch.tensor(y), torch.tensor(correct))
