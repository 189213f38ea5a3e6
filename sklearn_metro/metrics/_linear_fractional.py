"""Metrics that are a ratio of two linear functions of the confusion counts."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, fields
from numbers import Real

import torch
from torch import Tensor

from ._base import Cells, Metric, ratio
from ._counts import Counts


class RatioMetric(Metric):
    """A metric ``(N . C) / (D . C)`` of ``C = (TP, FP, FN, TN)``; higher is better.

    Its level is a value of the metric itself, at which the costs are exact.
    """

    @abstractmethod
    def _coefficients(self, prior: float | None) -> tuple[Cells, Cells]:
        """Return N and D, which may depend on the share of positive rows."""

    def costs(self, level: float, *, prior: float | None = None) -> Cells:
        """Return the costs ``level * D - N`` of TP, FP, FN and TN.

        A classifier's expected cost is negative exactly when its metric is above
        ``level``. At the best level that can be reached, the classifier of least cost
        is the one with the best metric.

        Parameters
        ----------
        level : float
            A value of the metric.
        prior : float, default=None
            The share of positive rows. Only balanced accuracy needs it.

        Returns
        -------
        tuple of 4 floats
            For :class:`~sklearn_metro.losses.CostSensitiveLoss`.
        """
        tp, fp, fn, tn = (
            level * d - n for n, d in zip(*self._coefficients(prior), strict=True)
        )
        return tp, fp, fn, tn

    def _value(self, counts: Counts, zero_division: float) -> Tensor:
        top, bottom = (_dot(cells, counts) for cells in self._coefficients(None))
        return torch.where(bottom > 0, top / bottom, zero_division)

    def _standard_error(self, counts: Counts) -> Tensor:
        prior = float(((counts.tp + counts.fn) / sum(counts)).clamp(1e-9, 1 - 1e-9))
        costs = self.costs(float(self._value(counts, 0.0)), prior=prior)
        bottom = _dot(self._coefficients(prior)[1], counts)
        spread = _dot([cost**2 for cost in costs], counts).sqrt()
        return torch.where(bottom > 0, spread / bottom, 0.0)

    def _level(self, counts: Counts, value: float) -> float:
        return value

    def _costs(self, level: float, prior: float) -> Cells:
        return self.costs(level, prior=prior)

    def _range(self, prior: float) -> tuple[float, float]:
        """Return the least and the greatest value that a classifier can have."""
        # A ratio of linear functions has its extremes at the corners.
        tp = torch.tensor([0, 0, prior, prior], dtype=torch.float64)
        fp = torch.tensor([0, 1 - prior, 0, 1 - prior], dtype=torch.float64)
        values = self._value(Counts(tp, fp, prior - tp, 1 - prior - fp), math.nan)
        values = values[~values.isnan()]
        return float(values.min()), float(values.max())

    def _regrets(self, level: float, prior: float) -> tuple[float, float]:
        """Return what an error costs on a positive row and on a negative row."""
        tp, fp, fn, tn = self.costs(level, prior=prior)
        return fn - tp, fp - tn

    def _has_fixed_costs(self, prior: float) -> bool:
        (a, b), (c, d) = self._regrets(0.0, prior), self._regrets(1.0, prior)
        return math.isclose(a * d, b * c)

    def _is_symmetric(self) -> bool:
        return all(cells == cells[::-1] for cells in self._coefficients(0.5))

    def _check_trainable(self, prior: float) -> None:
        ends = [self._regrets(level, prior) for level in self._range(prior)]
        self._check_regrets(*zip(*ends, strict=True))


def _dot(cells: Sequence[float], counts: Counts) -> Tensor:
    total = counts[0] * cells[0]
    for coefficient, count in zip(cells[1:], counts[1:], strict=True):
        if coefficient:
            total = total.add(count, alpha=coefficient)
    return total


def _is_finite(value: object) -> bool:
    return isinstance(value, Real) and math.isfinite(value)


@dataclass(frozen=True)
class FBeta(RatioMetric):
    """The F-measure, ``(1 + b²) TP / ((1 + b²) TP + FP + b² FN)``.

    Parameters
    ----------
    beta : float, default=1.0
        How many times as much recall matters as precision (``b``); above 0.

    Examples
    --------
    >>> from sklearn_metro.metrics import FBeta
    >>> float(FBeta(beta=2)(tp=3, fp=1, fn=2, tn=4))
    0.625
    """

    beta: float = 1.0

    def __post_init__(self) -> None:
        if not (_is_finite(self.beta) and self.beta > 0):
            raise ValueError(
                f"beta must be a finite number above 0; got {self.beta!r}."
            )

    def _coefficients(self, prior: float | None) -> tuple[Cells, Cells]:
        square = float(self.beta) ** 2
        return (1 + square, 0, 0, 0), (1 + square, 1, square, 0)


@dataclass(frozen=True)
class Jaccard(RatioMetric):
    """The Jaccard index, ``TP / (TP + FP + FN)``."""

    def _coefficients(self, prior: float | None) -> tuple[Cells, Cells]:
        return (1, 0, 0, 0), (1, 1, 1, 0)


@dataclass(frozen=True)
class BalancedAccuracy(RatioMetric):
    """The mean of the classes' recalls, also called the AM measure.

    As in scikit-learn, a class without rows is left out of the mean.
    """

    def _coefficients(self, prior: float | None) -> tuple[Cells, Cells]:
        if prior is None or not torch.as_tensor((prior > 0) & (prior < 1)).all():
            raise ValueError(
                "The costs of balanced accuracy need prior, the share of positive "
                f"rows, strictly between 0 and 1; got {prior!r}."
            )
        return (0.5 / prior, 0, 0, 0.5 / (1 - prior)), (1, 1, 1, 1)

    def _value(self, counts: Counts, zero_division: float) -> Tensor:
        tp, fp, fn, tn = torch.broadcast_tensors(*counts)
        recalls = torch.stack([tp / (tp + fn), tn / (tn + fp)])
        return recalls.nanmean(0).nan_to_num(zero_division)

    def _of_classes(
        self, confusion: Tensor, average: str, zero_division: float
    ) -> Tensor:
        sizes = confusion.sum(-1)
        recalls = ratio(confusion.diagonal(dim1=-2, dim2=-1), sizes, 0.0)
        return recalls.sum(-1) / (sizes > 0).sum(-1)


@dataclass(frozen=True, kw_only=True)
class WeightedAccuracy(RatioMetric):
    """Accuracy with a weight for each cell of the confusion matrix.

    It is ``(tp TP + tn TN) / (tp TP + fp FP + fn FN + tn TN)``; with the default
    weights, plain accuracy.

    Parameters
    ----------
    tp, fp, fn, tn : float, default=1.0
        Non-negative weights of true positives, false positives, false negatives and
        true negatives.

    Examples
    --------
    >>> from sklearn_metro.metrics import WeightedAccuracy
    >>> float(WeightedAccuracy(tp=1, tn=2, fp=3, fn=4)(tp=3, fp=1, fn=2, tn=4))
    0.5
    """

    tp: float = 1.0
    fp: float = 1.0
    fn: float = 1.0
    tn: float = 1.0

    def __post_init__(self) -> None:
        weights = [getattr(self, field.name) for field in fields(self)]
        if not (all(_is_finite(w) and w >= 0 for w in weights) and any(weights)):
            raise ValueError(
                f"The weights must be finite, not negative and not all 0; got {self!r}."
            )

    def _coefficients(self, prior: float | None) -> tuple[Cells, Cells]:
        return (self.tp, 0, 0, self.tn), (self.tp, self.fp, self.fn, self.tn)

    def _of_classes(
        self, confusion: Tensor, average: str, zero_division: float
    ) -> Tensor:
        if not self.tp == self.fp == self.fn == self.tn:
            return super()._of_classes(confusion, average, zero_division)
        return confusion.diagonal(dim1=-2, dim2=-1).sum(-1) / confusion.sum((-2, -1))


@dataclass(frozen=True)
class LinearFractional(RatioMetric):
    """Any ratio of two weighted sums of the confusion counts; higher is better.

    The four rates sum to 1, so a constant term is that constant added to all four
    coefficients.

    Parameters
    ----------
    numerator : sequence of 4 floats
        The coefficients of TP, FP, FN and TN.
    denominator : sequence of 4 floats, default=(1, 1, 1, 1)
        Likewise; not negative and not all 0. The default gives a mean for each row.

    Examples
    --------
    The profit for each case, if a hit earns 10 and a false alarm costs 2:

    >>> from sklearn_metro.metrics import LinearFractional
    >>> profit = LinearFractional(numerator=(10, -2, 0, 0))
    >>> float(profit(tp=3, fp=1, fn=2, tn=4))
    2.8
    """

    numerator: Cells
    denominator: Cells = (1.0, 1.0, 1.0, 1.0)

    def __post_init__(self) -> None:
        for name in ("numerator", "denominator"):
            given = getattr(self, name)
            cells = tuple(given) if hasattr(given, "__iter__") else ()
            if len(cells) != 4 or not all(map(_is_finite, cells)):
                raise ValueError(
                    f"{name} must be four finite numbers, the coefficients of TP, FP, "
                    f"FN and TN; got {given!r}."
                )
            object.__setattr__(self, name, tuple(map(float, cells)))
        if min(self.denominator) < 0 or not any(self.denominator):
            raise ValueError(
                "The denominator's coefficients must not be negative or all 0; got "
                f"{self.denominator}."
            )

    def _coefficients(self, prior: float | None) -> tuple[Cells, Cells]:
        return self.numerator, self.denominator
