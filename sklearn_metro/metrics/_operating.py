"""Operating points: one rate made as high as a limit on another allows."""

from abc import abstractmethod
from dataclasses import KW_ONLY, dataclass, fields
from numbers import Real
from typing import ClassVar

import torch
from torch import Tensor

from ._base import Metric, ratio
from ._counts import Counts


class OperatingPoint(Metric):
    """An aim, under a floor or a ceiling on a share of some rows."""

    confidence: float | None
    #: What is limited, in words.
    _limited: ClassVar[str]
    #: Whether the limit is a floor.
    _is_floor: ClassVar[bool]
    #: The classes whose rows can count against the limit: 1 for the positive, 0 otherwise.
    _can_fail: ClassVar[tuple[int, ...]] = (0,)

    def __post_init__(self) -> None:
        for field in fields(self):  # type: ignore[arg-type]
            value = getattr(self, field.name)
            if field.name == "confidence" and value is None:
                continue
            if not (isinstance(value, Real) and 0 < float(value) < 1):
                raise ValueError(
                    f"{field.name} must be a number strictly between 0 and 1, such as "
                    f"0.9 for 90%; got {value!r}."
                )

    @abstractmethod
    def _aim(self, counts: Counts, zero_division: float) -> Tensor:
        """Return the rate to make high."""

    @abstractmethod
    def _trials(self, counts: Counts) -> tuple[Tensor, Tensor, float]:
        """Return the limit as successes, failures, and a floor on the rate of success."""

    def _slack(self, counts: Counts, zero_division: float) -> Tensor:
        """Return by how much the limit is kept; negative if it is missed."""
        successes, failures, floor = self._trials(counts)
        # With no trial at all, only precision has nothing to show for itself.
        empty = zero_division if self._is_floor else 1.0
        slack = ratio(successes, successes + failures, empty) - floor
        # Rounding must not turn 9 of 10 into a miss of 0.9.
        return slack.masked_fill(slack.abs() < 1e-12, 0)

    def _value(self, counts: Counts, zero_division: float) -> Tensor:
        slack = self._slack(counts, zero_division)
        return torch.where(slack >= 0, self._aim(counts, zero_division), slack)

    def _check_trainable(self, prior: float) -> None:
        """Accept: the aim counts one kind of error, and the limit the other."""


class _RecallAim(OperatingPoint):
    def _aim(self, counts: Counts, zero_division: float) -> Tensor:
        return ratio(counts.tp, counts.tp + counts.fn, zero_division)


@dataclass(frozen=True)
class RecallAtPrecision(_RecallAim):
    """Recall, provided that precision reaches a floor; otherwise minus the shortfall.

    Read more in the :ref:`guide <floors>`.

    Parameters
    ----------
    precision : float
        The floor, strictly between 0 and 1.
    confidence : float, default=None
        The probability with which a classifier trained for this metric keeps the floor on
        new data. None keeps it on the held-out rows, and so on new data about half of the
        time. It has no effect on the score of given predictions.

    Examples
    --------
    >>> from sklearn_metro.metrics import RecallAtPrecision
    >>> float(RecallAtPrecision(0.75)(tp=3, fp=1, fn=2, tn=4))
    0.6
    >>> float(RecallAtPrecision(0.75)(tp=5, fp=5, fn=0, tn=0))
    -0.25
    """

    precision: float
    _: KW_ONLY
    confidence: float | None = None

    _limited: ClassVar[str] = "precision"
    _is_floor: ClassVar[bool] = True

    def _trials(self, counts: Counts) -> tuple[Tensor, Tensor, float]:
        return counts.tp, counts.fp, float(self.precision)


@dataclass(frozen=True)
class PrecisionAtRecall(OperatingPoint):
    """Precision, provided that recall reaches a floor; otherwise minus the shortfall.

    Parameters
    ----------
    recall : float
        The floor, strictly between 0 and 1.
    confidence : float, default=None
        As in :class:`RecallAtPrecision`.

    Examples
    --------
    >>> from sklearn_metro.metrics import PrecisionAtRecall
    >>> float(PrecisionAtRecall(0.6)(tp=3, fp=1, fn=2, tn=4))
    0.75
    """

    recall: float
    _: KW_ONLY
    confidence: float | None = None

    _limited: ClassVar[str] = "recall"
    _is_floor: ClassVar[bool] = True
    _can_fail: ClassVar[tuple[int, ...]] = (1,)

    def _aim(self, counts: Counts, zero_division: float) -> Tensor:
        return ratio(counts.tp, counts.tp + counts.fp, zero_division)

    def _trials(self, counts: Counts) -> tuple[Tensor, Tensor, float]:
        return counts.tp, counts.fn, float(self.recall)


@dataclass(frozen=True)
class RecallAtFPR(_RecallAim):
    """Recall, if the false-positive rate stays under a ceiling; otherwise minus the excess.

    Parameters
    ----------
    fpr : float
        The greatest share of the negative rows that may be flagged, strictly between 0
        and 1.
    confidence : float, default=None
        As in :class:`RecallAtPrecision`.

    Examples
    --------
    >>> from sklearn_metro.metrics import RecallAtFPR
    >>> float(RecallAtFPR(0.2)(tp=3, fp=1, fn=2, tn=4))
    0.6
    """

    fpr: float
    _: KW_ONLY
    confidence: float | None = None

    _limited: ClassVar[str] = "false-positive rate"
    _is_floor: ClassVar[bool] = False

    def _trials(self, counts: Counts) -> tuple[Tensor, Tensor, float]:
        return counts.tn, counts.fp, 1 - float(self.fpr)


@dataclass(frozen=True)
class PrecisionAtBudget(OperatingPoint):
    """The precision of a budget of alerts, if it is kept; otherwise minus the excess.

    It is ``TP / (budget * n_samples)``: an alert that is not used counts as wasted, or
    flagging the one surest row would be best.

    Parameters
    ----------
    budget : float
        The greatest share of all rows that may be flagged, strictly between 0 and 1.
    confidence : float, default=None
        As in :class:`RecallAtPrecision`.

    Examples
    --------
    >>> from sklearn_metro.metrics import PrecisionAtBudget
    >>> float(PrecisionAtBudget(0.5)(tp=3, fp=1, fn=2, tn=4))
    0.6
    """

    budget: float
    _: KW_ONLY
    confidence: float | None = None

    _limited: ClassVar[str] = "share of rows flagged"
    _is_floor: ClassVar[bool] = False
    _can_fail: ClassVar[tuple[int, ...]] = (0, 1)

    def _aim(self, counts: Counts, zero_division: float) -> Tensor:
        tp, fp, fn, tn = counts
        return ratio(tp, float(self.budget) * (tp + fp + fn + tn), zero_division)

    def _trials(self, counts: Counts) -> tuple[Tensor, Tensor, float]:
        return counts.fn + counts.tn, counts.tp + counts.fp, 1 - float(self.budget)
