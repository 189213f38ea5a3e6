"""Every loss function weighs and reduces its rows in the same way."""

import pytest
import torch
from torch.testing import assert_close

from sklearn_metro import losses

SCORES = torch.randn(4, 3, generator=torch.Generator().manual_seed(0))
Y = torch.tensor([0, 1, 1, 0])
CHAINS = SCORES[:, None].expand(4, 2, 3), SCORES[:3], Y[:, None].expand(4, 2)
ARGUMENTS = {
    "cost_sensitive_loss": (SCORES[:, 0], Y),
    "crf_loss": CHAINS,
    "asymmetric_loss": (SCORES, SCORES.flip(0) > 0),
    "label_set_loss": (SCORES, SCORES.flip(0) > 0),
    "one_vs_all_deferral_loss": (SCORES, Y, Y[:, None]),
    "preference_loss": (SCORES[:, 0], SCORES[:, 1]),
    "single_site_loss": CHAINS,
    "softmax_deferral_loss": (SCORES, Y, Y[:, None]),
    "structured_hinge_loss": CHAINS,
    "structured_linear_core_loss": CHAINS,
    "two_stage_deferral_loss": (SCORES, SCORES.abs()),
}


@pytest.mark.parametrize("name", [n for n in losses.__all__ if n.endswith("_loss")])
def test_the_default_is_the_mean_and_weights_scale_the_rows(name):
    def loss(**options):
        with torch.random.fork_rng():
            torch.manual_seed(0)
            return getattr(losses, name)(*ARGUMENTS[name], **options)

    rows, weight = loss(reduction="none"), torch.tensor([2.0, 0, 1, 0.5])
    assert rows.shape == (4,)
    assert_close(loss(), rows.mean())
    assert_close(loss(sample_weight=weight), rows @ weight / 3.5)
    assert_close(loss(sample_weight=weight, reduction="sum"), rows @ weight)
