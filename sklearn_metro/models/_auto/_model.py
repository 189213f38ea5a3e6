"""A stack of a few families of models."""

from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.utils import InputTags

from ..._inputs.features import check_raw_features, from_torch
from ..._saving import from_state
from .._base import Blend, Capabilities, ScoringModel, Trainer
from .._blends import blend_scores
from .._objectives import Outputs, Task
from ._combination import LabelNetwork, WeightedSum
from ._table import TableEncoder, Views, check_table

NOT_NESTED = (
    "AutoModel cannot be inside a Pipeline or another AutoModel. Put the transformers in "
    "front of the estimator, or the Pipeline among its families."
)


class Stack(NamedTuple):
    """The fitted families, the name of the view that each reads, and what joins them."""

    encoder: TableEncoder
    families: list[Blend]
    views: list[str]
    #: The state of a ``LabelNetwork`` for labels, and otherwise of a ``WeightedSum``.
    combination: dict[str, Any]
    outputs: Outputs


class AutoModel(ScoringModel):
    """A stack of a few families of models, which ``estimator="auto"`` stands for.

    Each family is cross-fitted on the same folds. Their held-out scores are combined into
    calibrated probabilities, by which the estimator decides. X may be a raw pandas or
    polars frame, with strings, categories, booleans, dates and missing values. Read more
    in the :ref:`guide <auto>`.

    For more than 2,000 labels, and an X of numbers without gaps, ``families="auto"`` fits
    a :class:`LabelTreeModel` instead, which is then the estimator's ``estimator_``.

    Parameters
    ----------
    families : "auto" or list, default="auto"
        What to stack. "auto" goes by the shape of the data. A list may hold "auto", the
        names "linear", "boosting", "extra_trees", "network", "kernel_ridge" and
        "neighbors", models of this library, and scikit-learn classifiers. A Pipeline or a
        ``FrozenEstimator`` gets X as it is, and any other gets it as finite numbers.

    Attributes
    ----------
    history_ : dict of ndarray
        For each family that was tried: its name (``family``), its held-out ``log_loss``
        after calibration, its ``weight`` in the stack, and the ``seconds`` that it took.
        ``score`` is its held-out metric, if the estimator tunes one on the scores. A family
        of weight 0 is not kept. For labels a small network joins the families, and the
        weights only choose them.
    n_features_in_ : int
        Number of columns of X.

    Examples
    --------
    >>> import pandas as pd
    >>> from sklearn_metro import METROClassifier
    >>> from sklearn_metro.models import AutoModel
    >>> X = pd.DataFrame({"country": ["de", "fr", "it", None] * 50, "amount": range(200)})
    >>> y = (X["country"] == "fr") & (X["amount"] > 100)
    >>> model = AutoModel(["linear", "boosting"])
    >>> METROClassifier(model, metric="f2").fit(X, y).score(X, y)
    1.0
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        "families": [str, list, tuple]
    }

    history_: dict[str, NDArray[Any]]
    _stack_: dict[str, Any]

    def __init__(self, families: str | list[Any] = "auto") -> None:
        self.families = families

    @property
    def _can(self) -> Capabilities:
        return Capabilities(
            training=True, probabilities=True, early_stopping=True, stacks=True
        )

    def _why_not(self, capability: str) -> str:
        if capability in ("costs", "custom_loss"):
            return "AutoModel fits probabilities, and leaves the costs to the decision"
        return super()._why_not(capability)

    def _trainer(self, task: Task) -> Trainer[Any]:
        # An estimator's StackFitter has the trainer, since that needs cross-fitting.
        raise ValueError(NOT_NESTED)

    def _check_features(self, owner: BaseEstimator, X: Any, *, reset: bool) -> Any:
        return check_raw_features(owner, check_table(from_torch(X, "X")), reset=reset)

    def _input_tags(self) -> InputTags:
        return InputTags(sparse=True, allow_nan=True, string=True)

    def _scores(self, X: Any, device: torch.device) -> NDArray[np.float64]:
        encoder, families, names, combination, outputs = from_state(Stack, self._stack_)
        views = Views(encoder, X)
        scores = [
            blend_scores(blend, getattr(views, name), outputs, device)
            for blend, name in zip(families, names, strict=True)
        ]
        if outputs == "labels":
            return from_state(LabelNetwork, combination)(scores)
        return from_state(WeightedSum, combination)(scores)
