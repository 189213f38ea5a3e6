"""Probabilities or scores that were computed elsewhere, and arrive as X."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.stats import rankdata
from sklearn.base import BaseEstimator

from ..._inputs.features import check_numeric_features, from_torch
from ..._inputs.multilabel import check_marginals
from ..._inputs.ranking import check_column_order, is_vector
from ..._tensors import spread_sample
from .._base import Capabilities, Model, Trainer
from .._objectives import Outputs, Task
from ._scores import given_scores
from ._trainers import FrozenTrainer

#: The words that ``estimator`` takes for probabilities, and for any other scores.
PRECOMPUTED = ("precomputed", "precomputed_scores")
# The standard errors by which a column must run against its class to be refused.
_CLEARLY_REVERSED = 4.0
# A mask lies this many times the range of the real scores below them.
_FAR = 20.0


class PrecomputedModel(Model):
    """A model that was fitted elsewhere. In a blend, the word ``kind`` stands for it."""

    def __init__(self, kind: str) -> None:
        self.kind = kind

    @property
    def _can(self) -> Capabilities:
        return Capabilities(probabilities=self.kind == "precomputed")

    def _why_not(self, capability: str) -> str:
        return f"with estimator={self.kind!r} nothing is trained"

    def _check_features(self, owner: BaseEstimator, X: Any, *, reset: bool) -> Any:
        if not sparse.issparse(X) and is_vector(X := from_torch(X)):
            X = np.asarray(X)[:, None]
        if self._can.probabilities:
            return check_marginals(owner, X, reset=reset)
        X = check_numeric_features(owner, X, reset=reset)
        if sparse.issparse(X):
            raise ValueError(
                "With estimator='precomputed_scores', X cannot be sparse, since a score "
                "that is not stored would count as 0. Pass dense scores, or probabilities "
                "with estimator='precomputed'."
            )
        if reset:
            _refuse_masks(X)
        return X

    def _check_task(self, *, weighted: bool, device: Any) -> None:
        """Accept any task."""

    def _trainer(self, task: Task) -> Trainer[Any]:
        return FrozenTrainer(self.kind, task)

    def _check_columns(
        self, X: Any, task: Task, codes: NDArray[Any], classes: list[Any]
    ) -> None:
        """Refuse scores that are clearly those of other classes than they stand for."""
        check_column_order(X, np.array(classes, object))
        names = list(getattr(X, "columns", [getattr(X, "name", None)]))
        if names == classes[:1] and isinstance(classes[0], str):
            raise ValueError(
                f"The one column of X is named {classes[0]!r}, but a single column scores "
                f"the second of the sorted classes, {classes[1]!r}. Pass a column for each."
            )
        rows, n_classes = np.flatnonzero(task.weight), len(classes)
        scored = range(n_classes) if n_classes > 2 else [1]
        outputs: Outputs = "classes" if n_classes > 2 else "binary"
        scores = given_scores(self.kind, task.X, outputs, len(scored))[rows]
        for column, code in zip(scores.T, scored, strict=True):
            own = codes[rows] == code
            ranks = rankdata(column) - (len(rows) + 1) / 2
            error = ranks.std() * np.sqrt(own.sum() * (1 - own.mean()))
            if ranks[own].sum() < -_CLEARLY_REVERSED * error:
                raise ValueError(
                    f"With estimator={self.kind!r}, X must be highest for the right class, "
                    f"but its column for {classes[code]!r} is lowest on the rows of that "
                    f"class. Columns follow the sorted classes, {classes[:10]}, "
                    "and a single one is for the second of two, whatever pos_label is. "
                    "Pass a column for each class, in that order."
                )


def _refuse_masks(scores: NDArray[Any]) -> None:
    """Refuse a value such as -1e4 that stands for "not scored", and would set the scale."""
    some = scores[
        spread_sample(len(scores), 2**20 * len(scores) // scores.size)
    ].astype(np.float64)
    lowest = some.min()
    real = some[some > lowest]
    is_common = some.size - real.size > max(some.size / 1000, 2)
    if is_common and real.size and 0 < _FAR * np.ptp(real) < real.min() - lowest:
        raise ValueError(
            f"X holds the score {lowest:g} many times, and far below all others, as a mask "
            "would. No calibration fits both. Replace it by a score just below the real "
            "ones, or pass probabilities with estimator='precomputed', where 0 is a mask."
        )
