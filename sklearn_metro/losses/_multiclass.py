"""Multi-class losses: functions of a row's scores, one for each class, and its label."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import torch
from torch import Tensor

from ._comp_sum import CompSum, in_full_precision
from ._margin import MarginLoss
from ._names import get_loss


class MulticlassLoss(ABC):
    """Base class of the multi-class losses.

    An instance maps scores of shape (n_samples, n_classes) and class indices of shape
    (n_samples,) to one loss for each row. The prediction is the class of the highest
    score.
    """

    @property
    def convex(self) -> bool:
        """Whether the loss is convex in the scores."""
        return False

    def __call__(self, scores: Tensor, y: Tensor) -> Tensor:
        """Return the loss of each row."""
        classes = torch.arange(scores.shape[-1], device=scores.device)
        return self._of_mask(in_full_precision(scores), y[..., None] == classes)

    @abstractmethod
    def _of_mask(self, scores: Tensor, is_true: Tensor) -> Tensor:
        """Return the loss of each row, whose class a boolean mask marks."""


@dataclass(frozen=True)
class _OverMargins(MulticlassLoss):
    """A multi-class form of a margin loss."""

    loss: str | MarginLoss = "logistic"

    def __post_init__(self) -> None:
        object.__setattr__(self, "loss", get_loss(self.loss))

    @property
    def _phi(self) -> MarginLoss:
        return get_loss(self.loss)

    @property
    def convex(self) -> bool:
        """Whether the loss is convex in the scores."""
        return self._phi.convex


def _true_score(scores: Tensor, is_true: Tensor) -> Tensor:
    return torch.where(is_true, scores, 0).sum(-1, keepdim=True)


@dataclass(frozen=True)
class SumLoss(_OverMargins):
    """The sum of ``loss(h[y] - h[k])`` over the wrong classes ``k``.

    Parameters
    ----------
    loss : str or MarginLoss, default="logistic"
        The margin loss.
    """

    def _of_mask(self, scores: Tensor, is_true: Tensor) -> Tensor:
        values = self._phi(_true_score(scores, is_true) - scores)
        return values.masked_fill(is_true, 0).sum(-1)


@dataclass(frozen=True)
class MaxLoss(_OverMargins):
    """``loss(h[y] - h[k])`` for the wrong class ``k`` with the highest score.

    Parameters
    ----------
    loss : str or MarginLoss, default="logistic"
        The margin loss.
    """

    def _of_mask(self, scores: Tensor, is_true: Tensor) -> Tensor:
        rival = scores.masked_fill(is_true, -torch.inf).amax(-1)
        return self._phi(_true_score(scores, is_true)[..., 0] - rival)


@dataclass(frozen=True)
class ConstrainedLoss(_OverMargins):
    """The sum of ``loss(-h[k])`` over the wrong classes, with scores centred on 0.

    Parameters
    ----------
    loss : str or MarginLoss, default="logistic"
        The margin loss.
    """

    def _of_mask(self, scores: Tensor, is_true: Tensor) -> Tensor:
        values = self._phi(scores.mean(-1, keepdim=True) - scores)
        return values.masked_fill(is_true, 0).sum(-1)


@dataclass(frozen=True)
class OneVsAllLoss(_OverMargins):
    """``loss(f[y])`` plus the sum of ``loss(-f[k])`` over the wrong classes.

    Parameters
    ----------
    loss : str or MarginLoss, default="logistic"
        The margin loss.
    piecewise_linear : bool, default=True
        Whether ``f[k]`` is the lead of ``h[k]`` over the best other score, and not
        ``h[k]`` itself. The predictions are the same function of ``h``. With the lead,
        the loss falls to 0 wherever a linear model can be free of errors, but it is not
        convex.
    """

    piecewise_linear: bool = True

    @property
    def convex(self) -> bool:
        """Whether the loss is convex in the scores."""
        return self._phi.convex and not self.piecewise_linear

    def _of_mask(self, scores: Tensor, is_true: Tensor) -> Tensor:
        if self.piecewise_linear:
            top, index = scores.topk(2, dim=-1)
            is_top = index[..., :1] == torch.arange(scores.shape[-1], device=top.device)
            scores = scores - torch.where(is_top, top[..., 1:], top[..., :1])
        return self._phi(torch.where(is_true, scores, -scores)).sum(-1)


@dataclass(frozen=True)
class CompSumLoss(MulticlassLoss):
    """A function of the softmax ``s`` of the true class.

    Parameters
    ----------
    loss : {"logistic", "exponential", "gce", "mae"}, default="logistic"
        ``-ln s`` (cross-entropy), ``1 / s - 1`` (sum-exponential), ``(1 - s ** q) / q``
        or ``1 - s``.
    q : float, default=0.7
        The exponent of "gce", in (0, 1].
    """

    loss: str = "logistic"
    q: float = 0.7

    def __post_init__(self) -> None:
        CompSum(self.loss, self.q)

    @property
    def convex(self) -> bool:
        """Whether the loss is convex in the scores."""
        return CompSum(self.loss, self.q).power <= 0

    def _of_mask(self, scores: Tensor, is_true: Tensor) -> Tensor:
        return CompSum(self.loss, self.q)(scores, is_true)
