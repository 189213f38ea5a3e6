"""Check what a deferral system's actions cost, and which are open to it."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .experts import expert_order
from .features import as_floats, from_torch
from .row_costs import RowCosts


class Prices(NamedTuple):
    """The cost of each (true class, answer), each expert's fee, and that of abstaining."""

    error_cost: NDArray[np.float64]
    fees: NDArray[np.float64]
    abstain_cost: float | None

    @property
    def regret(self) -> NDArray[np.float64]:
        """What each (true class, answer) costs above the right answer."""
        return np.asarray(self.error_cost - self.error_cost.diagonal()[:, None])

    def of_actions(self, answer_costs: NDArray[np.float64]) -> NDArray[np.float64]:
        """Return what each action costs, from the model's and the experts' answers."""
        costs = answer_costs + np.append(0, self.fees)
        return self.with_abstention(costs, self.abstain_cost)

    def with_abstention(self, table: NDArray[Any], value: Any) -> NDArray[Any]:
        """Return a table of rows by answerers, with a last column if one may abstain."""
        if self.abstain_cost is None:
            return table
        return np.column_stack([table, np.full(len(table), value)])

    def open_gains(
        self, gains: NDArray[np.float64], row_costs: RowCosts | None
    ) -> NDArray[np.float64]:
        """Close the actions that cost more than any error they could undo."""
        most, dearest = self.regret.max(), self.error_cost.max(keepdims=True)[0]
        if row_costs is not None:
            most = most * row_costs.size
            dearest = row_costs.right.max(axis=1) + most[:, 0]
        futile = np.broadcast_to(self.fees >= most, (len(gains), len(self.fees)))
        if self.abstain_cost is not None:
            futile = self.with_abstention(futile, self.abstain_cost >= dearest)
        return np.where(futile, -np.inf, gains)


def _in_order(name: str, values: Any, experts: list[str]) -> Any:
    """Return a dict's values in the order of the experts, and anything else as it is."""
    if not isinstance(values, dict):
        return values
    by_name = {str(key): value for key, value in values.items()}
    if set(by_name) != set(experts):
        raise ValueError(
            f"{name} has the keys {list(values)}, but the experts are {experts}."
        )
    parts = (from_torch(by_name[expert], name) for expert in experts)
    return np.transpose(np.broadcast_arrays(*parts))


def _for_each_expert(name: str, values: Any, experts: list[str]) -> NDArray[np.float64]:
    values = _in_order(name, values, experts)
    numbers, n_experts = as_floats(name, values), len(experts)
    if numbers.shape not in ((), (n_experts,)):
        raise ValueError(
            f"{name} has shape {numbers.shape}, but there are {n_experts} experts. Pass "
            "one number for all, or one for each."
        )
    order = expert_order(name, values, experts)
    return np.full(n_experts, numbers if order is None else numbers[order])


def check_fees(consultation_cost: Any, experts: list[str]) -> NDArray[np.float64]:
    """Return each expert's fee."""
    fees = _for_each_expert("consultation_cost", consultation_cost, experts)
    if not (np.isfinite(fees) & (fees >= 0)).all():
        raise ValueError(
            f"consultation_cost must be finite and not negative; got {fees.tolist()}."
        )
    return fees


def check_error_cost(error_cost: Any, classes: NDArray[Any]) -> NDArray[np.float64]:
    """Return the cost of each (true class, answer); None makes every error cost 1."""
    if error_cost is None:
        return 1 - np.eye(len(classes))
    labels = classes.tolist()
    for axis in ("index", "columns"):
        given = getattr(error_cost, axis, None)
        given = [] if given is None or callable(given) else list(given)
        if set(given) == set(labels) and given != labels:
            raise ValueError(
                f"error_cost has its {axis} in the order {given}. Put them in the order "
                f"of the sorted classes, {labels}."
            )
    costs = as_floats("error_cost", error_cost).copy()
    if costs.shape != (len(classes),) * 2:
        raise ValueError(
            f"error_cost has shape {costs.shape}, but needs a row (the truth) and a "
            f"column (the answer) for each of the classes {labels[:20]}."
        )
    if not np.isfinite(costs).all() or (costs < costs.diagonal()[:, None]).any():
        raise ValueError(
            "error_cost must be finite, and no error may cost less than the right answer "
            "in its row. Pass costs, not gains."
        )
    return costs


def check_abstain_label(label: Any, classes: NDArray[Any]) -> Any:
    """Return the mark of an abstention; None means -1, or "abstain" among strings."""
    labels = classes.tolist()
    if label is None and isinstance(labels[0], bool):
        raise ValueError(
            "The classes are booleans, so the usual mark of an abstention, -1, would read "
            "as True. Choose one with abstain_label."
        )
    if label is None:
        label = "abstain" if isinstance(labels[0], str) else -1
    if label in labels:
        raise ValueError(
            f"An abstention would be marked {label!r}, which is a class. Set "
            f"abstain_label to a value that is not among {labels[:20]}."
        )
    return label


def with_abstain_label(classes: NDArray[Any], label: Any) -> NDArray[Any]:
    """Return the classes and then the label, in a type that changes neither."""
    mixed = isinstance(label, str) != (classes.dtype.kind == "U")
    return np.append(classes, np.array([label], dtype=object if mixed else None))


def check_capacity(capacity: Any, experts: list[str]) -> NDArray[np.float64]:
    """Return how many rows each expert can take; infinity stands for no limit."""
    counts = _for_each_expert("capacity", capacity, experts)
    if not ((counts >= 0) & (counts == counts.round())).all():
        raise ValueError(
            "capacity must hold whole numbers of rows, or numpy.inf for no limit; got "
            f"{capacity!r}. For a share of the rows, use budget."
        )
    return counts


def check_available(
    available: Any, n_rows: int, experts: list[str]
) -> NDArray[np.bool_]:
    """Return, for each row and expert, whether the expert can be asked."""
    available, n_experts = _in_order("available", available, experts), len(experts)
    mask = np.asarray(True if available is None else from_torch(available, "available"))
    if mask.dtype == object:  # As a frame of pandas' nullable booleans gives.
        mask = np.array(mask.tolist())
    if mask.dtype != bool or mask.shape not in ((), (n_experts,), (n_rows, n_experts)):
        raise ValueError(
            f"available must hold booleans, in the shape ({n_experts},) or "
            f"({n_rows}, {n_experts}); got {mask.dtype} in the shape {mask.shape}."
        )
    order = expert_order("available", available, experts)
    return np.broadcast_to(
        mask if order is None else mask[..., order], (n_rows, n_experts)
    )
