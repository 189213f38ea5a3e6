"""PreferenceRanker."""

import math
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from .._caller import isolated
from .._compat import Interval, StrOptions
from .._fitting import progress
from .._fitting.cross_fit import refit_if_cheap
from .._fitting.out_of_fold import export
from .._fitting.path import tune_penalty
from .._inputs.folds import Fold
from .._inputs.labels import check_known_labels, weighted_labels
from .._inputs.pair_names import check_item_names, check_pair_names
from .._inputs.pairs import (
    DISTANCES,
    Pairs,
    check_items,
    check_pair_distance,
    check_single_items,
    measure_pairs,
    winner_classes,
)
from .._inputs.seeds import RandomStateLike
from .._inputs.strays import without_strays
from .._inputs.weights import check_sample_weight
from .._methods.ranking import pair_accuracy, ranking_objective
from .._tensors import DeviceLike, to_numpy, to_tensor
from ..losses import MarginLoss
from ..losses._names import get_loss
from ..losses._preference import has_link, win_probability
from ..models._base import Blend
from ..models._blends import blend_scores
from ..models._objectives import Task
from ..models._pairs import PairModel
from ..models._resolve import USE_OUR_MODEL, require, resolve_model
from ..models._values import reads_token_ids
from ._base import SHARED_CONSTRAINTS, ModelEstimator, atomic_fit


def _gives_probabilities(ranker: "PreferenceRanker") -> bool:
    loss = getattr(ranker, "_loss_", ranker.loss)
    try:
        linked = has_link(get_loss(loss))
    except (TypeError, ValueError):  # fit explains what is wrong with the loss.
        linked = False
    if not linked:
        raise AttributeError(
            f"loss={loss!r} gives no probabilities. Use 'logistic', 'exponential', "
            "'quadratic' or a PolynomialHinge of degree above 1."
        )
    return True


class PreferenceRanker(ClassifierMixin, ModelEstimator):
    """Learns to score items from choices between two of them.

    One function scores both items of a pair, and is trained so that the winner leads
    by a margin that grows with the distance between the two: near-duplicates are not
    forced apart. With ``margin=0`` it is the Bradley-Terry model. Swapping a pair's
    items and its label does not change the fit. Read more in the
    :ref:`guide <preference>`.

    Parameters
    ----------
    estimator : model or skorch net, default=None
        The scorer of one item. None means :class:`~sklearn_metro.models.LinearModel`,
        whose intercept cancels and is not fitted. Networks are an
        :class:`~sklearn_metro.models.MLPModel`, a
        :class:`~sklearn_metro.models.TorchModel` or a skorch net.
    loss : str or MarginLoss, default="logistic"
        A convex margin loss: "logistic", "exponential", "hinge", "quadratic",
        "linear_core" or an instance such as ``PolynomialHinge(degree=3)``. It is
        scaled so that ties cost on average what they would without a margin.
    margin : float, default=1.0
        The mean margin of the training pairs, 0 or more.
    distance : {"cosine", "euclidean", "uniform", "precomputed"} or callable, \
default="cosine"
        What each pair's margin is proportional to. "cosine" suits embeddings and
        TF-IDF, and "euclidean" scaled tabular features. "uniform" gives all pairs one
        margin, and "precomputed" takes ``pair_distance``. A callable gets two matrices
        of items and returns the distance of each row from its counterpart; it is
        averaged over both orders.
    cv : int, float, splitter or iterable of (train, test), default=5
        The folds on which a linear model's penalty is chosen and networks stop early,
        both by the loss: a number of shuffled folds, a share to hold out once, or the
        folds themselves.
        A number or a share keeps ``groups`` whole. Without ``groups`` it keeps pairs
        that share an item together, unless that links over half of the pairs or leaves
        too few sets for the folds.
    device : str or torch.device, default=None
        Where the model is trained: None for the CPU (or a skorch net's own device),
        "cuda", "mps", or "auto" for the accelerator if there is one.
    random_state : int or RandomState, default=None
        Seeds the folds and the networks. None is the seed 0.
    n_jobs : int, default=None
        How many networks are fitted at once. A linear model fits its folds together,
        on torch's threads.
    verbose : int, default=0
        Above 0, a line is printed for each stage of the fit.

    Attributes
    ----------
    classes_ : ndarray of shape (2,)
        The labels of a win by the first and by the second item.
    estimators_ : list
        The fitted scorers of single items, whose mean is :meth:`score_items`: a linear
        model refitted on all pairs, or a network for each fold.
    estimator_ : model
        The fitted scorer, if there is just one. A linear one has ``coef_``.
    margin_scale_ : float
        The margin of a pair at distance 1: ``margin`` over the mean training distance,
        or 0 if that is 0.
    alpha_ : float
        The penalty; NaN unless the model is linear.
    item_shape_ : tuple of int
        The shape of one item.
    n_features_in_ : int
        Number of features of a pair, which is twice that of an item.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if X had string names.

    See Also
    --------
    sklearn_metro.losses.preference_loss : The loss, for a training loop of your own.

    References
    ----------
    Mohri and Zhong, "Mind the Gap: Structure-Aware Consistency in Preference Learning",
    arXiv:2604.27733; known through its abstract and a summary.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_metro import PreferenceRanker
    >>> X = np.random.default_rng(0).normal(size=(200, 2, 3))
    >>> y = (X @ [2.0, -1.0, 0.0]).argmax(axis=1)
    >>> ranker = PreferenceRanker().fit(X, y)
    >>> ranker.predict([[[0, 1, 0], [1, 0, 0]]])
    array([1])
    >>> np.argsort(-ranker.score_items(np.eye(3)))
    array([0, 2, 1])
    """

    __metadata_request__fit: ClassVar = {
        "sample_weight": True,
        "pair_distance": True,
        "groups": False,
    }
    __metadata_request__predict_proba: ClassVar = {"pair_distance": True}
    __metadata_request__score: ClassVar = {"sample_weight": True}

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **SHARED_CONSTRAINTS,
        "loss": "no_validation",
        "margin": [Interval(Real, 0, None, closed="left")],
        "distance": [StrOptions({"precomputed", *DISTANCES}), callable],
    }

    classes_: NDArray[Any]

    def __init__(
        self,
        estimator: Any = None,
        *,
        loss: str | MarginLoss = "logistic",
        margin: float = 1.0,
        distance: str | Callable[[Any, Any], ArrayLike] = "cosine",
        cv: Any = 5,
        device: DeviceLike = None,
        random_state: RandomStateLike = None,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        self.estimator = estimator
        self.loss = loss
        self.margin = margin
        self.distance = distance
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
        pair_distance: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Learn the scorer.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_pairs, 2, n_features) or \
(n_pairs, 2 * n_features)
            The pairs; side by side, the first item's features come before the second's.
            Networks also take items of more axes, such as images.
        y : array-like of shape (n_pairs,)
            The position of the winner: **0 if the first item won, 1 if the second**.
            All may be the same. Of two other labels, the one that sorts first stands
            for the first item, and a warning says so.
        sample_weight : array-like of shape (n_pairs,), default=None
            Non-negative weights of the pairs.
        pair_distance : array-like of shape (n_pairs,), default=None
            How far apart each pair's items are, for ``distance="precomputed"``.
        groups : array-like of shape (n_pairs,), default=None
            Labels of the sets of pairs that ``cv`` keeps together, such as prompts.

        Returns
        -------
        self : object
            The fitted estimator. If fitting fails, it is left as it was.
        """
        model, loss = resolve_model(self.estimator), get_loss(self.loss)
        asker = "A scorer must be trained on both items at once"
        require(model, "pairs", asker, f"{USE_OUR_MODEL}.")
        if not loss.convex:
            raise ValueError(
                f"loss={self.loss!r} is not convex, and a margin moves the start of "
                "training into its flat part. Use a convex loss; one of your own says "
                "that it is with convex = True."
            )
        device = self._check_model(model, sample_weight)

        items = check_items(self, X)
        check_pair_names(getattr(self, "feature_names_in_", ()))
        weight = check_sample_weight(sample_weight, items.shape[0] // 2)
        labels = weighted_labels(y, weight)
        self.classes_ = winner_classes(labels)
        if reads_token_ids(model, Task(items, weight.repeat(2))):
            self._check_distance_of_ids()
        else:
            items = without_strays(items, weight.repeat(2))
        # From here on each winner comes first, so the order in X cannot matter.
        pairs = Pairs(items, lead=labels == self.classes_[1])
        task = self._task(pairs, sample_weight, device)
        task = replace(task, labels=np.ones(len(pairs), bool))
        # The link from leads to probabilities must stay the one that was trained.
        self._loss_, self._distance_, self._margin_ = (
            self.loss,
            self.distance,
            self.margin,
        )
        distance = self._distances(pairs, pair_distance)
        # A rare small distance is no stray: equal items must get no margin.
        distance = np.minimum(distance, without_strays(distance, weight))
        mean = float(np.average(distance, weights=weight))
        self.margin_scale_ = self.margin / mean if mean > 0 else 0.0

        fitter = self._fitter(
            PairModel(model), task, [Fold.whole(weight)], refit=refit_if_cheap(model)
        )
        if fitter.searches_penalty or fitter.can.early_stopping:
            fitter = fitter.with_folds(self._folds(task, None, groups))
        objective = ranking_objective(loss, self.margin_scale_ * distance, weight)
        with progress.step("fit"):
            fit = tune_penalty(fitter, objective)
        with progress.step("refit") if fitter.refits else nullcontext():
            self.estimators_ = export(fit).members
        self.alpha_ = math.nan if fit.objective.alpha is None else fit.objective.alpha
        self.item_shape_ = pairs.shape[1:]
        return self

    @isolated
    def score_items(self, X: Any) -> NDArray[np.float64]:
        """Score single items; higher is better. Only differences have a meaning.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_items, n_features)
            The items, with their features in the order of training.

        Returns
        -------
        ndarray of shape (n_items,)
            The scores.
        """
        check_is_fitted(self, "estimators_")
        check_item_names(X, getattr(self, "feature_names_in_", ()))
        return self._scores(check_single_items(X, self.item_shape_))

    @isolated
    def decision_function(self, X: Any) -> NDArray[np.float64]:
        """Return the second item's score minus the first's.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_pairs, 2, n_features) or \
(n_pairs, 2 * n_features)
            The pairs.

        Returns
        -------
        ndarray of shape (n_pairs,)
            Above zero means ``classes_[1]``: the second item wins.
        """
        return self._leads(self._items(X))

    @isolated
    def predict(self, X: Any) -> NDArray[Any]:
        """Predict which item of each pair wins; a tie goes to the first.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_pairs, 2, n_features) or \
(n_pairs, 2 * n_features)
            The pairs.

        Returns
        -------
        ndarray of shape (n_pairs,)
            Labels from ``classes_``.
        """
        second = self.decision_function(X) > 0
        return np.asarray(self.classes_[second.astype(np.intp)])

    @available_if(_gives_probabilities)
    @isolated
    def predict_proba(
        self, X: Any, *, pair_distance: ArrayLike | None = None
    ) -> NDArray[np.float64]:
        """Estimate the probability that each item wins.

        The link inverts the loss at the pair's own margin; it is the sigmoid only for
        the logistic loss without a margin. The hinge and Linear-Core losses have none,
        and that of a polynomial hinge reaches exactly 0 and 1.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_pairs, 2, n_features) or \
(n_pairs, 2 * n_features)
            The pairs.
        pair_distance : array-like of shape (n_pairs,), default=None
            How far apart each pair's items are, for ``distance="precomputed"``.

        Returns
        -------
        ndarray of shape (n_pairs, 2)
            The probabilities of the first and of the second item.
        """
        items = self._items(X)
        margins = self.margin_scale_ * self._distances(Pairs(items), pair_distance)
        leads = to_tensor(self._leads(items))
        both = torch.column_stack([-leads, leads])
        loss = get_loss(self._loss_)
        return to_numpy(win_probability(loss, both, to_tensor(margins[:, None])))

    @isolated
    def score(
        self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> float:
        """Return the share of pairs that are put in the right order.

        A tie counts half, so that the order in which the items are given cannot matter.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_pairs, 2, n_features) or \
(n_pairs, 2 * n_features)
            The pairs.
        y : array-like of shape (n_pairs,)
            Which item won.
        sample_weight : array-like of shape (n_pairs,), default=None
            Non-negative weights of the pairs.

        Returns
        -------
        float
            The weighted accuracy.
        """
        leads = self.decision_function(X)
        weight = check_sample_weight(sample_weight, len(leads))
        labels = check_known_labels(weighted_labels(y, weight), self.classes_)
        return pair_accuracy(
            np.where(labels == self.classes_[1], leads, -leads), weight
        )

    def _check_distance_of_ids(self) -> None:
        if self.margin and self.distance in ("cosine", "euclidean"):
            raise ValueError(
                f"X holds token ids for an embedding, and distance={self.distance!r} "
                "between ids says nothing about the items. Use distance='uniform', "
                "distance='precomputed' with pair_distance from embeddings, a function "
                "that is made for ids, or margin=0."
            )

    def _distances(self, pairs: Pairs, pair_distance: Any) -> NDArray[np.float64]:
        if pair_distance is not None:
            if self._distance_ != "precomputed":
                raise ValueError(
                    f"pair_distance would be ignored with distance={self._distance_!r}. "
                    "Set distance='precomputed'."
                )
            return check_pair_distance(pair_distance, len(pairs))
        if self._margin_ == 0:
            return np.zeros(len(pairs))
        if self._distance_ == "precomputed":
            raise ValueError(
                "distance='precomputed' needs pair_distance, in fit and in predict_proba. "
                "A search or a scorer does not pass it to predict_proba: call that on "
                "the ranker or its Pipeline."
            )
        return measure_pairs(pairs, self._distance_)

    def _items(self, X: Any) -> Any:
        check_is_fitted(self, "estimators_")
        return check_items(self, X, item_shape=self.item_shape_)

    def _leads(self, items: Any) -> NDArray[np.float64]:
        # Scored in the same place of two like batches, equal items tie exactly.
        return self._scores(items[1::2]) - self._scores(items[0::2])

    def _scores(self, items: Any) -> NDArray[np.float64]:
        blend = Blend.mean(self.estimators_, 1)
        return blend_scores(blend, items, "binary", self._prediction_device())[:, 0]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        tags.input_tags.three_d_array = True
        return tags
