"""The ball, and the smooth adversarial losses."""

import math

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from torch import nn
from torch.nn.functional import cross_entropy

from sklearn_metro.losses import Ball, SmoothAdversarialLoss, SumLoss

every_norm = pytest.mark.parametrize("norm", [1, 2, "inf"])
ROW, CLASS = torch.tensor([[2.0, 0.5]]), torch.tensor([0])


@pytest.fixture(autouse=True)
def seeded():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        yield


def three_classes():
    module = nn.Linear(2, 3, bias=False)
    module.weight.data = torch.tensor([[1.0, 0], [0, 1], [-1, -1]])
    return module


def largest_change(module, X, y, ball, **settings):
    with_it, without = (
        SmoothAdversarialLoss(nu=nu, **settings)(module, X, y, ball) for nu in (1, 0)
    )
    return (with_it - without).detach()


@pytest.mark.parametrize(
    ("norm", "expected"),
    # The margins move by (u - v, 2 u + v). For the norm 2 this is half the largest
    # singular value; the other maxima are at corners.
    [(2, 1.151388), ("inf", 1.5), (1, math.sqrt(5) / 2)],
)
def test_the_ascent_approaches_the_largest_change_from_below(norm, expected):
    X, y = ROW.repeat(50, 1), CLASS.repeat(50)
    changes = largest_change(three_classes(), X, y, Ball(0.5, norm), n_steps=20)
    assert changes.max() == pytest.approx(expected, abs=1e-3)
    assert changes.max() <= expected + 1e-5
    assert changes.median() > 0.95 * expected


def test_the_default_weight_falls_with_the_number_of_margins():
    module, ball = three_classes(), Ball(0.5, 2)
    X, y = ROW.repeat(50, 1), CLASS.repeat(50)
    loss = SmoothAdversarialLoss(n_steps=20)(module, X, y, ball)
    added = loss.max() - cross_entropy(module(ROW), CLASS)
    assert added.item() == pytest.approx(0.3 / math.sqrt(2) * 1.151388, rel=0.01)


def test_without_a_radius_it_is_the_clean_loss():
    module = three_classes()
    loss = SmoothAdversarialLoss()(module, ROW, CLASS, Ball(0))
    assert loss.item() == pytest.approx(cross_entropy(module(ROW), CLASS).item())
    summed = SmoothAdversarialLoss(SumLoss("exponential"))(module, ROW, CLASS, Ball(0))
    assert summed.item() == pytest.approx(math.exp(-1.5) + math.exp(-4.5))


def test_the_gradient_goes_through_both_rows():
    module = nn.Linear(2, 1)
    module.weight.data = torch.tensor([[2.0, -1.0]])
    with_it, without = (
        SmoothAdversarialLoss(nu=nu)(module, ROW, CLASS, Ball(0.5)) for nu in (1, 0)
    )
    (with_it - without).sum().backward()
    # The change is half the l1 norm of the weights.
    assert_allclose(module.weight.grad, [[0.5, -0.5]], atol=1e-6)
    assert module.bias.grad.item() == pytest.approx(0, abs=1e-6)


def test_the_search_leaves_batch_statistics_and_modes_alone():
    module = nn.Sequential(nn.Linear(2, 4), nn.BatchNorm1d(4), nn.Dropout())
    module[2].eval()
    SmoothAdversarialLoss()(module, torch.randn(8, 2), torch.arange(8) % 4, Ball(0.1))
    assert module[1].num_batches_tracked == 2  # The clean batch and the changed one.
    assert [part.training for part in module] == [True, True, False]
    assert module[0].weight.grad is None


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@every_norm
def test_a_constant_module_has_finite_gradients(dtype, norm):
    module = nn.Linear(2, 3, dtype=dtype)
    module.weight.data.zero_()
    loss = SmoothAdversarialLoss()(module, ROW.to(dtype), CLASS, Ball(0.5, norm))
    loss.sum().backward()
    assert module.weight.grad.isfinite().all()


@every_norm
def test_the_ascent_keeps_to_budgets_and_limits(norm):
    X, budgets = torch.rand(200, 2, 3), torch.tensor([1, 0, 2.0])
    X[0] = 1.5  # Beyond the limits already.
    ball, slopes = Ball(0.4, norm, budgets, (0, 1)), torch.randn_like(X)
    change = ball._ascend(
        X, lambda c: (c * slopes).sum((1, 2)), [0.5] * 5, random_start=True
    )
    assert not change[..., 1].any()
    assert (change[0] <= 0).all()
    assert ((X + change)[1:] - 0.5).abs().max() <= 0.5 + 1e-6
    sizes = (change / budgets)[..., ::2].flatten(1).norm(float(norm), dim=1)
    assert sizes.max() == pytest.approx(0.4, abs=1e-6)


@pytest.mark.parametrize("norm", [1, 2])
def test_the_projection_is_the_nearest_point(norm):
    rng = np.random.default_rng(0)
    points, low, high = rng.normal(size=(8, 5)), -rng.random((8, 5)), rng.random((8, 5))
    projected = Ball(1, norm)._project(*map(torch.tensor, (points, low, high)))
    for point, *ends, ours in zip(points, low, high, projected, strict=True):
        # The nearest point has the same signs, so the constraint is smooth.
        best = minimize(
            lambda size, point=point: np.square(size - abs(point)).sum(),
            np.zeros(5),
            bounds=[(0, room) for room in np.where(point > 0, ends[1], -ends[0])],
            constraints={"type": "ineq", "fun": lambda size: 1 - (size**norm).sum()},
            tol=1e-12,
        )
        assert_allclose(ours, np.sign(point) * best.x, atol=1e-5)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: Ball(-1), "epsilon must"),
        (lambda: Ball(math.nan), "epsilon must"),
        (lambda: Ball(1, 3), "norm must"),
        (lambda: Ball(1, feature_budgets=[-1]), "0 or more"),
        (lambda: Ball(1, feature_budgets=["a"]), "numbers only"),
        (lambda: Ball(1, feature_limits=1), "a pair"),
        (lambda: Ball(1, feature_limits=(1, 0)), "low <= high"),
        (lambda: Ball(1, feature_limits=([0, 0], [1, 1, 1])), "do not match"),
        (lambda: SmoothAdversarialLoss(nu=-1), "nu must"),
        (lambda: SmoothAdversarialLoss(n_steps=0), "n_steps must"),
        (lambda: SmoothAdversarialLoss("logistic"), "MulticlassLoss"),
    ],
)
def test_bad_settings(make, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        make()


@pytest.mark.parametrize(
    ("y", "cause"),
    [([[0]], "one class index"), ([3], "from 0 to 2"), ([-1], "from 0 to 2")],
)
def test_bad_classes(y, cause):
    with pytest.raises(ValueError, match=cause):
        SmoothAdversarialLoss()(three_classes(), ROW, torch.tensor(y), Ball(0.1))
