"""TwoStageDeferral."""

from dataclasses import replace
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from .._caller import isolated
from .._compat import Interval, StrOptions, check_parameters, safe_indexing
from .._fitting import progress
from .._inputs.actions import (
    check_abstain_label,
    check_available,
    check_capacity,
    with_abstain_label,
)
from .._inputs.experts import Codes
from .._inputs.row_costs import RowCosts, check_case_costs
from .._inputs.seeds import RandomStateLike
from .._inputs.weights import count_rows
from .._methods.deferral.features import NO_READER, learn_features
from .._methods.deferral.price import Referrals, set_price
from .._methods.deferral.second_stage import fit_second_stage
from .._methods.deferral.system import Budget, System
from .._saving import from_state, to_state
from .._tensors import CPU, DeviceLike, resolve_device, spread_sample
from ..decoding._routing import Actions, Gains, best_actions
from ..losses._multiclass import CompSumLike, get_comp_sum
from ..metrics._deferral import Outcome, measure_outcome
from ..models._base import Model
from ..models._resolve import require, resolve_model
from ._base import atomic_fit
from ._deferral_base import DEFERRAL_CONSTRAINTS, DeferralEstimator

# Without a budget, this many rows are scored once more, in case one is set later.
_ROWS_FOR_TIES = 5000


class TwoStageDeferral(DeferralEstimator):
    """A classifier that hands each case to its own model or to the right expert.

    The first stage is an ordinary classifier. The second is a router, trained on a log of
    what experts answered to minimise the *deferral loss*: the mean cost of the errors of
    whoever answers, plus the experts' fees. Experts may be people or dearer models.

    Beyond the paper, the router learns from the first stage's errors on held-out folds,
    reads its confidence, and counts only as far as it beats a simple confidence rule. It
    copes with missing answers, a budget, and costs that differ by row. Read more in the
    :ref:`guide <deferral>`.

    Parameters
    ----------
    estimator : model, skorch net, classifier or "auto", default=None
        The first stage. None means :class:`~sklearn_metro.models.LinearModel`, and "auto"
        :class:`~sklearn_metro.models.AutoModel`, which takes raw frames. Put any
        preprocessing here, as a Pipeline. A ``FrozenEstimator`` is used as it is, and
        must have been fitted on other rows.
    experts : list of str, int or FrozenEstimator, default=None
        For each expert, the name or index of the column of X that holds the answers, or a
        fitted model. Those columns are hidden from all models, so column indices inside
        ``estimator`` count the remaining columns only. None means that the answers
        arrive as ``expert_predictions``.
    router : model, skorch net or classifier, default=None
        The second stage. None means :class:`~sklearn_metro.models.LinearModel`. A
        scikit-learn classifier keeps its own loss and must take ``sample_weight``.
    router_input : {"auto", "confidence", "all"}, default="auto"
        What the router reads: the first stage's confidence, or also the features, after
        the preprocessing in ``estimator``. "auto" adds them if they help on held-out rows.
    consultation_cost : float or array-like of shape (n_experts,), default=0.0
        The fee for asking an expert, in the unit of the errors' costs, which are 1 by
        default. A dict or a series is matched to the experts by name.
    error_cost : array-like of shape (n_classes, n_classes), default=None
        The cost of answering ``classes_[j]`` for a case of ``classes_[i]``. A first stage
        with probabilities then gives the answer of least expected cost. None means 1 for
        every error.
    budget : float, default=None
        The largest share of rows, from 0 to 1, that the model may pass on. It is met on
        average; :meth:`assign` sets hard limits for a batch.
    abstain_cost : float, default=None
        The cost of giving no answer. None means that there is no such action.
    abstain_label : int, float or str, default=None
        What :meth:`predict` gives for an abstention; it cannot be a class. None means
        "abstain" if the classes are strings, and -1 if they are numbers. With booleans
        it must be given.
    setting : {"predictor_rejector", "score_based"}, default="predictor_rejector"
        What the experts' scores must beat: zero, or the first stage's largest
        log-probability.
    loss : {"logistic", "exponential", "gce", "mae"} or an instance, default="logistic"
        The router's surrogate; see :func:`~sklearn_metro.losses.two_stage_deferral_loss`.
    cv : int, float, splitter or iterable of (train, test), default=5
        The folds of both stages: a number of shuffled, stratified folds, a share of rows
        to hold out once, or the folds themselves. Unless the first stage is frozen, the
        router learns only from rows that some fold holds out.
    device : str or torch.device, default=None
        Where linear models and networks are trained: None for the CPU, "cuda", "mps", or
        "auto" for the accelerator if there is one.
    random_state : int or RandomState, default=None
        Seeds the folds, the networks, and a wrapped classifier or splitter that has no
        seed of its own. None is the seed 0, so a default fit repeats exactly.
    n_jobs : int, default=None
        How many networks or wrapped classifiers are fitted at once.
    verbose : int, default=0
        If positive, print a line after each stage.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted class labels.
    actions_ : ndarray of shape (n_actions,)
        The names of what :meth:`route` gives: "model", each expert, and "abstain" if that
        is possible.
    estimators_ : list
        The fitted first stage: one model, or a network's fold models, which are averaged.
        Unless frozen, it knows the classes by their positions in ``classes_``.
    estimator_ : model
        The fitted model, if there is just one.
    routers_ : dict of list
        The router's fitted models, by what they read: "confidence" or "all".
    router_input_ : str
        "all" if the router reads the features, and otherwise "confidence".
    router_weight_ : float
        The router's weight in the expected gains, from 0 to 1. The rest goes to a rule
        that compares the model's calibrated confidence with the experts' pooled accuracy.
    price_ : float
        The least expected gain for which a row is passed on: what the budget demands, or
        a small margin for choosing among several actions, whichever is more.
    report_ : dict of ndarray
        For each "action" and then the whole "system", on held-out rows with every expert
        on duty: its "share" of the rows, its "accuracy" and mean "cost" on them, the
        "model_accuracy" and "model_cost" of not deferring them, and the share whose answer
        was "logged" and not estimated. ``pandas.DataFrame`` takes it.
    n_features_in_ : int
        Number of columns of X in :meth:`fit`, the experts' included.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if X had string names.

    See Also
    --------
    SequentialDeferral : Asks more than once, and combines the answers with the model's.
    sklearn_metro.decoding.route : Reaches :meth:`route` through a Pipeline or a search.
    sklearn_metro.metrics.deferral_scorer : Scores cost, accuracy or coverage in a search.

    References
    ----------
    A. Mao, C. Mohri, M. Mohri and Y. Zhong, "Two-Stage Learning to Defer with Multiple
    Experts", NeurIPS 2023.

    Examples
    --------
    >>> from sklearn.datasets import make_classification
    >>> from sklearn_metro import TwoStageDeferral
    >>> from sklearn_metro.datasets import make_expert_predictions
    >>> X, y = make_classification(2000, class_sep=0.5, random_state=0)
    >>> answers = make_expert_predictions(X, y, n_experts=2, random_state=0)
    >>> system = TwoStageDeferral(consultation_cost=0.05)
    >>> _ = system.fit(X[:1500], y[:1500], expert_predictions=answers[:1500])
    >>> sorted(set(system.route(X[1500:]).tolist()))
    [0, 1, 2]
    >>> system.score(X[1500:], y[1500:], expert_predictions=answers[1500:]) > 0.85
    True
    """

    __metadata_request__fit: ClassVar = {
        "sample_weight": True,
        "expert_predictions": True,
        "costs": True,
        "groups": False,
    }
    __metadata_request__predict: ClassVar = {"expert_predictions": True, "costs": True}
    __metadata_request__score: ClassVar = {
        "sample_weight": True,
        "expert_predictions": True,
        "costs": True,
    }

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **DEFERRAL_CONSTRAINTS,
        "router": "no_validation",
        "router_input": [StrOptions({"auto", "confidence", "all"})],
        "budget": [Interval(Real, 0, 1, closed="both"), None],
        "abstain_cost": [Interval(Real, 0, None, closed="left"), None],
        "abstain_label": [Real, str, None],
        "setting": [StrOptions({"predictor_rejector", "score_based"})],
        "loss": "no_validation",
    }

    _model_parameters = ("estimator", "router")

    routers_: dict[str, list[Any]]
    _labels_: NDArray[Any]
    _system_: dict[str, Any]
    _summary_: list[tuple[Any, ...]] | None

    def __init__(
        self,
        estimator: Any = None,
        *,
        experts: Any = None,
        router: Any = None,
        router_input: str = "auto",
        consultation_cost: ArrayLike = 0.0,
        error_cost: ArrayLike | None = None,
        budget: float | None = None,
        abstain_cost: float | None = None,
        abstain_label: Any = None,
        setting: str = "predictor_rejector",
        loss: CompSumLike = "logistic",
        cv: Any = 5,
        device: DeviceLike = None,
        random_state: RandomStateLike = None,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        self.estimator = estimator
        self.experts = experts
        self.router = router
        self.router_input = router_input
        self.consultation_cost = consultation_cost
        self.error_cost = error_cost
        self.budget = budget
        self.abstain_cost = abstain_cost
        self.abstain_label = abstain_label
        self.setting = setting
        self.loss = loss
        self.cv = cv
        self.device = device
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    @atomic_fit
    def fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        expert_predictions: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        costs: ArrayLike | None = None,
        **params: Any,
    ) -> Self:
        """Fit the first stage, and then the router.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Training rows, with any columns that ``experts`` names.
        y : array-like of shape (n_samples,)
            The true classes.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative weights, for both stages and the budget.
        expert_predictions : array-like of shape (n_samples, n_experts), default=None
            The class that each expert gave, or NaN, None or NA for no answer.
        groups : array-like of shape (n_samples,), default=None
            Group labels, for a ``cv`` that uses them.
        costs : array-like of shape (n_samples,) or (n_samples, 4), default=None
            What an error costs on each row, in the unit of the fees; it multiplies
            ``error_cost``. For the classes 0 and 1, it may also hold each row's costs of
            a true positive, false positive, false negative and true negative, or be a
            data frame with some of the columns "tp", "fp", "fn" and "tn". Every other
            method then needs the costs of its rows too.
        **params : dict
            Further arguments for the ``fit`` of a :ref:`wrapped classifier <fit_params>`.

        Returns
        -------
        self : object
            The fitted estimator. If fitting fails, it is left as it was.
        """
        device = None if self.device is None else resolve_device(self.device)
        model, router = self._check_models(
            sample_weight is not None, None if self.device == "auto" else device
        )
        training = self._check_training(
            model, X, y, sample_weight, expert_predictions, groups, params, device
        )
        task, prices, classes = training.task, training.prices, self.classes_
        self._labels_, row_costs = classes, None
        if self.abstain_cost is not None:
            label = check_abstain_label(self.abstain_label, classes)
            self._labels_ = with_abstain_label(classes, label)
        if costs is not None:
            row_costs = check_case_costs(costs, len(task.y), classes, prices.error_cost)

        with progress.step("first stage"):
            stage, rows, log = self._fit_first_stage(model, training)
        with progress.step("router"):
            X_log, reader, features = safe_indexing(task.X, rows), NO_READER, None
            if self.router_input != "confidence" and len(self.actions_) > 1:
                required = self.router_input == "all"
                reader, features = learn_features(
                    stage.members[0], X_log, log.truth, router, required=required
                )
            row_costs = row_costs and row_costs.of_rows(rows)
            prediction = log.prediction.at_costs(row_costs, log.calibration)
            fitted, anchor, least_price, held_out = fit_second_stage(
                router,
                replace(task, classes=None, y=log.truth, params={}),
                log._replace(
                    prediction=prediction, features=features, row_costs=row_costs
                ),
                prices,
                get_comp_sum(self.loss),
                self.setting,
                self.router_input,
                self._seed,
            )

        self.routers_, self.router_weight_ = fitted.parts, anchor.router_weight
        self.router_input_ = "all" if "all" in fitted.parts else "confidence"
        reader = reader if self.router_input_ == "all" else NO_READER
        budget = Budget(None, least_price)
        system = System(
            stage, training.experts, prices, fitted, reader, budget, least_price, anchor
        )

        some = spread_sample(len(rows), len(rows) if self.budget else _ROWS_FOR_TIES)
        device = device or CPU
        predictions = [prediction.of_rows(some)]
        if model._can.training:
            predictions.append(stage.predict(safe_indexing(X_log, some), device))
        features = None if features is None else features[some]
        row_costs = row_costs and row_costs.of_rows(some)
        trained = [
            Referrals.of(
                system.gains_of(each, row_costs, features, device)[1], log.weight[some]
            )
            for each in predictions
        ]
        self._summary_ = [to_state(r.binned(least_price)) for r in (held_out, *trained)]
        self._set_budget(system, held_out, trained)
        return self

    def _set_budget(
        self, system: System, held_out: Referrals, trained: list[Referrals]
    ) -> None:
        """Keep the system, at the price that ``budget`` demands, and report on it."""
        budget = system.budget._replace(share=self.budget)
        self.price_ = set_price(held_out, trained, *budget)
        self.report_ = held_out.report(self.actions_.tolist(), self.price_)
        self._system_ = to_state(system._replace(budget=budget, price=self.price_))

    @isolated
    def retune(self, *, budget: float | None) -> Self:
        """Return a copy that keeps another budget, without data or training.

        The models stay, and the price of deferring is set anew from a binned summary of
        the held-out rows. Read more in the :ref:`guide <retuning>`.

        Parameters
        ----------
        budget : float or None
            The largest share of rows to pass on, from 0 to 1; None for no limit.

        Returns
        -------
        TwoStageDeferral
            A new fitted system, whose ``price_`` and ``report_`` follow.
        """
        held_out, *trained = (
            from_state(Referrals, part) for part in self._saved("_summary_", "retune")
        )
        new = self._copy()
        new.budget = budget
        check_parameters(new)
        new._set_budget(from_state(System, self._system_), held_out, trained)
        return new

    def _migrate_from_format_1(self) -> None:
        if hasattr(self, "estimators_"):
            self._summary_, self.router_weight_ = None, 1.0

    def _check_models(
        self, weighted: bool, device: torch.device | None
    ) -> tuple[Model, Model]:
        """Return the two models, once they agree with the settings."""
        model = resolve_model(self.estimator)
        try:
            router = resolve_model(self.router)
        except TypeError as error:
            raise TypeError(str(error).replace("estimator ", "router ")) from error
        cure = "Use a classifier that takes it, unfitted, or router=None."
        require(router, "costs", "The router is trained with sample_weight", cure)
        settings = {
            "loss": (get_comp_sum(self.loss).name, "logistic"),
            "setting": (self.setting, "predictor_rejector"),
        }
        for name, (value, plain) in settings.items():
            if value != plain:
                cure = f"Use a linear or network router, or leave {name}={plain!r}."
                require(
                    router,
                    "custom_loss",
                    f"{name}={value!r} must be trained here",
                    cure,
                )
        # It is enough that the device reaches one of them.
        on_device = [m for m in (model, router) if m._can.custom_loss] or [model]
        for each in (model, router):
            each._check_task(
                weighted=weighted, device=device if each in on_device else None
            )
        return model, router

    def _fitted(self) -> tuple[System, Model]:
        """Return the system, and a model that checks X as the fitted first stage does."""
        self._check_fitted()
        return from_state(System, self._system_), resolve_model(self.estimators_[0])

    def _check_costs(self, system: System, costs: Any, n_rows: int) -> RowCosts | None:
        """Return the costs of new rows, which must come if and only if ``fit`` had some."""
        if system.anchor is None or not system.anchor.needs_costs:
            if costs is not None:
                raise ValueError(
                    "costs was given, but this estimator was fitted without it. Pass it "
                    "to fit too, or leave it out here."
                )
            return None
        if costs is None:
            raise ValueError(
                "This estimator was fitted with costs, but none arrived. Pass costs "
                "here too. Searches and cross-validation pass them on only under sklearn."
                "set_config(enable_metadata_routing=True), with deferral_scorer or "
                "scoring=None."
            )
        return check_case_costs(costs, n_rows, self.classes_, system.prices.error_cost)

    @isolated
    def route(
        self,
        X: Any,
        *,
        available: ArrayLike | None = None,
        costs: ArrayLike | None = None,
    ) -> Actions:
        """Say whom to ask about each row. No expert is asked and no answer is read.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows. The experts' columns may hold anything, or all be left out.
        available : array-like of bool, default=None
            Which experts can be asked: of shape (n_experts,) or (n_samples, n_experts).
            A series or a frame is matched to the experts by name. None means all.
        costs : array-like of shape (n_samples,) or (n_samples, 4), default=None
            The rows' costs; required if :meth:`fit` had them.

        Returns
        -------
        ndarray of shape (n_samples,)
            Positions in ``actions_``: 0 for the model, ``j`` for expert ``j``, and
            ``n_experts + 1`` to abstain.
        """
        return best_actions(self._open_gains(X, available, costs) - self.price_)

    @isolated
    def assign(
        self,
        X: Any,
        capacity: ArrayLike,
        *,
        available: ArrayLike | None = None,
        costs: ArrayLike | None = None,
    ) -> Actions:
        """Share a batch out among experts who can each take only so many rows.

        The assignment has the highest expected gain, exactly. A row is passed on only if
        that pays, and where it goes depends on the rest of the batch. With a ``budget``,
        the rows passed on number at most that share of the batch, or as many as
        :meth:`route` passes on if that is more. Rows that tie are split to fill it.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows, as in :meth:`route`.
        capacity : int or array-like of shape (n_experts,)
            The most rows for each expert; ``numpy.inf`` for no limit. A series is
            matched to the experts by name.
        available : array-like of bool, default=None
            As in :meth:`route`.
        costs : array-like of shape (n_samples,) or (n_samples, 4), default=None
            The rows' costs; required if :meth:`fit` had them.

        Returns
        -------
        ndarray of shape (n_samples,)
            Positions in ``actions_``.
        """
        gains = self._open_gains(X, available, costs)
        system, _ = self._fitted()
        return system.assign(gains, check_capacity(capacity, system.panel.names))

    def _open_gains(
        self, X: Any, available: ArrayLike | None, costs: Any = None
    ) -> Gains:
        system, model = self._fitted()
        checked, _ = system.panel.features(self, model, X, reset=False, lenient=True)
        row_costs = self._check_costs(system, costs, count_rows(checked))
        _, gains = system.gains(checked, row_costs, self._prediction_device())
        is_open = check_available(available, len(gains), system.panel.names)
        return np.where(system.prices.with_abstention(is_open, True), gains, -np.inf)

    @isolated
    def predict(
        self,
        X: Any,
        *,
        expert_predictions: ArrayLike | None = None,
        costs: ArrayLike | None = None,
    ) -> NDArray[Any]:
        """Return the answer of whoever each row is routed to.

        Where that expert has no answer, the next-best action that has one is taken.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows, with any columns that ``experts`` names.
        expert_predictions : array-like of shape (n_samples, n_experts), default=None
            The experts' answers; required if :meth:`fit` had them.
        costs : array-like of shape (n_samples,) or (n_samples, 4), default=None
            The rows' costs; required if :meth:`fit` had them.

        Returns
        -------
        ndarray of shape (n_samples,)
            Labels from ``classes_``, or the mark of an abstention.
        """
        _, answers = self._answer(X, expert_predictions, costs)
        # A missing answer is -1, and the mark of an abstention comes last.
        return self._labels_[answers]

    def _answer(
        self, X: Any, expert_predictions: Any, costs: Any, price: float | None = None
    ) -> tuple[Actions, Codes]:
        """Return the actions and answers, at the fitted price of deferring or another."""
        system, model = self._fitted()
        system = system if price is None else system._replace(price=price)
        checked, raw = system.panel.features(self, model, X, reset=False)
        n_rows, device = count_rows(checked), self._prediction_device()
        opinions = system.panel.recorded(X, expert_predictions, n_rows, self.classes_)
        row_costs = self._check_costs(system, costs, n_rows)
        return system.answer(checked, raw, opinions, row_costs, device)

    @isolated
    def score(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        expert_predictions: ArrayLike | None = None,
        costs: ArrayLike | None = None,
    ) -> float:
        """Return one minus the deferral loss: the mean cost of errors and fees.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows, with any columns that ``experts`` names.
        y : array-like of shape (n_samples,)
            Their true classes.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative weights of the rows.
        expert_predictions : array-like of shape (n_samples, n_experts), default=None
            The experts' answers; required if :meth:`fit` had them.
        costs : array-like of shape (n_samples,) or (n_samples, 4), default=None
            The rows' costs; required if :meth:`fit` had them.

        Returns
        -------
        float
            Higher is better. Without fees and other costs, it is the accuracy.
        """
        outcome = self._outcome(
            X, y, sample_weight, expert_predictions=expert_predictions, costs=costs
        )
        return measure_outcome(outcome, "score", sample_weight)

    def _outcome(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: Any,
        price: float | None = None,
        *,
        expert_predictions: Any = None,
        costs: Any = None,
    ) -> Outcome:
        actions, answers = self._answer(X, expert_predictions, costs, price)
        truth = self._check_truth(y, sample_weight, len(actions))
        system, _ = self._fitted()
        row_costs = self._check_costs(system, costs, len(actions))
        return system.outcome(actions, answers, truth, row_costs)
