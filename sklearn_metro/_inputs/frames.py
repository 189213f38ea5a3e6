"""Read a raw table column by column, as numbers, categories, dates and durations.

A column's own type says what it is. Text is never parsed.
"""

import datetime
from collections.abc import Iterator, Mapping
from decimal import Decimal
from numbers import Real
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import NDArray

from .experts import is_missing

NUMBERS, CATEGORIES, NOTHING = "numbers", "categories", "nothing"
DATES, DURATIONS = "dates", "durations"


class Column(NamedTuple):
    """Floats with NaN, objects with None, or dates with NaT where a value is missing.

    Dates are those on the clock of their time ``zone``, if they have one. Durations are
    numbers of days.
    """

    name: Any
    kind: str
    values: NDArray[Any]
    zone: str | None = None


def read_columns(X: Any, zones: Mapping[int, str] | None = None) -> Iterator[Column]:
    """Yield the columns of a data frame, or of a two-dimensional array.

    ``zones`` has, by position, the time zones to which dates that have one are converted.
    """
    if isinstance(X, np.ndarray):
        for position, values in enumerate(X.T):
            yield _of_array(position, values)
        return
    for position, series in enumerate(
        nw.from_native(X, eager_only=True).iter_columns()
    ):
        name, dtype = series.name, series.dtype
        if dtype in (nw.String, nw.Categorical, nw.Enum):
            values = np.array(series.to_list(), dtype=object)
            values[series.is_null().to_numpy()] = None
            is_text = {isinstance(v, str) for v in values if v is not None}
            # Of pandas' objects only the first few have been looked at.
            yield (
                _of_array(name, values)
                if len(is_text) > 1
                else Column(name, CATEGORIES, values)
            )
        elif dtype == nw.Duration:
            yield _of_array(name, series.to_numpy())
        elif dtype.is_numeric() or dtype == nw.Boolean:
            yield _of_array(name, series.cast(nw.Float64).to_numpy())
        elif isinstance(dtype, nw.Datetime):
            zone = dtype.time_zone and (zones or {}).get(position, dtype.time_zone)
            local = (
                series.dt.convert_time_zone(zone)
                if zone and zone != dtype.time_zone
                else series
            )
            column = _of_array(name, local.dt.replace_time_zone(None).to_numpy())
            yield column._replace(zone=zone)
        else:
            yield _of_array(name, np.fromiter(series.to_list(), object, len(series)))


def _of_array(name: Any, values: NDArray[Any]) -> Column:
    kind = values.dtype.kind
    if kind == "M":
        return Column(name, DATES, values.astype("datetime64[ms]"))
    if kind == "m":
        return Column(name, DURATIONS, values / np.timedelta64(1, "D"))
    if kind in "biuf":
        return Column(name, NUMBERS, values.astype(np.float64))
    values = values.astype(object)
    values[[not isinstance(v, np.ndarray) and is_missing(v) for v in values]] = None
    types = set(map(type, values)) - {type(None)}
    if not types:
        return Column(name, NOTHING, values)
    if all(issubclass(each, str) for each in types):
        return Column(name, CATEGORIES, values)
    if all(issubclass(each, Real | Decimal | np.bool_) for each in types):
        return Column(name, NUMBERS, values.astype(np.float64))
    if all(issubclass(each, datetime.date) for each in types):
        if any(getattr(v, "tzinfo", None) for v in values):
            raise TypeError(
                f"The column {name!r} of X holds dates with time zones as objects. Give it "
                "a type of dates with one zone, as pandas.to_datetime(..., utc=True) does."
            )
        return Column(name, DATES, values.astype("datetime64[ms]"))
    if all(issubclass(each, datetime.timedelta) for each in types):
        return _of_array(name, values.astype("timedelta64[ms]"))
    found = " and ".join(sorted(each.__name__ for each in types))
    raise TypeError(
        f"The column {name!r} of X holds {found} values, but the argument must be all "
        "strings, all numbers or all dates. Convert the column, or drop it."
    )
