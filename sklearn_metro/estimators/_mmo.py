"""MMOClassifier."""

from collections.abc import Iterator
from copy import copy
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from scipy.special import expit
from sklearn.utils.metaestimators import available_if

from .._caller import isolated
from .._compat import StrOptions, check_parameters
from .._fitting import progress
from .._fitting.bins import bin_labels
from .._fitting.cross_fit import CrossFitter
from .._fitting.label_calibration import (
    CERTAIN,
    IDENTITY,
    LabelCalibration,
    RowScores,
    calibrate_each_label,
)
from .._fitting.labels import recalibrate
from .._fitting.marginals import candidates_for_sets
from .._inputs.seeds import RandomStateLike
from .._inputs.weights import counts_of_rows
from .._methods.label_sets.search import decoding_obstacle
from .._methods.level.binary import LevelSearch, threshold_tuner
from .._methods.level.plan import PLAN_CONSTRAINTS, make_plan
from .._methods.level.report import label_average, label_report
from .._methods.level.retune import STALE, retune_labels
from .._tensors import DeviceLike, to_numpy, to_tensor
from ..decoding._stored_thresholds import StoredBins, finite_log_odds
from ..decoding._tuners import ThresholdTuner
from ..losses import MarginLoss
from ..metrics._averages import AVERAGES
from ..metrics._counts import Counts, confusion_matrices
from ..metrics._names import MetricLike, get_metric
from ..models._base import Blend
from ._base import METRIC_CONSTRAINTS, atomic_fit
from ._example_f import ExampleFClassifier
from ._label_base import LabelSetEstimator

# The widths of the bins of log-odds in which thresholds are set, and that retune reads.
_FINE_BIN, _SAVED_BIN = 2**-10, 2**-3
_SEARCH_SETTINGS = ("loss", "search", "tune_threshold")
# What the per-example decoder shows of itself.
_SHOWN = (
    "_given_",
    "classes_",
    "estimators_",
    "feature_names_in_",
    "history_",
    "label_names_",
    "label_priors_",
    "n_features_in_",
    "n_labels_",
    "sparse_output_",
)


class MMOClassifier(LabelSetEstimator):
    """A multi-label classifier trained for a micro or macro average of a metric.

    It runs the level search of :class:`METROClassifier` on all labels at once: with one
    level for the pooled counts, or one for each label. By default it then recalibrates
    the scores, with six coefficients that all labels share, and tunes the thresholds on
    held-out rows. It follows the idea of MMO, not its exact loss, which trains poorly.
    Read more in the :ref:`guide <mmo>`.

    Parameters
    ----------
    estimator : model, skorch net, classifier or str, default=None
        What is trained; None means :class:`~sklearn_metro.models.LinearModel`.
        :class:`~sklearn_metro.models.LabelTreeModel` is for thousands of labels and more.
        "auto" is a :class:`stack of models <sklearn_metro.models.AutoModel>`, or that tree
        above 2,000 labels. Neither is trained with costs. For a
        ratio metric, a network is trained in one run on each fold, its level following its
        running counts. A scikit-learn classifier is fitted once for each label, with the
        costs as sample weights; a multi-label one is fitted whole where there are no costs.
        Of a ``FrozenEstimator`` only the recalibration and the thresholds are tuned.
        With "precomputed", X holds the labels' probabilities, which are taken as they are;
        after a fit on a sparse X, a label that a row does not store is never predicted.
        With "precomputed_scores" it holds logits or other scores, which are recalibrated.
    metric : str, metric object or callable, default="f1"
        "f1", "f2", "f0.5" (any beta), "jaccard", "balanced_accuracy", "accuracy", "mcc",
        "cohen_kappa", "g_mean", a ratio from :mod:`sklearn_metro.metrics`, or a function
        of the tensors ``(tp, fp, fn, tn)``.
    average : {"micro", "macro", "samples"}, default="micro"
        "micro" pools the counts of all labels, and "macro" is the mean over the labels.
        "samples", the mean over the rows, hands over to :class:`ExampleFClassifier`; it
        has no level, so the five settings of the search below do not apply.
    loss : str or MarginLoss, default="auto"
        As in :class:`METROClassifier`. A named loss is not recalibrated.
    search : {"auto", "bisection", "fixed_point", "grid", "threshold"}, default="auto"
        How the levels are found. "auto" takes them from the held-out metric of a plain
        fit; with a named loss it means "fixed_point", and for a network the running
        counts. "threshold" trains without costs.
    tune_threshold : "auto" or bool, default="auto"
        Whether thresholds are tuned on held-out rows. "auto" does so unless a loss is
        named.
    cv : int, float, splitter or iterable of (train, test), default=3
        The folds on which everything is chosen: a number of stratified folds, a share of
        rows to hold out once, or the folds themselves.
    max_iter : int, default=10
        The most levels that a search tries. With ``loss`` and ``search`` both "auto",
        neither this nor ``tol`` is used.
    tol : float, default=0.01
        A search stops once the levels are known to this share of the metric's range.
    zero_division : {0.0, 1.0}, default=0.0
        The score of a label or row with no true and no predicted positive.
    device : str or torch.device, default=None
        Where the model is trained: None for the CPU, "cuda", "mps" or "auto".
    random_state : int or RandomState, default=None
        Seeds the folds and the models. None is the seed 0.
    n_jobs : int, default=None
        How many networks, wrapped classifiers, blocks of labels or nodes of a tree are
        fitted at once.
    verbose : int, default=0
        If positive, print a line after each round of the level search.
    refit : "auto" or bool, default="auto"
        True trains one model on all rows, and False keeps the mean of the fold models.
        "auto" :ref:`refits <refit>` if the folds train on some rows less than on others, as
        with ``TimeSeriesSplit``, and a linear model with a named loss.

    Attributes
    ----------
    estimators_ : list
        The fitted models; an entry that is a list has a classifier or a constant for each
        label. Linear ones are averaged into a single model.
    estimator_ : model
        The fitted model, if there is just one.
    feature_importances_ : ndarray of shape (n_features,)
        The mean of the models' own, if they have any.
    thresholds_ : ndarray of shape (n_labels,)
        The value of :meth:`predict_marginals` above which each label is predicted.
    loss_ : str
        The loss of the best candidate; "own" for a wrapped classifier or a label tree.
    level_ : float or ndarray of shape (n_labels,)
        The level of the best candidate, for each label if macro; NaN if it had none fixed.
    alpha_ : float
        Its penalty; NaN unless the model is linear.
    held_out_score_ : float
        The metric of the held-out rows' predicted labels, which tuning on them flatters.
    held_out_interval_ : ndarray of shape (2,)
        Its 95% bootstrap interval, which covers sampling error but not that flattery.
    held_out_confusion_ : ndarray of shape (n_labels, 2, 2)
        Each label's confusion matrix, to expect on as many new rows as ``fit`` had.
    history_ : dict of ndarray
        As in :class:`METROClassifier`, with means over the labels and scores before
        recalibration.
    n_iter_ : int
        The number of candidates tried.
    decoder_ : ExampleFClassifier
        For ``average="samples"`` only. Of the attributes above there are then just the
        models, its ``history_``, and the number of its methods as ``n_iter_``.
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

    References
    ----------
    M. Mohri and Y. Zhong, "Principled Algorithms for Optimizing Generalized Metrics in
    Multi-Label Learning", 2026, arXiv:2605.28767.

    Examples
    --------
    >>> from sklearn.datasets import make_multilabel_classification
    >>> from sklearn_metro import MMOClassifier
    >>> X, Y = make_multilabel_classification(300, random_state=0)
    >>> classifier = MMOClassifier(average="macro").fit(X[:200], Y[:200])
    >>> classifier.score(X[200:], Y[200:]) > 0.7
    True
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **METRIC_CONSTRAINTS,
        **PLAN_CONSTRAINTS,
        "average": [StrOptions(set(AVERAGES))],
    }

    _weights_: NDArray[np.float64]
    _offset_: NDArray[np.float64]
    _thresholds_: NDArray[np.float64]
    #: The slopes and shifts that make the thresholded scores the marginals' log-odds.
    _link_: NDArray[np.float64] | None
    _summary_: dict[str, Any] | None
    decoder_: ExampleFClassifier

    def __init__(
        self,
        estimator: Any = None,
        *,
        metric: MetricLike = "f1",
        average: str = "micro",
        loss: str | MarginLoss = "auto",
        search: str = "auto",
        tune_threshold: bool | str = "auto",
        cv: Any = 3,
        max_iter: int = 10,
        tol: float = 0.01,
        zero_division: float = 0.0,
        device: DeviceLike = None,
        random_state: RandomStateLike = None,
        n_jobs: int | None = None,
        verbose: int = 0,
        refit: bool | str = "auto",
    ) -> None:
        self.estimator = estimator
        self.metric = metric
        self.average = average
        self.loss = loss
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
        self.refit = refit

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
        """Train for the averaged metric.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Training rows.
        y : {array-like, sparse matrix} of shape (n_samples, n_labels)
            The labels, as 0/1, -1/1 or booleans.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative weights, for the loss and for the metric alike.
        groups : array-like of shape (n_samples,), default=None
            Group labels, for a ``cv`` that uses them.
        **params : dict
            Further arguments for the ``fit`` of a :ref:`wrapped classifier <fit_params>`.

        Returns
        -------
        self : object
            The fitted estimator. If fitting fails, it is left as it was.
        """
        if self.average == "samples":
            return self._fit_decoder(X, y, sample_weight, groups, params)
        metric, labels = get_metric(self.metric), self._check_labels(y)
        model, settings = self._label_model(X, labels.shape[1]), copy(self)
        if model._can.top_labels and self.search == "auto" == self.loss:
            settings.search = "threshold"  # That it has no costs is no cause to warn.
        plan = make_plan(settings, model)
        task = self._label_task(
            model, X, labels, sample_weight, self.label_names_, params
        )
        metric._check_trainable(min(float(self.label_priors_.mean()), 0.99))
        n_scores = self.n_labels_
        if model._can.top_labels:
            self._n_candidates_ = n_scores = candidates_for_sets(labels, task.weight)
        elif self._is_precomputed and sparse.issparse(task.X):
            self._n_candidates_ = self.n_labels_
            n_scores = task.X.nnz // labels.shape[0] + 1
        folds = self._label_folds(model, task, labels, groups, n_scores)
        fitter = self._fitter(model, task, folds, refit=plan.refit)
        tuner = threshold_tuner(plan, task, metric, macro=self.average == "macro")
        if self._n_candidates_:
            with progress.step("marginals and thresholds"):
                self._fit_candidates(fitter, tuner, self._n_candidates_)
            return self

        # The counts at every threshold take several times the scores' own memory.
        fitter.check_memory(
            self.n_labels_,
            f"Tuning {self.n_labels_:,} labels",
            "Hold out fewer rows, as with cv=0.1.",
            copies=4,
        )
        search = LevelSearch(plan, fitter, tuner)
        with progress.stoppable(search.summary, lambda copy: copy._conclude(search)):
            search.run()
        self._conclude(search)
        return self

    def _fit_candidates(
        self, fitter: CrossFitter, tuner: ThresholdTuner, n_candidates: int
    ) -> None:
        """Set the thresholds from the marginals of each held-out row's candidates."""
        task, rows = fitter.task, fitter.held_out_rows
        if self._is_precomputed:
            self.estimators_, self._calibration_ = [], IDENTITY.copy()
            marginals = sparse.csr_array(task.X[rows])
        else:
            marginals = self._fit_marginals(fitter, n_candidates)
        held_out = marginals, tuner.labels[rows], counts_of_rows(tuner.weight, rows)
        bins = StoredBins.of(*held_out, _FINE_BIN)
        self._thresholds_ = self._stored_thresholds(bins)
        self._link_ = np.array([[1.0], [0.0]])
        report = label_report(fitter, tuner, self._flagged(marginals))
        self.held_out_score_, self.held_out_interval_, self.held_out_confusion_ = report
        self._summary_ = {
            "bins": StoredBins.of(*held_out, _SAVED_BIN)._asdict(),
            "is_stale": False,
            "unit": float(task.weight.sum() / bins.total),
        }
        self.loss_, self.alpha_, self.n_iter_ = "own", np.nan, 1
        self.level_ = np.full(self.n_labels_, np.nan) if tuner.macro else np.nan
        row = {
            "loss": self.loss_,
            "level": np.nan,
            "alpha": np.nan,
            "threshold": self._thresholds_.mean(),
            "score": self.held_out_score_,
            "n_samples": np.count_nonzero(task.weight),
            "weight": 1.0,
        }
        self.history_ = {key: np.array([value]) for key, value in row.items()}

    @property
    def _trust(self) -> float:
        """The share of a label's hits that its own threshold counts from the marginals."""
        return 0.0 if self._holds_marginals else 0.5

    def _stored_thresholds(self, bins: StoredBins) -> NDArray[np.float64]:
        thresholds = bins.thresholds(
            get_metric(self.metric),
            self.zero_division,
            macro=self.average == "macro",
            trust=self._trust,
        )
        return np.where(self._calibration(self.label_priors_).constant, 0, thresholds)

    def _conclude(self, search: LevelSearch) -> None:
        """Recalibrate the best candidates' held-out scores, and set the thresholds."""
        selection, fitter, tuner = search.select(), search.fitter, search.tuner
        self.history_, self.n_iter_ = selection.history(), len(selection.candidates)
        self.loss_, self.level_, self.alpha_ = selection.settings(by_label=tuner.macro)

        # Probabilities that are given may be miscalibrated, so only their labels count.
        trusts = not self._is_precomputed
        calibration = LabelCalibration(self.label_priors_, trained=fitter.can.training)
        self._link_ = np.array([[1.0], [0.0]])
        blend = selection.log_odds()
        scores = RowScores.of(to_numpy(blend.scores(None)))
        if search.plan.loss is None and tuner.tunes:
            if trusts:
                calibration = recalibrate(
                    fitter, scores, are_log_odds=selection.are_log_odds
                )
            margins = log_odds = to_tensor(calibration.log_odds(scores))
            expected = log_odds.sigmoid() if tuner.macro and trusts else None
            self._thresholds_ = tuner.tune(log_odds, expected).thresholds
        else:  # The scores stay as trained, and only the marginals are calibrated.
            slopes, shifts = calibrate_each_label(
                fitter, scores, are_log_odds=selection.are_log_odds
            )
            certain = CERTAIN * np.sign(calibration.prior_scores)
            own = slopes * scores.scores + shifts
            log_odds = to_tensor(np.where(calibration.constant, certain, own))
            trained = selection.blend()
            self._link_ = np.array(
                [slopes, shifts + slopes * (blend.offset - trained.offset)]
            )
            blend, margins = trained, trained.scores(None)
            self._thresholds_ = np.zeros(self.n_labels_)
        self._members, self._weights_, self._offset_ = models = blend.export()
        self._calibration_ = calibration.coefficients

        report = label_report(fitter, tuner, to_numpy(margins) > self._thresholds_)
        self.held_out_score_, self.held_out_interval_, self.held_out_confusion_ = report
        self._summary_ = {
            "counts": bin_labels(log_odds, tuner.labels, tuner.weight),
            "is_stale": blend.is_rescaled_in(models),
            "unit": float(fitter.task.weight.sum() / tuner.weight.sum()),
        }

    @isolated
    def retune(
        self, metric: MetricLike | None = None, *, average: str | None = None
    ) -> Self:
        """Return a copy that decides for another metric or average, without training.

        The models stay, and the thresholds are set anew from a binned summary of the
        held-out scores. Read more in the :ref:`guide <retuning>`.

        Parameters
        ----------
        metric : str, metric object or callable, default=None
            Any ``metric`` of this class; None keeps the present one.
        average : {"micro", "macro", "samples"}, default=None
            None keeps the present one. A change from or to "samples" needs a new fit.

        Returns
        -------
        MMOClassifier
            A new fitted classifier. Its ``held_out_score_`` and ``held_out_confusion_``
            follow. It has no ``held_out_interval_``, which needs the rows themselves.
        """
        self._check_fitted()
        new = self._copy()
        new.metric = self.metric if metric is None else metric
        new.average = self.average if average is None else average
        check_parameters(new)
        found = get_metric(new.metric)
        if (new.average == "samples") != hasattr(self, "decoder_"):
            raise ValueError(
                "average='samples' has other models than 'micro' and 'macro', and no "
                "thresholds. To change between them, a new fit is needed."
            )
        if hasattr(self, "decoder_"):
            if reason := decoding_obstacle(self.decoder_.method_, found):
                raise ValueError(
                    f"A new fit is needed: the fitted method is {self.decoder_.method_!r}, "
                    f"and {reason}."
                )
            new.decoder_ = self.decoder_._copy().set_params(metric=new.metric)
            return new

        summary, macro = self._saved("_summary_", "retune"), new.average == "macro"
        if summary["is_stale"]:
            raise ValueError(STALE)
        found._check_trainable(min(float(self.label_priors_.mean()), 0.99))
        if self._n_candidates_:
            bins = StoredBins(**summary["bins"])
            counts = bins.counts(thresholds := new._stored_thresholds(bins))
        else:
            thresholds, counts = retune_labels(
                summary["counts"],
                found,
                self.zero_division,
                macro=macro,
                trust=self._trust,
            )
        slopes, shifts = self._saved("_link_", "retune")
        new._thresholds_ = (thresholds - shifts) / slopes
        counts = Counts(*(summary["unit"] * cell for cell in counts))
        new.held_out_score_ = float(
            label_average(counts, found, self.zero_division, macro)
        )
        new.held_out_confusion_ = to_numpy(confusion_matrices(counts))
        new.__dict__.pop("held_out_interval_", None)
        return new

    def _fit_decoder(
        self, X: Any, Y: Any, sample_weight: Any, groups: Any, params: dict[str, Any]
    ) -> Self:
        if changed := [
            name for name in _SEARCH_SETTINGS if getattr(self, name) != "auto"
        ]:
            raise ValueError(
                f"average='samples' has no level to search, so {', '.join(changed)} must "
                "stay 'auto'. ExampleFClassifier has the settings for this average."
            )
        shared = set(ExampleFClassifier().get_params()) - {"method"}
        decoder = ExampleFClassifier(**{name: getattr(self, name) for name in shared})
        self.decoder_ = decoder._fit(X, Y, sample_weight, groups, params, self.refit)
        for name in vars(decoder).keys() & _SHOWN:
            setattr(self, name, getattr(decoder, name))
        self.n_iter_ = len(decoder.history_["method"])
        return self

    def _stored_margins(self, marginals: Any) -> Any:
        """Return the margins of the labels that have a marginal above 0, as CSR."""
        margins = sparse.csr_array(marginals, copy=True)
        margins.eliminate_zeros()
        margins.data = (
            finite_log_odds(margins.data) - self._thresholds_[margins.indices]
        )
        return margins

    def _flagged(self, marginals: Any) -> Any:
        return self._stored_margins(marginals) > 0

    def _margins(self, X: Any) -> Iterator[NDArray[np.float64]]:
        """Check X, and yield blocks of scores that are above zero where a label is on."""
        self._check_fitted()
        if self._n_candidates_:
            for marginals in self._marginal_blocks(X, self._n_candidates_):
                stored = self._stored_margins(marginals).tocoo()
                margins = np.full(stored.shape, -CERTAIN)
                margins[stored.row, stored.col] = stored.data
                yield margins
            return
        blend = Blend(self._members, self._weights_, self._offset_)
        calibration = self._calibration(self.label_priors_)
        for scores in self._score_blocks(blend, X):
            margins = calibration.log_odds(RowScores.of(scores)) - self._thresholds_
            yield np.where(calibration.constant, calibration.prior_scores, margins)

    def _probabilities(self, margins: Any, asker: str) -> NDArray[np.float64]:
        """Return the marginals at which the labels have these margins."""
        slopes, shifts = self._saved("_link_", asker)
        return np.asarray(expit(slopes * (margins + self._thresholds_) + shifts))

    @property
    def thresholds_(self) -> NDArray[np.float64]:
        """The marginal above which each label is predicted."""
        self._check_fitted()
        if getattr(self, "_link_", None) is None:
            raise AttributeError(
                "There are no thresholds_ with average='samples', or for a named loss that "
                "sklearn_metro 0.1 fitted."
            )
        constant = self._calibration(self.label_priors_).constant
        return np.where(constant, 0.5, self._probabilities(0, "thresholds_"))

    @available_if(lambda self: self.average != "samples")
    @isolated
    def decision_function(self, X: Any) -> NDArray[np.float64]:
        """Score each label; above zero means predicted. Not for ``average="samples"``.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        ndarray of shape (n_samples, n_labels)
            The scores, with the thresholds folded in. They are not probabilities. With
            a label tree or sparse marginals, a label that is no candidate gets -1000.
        """
        self._check_output(X)
        return np.concatenate(list(self._margins(X)))

    @isolated
    def predict(self, X: Any) -> Any:
        """Predict the labels of each row.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        {ndarray, sparse array} of shape (n_samples, n_labels)
            0 or 1; sparse if the training Y was.
        """
        if hasattr(self, "decoder_"):
            return self.decoder_.predict(X)
        self._check_output(X, may_be_sparse=True)
        if self._n_candidates_:
            blocks = self._marginal_blocks(X, self._n_candidates_)
            return self._stack(map(self._flagged, blocks), np.int64)
        return self._stack((margins > 0 for margins in self._margins(X)), np.int64)

    @isolated
    def predict_marginals(self, X: Any) -> Any:
        """Return each label's probability, calibrated on the held-out rows.

        Under a micro or macro average, :meth:`predict` gives the labels whose marginal is
        above their entry of ``thresholds_``.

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
        if hasattr(self, "decoder_"):
            return self.decoder_.predict_marginals(X)
        if self._n_candidates_:
            return self._candidate_marginals(X, self._n_candidates_)
        self._check_output(X)
        margins = np.concatenate(list(self._margins(X)))
        marginals = self._probabilities(margins, "predict_marginals")
        constant = self._calibration(self.label_priors_).constant
        marginals[:, constant] = self.label_priors_[constant].round()
        return marginals

    @isolated
    def score(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> float:
        """Return the estimator's own metric, under its own average.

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
        return self._average_score(X, y, sample_weight, self.average)

    def _migrate_from_format_1(self) -> None:
        self.refit = "auto"
        if hasattr(self, "_thresholds_"):
            # The thresholds of scores that were not calibrated are folded into them.
            is_calibrated = self._thresholds_.any()
            self._link_ = np.array([[1.0], [0.0]]) if is_calibrated else None
            self._summary_ = None
