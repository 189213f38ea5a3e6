"""Displays, in the manner of scikit-learn's. They need matplotlib, the ``plot`` extra."""

from ._bound import LossBoundDisplay
from ._deferral import DeferralDisplay
from ._label_scores import LabelScoreDisplay
from ._operating_point import OperatingPointDisplay
from ._robustness import RobustnessDisplay
from ._search import FrankWolfeDisplay, SearchDisplay

__all__ = [
    "DeferralDisplay",
    "FrankWolfeDisplay",
    "LabelScoreDisplay",
    "LossBoundDisplay",
    "OperatingPointDisplay",
    "RobustnessDisplay",
    "SearchDisplay",
]
