"""SurrogateClassifier."""

import math
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import log_softmax
from sklearn.utils.metaestimators import available_if

from .._caller import isolated
from .._fitting import progress
from .._fitting.out_of_fold import export
from .._inputs.classes import class_target
from .._inputs.cv import check_cv
from .._inputs.folds import Fold
from .._inputs.memory import check_memory
from .._inputs.seeds import RandomStateLike
from .._methods.surrogate import (
    AUTO_LOSSES,
    accuracy,
    best_candidate,
    has_one_score,
    refit_exactly,
    tuning_folds,
)
from .._tensors import DeviceLike
from ..losses._surrogate import (
    LossLike,
    check_surrogate,
    is_cross_entropy,
    surrogate_name,
)
from ..models._resolve import USE_OUR_MODEL, require, resolve_model
from ._base import SHARED_CONSTRAINTS, atomic_fit
from ._class_base import BlendClassifier


def _has_probabilities(classifier: "SurrogateClassifier") -> bool:
    # Once fitted, what counts is the loss that was trained, not one set since.
    if getattr(classifier, "_has_probabilities_", is_cross_entropy(classifier.loss)):
        return True
    raise AttributeError(
        "Only loss='logistic' gives probabilities. For another loss, wrap the classifier "
        "in CalibratedClassifierCV."
    )


class SurrogateClassifier(BlendClassifier):
    """A binary or multi-class classifier that minimises the loss you choose.

    Any loss of :mod:`sklearn_metro.losses`, or your own, trains a linear model or a
    network, which minimises the loss's weighted mean plus the model's penalty. The
    default, Linear-Core, is smooth like the logistic loss and pulls on every wrong row
    alike, as the hinge does. Its linear consistency bound holds for two classes only.
    Read more in the :ref:`guide <surrogate>`.

    Parameters
    ----------
    estimator : model or skorch net, default=None
        What is trained. None means :class:`~sklearn_metro.models.LinearModel`. Networks
        are an :class:`~sklearn_metro.models.MLPModel`, a
        :class:`~sklearn_metro.models.TorchModel` or a skorch net. A scikit-learn
        classifier has a loss of its own, and is refused.
    loss : str, MarginLoss, MulticlassLoss or callable, default="linear_core"
        - "linear_core", "logistic", "exponential", "quadratic", "hinge", "sigmoid",
          "rho_margin", "gce", "mae" or a :class:`~sklearn_metro.losses.MarginLoss`. Two
          classes share one score. With more, "logistic" is multinomial logistic
          regression, "gce" and "mae" are likewise taken of the softmax, and any other is
          summed over the wrong classes, as in :class:`~sklearn_metro.losses.SumLoss`.
        - "auto" fits "logistic", "linear_core" and "gce", and keeps "gce" unless the most
          accurate on held-out rows leads it by a standard error. Use it if you do not
          know how many labels are wrong.
        - A :class:`~sklearn_metro.losses.MulticlassLoss`, for another form.
        - A function ``loss(scores, y)`` of torch tensors, of shapes (n_rows, n_classes)
          and (n_rows,), that returns one loss for each row. ``y`` holds positions in
          ``classes_``.

        A loss starts from a logistic fit, unless its attribute ``convex`` is true; a
        function always does while a linear model's ``alpha`` is searched. Only
        "logistic" gives :meth:`predict_proba`.
    cv : int, float, splitter or iterable of (train, test), default=5
        The folds that choose a linear model's ``alpha="auto"``, or on which networks
        stop early: a number of shuffled, stratified folds, a share of rows to hold out
        once, or the folds themselves. The folds' networks are
        :ref:`averaged or refitted <refit>`. Of a number of folds, a linear model uses
        only as many as hold out 10,000 rows; with a given ``alpha`` and loss it uses none.
        A held-out row of a class that its fold does not train on is not counted.
    device : str or torch.device, default=None
        Where the model is trained: None for the CPU (or a skorch net's own device),
        "cuda", "mps", or "auto" for the accelerator if there is one.
    random_state : int or RandomState, default=None
        Seeds the folds, the networks, and a splitter that has no seed of its own. None
        is the seed 0, so a default fit repeats exactly.
    n_jobs : int, default=None
        How many networks are fitted at once. A linear model fits its folds together, on
        torch's threads.
    verbose : int, default=0
        If positive, print a line after each round of fits.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted class labels.
    estimators_ : list
        The fitted models: one linear model, fitted on all rows, or a network for each
        fold, whose scores are averaged.
    estimator_ : model
        The fitted model, if there is just one.
    coef_ : ndarray of shape (1, n_features) or (n_classes, n_features)
        For a linear model, the coefficients of :meth:`decision_function`.
    intercept_ : ndarray of shape (1,) or (n_classes,)
        For a linear model, its intercepts.
    loss_ : str
        The name of the loss that was kept.
    alpha_ : float
        The penalty of a linear model; NaN for a network.
    n_features_in_ : int
        Number of features seen in :meth:`fit`.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if X had string names.

    See Also
    --------
    METROClassifier : Trains for F-beta and other ratios of counts.
    sklearn.linear_model.LogisticRegression : The linear model with the logistic loss.

    References
    ----------
    M. Mohri and Y. Zhong, arXiv:2604.27742, for the Linear-Core losses.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from sklearn.model_selection import train_test_split
    >>> from sklearn_metro import SurrogateClassifier
    >>> from sklearn_metro.losses import MaxLoss
    >>> X, y = load_wine(return_X_y=True)
    >>> X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)
    >>> SurrogateClassifier().fit(X_train, y_train).score(X_test, y_test) > 0.95
    True
    >>> SurrogateClassifier(loss=MaxLoss("hinge")).fit(X, y).coef_.shape
    (3, 13)
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **SHARED_CONSTRAINTS,
        "loss": "no_validation",
    }

    def __init__(
        self,
        estimator: Any = None,
        *,
        loss: LossLike = "linear_core",
        cv: Any = 5,
        device: DeviceLike = None,
        random_state: RandomStateLike = None,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        self.estimator = estimator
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
        groups: ArrayLike | None = None,
    ) -> Self:
        """Minimise the loss.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Training rows. Networks also take more axes, such as images.
        y : array-like of shape (n_samples,)
            Labels of two classes or more.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative weights of the rows.
        groups : array-like of shape (n_samples,), default=None
            Group labels, for a ``cv`` that uses them.

        Returns
        -------
        self : object
            The fitted estimator. If fitting fails, it is left as it was.
        """
        model = resolve_model(self.estimator)
        chooses = isinstance(self.loss, str) and self.loss == "auto"
        losses = AUTO_LOSSES if chooses else (check_surrogate(self.loss),)
        asker = f"loss={self.loss!r} must be trained here"
        require(model, "custom_loss", asker, f"{USE_OUR_MODEL}.")
        task = self._check_data(model, X, sample_weight)
        target = class_target(y, task.weight)
        n_rows, n_classes = len(target.codes), len(target.classes)
        check_cv(self._cv, groups, n_rows)
        task = replace(
            task,
            labels=target.codes == 1 if has_one_score(losses[0], target) else None,
            classes=target.classes,
            y=target.codes,
            monitor=partial(accuracy, target),
        )

        fitter = self._fitter(model, task, [Fold.whole(task.weight)])
        # A network keeps the models of its folds. Any other needs folds only to choose.
        refits = not fitter.can.early_stopping and (chooses or fitter.searches_penalty)
        if refits or fitter.can.early_stopping:
            folds = self._folds(task, target.codes, groups)
            may_skip = refits and isinstance(self._cv, Integral)
            fitter = fitter.with_folds(tuning_folds(folds, target, may_skip=may_skip))
        check_memory(
            (2 * n_rows + 32 * len(fitter.held_out_rows)) * n_classes,
            f"Scoring {n_rows:,} rows for {n_classes:,} classes",
            "Check that y holds classes, or use fewer rows.",
        )

        best = best_candidate(fitter, losses, target)
        fit = best.fit
        if refits:
            with progress.step("refit"):
                fit = refit_exactly(best, target)

        self._store_blend(export(fit))
        self.classes_, self.loss_ = target.classes, surrogate_name(best.loss)
        # A method that came and went with the data would break a search.
        self._has_probabilities_ = is_cross_entropy(self.loss)
        self.alpha_ = math.nan if fit.objective.alpha is None else fit.objective.alpha
        return self

    def _migrate_from_format_1(self) -> None:
        if hasattr(self, "estimators_"):
            self.loss_ = surrogate_name(self.loss)

    @available_if(_has_probabilities)
    @isolated
    def predict_log_proba(self, X: Any) -> NDArray[np.float64]:
        """Return the logarithm of :meth:`predict_proba`.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            Log-probabilities, in the order of ``classes_``.
        """
        scores = self._scores(X)
        if scores.shape[1] == 1:
            scores = np.column_stack([np.zeros_like(scores), scores])
        return np.asarray(log_softmax(scores, axis=1))

    @available_if(_has_probabilities)
    @isolated
    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """Estimate each class's probability; only with the logistic loss.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            Probabilities, in the order of ``classes_``.
        """
        return np.asarray(np.exp(self.predict_log_proba(X)))
