"""What a wrapped classifier can and cannot do."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn import get_config
from sklearn.base import BaseEstimator
from sklearn.utils import InputTags, get_tags
from sklearn.utils.validation import check_is_fitted

from ..._inputs.features import check_raw_features
from ..._inputs.nested import is_frozen
from .._base import Capabilities, Model, Trainer
from .._objectives import Task
from ._keywords import as_keywords, resamples, weight_routes
from ._trainers import FrozenTrainer, WrappedTrainer


class WrappedModel(Model):
    """A scikit-learn classifier, Pipeline or ``FrozenEstimator``."""

    def __init__(self, classifier: Any) -> None:
        self.classifier = classifier

    @property
    def _can(self) -> Capabilities:
        classifier, trains = self.classifier, not is_frozen(self.classifier)
        return Capabilities(
            training=trains,
            costs=trains
            and self._takes_weights
            and get_tags(classifier).target_tags.single_output,
            probabilities=hasattr(classifier, "predict_proba")
            and not resamples(classifier),
        )

    def _why_not(self, capability: str) -> str:
        if capability != "probabilities" and is_frozen(self.classifier):
            return f"{self._name} is already fitted"
        if capability in ("costs", "probabilities") and resamples(self.classifier):
            return f"{self._name} resamples its rows, which weights cannot follow"
        if capability == "costs" and self._takes_weights:
            return f"{self._name} cannot weigh each label by itself"
        return super()._why_not(capability)

    @property
    def _name(self) -> str:
        return type(self.classifier).__name__

    @property
    def _takes_weights(self) -> bool:
        return weight_routes(self.classifier)[0] is not None

    def _check_features(self, owner: BaseEstimator, X: Any, *, reset: bool) -> Any:
        return check_raw_features(owner, X, reset=reset)

    def _check_task(self, *, weighted: bool, device: torch.device | None) -> None:
        name = self._name
        if device is not None and device.type != "cpu":
            raise ValueError(
                f"device={str(device)!r} does not reach {name}. Leave device=None, and "
                "set the classifier's own option if it has one."
            )
        if self._input_tags().pairwise:
            raise ValueError(
                f"{name} takes a precomputed kernel or distances, which cannot be cut "
                "into folds by row. Give it the features."
            )
        if weighted and not (is_frozen(self.classifier) or self._takes_weights):
            raise ValueError(
                f"The rows have weights or costs, but {self._why_not('costs')}. Use a "
                "classifier that takes them, or fit it yourself and wrap it in "
                "FrozenEstimator."
            )

    def _fit_keywords(self, params: dict[str, Any]) -> dict[str, Any]:
        if is_frozen(self.classifier):
            return super()._fit_keywords(params)
        routed = get_config()["enable_metadata_routing"]
        return as_keywords(self.classifier, params, routed=routed)

    def _input_tags(self) -> InputTags:
        return get_tags(self.classifier).input_tags

    def _trainer(self, task: Task) -> Trainer[Any]:
        if self._can.training:
            return WrappedTrainer(self.classifier, task)
        check_is_fitted(self.classifier)
        return FrozenTrainer(self.classifier, task)


def frozen_classes(estimator: Any, classes: NDArray[Any]) -> NDArray[Any]:
    """Return the sorted classes of y, or those of a frozen classifier that knows more."""
    if not is_frozen(estimator):
        return classes
    check_is_fitted(estimator)
    known = np.sort(estimator.classes_)
    if not set(classes.tolist()) <= set(known.tolist()):
        raise ValueError(
            f"The frozen classifier knows the classes {known.tolist()[:10]}, but y has "
            f"{classes.tolist()[:10]}. Pass the labels of its own fit."
        )
    return known if len(known) > len(classes) else classes
