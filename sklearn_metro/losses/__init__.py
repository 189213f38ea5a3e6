"""What is minimised: margin losses and their cost-sensitive forms, in plain torch."""

from ._adversarial import SmoothAdversarialLoss
from ._asymmetric import asymmetric_loss
from ._ball import Ball
from ._cost_sensitive import CostSensitiveLoss, cost_sensitive_loss
from ._deferral import (
    one_vs_all_deferral_loss,
    softmax_deferral_loss,
    two_stage_deferral_loss,
)
from ._linear_core import LinearCore
from ._margin import (
    Exponential,
    GeneralizedCrossEntropy,
    Hinge,
    Logistic,
    MarginLoss,
    PolynomialHinge,
    Quadratic,
    RhoMargin,
    Sigmoid,
)
from ._multiclass import (
    CompSumLoss,
    ConstrainedLoss,
    MaxLoss,
    MulticlassLoss,
    OneVsAllLoss,
    SumLoss,
)
from ._multilabel import MultilabelMetricLoss, label_set_loss
from ._preference import preference_loss
from ._sampled_sequence import single_site_loss, structured_linear_core_loss
from ._sequence import crf_loss, structured_hinge_loss

__all__ = [
    "Ball",
    "CompSumLoss",
    "ConstrainedLoss",
    "CostSensitiveLoss",
    "Exponential",
    "GeneralizedCrossEntropy",
    "Hinge",
    "LinearCore",
    "Logistic",
    "MarginLoss",
    "MaxLoss",
    "MulticlassLoss",
    "MultilabelMetricLoss",
    "OneVsAllLoss",
    "PolynomialHinge",
    "Quadratic",
    "RhoMargin",
    "Sigmoid",
    "SmoothAdversarialLoss",
    "SumLoss",
    "asymmetric_loss",
    "cost_sensitive_loss",
    "crf_loss",
    "label_set_loss",
    "one_vs_all_deferral_loss",
    "preference_loss",
    "single_site_loss",
    "softmax_deferral_loss",
    "structured_hinge_loss",
    "structured_linear_core_loss",
    "two_stage_deferral_loss",
]
