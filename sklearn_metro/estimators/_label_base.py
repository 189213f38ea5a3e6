"""What the multi-label estimators share: checking the rows, and scoring them in blocks."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags, _safe_indexing
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from .._inputs.folds import Fold, hold_out_fewer
from .._inputs.memory import check_memory
from .._inputs.multilabel import check_label_matrix, check_same_labels
from .._inputs.seeds import RandomStateLike, get_seed
from .._inputs.weights import check_length, check_sample_weight, count_rows
from .._search._cross_fit import CrossFitter
from .._search._judge import Judge
from .._tensors import row_blocks, to_numpy, to_tensor
from ..metrics import metric_score
from ..metrics._names import MetricLike
from ..model_selection import _label_folds
from ..models._base import Blend
from ..models._objectives import Outputs, Task
from ..models._resolve import blend_scores, check_fitted_features, resolve_label_model
from ._base import ModelEstimator

# The scores that prediction holds at a time.
BLOCK_SCORES = 2**22


class LabelEstimator(ModelEstimator):
    """An estimator of many labels; fitting sets ``n_labels_`` and ``label_priors_``."""

    random_state: RandomStateLike
    n_jobs: int | None
    sparse_output_: bool

    def _label_fitter(
        self,
        X: Any,
        labels: Any,
        sample_weight: Any,
        groups: Any,
        judge: Judge | None = None,
        n_candidates: int | None = None,
    ) -> CrossFitter:
        """Check the model and the rows, and cut the folds; ``labels`` is checked CSR.

        ``n_candidates`` says how many scores of a row will be kept, if not all.
        """
        model, seed = resolve_label_model(self.estimator), get_seed(self.random_state)
        device, weighted = self._check_model(model, sample_weight)
        X = model._check_features(self, X, reset=True)
        weight = self._check_rows(X, labels, sample_weight)
        task = Task(
            X, weight, weighted, labels.tocsc(), device=device, n_jobs=self.n_jobs
        )
        if "training" in model._lacks:  # Every row is new to a frozen model.
            folds = [Fold(np.flatnonzero(weight), np.flatnonzero(weight))]
        else:
            folds = _label_folds(self._cv, X, labels, weight, groups=groups, seed=seed)
        folds = hold_out_fewer(folds, n_candidates or labels.shape[1], seed)
        return CrossFitter(model, judge.watching(task) if judge else task, folds, seed)

    def _check_rows(
        self, X: Any, labels: Any, sample_weight: Any
    ) -> NDArray[np.float64]:
        """Return the checked weights, and store what is known of the labels."""
        check_length("Y", labels.shape[0], count_rows(X))
        weight = check_sample_weight(sample_weight, labels.shape[0])
        self.n_labels_ = labels.shape[1]
        self.label_priors_ = (weight @ labels) / weight.sum()
        if not self.label_priors_.any():
            raise ValueError(
                "Y has only one class: no row that has weight has any label. Training "
                "needs some positives."
            )
        return weight

    def _check_output(self, X: Any, *, may_be_sparse: bool = False) -> None:
        """Refuse to give a value for each row of X and each label, if that cannot fit."""
        check_is_fitted(self, "n_labels_")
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
    ) -> Iterator[Tensor]:
        """Check X, and yield a fitted blend's scores of blocks of its rows."""
        X, device = check_fitted_features(blend, self, X), self._prediction_device()
        slices = row_blocks(count_rows(X), BLOCK_SCORES // len(blend.offset))
        for rows in slices:
            block = _safe_indexing(X, rows) if len(slices) > 1 else X
            yield to_tensor(blend_scores(blend, block, outputs, device))


class LabelSetEstimator(ClassifierMixin, LabelEstimator):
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

    def _stack_sets(self, blocks: Iterable[Tensor]) -> Any:
        """Return blocks of boolean predictions as one matrix, in the form of Y."""
        arrays = (to_numpy(block) for block in blocks)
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
