"""Rows that only a user's module can read: named inputs, and the items of a Dataset."""

import math
import sys
from collections.abc import Mapping, Sequence
from copy import copy
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from torch import Tensor
from torch.utils.data import ConcatDataset, Subset

from .batches import (
    TARGET_NAMES,
    Batch,
    Collate,
    check_drops_no_input,
    check_keeps_order,
    collated,
    stacked,
)
from .features import check_not_streamed, dense, from_torch, is_dataset, is_named
from .seeds import seeded_torch

# So many items, from all over X, show how all of them are laid out and collated.
_ITEMS_TO_PROBE = 16


class ModuleInputs:
    """Stands in for X: indexing chooses rows, and only :meth:`read` loads them.

    ``names`` are those of the module's arguments, or None if it takes one tensor. Only then
    is there a ``row_shape`` and a numeric ``dtype``, which are those of the first row.
    """

    #: The size is unknown, so the rows count as too many to copy.
    nbytes = math.inf

    def __init__(self, items: Any, collate: Collate | None) -> None:
        if not len(items):
            raise ValueError("Found 0 sample(s), but at least one row is needed.")
        self._items, self._collate = items, collate
        self._rows: NDArray[np.intp] = np.arange(len(items))
        with seeded_torch(0):  # A Dataset may augment its items at random.
            first = self[:1].read()
        self.names = sorted(first) if isinstance(first, dict) else None
        self.row_shape = None if isinstance(first, dict) else first.shape[1:]
        self.dtype = np.dtype(object) if isinstance(first, dict) else first.dtype

    @classmethod
    def of(cls, X: Any, collate: Collate | None) -> "ModuleInputs | None":
        """Return the stand-in for X, or None if X is a table of numbers."""
        if isinstance(X, cls):
            return X
        check_not_streamed(X)
        if is_named(X):
            return cls(_Columns(X), collate)
        if (sliced := _behind_slices(X)) is not None:
            return cls(sliced, collate)
        if is_dataset(X) or _lists_items(X):
            return cls(X, collate)
        if _gives_items(X) and (collate is not None or _lists_items([X[0]])):
            return cls(X, collate)
        if collate is None:
            return None
        if getattr(X, "ndim", 2) == 1 or isinstance(X, list | tuple):
            return cls(list(X), collate)
        raise ValueError(
            "collate_fn makes batches from a Dataset, a list or named inputs, but X is "
            f"a {type(X).__name__}, whose batches are cut from it directly. Leave "
            "collate_fn out, or wrap X in a Dataset."
        )

    @classmethod
    def joined(cls, parts: Sequence["ModuleInputs"]) -> "ModuleInputs":
        """Return the rows of some parts, one part after another."""
        subsets: list[Any] = [Subset(p._items, p._rows.tolist()) for p in parts]
        return cls(ConcatDataset(subsets), parts[0]._collate)

    @property
    def shape(self) -> tuple[int]:
        """The number of rows; there are no columns to speak of."""
        return (len(self),)

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, rows: Any) -> "ModuleInputs":
        chosen = copy(self)
        chosen._rows = self._rows[rows]
        return chosen

    def collated_by(self, collate: Collate | None) -> "ModuleInputs":
        """Return the same rows with another collate function, if one is given."""
        other = copy(self)
        other._collate = self._collate if collate is None else collate
        return other

    def read(self) -> Batch:
        """Load all the rows, as one batch."""
        if self._collate is None and isinstance(self._items, _Columns):
            return self._items.batch(self._rows)
        return collated(self._load(), self._collate)

    def check_batches(self) -> None:
        """Refuse items or a collate function that would spoil training unseen."""
        with seeded_torch(0):
            spread = np.linspace(0, len(self) - 1, _ITEMS_TO_PROBE).astype(np.intp)
            items = self[np.unique(spread)]._load()
            check_drops_no_input(items, self._collate)
            if self._collate is not None:
                check_keeps_order(items, self._collate)

    def _load(self) -> list[Any]:
        return Subset(self._items, self._rows.tolist()).__getitems__(
            list(range(len(self)))
        )


class _Columns:
    """Named inputs as a Dataset of dicts. No array is copied."""

    def __init__(self, named: Mapping[Any, Any]) -> None:
        self._columns = {
            name: _as_column(name, values)
            for name, values in named.items()
            if name not in TARGET_NAMES
        }
        lengths = {
            name: len(values) if isinstance(values, list) else values.shape[0]
            for name, values in self._columns.items()
        }
        if len(set(lengths.values())) != 1:
            raise ValueError(
                "X must have at least one input, and each must have an entry for every "
                f"row; their lengths are {lengths}."
            )
        self._length: int = max(lengths.values())

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, row: int) -> dict[str, Any]:
        return {
            name: dense(values[[row]])[0] if sparse.issparse(values) else values[row]
            for name, values in self._columns.items()
        }

    def batch(self, rows: NDArray[np.intp]) -> Batch:
        """Return these rows of each input; an array's are cut out in one step."""
        return {
            name: stacked(
                name,
                [values[i] for i in rows] if isinstance(values, list) else values[rows],
            )
            for name, values in self._columns.items()
        }


def _as_column(name: Any, values: Any) -> Any:
    """Return one input as a list, an array or a CSR matrix."""
    if not isinstance(name, str):
        raise TypeError(
            f"The keys of X name the module's arguments, so they must be strings; got "
            f"{name!r}."
        )
    values = from_torch(values, f"X[{name!r}]")
    if sparse.issparse(values):
        return values.tocsr()
    if isinstance(values, Sequence) and not isinstance(values, str):
        return list(values)
    if not (values := np.asarray(values)).ndim:
        raise ValueError(
            f"X[{name!r}] is a single value, but each input needs an entry for every "
            "row. Give a setting to the module when it is built."
        )
    return list(values) if values.dtype == object else values


def _behind_slices(X: Any) -> Any:
    """Return the items that a skorch ``SliceDataset`` stands for; None for any other X."""
    helper = sys.modules.get("skorch.helper")
    if helper is None or not isinstance(X, helper.SliceDataset):
        return None
    # A collate function expects whole items, in a search as outside of one.
    is_plain = type(X) is helper.SliceDataset and X.idx == 0
    return Subset(X.dataset, X.indices_.tolist()) if is_plain else X


def _gives_items(X: Any) -> bool:
    """Say whether X is a map-style data set of no library's class."""
    if isinstance(X, list | tuple | str) or hasattr(X, "shape"):
        return False
    return hasattr(X, "__getitem__") and hasattr(X, "__len__") and len(X) > 0


def _lists_items(X: Any) -> bool:
    """Say whether X is a list that no array could hold, as searches make of a Dataset."""
    if not (isinstance(X, list) and X):
        return False
    if isinstance(first := X[0], tuple) and len(first) == 1:
        return isinstance(first[0], Tensor) or is_named(first[0])
    if isinstance(first, tuple) and len(first) == 2:
        inputs, target = first
        if isinstance(inputs, list):
            return bool(np.isscalar(target))
        if isinstance(inputs, Tensor | np.ndarray):
            return bool(inputs.shape != getattr(target, "shape", np.shape(target)))
        first = inputs
    return is_named(first)
