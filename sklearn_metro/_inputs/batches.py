"""Make the items of a Dataset into one batch for a module."""

import math
from collections.abc import Callable, Mapping
from copy import deepcopy
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .features import dense, from_torch, is_named
from .seeds import seeded_torch

#: A module's one argument, or its arguments by name.
Batch = NDArray[Any] | dict[str, NDArray[Any]]
Collate = Callable[[list[Any]], Any]

#: Hugging Face's names for the target. It is left out, since ``fit`` is given y.
TARGET_NAMES = ("label", "labels", "label_ids")

_LAYOUT = "Give a tensor or a dict of tensors, alone or as a pair (inputs, target)."


def collated(items: list[Any], collate: Collate | None) -> Batch:
    """Return the inputs of some items; without a function they are stacked."""
    if collate is not None:
        inputs = _inputs_of(_call(collate, items))
        if isinstance(inputs, list | tuple):
            raise TypeError(f"collate_fn gave several unnamed inputs. {_LAYOUT}")
        if is_named(inputs):
            return {name: stacked(name, inputs[name]) for name in _names(inputs)}
        return stacked(None, inputs)
    rows = [_inputs_of(item) for item in items]
    if isinstance(rows[0], tuple):
        raise TypeError(f"An item of X has several unnamed inputs. {_LAYOUT}")
    if not is_named(rows[0]):
        return stacked(None, rows)
    names = _names(rows[0])
    if any(set(_names(row)) != set(names) for row in rows):
        raise ValueError(f"Every item of X must have the same inputs, such as {names}.")
    return {name: stacked(name, [row[name] for row in rows]) for name in names}


def _call(collate: Collate, items: list[Any]) -> Any:
    made = collate(items)
    return tuple(made) if isinstance(made, list) else made  # As torch's own has pairs.


def _names(named: Mapping[str, Any]) -> list[str]:
    return [name for name in named if name not in TARGET_NAMES]


def _inputs_of(item: Any) -> Any:
    """Return an item or a batch without its target, which skorch has in second place."""
    if not isinstance(item, tuple):
        return item
    if len(item) not in (1, 2):
        raise ValueError(f"X gives tuples of {len(item)} parts. {_LAYOUT}")
    return item[0]


def stacked(name: str | None, rows: Any) -> NDArray[Any]:
    """Return the rows of one input as an array of numbers."""
    what = "X" if name is None else f"The input {name!r} of X"
    if isinstance(rows, list):
        rows = [from_torch(row, what) for row in rows]
    try:
        values = dense(from_torch(rows, what))
    except ValueError as error:
        if "inhomogeneous" not in str(error):
            raise
        raise ValueError(
            f"{what} has rows of different shapes. Pad them, or give the network a "
            f"collate_fn that pads each batch. {_LAYOUT}"
        ) from error
    if values.dtype.kind not in "biuf" or not values.ndim:
        raise ValueError(
            f"{what} does not hold numbers for each row, but values such as "
            f"{values.ravel().tolist()[0]!r:.40}. Leave it out, or give the network a "
            "collate_fn that makes tensors of it."
        )
    if values.dtype.kind == "f" and np.isnan(values).any():
        raise ValueError(f"{what} contains NaN. Fill the missing values first.")
    # Minus infinity is how an attention mask may be written.
    if values.dtype.kind == "f" and np.isposinf(values).any():
        raise ValueError(f"{what} contains infinity.")
    return values


def check_drops_no_input(items: list[Any], collate: Collate | None) -> None:
    """Refuse pairs whose second part looks like a mask of the first, and not a target."""

    def is_twin(item: Any) -> bool:
        item = item if collate is None else _call(collate, [deepcopy(item)])
        if not (isinstance(item, tuple) and len(item) == 2):
            return False
        first, second = (tuple(getattr(part, "shape", ())) for part in item)
        return first == second and math.prod(first) > 1

    if all(map(is_twin, items)):
        raise ValueError(
            "X gives pairs whose two parts have the same shape, so the second may be an "
            "input, such as a mask. It would be dropped as the target. Give a dict of "
            "named inputs, or the first part alone."
        )


def check_keeps_order(items: list[Any], collate: Collate) -> None:
    """Refuse a function that gives two different items one order, however they come."""

    def batch(*positions: int) -> Batch:
        # The function may change the items that it is given.
        with seeded_torch(0):
            return collated([deepcopy(items[i]) for i in positions], collate)

    for i in range(1, len(items)):
        if _equal(batch(0, i), batch(i, 0)) and not _equal(batch(0), batch(i)):
            raise ValueError(
                "collate_fn changes the order of the rows, so they would no longer match "
                "y. Leave them as they come; pack_padded_sequence takes "
                "enforce_sorted=False."
            )


def _equal(first: Batch, second: Batch) -> bool:
    if isinstance(first, dict) and isinstance(second, dict):
        return all(np.array_equal(first[name], second[name]) for name in first)
    return bool(np.array_equal(np.asarray(first), np.asarray(second)))
