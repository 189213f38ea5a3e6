"""What a loss can guarantee."""

from ._bound import ConsistencyBound
from ._consistency import consistency_bound, find_counterexample
from ._costs import cost_sensitive_bound, deferral_bound, label_set_bound
from ._dimension import f1_dimensions
from ._preference import margin_capacity_profile, ranking_certificate
from ._regret import conditional_regret, minimizability_gap

__all__ = [
    "ConsistencyBound",
    "conditional_regret",
    "consistency_bound",
    "cost_sensitive_bound",
    "deferral_bound",
    "f1_dimensions",
    "find_counterexample",
    "label_set_bound",
    "margin_capacity_profile",
    "minimizability_gap",
    "ranking_certificate",
]
