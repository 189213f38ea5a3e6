"""What the estimators that decode label marginals share."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import sparse
from sklearn.utils.validation import check_is_fitted

from .._inputs.folds import Fold, Rows, hold_out_fewer
from .._inputs.multilabel import check_marginals
from .._inputs.seeds import get_seed
from .._search._calibration import IDENTITY, RowScores
from .._search._marginals import LabelModel, best_candidates, fit_label_model
from .._tensors import resolve_device, row_blocks, to_numpy, to_tensor
from ._label_base import BLOCK_SCORES, LabelEstimator


class HeldOut(NamedTuple):
    """Marginals of rows that their model did not see; a row may recur, or be absent."""

    marginals: Any
    rows: Rows


class MarginalEstimator(LabelEstimator):
    """An estimator that fits, or is handed, the probability of each label.

    Fitting sets ``n_labels_``, ``label_priors_``, ``n_features_in_`` and
    ``feature_names_in_``, and, describing the model: ``estimators_`` (empty for
    "precomputed"), whose mean gives log-odds, and ``_calibration_``, the coefficients of
    the recalibration shared by all labels.
    """

    @property
    def _is_precomputed(self) -> bool:
        return isinstance(self.estimator, str) and self.estimator == "precomputed"

    def _check_precomputed(
        self, X: Any, labels: Any, sample_weight: Any
    ) -> tuple[Any, Any]:
        """Return the checked marginals and weights; there is no model to store."""
        resolve_device(self.device)
        X = check_marginals(self, X, reset=True)
        weight = self._check_rows(X, labels, sample_weight)
        if X.shape[1] != self.n_labels_:
            raise ValueError(
                f"With estimator='precomputed', X needs one column for each of the "
                f"{self.n_labels_} labels, but it has {X.shape[1]}."
            )
        self.estimators_, self._calibration_ = [], IDENTITY.copy()
        return X, weight

    def _fit_marginals(
        self,
        X: Any,
        labels: Any,
        sample_weight: Any,
        *,
        groups: Any = None,
        n_candidates: int | None = None,
    ) -> HeldOut:
        """Fit the model, and return held-out marginals as CSR with sorted indices.

        Each row keeps its ``n_candidates`` most probable labels, or all for None; sparse
        precomputed marginals keep what they store. A fitted model gives a label that
        was never or always positive the marginal 0 or 1. A frozen model's probabilities
        and precomputed ones are taken as they are.
        """
        if self._is_precomputed:
            X, weight = self._check_precomputed(X, labels, sample_weight)
            rows = np.flatnonzero(weight)
            if sparse.issparse(X):
                X = X if len(rows) == len(weight) else X[rows]
            else:
                width, seed = n_candidates or X.shape[1], get_seed(self.random_state)
                ((_, rows),) = hold_out_fewer([Fold(rows, rows)], width, seed)
                blocks = (
                    _best_given(X[rows[block]], n_candidates)
                    for block in row_blocks(len(rows), BLOCK_SCORES // X.shape[1])
                )
                X = sparse.vstack(list(blocks), format="csr")
            return HeldOut(sparse.csr_array(X), rows)
        fitter = self._label_fitter(
            X, labels, sample_weight, groups, n_candidates=n_candidates
        )
        model, scores = fit_label_model(fitter, n_candidates)
        self.estimators_, self._calibration_ = model.members, model.calibration
        marginals = _to_csr(model.probabilities(scores), scores.labels, self.n_labels_)
        return HeldOut(marginals, fitter.held_out_rows)

    def _marginal_blocks(
        self, X: Any, n_candidates: int | None = None
    ) -> Iterator[Any]:
        """Check X, and yield the marginals of blocks of its rows, as in fitting."""
        check_is_fitted(self, "estimators_")
        if not self.estimators_:
            yield from self._given_blocks(
                check_marginals(self, X, reset=False), n_candidates
            )
            return
        model = LabelModel(self.estimators_, self.label_priors_, self._calibration_)
        for scores in self._score_blocks(model.mean(), X):
            best = best_candidates(RowScores.of(scores), n_candidates)
            yield _to_csr(model.probabilities(best), best.labels, self.n_labels_)

    def _given_blocks(self, X: Any, n_candidates: int | None) -> Iterator[Any]:
        for rows in row_blocks(X.shape[0], BLOCK_SCORES * X.shape[0] // max(X.size, 1)):
            yield _best_given(X[rows], n_candidates)


def _best_given(X: Any, n_candidates: int | None) -> Any:
    """Return given marginals as CSR; of dense ones, each row's best candidates."""
    if sparse.issparse(X):
        return sparse.csr_array(X)
    dtype = torch.float32 if X.dtype == np.float32 else torch.float64
    best = best_candidates(RowScores.of(to_tensor(X, dtype)), n_candidates)
    return _to_csr(best.scores, best.labels, X.shape[1])


def _to_csr(values: torch.Tensor, labels: torch.Tensor, n_labels: int) -> Any:
    n_rows, width = values.shape
    parts = (
        to_numpy(values).ravel(),
        to_numpy(labels).ravel(),
        np.arange(n_rows + 1) * width,
    )
    return sparse.csr_array(parts, shape=(n_rows, n_labels))
