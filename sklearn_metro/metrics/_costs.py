"""Metrics in money: a cost for each kind of decision, or for each decision on each row."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ._base import ratio


@dataclass(frozen=True)
class CostMatrix:
    """Minus the mean cost of the predictions, given the cost of each kind of decision.

    Read more in the :ref:`guide <many_classes>`.

    Parameters
    ----------
    costs : array-like of shape (n_classes, n_classes)
        ``costs[i][j]`` is the cost of predicting class ``j`` for a row of class ``i``, as
        in scikit-learn's ``confusion_matrix``. A gain is a negative cost. No error may
        cost less than the right answer.
    labels : sequence, default=None
        The classes, in the order of the matrix. None means the sorted classes.

    Examples
    --------
    >>> from sklearn_metro.metrics import CostMatrix, metric_score
    >>> costs = CostMatrix([[0, 1, 4], [1, 0, 1], [9, 1, 0]], labels=["low", "mid", "top"])
    >>> metric_score(["top", "mid"], ["low", "mid"], costs)
    -4.5
    """

    costs: Sequence[Sequence[float]]
    _: KW_ONLY
    labels: Sequence[Any] | None = None

    def __post_init__(self) -> None:
        frame: Any = self.costs if hasattr(self.costs, "columns") else None
        axes = [getattr(frame, a) for a in ("index", "columns") if hasattr(frame, a)]
        if axes and self.labels is None:
            raise ValueError(
                "costs is a data frame, whose names would be ignored. Give the order of "
                "its classes as labels, or pass an array in the sorted classes' order."
            )
        try:
            costs = np.array(self.costs, dtype=np.float64)
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"costs must be a square matrix of numbers: {error}"
            ) from error
        if costs.ndim != 2 or not 2 <= len(costs) == costs.shape[1]:
            raise ValueError(
                "costs must be a square matrix, with a row and a column for each class; "
                f"got the shape {costs.shape}."
            )
        if not np.isfinite(costs).all():
            raise ValueError("costs contains NaN or infinity.")
        regrets = costs - costs.diagonal()[:, None]
        if regrets.min() < 0 or not regrets.any():
            raise ValueError(
                "costs rewards or ignores errors: each row must be least on the diagonal, "
                "and some error must cost more. Negate a matrix of gains."
            )
        object.__setattr__(self, "costs", tuple(map(tuple, costs.tolist())))
        if self.labels is not None:
            labels = tuple(np.asarray(self.labels, dtype=object).ravel().tolist())
            if not len(set(labels)) == len(labels) == len(costs):
                raise ValueError(
                    f"labels must name the {len(costs)} classes of costs, each once; got "
                    f"{list(labels)}."
                )
            for names in axes:
                if set(names) == set(labels) and tuple(names) != labels:
                    raise ValueError(
                        f"costs has its classes in the order {list(names)}, but labels is "
                        f"{list(labels)}. Put its rows and columns in the order of labels."
                    )
            object.__setattr__(self, "labels", labels)

    def _named(self, classes: list[Any]) -> "CostMatrix":
        """Return the matrix for an estimator's sorted classes, which a fold may lack."""
        if self.labels is None and len(classes) == len(self.costs):
            return CostMatrix(self.costs, labels=classes)
        return self

    def _for_classes(self, classes: list[Any]) -> NDArray[np.float64]:
        """Return the costs in the order of the given, distinct classes."""
        known = sorted(classes) if self.labels is None else list(self.labels)
        if len(known) != len(self.costs) or not set(classes) <= set(known):
            raise ValueError(
                f"The cost matrix is for {self.labels or len(self.costs)} classes, but the "
                f"classes here are {sorted(classes)[:20]}. Give it a row and a column for "
                "each, and name them with labels if some can be absent."
            )
        order = [known.index(label) for label in classes]
        return np.array(self.costs)[np.ix_(order, order)]


@dataclass(frozen=True)
class RowCostMetric:
    """A metric of costs that come with the rows.

    If ``relative``, it is the share of the best constant prediction's cost that is saved.
    Otherwise it is minus the mean cost.
    """

    relative: bool

    def __repr__(self) -> str:
        return repr("savings" if self.relative else "neg_cost")

    def __call__(self, totals: Tensor, zero_division: float) -> Tensor:
        """Return the metric of weighted sums of :func:`cost_terms` (the last axis)."""
        paid, if_none, if_all, weight = totals.unbind(-1)
        if not self.relative:
            return -paid / weight
        constant = torch.minimum(if_none, if_all)
        return ratio(constant - paid, constant.abs(), zero_division)

    def check_defined(
        self, terms: NDArray[np.float64], weight: NDArray[np.float64]
    ) -> None:
        """Refuse a share of nothing, if there is something to save."""
        constants = terms[:, 1:3]
        if self.relative and (weight @ constants).min() == 0 > weight @ constants.min(
            1
        ):
            raise ValueError(
                "Savings are undefined, since the best constant prediction costs 0. Use "
                "metric='neg_cost'."
            )


def cost_terms(
    costs: NDArray[np.float64], positive: NDArray[np.bool_], flagged: NDArray[np.bool_]
) -> NDArray[np.float64]:
    """Return what each row costs as predicted, if not flagged and if flagged, and 1."""
    tp, fp, fn, tn = costs.T
    if_none, if_all = np.where(positive, fn, tn), np.where(positive, tp, fp)
    paid = np.where(flagged, if_all, if_none)
    return np.column_stack([paid, if_none, if_all, np.ones(len(paid))])
