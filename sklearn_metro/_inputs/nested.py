"""Reach the estimator inside pipelines, searches and ``FrozenEstimator``."""

from typing import Any

import numpy as np
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline


def unwrap(fitted: Any) -> tuple[list[Any], Any]:
    """Return the transformers that the rows pass through, and what they arrive at."""
    steps: list[Any] = []
    while True:
        if isinstance(fitted, FrozenEstimator):
            fitted = fitted.estimator
        elif isinstance(fitted, Pipeline):
            *earlier, fitted = (step for _, step in fitted.steps)
            # Samplers and "passthrough" leave new rows as they are.
            steps += [step for step in earlier if hasattr(step, "transform")]
        elif hasattr(fitted, "best_estimator_"):
            fitted = fitted.best_estimator_
        else:
            return steps, fitted


def transform(steps: list[Any], X: Any) -> Any:
    """Pass rows through fitted transformers."""
    for step in steps:
        X = step.transform(X)
    return X


def reach_deferral(fitted: Any, X: Any) -> tuple[Any, Any]:
    """Return the deferral estimator inside, and the rows as it receives them."""
    steps, final = unwrap(fitted)
    if not hasattr(final, "route"):
        raise TypeError(
            f"{type(final).__name__} is not a TwoStageDeferral or a SequentialDeferral, "
            "or a Pipeline or a fitted search (with refit) that ends in one."
        )
    return final, transform(steps, X)


def is_frozen(estimator: Any) -> bool:
    """Say whether the classifier, or the last step of a Pipeline, is fitted for good."""
    if isinstance(estimator, Pipeline):
        return is_frozen(estimator.steps[-1][1])
    return isinstance(estimator, FrozenEstimator)


def fitted_attribute(estimator: Any, *names: str) -> Any:
    """Return the first of these that is set, looking through pipelines and wrappers."""
    while estimator is not None:
        for name in names:
            if getattr(estimator, name, None) is not None:
                return getattr(estimator, name)
        estimator = _inside(estimator)
    return None


def _inside(outer: Any) -> Any:
    if isinstance(outer, Pipeline):
        return outer[-1]
    for link in ("best_estimator_", "estimator_"):
        inner = getattr(outer, link, None)
        # One that was fitted on codes of the classes knows them by other names.
        ours, theirs = (getattr(each, "classes_", None) for each in (outer, inner))
        is_recoded = (
            isinstance(ours, np.ndarray)
            and isinstance(theirs, np.ndarray)
            and ours.tolist() != theirs.tolist()
        )
        if inner is not None and not is_recoded:
            return inner
    return getattr(outer, "estimator", None)
