"""What is done with a fitted blend: check rows for it, score them, and rescale it."""

from copy import copy
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline

from ._base import Blend, Model, ScoringModel
from ._linear import LinearModel
from ._objectives import Outputs
from ._pipeline import pipeline_scores
from ._wrapped._model import WrappedModel
from ._wrapped._precomputed import PrecomputedModel
from ._wrapped._scores import classifier_scores


def check_fitted_features(blend: Blend, owner: BaseEstimator, X: Any) -> Any:
    """Check X as the fitted models read it, even if ``estimator`` was set anew since."""
    member = blend.members[0]
    if isinstance(member, str):
        member = PrecomputedModel(member)
    model = member if isinstance(member, Model) else WrappedModel(member)
    return model._check_features(owner, X, reset=False)


def is_ours(member: Any) -> bool:
    """Say whether a fitted member is a model of this library, or a Pipeline of one."""
    while isinstance(member, Pipeline):
        member = member.steps[-1][1]
    return isinstance(member, ScoringModel)


def mean_importances(members: list[Any], weights: Any = None) -> NDArray[np.float64]:
    """Return the weighted mean of fitted models' ``feature_importances_``.

    A member that is a list has a classifier or a constant for each label.
    """
    members = [member for member in members if not isinstance(member, float)]
    if not members:
        raise AttributeError("There is no model to have feature_importances_.")
    each = [
        mean_importances(m) if isinstance(m, list) else m.feature_importances_
        for m in members
    ]
    weights = None if weights is None else np.abs(weights)
    return np.asarray(np.average(each, axis=0, weights=weights))


def rescale(blend: Blend, slope: float, shift: Any = 0.0) -> Blend:
    """Return the fitted blend whose scores are ``slope * scores + shift``.

    A single linear model takes both into its own coefficients.
    """
    weights, offset = slope * blend.weights, slope * blend.offset + shift
    if len(blend.members) > 1 or not isinstance(blend.members[0], LinearModel):
        return Blend(blend.members, weights, offset)
    model, weight = copy(blend.members[0]), float(weights[0])
    model.coef_ = weight * model.coef_
    model.intercept_ = weight * model.intercept_ + offset
    return Blend([model], np.ones(1), np.zeros_like(offset))


def blend_scores(
    blend: Blend, X: Any, outputs: Outputs, device: torch.device
) -> NDArray[np.float64]:
    """Return a fitted blend's scores of checked rows, of shape (n_samples, n_outputs)."""
    total = blend.offset
    for member, weight in zip(blend.members, blend.weights, strict=True):
        if isinstance(member, ScoringModel):
            total = total + weight * member._scores(X, device)
        elif is_ours(member):
            total = total + weight * pipeline_scores(member, X, device)
        else:
            total = total + weight * classifier_scores(
                member, X, outputs, len(blend.offset)
            )
    if np.isnan(total).any():
        raise ValueError(
            f"The model gave NaN scores for {np.isnan(total).any(1).sum()} rows. Check X "
            "for values far outside those of training."
        )
    return total
