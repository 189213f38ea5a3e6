"""RobustClassifier."""

import math
from dataclasses import replace
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from .._caller import isolated, warn
from .._compat import Interval, Options, StrOptions
from .._fitting.out_of_fold import export
from .._inputs.classes import class_target
from .._inputs.features import Matrix, check_numeric_features
from .._inputs.seeds import RandomStateLike
from .._inputs.strays import without_strays
from .._inputs.threat import (
    check_within_limits,
    in_feature_order,
    limits_in_feature_order,
)
from .._inputs.weights import check_sample_weight
from .._methods.robust import fit_networks, fit_worst_case
from .._methods.surrogate import tuning_folds
from .._tensors import DeviceLike, to_numpy, to_tensor
from ..losses import MarginLoss, RhoMargin
from ..losses._adversarial import SmoothAdversarialLoss, by_class
from ..losses._ball import Ball
from ..losses._names import get_loss, loss_name
from ..models._attack import survives_attack
from ..models._base import Model
from ..models._blends import blend_scores
from ..models._certificate import certified_radii
from ..models._resolve import USE_OUR_MODEL, require, resolve_model
from ..models._scaling import feature_moments
from ._base import SHARED_CONSTRAINTS, atomic_fit
from ._class_base import BlendClassifier

# In standard deviations.
_AUTO_EPSILON = 0.1


def _certifies(classifier: "RobustClassifier") -> bool:
    # Once fitted, what counts is the model that was trained, not one set since.
    members = getattr(classifier, "estimators_", None)
    try:
        model = members[0] if members else resolve_model(classifier.estimator)
    except TypeError:  # Methods are looked up before fit, which explains what is wrong.
        return False
    return bool(model._can.exact_margins)


def _if_linear(classifier: "RobustClassifier") -> bool:
    if not _certifies(classifier):
        raise AttributeError(
            "Only a LinearModel gives certificates. For a network there is "
            "estimate_robust_accuracy."
        )
    return True


def _if_network(classifier: "RobustClassifier") -> bool:
    if _certifies(classifier):
        raise AttributeError(
            "A linear model needs no estimate: score and certified_radius are exact."
        )
    return True


class RobustClassifier(BlendClassifier):
    """A classifier that is trained to stay right when its input changes a little.

    An adversary may move each row anywhere within a ball of radius ``epsilon``. A
    linear model minimises a loss of the exact worst margin in that ball, and certifies
    its predictions. A network minimises a smooth adversarial loss; its robust accuracy
    can only be estimated, by an attack. Read more in the :ref:`guide <robust>`.

    Parameters
    ----------
    estimator : model or skorch net, default=None
        What is trained. None means :class:`~sklearn_metro.models.LinearModel`. Networks
        are an :class:`~sklearn_metro.models.MLPModel`, a
        :class:`~sklearn_metro.models.TorchModel` or a skorch net. A scikit-learn
        classifier has a loss of its own, and is refused.
    epsilon : float or "auto", default="auto"
        The radius of the ball, in the units of the X that this estimator receives.
        "auto" measures each feature in its own standard deviations, and allows 0.1.
        Outliers that would inflate a deviation over tenfold are left out of it.
    norm : {1, 2, "inf"}, default="inf"
        The norm of the ball. With "inf" every feature may move by ``epsilon`` at once;
        with 1 their moves add up to ``epsilon``.
    feature_budgets : array-like of shape (n_features,) or dict, default=None
        How far each feature may move, in multiples of ``epsilon``; 0 fixes it. None is 1
        for all. A dict or a Series is matched to the columns of a data frame by name.
        With ``epsilon="auto"``, only 0 and 1 are allowed.
    feature_limits : (low, high), default=None
        The range that the adversary cannot leave, such as ``(0, 1)`` for pixels. Each
        end is a number, which may be infinite, or has the form of ``feature_budgets``.
    loss : str, MarginLoss or SmoothAdversarialLoss, default="auto"
        For a linear model:

        - "logistic" is convex: cross-entropy of the worst margins against all classes.
        - "rho_margin" is the calibrated loss of the least worst margin. It is not convex,
          and starts from logistic fits.
        - Any other name or :class:`~sklearn_metro.losses.MarginLoss` is likewise taken
          of the least worst margin.
        - "auto" fits the first two, and takes "rho_margin" if it certifies clearly more
          held-out rows, by two standard errors, and more training rows too.

        For a network, a :class:`~sklearn_metro.losses.SmoothAdversarialLoss`; "auto" is
        that loss with its defaults.
    cv : int, float, splitter or iterable of (train, test), default=3
        The folds that choose a linear model's penalty and loss, or on which networks
        stop early: a number of shuffled, stratified folds, a share of rows to hold out
        once, or the folds themselves. The folds' networks are
        :ref:`averaged or refitted <refit>`. Of a number of folds, a linear model uses
        only as many as hold out 10,000 rows, and it does not count a held-out row of a
        class that its fold does not train on. An ``MLPModel`` with ``cycle_epochs`` does
        not stop early, so it trains as many networks as there are folds, each on all rows.
    device : str or torch.device, default=None
        Where the model is trained and attacked: None for the CPU (or, in training, a
        skorch net's own device), "cuda", "mps", or "auto" for the accelerator if there
        is one.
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
    epsilon_ : float
        The radius that was trained for, and that :meth:`score` uses.
    norm_ : {1, 2, "inf"}
        The norm of that ball.
    feature_budgets_ : ndarray of shape (n_features,)
        The unit in which each feature's move is measured. With ``epsilon="auto"`` it
        includes the standard deviations. For images it has the shape of one.
    feature_limits_ : ndarray of shape (2, n_features) or None
        The lower and the upper limit of each feature.
    loss_ : str
        The name of the loss that was kept; "smooth_adversarial" for a network.
    alpha_ : float
        The penalty of a linear model; NaN for a network.
    estimators_ : list
        The fitted models: one linear model, fitted on all rows, or a network for each
        fold, whose scores are averaged.
    estimator_ : model
        The fitted model, if there is just one.
    coef_ : ndarray of shape (1, n_features) or (n_classes, n_features)
        For a linear model, the coefficients of :meth:`decision_function`.
    intercept_ : ndarray of shape (1,) or (n_classes,)
        For a linear model, its intercepts.
    n_features_in_ : int
        Number of features seen in :meth:`fit`.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if X had string names.

    See Also
    --------
    sklearn_metro.plot.RobustnessDisplay : Robust accuracy against the radius.

    References
    ----------
    P. Awasthi, A. Mao, M. Mohri and Y. Zhong, "Theoretically Grounded Loss Functions
    and Algorithms for Adversarial Robustness", AISTATS 2023.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn_metro import RobustClassifier
    >>> X, y = load_iris(return_X_y=True)  # In centimetres.
    >>> classifier = RobustClassifier(epsilon=0.1).fit(X, y)
    >>> classifier.score(X, y) > 0.9  # Right even if every length is a millimetre off.
    True
    >>> bool(classifier.certified_radius(X[:1])[0] > 0.5)
    True
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **SHARED_CONSTRAINTS,
        "epsilon": [StrOptions({"auto"}), Interval(Real, 0, None, closed="left")],
        "norm": [StrOptions({"inf"}), Options(Real, {1, 2, math.inf})],
        "feature_budgets": ["array-like", dict, None],
        "feature_limits": ["array-like", None],
        "loss": "no_validation",
    }

    def __init__(
        self,
        estimator: Any = None,
        *,
        epsilon: float | str = "auto",
        norm: float | str = "inf",
        feature_budgets: Any = None,
        feature_limits: Any = None,
        loss: str | MarginLoss | SmoothAdversarialLoss = "auto",
        cv: Any = 3,
        device: DeviceLike = None,
        random_state: RandomStateLike = None,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        self.estimator = estimator
        self.epsilon = epsilon
        self.norm = norm
        self.feature_budgets = feature_budgets
        self.feature_limits = feature_limits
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
        """Train against the adversary, and warn if the result is a constant.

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
        loss = self._check_loss(model)
        device = self._check_model(model, sample_weight)
        # An adversary moves the values of an array, whatever else the model could read.
        X = check_numeric_features(self, X, reset=True)
        task = self._task(X, sample_weight, device)
        target = class_target(y, task.weight)
        self.classes_ = target.classes
        self._set_ball(task.X, task.weight)
        labels = target.codes == 1 if len(target.classes) == 2 else None
        task = replace(task, labels=labels, classes=target.classes, reach=self._reach())
        folds = self._folds(task, target.codes, groups)

        if isinstance(loss, SmoothAdversarialLoss):
            fitter = self._fitter(model, task, folds)
            fit = fit_networks(fitter, loss, self._ball(), target)
            self.loss_, self.alpha_ = "smooth_adversarial", math.nan
        else:
            folds = tuning_folds(folds, target, may_skip=isinstance(self._cv, Integral))
            fitter, chooses = self._fitter(model, task, folds), self.loss == "auto"
            fit = fit_worst_case(fitter, loss, self._ball(), target, chooses=chooses)
            self.loss_, self.alpha_ = loss_name(fit.objective.loss), fit.objective.alpha

        self._store_blend(export(fit))
        self._warn_if_constant(task.X, task.weight)
        return self

    def _check_loss(self, model: Model) -> MarginLoss | SmoothAdversarialLoss:
        asker = "RobustClassifier trains with a worst-case loss"
        require(model, "custom_loss", asker, f"{USE_OUR_MODEL}.")
        asker = f"loss={self.loss!r} "
        if isinstance(self.loss, SmoothAdversarialLoss):
            cure = "Use loss='auto', which is exact, or estimator=MLPModel()."
            require(model, "input_gradients", asker + "is for networks", cure)
            return self.loss
        if self.loss == "auto":
            if model._can.exact_margins:
                return RhoMargin()
            cure = "Note that epsilon is in the units that the model reads."
            require(model, "input_gradients", "The rows are attacked in training", cure)
            return SmoothAdversarialLoss()
        loss = get_loss(self.loss)
        cure = "For a network, use loss='auto' or a SmoothAdversarialLoss."
        require(model, "exact_margins", asker + "is taken of the worst margin", cure)
        return loss

    def _set_ball(self, X: Matrix, weight: NDArray[np.float64]) -> None:
        """Store the ball, with an entry for each value of a row."""
        names, shape = getattr(self, "feature_names_in_", None), X.shape[1:]
        budgets = in_feature_order("feature_budgets", self.feature_budgets, names)
        limits = limits_in_feature_order(self.feature_limits, names)
        epsilon = (
            _AUTO_EPSILON if isinstance(self.epsilon, str) else float(self.epsilon)
        )
        ball = Ball(epsilon, self.norm, budgets, limits)

        row = torch.empty(1, *shape, dtype=torch.float64)
        units = to_numpy(ball._budgets(row)).copy()
        if self.epsilon == "auto":
            if not np.isin(units, (0, 1)).all():
                raise ValueError(
                    "With epsilon='auto', which is in standard deviations, feature_budgets "
                    "can only fix features with 0 and free them with 1. For budgets in "
                    "the units of X, pass epsilon=1."
                )
            flat = X if X.ndim == 2 else X.reshape(len(X), -1)
            units *= feature_moments(without_strays(flat, weight), weight).std
        self.epsilon_, self.feature_budgets_ = epsilon, units.reshape(shape)
        self.norm_ = "inf" if ball._order == math.inf else int(ball._order)
        self.feature_limits_ = None
        if limits is not None:
            ends = to_numpy(torch.stack(ball._ends(row))).reshape(2, *shape)
            check_within_limits(X if weight.all() else X[weight > 0], ends)
            self.feature_limits_ = ends

    def _ball(self) -> Ball:
        return Ball(
            self.epsilon_, self.norm_, self.feature_budgets_, self.feature_limits_
        )

    def _reach(self) -> NDArray[np.float64]:
        reach = self.epsilon_ * self.feature_budgets_
        if self.feature_limits_ is not None:
            reach = np.minimum(reach, np.ptp(self.feature_limits_, axis=0))
        return np.ravel(reach)

    def _warn_if_constant(self, X: Matrix, weight: NDArray[np.float64]) -> None:
        chosen = self._class_scores(X).argmax(1)[weight > 0]
        if np.ptp(chosen) == 0:
            knob = "" if _certifies(self) else " or the nu of the loss"
            warn(
                "RobustClassifier collapsed to a constant: it predicts "
                f"{self.classes_.tolist()[chosen[0]]!r} for every training row. Lower "
                f"epsilon{knob}, check it against the scale of X, or give a rare class "
                "more sample_weight."
            )

    def _class_scores(self, checked: Matrix) -> NDArray[np.float64]:
        """Return a score for every class, even if two share one output."""
        scores = blend_scores(
            self._blend(), checked, "classes", self._prediction_device()
        )
        return to_numpy(by_class(to_tensor(scores)))

    @available_if(_if_linear)
    @isolated
    def certified_radius(
        self, X: Any, y: ArrayLike | None = None
    ) -> NDArray[np.float64]:
        """Return how far each row is from a change of class; only for a linear model.

        The radius is exact. No smaller change within the limits lets another class
        tie, and one of this size does.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows.
        y : array-like of shape (n_samples,), default=None
            Their true labels; a row that is predicted wrongly then has the radius 0.
            None certifies the predictions.

        Returns
        -------
        ndarray of shape (n_samples,)
            Radii in the norm ``norm_``, with each feature measured in its entry of
            ``feature_budgets_``, so that they compare with ``epsilon_``. A radius is
            infinite if no allowed change has any effect on the class.
        """
        self._check_fitted()
        checked = check_numeric_features(self, X, reset=False)
        scores = self._class_scores(checked)
        radii = certified_radii(self.estimator_.coef_, scores, checked, self._ball())
        if y is None:
            return radii
        labels, _ = self._check_truth(y, None, len(radii))
        return np.where(labels == self.classes_[scores.argmax(1)], radii, 0.0)

    @available_if(_if_network)
    @isolated
    def estimate_robust_accuracy(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        epsilon: float | None = None,
    ) -> float:
        """Return a network's accuracy under attack. This is no certificate.

        The attack is 20 steps of projected gradient ascent towards each other class, or
        the nine with the highest scores. A stronger one may find more mistakes, so the
        true robust accuracy is at most this estimate.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows.
        y : array-like of shape (n_samples,)
            Their true labels.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative weights of the rows.
        epsilon : float, default=None
            The radius of the attack. None means ``epsilon_``.

        Returns
        -------
        float
            The weighted share of rows that are right, and that the attack left so.
        """
        blend = self._blend()
        ball = (
            self._ball() if epsilon is None else replace(self._ball(), epsilon=epsilon)
        )
        checked = check_numeric_features(self, X, reset=False)
        labels, weight = self._check_truth(y, sample_weight, checked.shape[0])
        predicted = self._class_scores(checked).argmax(1)
        right = labels == self.classes_[predicted]
        device = self._prediction_device()
        right &= survives_attack(blend, checked, predicted, ball, device)
        return float(np.average(right, weights=weight))

    @isolated
    def score(
        self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> float:
        """Return the certified accuracy of a linear model, or a network's estimate.

        A row counts if it is right everywhere in the ball that was trained for; a tie
        is an error. For a network this is :meth:`estimate_robust_accuracy`, which may
        be too high. For the accuracy on unchanged rows, use ``scoring="accuracy"``.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows.
        y : array-like of shape (n_samples,)
            Their true labels. A class that training did not see counts as an error.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative weights of the rows.

        Returns
        -------
        float
            The weighted share of such rows.
        """
        check_is_fitted(self)
        if not _certifies(self):
            return float(self.estimate_robust_accuracy(X, y, sample_weight))
        radii = self.certified_radius(X, y)
        weight = check_sample_weight(sample_weight, len(radii))
        return float(np.average(radii > self.epsilon_, weights=weight))
