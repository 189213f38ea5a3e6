"""An error transformation, its inverse, and what can be read from them."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._inputs.features import as_floats

Array = NDArray[np.float64]

# The regrets, as shares of the largest, at which growth and calibration are read.
SMALL_REGRETS = (1e-4, 1e-3)
# Below this share of its largest value, a transformation is rounding error.
_NEGLIGIBLE = 1e-11


@dataclass(frozen=True)
class ConsistencyBound:
    """The bound ``T(regret) <= surrogate regret``, and its inverse.

    The *regret* is the excess of the target loss (errors, or costs) over the best
    decision at each input; the *surrogate regret* is the same for the loss that is
    minimised. Each equals the excess risk within the model class plus its minimizability
    gap. The bound holds at each input, and for the means over any distribution.

    :func:`consistency_bound` and the other ``*_bound`` functions return this class;
    its constructor is not public. Read more in the :ref:`guide <bounds>`.

    Attributes
    ----------
    kind : {"tight", "valid", "estimate"}
        "tight" is a closed form that no other improves, and "valid" one that holds but
        may be loose. An "estimate" comes from a search, which can miss the worst case and
        so promise too much.
    max_regret : float
        The end of the range of ``T``: 1 for errors. No regret exceeds it.
    is_calibrated : bool
        Whether no surrogate regret means no regret, down to ``max_regret / 10_000``.
        A ``T`` as flat as ``t ** 3`` is lost in rounding there, and gives False.
    growth_rate : float
        The ``r`` for which ``T(t)`` grows as ``t ** r``, to one decimal: 1 is a linear
        bound, 2 a square-root bound, and infinity no calibration. It is measured between
        1e-4 and 1e-3 of ``max_regret``.
    """

    _unit_transform: Callable[[Array], Array] = field(repr=False)
    kind: str
    max_regret: float = 1.0
    _height: float = field(default=1.0, repr=False)

    def transform(self, regret: ArrayLike) -> Any:
        """Return ``T``: the least surrogate regret that comes with this regret.

        Parameters
        ----------
        regret : float or array-like
            From 0 to ``max_regret``.

        Returns
        -------
        float or ndarray
            Of the same shape. ``T`` is 0 at 0 and does not decrease.
        """
        shares = _not_negative("regret", regret) / self.max_regret
        if (shares > 1 + 1e-9).any():
            raise ValueError(
                f"regret cannot exceed {self.max_regret:g}; got {np.max(regret)}."
            )
        return _unwrap(self._of_shares(np.minimum(shares, 1)))

    def inverse_transform(self, surrogate_regret: ArrayLike) -> Any:
        """Return ``Gamma``: the largest regret that this surrogate regret allows.

        Parameters
        ----------
        surrogate_regret : float or array-like
            Not negative.

        Returns
        -------
        float or ndarray
            Of the same shape, and at most ``max_regret``. It is above 0 at 0 if the loss
            is not calibrated.
        """
        allowed = _not_negative("surrogate_regret", surrogate_regret)
        low = np.zeros_like(allowed)
        for halving in range(54):
            middle = np.minimum(low + 0.5**halving, 1)
            low = np.where(self._of_shares(middle) <= allowed, middle, low)
        if self.is_calibrated:
            low = np.where(allowed > 0, low, 0)
        return _unwrap(self.max_regret * low)

    @property
    def is_calibrated(self) -> bool:
        """Whether ``T`` is above 0 at a small regret."""
        small, largest = self._of_shares(np.array([SMALL_REGRETS[0], 1]))
        return bool(small > _NEGLIGIBLE * largest)

    @property
    def growth_rate(self) -> float:
        """The slope of ``ln T`` against ``ln t`` near 0."""
        if not self.is_calibrated:
            return math.inf
        regrets = np.array(SMALL_REGRETS)
        rise, run = np.diff(np.log([self._of_shares(regrets), regrets]))[:, 0]
        return round(float(rise / run), 1)

    def _of_shares(self, shares: Array) -> Array:
        values = self._unit_transform(shares.ravel()).reshape(shares.shape)
        return np.asarray(self._height * np.maximum(values, 0))

    def _scaled(self, weight: float, factor: float = 1) -> "ConsistencyBound":
        """Return ``factor * weight * T(t / weight)``, for classes of this total weight."""
        kind = "estimate" if self.kind == "estimate" else "valid"
        return replace(self, kind=kind, max_regret=weight, _height=factor * weight)


def _not_negative(name: str, values: ArrayLike) -> Array:
    array = as_floats(name, values)
    if not (array >= 0).all():
        raise ValueError(f"{name} must not be negative or NaN; got {array.min()}.")
    return array


def _unwrap(values: Array) -> Any:
    return values if values.ndim else float(values)
