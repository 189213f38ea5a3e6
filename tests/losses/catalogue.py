"""Every exported margin and multi-class loss, by default and in its other variants."""

from inspect import isabstract

from sklearn_metro import losses
from sklearn_metro.losses import (
    CompSumLoss,
    ConstrainedLoss,
    GeneralizedCrossEntropy,
    LinearCore,
    MarginLoss,
    MaxLoss,
    MulticlassLoss,
    OneVsAllLoss,
    PolynomialHinge,
    RhoMargin,
    Sigmoid,
    SumLoss,
)


def defaults(base):
    exported = [getattr(losses, name) for name in losses.__all__]
    classes = [c for c in exported if isinstance(c, type) and issubclass(c, base)]
    return [c() for c in classes if not isabstract(c)]


LINEAR_CORES = [
    LinearCore(tail, symmetric=symmetric)
    for tail in ("logistic", "exponential")
    for symmetric in (False, True)
]
MARGIN_LOSSES = [
    *defaults(MarginLoss),
    *LINEAR_CORES[1:],
    LinearCore(tau=0),
    LinearCore("exponential", tau=2.5, symmetric=True),
    PolynomialHinge(1),
    PolynomialHinge(1.5),
    Sigmoid(0.3),
    RhoMargin(2),
    GeneralizedCrossEntropy(1),
]
MULTICLASS_LOSSES = [
    *defaults(MulticlassLoss),
    *(CompSumLoss(name) for name in ("exponential", "gce", "mae")),
    *(
        form(name)
        for form in (SumLoss, MaxLoss, ConstrainedLoss, OneVsAllLoss)
        for name in ("hinge", "linear_core", "rho_margin")
    ),
    SumLoss("exponential"),
    ConstrainedLoss("exponential"),
    ConstrainedLoss("quadratic"),
    ConstrainedLoss(LinearCore("exponential", tau=0.5)),
    OneVsAllLoss(piecewise_linear=False),
]
