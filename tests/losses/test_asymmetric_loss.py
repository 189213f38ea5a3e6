import math

import pytest
import torch
from torch.nn.functional import binary_cross_entropy_with_logits
from torch.testing import assert_close

from sklearn_metro.losses import asymmetric_loss
from tests.losses.test_multilabel_losses import random_batch


@pytest.mark.parametrize(
    ("exponent", "probability_margin"), [(4, 0.05), (0.5, 0.3), (2, 0)]
)
def test_values_and_slopes_are_those_of_the_formula(exponent, probability_margin):
    def by_hand(score, is_on):
        p = 1 / (1 + math.exp(-score))
        q = max(p - probability_margin, 0)
        return -math.log(p) if is_on else -(q**exponent) * math.log(1 - q)

    def loss(scores):
        options = {
            "exponent": exponent,
            "probability_margin": probability_margin,
            "reduction": "none",
        }
        return asymmetric_loss(scores, y, **options)

    scores, y = random_batch(6, 4)
    scores = 3 * scores
    rows = zip(scores.tolist(), y.tolist(), strict=True)
    expected = [sum(map(by_hand, *row)) / 4 for row in rows]
    assert loss(scores).tolist() == pytest.approx(expected)
    assert torch.autograd.gradcheck(loss, scores)


def test_it_extends_cross_entropy_with_soft_targets_and_a_mask():
    scores, known = random_batch(30, 4)
    scores, y = 100 * scores, scores.detach().flip(0).sigmoid()
    given = scores.where(known, torch.nan), y.where(known, torch.nan)
    assert_close(
        asymmetric_loss(*given, exponent=0, probability_margin=0, mask=known),
        binary_cross_entropy_with_logits(scores, y, known.double()),
    )


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
@pytest.mark.parametrize("options", [{}, {"probability_margin": 0}, {"exponent": 0.01}])
def test_extreme_scores_have_finite_slopes(dtype, options):
    scores = torch.tensor([-1e4, -90, 90, 1e4] * 2, dtype=dtype, requires_grad=True)
    value = asymmetric_loss(scores, torch.arange(8) < 4, **options)
    assert value.isfinite()
    assert torch.autograd.grad(value, scores)[0].isfinite().all()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"exponent": -1}, "exponent"),
        ({"probability_margin": 1}, "probability_margin"),
        ({"y": [[0, 1]]}, "y must be a torch tensor"),
        ({"y": torch.tensor([[0, -100]])}, "pass a mask"),
    ],
)
def test_bad_arguments(options, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        asymmetric_loss(torch.zeros(1, 2), **{"y": torch.ones(1, 2)} | options)
