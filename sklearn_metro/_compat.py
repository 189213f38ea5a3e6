"""Every private name of scikit-learn that this library uses.

A release of scikit-learn may move any of them, and this is then the one file to mend.
``make test-newest`` finds what has moved.
"""

from typing import Any

from sklearn.base import _fit_context as fit_context
from sklearn.metrics._scorer import _BaseScorer as BaseScorer
from sklearn.model_selection._search import BaseSearchCV
from sklearn.utils import _safe_indexing as safe_indexing
from sklearn.utils._optional_dependencies import check_matplotlib_support
from sklearn.utils._param_validation import (
    HasMethods,
    Interval,
    Options,
    RealNotInt,
    StrOptions,
    validate_params,
)
from sklearn.utils._response import (
    _get_response_values_binary as get_response_values_binary,
)

__all__ = [
    "BaseScorer",
    "BaseSearchCV",
    "HasMethods",
    "Interval",
    "Options",
    "RealNotInt",
    "StrOptions",
    "boosted_nodes",
    "callback_context",
    "callback_metadata",
    "check_matplotlib_support",
    "check_parameters",
    "fit_context",
    "get_response_values_binary",
    "safe_indexing",
    "validate_params",
]


def check_parameters(estimator: Any) -> None:
    """Refuse parameters that break the estimator's ``_parameter_constraints``."""
    estimator._validate_params()


def boosted_nodes(booster: Any) -> tuple[list[list[Any]], Any]:
    """Return the node arrays of each tree of a histogram booster, and its intercept.

    Within a round, the trees come in the order of the classes.
    """
    fields = "is_leaf left right feature_idx num_threshold missing_go_to_left value"
    trees = (tree.nodes for of_round in booster._predictors for tree in of_round)
    arrays = [[nodes[field] for field in fields.split()] for nodes in trees]
    return arrays, booster._baseline_prediction.ravel()


def callback_context(estimator: Any) -> Any:
    """Set the estimator's callbacks up, and return the context of its ``fit``."""
    return estimator._init_callback_context(max_subtasks=None)


def callback_metadata(
    estimator: Any, context: Any, hook: str, metadata: dict[str, Any]
) -> dict[str, Any] | None:
    """Return the metadata for a hook of the callbacks, less what routing would refuse."""
    if not (metadata and hasattr(estimator, "_skl_callbacks")):
        return None
    # From scikit-learn 1.10 on, callbacks must request their metadata.
    if routing := getattr(context, "_callbacks_routing", None):
        return {key: metadata[key] for key in routing.consumes(hook, metadata)}
    return metadata
