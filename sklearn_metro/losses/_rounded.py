"""Multi-class losses with their kinks rounded off, for a quasi-Newton solver."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ._margin import MarginLoss
from ._multiclass import ConstrainedLoss, MaxLoss, MulticlassLoss, OneVsAllLoss, SumLoss


def rounded(loss: MulticlassLoss, width: float) -> MulticlassLoss:
    """Return a smooth loss that tends to this one with the width; itself if it is so."""
    if type(loss) is SumLoss or type(loss) is ConstrainedLoss:
        phi = loss._phi._smoothed(width)
        return loss if phi is loss._phi else type(loss)(phi)
    if type(loss) is MaxLoss:
        return RoundedMax(loss._phi._smoothed(width), width)
    if type(loss) is OneVsAllLoss:
        phi = loss._phi._smoothed(width)
        if loss.piecewise_linear:
            return RoundedOneVsAll(phi, width)
        return loss if phi is loss._phi else OneVsAllLoss(phi, piecewise_linear=False)
    return loss


def _soft_maximum(scores: Tensor, left_out: Tensor, width: float) -> Tensor:
    """Return a value at most ``width * ln(n_classes)`` above the highest other score."""
    others = (scores / width).masked_fill(left_out, -torch.inf)
    return width * others.logsumexp(-1, keepdim=True)


@dataclass(frozen=True)
class RoundedMax(MulticlassLoss):
    phi: MarginLoss
    width: float

    def _of_mask(self, scores: Tensor, is_true: Tensor) -> Tensor:
        leads = scores - _soft_maximum(scores, is_true, self.width)
        return self.phi(torch.where(is_true, leads, 0).sum(-1))


@dataclass(frozen=True)
class RoundedOneVsAll(MulticlassLoss):
    phi: MarginLoss
    width: float

    def _of_mask(self, scores: Tensor, is_true: Tensor) -> Tensor:
        classes = torch.arange(scores.shape[-1], device=scores.device)
        is_top = scores.argmax(-1, keepdim=True) == classes
        # A class's lead over the soft maximum of the others is its log-odds. Only the
        # top class can have a share so near 1 that the subtraction would cancel.
        log_shares = (scores / self.width).log_softmax(-1)
        log_odds = log_shares - torch.log1p(-log_shares.exp().masked_fill(is_top, 0))
        leads = torch.where(
            is_top,
            scores - _soft_maximum(scores, is_top, self.width),
            self.width * log_odds,
        )
        return self.phi(torch.where(is_true, leads, -leads)).sum(-1)
