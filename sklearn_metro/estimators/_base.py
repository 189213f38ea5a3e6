"""What every estimator shares: the ``estimator`` parameter and an all-or-nothing fit."""

from collections.abc import Callable, Iterable, Sequence
from copy import copy, deepcopy
from dataclasses import replace
from functools import wraps
from inspect import signature
from numbers import Integral, Real
from typing import Any, ClassVar, Self, TypeVar, cast

import torch
from sklearn.callback import CallbackSupportMixin
from sklearn.utils import Tags
from sklearn.utils.metadata_routing import MetadataRequest
from sklearn.utils.validation import check_is_fitted

from .._caller import isolated
from .._compat import HasMethods, Interval, Options, RealNotInt, fit_context
from .._fitting import progress
from .._fitting.cross_fit import CrossFitter, Refit
from .._fitting.stack import StackFitter
from .._inputs.cv import make_folds
from .._inputs.folds import Fold
from .._inputs.seeds import RandomStateLike, get_seed
from .._inputs.weights import check_sample_weight, count_rows
from .._saving import Saveable
from .._tensors import CPU, DeviceLike, resolve_device
from ..models import AutoModel, LinearModel
from ..models._base import Model
from ..models._objectives import Task
from ..models._resolve import is_auto, resolve_model, unwrap_labels
from ..models._wrapped._clones import unfitted_copy
from ..models._wrapped._keywords import requested_metadata

FitMethod = TypeVar("FitMethod", bound=Callable[..., Any])

# The constraints of the parameters that mean the same on every estimator. Metrics, losses
# and models are left to their own look-ups, which list what is possible.
SHARED_CONSTRAINTS: dict[str, Any] = {
    "estimator": "no_validation",
    "cv": [
        Interval(Integral, 2, None, closed="left"),
        Interval(RealNotInt, 0, 1, closed="neither"),
        HasMethods(["split", "get_n_splits"]),
        Iterable,
        None,
    ],
    "device": [str, torch.device, None],
    "random_state": ["random_state"],
    "n_jobs": [Integral, None],
    "verbose": ["verbose"],
}
METRIC_CONSTRAINTS: dict[str, Any] = {
    **SHARED_CONSTRAINTS,
    "metric": "no_validation",
    "zero_division": [Options(Real, {0.0, 1.0})],
}

_WHOLE_VALUES = {"loss": "loss=LinearCore(tau=0.5)", "metric": "metric=FBeta(beta=2)"}


def atomic_fit(fit: FitMethod) -> FitMethod:
    """Validate the parameters and fit, reporting progress; on any failure, undo it all."""
    parameters = signature(fit)

    @fit_context(prefer_skip_nested_validation=False)
    def reported(self: Any, *args: Any, **kwargs: Any) -> Any:
        given = parameters.bind(self, *args, **kwargs).arguments
        # Callbacks get what they need to score the model so far.
        needed = signature(self.score).parameters.keys() - {"X", "y"}
        metadata = {k: v for k, v in given.items() if k in needed and v is not None}
        with progress.reporting(self, given["X"], given["y"], metadata):
            return fit(self, *args, **kwargs)

    @isolated
    @wraps(fit)
    def wrapper(self: Any, *args: Any, **kwargs: Any) -> Any:
        before = vars(self).copy()
        # What an earlier fit with other settings left would be stale.
        for name in before:
            if name.endswith("_") and not name.startswith("__"):
                delattr(self, name)
        try:
            with torch.inference_mode(False):
                return reported(self, *args, **kwargs)
        except BaseException:
            vars(self).clear()
            vars(self).update(before)
            raise

    return cast(FitMethod, wrapper)


class ModelEstimator(CallbackSupportMixin, Saveable):
    """An estimator that trains the model given as ``estimator``."""

    estimator: Any
    cv: Any
    device: DeviceLike
    random_state: RandomStateLike
    n_jobs: int | None
    estimators_: list[Any]
    #: What X holds, if there are no fitted models.
    _given_ = "precomputed"
    #: The parameters that hold a model, and for which None means a linear one.
    _model_parameters: ClassVar[tuple[str, ...]] = ("estimator",)

    def set_params(self, **params: Any) -> Self:
        """Set parameters; ``estimator__alpha`` and the like work on None and "auto" too.

        Parameters
        ----------
        **params : dict
            Parameters of the estimator, or of its model as ``estimator__name``.

        Returns
        -------
        self : object
            The estimator.
        """
        for name, _, part in (key.partition("__") for key in params):
            if part and name in _WHOLE_VALUES and hasattr(self, name):
                raise ValueError(
                    f"{name}__{part} cannot be set, since a {name} is one value. Set "
                    f"{name} itself, as in {_WHOLE_VALUES[name]}; a grid can list several."
                )
        for name in self._model_parameters:
            nested = any(key.startswith(f"{name}__") for key in params)
            model = params.get(name, getattr(self, name))
            if nested and (model is None or is_auto(model)):
                params[name] = LinearModel() if model is None else AutoModel()
        super().set_params(**params)
        return self

    @property
    def estimator_(self) -> Any:
        """The fitted model, if there is just one."""
        check_is_fitted(self, "estimators_")
        # An entry that is a list has a classifier for each label.
        if len(self.estimators_) != 1 or isinstance(self.estimators_[0], list):
            raise AttributeError(
                f"This {type(self).__name__} holds no single model; see estimators_."
            )
        return self.estimators_[0]

    @property
    def _members(self) -> list[Any]:
        """The members of the fitted blend."""
        return self.estimators_ or [self._given_]

    @_members.setter
    def _members(self, members: list[Any]) -> None:
        if isinstance(members[0], str):
            self._given_, members = members[0], []
        self.estimators_ = members

    def _check_fitted(self) -> None:
        # scikit-learn's check builds the tags, which takes as long as scoring a row.
        if not hasattr(self, "estimators_"):
            check_is_fitted(self, "estimators_")

    def _copy(self) -> Self:
        """Return a copy that shares the fitted models, which nothing changes."""
        new = copy(self)
        for name in self._model_parameters:
            setattr(new, name, unfitted_copy(getattr(self, name)))
        return new

    def _saved(self, name: str, needed_by: str) -> Any:
        """Return a part of the fitted state that release 0.1 did not keep."""
        self._check_fitted()
        if (part := getattr(self, name)) is None:
            raise ValueError(
                f"{needed_by} needs what the held-out rows showed, but this "
                f"{type(self).__name__} was saved by sklearn_metro 0.1, which did not keep "
                "that. A new fit is needed."
            )
        return part

    @property
    def _cv(self) -> Any:
        """The ``cv`` to use; None is the estimator's default, as in scikit-learn."""
        if self.cv is not None:
            return self.cv
        signatures = (signature(cls).parameters for cls in type(self).__mro__)
        defaults = (each["cv"].default for each in signatures if "cv" in each)
        return next(cv for cv in defaults if isinstance(cv, Real))

    def _check_model(self, model: Model, sample_weight: Any) -> torch.device | None:
        """Refuse a model that cannot serve the device or the weights.

        Return the device, which is None for the model's own.
        """
        device = None if self.device is None else resolve_device(self.device)
        demanded = None if self.device == "auto" else device
        model._check_task(weighted=sample_weight is not None, device=demanded)
        return device

    def _task(self, X: Any, sample_weight: Any, device: torch.device | None) -> Task:
        """Check the weights of checked rows, and return the task, as yet without labels."""
        weight = check_sample_weight(sample_weight, count_rows(X))
        weighted = sample_weight is not None
        return Task(X, weight, weighted, device=device, n_jobs=self.n_jobs)

    def _check_data(
        self,
        model: Model,
        X: Any,
        sample_weight: Any,
        params: dict[str, Any] | None = None,
    ) -> Task:
        """Check the model, the rows and their weights, and store the features' names.

        ``params`` are the arguments of ``fit`` that are meant for the model.
        """
        device = self._check_model(model, sample_weight)
        keywords = model._fit_keywords(params or {})
        X = model._check_features(self, X, reset=True)
        return replace(self._task(X, sample_weight, device), params=keywords)

    def get_metadata_routing(self) -> MetadataRequest:
        """Return what this estimator requests, for itself and for a wrapped classifier.

        Returns
        -------
        MetadataRequest
            The requests, as scikit-learn's routers read them.
        """
        request = deepcopy(super().get_metadata_routing())
        for name, _ in requested_metadata(unwrap_labels(self.estimator)):
            if name not in request.fit.requests:
                request.fit.add_request(param=name, alias=True)
        return request

    def _folds(self, task: Task, y: Any, groups: Any, cv: Any = None) -> list[Fold]:
        """Return the folds of ``cv``, by default the estimator's own."""
        cv = self._cv if cv is None else cv
        return make_folds(cv, task.X, y, task.weight, groups=groups, seed=self._seed)

    def _fitter(
        self, model: Model, task: Task, folds: Sequence[Fold], *, refit: Refit = "auto"
    ) -> CrossFitter:
        """Return what trains the model on these folds."""
        kind = StackFitter if model._can.stacks else CrossFitter
        return kind(model, task, folds, self._seed, refit=self._refit(model, refit))

    def _refit(self, model: Model, refit: Refit = "auto") -> Refit:
        """Settle the one case in which "auto" leaves a model to slight some rows.

        A share that is held out at random, for a network to stop on, is how users ask for
        a single training.
        """
        is_share = isinstance(self._cv, Real) and not isinstance(self._cv, Integral)
        trains_once = is_share and model._can.early_stopping
        return False if refit == "auto" and trains_once else refit

    @property
    def _seed(self) -> int:
        return get_seed(self.random_state)

    def _prediction_device(self) -> torch.device:
        """Return the chosen device, or the CPU on a machine that lacks it."""
        try:
            return resolve_device(self.device)
        except ValueError:
            return CPU

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        try:
            model = resolve_model(self.estimator, precomputed=True)
            tags.input_tags = copy(model._input_tags())
        except TypeError:  # Tags are read before fit, which explains what is wrong.
            return tags
        return tags
