"""From a classifier's ``loss`` parameter to what a model minimises."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from inspect import isfunction, signature
from typing import Any

import torch
from torch import Tensor

from ._comp_sum import in_full_precision
from ._margin import GeneralizedCrossEntropy, Logistic, MarginLoss
from ._multiclass import (
    CompSumLoss,
    ConstrainedLoss,
    MaxLoss,
    MulticlassLoss,
    OneVsAllLoss,
    SumLoss,
)
from ._names import get_loss, loss_name
from ._rounded import RoundedMax, RoundedOneVsAll, rounded

ClassLoss = Callable[[Tensor, Tensor], Tensor]
LossLike = str | MarginLoss | MulticlassLoss | ClassLoss

_OF_DIFFERENCES = (
    CompSumLoss,
    ConstrainedLoss,
    MaxLoss,
    SumLoss,
    RoundedMax,
    RoundedOneVsAll,
)


def check_surrogate(loss: Any) -> MarginLoss | ClassLoss:
    """Return the margin loss of a name, and any other loss as it is."""
    if isinstance(loss, type):
        raise TypeError(f"loss is the class {loss.__name__}; pass an instance of it.")
    if isfunction(loss) and not _takes_two(loss):
        raise TypeError(
            f"loss must be a function of (scores, y), but takes {signature(loss)}. For a "
            "function of the margin, subclass sklearn_metro.losses.MarginLoss."
        )
    if callable(loss):
        checked: MarginLoss | ClassLoss = loss
        return checked
    try:
        return get_loss(loss)
    except (TypeError, ValueError) as error:
        raise type(error)(
            f"{error} A multi-class loss such as MaxLoss('hinge'), or a function of "
            "(scores, y), serves too, as does 'auto'."
        ) from None


def surrogate_name(loss: Any) -> str:
    """Return the name of a built-in loss or a function, and else that of its class."""
    if isinstance(loss, MarginLoss):
        return loss_name(loss)
    return (
        loss
        if isinstance(loss, str)
        else getattr(loss, "__name__", type(loss).__name__)
    )


def _takes_two(function: Callable[..., Any]) -> bool:
    try:
        signature(function).bind("scores", "y")
    except TypeError:
        return False
    return True


def multiclass_form(loss: MarginLoss | ClassLoss) -> ClassLoss:
    """Return a margin loss's form for many classes, and any other loss as it is.

    A function of the sigmoid becomes that function of the softmax. The rest are summed
    over the wrong classes. For two classes either is the margin loss of the lead.
    """
    if type(loss) is Logistic:
        return CompSumLoss("logistic")
    if type(loss) is GeneralizedCrossEntropy:
        return CompSumLoss("gce", loss.q)
    return SumLoss(loss) if isinstance(loss, MarginLoss) else loss


def is_cross_entropy(loss: Any) -> bool:
    """Say whether a loss, in any spelling, makes the scores log-probabilities."""
    if isinstance(loss, str):
        return loss == "logistic"
    return type(loss) is Logistic or (
        type(loss) is CompSumLoss and loss.loss == "logistic"
    )


def of_one_hot(loss: ClassLoss) -> ClassLoss:
    """Return a loss of class indices as a loss of one-hot targets."""
    return _Catalogued(loss) if isinstance(loss, MulticlassLoss) else _Custom(loss)


@dataclass(frozen=True)
class _Catalogued:
    """A multi-class loss, with its slopes in closed form for the two common ones."""

    loss: MulticlassLoss

    def __call__(self, scores: Tensor, targets: Tensor) -> Tensor:
        scores = in_full_precision(scores)
        if type(self.loss) is SumLoss or is_cross_entropy(self.loss):
            losses: Tensor = _ClosedForm.apply(scores, targets, self.loss)
            return losses
        if type(self.loss).__call__ is MulticlassLoss.__call__:
            # The targets are sound, and checking them would wait for the device.
            return self.loss._of_mask(scores, targets > 0)
        return self.loss(scores, targets.argmax(1))

    @property
    def _ignores_shifts(self) -> bool:
        """Whether only the differences between a row's scores count."""
        if type(self.loss) is OneVsAllLoss:
            return self.loss.piecewise_linear
        return type(self.loss) in _OF_DIFFERENCES

    def _smoothed(self, width: float) -> "_Catalogued":
        smooth = rounded(self.loss, width)
        return self if smooth is self.loss else _Catalogued(smooth)


class _ClosedForm(torch.autograd.Function):
    """Finds values and slopes together, which takes a third of autograd's time."""

    @staticmethod
    def forward(context: Any, scores: Tensor, targets: Tensor, loss: Any) -> Tensor:
        # With the classes first, sums over them are vectorised along the rows.
        scores, true = scores.T, targets.T.to(scores.dtype)
        if type(loss) is SumLoss:
            margins = (scores * true).sum(0) - scores
            values, slopes = loss._phi._value_and_slope(margins)
            wrong = 1 - true
            values, slopes = values * wrong, slopes * wrong
            values, slopes = values.sum(0), (true * slopes.sum(0)).sub_(slopes)
        else:
            log_shares = scores.log_softmax(0)
            values = (log_shares * true).sum(0).neg_()
            slopes = log_shares.exp_().sub_(true)
        context.save_for_backward(slopes)
        result: Tensor = values
        return result

    @staticmethod
    def backward(context: Any, by_row: Tensor) -> tuple[Tensor, None, None]:
        (slopes,) = context.saved_tensors
        return (slopes * by_row).T, None, None


class _Custom:
    """A user's loss, which is held to its contract."""

    def __init__(self, loss: ClassLoss) -> None:
        # A module's class weights must follow the scores, and the user's must not.
        self._loss = deepcopy(loss) if isinstance(loss, torch.nn.Module) else loss

    def __call__(self, scores: Tensor, targets: Tensor) -> Tensor:
        if isinstance(self._loss, torch.nn.Module):
            self._loss.to(scores)
        losses = self._loss(scores, targets.argmax(1))
        if not isinstance(losses, Tensor) or losses.shape != scores.shape[:1]:
            found = getattr(losses, "shape", None)
            raise ValueError(
                "loss(scores, y) must return a tensor with one loss for each row, of "
                f"shape ({len(scores)},); got {type(losses).__name__}"
                f"{'' if found is None else f' of shape {tuple(found)}'}. With a torch "
                "loss, pass reduction='none'."
            )
        if scores.requires_grad and not losses.requires_grad:
            raise ValueError(
                "loss(scores, y) has no gradient. Write it in differentiable torch "
                "operations on scores."
            )
        return losses
