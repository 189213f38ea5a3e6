"""The bounds on expected costs, against the library's own surrogates."""

from itertools import product

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from sklearn_metro import TwoStageDeferral
from sklearn_metro.bounds import (
    consistency_bound,
    cost_sensitive_bound,
    deferral_bound,
    label_set_bound,
)
from sklearn_metro.losses import OneVsAllLoss, cost_sensitive_loss, label_set_loss
from sklearn_metro.losses._names import _BY_NAME
from sklearn_metro.metrics import FBeta
from sklearn_metro.models import LinearModel
from tests.losses.by_row import (
    one_vs_all_deferral_loss,
    softmax_deferral_loss,
    two_stage_deferral_loss,
)

COSTS = (-0.8, 0.6, 0.6, 0)  # F1 at the level 0.6.


def regrets_on_a_grid(loss, costs, form, limit):
    """Return both regrets, for probabilities in the rows and scores in the columns."""
    scores = torch.arange(-400, 401, dtype=torch.float64) * (limit or 16) / 400
    chance = torch.linspace(0, 1, 41, dtype=torch.float64)[:, None]
    on_negative, on_positive = (
        cost_sensitive_loss(
            scores,
            torch.full((801,), y),
            loss=loss,
            costs=costs,
            form=form,
            reduction="none",
        )
        for y in (0, 1)
    )
    risk = chance * on_positive + (1 - chance) * on_negative
    tp, fp, fn, tn = costs
    cost = torch.where(scores > 0, fp + chance * (tp - fp), tn + chance * (fn - tn))
    return [(r - r.amin(1, keepdim=True)).numpy() for r in (cost, risk)]


@pytest.mark.parametrize("limit", [None, 0.5])
@pytest.mark.parametrize("form", ["reduced", "literal"])
@pytest.mark.parametrize("loss", _BY_NAME)
def test_the_cost_sensitive_bound_holds_and_is_nearly_reached(loss, form, limit):
    regrets, surrogate = regrets_on_a_grid(loss, COSTS, form, limit)
    bound = cost_sensitive_bound(loss, costs=COSTS, form=form, score_limit=limit)
    least = bound.transform(regrets)
    # The grid misses the best score by a little.
    assert (least <= surrogate + 1e-3).all()
    assert (least > 0.8 * surrogate)[regrets > 0.1].any()
    assert bound.growth_rate == consistency_bound(loss).growth_rate


@pytest.mark.parametrize(("form", "top"), [("reduced", 1.4), ("literal", 1.6)])
def test_it_is_at_least_as_sharp_as_the_published_bounds(form, top):
    excess = np.linspace(0, 1, 20)
    for loss, published in {
        "logistic": 2 * np.sqrt(top * excess),
        "exponential": 2 * np.sqrt(top * excess),
        "quadratic": np.sqrt(2 * top * excess),
        "hinge": excess,
    }.items():
        bound = cost_sensitive_bound(loss, costs=COSTS, form=form)
        assert (bound.inverse_transform(excess) <= published + 1e-12).all()


@pytest.mark.parametrize("loss", ["logistic", "linear_core"])
def test_the_bound_holds_for_the_mean_over_labels_with_their_own_levels(loss):
    costs = [FBeta(2).costs(level) for level in (0.1, 0.5, 0.9)]
    rng = np.random.default_rng(0)
    # Scores near 0 are the hard ones.
    picks = [(rng.integers(41, size=5000), rng.integers(398, 403, 5000)) for _ in costs]
    regrets, surrogate = np.mean(
        [
            [table[pick] for table in regrets_on_a_grid(loss, cells, "reduced", None)]
            for cells, pick in zip(costs, picks, strict=True)
        ],
        axis=0,
    )
    ratios = regrets / cost_sensitive_bound(loss, costs=costs).inverse_transform(
        surrogate
    )
    assert 0.9 < ratios.max() <= 1.001


@pytest.mark.slow
@pytest.mark.parametrize("n_labels", [1, 3])
def test_the_bound_of_the_loss_over_label_sets(n_labels):
    rng = np.random.default_rng(0)
    sets = np.array(list(product([0, 1], repeat=n_labels)))
    gains, ratios = np.where(sets, 1.4, -0.6), []
    bound = label_set_bound(n_labels, costs=COSTS)
    for chances in rng.dirichlet(np.full(len(sets), 0.1), size=100):

        def risk(scores, chances=chances):
            rows, y, weights = map(torch.tensor, (scores + 0 * sets, sets, chances))
            return float(label_set_loss(rows, y, costs=COSTS, sample_weight=weights))

        gain, total = chances @ gains, chances @ np.abs(gains).sum(1)
        best = np.arctanh(gain / total * (1 - 1e-12))
        scores = 0.01 * rng.normal(size=n_labels)
        regret = np.mean(np.abs(gain) * (gain * scores < 0))
        ratios.append(regret / bound.inverse_transform(risk(scores) - risk(best)))
    assert 0.9 < max(ratios) <= 1


def regret_of_highest_score(rewards, scores):
    return (
        rewards.amax(1) - rewards.gather(1, scores.argmax(1, keepdim=True))[:, 0]
    ).numpy()


@pytest.mark.parametrize(
    ("loss", "power"),
    [("logistic", 1), ("exponential", 0.5), ("gce", 1 / 0.3), ("mae", 1e9)],
)
def test_the_deferral_bound_holds_on_random_distributions(loss, power):
    # Each distribution has two inputs, and each input two equally likely rows of costs.
    rng = np.random.default_rng(0)
    costs = torch.tensor(3 * rng.random((2, 200, 3)))
    rewards = (costs.amax(-1, keepdim=True) - costs).mean(0) + 1e-12
    scores = torch.tensor(0.1 * rng.normal(size=(200, 3)))
    risk, least = (
        sum(two_stage_deferral_loss(s, rows, loss=loss) for rows in costs) / 2
        for s in (scores, power * rewards.log())
    )
    regrets = regret_of_highest_score(rewards, scores)
    table = np.column_stack([regrets, risk - least, rewards.sum(1)]).reshape(-1, 2, 3)
    ratios = [
        deferral_bound(loss, n_actions=3, total_reward=total).transform(regret) / excess
        for regret, excess, total in table.mean(1)
    ]
    assert 0.3 < max(ratios) <= 1


@pytest.mark.parametrize("loss", [softmax_deferral_loss, one_vs_all_deferral_loss])
def test_the_bounds_of_the_single_stage_losses(loss):
    rng = np.random.default_rng(0)
    chances = torch.tensor(rng.dirichlet([1, 1], size=5000))
    accuracy = torch.tensor(rng.random((5000, 1)))
    rewards = torch.cat([chances, accuracy], dim=1)
    if loss is softmax_deferral_loss:
        bound, best = deferral_bound(n_actions=3, total_reward=2), rewards.log()
    else:
        bound = consistency_bound(OneVsAllLoss(piecewise_linear=False), n_classes=3)
        best = rewards.logit()
    scores = best + torch.tensor(rng.normal(size=(5000, 3)))
    risk, least = (
        sum(chances[:, y] * loss(s, torch.full((5000,), y), accuracy) for y in (0, 1))
        for s in (scores, best)
    )
    allowed = bound.inverse_transform(risk - least)
    assert 0.8 < (regret_of_highest_score(rewards, scores) / allowed).max() <= 1


def test_constant_cost_deferral_reaches_zero_loss_on_a_realizable_problem():
    def rows(seed):
        rng = np.random.default_rng(seed)
        y = rng.choice(4, size=400)
        return (np.array([-3, -1, 0, 2])[y] + rng.uniform(0, 0.6, 400))[:, None], y

    system = TwoStageDeferral(LinearModel(alpha=1e-6), abstain_cost=0.05).fit(*rows(0))
    assert system.score(*rows(1)) == 1
    # Without a perfect first stage, the same settings do defer.
    X, y = rows(0)
    assert system.fit(X, np.where(y == 0, np.arange(400) % 2, y)).route(X).any()


def test_costs_of_one_give_the_plain_bound():
    regrets = np.linspace(0, 1, 5)
    expected = consistency_bound("gce").transform(regrets)
    assert_allclose(cost_sensitive_bound("gce").transform(regrets), expected)


@pytest.mark.parametrize(
    ("function", "options", "cause"),
    [
        (cost_sensitive_bound, {"costs": (1, 0, 0, 1)}, "reward"),
        (cost_sensitive_bound, {"costs": (0, 1)}, "TP, FP, FN and TN"),
        (cost_sensitive_bound, {"costs": np.ones((0, 4))}, "n_labels, 4"),
        (cost_sensitive_bound, {"form": "paper"}, "'reduced'"),
        (label_set_bound, {"n_labels": 0}, "1 or more"),
        (deferral_bound, {"n_actions": 1, "total_reward": 1}, "n_actions"),
        (deferral_bound, {"n_actions": 2, "total_reward": 0}, "above 0"),
        (deferral_bound, {"loss": "hinge", "n_actions": 2, "total_reward": 1}, "'mae'"),
    ],
)
def test_bad_input(function, options, cause):
    with pytest.raises(ValueError, match=cause):
        function(**options)
