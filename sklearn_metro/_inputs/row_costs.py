"""Check the costs of each row's decisions."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .features import as_floats
from .weights import check_length

CELLS = ("tp", "fp", "fn", "tn")


class RowCosts(NamedTuple):
    """For each row and true class, what the right answer costs, and how much errors count.

    A wrong answer costs ``right`` plus ``wrong`` times what the matrix of error costs has
    above its diagonal entry. ``wrong`` has one column if that serves every class.
    """

    right: NDArray[np.float64]
    wrong: NDArray[np.float64]

    def of_rows(self, rows: Any) -> "RowCosts":
        """Return the costs of some rows."""
        return RowCosts(self.right[rows], self.wrong[rows])

    @property
    def size(self) -> NDArray[np.float64]:
        """How much each row's worst error counts, as a column."""
        return np.asarray(np.abs(self.wrong).max(axis=1, keepdims=True))

    def relative(self) -> "RowCosts":
        """Return what errors add, in the unit of each row's ``size``."""
        size = self.size
        wrong = np.divide(self.wrong, size, np.ones_like(self.wrong), where=size > 0)
        return RowCosts(np.zeros_like(self.right), wrong)

    def of_answers(
        self, truth: NDArray[Any], regrets: NDArray[np.float64]
    ) -> NDArray[np.float64]:
        """Return the costs of some answers to each row, given their common ``regrets``."""
        right, wrong = (
            np.take_along_axis(
                np.broadcast_to(part, self.right.shape), truth[:, None], 1
            )
            for part in self
        )
        return np.asarray(right + wrong * regrets)


def check_case_costs(
    costs: Any, n_rows: int, classes: NDArray[Any], error_cost: NDArray[np.float64]
) -> RowCosts:
    """Read a number for each row, which multiplies ``error_cost``, or a table of cells."""
    values = as_floats("costs", costs, must="be an array or a data frame of numbers")
    if values.ndim == 1:
        check_length("costs", len(values), n_rows)
        if not (np.isfinite(values) & (values >= 0)).all():
            raise ValueError("costs must be finite and not negative.")
        return RowCosts(np.outer(values, error_cost.diagonal()), values[:, None])
    if not values.ndim or (
        values.shape[1] == 1 and not set(getattr(costs, "columns", ())) & set(CELLS)
    ):
        raise ValueError(
            f"costs has the shape {values.shape}. Pass what an error costs on each row, in "
            f"the shape ({n_rows},), or a table of the cells {CELLS}."
        )
    if classes.tolist() not in ([0, 1], [-1, 1]):
        raise ValueError(
            f"costs has the shape {values.shape}. A table of the cells {CELLS} needs the "
            f"classes 0 and 1, but they are {classes.tolist()[:20]}. Recode y, or pass "
            f"what an error costs on each row, in the shape ({n_rows},)."
        )
    if not np.array_equal(error_cost, 1 - np.eye(2)):
        raise ValueError(
            "costs has the cost of each kind of error, and so has error_cost. Leave "
            f"error_cost out, or pass a factor for each row, in the shape ({n_rows},)."
        )
    table = check_row_costs(costs, n_rows)
    miss, alarm = regrets(table)
    right = table[:, [CELLS.index("tn"), CELLS.index("tp")]]
    return RowCosts(right, np.column_stack([alarm, miss]))


def check_row_costs(costs: Any, n_rows: int) -> NDArray[np.float64]:
    """Return finite costs of shape (n_rows, 4), for TP, FP, FN and TN."""
    if costs is None:
        raise ValueError(
            "This metric needs costs, but none arrived. Pass costs to fit and to score. "
            "Searches and cross-validation hand them to the scorer only under "
            "sklearn.set_config(enable_metadata_routing=True)."
        )
    table = as_floats("costs", costs, must="be an array or a data frame of numbers")
    if hasattr(costs, "columns"):
        table = _by_name(table, list(costs.columns))
    if table.ndim != 2 or table.shape[1] != len(CELLS):
        raise ValueError(
            f"costs has the shape {table.shape}, but must have the shape ({n_rows}, 4): "
            "each row's costs of a true positive, false positive, false negative and "
            f"true negative. A data frame can name just some of the columns {CELLS}."
        )
    check_length("costs", len(table), n_rows)
    if not np.isfinite(table).all():
        raise ValueError("costs contains NaN or infinity.")
    miss, alarm = regrets(table)
    # One error may pay, as when an amount is below the fee for a review. Both cannot.
    if (
        perverse := (np.minimum(miss, alarm) < 0) & (np.maximum(miss, alarm) <= 0)
    ).any():
        raise ValueError(
            f"costs rewards errors in {perverse.sum()} rows, such as row "
            f"{perverse.argmax()}: no error costs more than the right answer, and one "
            f"costs less. The columns are {CELLS}, and gains are negative costs."
        )
    return table


def regrets(
    costs: NDArray[np.float64],
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return what a false negative and a false positive add to each row's cost."""
    tp, fp, fn, tn = costs.T
    return fn - tp, fp - tn


def _by_name(table: NDArray[np.float64], names: list[Any]) -> NDArray[np.float64]:
    if not set(names) <= set(CELLS) or len(set(names)) < len(names):
        raise ValueError(
            f"The columns of costs must be among {CELLS}, each at most once; got {names}. "
            "A column that is left out costs 0."
        )
    ordered = np.zeros((len(table), len(CELLS)))
    ordered[:, [CELLS.index(name) for name in names]] = table
    return ordered
