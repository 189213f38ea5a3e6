"""Check the costs of each row's decisions between two classes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .features import as_floats
from .weights import check_length

CELLS = ("tp", "fp", "fn", "tn")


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
