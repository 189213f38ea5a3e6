"""METROClassifier."""

from functools import partial
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils._param_validation import StrOptions
from sklearn.utils.validation import check_is_fitted

from .._inputs.folds import class_folds
from .._inputs.labels import (
    binary_target,
    check_known_labels,
    check_labels,
)
from .._inputs.seeds import RandomStateLike, get_seed
from .._inputs.weights import check_length, check_sample_weight, count_rows
from .._search._cross_fit import CrossFitter
from .._search._metro import MetroSearch, Outcome
from .._tensors import DeviceLike, resolve_device
from ..losses import MarginLoss
from ..losses._cost_sensitive import FORMS
from ..metrics import metric_score
from ..metrics._names import MetricLike, get_metric
from ..models import LinearModel
from ..models._base import Blend
from ..models._objectives import Task
from ..models._resolve import (
    blend_scores,
    check_fitted_features,
    resolve_model,
)
from ._base import atomic_fit
from ._level_base import LEVEL_CONSTRAINTS, LevelEstimator


class METROClassifier(ClassifierMixin, LevelEstimator):
    """A binary classifier trained for F-beta, Jaccard or another ratio of counts.

    Maximising such a metric is the same as minimising costs that depend on one number,
    the *level*: the best value that the metric can reach. METRO searches for the level
    on held-out folds, and minimises a consistent surrogate of those costs. Unlike a
    tuned threshold, that can turn the decision boundary, not only shift it.

    The default departs from the paper, whose recipe loses to a tuned threshold on real
    data. It starts from a logistic fit, continues with bounded losses under weaker
    penalties, tunes each candidate's threshold, and averages the fold models of the
    candidates that do best on held-out rows. Read more in the :ref:`guide <metro>`.

    Parameters
    ----------
    estimator : model, skorch net or classifier, default=None
        What is trained. None means :class:`~sklearn_metro.models.LinearModel`. Networks
        are an :class:`~sklearn_metro.models.MLPModel`, a
        :class:`~sklearn_metro.models.TorchModel` or a skorch net. Any scikit-learn
        classifier or Pipeline keeps its own loss and gets the costs as sample weights.
        Of a ``FrozenEstimator`` only the threshold is tuned.
    metric : str or metric object, default="f1"
        "f1", "f2", "f0.5" (any beta), "jaccard", "balanced_accuracy" (or "am"),
        "accuracy", or an object from :mod:`sklearn_metro.metrics`.
    loss : str or MarginLoss, default="auto"
        "auto" chooses on held-out rows. With "exponential", "logistic", "quadratic",
        "hinge", "sigmoid", "rho_margin", "gce", "linear_core" or an instance, the
        result minimises exactly that loss at ``level_``: refitted on all rows if it is
        linear, and as the mean of the fold models if it is a network.
    pos_label : int, float, bool or str, default=None
        The positive class. None means 1 for labels in {0, 1} or {-1, 1}, True for
        booleans, and otherwise the rarer class, with a warning that names it.
    form : {"reduced", "literal"}, default="reduced"
        The form of the surrogate; see :func:`~sklearn_metro.losses.cost_sensitive_loss`.
    search : {"auto", "bisection", "fixed_point", "grid", "threshold"}, default="auto"
        How the level is found. With ``loss="auto"``, "auto" takes it from the held-out
        metric of a plain fit. With a named loss, it means "grid" for a linear model
        and "fixed_point" for a network. "threshold" trains without costs and only
        tunes the threshold.
    tune_threshold : "auto" or bool, default="auto"
        Whether each candidate's threshold is tuned on held-out rows, or stays where
        the loss puts it. "auto" tunes it unless a loss is named.
    cv : int, float, splitter or iterable of (train, test), default=5
        The folds on which everything is chosen: a number of shuffled, stratified
        folds, a share of rows to hold out once, or the folds themselves. For rows in
        time order or in groups, pass a splitter that respects that.
    max_iter : int, default=10
        The most levels that bisection or the fixed point tries, and the size of the grid.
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

    Attributes
    ----------
    classes_ : ndarray of shape (2,)
        The sorted class labels.
    pos_label_ : int, float, bool or str
        The positive class.
    estimators_ : list
        The fitted models. Linear ones are averaged into a single model.
    estimator_weights_ : ndarray of shape (n_estimators,)
        With ``offset_``, how the models' scores make :meth:`decision_function`.
    offset_ : float
        The constant of that sum, which carries the threshold.
    estimator_ : model
        The fitted model, if there is just one.
    coef_ : ndarray of shape (1, n_features)
        For a linear model, the coefficients of :meth:`decision_function`.
    intercept_ : ndarray of shape (1,)
        For a linear model, its intercept, with the threshold folded in.
    loss_ : str
        The loss of the best candidate; "own" for a wrapped classifier.
    level_ : float
        The level of the best candidate; NaN if it was trained without costs.
    alpha_ : float
        The penalty of the best candidate; NaN unless the model is linear.
    best_score_ : float
        The held-out metric of the best candidate. Having been chosen on those rows, it
        is somewhat optimistic.
    history_ : dict of ndarray
        For each candidate in the order tried: "loss", "level", "alpha", "threshold",
        its held-out "score", the "n_samples" that it was cross-fitted on, and its
        "weight" in the result. ``pandas.DataFrame`` takes it.
    n_iter_ : int
        The number of candidates tried.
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

    __metadata_request__fit: ClassVar = {"sample_weight": True, "groups": False}
    __metadata_request__score: ClassVar = {"sample_weight": True}

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **LEVEL_CONSTRAINTS,
        "pos_label": [Real, str, "boolean", None],
        "form": [StrOptions(set(FORMS))],
    }

    classes_: NDArray[Any]
    pos_label_: Any
    estimators_: list[Any]
    estimator_weights_: NDArray[np.float64]
    offset_: float

    def __init__(
        self,
        estimator: Any = None,
        *,
        metric: MetricLike = "f1",
        loss: str | MarginLoss = "auto",
        pos_label: Any = None,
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
    ) -> None:
        self.estimator = estimator
        self.metric = metric
        self.loss = loss
        self.pos_label = pos_label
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

    @atomic_fit
    def fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Train for the metric.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Training rows. Networks also take more axes, such as images, and a wrapped
            classifier takes whatever it can read.
        y : array-like of shape (n_samples,)
            Labels of two classes.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative weights, for the loss and for the metric alike.
        groups : array-like of shape (n_samples,), default=None
            Group labels, for a ``cv`` that uses them.

        Returns
        -------
        self : object
            The fitted estimator. If fitting fails, it is left as it was.
        """
        model, metric = resolve_model(self.estimator), get_metric(self.metric)
        device = None if self.device is None else resolve_device(self.device)
        weighted, seed = sample_weight is not None, get_seed(self.random_state)
        model._check_task(weighted=weighted, device=device)
        plan = self._plan(model, self.form)

        labels = check_labels(y)
        rows = model._check_features(self, X, reset=True)
        check_length("y", len(labels), count_rows(rows))
        weight = check_sample_weight(sample_weight, len(labels))
        target = binary_target(labels, self.pos_label, weight)
        metric._check_trainable(float(np.average(target.positive, weights=weight)))
        folds = class_folds(
            self.cv, rows, target.positive, weight, groups=groups, seed=seed
        )

        order = 1 if target.pos_label == target.classes[1] else -1
        classes, judge = target.classes[::order], self._judge(macro=False)
        task = Task(
            rows, weight, weighted, target.positive, classes, None, device, self.n_jobs
        )
        fitter = CrossFitter(model, judge.watching(task), folds, seed)
        self.classes_, self.pos_label_ = target.classes, target.pos_label
        self._run_search(
            plan, fitter, judge, (X, y), partial(_scoring_attributes, order)
        )
        return self

    def decision_function(self, X: Any) -> NDArray[np.float64]:
        """Score rows; above zero means ``classes_[1]``. Scores are not probabilities.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        ndarray of shape (n_samples,)
            The scores, with the threshold folded in.
        """
        check_is_fitted(self, "estimators_")
        blend = Blend(
            self.estimators_, self.estimator_weights_, np.array([self.offset_])
        )
        X = check_fitted_features(blend, self, X)
        return blend_scores(blend, X, "binary", self._prediction_device())[:, 0]

    def predict(self, X: Any) -> NDArray[Any]:
        """Predict the class of each row.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        ndarray of shape (n_samples,)
            Labels from ``classes_``.
        """
        above = self.decision_function(X) > 0
        return np.asarray(self.classes_[above.astype(np.intp)])

    def score(
        self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None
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

        Returns
        -------
        float
            ``metric`` of :meth:`predict` against ``y``.
        """
        predicted = self.predict(X)
        return metric_score(
            check_known_labels(y, self.classes_),
            predicted,
            self.metric,
            pos_label=self.pos_label_,
            sample_weight=sample_weight,
            zero_division=self.zero_division,
        )

    @property
    def estimator_(self) -> Any:
        """The fitted model, if there is just one."""
        if len(self.estimators_) > 1:
            raise AttributeError(
                f"This classifier averages {len(self.estimators_)} models; they are in "
                "estimators_."
            )
        return self.estimators_[0]

    @property
    def coef_(self) -> NDArray[np.float64]:
        """The coefficients of a linear model."""
        return self._linear_model().coef_

    @property
    def intercept_(self) -> NDArray[np.float64]:
        """The intercept of a linear model."""
        return self._linear_model().intercept_

    def _linear_model(self) -> LinearModel:
        model = self.estimators_[0]
        if not isinstance(model, LinearModel):
            raise AttributeError("coef_ and intercept_ exist only for a LinearModel.")
        return model

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags


def _scoring_attributes(
    sign: int, search: MetroSearch, outcome: Outcome
) -> dict[str, Any]:
    """Return what prediction needs, turned so that positive means ``classes_[1]``."""
    members, weights, offset = outcome.blend
    fitted = search.fitter.trainer.export(Blend(members, sign * weights, sign * offset))
    return {
        "estimators_": fitted.members,
        "estimator_weights_": fitted.weights,
        "offset_": float(fitted.offset[0]),
    }
