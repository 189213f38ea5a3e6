"""The forms in which solvers see a multi-class loss agree with the loss itself."""

import pytest
import torch
from torch.testing import assert_close

from sklearn_metro.losses import (
    CompSumLoss,
    ConstrainedLoss,
    LinearCore,
    MaxLoss,
    OneVsAllLoss,
    SumLoss,
)
from sklearn_metro.losses._rounded import rounded
from sklearn_metro.losses._surrogate import of_one_hot

Y = torch.arange(40) % 4
WEIGHT = torch.linspace(0, 2, 40)


def value_and_gradient(loss, targets, scale):
    scores = scale * torch.randn(40, 4, generator=torch.Generator().manual_seed(0))
    values = loss(scores.requires_grad_(), targets)
    return values.detach(), torch.autograd.grad(values @ WEIGHT, scores)[0]


@pytest.mark.parametrize("scale", [0, 2, 1e4])
@pytest.mark.parametrize(
    "loss",
    [
        CompSumLoss(),
        SumLoss("linear_core"),
        SumLoss(LinearCore("exponential", 0.5)),
        SumLoss("sigmoid"),
        SumLoss("hinge"),
    ],
)
def test_closed_forms_equal_autograd(loss, scale):
    assert_close(
        value_and_gradient(of_one_hot(loss), torch.eye(4)[Y], scale),
        value_and_gradient(loss, Y, scale),
        atol=1e-5,
        rtol=1e-5,
    )


@pytest.mark.parametrize(
    "loss",
    [
        SumLoss("hinge"),
        ConstrainedLoss("rho_margin"),
        MaxLoss("logistic"),
        MaxLoss("hinge"),
        OneVsAllLoss("hinge"),
        OneVsAllLoss("hinge", piecewise_linear=False),
    ],
)
def test_rounded_losses_tend_to_the_loss_and_stay_finite(loss):
    exact = value_and_gradient(loss, Y, 1)[0]
    for width in (1, 0.1, 0.001):
        smooth = rounded(loss, width)
        assert smooth is not loss
        assert (value_and_gradient(smooth, Y, 1)[0] - exact).abs().max() < 5 * width
        for scale in (0, 1e4):
            assert value_and_gradient(smooth, Y, scale)[1].isfinite().all()


@pytest.mark.parametrize(
    "loss",
    [
        CompSumLoss("mae"),
        SumLoss("hinge"),
        ConstrainedLoss(),
        MaxLoss(),
        OneVsAllLoss(),
        OneVsAllLoss("hinge", piecewise_linear=False),
    ],
)
def test_a_loss_knows_whether_it_ignores_shifts(loss):
    for form in (of_one_hot(loss), of_one_hot(loss)._smoothed(0.1)):
        gradient = value_and_gradient(form, torch.eye(4)[Y], 1)[1]
        assert form._ignores_shifts == (gradient.sum(1).abs().max() < 1e-4)


def test_a_smooth_loss_is_not_rounded():
    for loss in (SumLoss("linear_core"), CompSumLoss("gce")):
        assert rounded(loss, 1) is loss
