"""SequentialDeferral."""

from collections.abc import Iterator
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._caller import isolated
from .._compat import Interval, safe_indexing
from .._fitting import progress
from .._inputs.actions import check_available
from .._inputs.experts import check_expert_confidences
from .._inputs.seeds import RandomStateLike
from .._inputs.weights import count_rows
from .._methods.deferral.experts import Opinions
from .._methods.deferral.features import NO_READER, learn_features
from .._methods.deferral.region import unlogged_regions, warn_beyond_the_log
from .._methods.deferral.sequential.budget import price_of_budget
from .._methods.deferral.sequential.policy import Replay
from .._methods.deferral.sequential.system import SequentialSystem
from .._methods.deferral.sequential.training import fit_policy
from .._methods.deferral.skills import Cases
from .._saving import from_state, to_state
from .._tensors import CPU, DeviceLike
from ..decoding._routing import Actions, best_actions
from ..metrics._deferral import Outcome, measure_outcome
from ..models import LinearModel
from ..models._resolve import resolve_model
from ._base import atomic_fit
from ._deferral_base import DEFERRAL_CONSTRAINTS, DeferralEstimator

# Planning one step takes time in the square of the number of classes.
_MOST_CLASSES = 100
_ADVICE = (
    "report_ takes the expert to be as good there as elsewhere. Log some answers there, "
    "or mark the rows with available."
)
_ANSWERS = {"expert_predictions": True, "expert_confidences": True}


class SequentialDeferral(DeferralEstimator):
    """A classifier that asks one expert after another, and combines their answers.

    It keeps a probability for each class, which starts as its own model's and is updated
    with every answer. It asks next whoever is most worth the fee, and stops when nobody
    is. The aim is the least mean cost of errors and fees. Experts may be people or dearer
    models; if X tells nothing, it is a cascade of the experts alone.

    This is an extension of ours, and not the method of a paper. It learns from a log how
    often each expert is right, what their confidence means, and how far they err
    together. Read more in the :ref:`guide <sequential>`.

    Parameters
    ----------
    estimator : model, skorch net, classifier or "auto", default=None
        The first stage. None means :class:`~sklearn_metro.models.LinearModel`, and "auto"
        :class:`~sklearn_metro.models.AutoModel`, which takes raw frames. Put any
        preprocessing here, as a Pipeline. A ``FrozenEstimator`` is not trained, and must
        have been fitted on other rows. Its scores are calibrated like any other's.
    experts : list of str, int or FrozenEstimator, default=None
        For each expert, the name or index of the column of X that holds the answers, or a
        fitted model. Those columns are hidden from all models. A model that has
        ``predict_proba`` answers with its likeliest class, and that probability is its
        confidence. None means that the answers arrive as ``expert_predictions``.
    consultation_cost : float or array-like of shape (n_experts,), default=0.0
        The fee for asking an expert, in the unit of the errors' costs, which are 1 by
        default. A dict or a series is matched to the experts by name.
    max_consultations : int, default=3
        The most experts to ask about one row. None of them is asked twice.
    error_cost : array-like of shape (n_classes, n_classes), default=None
        The cost of answering ``classes_[j]`` for a case of ``classes_[i]``. None means 1
        for every error.
    budget : float, default=None
        The largest mean number of consultations for a row, such as 0.1 for ten in a
        hundred rows. It may exceed 1, and is met on average.
    cv : int, float, splitter or iterable of (train, test), default=5
        The folds of both stages: a number of shuffled, stratified folds, a share of rows
        to hold out once, or the folds themselves. Unless the first stage is frozen, the
        experts are judged only on rows that some fold holds out.
    device : str or torch.device, default=None
        Where a linear model or a network is trained as the first stage: None for the CPU,
        "cuda", "mps", or "auto" for the accelerator if there is one.
    random_state : int or RandomState, default=None
        Seeds the folds, the networks, a wrapped classifier or splitter that has no seed
        of its own, and the answers that are drawn for ``report_`` and the budget. None is
        the seed 0, so a default fit repeats exactly.
    n_jobs : int, default=None
        How many networks or wrapped classifiers are fitted at once.
    verbose : int, default=0
        If positive, print a line after each stage.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted class labels; at most 100.
    actions_ : ndarray of shape (n_experts + 1,)
        The names of what :meth:`route` gives: "model", which is to stop and decide, and
        each expert.
    estimators_ : list
        The fitted first stage: one model, or a network's fold models, which are averaged.
        Unless frozen, it knows the classes by their positions in ``classes_``.
    estimator_ : model
        The fitted model, if there is just one.
    price_ : float
        What the budget adds to every fee when deciding whom to ask; 0 without one.
    report_ : dict of ndarray
        For each "action" and then the whole "system", on up to 5,000 held-out rows with
        every expert on duty. The model's rows are those on which nobody is asked, and an
        expert's those on which that expert is among the asked. It has their "share", the
        final "accuracy", the mean "cost" and number of "consultations", the
        "model_accuracy" and "model_cost" of asking nobody, and the share whose answers
        were all "logged" and not drawn. ``pandas.DataFrame`` takes it.
    n_features_in_ : int
        Number of columns of X in :meth:`fit`, the experts' included.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if X had string names.

    See Also
    --------
    TwoStageDeferral : Asks at most once, and takes the expert's answer as final.
    sklearn_metro.decoding.route : Reaches :meth:`route` through a Pipeline or a search.
    sklearn_metro.metrics.deferral_scorer : Scores cost, accuracy or coverage in a search.

    Examples
    --------
    >>> from sklearn.datasets import make_classification
    >>> from sklearn_metro import SequentialDeferral
    >>> from sklearn_metro.datasets import make_expert_predictions
    >>> X, y = make_classification(2000, class_sep=0.5, random_state=0)
    >>> answers = make_expert_predictions(
    ...     X, y, 4, accuracy=0.85, accuracy_elsewhere=0.85, random_state=0
    ... )
    >>> system = SequentialDeferral(consultation_cost=0.01)
    >>> _ = system.fit(X[:1500], y[:1500], expert_predictions=answers[:1500])
    >>> system.score(X[1500:], y[1500:], expert_predictions=answers[1500:]) > 0.9
    True
    """

    __metadata_request__fit: ClassVar = {
        "sample_weight": True,
        "groups": False,
        **_ANSWERS,
    }
    __metadata_request__predict: ClassVar = _ANSWERS
    __metadata_request__score: ClassVar = {"sample_weight": True, **_ANSWERS}

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **DEFERRAL_CONSTRAINTS,
        "max_consultations": [Interval(Integral, 1, None, closed="left")],
        "budget": [Interval(Real, 0, None, closed="left"), None],
    }

    _system_: dict[str, Any]

    def __init__(
        self,
        estimator: Any = None,
        *,
        experts: Any = None,
        consultation_cost: ArrayLike = 0.0,
        max_consultations: int = 3,
        error_cost: ArrayLike | None = None,
        budget: float | None = None,
        cv: Any = 5,
        device: DeviceLike = None,
        random_state: RandomStateLike = None,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        self.estimator = estimator
        self.experts = experts
        self.consultation_cost = consultation_cost
        self.max_consultations = max_consultations
        self.error_cost = error_cost
        self.budget = budget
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
        expert_confidences: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        **params: Any,
    ) -> Self:
        """Fit the first stage, and then a model of the experts' answers.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Training rows, with any columns that ``experts`` names. If there are no
            features, pass a column of zeros.
        y : array-like of shape (n_samples,)
            The true classes.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative weights, for both stages and the budget. They count as numbers
            of rows, unless their mean is below 1.
        expert_predictions : array-like of shape (n_samples, n_experts), default=None
            The class that each expert gave, or NaN, None or NA for no answer.
        expert_confidences : array-like of shape (n_samples, n_experts), default=None
            How sure each answer was, or NaN. Only the order of one expert's values
            counts, so probabilities, their logarithms and ratings all serve, as long as
            later calls keep to the same scale.
        groups : array-like of shape (n_samples,), default=None
            Group labels, for a ``cv`` that uses them.
        **params : dict
            Further arguments for the ``fit`` of a :ref:`wrapped classifier <fit_params>`.

        Returns
        -------
        self : object
            The fitted estimator. If fitting fails, it is left as it was.
        """
        model, seed = resolve_model(self.estimator), self._seed
        device = self._check_model(model, sample_weight)
        training = self._check_training(
            model, X, y, sample_weight, expert_predictions, groups, params, device
        )
        task, _, experts, opinions, prices, _ = training
        if len(self.classes_) > _MOST_CLASSES:
            raise ValueError(
                f"y has {len(self.classes_)} classes, but SequentialDeferral takes at most "
                f"{_MOST_CLASSES}. Merge some, or use TwoStageDeferral."
            )
        confidences = check_expert_confidences(
            expert_confidences, len(task.y), experts.names
        )
        training = training._replace(
            opinions=opinions._replace(confidences=confidences)
        )

        with progress.step("first stage"):
            stage, rows, log = self._fit_first_stage(model, training)
        with progress.step("experts"):
            X_log, reader = safe_indexing(task.X, rows), NO_READER
            if experts.names:
                reader, features = learn_features(
                    stage.members[0], X_log, log.truth, LinearModel(), required=False
                )
                log = log._replace(features=features)
            inputs, policy, held_out = fit_policy(
                log, confidences[rows], prices, self.max_consultations, seed
            )
        reader = reader if inputs.speciality_models else NO_READER
        system = SequentialSystem(stage, experts, reader, inputs, policy)

        with progress.step("report"):
            self.price_ = 0.0
            if self.budget is not None:
                cases = system.cases(safe_indexing(X_log, held_out.rows), device or CPU)
                final = held_out.by_final(policy, cases)
                self.price_ = price_of_budget(held_out, final, self.budget)
            replay = held_out.run(self.price_)
            self.report_ = held_out.report(self.actions_.tolist(), replay)
            unlogged = unlogged_regions(
                log, log.prediction.confidence(prices.regret), seed
            )
            strays = unlogged[held_out.rows] & replay.asked
            warn_beyond_the_log(strays, held_out.weight, _ADVICE)
        self._system_ = to_state(system)
        return self

    @isolated
    def route(
        self,
        X: Any,
        *,
        expert_predictions: ArrayLike | None = None,
        expert_confidences: ArrayLike | None = None,
        available: ArrayLike | None = None,
    ) -> Actions:
        """Say whom to ask next about each row, given the answers so far.

        No expert is asked. Call it again with the new answers until it gives 0, and then
        hand them to :meth:`predict`. Pass only answers that it asked for: it counts every
        answer, but :meth:`predict` replays the steps and ignores the others.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows. Experts' columns hold the answers so far, or may all be left out.
        expert_predictions : array-like of shape (n_samples, n_experts), default=None
            The answers so far, with NaN, None or NA where an expert has not been asked.
            It has a column for every expert, and replaces any columns of X. None means
            that nobody else has answered.
        expert_confidences : array-like of shape (n_samples, n_experts), default=None
            How sure those answers were; required with them if :meth:`fit` had any. A
            frozen model's confidence is its largest probability.
        available : array-like of bool, default=None
            Which experts can be asked: of shape (n_experts,) or (n_samples, n_experts).
            A series or a frame is matched to the experts by name. None means all. Use it
            to pass over an expert who was asked and gave no answer.

        Returns
        -------
        ndarray of shape (n_samples,)
            Positions in ``actions_``: 0 to stop, and ``j`` to ask expert ``j``.
        """
        system, cases, _, opinions = self._read(
            X, expert_predictions, expert_confidences, live=True
        )
        is_open = check_available(
            available, len(opinions.answers), system.experts.names
        )
        gains = system.policy.gains(cases, system.answers(opinions), self.price_)
        return best_actions(np.where(is_open, gains, -np.inf))

    @isolated
    def predict(
        self,
        X: Any,
        *,
        expert_predictions: ArrayLike | None = None,
        expert_confidences: ArrayLike | None = None,
    ) -> NDArray[Any]:
        """Ask about each row as :meth:`route` says, and return the final decision.

        An answer is read only when it is asked for, and a model is called only on the
        rows that reach it. An expert who has no answer is passed over, free of charge.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows, with any columns that ``experts`` names.
        expert_predictions : array-like of shape (n_samples, n_experts), default=None
            The experts' answers; required if :meth:`fit` had them. Otherwise they replace
            the columns and the models in ``experts``.
        expert_confidences : array-like of shape (n_samples, n_experts), default=None
            How sure the answers were; required if :meth:`fit` had them.

        Returns
        -------
        ndarray of shape (n_samples,)
            The class of least expected cost, given the model and the answers asked for.
        """
        system, cases, raw, opinions = self._read(
            X, expert_predictions, expert_confidences
        )
        return self.classes_[system.replay(cases, raw, opinions, self.price_).decisions]

    @isolated
    def score(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        expert_predictions: ArrayLike | None = None,
        expert_confidences: ArrayLike | None = None,
    ) -> float:
        """Return one minus the mean cost of the errors of :meth:`predict` and all its fees.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows, with any columns that ``experts`` names.
        y : array-like of shape (n_samples,)
            Their true classes.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative weights of the rows.
        expert_predictions : array-like of shape (n_samples, n_experts), default=None
            As in :meth:`predict`.
        expert_confidences : array-like of shape (n_samples, n_experts), default=None
            As in :meth:`predict`.

        Returns
        -------
        float
            Higher is better. Without fees and other costs, it is the accuracy.
        """
        outcome = self._outcome(
            X,
            y,
            sample_weight,
            expert_predictions=expert_predictions,
            expert_confidences=expert_confidences,
        )
        return measure_outcome(outcome, "score", sample_weight)

    def _outcome(
        self, X: Any, y: ArrayLike, sample_weight: Any, **answers: Any
    ) -> Outcome:
        return next(self._replays(X, y, sample_weight, [None], **answers))[0]

    def _replays(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: Any,
        price_shares: list[float | None],
        *,
        expert_predictions: Any = None,
        expert_confidences: Any = None,
    ) -> Iterator[tuple[Outcome, Replay]]:
        """Go through a log at each price, where None is the fitted one.

        The prices are shares of the dearest error. No model is asked about a row twice.
        """
        system, cases, raw, opinions = self._read(
            X, expert_predictions, expert_confidences
        )
        truth = self._check_truth(y, sample_weight, len(opinions.answers))
        dearest = system.policy.prices.regret.max() or 1.0
        for share in price_shares:
            price = self.price_ if share is None else share * dearest
            replay = system.replay(cases, raw, opinions, price)
            costs = replay.costs(system.policy.prices, truth)
            yield (
                Outcome(replay.first, costs, 1.0 * (replay.decisions != truth)),
                replay,
            )

    def _read(
        self,
        X: Any,
        expert_predictions: Any,
        expert_confidences: Any,
        live: bool = False,
    ) -> tuple[SequentialSystem, Cases, Any, Opinions]:
        """Return the system, what it knows of the rows, X for model experts, and answers.

        A ``live`` system need not have any answers yet.
        """
        self._check_fitted()
        system = from_state(SequentialSystem, self._system_)
        experts, model = system.experts, resolve_model(self.estimators_[0])
        lenient = live or expert_predictions is not None
        checked, raw = experts.features(self, model, X, reset=False, lenient=lenient)
        opinions = experts.so_far(
            self, X, expert_predictions, count_rows(checked), may_be_none=live
        )
        opinions = system.with_confidences(opinions, expert_confidences)
        return system, system.cases(checked, self._prediction_device()), raw, opinions
