"""From the ``estimator`` parameter to a model."""

import sys
from typing import Any

import torch
from sklearn.base import is_regressor
from sklearn.ensemble import StackingClassifier
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputClassifier
from sklearn.pipeline import Pipeline

from ._auto._model import NOT_NESTED, AutoModel
from ._base import Model
from ._linear import LinearModel
from ._pipeline import PipelineModel
from ._torch import SkorchModel
from ._wrapped._model import WrappedModel
from ._wrapped._precomputed import PRECOMPUTED, PrecomputedModel


def resolve_model(estimator: Any, *, precomputed: bool = False) -> Model:
    """Return the model that an ``estimator`` parameter stands for.

    ``precomputed`` says whether the estimator can do without training.
    """
    if precomputed and isinstance(estimator, str) and estimator in PRECOMPUTED:
        return PrecomputedModel(estimator)
    if is_auto(estimator):
        return AutoModel()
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
            "estimator must be None, 'auto', a model such as LinearModel(), a skorch net "
            "or a scikit-learn classifier (only METROClassifier, MMOClassifier, "
            "ExampleFClassifier and MacroAtKClassifier take 'precomputed' and "
            f"'precomputed_scores'); got {estimator!r}."
        )
    last = estimator
    while isinstance(last, Pipeline):
        last = last.steps[-1][1]
    if isinstance(last, AutoModel):
        raise ValueError(NOT_NESTED)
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


def is_auto(estimator: Any) -> bool:
    """Say whether an ``estimator`` parameter is the word for ``AutoModel()``."""
    return isinstance(estimator, str) and estimator == "auto"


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
