"""TwoStageDeferral."""

from dataclasses import replace
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from sklearn.base import ClassifierMixin

from .._caller import isolated, warn
from .._compat import Interval, StrOptions, check_parameters, safe_indexing
from .._fitting import progress
from .._fitting.cross_fit import refit_if_cheap
from .._inputs.actions import (
    Prices,
    check_abstain_label,
    check_available,
    check_capacity,
    check_error_cost,
    check_fees,
    with_abstain_label,
)
from .._inputs.experts import Codes, answer_codes
from .._inputs.folds import hold_out_fewer
from .._inputs.labels import check_known_labels, check_labels
from .._inputs.seeds import RandomStateLike
from .._inputs.weights import check_length, count_rows
from .._methods.deferral.experts import Experts
from .._methods.deferral.features import NO_READER, learn_features
from .._methods.deferral.first_stage import (
    FirstStage,
    encode_classes,
    fit_first_stage,
)
from .._methods.deferral.log import Log, folds_within
from .._methods.deferral.price import Referrals, set_price
from .._methods.deferral.router import fit_router
from .._methods.deferral.system import Budget, System
from .._tensors import CPU, DeviceLike, resolve_device
from ..decoding._routing import (
    Actions,
    Gains,
    best_actions,
)
from ..losses._multiclass import CompSumLike, get_comp_sum
from ..metrics._deferral import Outcome, measure_outcome
from ..models._base import Model
from ..models._resolve import require, resolve_model
from ._base import SHARED_CONSTRAINTS, ModelEstimator, atomic_fit

# Without a budget, this many rows are scored once more, in case one is set later.
_ROWS_FOR_TIES = 5000


class TwoStageDeferral(ClassifierMixin, ModelEstimator):
    """A classifier that hands each case to its own model or to the right expert.

    The first stage is an ordinary classifier. The second is a router, trained on a log of
    what experts answered to minimise the *deferral loss*: the mean cost of the errors of
    whoever answers, plus the experts' fees. Experts may be people or dearer models.

    Beyond the paper, the router learns from the first stage's errors on held-out folds,
    reads its confidence, and copes with missing answers and a budget. Read more in the
    :ref:`guide <deferral>`.

    Parameters
    ----------
    estimator : model, skorch net or classifier, default=None
        The first stage. None means :class:`~sklearn_metro.models.LinearModel`. Put any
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
        The fee for asking an expert, in the unit in which an error costs 1. A dict or a
        series is matched to the experts by name.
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
        "groups": False,
    }
    __metadata_request__predict: ClassVar = {"expert_predictions": True}
    __metadata_request__score: ClassVar = {
        "sample_weight": True,
        "expert_predictions": True,
    }

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **SHARED_CONSTRAINTS,
        "experts": ["array-like", None],
        "router": "no_validation",
        "router_input": [StrOptions({"auto", "confidence", "all"})],
        "consultation_cost": [
            Interval(Real, 0, None, closed="left"),
            "array-like",
            dict,
        ],
        "error_cost": ["array-like", None],
        "budget": [Interval(Real, 0, 1, closed="both"), None],
        "abstain_cost": [Interval(Real, 0, None, closed="left"), None],
        "abstain_label": [Real, str, None],
        "setting": [StrOptions({"predictor_rejector", "score_based"})],
        "loss": "no_validation",
    }

    _model_parameters = ("estimator", "router")

    classes_: NDArray[Any]
    actions_: NDArray[np.str_]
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
        labels, seed = check_labels(y), self._seed
        experts = Experts.of(self.experts, X, expert_predictions)
        checked, raw = experts.features(self, model, X, reset=True)
        task, params = (
            self._task(checked, sample_weight, device),
            model._fit_keywords(params),
        )
        weight = task.weight
        classes, truth = encode_classes(self.estimator, labels, weight)
        recorded = experts.recorded(X, expert_predictions, len(truth), classes)
        prices = self._check_prices(classes, experts)
        folds = self._folds(task, truth, groups)
        if isinstance(checked, np.ndarray):
            # The router copies the rows that it learns from.
            folds = hold_out_fewer(folds, checked[0].size, seed)

        with progress.step("first stage"):
            refit = refit_if_cheap(model)
            own = replace(task, classes=classes, y=truth, params=params)
            fitter = self._fitter(model, own, folds, refit=refit)
            error_cost = None if self.error_cost is None else prices.error_cost
            given = FirstStage([self.estimator], classes, error_cost)
            stage, rows, prediction = fit_first_stage(fitter, given, truth)
        with progress.step("router"):
            answers = experts.complete(recorded, raw, rows, classes)
            X_log, reader, features = safe_indexing(checked, rows), NO_READER, None
            if self.router_input != "confidence" and len(self.actions_) > 1:
                reader, features = learn_features(
                    stage.members[0],
                    X_log,
                    truth[rows],
                    router,
                    required=self.router_input == "all",
                )
            folds = folds_within(folds, rows, len(truth), seed)
            log = Log(
                truth[rows],
                prediction,
                answers,
                features,
                weight[rows],
                folds,
                list(experts.models),
            )
            fitted, least_price, held_out = fit_router(
                router,
                replace(task, y=truth[rows]),
                log,
                prices,
                get_comp_sum(self.loss),
                self.setting,
                self.router_input,
                seed,
            )

        step = 1 if self.budget else -(-len(rows) // _ROWS_FOR_TIES)
        some = np.arange(0, len(rows), step)
        predictions = [prediction.of_rows(some)]
        if model._can.training:
            predictions.append(stage.predict(safe_indexing(X_log, some), device or CPU))
        features = None if features is None else features[some]
        trained = [
            Referrals.of(
                fitted.gains(each, prices, features, device or CPU), log.weight[some]
            )
            for each in predictions
        ]
        self._summary_ = [tuple(r.binned(least_price)) for r in (held_out, *trained)]

        self.router_input_ = "all" if "all" in fitted.parts else "confidence"
        reader = reader if self.router_input_ == "all" else NO_READER
        self.classes_, self.estimators_ = classes, stage.members
        self.routers_ = fitted.parts
        budget = Budget(None, least_price)
        system = System(stage, experts, prices, fitted, reader, budget, least_price)
        self._set_budget(system, held_out, trained)
        return self

    def _set_budget(
        self, system: System, held_out: Referrals, trained: list[Referrals]
    ) -> None:
        """Keep the system, at the price that ``budget`` demands, and report on it."""
        budget = system.budget._replace(share=self.budget)
        self.price_ = set_price(held_out, trained, *budget)
        self.report_ = held_out.report(self.actions_.tolist(), self.price_)
        self._system_ = system._replace(budget=budget, price=self.price_).to_state()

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
            Referrals(*part) for part in self._saved("_summary_", "retune")
        )
        new = self._copy()
        new.budget = budget
        check_parameters(new)
        new._set_budget(System.from_state(self._system_), held_out, trained)
        return new

    def _migrate(self, saved: int) -> None:
        if hasattr(self, "estimators_"):
            self._summary_ = None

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

    def _check_prices(self, classes: NDArray[Any], experts: Experts) -> Prices:
        """Name the actions, and return what they cost."""
        names = ["model", *experts.names]
        self._labels_ = classes
        if self.abstain_cost is not None:
            names.append("abstain")
            label = check_abstain_label(self.abstain_label, classes)
            self._labels_ = with_abstain_label(classes, label)
        if len(names) == 1:
            warn(
                "TwoStageDeferral has no experts, so it will never defer. Set experts or "
                "abstain_cost, or pass expert_predictions to fit."
            )
        self.actions_ = np.array(names)
        return Prices(
            check_error_cost(self.error_cost, classes),
            check_fees(self.consultation_cost, experts.names),
            self.abstain_cost,
        )

    def _fitted(self) -> tuple[System, Model]:
        """Return the system, and a model that checks X as the fitted first stage does."""
        self._check_fitted()
        return System.from_state(self._system_), resolve_model(self.estimators_[0])

    @isolated
    def route(self, X: Any, *, available: ArrayLike | None = None) -> Actions:
        """Say whom to ask about each row. No expert is asked and no answer is read.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows. The experts' columns may hold anything, or all be left out.
        available : array-like of bool, default=None
            Which experts can be asked: of shape (n_experts,) or (n_samples, n_experts).
            A series or a frame is matched to the experts by name. None means all.

        Returns
        -------
        ndarray of shape (n_samples,)
            Positions in ``actions_``: 0 for the model, ``j`` for expert ``j``, and
            ``n_experts + 1`` to abstain.
        """
        return best_actions(self._open_gains(X, available) - self._fitted()[0].price)

    @isolated
    def assign(
        self, X: Any, capacity: ArrayLike, *, available: ArrayLike | None = None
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

        Returns
        -------
        ndarray of shape (n_samples,)
            Positions in ``actions_``.
        """
        gains = self._open_gains(X, available)
        system, _ = self._fitted()
        return system.assign(gains, check_capacity(capacity, system.panel.names))

    def _open_gains(self, X: Any, available: ArrayLike | None) -> Gains:
        system, model = self._fitted()
        checked, _ = system.panel.features(self, model, X, reset=False, lenient=True)
        _, gains = system.gains(checked, self._prediction_device())
        is_open = check_available(available, len(gains), system.panel.names)
        return np.where(system.prices.with_abstention(is_open, True), gains, -np.inf)

    @isolated
    def predict(
        self, X: Any, *, expert_predictions: ArrayLike | None = None
    ) -> NDArray[Any]:
        """Return the answer of whoever each row is routed to.

        Where that expert has no answer, the next-best action that has one is taken.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows, with any columns that ``experts`` names.
        expert_predictions : array-like of shape (n_samples, n_experts), default=None
            The experts' answers; required if :meth:`fit` had them.

        Returns
        -------
        ndarray of shape (n_samples,)
            Labels from ``classes_``, or the mark of an abstention.
        """
        _, answers = self._answer(X, expert_predictions)
        # A missing answer is -1, and the mark of an abstention comes last.
        return self._labels_[answers]

    def _answer(
        self, X: Any, expert_predictions: Any, price: float | None = None
    ) -> tuple[Actions, Codes]:
        """Return the actions and answers, at the fitted price of deferring or another."""
        system, model = self._fitted()
        system = system if price is None else system._replace(price=price)
        checked, raw = system.panel.features(self, model, X, reset=False)
        recorded = system.panel.recorded(
            X, expert_predictions, count_rows(checked), self.classes_
        )
        return system.answer(checked, raw, recorded, self._prediction_device())

    @isolated
    def score(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        expert_predictions: ArrayLike | None = None,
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

        Returns
        -------
        float
            Higher is better. Without fees and other costs, it is the accuracy.
        """
        outcome = self._outcome(X, y, expert_predictions, sample_weight)
        return measure_outcome(outcome, "score", sample_weight)

    def _outcome(
        self,
        X: Any,
        y: ArrayLike,
        expert_predictions: Any,
        sample_weight: Any,
        price: float | None = None,
    ) -> Outcome:
        actions, answers = self._answer(X, expert_predictions, price)
        labels = check_known_labels(y, self.classes_, sample_weight)
        truth = answer_codes(labels, self.classes_, "y")
        check_length("y", len(truth), len(actions))
        return self._fitted()[0].outcome(actions, answers, truth)
