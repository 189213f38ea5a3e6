"""The margin-shifted preference loss."""

import pytest
import torch
from torch.nn.functional import logsigmoid, margin_ranking_loss, softplus
from torch.testing import assert_close

from sklearn_metro.losses import PolynomialHinge, preference_loss

LOSSES = ["logistic", "exponential", "hinge", "quadratic", PolynomialHinge(3)]
VALUES = torch.rand(
    6, 7, dtype=torch.float64, generator=torch.Generator().manual_seed(0)
)
LOG_PROBABILITIES, DISTANCE, WEIGHT = -10 * VALUES[:4], VALUES[4], VALUES[5]
CHOSEN, REJECTED, REFERENCE_CHOSEN, REFERENCE_REJECTED = LOG_PROBABILITIES
LOG_RATIO = (CHOSEN - REFERENCE_CHOSEN) - (REJECTED - REFERENCE_REJECTED)


@pytest.mark.parametrize(
    ("loss", "expected"),
    list(zip(LOSSES, [0.974077, 1.648721, 1.5, 2.25, 3.375], strict=True)),
)
def test_worked_values(loss, expected):
    value = preference_loss(torch.tensor([0.5]), loss=loss, margin=1)
    assert value.item() == pytest.approx(expected, abs=1e-6)


def test_dpo():
    expected = -logsigmoid(0.1 * LOG_RATIO).mean()
    assert_close(preference_loss(*LOG_PROBABILITIES, beta=0.1), expected)
    at_no_distance = {"beta": 0.1, "margin": 2, "pair_distance": 0 * DISTANCE}
    assert_close(preference_loss(*LOG_PROBABILITIES, **at_no_distance), expected)


def test_sa_dpo_does_not_multiply_the_margin_by_beta():
    values = preference_loss(
        *LOG_PROBABILITIES, beta=0.1, margin=2, pair_distance=DISTANCE, reduction="none"
    )
    assert_close(values, -logsigmoid(0.1 * LOG_RATIO - 2 * DISTANCE))


def test_the_reference_itself_costs_the_softplus_of_the_margin():
    values = preference_loss(CHOSEN, REJECTED, CHOSEN, REJECTED, pair_distance=DISTANCE)
    assert_close(values, softplus(DISTANCE).mean())


def test_simpo():
    lengths = torch.arange(1, 8), torch.arange(9, 2, -1)
    lead = 2 * (CHOSEN / lengths[0] - REJECTED / lengths[1])
    value = preference_loss(CHOSEN, REJECTED, beta=2, margin=0.5, lengths=lengths)
    assert_close(value, -logsigmoid(lead - 0.5).mean())


def test_the_hinge_is_torchs_ranking_loss():
    expected = margin_ranking_loss(CHOSEN, REJECTED, torch.ones(7), margin=1.5)
    assert_close(preference_loss(CHOSEN, REJECTED, loss="hinge", margin=0.5), expected)


def test_differences_columns_and_a_constant_distance():
    expected = preference_loss(CHOSEN - REJECTED, margin=1)
    halves = torch.full((7, 1), 0.5)
    assert_close(
        preference_loss(CHOSEN[:, None], REJECTED, margin=2, pair_distance=halves),
        expected,
    )


@pytest.mark.parametrize("reduction", ["mean", "sum"])
def test_weights_equal_repeats(reduction):
    repeats = torch.tensor([0, 1, 2, 3, 0, 1, 2])
    assert_close(
        preference_loss(LOG_RATIO, sample_weight=repeats, reduction=reduction),
        preference_loss(LOG_RATIO.repeat_interleave(repeats), reduction=reduction),
    )


@pytest.mark.parametrize("loss", LOSSES)
def test_only_the_policy_gets_a_gradient_and_it_is_right(loss):
    *leaves, distance = (
        v.clone().requires_grad_() for v in (*LOG_PROBABILITIES, DISTANCE)
    )

    def value(*policy):
        options = {"beta": 0.1, "margin": 1, "sample_weight": WEIGHT}
        return preference_loss(
            *policy, *leaves[2:], loss=loss, pair_distance=distance, **options
        )

    assert torch.autograd.gradcheck(value, leaves[:2])
    value(*leaves[:2]).backward()
    assert [leaf.grad for leaf in (*leaves[2:], distance)] == [None] * 3


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_extreme_scores_have_finite_losses(loss, dtype):
    leads = torch.tensor([-1e4, -20, 20, 1e4], dtype=dtype)
    values = preference_loss(leads, loss=loss, margin=1, reduction="none")
    assert values.dtype == torch.float32
    assert values.isfinite().all()
    leads = leads.float().requires_grad_()
    preference_loss(leads, loss=loss, margin=1).backward()
    assert leads.grad.isfinite().all()
    assert (leads.grad[:2] < 0).all()


@pytest.mark.parametrize(
    ("scores", "options", "cause"),
    [
        ([CHOSEN[0]], {}, "scalar"),
        ([CHOSEN, REJECTED[:1]], {}, r"rejected has shape \(1,\)"),
        ([LOG_PROBABILITIES], {}, "one value for each"),
        (LOG_PROBABILITIES[:3], {}, "or neither"),
        ([CHOSEN, None, CHOSEN, REJECTED], {}, "Pass rejected"),
        ([CHOSEN], {"lengths": (WEIGHT, WEIGHT)}, "Pass rejected"),
        (
            [CHOSEN, REJECTED],
            {"lengths": (WEIGHT, 0 * WEIGHT)},
            "rejected text is empty",
        ),
        ([CHOSEN[:2], REJECTED[:2]], {"lengths": torch.ones(2, 2)}, "pair of tensors"),
        ([CHOSEN], {"margin": -1}, "0 or more"),
        ([CHOSEN], {"margin": DISTANCE}, "pass pair_distance"),
        ([CHOSEN], {"margin": 1, "pair_distance": -DISTANCE}, "not negative"),
        ([CHOSEN], {"margin": 1, "pair_distance": DISTANCE / 0}, "finite"),
        ([CHOSEN], {"beta": 0}, "beta"),
        ([CHOSEN], {"loss": "dpo"}, "'logistic'"),
        ([CHOSEN], {"reduction": "max"}, "reduction"),
    ],
)
def test_bad_arguments(scores, options, cause):
    with pytest.raises(ValueError, match=cause):
        preference_loss(*scores, **options)


@pytest.mark.parametrize(
    "name", ["chosen", "rejected", "pair_distance", "sample_weight", "lengths"]
)
def test_an_argument_that_is_no_tensor_is_named(name):
    value = (3, 4) if name == "lengths" else WEIGHT.numpy()
    with pytest.raises(TypeError, match=f"{name} must be a torch tensor"):
        preference_loss(**{"chosen": CHOSEN, "rejected": REJECTED, name: value})
