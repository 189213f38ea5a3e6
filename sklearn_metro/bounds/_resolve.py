"""From a ``loss`` argument to its risks."""

from collections.abc import Callable
from numbers import Integral
from typing import Any

from ..losses import MarginLoss, MulticlassLoss
from ..losses._names import get_loss
from ._class_risks import ClassRisks
from ._margin_risks import MarginRisks

AnyLoss = str | Callable[..., Any]


def check_count(name: str, value: Any, least: int) -> int:
    """Return an integer that is at least so large."""
    if not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{name} must be an integer, {least} or more; got {value!r}.")
    return int(value)


def resolve_risks(
    loss: AnyLoss, n_classes: int | None, score_limit: float | None
) -> MarginRisks | ClassRisks:
    """Return the risks of a margin loss, or with ``n_classes`` of a multi-class one."""
    if isinstance(loss, type):
        raise TypeError(f"loss is the class {loss.__name__}; pass an instance of it.")
    function = loss if callable(loss) else get_loss(loss)
    if n_classes is None:
        if isinstance(function, MulticlassLoss):
            raise ValueError(
                f"{function!r} needs a score for each class, and its bound depends on "
                "their number, n_classes."
            )
        return MarginRisks(function, score_limit)
    n_classes = check_count("n_classes", n_classes, 2)
    if not isinstance(function, MarginLoss):
        return ClassRisks(function, n_classes, score_limit)
    if n_classes > 2:
        raise ValueError(
            f"{function!r} is a loss for two classes. For {n_classes}, name its form: "
            "SumLoss, MaxLoss, ConstrainedLoss, OneVsAllLoss or CompSumLoss."
        )
    return MarginRisks(function, score_limit)
