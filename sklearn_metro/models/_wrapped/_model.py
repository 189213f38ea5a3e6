"""What a wrapped classifier can and cannot do."""

from typing import Any

import torch
from sklearn.base import BaseEstimator
from sklearn.utils import InputTags, get_tags

from ..._inputs.features import check_raw_features
from ..._inputs.nested import is_frozen
from .._base import Model, Trainer
from .._objectives import Task
from ._trainers import FrozenTrainer, WrappedTrainer, weight_routes


class WrappedModel(Model):
    """A scikit-learn classifier, Pipeline or ``FrozenEstimator``."""

    def __init__(self, classifier: Any) -> None:
        self.classifier = classifier

    @property
    def _lacks(self) -> dict[str, str]:
        name = type(self.classifier).__name__
        lacks = {"loss": f"{name} minimises a loss of its own"}
        if not hasattr(self.classifier, "predict_proba"):
            lacks["probabilities"] = f"{name} gives no probabilities"
        if is_frozen(self.classifier):
            abilities = "loss", "costs", "training"
            return lacks | dict.fromkeys(abilities, f"{name} is already fitted")
        if weight_routes(self.classifier)[0] is None:
            lacks["costs"] = f"{name} takes no sample_weight"
        elif not get_tags(self.classifier).target_tags.single_output:
            lacks["costs"] = f"{name} cannot weigh each label by itself"
        return lacks

    def _check_features(self, owner: BaseEstimator, X: Any, *, reset: bool) -> Any:
        return check_raw_features(owner, X, reset=reset)

    def _check_task(self, *, weighted: bool, device: torch.device | None) -> None:
        name = type(self.classifier).__name__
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
        if weighted and not (
            is_frozen(self.classifier) or weight_routes(self.classifier)[0]
        ):
            raise ValueError(
                f"sample_weight was given, but {self._lacks['costs']}. Use a classifier "
                "that does, or fit it yourself and wrap it in FrozenEstimator."
            )

    def _input_tags(self) -> InputTags:
        return get_tags(self.classifier).input_tags

    def _trainer(self, task: Task) -> Trainer[Any]:
        kind = FrozenTrainer if is_frozen(self.classifier) else WrappedTrainer
        return kind(self.classifier, task)
