"""METROClassifier."""

from dataclasses import replace
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if

from .._caller import isolated, warn
from .._compat import StrOptions
from .._fitting import progress
from .._fitting.bins import Bins
from .._inputs.classes import class_target
from .._inputs.labels import check_known_labels
from .._inputs.nested import fitted_attribute, is_frozen
from .._inputs.row_costs import check_row_costs
from .._inputs.seeds import RandomStateLike
from .._inputs.weights import as_row_counts, counts_of_rows
from .._methods.level.binary import LevelSearch, threshold_tuner
from .._methods.level.certificate import (
    certify_blend,
    constrain,
    has_confidence,
    warn_of_doubts,
)
from .._methods.level.classes import PLUG_IN, ClassSearch
from .._methods.level.goal import Goal, make_goal
from .._methods.level.plan import PLAN_CONSTRAINTS, make_plan
from .._methods.level.report import Report
from .._methods.level.retune import STALE, prior_factors, retune_rule, summary_report
from .._methods.level.row_costs import RowCostSearch, cost_margins
from .._methods.level.search import Search
from .._methods.level.summary import Summary, summarize
from .._saving import from_state, to_state
from .._tensors import DeviceLike, to_numpy, to_tensor
from ..decoding._offsets import expected_gains
from ..losses import MarginLoss
from ..losses._cost_sensitive import FORMS
from ..losses._multiclass import get_comp_sum
from ..losses._names import get_loss
from ..metrics import metric_score
from ..metrics._classes import CLASS_AVERAGES
from ..metrics._costs import CostMatrix, RowCostMetric
from ..metrics._names import AnyMetric, MetricLike, get_any_metric
from ..metrics._operating import OperatingPoint
from ..metrics._scores import check_costs_are_used
from ..models import LinearModel
from ..models._base import Blend
from ..models._blends import mean_importances, rescale
from ..models._objectives import Task
from ..models._resolve import resolve_model
from ..models._wrapped._model import frozen_classes
from ..models._wrapped._precomputed import PrecomputedModel
from ._base import METRIC_CONSTRAINTS, atomic_fit
from ._class_base import BlendClassifier

# What a rule has shown on the held-out rows, and what only some rules have.
_OF_THE_RULE = (
    "held_out_score_",
    "held_out_interval_",
    "held_out_confusion_",
    "constraint_met_",
    "decision_costs_",
    "_log_odds_",
    "_needs_costs_",
)


def _has_probabilities(classifier: "METROClassifier") -> bool:
    if not classifier.probability:
        raise AttributeError("predict_proba needs METROClassifier(probability=True).")
    return True


class METROClassifier(BlendClassifier):
    """A classifier trained for F-beta, MCC, a precision floor, costs or another metric.

    Maximising a ratio of confusion counts is the same as minimising costs that depend on
    one number, the *level*: the best value that the metric can reach. Any other metric
    gives costs by its gradient. METRO searches for the costs on held-out folds, and
    minimises a consistent surrogate of them. Unlike a tuned threshold, that can turn the
    decision boundary, not only shift it.

    The default departs from the paper, whose recipe loses to a tuned threshold on real
    data. It starts from a logistic fit, continues with bounded losses under weaker
    penalties, tunes each candidate's threshold, and averages the fold models of the
    candidates that do best on held-out rows. Read more in the guides to
    :ref:`the method <metro>` and to :ref:`the choice of a metric <goals>`.

    Parameters
    ----------
    estimator : model, skorch net, classifier or str, default=None
        What is trained. None means :class:`~sklearn_metro.models.LinearModel`, and "auto"
        :class:`~sklearn_metro.models.AutoModel`, a stack that takes raw frames. Networks
        are an :class:`~sklearn_metro.models.MLPModel`, a
        :class:`~sklearn_metro.models.TorchModel` or a skorch net. Any scikit-learn
        classifier or Pipeline keeps its own loss and gets the costs as sample weights.
        Of a ``FrozenEstimator`` only the threshold is tuned. With "precomputed", X holds
        probabilities, and with "precomputed_scores" logits or any other scores: a column
        for each class in sorted order, or just one for the second of two.
    metric : str, metric object or callable, default="f1"
        "f1", "f2", "f0.5" (any beta), "jaccard", "balanced_accuracy",
        "accuracy", "mcc", "cohen_kappa" or "g_mean"; "savings" or "neg_cost", with
        ``costs`` for each row; an object from :mod:`sklearn_metro.metrics`, such as
        ``RecallAtPrecision(0.9)`` or a ``CostMatrix``; or a function of the tensors
        ``(tp, fp, fn, tn)``, for which higher is better.
    loss : str or MarginLoss, default="auto"
        "auto" chooses on held-out rows. With "exponential", "logistic", "quadratic",
        "hinge", "sigmoid", "rho_margin", "gce", "mae", "linear_core" or an instance,
        the result minimises exactly that loss at ``level_``. More than two classes take
        "logistic", "exponential", "gce", "mae" or an instance of those.
    pos_label : int, float, bool or str, default=None
        The positive class. None means 1 for labels in {0, 1} or {-1, 1}, True for
        booleans, and otherwise the rarer class, with a warning that names it. A frozen
        model that has a ``pos_label_`` keeps it.
    average : {"auto", "binary", "macro", "weighted", "micro"}, default="auto"
        "binary" is the metric of the positive class, and the others average it over the
        classes, as in :func:`~sklearn_metro.metrics.metric_score`. "auto" is "binary" for
        two classes and "macro" for more. A ``CostMatrix`` covers all classes, and always
        counts as "macro".
    form : {"reduced", "literal"}, default="reduced"
        The form of the surrogate; see :func:`~sklearn_metro.losses.cost_sensitive_loss`.
        With more than two classes, "reduced" gives each class one weight, and "literal"
        each kind of error its own, as a ``CostMatrix`` always does.
    search : {"auto", "bisection", "fixed_point", "grid", "threshold"}, default="auto"
        How the level is found. With ``loss="auto"``, "auto" takes it from the held-out
        metric of a plain fit. With a named loss, it means "grid" for a linear model
        and "fixed_point" for a network. "threshold" trains without costs and only
        tunes the threshold. More than two classes have no "bisection" or "grid".
    tune_threshold : "auto" or bool, default="auto"
        Whether each candidate's threshold is tuned on held-out rows, or stays where
        the loss puts it. "auto" tunes it unless a loss is named, and always for an
        operating point. More than two classes have an offset each in its place.
    cv : int, float, splitter or iterable of (train, test), default=5
        The folds on which everything is chosen: a number of shuffled, stratified
        folds, a share of rows to hold out once, or the folds themselves. For rows in
        time order or in groups, pass a splitter that respects that. With a
        ``confidence`` and a model that is not linear, a number of folds means holding
        out a third once.
    max_iter : int, default=10
        The most levels that bisection or the fixed point tries, and the size of the grid.
        With ``loss`` and ``search`` both "auto", neither this nor ``tol`` is used.
    tol : float, default=0.01
        Bisection and the fixed point stop once the level is known to this share of the
        metric's range.
    zero_division : {0.0, 1.0}, default=0.0
        What :meth:`score` returns where the metric's denominator is 0.
    device : str or torch.device, default=None
        Where the model is trained: None for the CPU (or a skorch net's own device),
        "cuda", "mps", or "auto" for the accelerator if there is one.
    random_state : int or RandomState, default=None
        Seeds the folds, the networks, and a wrapped classifier or splitter that has no
        seed of its own. None is the seed 0, so a default fit repeats exactly.
    n_jobs : int, default=None
        How many networks or wrapped classifiers are fitted at once. A linear model
        fits its folds together, on torch's threads.
    verbose : int, default=0
        If positive, print a line after each round of fits.
    probability : bool, default=False
        Whether to offer :meth:`predict_proba`, calibrated on the held-out rows. It changes
        no decision. Bagging and stacking prefer that method where there is one, and then
        lose the tuned decision.
    refit : "auto" or bool, default="auto"
        True trains one model on all rows, and False keeps the mean of the fold models.
        "auto" :ref:`refits <refit>` if the folds train on some rows less than on others, as
        with ``TimeSeriesSplit``, and a linear model with a named loss unless the metric is
        an operating point. With a ``confidence`` nothing is refitted.
    weight_type : {"auto", "frequency", "sampling"}, default="auto"
        What ``sample_weight`` means to a ``confidence`` and to ``held_out_interval_``. With
        "frequency", a weight of 20 is twenty observed rows. With :ref:`"sampling"
        <sampling_weights>`, it is one row that was kept out of twenty. "auto" is
        "frequency", with a warning if there is a confidence and the weights look otherwise.
        With ``costs``, the interval always takes each row for one case.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted class labels.
    pos_label_ : int, float, bool, str or None
        The positive class; None unless ``average_`` is "binary".
    average_ : str
        The average in use.
    held_out_score_ : float
        The metric of the held-out rows' predictions, at the final threshold. Everything was
        chosen on those rows, which :ref:`flatters it <how_sure>` where they are few.
    held_out_interval_ : ndarray of shape (2,)
        Its 95% bootstrap interval, which covers sampling error but not that flattery.
    held_out_confusion_ : ndarray of shape (n_classes, n_classes)
        The true (rows) by predicted classes to expect on as many new rows as ``fit`` had.
    constraint_met_ : bool
        For an operating point only: whether its limit is kept, with its ``confidence``.
    estimators_ : list
        The fitted models; none if X is precomputed. Linear ones are averaged into one.
    estimator_weights_ : ndarray of shape (n_estimators,)
        With ``offset_``, how the models' scores make :meth:`decision_function`.
    offset_ : float or ndarray of shape (n_classes,)
        The constant of that sum, which carries the threshold.
    decision_costs_ : ndarray of shape (n_classes, n_classes)
        Only where the best rule for a ``CostMatrix`` is the class of least expected cost:
        the costs that the softmax of that sum is multiplied by. There is no ``coef_`` then.
    estimator_ : model
        The fitted model, if there is just one.
    coef_ : ndarray of shape (1, n_features) or (n_classes, n_features)
        For a linear model, the coefficients of :meth:`decision_function`.
    intercept_ : ndarray of shape (1,) or (n_classes,)
        For a linear model, its intercept, with the threshold folded in.
    feature_importances_ : ndarray of shape (n_features,)
        The weighted mean of the models' own, if they have any.
    loss_ : str
        The loss of the best candidate; "own" for a wrapped classifier, and "plug_in" with
        ``decision_costs_``.
    level_ : float
        The level of the best candidate; NaN if it was trained without costs, or for more
        than two classes. For a metric that is no ratio, it is the probability above which
        its costs make a row worth flagging.
    alpha_ : float
        The penalty of the best candidate; NaN unless the model is linear.
    history_ : dict of ndarray
        For each candidate in the order tried: "loss", "level", "alpha", "threshold",
        its held-out "score", the "n_samples" that it was cross-fitted on, and its
        "weight" in the result. A stack's families come first, and it adds the columns
        "family" and "seconds". ``pandas.DataFrame`` takes it.
    n_iter_ : int
        The number of candidates tried, which may exceed ``max_iter``.
    n_features_in_ : int
        Number of features seen in :meth:`fit`.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if X had string names.

    See Also
    --------
    sklearn.model_selection.TunedThresholdClassifierCV : Moves the threshold only.

    References
    ----------
    A. Mao, M. Mohri and Y. Zhong, "Principled Algorithms for Optimizing Generalized
    Metrics in Binary Classification", ICML 2025, arXiv:2512.23133.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from sklearn.model_selection import train_test_split
    >>> from sklearn_metro import METROClassifier
    >>> X, digit = load_digits(return_X_y=True)
    >>> X_train, X_test, y_train, y_test = train_test_split(X, digit == 9, random_state=0)
    >>> classifier = METROClassifier(metric="f2").fit(X_train, y_train)
    >>> classifier.score(X_test, y_test) > 0.85
    True
    """

    __metadata_request__fit: ClassVar = {
        "sample_weight": True,
        "groups": False,
        "costs": True,
    }
    __metadata_request__score: ClassVar = {"sample_weight": True, "costs": True}
    __metadata_request__predict: ClassVar = {"costs": True}
    __metadata_request__decision_function: ClassVar = {"costs": True}

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **METRIC_CONSTRAINTS,
        **PLAN_CONSTRAINTS,
        "pos_label": [Real, str, "boolean", None],
        "average": [StrOptions({"auto", "binary", *CLASS_AVERAGES})],
        "probability": ["boolean"],
        "weight_type": [StrOptions({"auto", "frequency", "sampling"})],
        "form": [StrOptions(set(FORMS))],
    }

    decision_costs_: NDArray[np.float64]
    _log_odds_: dict[str, Any]
    _summary_: dict[str, Any] | None

    def __init__(
        self,
        estimator: Any = None,
        *,
        metric: MetricLike = "f1",
        loss: str | MarginLoss = "auto",
        pos_label: Any = None,
        average: str = "auto",
        form: str = "reduced",
        search: str = "auto",
        tune_threshold: bool | str = "auto",
        cv: Any = 5,
        max_iter: int = 10,
        tol: float = 0.01,
        zero_division: float = 0.0,
        device: DeviceLike = None,
        random_state: RandomStateLike = None,
        n_jobs: int | None = None,
        verbose: int = 0,
        probability: bool = False,
        refit: bool | str = "auto",
        weight_type: str = "auto",
    ) -> None:
        self.estimator = estimator
        self.metric = metric
        self.loss = loss
        self.pos_label = pos_label
        self.average = average
        self.form = form
        self.search = search
        self.tune_threshold = tune_threshold
        self.cv = cv
        self.max_iter = max_iter
        self.tol = tol
        self.zero_division = zero_division
        self.device = device
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.probability = probability
        self.refit = refit
        self.weight_type = weight_type

    @atomic_fit
    def fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        groups: ArrayLike | None = None,
        costs: ArrayLike | None = None,
        **params: Any,
    ) -> Self:
        """Train for the metric.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Training rows. Networks also take more axes, such as images, and a wrapped
            classifier takes whatever it can read.
        y : array-like of shape (n_samples,)
            Class labels.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative weights, for the loss and for the metric alike.
        groups : array-like of shape (n_samples,), default=None
            Group labels, for a ``cv`` that uses them.
        costs : array-like of shape (n_samples, 4) or data frame, default=None
            For the metrics "savings" and "neg_cost": each row's costs of a true positive,
            false positive, false negative and true negative; or a frame with some of the
            columns "tp", "fp", "fn" and "tn", of which the others cost 0.
        **params : dict
            Further arguments for the ``fit`` of a :ref:`wrapped classifier <fit_params>`.

        Returns
        -------
        self : object
            The fitted estimator. If fitting fails, it is left as it was.
        """
        model = resolve_model(self.estimator, precomputed=True)
        metric = get_any_metric(self.metric)
        check_costs_are_used(metric, costs)
        shape: tuple[int, ...] = getattr(y, "shape", ())
        if len(shape) == 2 and shape[1] > 1:
            raise ValueError(
                f"y should be a 1d array, but has shape {shape}. For a matrix of "
                "labels, use MMOClassifier."
            )
        task = self._check_data(model, X, sample_weight, params)
        seen, codes, _ = class_target(y, task.weight)
        self.classes_ = frozen_classes(self.estimator, seen)
        if len(self.classes_) > len(seen):
            codes = np.searchsorted(self.classes_, seen)[codes]
        totals = np.bincount(codes, task.weight, len(self.classes_))
        task = replace(task, y=codes.astype(np.min_scalar_type(len(totals))))
        is_binary = len(self.classes_) == 2
        if isinstance(model, PrecomputedModel):
            model._check_columns(X, task, codes, self.classes_.tolist())
        frozen = self.estimator if is_frozen(self.estimator) else None
        usual_label = fitted_attribute(frozen, "pos_label_")
        goal = self._goal(metric, totals, usual_label)
        if is_binary:  # From here on, the positive class is the last.
            codes = codes == (goal.sign > 0)
            task = replace(task, labels=codes)
        task = replace(task, classes=self.classes_[:: goal.sign])

        plan = make_plan(
            self, model, self.form, get_loss if is_binary else get_comp_sum
        )
        cv = self._cv
        if isinstance(metric, OperatingPoint):
            plan, cv = constrain(plan, self, cv, model, metric)
        folds = self._folds(task, codes, groups, cv)
        fitter = self._fitter(model, task, folds, refit=plan.refit)
        if has_confidence(metric):
            wanted_refit = self.refit == "auto" and not isinstance(cv, Real)
            warn_of_doubts(fitter, self.weight_type, wanted_refit=wanted_refit)

        search: Search[Any]
        if not is_binary:
            search = ClassSearch(plan, fitter, goal.metric, codes)
        elif isinstance(metric, RowCostMetric):
            search = RowCostSearch(plan, fitter, metric, costs)
        else:
            search = LevelSearch(plan, fitter, threshold_tuner(plan, task, goal.metric))
        with progress.stoppable(
            search.summary, lambda each: each._conclude(search, goal, task)
        ):
            search.run()
        self._conclude(search, goal, task)
        return self

    def _goal(self, metric: AnyMetric, totals: NDArray[Any], usual_label: Any) -> Goal:
        """Settle the average and the positive class, given the weight of each class."""
        goal = make_goal(
            metric,
            self.classes_.tolist(),
            totals,
            average=self.average,
            pos_label=self.pos_label,
            usual_label=usual_label,
            zero_division=self.zero_division,
        )
        self.average_, self.pos_label_ = goal.average, goal.pos_label
        return goal

    def _conclude(self, search: Search[Any], goal: Goal, task: Task) -> None:
        """Blend the best candidates, set the rule on their held-out scores, and report."""
        selection, fitter, sign = search.select(), search.fitter, goal.sign
        self.history_, self.n_iter_ = selection.history(), len(selection.candidates)
        self.loss_, self.level_, self.alpha_ = selection.settings()
        blend = search.blend(selection)
        models = blend.export()
        self._store_blend(rescale(models, sign))
        if isinstance(search, RowCostSearch):
            # The rule that sees only X ranks by the stakes too, so it tells no probability.
            blend, report = search.log_odds(blend)
            self._store_report(report, sign)
            models = blend.export()
            self._log_odds_ = models._asdict()

        rows = fitter.held_out_rows
        codes = task.y[rows] if task.labels is None else task.labels[rows]
        counts = counts_of_rows(as_row_counts(task.weight), rows)
        held_out = Bins(to_numpy(blend.scores()), codes, counts)
        threshold = (
            0.0 if isinstance(search, RowCostSearch) else -float(blend.offset[0])
        )
        if isinstance(goal.metric, OperatingPoint):
            is_sampled = self.weight_type == "sampling"
            certificate = certify_blend(
                fitter, goal.metric, held_out, models, is_sampled
            )
            self.constraint_met_ = certificate.met
            models = rescale(models, 1, -certificate.threshold)
            held_out.scores[:] -= certificate.threshold
            threshold += certificate.threshold
            self._store_blend(rescale(models, sign))
        elif self.loss_ == PLUG_IN:
            self.decision_costs_ = goal.metric.costs

        is_stale = blend.is_rescaled_in(models)
        if is_stale and self.probability:
            warn(f"The probabilities are not to be trusted. {STALE}")
        summary = summarize(
            fitter,
            task,
            held_out,
            models,
            goal,
            self.weight_type,
            calibrate=bool(self.probability),
            is_stale=is_stale,
            to_log_odds=sign * threshold if fitter.can.stacks else None,
        )
        self._summary_ = to_state(summary)
        if not isinstance(search, RowCostSearch):
            decisive = held_out.scores
            if self.loss_ == PLUG_IN:
                decisive = expected_gains(decisive, self.decision_costs_)
            confusion = to_numpy(search.tuner.confusion(to_tensor(decisive)))[
                ::sign, ::sign
            ]
            report = summary_report(
                summary, confusion, goal, self.zero_division, self._seed
            )
            self._store_report(report, sign)

    def _store_report(self, report: Report, sign: int) -> None:
        self.held_out_score_, self.held_out_interval_ = report.score, report.interval
        self.held_out_confusion_ = report.confusion[::sign, ::sign].copy()

    @isolated
    def retune(self, metric: MetricLike | None = None, *, prior: Any = None) -> Self:
        """Return a copy that decides for another metric or prior, without data or training.

        The models stay, and the threshold, or each class's offset, is set anew from a
        binned summary of the held-out scores. A fit for the metric can do better, since it
        also turns the boundary. Read more in the :ref:`guide <retuning>`.

        Parameters
        ----------
        metric : str, metric object or callable, default=None
            Any ``metric`` of this class; None keeps the present one.
        prior : float, dict, series or array-like of shape (n_classes,), default=None
            The share of positives among the rows to come, or each class's share: by its
            label, or in the order of ``classes_``. The rows of each class must look as they
            did. None keeps the present shares.

        Returns
        -------
        METROClassifier
            A new fitted classifier. Its ``held_out_*`` attributes, ``constraint_met_`` and
            probabilities follow, and are absent where they would not hold. ``history_``,
            ``loss_``, ``level_`` and ``alpha_`` still describe the training.
        """
        summary = from_state(Summary, self._saved("_summary_", "retune"))
        if summary.bins is None:
            raise ValueError(
                f"The held-out scores of {len(self.classes_)} classes are too many to keep "
                "a summary of. A new fit is needed."
            )
        if summary.is_stale:
            raise ValueError(STALE)
        new = self._copy()
        new.metric = self.metric if metric is None else metric
        found = get_any_metric(new.metric)
        totals = np.bincount(
            summary.bins.codes, summary.bins.counts, len(self.classes_)
        )
        # A cost matrix has no positive class, but the metric after it may need one.
        if isinstance(found, CostMatrix):
            new.pos_label = None
        elif (
            self.pos_label_ is None
            and self.pos_label is None
            and self.average in ("auto", "binary")
        ):
            new.pos_label = summary.pos_label
        goal = new._goal(found, totals, self.pos_label_)
        if prior is not None:
            label = summary.pos_label if goal.pos_label is None else goal.pos_label
            positive = None if label is None else self.classes_.tolist().index(label)
            factors = prior_factors(prior, self.classes_.tolist(), totals, positive)
            summary = summary._replace(factors=factors)

        for name in vars(self).keys() & _OF_THE_RULE:
            delattr(new, name)
        models, takes_costs = self._summarized_blend(), isinstance(found, RowCostMetric)
        is_alike = prior is None and new.pos_label_ == self.pos_label_
        if takes_costs and hasattr(self, "_log_odds_") and is_alike:
            # Its two rules serve either metric of costs.
            new._log_odds_ = self._log_odds_
        elif takes_costs:
            new._store_blend(models)
            new._needs_costs_ = True
        else:
            rule = retune_rule(summary, goal, self.zero_division, self._seed)
            slope = rule.slope / summary.slope
            new._store_blend(rescale(models, slope, rule.shift - slope * summary.shift))
            summary = summary._replace(slope=rule.slope, shift=rule.shift)
            new._store_report(rule.report, goal.sign)
            if rule.costs is not None:
                new.decision_costs_ = rule.costs
            if rule.constraint_met is not None:
                new.constraint_met_ = rule.constraint_met
        if takes_costs or self.probability:
            summary = summary.calibrated()
        new._summary_ = to_state(summary)
        return new

    def _summarized_blend(self) -> Blend:
        """Return the blend whose held-out scores the summary describes."""
        if hasattr(self, "_log_odds_"):
            return rescale(Blend(**self._log_odds_), self._sign)
        return self._blend()

    @isolated
    def decision_function(
        self, X: Any, *, costs: ArrayLike | None = None
    ) -> NDArray[np.float64]:
        """Score rows. Scores are not probabilities.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows.
        costs : array-like of shape (n_samples, 4) or data frame, default=None
            As in :meth:`predict`.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_classes)
            For two classes one score, with the threshold folded in: above zero means
            ``classes_[1]``. Otherwise one for each class, and the highest is predicted.
        """
        needs_costs = hasattr(self, "_needs_costs_")
        if costs is None and not needs_costs:
            scores = super().decision_function(X)
            if hasattr(self, "decision_costs_"):
                return expected_gains(scores, self.decision_costs_)
            return scores
        if needs_costs:
            log_odds = self._sign * np.diff(self._log_probabilities(X))[:, 0]
        elif hasattr(self, "_log_odds_"):
            log_odds = self._scores(X, Blend(**self._log_odds_))[:, 0]
        else:
            self._check_fitted()
            raise ValueError(
                "costs was given, but this classifier was not trained on costs. Fit it "
                "with metric='savings' or metric='neg_cost', or retune it for one of those."
            )
        if costs is None:
            raise ValueError(
                f"This classifier was retuned for {self.metric!r}, so it needs each row's "
                "costs. Pass costs, or fit it for that metric to decide from X alone."
            )
        return self._sign * cost_margins(
            log_odds, check_row_costs(costs, len(log_odds))
        )

    @property
    def _sign(self) -> int:
        return 1 if self.pos_label_ == self.classes_[1] else -1

    @available_if(_has_probabilities)
    @isolated
    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """Estimate each class's probability; only with ``probability=True``.

        The probabilities are calibrated on the held-out rows. :meth:`predict` is the
        decision that is tuned for the metric, and often not the most probable class.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            Probabilities, in the order of ``classes_``.
        """
        return np.asarray(np.exp(self._log_probabilities(X)))

    def _log_probabilities(self, X: Any) -> NDArray[np.float64]:
        summary = from_state(Summary, self._saved("_summary_", "predict_proba"))
        if summary.calibration is None:
            raise NotFittedError(
                "This classifier was fitted with probability=False. Fit it again, or call "
                "retune(), to calibrate its probabilities."
            )
        return summary.log_probabilities(self._scores(X, self._summarized_blend()))

    @isolated
    def predict(self, X: Any, *, costs: ArrayLike | None = None) -> NDArray[Any]:
        """Predict the class of each row.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows.
        costs : array-like of shape (n_samples, 4) or data frame, default=None
            The rows' costs, if :meth:`fit` had costs. Each row then gets the decision of
            least expected cost. Without them, the rule that was trained on the costs
            decides from X alone, which usually saves less.

        Returns
        -------
        ndarray of shape (n_samples,)
            Labels from ``classes_``.
        """
        return self._decide(self.decision_function(X, costs=costs))

    @isolated
    def score(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        costs: ArrayLike | None = None,
    ) -> float:
        """Return the estimator's own metric on the given rows; higher is better.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows.
        y : array-like of shape (n_samples,)
            Their true labels.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative weights of the rows.
        costs : array-like of shape (n_samples, 4) or data frame, default=None
            The rows' costs, which "savings" and "neg_cost" need. Prediction uses them too.

        Returns
        -------
        float
            ``metric`` of :meth:`predict` against ``y``.
        """
        predicted, metric = self.predict(X, costs=costs), get_any_metric(self.metric)
        if self.average_ == "binary":
            labels = check_known_labels(y, self.classes_, sample_weight)
        else:
            labels, _ = self._check_truth(y, None, len(predicted))
        if isinstance(metric, CostMatrix):
            metric = metric._named(self.classes_.tolist())
        return metric_score(
            labels,
            predicted,
            metric,
            average=self.average_,
            pos_label=self.pos_label_,
            sample_weight=sample_weight,
            costs=costs,
            zero_division=self.zero_division,
        )

    @property
    def estimator_weights_(self) -> NDArray[np.float64]:
        """The factors of the models' scores."""
        return self._weights_

    @property
    def offset_(self) -> Any:
        """The constant that is added to the models' weighted scores."""
        return self._offset_

    @property
    def feature_importances_(self) -> NDArray[np.float64]:
        """The weighted mean of the models' importances, if they have any."""
        self._check_fitted()
        return mean_importances(self.estimators_, self._weights_)

    def _migrate_from_format_1(self) -> None:
        self.probability, self.refit, self.weight_type = False, "auto", "auto"
        if hasattr(self, "estimators_"):
            self._summary_ = None

    def _linear_model(self) -> LinearModel:
        if hasattr(self, "decision_costs_"):
            raise AttributeError(
                "This classifier predicts the class of least expected cost, which is not a "
                "linear rule. Its model of the log-probabilities is estimator_."
            )
        if hasattr(self, "_needs_costs_"):
            raise AttributeError(
                "This classifier was retuned to decide by each row's costs, which is not a "
                "linear rule. The model that it calibrates is estimator_."
            )
        return super()._linear_model()

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = not (
            self.average == "binary"
            or isinstance(self.metric, OperatingPoint)
            or (isinstance(self.metric, str) and self.metric in ("savings", "neg_cost"))
        )
        return tags
