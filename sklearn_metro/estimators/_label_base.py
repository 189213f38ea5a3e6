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
from .._fitting.label_calibration import (
    LabelCalibration,
)
from .._inputs.folds import Fold, hold_out_fewer
from .._inputs.memory import check_memory
from .._inputs.multilabel import check_label_matrix, check_same_labels
from .._inputs.nested import is_frozen
from .._inputs.ranking import check_column_order
from .._inputs.weights import check_length, count_rows
from .._tensors import BLOCK_SCORES, row_blocks
from ..metrics import metric_score
from ..metrics._names import MetricLike
from ..models._base import Blend, Model
from ..models._blends import blend_scores, check_fitted_features, mean_importances
from ..models._objectives import Outputs, Task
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

    def _score_blocks(
        self, blend: Blend, X: Any, outputs: Outputs = "labels"
    ) -> Iterator[NDArray[np.float64]]:
        """Check X, and yield a fitted blend's scores of blocks of its rows."""
        X, device = check_fitted_features(blend, self, X), self._prediction_device()
        slices = row_blocks(count_rows(X), BLOCK_SCORES // len(blend.offset))
        for rows in slices:
            block = safe_indexing(X, rows) if len(slices) > 1 else X
            yield blend_scores(blend, block, outputs, device)


class LabelSetEstimator(LabelEstimator):
    """A multi-label estimator that predicts sets of any size, scored by ``metric``."""

    metric: MetricLike
    zero_division: float

    def _check_labels(self, Y: Any) -> Any:
        """Return Y as CSR, and store the form in which it came."""
        labels = check_label_matrix(Y)
        # With the one class 0, scikit-learn's ranking scorers would negate the scores.
        self.classes_ = np.arange(max(labels.matrix.shape[1], 2))
        self.label_names_, self.sparse_output_ = labels.names, labels.sparse
        return labels.matrix

    def _stack_sets(self, arrays: Iterable[NDArray[np.bool_]]) -> Any:
        """Return blocks of boolean predictions as one matrix, in the form of Y."""
        if self.sparse_output_:
            parts = [sparse.csr_array(array, dtype=np.int64) for array in arrays]
            return sparse.vstack(parts, format="csr") if len(parts) > 1 else parts[0]
        return np.concatenate(list(arrays), dtype=np.int64)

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
