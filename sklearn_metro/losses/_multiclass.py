"""Multi-class losses: functions of a row's scores, one for each class, and its label."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from ._comp_sum import COMP_SUM_LOSSES, CompSum, in_full_precision
from ._linear_core import LinearCore
from ._margin import (
    FAR,
    Exponential,
    GeneralizedCrossEntropy,
    Hinge,
    Logistic,
    MarginLoss,
    Quadratic,
    RhoMargin,
    reset_shortcuts,
)
from ._names import get_loss


class Known(NamedTuple):
    """Values of an error transformation, and whether no larger ones are valid."""

    values: Tensor
    tight: bool


def _as_binary(
    loss: MarginLoss, regret: Tensor, limit: float, factor: float = 1
) -> Known | None:
    """Return a multiple of a margin loss's transformation, as the tight one."""
    values = loss._transform(regret, limit)
    return None if values is None else Known(factor * values, tight=True)


class MulticlassLoss(ABC):
    """Base class of the multi-class losses.

    An instance maps scores of shape (n_samples, n_classes) and class indices of shape
    (n_samples,) to one loss for each row. The prediction is the class of the highest
    score. The losses are in float32 at least. Weigh and average them as you need.
    """

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        formulas = {"__call__", "_of_mask"}
        reset_shortcuts(cls, MulticlassLoss, formulas, "_transform", "_best_scores")

    @property
    def convex(self) -> bool:
        """Whether the loss is convex in the scores."""
        return False

    def __call__(self, scores: Tensor, y: Tensor) -> Tensor:
        """Return the loss of each row."""
        if scores.ndim == 0 or scores.shape[-1] < 2 or y.shape != scores.shape[:-1]:
            raise ValueError(
                f"scores has shape {tuple(scores.shape)} and y {tuple(y.shape)}. They "
                "must be (n_samples, n_classes) and (n_samples,), with 2 classes or more."
            )
        is_true = y[..., None] == torch.arange(scores.shape[-1], device=scores.device)
        if not is_true.any(-1).all():
            raise ValueError(
                f"y must hold class indices from 0 to {scores.shape[-1] - 1}; got "
                f"{y.unique()[:10].tolist()}."
            )
        return self._of_mask(in_full_precision(scores), is_true)

    @abstractmethod
    def _of_mask(self, scores: Tensor, is_true: Tensor) -> Tensor:
        """Return the loss of each row, whose class a boolean mask marks."""

    def _transform(self, regret: Tensor, n_classes: int, limit: float) -> Known | None:
        """Return an error transformation for scores within the limit, if one is known."""
        return None

    def _best_scores(self, probabilities: Tensor) -> Tensor | None:
        """Return the unlimited scores of least risk, if a formula gives them."""
        return None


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

    Examples
    --------
    >>> import torch
    >>> from sklearn_metro.losses import SumLoss
    >>> SumLoss("linear_core")(torch.tensor([[2.0, 0.5, -1.0]]), torch.tensor([0]))
    tensor([1.2020])
    """

    def _of_mask(self, scores: Tensor, is_true: Tensor) -> Tensor:
        values = self._phi(_true_score(scores, is_true) - scores)
        return values.masked_fill(is_true, 0).sum(-1)

    def _transform(self, regret: Tensor, n_classes: int, limit: float) -> Known | None:
        if n_classes == 2:
            return _as_binary(self._phi, regret, 2 * limit)
        if type(self._phi) is Exponential:
            return CompSumLoss("exponential")._transform(regret, n_classes, limit)
        return None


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

    def _transform(self, regret: Tensor, n_classes: int, limit: float) -> Known | None:
        return _as_binary(self._phi, regret, 2 * limit) if n_classes == 2 else None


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

    def _transform(self, regret: Tensor, n_classes: int, limit: float) -> Known | None:
        phi = self._phi
        if n_classes == 2:
            return _as_binary(phi, regret, limit)
        if limit < math.inf:
            return None
        if type(phi) in (Hinge, RhoMargin):
            return Known(regret, tight=type(phi) is RhoMargin)
        if type(phi) is Exponential:
            return Known(2 - (4 - regret.square()).sqrt(), tight=False)
        if type(phi) is Quadratic:
            return Known(regret.square() / 2, tight=False)
        if type(phi) is LinearCore and phi.tau > 0 and not phi.symmetric:
            return Known(phi.tau * regret, tight=False)
        return None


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

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.piecewise_linear not in (True, False):
            raise ValueError(
                f"piecewise_linear must be a boolean; got {self.piecewise_linear!r}."
            )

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

    def _transform(self, regret: Tensor, n_classes: int, limit: float) -> Known | None:
        if self.piecewise_linear:
            return (
                _as_binary(self._phi, regret, 2 * limit, 2) if n_classes == 2 else None
            )
        if type(self._phi) is Logistic and limit == math.inf:
            return _as_binary(self._phi, regret, limit, 2)
        return None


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
        if self.loss != "gce" and self.q != CompSumLoss.q:
            raise ValueError(f"q would be ignored with loss={self.loss!r}. Use 'gce'.")

    @property
    def convex(self) -> bool:
        """Whether the loss is convex in the scores."""
        return CompSum(self.loss, self.q).power <= 0

    def _of_mask(self, scores: Tensor, is_true: Tensor) -> Tensor:
        return CompSum(self.loss, self.q)(scores, is_true)

    def _transform(self, regret: Tensor, n_classes: int, limit: float) -> Known | None:
        power = CompSum(self.loss, self.q).power
        if n_classes > 2 and limit < math.inf:
            return None
        if power <= 0:
            return _as_binary(Exponential() if power else Logistic(), regret, 2 * limit)
        share = (2 / n_classes) ** power
        known = _as_binary(GeneralizedCrossEntropy(power), regret, 2 * limit, share)
        return known and known._replace(tight=n_classes == 2)

    def _best_scores(self, probabilities: Tensor) -> Tensor:
        power = CompSum(self.loss, self.q).power
        log_ratios = (probabilities / probabilities.amax(-1, keepdim=True)).log()
        return (log_ratios / (1 - power)).nan_to_num(0).clamp(min=-FAR)


CompSumLike = str | MarginLoss | CompSumLoss


def get_comp_sum(loss: CompSumLike) -> CompSum:
    """Return the member of the family that a name or an instance stands for."""
    if type(loss) is CompSumLoss:
        return CompSum(loss.loss, loss.q)
    if type(loss) is GeneralizedCrossEntropy:
        return CompSum("gce", loss.q)
    if type(loss) in (Logistic, Exponential):
        return CompSum("logistic" if type(loss) is Logistic else "exponential")
    if not isinstance(loss, str) or loss not in COMP_SUM_LOSSES:
        raise ValueError(
            f"Among several classes or actions, loss must be one of {COMP_SUM_LOSSES}, or "
            f"an instance such as GeneralizedCrossEntropy(q=0.5); got {loss!r}."
        )
    return CompSum(loss)
