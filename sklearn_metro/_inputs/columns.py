"""Name the columns of a table that hold something other than numbers."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from .._compat import safe_indexing

_MOST_NAMED = 10


def check_no_dates(data: Any, name: str) -> None:
    """Refuse dates and durations, which would become numbers in some unknown unit."""
    if hasattr(data, "columns"):
        dtypes = list(getattr(data, "dtypes", ()))
        if not (temporal := set(filter(_is_temporal, set(dtypes)))):
            return
        columns = zip(data.columns, dtypes, strict=True)
        where = _in_columns([column for column, dtype in columns if dtype in temporal])
    elif _is_temporal(getattr(data, "dtype", None)):
        where = ""
    else:
        return
    raise ValueError(
        f"{name} holds dates or durations{where}, but numbers are needed. Convert them "
        f"first, for instance to a number of days.{_advice(name)}"
    )


def _is_temporal(dtype: Any) -> bool:
    if hasattr(dtype, "is_temporal"):  # It is from polars.
        return bool(dtype.is_temporal())
    if (categories := getattr(dtype, "categories", None)) is not None:
        dtype = categories.dtype
    return getattr(dtype, "kind", None) in ("m", "M") or hasattr(dtype, "freq")


@contextmanager
def naming_bad_columns(data: Any, name: str) -> Iterator[None]:
    """If the data cannot be made numbers, say what it holds instead, and where."""
    try:
        yield
    except (TypeError, ValueError) as error:
        found = _not_numbers(data) if hasattr(data, "columns") else {}
        if found:
            what = " and ".join(kind + _in_columns(c) for kind, c in found.items())
        elif "could not convert string" in str(error):
            what = f"text ({error})"
        else:
            raise
        raise ValueError(
            f"{name} holds {what}, but numbers are needed. Encode it first, for "
            f"instance with OneHotEncoder in a ColumnTransformer.{_advice(name)}"
        ) from error


def _not_numbers(frame: Any) -> dict[str, list[Any]]:
    """Return the names of the columns that are not numbers, by what they hold."""
    found: dict[str, list[Any]] = {}
    for position, column in enumerate(frame.columns):
        values = np.asarray(safe_indexing(frame, position, axis=1))
        if values.ndim > 1:
            found.setdefault("lists", []).append(column)
        elif values.dtype.kind not in "biufc":
            odd = next((value for value in values if not _is_number(value)), None)
            if odd is not None:
                kind = (
                    "text" if isinstance(odd, str) else f"{type(odd).__name__} values"
                )
                found.setdefault(kind, []).append(column)
    return found


def _is_number(value: Any) -> bool:
    try:
        return np.asarray(value, dtype=np.float64).ndim == 0
    except (TypeError, ValueError):
        return False


def _advice(name: str) -> str:
    return " Where estimator='auto' is offered, it reads such a table." * (name == "X")


def _in_columns(columns: list[Any]) -> str:
    return f" in the columns {columns[:_MOST_NAMED]}"
