"""The names by which margin losses can be asked for."""

from ._linear_core import LinearCore
from ._margin import (
    Exponential,
    GeneralizedCrossEntropy,
    Hinge,
    Logistic,
    MarginLoss,
    Quadratic,
    RhoMargin,
    Sigmoid,
)

_BY_NAME: dict[str, MarginLoss] = {
    "exponential": Exponential(),
    "logistic": Logistic(),
    "quadratic": Quadratic(),
    "hinge": Hinge(),
    "sigmoid": Sigmoid(),
    "rho_margin": RhoMargin(),
    "gce": GeneralizedCrossEntropy(),
    "mae": GeneralizedCrossEntropy(q=1.0),
    "linear_core": LinearCore(),
}


def get_loss(loss: str | MarginLoss) -> MarginLoss:
    """Return the margin loss that a name or an instance stands for."""
    if isinstance(loss, MarginLoss):
        return loss
    if isinstance(loss, str) and loss in _BY_NAME:
        return _BY_NAME[loss]
    error = ValueError if isinstance(loss, str) else TypeError
    raise error(
        f"Unknown loss {loss!r}. Use one of {', '.join(map(repr, _BY_NAME))}, or an "
        "instance of sklearn_metro.losses.MarginLoss such as Sigmoid(k=2)."
    )


def loss_name(loss: MarginLoss) -> str:
    """Return the name of a built-in loss, or the class name of any other."""
    alike = [name for name, known in _BY_NAME.items() if type(known) is type(loss)]
    equal = [name for name in alike if _BY_NAME[name] == loss]
    return [*equal, *alike, type(loss).__name__][0]
