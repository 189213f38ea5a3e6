"""What the multi-label estimators share: checking the rows, and scoring them in blocks."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags

from .._compat import safe_indexing
from .._fitting.cross_fit import CrossFitter
from .._fitting.label_calibration import LabelCalibration, RowScores
from .._fitting.labels import fit_marginals
from .._fitting.marginals import as_matrix, given_blocks
from .._inputs.features import dense
from .._inputs.folds import Fold, hold_out_fewer
from .._inputs.memory import check_memory
from .._inputs.multilabel import check_label_matrix, check_marginals, check_same_labels
from .._inputs.nested import is_frozen
from .._inputs.ranking import check_column_order
from .._inputs.weights import check_length, count_rows
from .._tensors import BLOCK_SCORES, row_blocks
from .._top_k import stored
from ..metrics import metric_score
from ..metrics._names import MetricLike
from ..models._auto._families import stack_or_tree
from ..models._base import Blend, Model, ScoringModel
from ..models._blends import blend_scores, check_fitted_features, mean_importances
from ..models._objectives import Outputs, Task
from ..models._resolve import resolve_label_model
from ..models._wrapped._precomputed import PrecomputedModel
from ..models._wrapped._scores import check_width
from ._base import ModelEstimator


class LabelEstimator(ClassifierMixin, ModelEstimator):
    """An estimator of many labels, whose models' scores are recalibrated."""

    __metadata_request__fit: ClassVar = {"sample_weight": True, "groups": False}
    __metadata_request__score: ClassVar = {"sample_weight": True}

    sparse_output_: bool
    _calibration_: NDArray[np.float64]

    @property
    def feature_importances_(self) -> NDArray[np.float64]:
        """The mean of the models' importances, if they have any."""
        self._check_fitted()
        return mean_importances(self.estimators_, getattr(self, "_weights_", None))

    @property
    def _is_precomputed(self) -> bool:
        """Whether X holds marginals, which need no model and no recalibration."""
        return isinstance(self.estimator, str) and self.estimator == "precomputed"

    @property
    def _holds_marginals(self) -> bool:
        """Whether that was so in ``fit``."""
        return not self.estimators_ and self._given_ == "precomputed"

    def _label_model(self, X: Any, n_labels: int) -> Model:
        """Return the model that ``estimator`` stands for, with so many labels."""
        return stack_or_tree(resolve_label_model(self.estimator), X, n_labels)

    def _label_task(
        self,
        model: Model,
        X: Any,
        labels: Any,
        sample_weight: Any,
        names: Any,
        params: dict[str, Any],
    ) -> Task:
        """Check the model and the rows, and store what is known of the checked labels."""
        task = self._check_data(model, X, sample_weight, params)
        task = replace(task, labels=labels.tocsc(), y=labels)
        check_length("Y", labels.shape[0], len(task.weight))
        self.n_labels_, self.label_priors_ = task.n_labels, task.priors
        if not self.label_priors_.any():
            raise ValueError(
                "Y has only one class: no row that has weight has any label. Training "
                "needs some positives."
            )
        if isinstance(model, PrecomputedModel):
            check_width(self.estimator, task.X, "labels", self.n_labels_)
            if names is not None:
                check_column_order(X, names)
        return task

    def _label_folds(
        self, model: Model, task: Task, labels: Any, groups: Any, n_scores: int
    ) -> list[Fold]:
        """Return the folds, if ``n_scores`` of each held-out row are to be kept."""
        if model._can.training:
            folds = self._folds(task, labels, groups)
        else:  # Every row is new to a frozen model.
            folds = [Fold(np.flatnonzero(task.weight), np.flatnonzero(task.weight))]
        return hold_out_fewer(folds, n_scores, self._seed)

    def _fit_marginals(self, fitter: CrossFitter, n_candidates: int) -> Any:
        """Store the models and their recalibration; return held-out marginals as CSR."""
        models, calibration, scores = fit_marginals(fitter, n_candidates)
        self._members, self._calibration_ = models.members, calibration.coefficients
        return stored(calibration.probabilities(scores), scores.labels, self.n_labels_)

    def _calibration(self, priors: NDArray[np.float64]) -> LabelCalibration:
        """Return the fitted recalibration, of outputs that have these priors."""
        trained = bool(self.estimators_) and not is_frozen(self.estimators_[0])
        return LabelCalibration(priors, self._calibration_, trained=trained)

    def _check_output(self, X: Any, *, may_be_sparse: bool = False) -> None:
        """Refuse to give a value for each row of X and each label, if that cannot fit."""
        self._check_fitted()
        n_rows = X.shape[0] if getattr(X, "shape", ()) else 0
        n_values = n_rows * self.n_labels_
        if n_values > BLOCK_SCORES and not (may_be_sparse and self.sparse_output_):
            check_memory(
                8 * n_values,
                f"An output of {n_rows:,} rows and {self.n_labels_:,} labels",
                "Pass fewer rows at a time"
                + (", or fit on a sparse Y." if may_be_sparse else "."),
            )

    def _row_blocks(self, blend: Blend, X: Any, n_scores: int) -> Iterator[Any]:
        """Check X for a fitted blend, and yield blocks of rows that get so many scores."""
        X = check_fitted_features(blend, self, X)
        slices = row_blocks(count_rows(X), BLOCK_SCORES // n_scores)
        for rows in slices:
            yield safe_indexing(X, rows) if len(slices) > 1 else X

    def _score_blocks(
        self, blend: Blend, X: Any, outputs: Outputs = "labels"
    ) -> Iterator[NDArray[np.float64]]:
        """Check X, and yield a fitted blend's scores of blocks of its rows."""
        device = self._prediction_device()
        for block in self._row_blocks(blend, X, len(blend.offset)):
            yield blend_scores(blend, block, outputs, device)

    def _marginal_blocks(self, X: Any, n_candidates: int) -> Iterator[Any]:
        """Check X, and yield the candidates' marginals for blocks of its rows.

        A block is CSR, or may be dense if every label is a candidate.
        """
        if self._holds_marginals:
            yield from given_blocks(check_marginals(self, X, reset=False), n_candidates)
            return
        calibration = self._calibration(self.label_priors_)
        for best in self._candidate_blocks(X, n_candidates):
            marginals = calibration.probabilities(best)
            yield as_matrix(marginals, best.labels, self.n_labels_)

    def _candidate_blocks(self, X: Any, n_candidates: int) -> Iterator[RowScores]:
        mean, model = Blend.mean(self._members, self.n_labels_), self._members[0]
        if isinstance(model, ScoringModel) and model._can.top_labels:
            for block in self._row_blocks(mean, X, n_candidates):
                scores, labels = model._best_scores(block, n_candidates)
                yield RowScores.of(scores)._replace(labels=labels)
        else:
            for scores in self._score_blocks(mean, X):
                yield RowScores.of(scores).best(n_candidates)

    def _stack(self, blocks: Iterable[Any], dtype: Any = None) -> Any:
        """Return dense or sparse blocks of rows as one matrix, in the form of Y."""
        if self.sparse_output_:
            parts = [sparse.csr_array(block, dtype=dtype) for block in blocks]
            return sparse.vstack(parts, format="csr") if len(parts) > 1 else parts[0]
        return np.concatenate(list(map(dense, blocks)), dtype=dtype)


class LabelSetEstimator(LabelEstimator):
    """A multi-label estimator that predicts sets of any size, scored by ``metric``."""

    metric: MetricLike
    zero_division: float
    #: How many of each row's labels are candidates; None if the rule reads all scores.
    _n_candidates_: int | None = None

    def _check_labels(self, Y: Any) -> Any:
        """Return Y as CSR, and store the form in which it came."""
        labels = check_label_matrix(Y)
        # With the one class 0, scikit-learn's ranking scorers would negate the scores.
        self.classes_ = np.arange(max(labels.matrix.shape[1], 2))
        self.label_names_, self.sparse_output_ = labels.names, labels.sparse
        return labels.matrix

    def _candidate_marginals(self, X: Any, n_candidates: int) -> Any:
        """Return the candidates' marginals; those of a model are sparse if Y was."""
        self._check_output(X, may_be_sparse=not self._holds_marginals)
        blocks = self._marginal_blocks(X, n_candidates)
        if self._holds_marginals:
            return np.concatenate(list(map(dense, blocks)), dtype=np.float64)
        return self._stack(blocks)

    def _average_score(self, X: Any, Y: Any, sample_weight: Any, average: str) -> float:
        predicted, labels = self.predict(X), check_label_matrix(Y)
        check_same_labels(labels, self.n_labels_, self.label_names_)
        return metric_score(
            labels.matrix,
            predicted,
            self.metric,
            average=average,
            sample_weight=sample_weight,
            zero_division=self.zero_division,
        )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label, tags.classifier_tags.multi_class = True, False
        tags.target_tags.multi_output, tags.target_tags.single_output = True, False
        return tags
