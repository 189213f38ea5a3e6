"""Metrics of the confusion counts that are not a ratio of linear functions."""

from collections.abc import Callable
from dataclasses import dataclass
from inspect import signature
from typing import Any

import torch
from torch import Tensor

from ._base import Metric, ratio
from ._counts import Counts, class_counts


def _if_undefined(errors: Tensor, zero_division: float) -> Tensor:
    """Return the value of 0 / 0: a prediction with errors never gets the benefit."""
    return torch.full_like(errors, zero_division).masked_fill(errors > 0, 0)


def _agreement(confusion: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Return the agreement beyond chance, the classes' two sizes, and the errors."""
    tp, fp, fn, tn = class_counts(confusion)
    return (tp * tn - fp * fn).sum(-1), tp + fn, tp + fp, fn.sum(-1)


def _unlike_pairs(first: Tensor, second: Tensor) -> Tensor:
    """Return the number of pairs, one from each count of the classes, that differ."""
    return (first * (second.sum(-1, keepdim=True) - second)).sum(-1)


class _Symmetric(Metric):
    def _is_symmetric(self) -> bool:
        return True


@dataclass(frozen=True)
class MatthewsCorrelation(_Symmetric):
    """The correlation of the true and the predicted classes."""

    def _value(self, counts: Counts, zero_division: float) -> Tensor:
        tp, fp, fn, tn = counts
        bottom = ((tp + fp) * (tn + fn)).sqrt() * ((tp + fn) * (tn + fp)).sqrt()
        return ratio(tp * tn - fp * fn, bottom, _if_undefined(fp + fn, zero_division))

    def _of_classes(
        self, confusion: Tensor, average: str, zero_division: float
    ) -> Tensor:
        top, true, predicted, errors = _agreement(confusion)
        bottom = (
            _unlike_pairs(true, true) * _unlike_pairs(predicted, predicted)
        ).sqrt()
        return ratio(top, bottom, _if_undefined(errors, zero_division))


@dataclass(frozen=True)
class CohenKappa(_Symmetric):
    """The share of the errors of chance that the predictions avoid."""

    def _value(self, counts: Counts, zero_division: float) -> Tensor:
        tp, fp, fn, tn = counts
        bottom = (tp + fp) * (fp + tn) + (tp + fn) * (fn + tn)
        return ratio(2 * (tp * tn - fp * fn), bottom, zero_division)

    def _of_classes(
        self, confusion: Tensor, average: str, zero_division: float
    ) -> Tensor:
        top, true, predicted, _ = _agreement(confusion)
        return ratio(top, _unlike_pairs(true, predicted), zero_division)


@dataclass(frozen=True)
class GMean(_Symmetric):
    """The geometric mean of the classes' recalls."""

    def _value(self, counts: Counts, zero_division: float) -> Tensor:
        tp, fp, fn, tn = counts
        return (
            ratio(tp, tp + fn, zero_division) * ratio(tn, tn + fp, zero_division)
        ).sqrt()

    def _of_classes(
        self, confusion: Tensor, average: str, zero_division: float
    ) -> Tensor:
        sizes = confusion.sum(-1)
        recalls = ratio(confusion.diagonal(dim1=-2, dim2=-1), sizes, 1.0)
        return (recalls.log().sum(-1) / (sizes > 0).sum(-1)).exp()


@dataclass(frozen=True)
class FunctionMetric(Metric):
    """A user's function of the tensors tp, fp, fn and tn.

    Where it is undefined, a prediction without errors gets ``zero_division``, and any
    other the limit as errors are added. A fixed number could be the function's best.
    Infinity becomes a huge number, with or without errors.
    """

    function: Callable[..., Any]

    def __post_init__(self) -> None:
        check_argument_order(self.function)

    def __repr__(self) -> str:
        return f"The metric {getattr(self.function, '__name__', self.function)}"

    def _value(self, counts: Counts, zero_division: float) -> Tensor:
        counts = Counts(*torch.broadcast_tensors(*counts))
        values = call_function(self.function, counts)
        undefined = ~values.isfinite()
        if not undefined.any():
            return values
        flawless = undefined & ~values.isposinf() & (counts.fp + counts.fn == 0)
        traces = (1e-40, 1e-20, 1e-20, 1e-40)
        nearby = (
            c + t * undefined.double() for c, t in zip(counts, traces, strict=True)
        )
        values = call_function(self.function, Counts(*nearby)).to(values.dtype)
        if not (values.isfinite() | flawless).all():
            raise ValueError(
                f"{self!r} is NaN or infinite for some counts. Keep the arguments of its "
                "roots and logarithms above 0."
            )
        return values.masked_fill(flawless, zero_division)


def check_argument_order(function: Callable[..., Any]) -> None:
    """Refuse a function whose parameters show that it expects other counts."""
    try:
        parameters = list(signature(function).parameters.values())[:4]
    except (TypeError, ValueError):
        return
    for parameter, cell in zip(parameters, Counts._fields, strict=False):
        name = parameter.name.lower().strip("_")
        is_setting = parameter.default is not parameter.empty
        if name != cell and (name in Counts._fields or is_setting):
            raise ValueError(
                "A metric function gets (tp, fp, fn, tn) in that order, so "
                f"{getattr(function, '__name__', function)} would get {cell} as "
                f"{parameter.name!r}. Make those four its first parameters."
            )


def call_function(
    function: Callable[..., Any], counts: Counts, *, may_reduce: bool = False
) -> Tensor:
    """Call a user's metric; if it ``may_reduce``, one value may stand for all."""
    contract = (
        "A metric function takes the tensors tp, fp, fn and tn, and returns a tensor with "
        "one value for each label (their shape), by arithmetic and torch operations, as "
        "in x ** 0.5"
    )
    try:
        result = function(*counts)
    except (AttributeError, RuntimeError, TypeError, ValueError) as error:
        raise ValueError(f"{contract}; {function!r} failed: {error}") from error
    shapes = (counts.tp.shape, ()) if may_reduce else (counts.tp.shape,)
    if not isinstance(result, Tensor) or result.shape not in shapes:
        found = getattr(result, "shape", type(result))
        raise ValueError(f"{contract}; {function!r} returned {found}.")
    return result
