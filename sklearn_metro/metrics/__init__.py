"""What is measured: metrics of the confusion counts, score functions and scorers."""

from ._at_k_scores import at_k_score, at_k_scorer
from ._costs import CostMatrix
from ._deferral import deferral_scorer
from ._entities import entity_f1_scorer
from ._linear_fractional import (
    BalancedAccuracy,
    FBeta,
    Jaccard,
    LinearFractional,
    WeightedAccuracy,
)
from ._operating import (
    PrecisionAtBudget,
    PrecisionAtRecall,
    RecallAtFPR,
    RecallAtPrecision,
)
from ._propensity import PropensityPrecision
from ._scorers import fbeta_scorer, jaccard_scorer, metric_scorer
from ._scores import metric_score

__all__ = [
    "BalancedAccuracy",
    "CostMatrix",
    "FBeta",
    "Jaccard",
    "LinearFractional",
    "PrecisionAtBudget",
    "PrecisionAtRecall",
    "PropensityPrecision",
    "RecallAtFPR",
    "RecallAtPrecision",
    "WeightedAccuracy",
    "at_k_score",
    "at_k_scorer",
    "deferral_scorer",
    "entity_f1_scorer",
    "fbeta_scorer",
    "jaccard_scorer",
    "metric_score",
    "metric_scorer",
]
