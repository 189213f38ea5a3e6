"""The seam between estimators and models.

An estimator states objectives; a model's :class:`Trainer` minimises them and hands
back fitted scoring functions. Neither side asks what kind the other is.
"""

import math
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils import InputTags, Tags, get_tags
from torch import Tensor

from .._caller import isolated
from .._compat import check_parameters
from .._inputs.features import check_numeric_features
from .._inputs.folds import Fold
from .._saving import Saveable
from .._tensors import CPU
from ._objectives import Objective, Task


class Fit(Protocol):
    """What a trainer keeps of one job. Only that trainer looks any further inside."""

    @property
    def held_out(self) -> Tensor:
        """The scores of the job's held-out rows, of shape (n_rows, n_outputs)."""


State = TypeVar("State", bound=Fit)


class Job(NamedTuple):
    """One fit: an objective, its rows, a seed, and an earlier state to start from.

    A job that holds no rows out is a final refit. One that ``precedes_refit`` sets the
    thresholds of such a job, so it must come as near to the minimum.
    """

    objective: Objective
    fold: Fold
    seed: int
    start: Any
    precedes_refit: bool = False


class Blend(NamedTuple):
    """The scoring function ``sum(weights[i] * members[i](X)) + offset``.

    ``offset`` has one entry for each output, and so may each member's weight.
    """

    members: list[Any]
    weights: NDArray[np.float64]
    offset: NDArray[np.float64]

    @classmethod
    def mean(cls, members: list[Any], n_outputs: int) -> "Blend":
        """Return the plain mean of some models."""
        weights = np.full(len(members), 1 / len(members))
        return cls(members, weights, np.zeros(n_outputs))


class Trainer(ABC, Generic[State]):
    """Fits one model to one task, any number of times."""

    #: The penalties to search, strongest first; None stands for the model's own.
    penalties: Sequence[float | None] = (None,)
    #: How many rows are enough to compare objectives on; more only refine the winner.
    ample_rows: float = math.inf
    #: How many labels to fit at a time, if they can be fitted apart and then joined.
    label_block: int | None = None
    #: Whether it has any use for held-out rows while it trains.
    needs_held_out = True

    @abstractmethod
    def fit(self, jobs: Sequence[Job]) -> list[State]:
        """Run the jobs, which share one loss."""

    @abstractmethod
    def export(self, blend: Blend) -> Blend:
        """Turn a blend of states into an equal blend of fitted, public models."""

    def refit_start(self, states: Sequence[State], sizes: Sequence[float]) -> int:
        """Return the fold to refit from, given the weight that each one trained on."""
        return next(i for i, size in enumerate(sizes) if size >= 0.95 * max(sizes))

    def join(self, blocks: Sequence[Blend]) -> Blend:
        """Return one blend for the labels of several exported ones."""
        (whole,) = blocks
        return whole

    def scored_labels(self, state: State) -> NDArray[Any]:
        """Return the label of each held-out score. A model of ``candidates`` has it."""
        raise NotImplementedError

    def history(self, state: State) -> dict[str, NDArray[Any]] | None:
        """Return a table of the parts that a fit is made of, if it has any."""
        return None

    def warn_if_unconverged(self, states: Sequence[State]) -> None:
        """Warn, once, if any of the states that are kept ran out of iterations."""


@dataclass(frozen=True, kw_only=True)
class Capabilities:
    """What a model can do. It claims nothing by omission."""

    #: It is trained here, so it can also be refitted on all rows.
    training: bool = False
    #: It can weigh each error by its cost.
    costs: bool = False
    #: It minimises whichever loss it is given.
    custom_loss: bool = False
    #: Its scores after a plain fit are log-odds or log-probabilities.
    probabilities: bool = False
    #: Many fits share one pass over the data, so that a further one costs little.
    cheap_candidates: bool = False
    #: It trains in epochs or rounds, and needs held-out rows to stop on.
    early_stopping: bool = False
    #: A weighted sum of its fits is one model of the same kind, with weights for X.
    linear: bool = False
    #: Its lowest margin in a ball is known exactly.
    exact_margins: bool = False
    #: A loss can call it on changed rows, and differentiate by the change.
    input_gradients: bool = False
    #: It can be trained on the difference between two items' scores.
    pairs: bool = False
    #: It can be trained together with the transitions of a chain.
    chains: bool = False
    #: It combines other models' held-out scores, so its own are calibrated already.
    stacks: bool = False
    #: It finds each row's most probable labels without scoring the others.
    top_labels: bool = False


_REASONS = {
    "training": "{} is not trained here",
    "costs": "{} takes no sample_weight",
    "custom_loss": "{} minimises a loss of its own",
    "probabilities": "{} gives no probabilities",
    "exact_margins": "only a LinearModel has exact worst cases",
    "input_gradients": "a {} is not a network",
    "pairs": "{} minimises a loss of its own",
}


class Model(Saveable, ABC):
    """A hypothesis set. It is trained through an estimator, and has no ``fit``."""

    @property
    def _can(self) -> Capabilities:
        """What the model can do."""
        return Capabilities()

    def _why_not(self, capability: str) -> str:
        """Say why the model lacks a capability, as a clause of an error message."""
        return _REASONS[capability].format(self._name)

    @property
    def _name(self) -> str:
        return type(self).__name__

    @abstractmethod
    def _trainer(self, task: Task) -> Trainer[Any]:
        """Prepare the task's data for many fits."""

    def _check_features(self, owner: BaseEstimator, X: Any, *, reset: bool) -> Any:
        """Return X in the form that this model reads."""
        return check_numeric_features(owner, X, reset=reset)

    def _check_task(self, *, weighted: bool, device: torch.device | None) -> None:
        """Refuse bad parameters, and a task that the model cannot serve."""
        check_parameters(self)

    def _fit_keywords(self, params: dict[str, Any]) -> dict[str, Any]:
        """Return the further arguments of ``fit`` as the model's own ``fit`` takes them."""
        if params:
            raise TypeError(
                f"fit got the unexpected keyword arguments {sorted(params)}. Only a "
                "scikit-learn classifier that is trained here takes any."
            )
        return {}

    def _input_tags(self) -> InputTags:
        return get_tags(self).input_tags

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


class ScoringModel(Model):
    """A model of this library, whose fitted copies score rows themselves."""

    @abstractmethod
    def _scores(self, X: Any, device: torch.device) -> NDArray[np.float64]:
        """Return the scores of checked rows, of shape (n_samples, n_outputs)."""

    def _best_scores(self, X: Any, n_best: int) -> tuple[NDArray[Any], NDArray[Any]]:
        """Return the scores of each row's best labels, and those labels in rising order.

        A model of ``candidates`` has it.
        """
        raise NotImplementedError

    def _differentiable(self, like: Tensor) -> Callable[[Tensor], Tensor]:
        """Return ``_scores`` in torch, for rows of this dtype, device and shape.

        A model with ``input_gradients`` has it.
        """
        raise NotImplementedError

    @isolated
    def decision_function(self, X: Any) -> NDArray[np.float64]:
        """Score rows with a fitted model, such as an estimator's ``estimator_``.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows, with their features in the order of training.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_outputs)
            Raw scores.
        """
        if not hasattr(self, "n_features_in_"):
            raise NotFittedError(
                f"This {type(self).__name__} is not fitted. Pass it as the estimator "
                "of a classifier, whose estimators_ are its fitted copies."
            )
        with warnings.catch_warnings():
            # Only the estimator that owns the model knows the names.
            warnings.filterwarnings("ignore", "X has feature names")
            X = self._check_features(self, X, reset=False)
        scores = self._scores(X, CPU)
        return scores[:, 0] if scores.shape[1] == 1 else scores
