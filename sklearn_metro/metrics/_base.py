"""What every metric of the confusion counts offers, and its linearisation."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

from ._counts import Counts, class_counts

# One number for each of TP, FP, FN and TN.
Cells = tuple[float, float, float, float]

# Added to each count before a gradient is taken: roots and ratios are singular at 0.
_PSEUDO_COUNT = 0.5


class Metric(ABC):
    """A function of ``(TP, FP, FN, TN)``; higher is better.

    Training aims at a *level*, one number that sets the costs of the two errors. Here it
    is the false positive's share of them, which is also the probability above which a row
    is worth flagging, and the metric's gradient says where it should lie.
    """

    def __call__(
        self,
        tp: float | Tensor,
        fp: float | Tensor,
        fn: float | Tensor,
        tn: float | Tensor,
        *,
        zero_division: float = 0.0,
    ) -> Tensor:
        """Return the metric of the given counts, element by element.

        Parameters
        ----------
        tp, fp, fn, tn : float, array or Tensor
            Counts or rates of true positives, false positives, false negatives and
            true negatives.
        zero_division : float, default=0.0
            The value where the denominator is 0.

        Returns
        -------
        Tensor
            The values, in float64 unless the counts are tensors of another float type.
        """
        counts = Counts(*map(_as_float_tensor, (tp, fp, fn, tn)))
        return self._value(counts, zero_division)

    @abstractmethod
    def _value(self, counts: Counts, zero_division: float) -> Tensor:
        """Return the metric, element by element."""

    def _of_classes(
        self, confusion: Tensor, average: str, zero_division: float
    ) -> Tensor:
        """Return the metric of matrices of true by predicted classes (the last two axes).

        Unless a metric has a form of its own, it is averaged over each class against the
        rest. As in scikit-learn, a class that is neither true nor predicted is left out.
        """
        counts = class_counts(confusion)
        if average == "micro":
            return self._value(Counts(*(c.sum(-1) for c in counts)), zero_division)
        values, shares = self._value(counts, zero_division), counts.tp + counts.fn
        if average == "macro":
            shares = (shares + counts.fp > 0).to(values.dtype)
        shares = shares * ~values.isnan()
        return (values.nan_to_num() * shares).sum(-1) / shares.sum(-1)

    def _slopes(self, counts: Counts) -> Tensor:
        """Return the derivatives by the four counts, along the first axis."""
        cells = torch.stack(list(counts)).double() + _PSEUDO_COUNT
        return gradient(lambda c: self._value(Counts(*c), 0.0), cells)

    def _standard_error(self, counts: Counts) -> Tensor:
        """Return the sampling error of the metric of these counts (delta method)."""
        return delta_error(torch.stack(list(counts)), self._slopes(counts))

    def _level(self, counts: Counts, value: float) -> float:
        """Return the level to aim at next, from the counts and the value reached."""
        tp, fp, fn, tn = self._slopes(counts).tolist()
        miss, alarm = max(tp - fn, 0.0), max(tn - fp, 0.0)
        return alarm / (miss + alarm) if miss + alarm else 0.5

    def _range(self, prior: float) -> tuple[float, float]:
        """Return the least and the greatest level."""
        return 0.0, 1.0

    def _costs(self, level: float, prior: float) -> Cells:
        """Return the costs of TP, FP, FN and TN at a level."""
        return 0.0, level, 1 - level, 0.0

    def _has_fixed_costs(self, prior: float) -> bool:
        """Say whether the two errors' costs keep their ratio at every level."""
        return False

    def _is_symmetric(self) -> bool:
        """Say whether it makes no difference which class is the positive one."""
        return False

    def _check_trainable(self, prior: float) -> None:
        """Refuse a metric that an error can raise, or that ignores a kind of error."""
        # Only classifiers that beat chance are probed: below it, kappa rewards errors.
        rates = torch.tensor([0.001, 0.03, 0.2, 0.5, 0.8, 0.97, 0.999]).double()
        false_rate, recall = torch.combinations(rates).T
        positives, negatives = 1e4 * prior, 1e4 * (1 - prior)
        tp, fp = positives * recall, negatives * false_rate
        cells = torch.stack([tp, fp, positives - tp, negatives - fp])
        tp, fp, fn, tn = gradient(lambda c: self._value(Counts(*c), 0.0), cells)
        self._check_regrets((tp - fn).tolist(), (tn - fp).tolist())

    def _check_regrets(self, misses: Iterable[float], alarms: Iterable[float]) -> None:
        """Check what a false negative and a false positive cost, at several points."""
        regrets = {"negatives": list(misses), "positives": list(alarms)}
        rounding = 1e-9 * max(abs(r) for values in regrets.values() for r in values)
        for error, values in regrets.items():
            if min(values) < -rounding:
                raise ValueError(
                    f"{self!r} rewards false {error}. A metric must be higher for "
                    "better classifiers: negate a loss."
                )
            if max(values) <= rounding:
                raise ValueError(
                    f"{self!r} ignores false {error}, so a constant prediction is "
                    "best. Use a metric that counts both errors, such as FBeta."
                )


def gradient(function: Callable[[Tensor], Tensor], at: Tensor) -> Tensor:
    """Return the gradient of the sum of a metric's values."""
    with torch.enable_grad():
        leaf = at.detach().requires_grad_()
        total = function(leaf).sum()
    if not total.requires_grad:
        return torch.zeros_like(at)
    (slopes,) = torch.autograd.grad(total, leaf)
    if not slopes.isfinite().all():
        raise ValueError(
            "The metric's gradient is NaN or infinite. Keep its denominators and the "
            "arguments of its roots and logarithms above 0."
        )
    return slopes


def delta_error(cells: Tensor, slopes: Tensor, dim: int | None = None) -> Tensor:
    """Return the standard error of a function of multinomial counts, from its slopes.

    With ``dim=0``, the other axes hold separate sets of counts.
    """
    mean = (cells * slopes).sum(dim) / cells.sum(dim)
    return (cells * (slopes - mean).square()).sum(dim).sqrt()


def ratio(top: Tensor, bottom: Tensor, fallback: float | Tensor) -> Tensor:
    """Divide where the denominator is positive; the gradient is finite everywhere."""
    defined = bottom > 0
    return torch.where(defined, top / torch.where(defined, bottom, 1), fallback)


def _as_float_tensor(count: Any) -> Tensor:
    if isinstance(count, Tensor) and count.is_floating_point():
        return count
    return torch.as_tensor(count, dtype=torch.float64)
