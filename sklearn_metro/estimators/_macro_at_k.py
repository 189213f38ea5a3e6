"""MacroAtKClassifier."""

from collections.abc import Iterator
from dataclasses import replace
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from sklearn.utils import Tags

from .._caller import isolated
from .._compat import Interval, StrOptions
from .._fitting import progress
from .._fitting.label_calibration import IDENTITY
from .._fitting.marginals import given_rows
from .._inputs.features import canonical_csr
from .._inputs.folds import Rows
from .._inputs.labels import check_known_labels
from .._inputs.multilabel import check_label_matrix, check_same_labels
from .._inputs.nested import fitted_attribute, is_frozen
from .._inputs.ranking import check_k, check_ranked_target, one_hot
from .._inputs.seeds import RandomStateLike
from .._inputs.weights import (
    as_row_counts,
    check_length,
    check_sample_weight,
    counts_of_rows,
)
from .._methods.frank_wolfe.rows import TuningRows
from .._methods.frank_wolfe.search import STEPS, FrankWolfe, Iteration, Settings
from .._methods.frank_wolfe.smoothed_metric import COUNTS
from .._tensors import (
    CPU,
    DeviceLike,
    to_numpy,
    to_tensor,
)
from .._top_k import indicator, rank_labels
from ..decoding import madow_sample
from ..metrics._at_k import AtKMetricLike, get_at_k_metric
from ..metrics._at_k_scores import tally_predictions
from ..metrics._propensity import label_propensities
from ..models._base import Model
from ..models._objectives import Task
from ..models._wrapped._model import frozen_classes
from ._base import METRIC_CONSTRAINTS, atomic_fit
from ._label_base import LabelEstimator


class MacroAtKClassifier(LabelEstimator):
    """A classifier that gives each row exactly k labels, for a mean over the labels.

    The k most probable labels neglect the rare ones, which a macro average counts in
    full. This estimator fits, or is handed, each label's probability (its *marginal*),
    and learns a slope and an offset for each label by Frank-Wolfe on held-out rows. A
    row gets the k labels with the largest ``slope * marginal + offset``.

    The paper's classifier draws one of several such rules for each row. Here
    :meth:`predict` uses a single rule, so that it repeats, and :meth:`sample` draws. The
    default also estimates the hits from the marginals, since a rare label's few true
    hits are mostly noise. Read more in the :ref:`guide <macro_at_k>`.

    Parameters
    ----------
    estimator : model, skorch net, classifier or str, default=None
        The model of the marginals. None means :class:`~sklearn_metro.models.LinearModel`.
        :class:`~sklearn_metro.models.LabelTreeModel` is for thousands of labels and more.
        "auto" is a :class:`stack of models <sklearn_metro.models.AutoModel>`, or that tree
        above 2,000 labels. It can be another of our models, or any scikit-learn
        classifier, which is fitted once for each label unless it is multi-label itself.
        A ``FrozenEstimator`` is not refitted. "precomputed" means that X holds the
        marginals, dense or sparse, and "precomputed_scores" that it holds logits or other
        scores, which are recalibrated. For these three, fit on rows that the model has not
        seen.
    k : int, default=1
        The number of labels for each row.
    metric : str, metric object, callable or dict, default="f1"
        A mean over the labels: "f1", "f2" (any beta), "jaccard", "precision", "recall",
        "balanced_accuracy", "g_mean", "h_mean", "coverage", a metric object, or a
        differentiable function of the tensors ``(tp, fp, fn, tn)``. A mean over the
        rows: "instance_precision", "instance_recall" or "propensity_precision". Or a
        dict of these with their weights. See the :ref:`guide <at_k_metrics>`.
    counts : {"calibrated", "expected", "empirical"}, default="calibrated"
        How a rule's hits are counted. "empirical" counts true labels, as the paper
        does. "expected" sums the marginals. "calibrated" corrects that sum by the true
        hits of the label, and of labels of like frequency where its own are few.
    smoothing : float, default=5.0
        The errors added to each label's counts while fitting, half of them false
        positives and half false negatives. The paper has 0.
    step : {"fixed", "line_search"}, default="fixed"
        The weight of the rule found in iteration t: ``2 / (t + 1)``, or the best one.
    max_iter : int, default=20
        The most iterations. A linear metric needs none, and so uses none of ``counts``,
        ``smoothing``, ``step`` and ``tol``.
    tol : float, default=1e-3
        Stop once the gap, by which the newest rule would raise the objective if that
        were linear, is below this share of the objective.
    n_candidates : "auto", int or None, default="auto"
        How many of each row's most probable labels are kept, but at least k; the others
        count as 0. "auto" is 1,000 for up to 20,000 rows, falling to 100 at 200,000.
        None keeps all. Sparse precomputed marginals keep what they store.
    cv : int, float, splitter or iterable of (train, test), default=3
        The folds that give held-out marginals: a number of shuffled, stratified folds,
        a share of rows to hold out once, or the folds themselves. The fold models are
        :ref:`averaged or refitted <refit>`. It is not used with a frozen model or a
        precomputed X.
    zero_division : {0.0, 1.0}, default=0.0
        What a label or a row whose denominator is 0 counts for, in :meth:`score` and in
        the held-out scores by which the rule is chosen.
    device : str or torch.device, default=None
        Where the model is trained and the labels are ranked: None for the CPU, "cuda",
        "mps", or "auto" for the accelerator if there is one.
    random_state : int or RandomState, default=None
        Seeds the folds and the model. None is the seed 0, so a default fit repeats.
    n_jobs : int, default=None
        How many networks, wrapped classifiers, blocks of labels or nodes of a tree are
        fitted at once.
    verbose : int, default=0
        If positive, print a line after each iteration.

    Attributes
    ----------
    feature_importances_ : ndarray of shape (n_features,)
        The mean of the models' own, if they have any.
    classes_ : ndarray of shape (n_labels,)
        The column indices of Y, or the sorted classes of a one-dimensional y.
    label_names_ : ndarray of shape (n_labels,) or None
        The column names of Y, if it was a data frame.
    slopes_, offsets_ : ndarray of shape (n_labels,)
        The rule of :meth:`predict`. A label without positives in training ranks last,
        unless a frozen model or precomputed marginals give it some probability there.
    rule_ : str
        Where that rule comes from: "frank_wolfe"; "linear" for the closed form of a
        linear metric; or the key in ``baseline_scores_`` of a rule that scored higher.
    shrinkage_ : float
        How far Frank-Wolfe's rule is moved towards the best baseline, from 0 to 1.
    held_out_score_ : float
        The rule's metric on the held-out rows, where it was tuned: somewhat optimistic.
    baseline_scores_ : dict
        The same for plain top-k and the prior-weighted rules, or for the closed form.
    mixture_slopes_, mixture_offsets_ : ndarray of shape (n_rules, n_labels)
        The rules of the randomised classifier.
    mixture_weights_ : ndarray of shape (n_rules,)
        Their probabilities.
    history_ : dict of ndarray
        For the start and each iteration: the "step", the "gap", and the mixture's
        "objective" and held-out "score". ``pandas.DataFrame`` takes it.
    n_iter_ : int
        The number of iterations run.
    estimators_ : list
        The fitted models of the marginals; empty for "precomputed".
    estimator_ : model
        The fitted model, if there is just one.
    label_priors_ : ndarray of shape (n_labels,)
        Each label's weighted share of the training rows.
    propensities_ : ndarray of shape (n_labels,)
        What "propensity_precision" divides by, estimated from the training labels.
    k_, n_candidates_, n_labels_ : int
        The labels predicted for each row, those kept for each row, and all labels.
    multilabel_, sparse_output_ : bool
        Whether the training labels, and so the predictions, are a matrix, and sparse.
    n_features_in_ : int
        Number of features seen in :meth:`fit`.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if X had string names.

    See Also
    --------
    sklearn_metro.decoding.block_coordinate_ascent : Optimises one given batch instead.

    References
    ----------
    E. Schultheis, W. Kotłowski, M. Wydmuch, R. Babbar, S. Borman and K. Dembczyński,
    "Consistent algorithms for multi-label classification with macro-at-k metrics",
    ICLR 2024, arXiv:2401.16594.

    Examples
    --------
    >>> from sklearn_metro import MacroAtKClassifier
    >>> from sklearn_metro.datasets import make_long_tail
    >>> X, Y = make_long_tail(600, n_labels=20, random_state=0)
    >>> classifier = MacroAtKClassifier(k=3).fit(X[:500], Y[:500])
    >>> classifier.predict_ranked(X[500:]).shape
    (100, 3)
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **METRIC_CONSTRAINTS,
        "k": [Interval(Integral, 1, None, closed="left")],
        "counts": [StrOptions(set(COUNTS))],
        "smoothing": [Interval(Real, 0, None, closed="left")],
        "step": [StrOptions(set(STEPS))],
        "max_iter": [Interval(Integral, 1, None, closed="left")],
        "tol": [Interval(Real, 0, None, closed="left")],
        "n_candidates": [
            Interval(Integral, 1, None, closed="left"),
            StrOptions({"auto"}),
            None,
        ],
    }

    slopes_: NDArray[np.float64]
    offsets_: NDArray[np.float64]
    mixture_slopes_: NDArray[np.float64]
    mixture_offsets_: NDArray[np.float64]
    mixture_weights_: NDArray[np.float64]

    def __init__(
        self,
        estimator: Any = None,
        *,
        k: int = 1,
        metric: AtKMetricLike = "f1",
        counts: str = "calibrated",
        smoothing: float = 5.0,
        step: str = "fixed",
        max_iter: int = 20,
        tol: float = 1e-3,
        n_candidates: Any = "auto",
        cv: Any = 3,
        zero_division: float = 0.0,
        device: DeviceLike = None,
        random_state: RandomStateLike = None,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        self.estimator = estimator
        self.k = k
        self.metric = metric
        self.counts = counts
        self.smoothing = smoothing
        self.step = step
        self.max_iter = max_iter
        self.tol = tol
        self.n_candidates = n_candidates
        self.cv = cv
        self.zero_division = zero_division
        self.device = device
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    @atomic_fit
    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: ArrayLike | None = None,
        *,
        groups: ArrayLike | None = None,
        **params: Any,
    ) -> Self:
        """Fit the marginals, and then the rule.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Training rows, or with "precomputed" their marginals.
        y : {array-like, sparse matrix} of shape (n_samples, n_labels) or (n_samples,)
            A 0/1 matrix or frame; or, if k is 1, one class for each row.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative weights, for the model and for the metric alike.
        groups : array-like of shape (n_samples,), default=None
            Group labels, for a ``cv`` that uses them.
        **params : dict
            Further arguments for the ``fit`` of a :ref:`wrapped classifier <fit_params>`.

        Returns
        -------
        self : object
            The fitted estimator. If fitting fails, it is left as it was.
        """
        given, self.classes_, self.multilabel_ = check_ranked_target(
            y, self.k, sample_weight
        )
        labels, self.label_names_, self.sparse_output_ = given
        if not self.multilabel_ and is_frozen(self.estimator):
            labels = self._with_frozen_classes(labels)
        n_labels = labels.shape[1]
        self.k_ = check_k(self.k, n_labels)
        model, kept = self._label_model(X, n_labels), self.n_candidates or n_labels
        if kept == "auto":  # A rare label is seldom among a row's most probable.
            kept = min(max(20_000_000 // max(labels.shape[0], 1), 100), 1000)
        self.n_candidates_ = min(max(int(kept), self.k_), n_labels)
        get_at_k_metric(self.metric, lambda: np.ones(n_labels)).check_trainable(
            n_labels
        )

        search: FrankWolfe | None = None
        with progress.stoppable(
            lambda: f"score {search.history[-1].score:.4f}" if search else None,
            lambda estimator: estimator._store_rules(search),
        ):
            with progress.step("marginals and baselines"):
                held_out = self._held_out(
                    model, X, labels, sample_weight, groups, params
                )
                search = self._start(labels, *held_out)
            while not search.finished and len(search.history) <= self.max_iter:
                with progress.step(f"iteration {len(search.history)}"):
                    search.iterate()
        assert search is not None
        self._store_rules(search)
        return self

    def _held_out(
        self,
        model: Model,
        X: Any,
        labels: Any,
        sample_weight: Any,
        groups: Any,
        params: dict[str, Any],
    ) -> tuple[Task, Any, Rows]:
        """Fit the model; return the task, held-out marginals as CSR, and their rows."""
        if is_frozen(self.estimator):
            self._check_frozen_labels()
        task = self._label_task(model, X, labels, sample_weight, self._names, params)
        if not self.multilabel_:
            task = replace(task, classes=self.classes_, y=labels.argmax(axis=1))
        if self._is_precomputed:
            self.estimators_, self._calibration_ = [], IDENTITY.copy()
            return task, *given_rows(
                task.X, task.weight, self.n_candidates_, self._seed
            )
        folds = self._label_folds(model, task, labels, groups, self.n_candidates_)
        fitter = self._fitter(model, task, folds)
        marginals = self._fit_marginals(fitter, self.n_candidates_)
        return task, marginals, fitter.held_out_rows

    def _with_frozen_classes(self, labels: Any) -> Any:
        """Add the classes that a frozen model knows and y lacks."""
        seen = self.classes_
        self.classes_ = frozen_classes(self.estimator, seen)
        return canonical_csr(labels @ one_hot(seen, self.classes_))

    def _check_frozen_labels(self) -> None:
        """Refuse a frozen model whose columns stand for other labels than those of y."""
        known = fitted_attribute(self.estimator, "label_names_")
        if known is None and not fitted_attribute(self.estimator, "multilabel_"):
            known = getattr(self.estimator, "classes_", None)
        if not isinstance(known, np.ndarray) or known.ndim != 1:
            return
        theirs, ours = known.tolist(), self._names.tolist()
        if (
            theirs != ours
            and self.label_names_ is not None
            and set(theirs) == set(ours)
        ):
            raise ValueError(
                f"The columns of y, {ours[:10]}, are not in the order of the frozen "
                f"model's labels, {theirs[:10]}. Reorder them."
            )

    def _start(self, labels: Any, task: Task, marginals: Any, rows: Rows) -> FrankWolfe:
        """Set up the search on the held-out marginals of some rows."""
        weight, device = as_row_counts(task.weight), task.device or CPU
        total = float(weight.sum())
        positives = self.label_priors_ * total
        self.propensities_ = label_propensities(positives, total)
        external = not self.estimators_ or is_frozen(self.estimator)
        counts = counts_of_rows(weight, rows)
        tuning = TuningRows(
            marginals, labels[rows], counts, self.k_, device, external=external
        )
        return FrankWolfe(
            tuning,
            get_at_k_metric(self.metric, lambda: self.propensities_),
            Settings(
                self.counts, self.smoothing, self.step, self.tol, self.zero_division
            ),
            to_tensor(positives, tuning.positives.dtype, device),
            total,
        )

    def _store_rules(self, search: FrankWolfe) -> None:
        """Keep the best single rule and the mixture, as the search has them now."""
        best, self.shrinkage_ = search.best_rule()
        self.slopes_, self.offsets_ = map(to_numpy, best.rule)
        self.rule_, self.held_out_score_ = best.name, best.score
        self.baseline_scores_ = {tried.name: tried.score for tried in search.baselines}
        used = np.flatnonzero(search.weights)
        rules = [search.components[index].rule for index in used]
        self.mixture_slopes_ = np.stack([to_numpy(rule.slopes) for rule in rules])
        self.mixture_offsets_ = np.stack([to_numpy(rule.offsets) for rule in rules])
        self.mixture_weights_ = search.weights[used]
        history = np.array(search.history).T.copy()
        self.history_ = dict(zip(Iteration._fields, history, strict=True))
        self.n_iter_ = len(search.history) - 1

    @property
    def _names(self) -> NDArray[Any]:
        return self.classes_ if self.label_names_ is None else self.label_names_

    def _blocks(self, X: Any) -> Iterator[Any]:
        """Check X, and yield the marginals of blocks of its rows, as in fitting."""
        self._check_fitted()
        return self._marginal_blocks(X, self.n_candidates_)

    def _rank(self, marginals: Any, slopes: Any, offsets: Any) -> NDArray[np.intp]:
        device = self._prediction_device()
        return rank_labels(marginals, self.k_, slopes, offsets, device)

    def _decisions(self, labels: NDArray[np.intp]) -> Any:
        if not self.multilabel_:
            return self.classes_[labels[:, 0]]
        return indicator(labels, self.n_labels_, self.sparse_output_)

    @isolated
    def predict_ranked(self, X: Any, *, indices: bool = False) -> NDArray[Any]:
        """Return each row's k labels in order of their gain, best first.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows.
        indices : bool, default=False
            Whether to return column indices even if the labels have names.

        Returns
        -------
        ndarray of shape (n_samples, k)
            Entries of ``label_names_`` if there are any, else of ``classes_``.
        """
        ranked = np.concatenate(
            [self._rank(b, self.slopes_, self.offsets_) for b in self._blocks(X)]
        )
        return ranked if indices else np.asarray(self._names[ranked])

    @isolated
    def predict(self, X: Any) -> Any:
        """Give each row exactly k labels, which depend on that row alone.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        {ndarray, csr_array} of shape (n_samples, n_labels) or (n_samples,)
            A 0/1 matrix, sparse if Y was; or classes, after a one-dimensional y.
        """
        if getattr(self, "multilabel_", False):
            self._check_output(X, may_be_sparse=True)
        return self._decisions(self.predict_ranked(X, indices=True))

    @isolated
    def predict_marginals(self, X: Any) -> Any:
        """Return the probabilities of each row's candidate labels, and 0 for the rest.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        {ndarray, csr_array} of shape (n_samples, n_labels)
            What the rules are applied to; sparse if Y was.
        """
        self._check_output(X, may_be_sparse=True)
        return self._stack(self._blocks(X))

    def _inclusion(self, marginals: Any) -> Any:
        rules = self.mixture_weights_, self.mixture_slopes_, self.mixture_offsets_
        total: Any = sum(
            weight * indicator(self._rank(marginals, slopes, offsets), self.n_labels_)
            for weight, slopes, offsets in zip(*rules, strict=True)
        )
        return total.minimum(1)

    @isolated
    def predict_inclusion(self, X: Any) -> Any:
        """Return the probability that the randomised classifier picks each label.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        {ndarray, csr_array} of shape (n_samples, n_labels)
            Probabilities that sum to k in each row; sparse if Y was.
        """
        self._check_output(X, may_be_sparse=True)
        return self._stack(map(self._inclusion, self._blocks(X)))

    @isolated
    def sample(self, X: Any, *, random_state: RandomStateLike = None) -> Any:
        """Draw k labels for each row, with the chances of :meth:`predict_inclusion`.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows.
        random_state : int or RandomState, default=None
            Seeds the draw. None draws afresh at each call, and a RandomState is
            advanced: use either when rows come one at a time.

        Returns
        -------
        {ndarray, csr_array} of shape (n_samples, n_labels) or (n_samples,)
            Predictions in the form of :meth:`predict`.
        """
        inclusion = sparse.vstack(list(map(self._inclusion, self._blocks(X))))
        drawn = madow_sample(inclusion, random_state=random_state)
        return self._decisions(drawn.indices.reshape(-1, self.k_))

    @isolated
    def score(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> float:
        """Return the estimator's own metric on the given rows; higher is better.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows.
        y : {array-like, sparse matrix} of shape (n_samples, n_labels) or (n_samples,)
            Their true labels, in the form given to :meth:`fit`.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative weights of the rows.

        Returns
        -------
        float
            ``metric`` of :meth:`predict` against ``y``.
        """
        ranked = self.predict_ranked(X, indices=True)
        if not self.multilabel_:
            known = check_known_labels(y, self.classes_, sample_weight)
            labels = one_hot(known, self.classes_)
        else:
            given = check_label_matrix(y)
            check_same_labels(given, self.n_labels_, self.label_names_)
            labels = given.matrix
        check_length("y", labels.shape[0], len(ranked))
        weight = check_sample_weight(sample_weight, len(ranked))
        predicted = indicator(ranked, self.n_labels_)
        metric = get_at_k_metric(self.metric, lambda: self.propensities_)
        return float(
            metric(tally_predictions(labels, predicted, weight, self.zero_division))
        )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags
