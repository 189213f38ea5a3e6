"""From the ``estimator`` parameter to a model, and from fitted models to scores."""

import sys
from copy import copy
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, is_regressor
from sklearn.ensemble import StackingClassifier
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputClassifier
from sklearn.pipeline import Pipeline

from ._base import Blend, Model, ScoringModel
from ._linear import LinearModel
from ._objectives import Outputs
from ._pipeline import PipelineModel, pipeline_scores
from ._torch import SkorchModel
from ._wrapped._model import WrappedModel
from ._wrapped._precomputed import PRECOMPUTED, PrecomputedModel
from ._wrapped._scores import classifier_scores


def resolve_model(estimator: Any, *, precomputed: bool = False) -> Model:
    """Return the model that an ``estimator`` parameter stands for.

    ``precomputed`` says whether the estimator can do without training.
    """
    if precomputed and isinstance(estimator, str) and estimator in PRECOMPUTED:
        return PrecomputedModel(estimator)
    if estimator is None:
        return LinearModel()
    if isinstance(estimator, Model):
        return estimator
    if _is_skorch_net(estimator):
        return SkorchModel(estimator)
    if isinstance(estimator, torch.nn.Module):
        raise TypeError(
            "estimator is a bare torch module. Pass TorchModel(factory), where "
            "factory(n_features, n_outputs) builds it, or wrap it in a skorch net."
        )
    if isinstance(estimator, type):
        raise TypeError(
            f"estimator is the class {estimator.__name__}; pass an instance of it."
        )
    if not all(hasattr(estimator, name) for name in ("fit", "__sklearn_tags__")):
        raise TypeError(
            "estimator must be None, a LinearModel, MLPModel or TorchModel, a skorch net "
            "or a scikit-learn classifier (only METROClassifier, MMOClassifier, "
            "ExampleFClassifier and MacroAtKClassifier take 'precomputed' and "
            f"'precomputed_scores'); got {estimator!r}."
        )
    last = estimator
    while isinstance(last, Pipeline):
        last = last.steps[-1][1]
    if isinstance(last, Model) or _is_skorch_net(last):
        return PipelineModel(estimator, resolve_model(last))
    # A stack shows its methods only once it has fitted its default last step.
    methods = "decision_function", "predict_proba"
    gives_scores = isinstance(last, StackingClassifier) or any(
        hasattr(estimator, name) for name in methods
    )
    if not gives_scores or is_regressor(estimator):
        raise TypeError(
            f"{type(estimator).__name__} gives no class scores. estimator must be a "
            "classifier with decision_function or predict_proba."
        )
    return WrappedModel(estimator)


def resolve_label_model(estimator: Any) -> Model:
    """Return the model for many labels."""
    return resolve_model(unwrap_labels(estimator), precomputed=True)


def unwrap_labels(estimator: Any) -> Any:
    """Take off a wrapper that fits one classifier for each label.

    That is done here, where a label can have costs of its own or a single class.
    """
    is_wrapper = isinstance(estimator, OneVsRestClassifier | MultiOutputClassifier)
    return estimator.estimator if is_wrapper else estimator


def _is_skorch_net(estimator: Any) -> bool:
    # Whoever holds a skorch net has imported skorch.
    skorch = sys.modules.get("skorch")
    return skorch is not None and isinstance(estimator, skorch.NeuralNet)


def require(model: Model, capability: str, asker: str, cure: str) -> None:
    """Refuse, naming both sides, a setting that needs one of the ``Capabilities``."""
    if not getattr(model._can, capability):
        raise ValueError(f"{asker}, but {model._why_not(capability)}. {cure}")


#: The cure for a model that can train only its own loss.
USE_OUR_MODEL = "Use a LinearModel, MLPModel, TorchModel or skorch net"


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
