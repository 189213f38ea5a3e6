"""Margin losses: non-increasing functions of ``t = y * score``, with y in {-1, 1}."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from numbers import Real
from typing import ClassVar

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

# exp(30) is 1e13, so its square, which Adam stores, still fits in float32.
_LARGEST_EXPONENT = 30.0
# Stands for an infinite score, which would give NaN when weighted by zero.
FAR = 1e30


def reset_shortcuts(
    subclass: type, base: type, formulas: set[str], *names: str
) -> None:
    """Keep a subclass with a formula of its own from inheriting closed forms."""
    if formulas & vars(subclass).keys():
        for name in set(names) - vars(subclass).keys():
            setattr(subclass, name, getattr(base, name))


class MarginLoss(ABC):
    """Base class of the margin losses.

    An instance maps a tensor of margins to a tensor of losses of the same shape. To
    add a loss, subclass this and write ``__call__`` in differentiable torch
    operations.

    Attributes
    ----------
    convex : bool
        Whether the loss is convex. One that is not has flat regions, so training
        starts it from a logistic fit. False unless a subclass says otherwise.

    Examples
    --------
    >>> import torch
    >>> from sklearn_metro.losses import MarginLoss
    >>> class Savage(MarginLoss):
    ...     def __call__(self, margins):
    ...         return torch.sigmoid(-margins) ** 2
    >>> Savage()(torch.zeros(2))
    tensor([0.2500, 0.2500])
    """

    convex: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        shortcuts = "_value_and_slope", "_smoothed", "_best_margin"
        reset_shortcuts(cls, MarginLoss, {"__call__"}, *shortcuts)

    @abstractmethod
    def __call__(self, margins: Tensor) -> Tensor:
        """Return the loss of each margin."""

    def _value_and_slope(self, margins: Tensor) -> tuple[Tensor, Tensor]:
        """Return the loss and its derivative; a closed form halves a solver's step."""
        with torch.enable_grad():
            margins = margins.detach().requires_grad_()
            value = self(margins)
            (slope,) = torch.autograd.grad(value.sum(), margins)
        return value.detach(), slope

    def _smoothed(self, width: float) -> "MarginLoss":
        """Return the loss with its kinks rounded off, or itself if it has none."""
        return self

    def _best_margin(self, log_odds: Tensor) -> Tensor | None:
        """Return the score of least risk at log-odds above 0, if a formula gives it.

        The risk must fall all the way from a score of 0 to this one.
        """
        return None

    def _transform(self, regret: Tensor, limit: float) -> Tensor | None:
        """Return the least excess risk of a wrong score, if a formula gives it."""
        best = self._best_margin(2 * regret.atanh())
        if best is None:
            return None
        best = best.nan_to_num(0).clamp(max=min(limit, FAR))

        def risk(margins: Tensor) -> Tensor:
            return ((1 + regret) * self(margins) + (1 - regret) * self(-margins)) / 2

        # The cheapest wrong score is 0 for a convex loss, and a far one for the ramp.
        return torch.minimum(risk(0 * best), risk(-best)) - risk(best)


def _check_parameter(name: str, value: float, upper: float = math.inf) -> None:
    if not (isinstance(value, Real) and 0 < value <= upper and math.isfinite(value)):
        limit = "" if upper == math.inf else f" and at most {upper:g}"
        raise ValueError(f"{name} must be a number above 0{limit}; got {value!r}.")


@dataclass(frozen=True)
class Logistic(MarginLoss):
    """The logistic loss, ``ln(1 + exp(-t))``."""

    convex = True

    def __call__(self, margins: Tensor) -> Tensor:
        """Return the loss of each margin."""
        return -logsigmoid(margins)

    def _value_and_slope(self, margins: Tensor) -> tuple[Tensor, Tensor]:
        return logsigmoid(margins).neg_(), margins.neg().sigmoid_().neg_()

    def _best_margin(self, log_odds: Tensor) -> Tensor:
        return log_odds


@dataclass(frozen=True)
class Exponential(MarginLoss):
    """The exponential loss, ``exp(-t)``.

    Below ``t = -30`` it continues along its tangent, so that the loss and its
    gradient stay finite in float32.
    """

    convex = True

    def __call__(self, margins: Tensor) -> Tensor:
        """Return the loss of each margin."""
        capped = margins.clamp(min=-_LARGEST_EXPONENT)
        return torch.exp(-capped) * (1 + (capped - margins))

    def _best_margin(self, log_odds: Tensor) -> Tensor:
        return log_odds / 2


@dataclass(frozen=True)
class Quadratic(MarginLoss):
    """The quadratic (squared hinge) loss, ``max(0, 1 - t) ** 2``."""

    convex = True

    def __call__(self, margins: Tensor) -> Tensor:
        """Return the loss of each margin."""
        return torch.relu(1 - margins).square()

    def _best_margin(self, log_odds: Tensor) -> Tensor:
        return torch.tanh(log_odds / 2)


@dataclass(frozen=True)
class Hinge(MarginLoss):
    """The hinge loss, ``max(0, 1 - t)``."""

    convex = True

    def __call__(self, margins: Tensor) -> Tensor:
        """Return the loss of each margin."""
        return torch.relu(1 - margins)

    def _smoothed(self, width: float) -> MarginLoss:
        return _RoundedHinges(((1.0, 1.0),), width)

    def _best_margin(self, log_odds: Tensor) -> Tensor:
        return torch.ones_like(log_odds)


@dataclass(frozen=True)
class PolynomialHinge(MarginLoss):
    """The polynomial hinge loss, ``max(0, 1 - t) ** degree``.

    Parameters
    ----------
    degree : float, default=3
        1 or more; 1 gives :class:`Hinge` and 2 :class:`Quadratic`.
    """

    degree: float = 3

    convex = True

    def __post_init__(self) -> None:
        if not (isinstance(self.degree, Real) and 1 <= self.degree < math.inf):
            raise ValueError(
                f"degree must be a number, 1 or more; got {self.degree!r}."
            )

    def __call__(self, margins: Tensor) -> Tensor:
        """Return the loss of each margin."""
        return Hinge()(margins).pow(self.degree)

    def _smoothed(self, width: float) -> MarginLoss:
        return Hinge()._smoothed(width) if self.degree == 1 else self

    def _best_margin(self, log_odds: Tensor) -> Tensor:
        return torch.tanh(log_odds / (2 * (self.degree - 1)))


@dataclass(frozen=True)
class Sigmoid(MarginLoss):
    """The sigmoid loss, ``1 - tanh(k * t)``: bounded, smooth and not convex.

    Parameters
    ----------
    k : float, default=1.0
        Steepness, above 0.
    """

    k: float = 1.0

    def __post_init__(self) -> None:
        _check_parameter("k", self.k)

    def __call__(self, margins: Tensor) -> Tensor:
        """Return the loss of each margin."""
        # Through tanh the float32 gradient is exactly zero from |t| = 9; this form
        # keeps it until it underflows.
        return 2 * logsigmoid(-2 * self.k * margins).exp()

    def _value_and_slope(self, margins: Tensor) -> tuple[Tensor, Tensor]:
        value = (margins * (-2 * self.k)).sigmoid_().mul_(2)
        return value, (value - 2).mul_(value).mul_(self.k)

    def _best_margin(self, log_odds: Tensor) -> Tensor:
        return torch.full_like(log_odds, math.inf)


@dataclass(frozen=True)
class RhoMargin(MarginLoss):
    """The rho-margin (ramp) loss, ``min(1, max(0, 1 - t / rho))``.

    It is flat, and so has no gradient, outside ``0 <= t <= rho``.

    Parameters
    ----------
    rho : float, default=1.0
        The margin from which a row costs nothing, above 0.
    """

    rho: float = 1.0

    def __post_init__(self) -> None:
        _check_parameter("rho", self.rho)

    def __call__(self, margins: Tensor) -> Tensor:
        """Return the loss of each margin."""
        return (1 - margins / self.rho).clamp(0, 1)

    def _smoothed(self, width: float) -> MarginLoss:
        hinges = ((self.rho, 1 / self.rho), (0.0, -1 / self.rho))
        return _RoundedHinges(hinges, width * self.rho)

    def _best_margin(self, log_odds: Tensor) -> Tensor:
        return torch.full_like(log_odds, self.rho)


@dataclass(frozen=True)
class GeneralizedCrossEntropy(MarginLoss):
    """Generalised cross-entropy, ``(1 - sigmoid(t) ** q) / q``: bounded by ``1 / q``.

    Parameters
    ----------
    q : float, default=0.7
        In (0, 1]. Towards 0 the loss tends to the logistic loss; at 1 it is the mean
        absolute error of the probability.
    """

    q: float = 0.7

    def __post_init__(self) -> None:
        _check_parameter("q", self.q, upper=1)

    def __call__(self, margins: Tensor) -> Tensor:
        """Return the loss of each margin."""
        exponent = self.q * logsigmoid(margins)
        # expm1 is exact near 0, but its gradient, expm1 + 1, cancels far from it.
        return (
            -torch.where(exponent > -1, exponent.expm1(), exponent.exp() - 1) / self.q
        )

    def _value_and_slope(self, margins: Tensor) -> tuple[Tensor, Tensor]:
        if self.q == 0.5:  # METRO's own; a root is quicker than two more exponentials.
            root, miss = margins.sigmoid().sqrt_(), margins.neg().sigmoid_()
            return miss.div(root + 1).mul_(2), miss.mul_(root).neg_()
        exponent = logsigmoid(margins).mul_(self.q).clamp_(min=-_LARGEST_EXPONENT)
        value = exponent.expm1_().div_(-self.q)
        return value, (value * self.q).sub_(1).mul_(margins.neg().sigmoid_())

    def _best_margin(self, log_odds: Tensor) -> Tensor:
        return log_odds / (1 - self.q)


@dataclass(frozen=True)
class _RoundedHinges(MarginLoss):
    """A sum of ``weight * max(0, kink - t)``, each a parabola near its kink."""

    hinges: tuple[tuple[float, float], ...]
    width: float

    def __call__(self, margins: Tensor) -> Tensor:
        return self._value_and_slope(margins)[0]

    def _value_and_slope(self, margins: Tensor) -> tuple[Tensor, Tensor]:
        value, slope = torch.zeros_like(margins), torch.zeros_like(margins)
        for kink, weight in self.hinges:
            gap = kink + self.width / 2 - margins
            share = (gap / self.width).clamp(0, 1)
            value += weight * share * (gap - share * (self.width / 2))
            slope -= weight * share
        return value, slope
