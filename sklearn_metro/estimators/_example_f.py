"""ExampleFClassifier."""

from collections.abc import Iterator
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from torch import Tensor

from .._caller import isolated
from .._compat import StrOptions
from .._fitting import progress
from .._fitting.cross_fit import CrossFitter, Refit
from .._fitting.label_calibration import IDENTITY
from .._fitting.marginals import candidates_for_sets
from .._inputs.seeds import RandomStateLike
from .._methods.label_sets.encodings import ENCODINGS, Encoding
from .._methods.label_sets.search import (
    SetModel,
    best_attempt,
    choose_methods,
    decoding_obstacle,
    has_empty_rows,
    try_methods,
)
from .._tensors import (
    CPU,
    DeviceLike,
    to_numpy,
    widest_float,
)
from ..decoding._example_f import stored_maximizer
from ..metrics._averages import averaged_score
from ..metrics._base import Metric
from ..metrics._names import MetricLike, get_metric
from ..models._base import Blend
from ._base import METRIC_CONSTRAINTS, atomic_fit
from ._label_base import LabelSetEstimator


class ExampleFClassifier(LabelSetEstimator):
    """A multi-label classifier for F-beta or Jaccard averaged over the rows.

    No threshold on the labels' scores is best for this average: which labels to give a
    row depends on how many it is likely to have. The model estimates probabilities, and
    a decoder finds each row's set with the highest expected score. Read more in the
    :ref:`guide <example_f>`.

    Parameters
    ----------
    estimator : model, skorch net, classifier or str, default=None
        What estimates the probabilities; None means
        :class:`~sklearn_metro.models.LinearModel`.
        :class:`~sklearn_metro.models.LabelTreeModel` is for thousands of labels and more.
        "auto" is a :class:`stack of models <sklearn_metro.models.AutoModel>`, or that tree
        above 2,000 labels. A scikit-learn classifier is fitted
        once if it is multi-label, and otherwise once for each output. A
        ``FrozenEstimator`` gives the labels' probabilities, which are recalibrated if that
        clearly helps. With "precomputed", X holds them, dense or sparse, and with
        "precomputed_scores" it holds logits or other scores, which are recalibrated.
    metric : str or metric object, default="f1"
        "f1", "f2", "f0.5" (any beta), "jaccard", or such an object. With at most 12
        labels, any metric of the counts, such as "mcc". The decoder reads it at
        prediction, so a new metric that ``method_`` serves needs no new fit.
    method : {"auto", "independent", "surrogate", "multinomial", "powerset"}, \
default="auto"
        "independent" models each label, and is exact if the labels are independent given
        the row. "surrogate" and "multinomial" model each pair of a label and a set size
        seen in training, and are consistent for F-beta under any dependence. "powerset"
        models each set seen, and is consistent for any metric; up to 12 labels. "auto"
        fits "independent". With a linear model it also fits "powerset", or else
        "surrogate", if that has at most 200 outputs with 10 positives each on average,
        and keeps it if it is a standard error better on held-out rows.
    cv : int, float, splitter or iterable of (train, test), default=5
        The folds on which the penalty, the recalibration and the method are chosen, and
        whose models are :ref:`averaged or refitted <refit>`: a number of stratified folds,
        a share of rows to hold out once, or the folds themselves.
    zero_division : {0.0, 1.0}, default=0.0
        The score of a row with no true and no predicted label, for the decoder and for
        :meth:`score` alike. With 0, predicting nothing never helps.
    device : str or torch.device, default=None
        Where to train and decode: None for the CPU, "cuda", "mps" or "auto".
    random_state : int or RandomState, default=None
        Seeds the folds and the models. None is the seed 0.
    n_jobs : int, default=None
        How many networks, wrapped classifiers, blocks of labels or nodes of a tree are
        fitted at once.
    verbose : int, default=0
        If positive, print how long the fit took.

    Attributes
    ----------
    method_ : str
        The method in use.
    history_ : dict of ndarray
        For each "method" tried, its held-out "score" and "n_outputs". Empty arrays for
        "precomputed".
    estimators_ : list
        The fitted models, whose mean scores the outputs; none if X is precomputed.
    estimator_ : model
        The fitted model, if there is just one.
    feature_importances_ : ndarray of shape (n_features,)
        The mean of the models' own, if they have any.
    classes_ : ndarray of shape (n_labels,)
        The labels' column numbers; 0 and 1 for a single label.
    label_names_ : ndarray of shape (n_labels,) or None
        The column names of Y, if it had any.
    label_priors_ : ndarray of shape (n_labels,)
        Each label's share of the training rows.
    n_labels_ : int
        Number of labels.
    sparse_output_ : bool
        Whether Y was sparse, and so predictions are.
    n_features_in_ : int
        Number of features seen in :meth:`fit`.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if X had string names.

    See Also
    --------
    MMOClassifier : For micro and macro averages.

    References
    ----------
    K. Dembczyński, A. Jachnik, W. Kotłowski, W. Waegeman and E. Hüllermeier,
    "Optimizing the F-Measure in Multi-Label Classification", ICML 2013.

    M. Zhang, H. Ramaswamy and S. Agarwal, "Convex Calibrated Surrogates for the
    Multi-Label F-Measure", ICML 2020, arXiv:2009.07801.

    Examples
    --------
    >>> from sklearn.datasets import make_multilabel_classification
    >>> from sklearn_metro import ExampleFClassifier
    >>> X, Y = make_multilabel_classification(300, allow_unlabeled=False, random_state=0)
    >>> classifier = ExampleFClassifier().fit(X[:200], Y[:200])
    >>> classifier.score(X[200:], Y[200:]) > 0.75
    True
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **METRIC_CONSTRAINTS,
        "method": [StrOptions({"auto", *ENCODINGS})],
    }

    def __init__(
        self,
        estimator: Any = None,
        *,
        metric: MetricLike = "f1",
        method: str = "auto",
        cv: Any = 5,
        zero_division: float = 0.0,
        device: DeviceLike = None,
        random_state: RandomStateLike = None,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        self.estimator = estimator
        self.metric = metric
        self.method = method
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
        """Fit the probabilities that the decoder needs.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Training rows, or the labels' probabilities for "precomputed".
        y : {array-like, sparse matrix} of shape (n_samples, n_labels)
            The labels, as 0/1, -1/1 or booleans.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative weights of the rows.
        groups : array-like of shape (n_samples,), default=None
            Group labels, for a ``cv`` that uses them.
        **params : dict
            Further arguments for the ``fit`` of a :ref:`wrapped classifier <fit_params>`.

        Returns
        -------
        self : object
            The fitted estimator. If fitting fails, it is left as it was.
        """
        return self._fit(X, y, sample_weight, groups, params)

    def _fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any,
        groups: Any,
        params: dict[str, Any],
        refit: Refit = "auto",
    ) -> Self:
        """Fit, within the ``fit`` of this estimator or of one that hands over to it."""
        metric, labels = get_metric(self.metric), self._check_labels(y)
        model = self._label_model(X, labels.shape[1])
        names = choose_methods(self.method, metric, model, labels.shape[1])
        task = self._label_task(
            model, X, labels, sample_weight, self.label_names_, params
        )
        if self._is_precomputed:
            self.estimators_, self._calibration_ = [], IDENTITY.copy()
            self._keep_labels_as_outputs(allows_empty=True)
            self._keep_history([], [], [])
            return self
        if model._can.top_labels:
            self._n_candidates_ = candidates_for_sets(labels, task.weight)
        n_scores = self._n_candidates_ or self.n_labels_
        folds = self._label_folds(model, task, labels, groups, n_scores)
        fitter = self._fitter(model, task, folds, refit=refit)
        with progress.step("methods"):
            if model._can.top_labels:
                self._fit_candidates(fitter, n_scores, metric)
            else:
                self._fit_methods(fitter, names, metric)
        return self

    def _fit_methods(
        self, fitter: CrossFitter, names: list[str], metric: Metric
    ) -> None:
        """Keep the best of some methods, whose models score all of their outputs."""
        attempts = try_methods(names, fitter, metric, self.zero_division)
        weight = fitter.task.weight[fitter.held_out_rows]
        self.method_, fitted, _ = best_attempt(attempts, weight)
        self._members, self._outputs_ = fitted.members, fitted.encoding.outputs
        self._output_priors_ = fitted.calibration.priors
        self._calibration_ = fitted.calibration.coefficients
        self._allows_empty_ = has_empty_rows(fitter.task.y, fitter.task.weight)
        self._keep_history(
            [attempt.name for attempt in attempts],
            [np.average(attempt.values, weights=weight) for attempt in attempts],
            [len(attempt.fitted.encoding.outputs) for attempt in attempts],
        )

    def _fit_candidates(
        self, fitter: CrossFitter, n_candidates: int, metric: Any
    ) -> None:
        """Fit the independent method, with a model that gives each row's best labels."""
        task, rows = fitter.task, fitter.held_out_rows
        marginals = self._fit_marginals(fitter, n_candidates)
        self._keep_labels_as_outputs(allows_empty=has_empty_rows(task.y, task.weight))
        empty_value = self.zero_division * self._allows_empty_
        sets = stored_maximizer(marginals, metric, empty_value, task.device or CPU)
        score = averaged_score(
            task.y[rows], sets, task.weight[rows], metric, "samples", self.zero_division
        )
        self._keep_history([self.method_], [score], [self.n_labels_])

    def _keep_labels_as_outputs(self, *, allows_empty: bool) -> None:
        self.method_, self._outputs_ = "independent", np.arange(self.n_labels_)
        self._output_priors_ = self.label_priors_.copy()
        self._allows_empty_ = allows_empty

    def _keep_history(
        self, methods: list[str], scores: list[Any], n_outputs: list[int]
    ) -> None:
        self.history_ = {
            "method": np.array(methods, dtype=str),
            "score": np.array(scores, dtype=float),
            "n_outputs": np.array(n_outputs, dtype=int),
        }

    @isolated
    def predict(self, X: Any) -> Any:
        """Predict each row's set of labels with the highest expected score.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        {ndarray, sparse array} of shape (n_samples, n_labels)
            0 or 1; sparse if the training Y was.
        """
        encoding = self._encoding()
        metric: Any = get_metric(self.metric)
        if reason := decoding_obstacle(self.method_, metric):
            raise ValueError(
                f"Fit again: the fitted method is {self.method_!r}, and {reason}."
            )
        self._check_output(X, may_be_sparse=True)
        empty_value = self.zero_division * self._allows_empty_
        if self._n_candidates_ or self._holds_marginals:
            blocks = self._marginal_blocks(X, self._n_candidates_ or self.n_labels_)
            device = self._prediction_device()
            sets = (stored_maximizer(p, metric, empty_value, device) for p in blocks)
        else:
            sets = (
                to_numpy(encoding.decode(p, metric, empty_value))
                for p in self._probabilities(X)
            )
        return self._stack(sets, np.int64)

    @isolated
    def predict_marginals(self, X: Any) -> Any:
        """Return each label's probability. :meth:`predict` is no threshold on these.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        {ndarray, csr_array} of shape (n_samples, n_labels)
            The probabilities. A label tree gives 0 to all but each row's candidates, and a
            sparse result if Y was sparse.
        """
        encoding = self._encoding()
        if self._n_candidates_ or self._holds_marginals:
            return self._candidate_marginals(X, self._n_candidates_ or self.n_labels_)
        self._check_output(X)
        return np.concatenate(
            [to_numpy(encoding.marginals(p)) for p in self._probabilities(X)]
        )

    @isolated
    def score(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> float:
        """Return the mean of the estimator's own metric over the rows.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows.
        y : {array-like, sparse matrix} of shape (n_samples, n_labels)
            Their true labels.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative weights of the rows.

        Returns
        -------
        float
            The score; higher is better.
        """
        return self._average_score(X, y, sample_weight, "samples")

    def _encoding(self) -> Encoding:
        self._check_fitted()
        return ENCODINGS[self.method_](self._outputs_, self.n_labels_)

    def _probabilities(self, X: Any) -> Iterator[Tensor]:
        """Yield the outputs' probabilities for blocks of rows, on the device."""
        device = self._prediction_device()
        dtype = widest_float(device)
        calibration = self._calibration(self._output_priors_)
        fitted = SetModel(self._encoding(), self._members, calibration)
        mean = Blend.mean(self._members, len(self._output_priors_))
        for scores in self._score_blocks(mean, X, fitted.encoding.kind):
            yield fitted.probabilities(scores).to(device, dtype)
