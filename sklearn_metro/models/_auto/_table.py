"""From a raw X to the matrices that the families read. Nothing here sees y."""

from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from ..._caller import warn
from ..._compat import safe_indexing
from ..._inputs.experts import is_missing
from ..._inputs.features import FLOAT32_MAX, Matrix, canonical_csr, dense
from ..._inputs.frames import CATEGORIES, DATES, NOTHING, NUMBERS, Column, read_columns
from ..._inputs.memory import check_memory
from ..._tensors import row_blocks, spread_sample

# X is text if it has more columns than this, and at most this share of it is not zero.
_WIDE, _MOSTLY_ZERO = 200, 0.25
# Up to this width it may yet be a table, with its categories one-hot.
_WIDEST_TABLE = 2000
# A column of categories is one-hot in at most so many levels, of so many rows each.
_MOST_LEVELS, _LEAST_ROWS = 64, 5
# In quartile ranges from the median: where the smooth clipping levels off.
_CLIP = 3.0
_MANY_UNSEEN = 20
_ROWS_TO_LEARN_ON = 100_000


class TableEncoder:
    """What the training rows showed of the columns: their kinds, levels and scales.

    ``is_text`` says that X is wide and mostly zeros, as counts of words are. Such a matrix
    stays as it is. Other columns become *cells*: numbers with NaN in the gaps, and after
    them the codes of the categories, with -1 for a level that training did not see.
    """

    def __init__(self, X: Any, weight: NDArray[np.float64]) -> None:
        rows = np.flatnonzero(weight)
        rows = rows[spread_sample(len(rows), _ROWS_TO_LEARN_ON)]
        self.kinds, self.is_text = [NUMBERS] * X.shape[1], False
        self.levels: dict[int, NDArray[np.object_]] = {}
        #: For each column of categories, the one-hot column of each code.
        self.slots: dict[int, NDArray[np.intp]] = {}
        self.zones: dict[int, str] = {}
        if not _is_numeric(X):
            seen = X if weight.all() else safe_indexing(X, np.flatnonzero(weight))
            for j, column in enumerate(read_columns(seen)):
                self.kinds[j] = column.kind
                if column.zone:
                    self.zones[j] = column.zone
                if column.kind == CATEGORIES:
                    self.levels[j] = _sorted_levels(column.values)
        some = safe_indexing(X, rows)
        if set(self.kinds) == {NUMBERS} and X.shape[1] > _WIDE:
            self.is_text = _is_text(some if sparse.issparse(some) else self.cells(some))
        if not self.is_text:
            self._learn_scales(self.cells(some))

    def _learn_scales(self, cells: NDArray[np.float32]) -> None:
        self.n_numbers = cells.shape[1] - len(self.levels)
        numbers = cells[:, : self.n_numbers].astype(np.float64)
        gaps = np.isnan(numbers)
        self.missing_columns = np.flatnonzero(gaps.any(axis=0))
        numbers[:, gaps.all(axis=0)] = 0
        shares = [0, 0.02, 0.25, 0.5, 0.75, 0.98, 1]
        ends = np.nanquantile(numbers, shares, axis=0).reshape(len(shares), -1)
        self.center, self.scale = ends[3], np.full(self.n_numbers, np.inf)
        for outer in range(3):  # The narrowest range that is not empty.
            spread = ends[-1 - outer] - ends[outer]
            self.scale = np.where(spread > 0, spread, self.scale)
        codes = cells[:, self.n_numbers :].astype(np.intp).T
        for own, (j, levels) in zip(codes, self.levels.items(), strict=True):
            self.slots[j] = _one_hot_slots(own, len(levels))

    def cells(self, X: Any) -> Matrix:
        """Return the cells of some rows, in single precision; text as CSR."""
        if sparse.issparse(X) and not self.is_text:
            check_memory(4 * np.prod(X.shape, dtype=float), "X as a table", _FEWER)
        if not _is_numeric(X) or set(self.kinds) != {NUMBERS}:
            X = self._of_columns(dense(X) if sparse.issparse(X) else X)
        X = sparse.csr_array(canonical_csr(X)) if sparse.issparse(X) else X
        values = X.data if sparse.issparse(X) else X
        if (
            values.size
            and max(np.fmax.reduce(values, None), -float(np.fmin.reduce(values, None)))
            > FLOAT32_MAX
        ):
            raise ValueError(
                "X contains infinity, or a value that is too large for float32. Put NaN "
                "where a value is missing."
            )
        if not self.is_text:
            return np.asarray(dense(X), dtype=np.float32)
        if np.isnan(values).any():
            raise ValueError(
                "X contains NaN, but it is wide and mostly zeros, as text is, and such "
                "features cannot be missing. Put 0 there."
            )
        return sparse.csr_array(
            X if sparse.issparse(X) else X.astype(np.float32), dtype=np.float32
        )

    def _of_columns(self, X: Any) -> NDArray[np.float32]:
        numbers, codes = [], []
        for j, (column, kind) in enumerate(
            zip(read_columns(X, self.zones), self.kinds, strict=True)
        ):
            if kind == NOTHING:
                continue
            values = self._as_in_training(j, column)
            if kind == CATEGORIES:
                codes.append(self._codes(j, column.name, values))
            elif kind == DATES:
                numbers += _date_parts(values)
            elif (np.abs(values) > FLOAT32_MAX).any():
                raise ValueError(
                    f"The column {column.name!r} of X contains infinity, or a value that "
                    "is too large for float32. Put NaN where a value is missing."
                )
            else:
                numbers.append(values.astype(np.float32))
        if not numbers + codes:
            raise ValueError("Every value of X is missing.")
        return np.stack(numbers + codes, axis=1, dtype=np.float32)

    def _codes(
        self, position: int, name: Any, values: NDArray[Any]
    ) -> NDArray[np.intp]:
        """Return the codes of a column's levels, and warn if none of many is known."""
        code_of = {level: code for code, level in enumerate(self.levels[position])}
        codes = np.array([code_of.get(value, -1) for value in values])
        given = codes[[value is not None for value in values]]
        is_unseen = len(given) >= _MANY_UNSEEN and (given < 0).all()
        # A column of ids is always new, and has no two common levels.
        if is_unseen and len(np.unique(self.slots[position])) > 2:
            warn(
                f"The column {name!r} of X has no level that training saw, so it tells "
                "nothing here. Check that it is spelled or binned as it was in fit."
            )
        return codes

    def _as_in_training(self, position: int, column: Column) -> NDArray[Any]:
        """Return a column's values as the kind that it had in training."""
        kind, values = self.kinds[position], column.values
        first = next((value for value in values if not is_missing(value)), None)
        if first is None:  # A few rows that are all missing have lost their type.
            gap = {CATEGORIES: None, DATES: np.datetime64("NaT", "ms")}.get(
                kind, np.nan
            )
            return np.full(len(values), gap)
        level = self.levels[position][0] if kind == CATEGORIES else None
        if isinstance(level, Real) and column.kind == NUMBERS:
            return np.where(np.isnan(values), np.array(None), values)
        found = _describe(column.kind, first, column.zone)
        held = _describe(
            kind, first if level is None else level, self.zones.get(position)
        )
        if found != held:
            raise ValueError(
                f"The column {column.name!r} of X holds {found}, but it held {held} in "
                "training. Give it the same type."
            )
        return values

    def numbers(self, cells: Matrix) -> Matrix:
        """Return finite features of like scale, with marks of gaps and one-hot levels."""
        if self.is_text:
            return cells
        sizes = [slots.max() + 1 for slots in self.slots.values()]
        *starts, width = np.cumsum([self.n_numbers + len(self.missing_columns), *sizes])
        if len(cells) * width > 2**24:
            check_memory(
                4 * len(cells) * width, f"A table of {width:,} features", _FEWER
            )
        features = np.zeros((len(cells), width), np.float32)
        for rows in row_blocks(len(cells), 2**18 // width):
            scaled = (cells[rows, : self.n_numbers] - self.center) / self.scale
            gaps = np.isnan(scaled)
            scaled[gaps] = 0
            scaled /= np.sqrt(1 + (scaled / _CLIP) ** 2)
            known = np.hstack([scaled, gaps[:, self.missing_columns]])
            features[rows, : known.shape[1]] = known
        levels = zip(
            cells[:, self.n_numbers :].T, self.slots.values(), starts, strict=True
        )
        for codes, slots, start in levels:
            places = slots[codes.astype(np.intp)]
            features[places >= 0, start + places[places >= 0]] = 1
        return features


_FEWER = "Use fewer rows, or the linear model, which reads X as it is."


class Views:
    """The forms of some rows, each of which is made when a family first asks for it."""

    def __init__(self, encoder: TableEncoder, X: Any) -> None:
        self._encoder, self.raw = encoder, X

    @cached_property
    def cells(self) -> Matrix:
        """What trees read."""
        return self._encoder.cells(check_table(self.raw))

    @cached_property
    def numbers(self) -> Matrix:
        """What the other families read."""
        return self._encoder.numbers(self.cells)


def check_table(X: Any) -> Any:
    """Return a frame or a sparse matrix as it is, and anything else as an array."""
    if isinstance(X, list | tuple):
        # NumPy would turn the numbers in a list with strings into strings.
        X = np.array(X, dtype=object)
    elif not (sparse.issparse(X) or hasattr(type(X), "columns")):
        X = np.asarray(X)
    if not hasattr(X, "shape"):
        raise TypeError(
            f"X is a {type(X).__name__}, which holds no rows yet. Collect it."
        )
    if len(X.shape) != 2:
        raise ValueError(
            f"Expected a 2D array or a data frame, but X has shape {X.shape}. Reshape your "
            "data; for raw text, put a TfidfVectorizer in front of the estimator."
        )
    if getattr(X, "dtype", np.dtype(float)).kind == "c":
        raise ValueError("Complex data not supported.")
    if not X.shape[1]:
        raise ValueError(
            f"Found array with 0 feature(s) (shape={X.shape}) while a minimum of 1 is "
            "required."
        )
    return X


def _sorted_levels(values: NDArray[Any]) -> NDArray[np.object_]:
    """Return the distinct values in order; a missing one comes last."""
    levels = sorted(set(values), key=lambda level: (level is None, level))
    return np.fromiter(levels, object)


def _one_hot_slots(codes: NDArray[np.intp], n_levels: int) -> NDArray[np.intp]:
    """Return the column that marks each code, and last the one for an unseen level.

    Rare and unseen levels share one. If no level was rare there is none, which is -1.
    """
    counts = np.bincount(codes, minlength=n_levels + 1)
    common = np.flatnonzero(counts >= _LEAST_ROWS)
    common = np.sort(common[counts[common].argsort(kind="stable")][1 - _MOST_LEVELS :])
    slots = np.full(
        n_levels + 1, len(common) if counts[common].sum() < len(codes) else -1
    )
    slots[common] = np.arange(len(common))
    return slots


def _is_numeric(X: Any) -> bool:
    return not hasattr(X, "columns") and X.dtype.kind in "biuf"


def _is_text(cells: Matrix) -> bool:
    """Say whether a wide matrix is mostly zeros, and not just for its one-hot codes."""
    filled = np.ravel((cells != 0).sum(axis=0))
    if filled.mean() > _MOSTLY_ZERO * cells.shape[0]:
        return False
    if np.isnan(cells.data if sparse.issparse(cells) else cells).any():
        return False
    ones, is_full = np.ravel((cells == 1).sum(axis=0)), filled > cells.shape[0] / 2
    has_numbers = (ones < filled)[is_full].any()
    has_codes = ones[~is_full].sum() >= 0.95 * filled[~is_full].sum()
    return not (has_numbers and has_codes and len(filled) <= _WIDEST_TABLE)


def _describe(kind: str, value: Any, zone: str | None) -> str:
    if kind == CATEGORIES:
        return (
            "strings" if isinstance(value, str) else "categories that are not strings"
        )
    return f"{kind} with a time zone" if zone else kind


def _date_parts(dates: NDArray[Any]) -> list[NDArray[np.float64]]:
    """Return the days since 1970, and the day of the year, weekday and hour."""
    day = np.timedelta64(1, "D")
    days = (dates - np.datetime64(0, "ms")) / day
    of_year = (dates - dates.astype("datetime64[Y]")) / day
    return [days, np.floor(of_year), (np.floor(days) + 3) % 7, 24 * (days % 1)]
