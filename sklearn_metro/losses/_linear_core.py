"""Linear-Core losses: a slope of -1 around zero, joined smoothly to convex tails."""

import math
from dataclasses import dataclass
from numbers import Real

import torch
from torch import Tensor

from ._margin import Exponential, Logistic, MarginLoss

# Each tail with the factor that gives it a slope of -1 at zero.
_TAILS: dict[str, tuple[MarginLoss, float]] = {
    "logistic": (Logistic(), 2.0),
    "exponential": (Exponential(), 1.0),
}


@dataclass(frozen=True)
class LinearCore(MarginLoss):
    """A convex, differentiable loss that is linear on ``-tau <= t <= tau``.

    The linear core gives it the hinge's linear bound for two classes, and the tails
    keep it smooth. With ``G(z) = 2 ln(1 + exp(z))`` or ``exp(z)``, it is ``G(tau - t)``
    above the core and ``tau - t + G(0)`` on it.

    Parameters
    ----------
    tail : {"logistic", "exponential"}, default="logistic"
        The function ``G``.
    tau : float, default=1.0
        Half the width of the core, 0 or more.
    symmetric : bool, default=False
        Whether the loss follows the tail below the core too, as
        ``G(-tau - t) + 2 * tau``. If not it stays linear there, so that no row pulls
        harder than any other wrong one.

    Examples
    --------
    >>> import torch
    >>> from sklearn_metro.losses import LinearCore
    >>> LinearCore("exponential")(torch.tensor([-3.0, 0.0, 3.0]))
    tensor([5.0000, 2.0000, 0.1353])
    """

    tail: str = "logistic"
    tau: float = 1.0
    symmetric: bool = False

    convex = True

    def __post_init__(self) -> None:
        if self.tail not in tuple(_TAILS):
            raise ValueError(f"tail must be one of {tuple(_TAILS)}; got {self.tail!r}.")
        if not (isinstance(self.tau, Real) and 0 <= self.tau < math.inf):
            raise ValueError(f"tau must be a number, 0 or more; got {self.tau!r}.")
        if self.symmetric not in (True, False):
            raise ValueError(f"symmetric must be a boolean; got {self.symmetric!r}.")

    def __call__(self, margins: Tensor) -> Tensor:
        """Return the loss of each margin."""
        tail, factor = _TAILS[self.tail]
        core = self._core(margins)
        # Whichever side of a joint the clamp's gradient takes, the slopes sum to -1.
        return self.tau - core + factor * tail(margins - core)

    def _value_and_slope(self, margins: Tensor) -> tuple[Tensor, Tensor]:
        tail, factor = _TAILS[self.tail]
        core = self._core(margins)
        value, slope = tail._value_and_slope(margins - core)
        return torch.add(self.tau - core, value, alpha=factor), slope.mul_(factor)

    def _best_margin(self, log_odds: Tensor) -> Tensor:
        # Beyond the core, the ratio of the slopes on the two sides equals the odds.
        if self.tail == "exponential":
            return self.tau + (log_odds / 2 if self.symmetric else log_odds)
        if self.symmetric:
            return self.tau + log_odds
        return self.tau + log_odds + torch.log(2 - torch.exp(-log_odds))

    def _core(self, margins: Tensor) -> Tensor:
        """Return the part of each margin that lies on the linear stretch."""
        return margins.clamp(-self.tau if self.symmetric else None, self.tau)
