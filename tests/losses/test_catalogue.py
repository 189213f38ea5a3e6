"""One battery for every margin and multi-class loss, as a function of scores and y."""

import pickle

import numpy as np
import pytest
import torch
from torch.nn.functional import cross_entropy, multi_margin_loss
from torch.testing import assert_close

from sklearn_metro.losses import (
    CompSumLoss,
    ConstrainedLoss,
    LinearCore,
    Logistic,
    MarginLoss,
    MaxLoss,
    OneVsAllLoss,
    PolynomialHinge,
    SumLoss,
    cost_sensitive_loss,
)
from tests.losses.catalogue import LINEAR_CORES, MARGIN_LOSSES, MULTICLASS_LOSSES

every_loss = pytest.mark.parametrize(
    "loss", MARGIN_LOSSES + MULTICLASS_LOSSES, ids=repr
)
every_multiclass = pytest.mark.parametrize("loss", MULTICLASS_LOSSES, ids=repr)


def batch(loss=None, n_rows=12):
    n_classes = 2 if isinstance(loss, MarginLoss) else 4
    generator = torch.Generator().manual_seed(0)
    scores = 2 * torch.randn(
        n_rows, n_classes, generator=generator, dtype=torch.float64
    )
    return scores, torch.arange(n_rows) % n_classes


def by_row(loss, scores, y):
    if isinstance(loss, MarginLoss):
        return cost_sensitive_loss(scores, y, loss=loss, reduction="none")
    return loss(scores, y)


def gradient(loss, scores, y, weights=1):
    scores = scores.clone().requires_grad_()
    return torch.autograd.grad((weights * by_row(loss, scores, y)).sum(), scores)[0]


@pytest.mark.parametrize(
    ("loss", "below"),
    list(zip(LINEAR_CORES, [5.386294, 6.253856, 5, 9.389056], strict=True)),
)
def test_worked_linear_core_values(loss, below):
    rest = {
        "logistic": [3.386294, 2.386294, 1.386294, 0.253856],
        "exponential": [3, 2, 1, 0.135335],
    }[loss.tail]
    assert_close(loss(torch.tensor([-3.0, -1, 0, 1, 3])), torch.tensor([below, *rest]))


@pytest.mark.parametrize("tail", ["logistic", "exponential"])
@pytest.mark.parametrize("symmetric", [False, True])
@pytest.mark.parametrize("tau", [0, 0.5, 3])
def test_the_core_has_a_slope_of_minus_one_up_to_its_joints(tail, symmetric, tau):
    loss = LinearCore(tail, tau, symmetric)
    margins = torch.tensor([-tau, 0.0, tau], requires_grad=True)
    assert torch.autograd.grad(loss(margins).sum(), margins)[0].tolist() == [-1] * 3
    assert loss._value_and_slope(margins.detach())[1].tolist() == [-1] * 3


def test_limiting_cases_are_other_losses():
    margins = torch.linspace(-4, 4, 17)
    assert_close(LinearCore(tau=0, symmetric=True)(margins), 2 * Logistic()(margins))
    assert_close(PolynomialHinge(3)(margins), (1 - margins).clamp(min=0) ** 3)


# The scores are (2, 0.5, -1): centred (1.5, 0, -1.5), and as leads (1.5, -1.5, -3).
@pytest.mark.parametrize(
    ("loss", "y", "value"),
    [
        (SumLoss("linear_core"), 0, 1.202010),
        (SumLoss(LinearCore("exponential")), 0, 0.741866),
        (SumLoss("hinge"), 2, 4 + 2.5),
        (MaxLoss("hinge"), 2, 4),
        (MaxLoss("exponential"), 0, np.exp(-1.5)),
        (ConstrainedLoss("hinge"), 2, 2.5 + 1),
        (OneVsAllLoss("hinge"), 2, 2.5 + 0 + 4),
        (OneVsAllLoss("exponential"), 0, 2 * np.exp(-1.5) + np.exp(-3)),
        (OneVsAllLoss("hinge", piecewise_linear=False), 2, 3 + 1.5 + 2),
        (CompSumLoss("logistic"), 0, -np.log(0.785597)),
        (CompSumLoss("exponential"), 0, 1 / 0.785597 - 1),
        (CompSumLoss("gce", q=0.5), 0, 2 * (1 - 0.785597**0.5)),
        (CompSumLoss("mae"), 0, 1 - 0.785597),
    ],
)
def test_worked_multiclass_values(loss, y, value):
    found = loss(torch.tensor([[2, 0.5, -1]]), torch.tensor([y]))
    assert found.item() == pytest.approx(value, abs=1e-5)


def test_equal_to_the_losses_of_torch():
    scores, y = batch()
    assert_close(CompSumLoss()(scores, y), cross_entropy(scores, y, reduction="none"))
    hinges = multi_margin_loss(scores, y, reduction="none")
    assert_close(SumLoss("hinge")(scores, y), 4 * hinges)


def test_only_the_piecewise_linear_one_vs_all_loss_vanishes_on_separable_classes():
    y = torch.tensor([0, 1, 2])
    features = torch.tensor([[-1.0, 1], [0, 1], [1, 1]])
    separating = torch.tensor([[-2.0, 0, 2], [-1, 0, -1]])
    assert OneVsAllLoss("hinge")(features @ separating, y).sum() == 0
    # No line is high in the middle and low at both ends, so plain hinges sum to 2 or more.
    weights = 3 * torch.randn(1000, 2, 3, generator=torch.Generator().manual_seed(0))
    weights[0] = separating
    plain = OneVsAllLoss("hinge", piecewise_linear=False)
    assert plain(features @ weights, y.expand(1000, 3)).sum(1).min() >= 2


@every_loss
def test_gradients(loss):
    scores, y = batch(loss, n_rows=6)
    assert torch.autograd.gradcheck(
        lambda s: by_row(loss, s, y), scores.requires_grad_()
    )


@every_loss
@pytest.mark.parametrize("size", [0, 20, 1e4])
def test_tied_and_extreme_scores(loss, size):
    scores, y = batch(loss)
    for dtype in (torch.float32, torch.bfloat16):
        extreme = (size * scores.sign()).to(dtype)
        values, slopes = by_row(loss, extreme, y), gradient(loss, extreme, y)
        assert values.isfinite().all()
        assert (values >= 0).all()
        assert slopes.square().isfinite().all()
        assert slopes.any() or not loss.convex


@every_loss
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_low_precision_costs_no_more_than_rounding_the_scores(loss, dtype):
    scores, y = batch(loss)
    # These are exact in every type, and so are their differences.
    scores = (8 * scores).round() / 8
    assert_close(by_row(loss, scores.to(dtype), y), by_row(loss, scores, y).float())


@every_loss
def test_weights_equal_repeated_rows(loss):
    scores, y = batch(loss)
    repeats = torch.arange(len(y)) % 3
    rows = torch.arange(len(y)).repeat_interleave(repeats)
    repeated = by_row(loss, scores[rows], y[rows])
    assert_close(by_row(loss, scores, y) @ repeats.double(), repeated.sum())
    summed = torch.zeros_like(scores).index_add(
        0, rows, gradient(loss, scores[rows], y[rows])
    )
    assert_close(gradient(loss, scores, y, repeats), summed)


@every_loss
def test_convex_is_true_exactly_for_the_convex_losses(loss):
    scores, y = batch(loss, n_rows=4000)
    others = scores.flip(0)
    chord = (by_row(loss, scores, y) + by_row(loss, others, y)) / 2
    assert loss.convex == bool(
        (by_row(loss, (scores + others) / 2, y) <= chord + 1e-9).all()
    )


@every_loss
def test_pickling(loss):
    assert pickle.loads(pickle.dumps(loss)) == loss


@every_multiclass
def test_leading_axes_and_the_order_of_the_classes_do_not_matter(loss):
    scores, y = batch()
    values = loss(scores, y)
    assert_close(loss(scores.view(3, 4, 4), y.view(3, 4)), values.view(3, 4))
    assert_close(loss(scores.flip(1), 3 - y), values)


@pytest.mark.parametrize(
    ("shape", "y", "cause"),
    [
        ((2, 3), [0, 3], "from 0 to 2"),
        ((2, 3), [-1, 1], "from 0 to 2"),
        ((2, 3), [0.5, 1], "from 0 to 2"),
        ((2, 3), [[0], [1]], "must be"),
        ((2, 3), [0], "must be"),
        ((2, 1), [0, 0], "2 classes or more"),
    ],
)
def test_bad_labels(shape, y, cause):
    with pytest.raises(ValueError, match=cause):
        SumLoss()(torch.zeros(shape), torch.tensor(y))


@pytest.mark.parametrize(
    ("Loss", "options", "cause"),
    [
        (LinearCore, {"tail": "hinge"}, "'logistic', 'exponential'"),
        (LinearCore, {"tau": -1}, "tau must be"),
        (LinearCore, {"tau": np.nan}, "tau must be"),
        (LinearCore, {"symmetric": "no"}, "boolean"),
        (PolynomialHinge, {"degree": 0.5}, "1 or more"),
        (SumLoss, {"loss": "mse"}, "'linear_core'"),
        (OneVsAllLoss, {"piecewise_linear": "no"}, "boolean"),
        (CompSumLoss, {"loss": "hinge"}, "'mae'"),
        (CompSumLoss, {"q": 2}, "at most 1"),
    ],
)
def test_bad_parameters(Loss, options, cause):
    with pytest.raises(ValueError, match=cause):
        Loss(**options)


def test_a_subclass_with_its_own_formula_inherits_no_closed_form():
    class Steep(Logistic):
        def __call__(self, margins):
            return super().__call__(4 * margins)

    assert Steep()._value_and_slope(torch.zeros(1))[1] == -2
