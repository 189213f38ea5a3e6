"""What is saved: a format number with each estimator and model, and records as dicts."""

from collections.abc import Hashable
from functools import cache
from typing import Any, TypeVar, cast, get_args, get_type_hints

from sklearn.base import BaseEstimator

FORMAT = 2
_KEY = "_sklearn_metro_format"

Record = TypeVar("Record")


class Saveable(BaseEstimator):
    """An estimator whose pickled state says which format it is in.

    A change to what is stored raises ``FORMAT``, and adds a method that migrates from the
    format before it.
    """

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), _KEY: FORMAT}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        saved = state.pop(_KEY)
        if saved > FORMAT:
            raise ValueError(
                f"This {type(self).__name__} was saved in format {saved} by a newer "
                f"sklearn_metro; this one reads formats up to {FORMAT}. Upgrade "
                "sklearn_metro to load it."
            )
        super().__setstate__(state)
        if saved == 1:
            self._migrate_from_format_1()

    def _migrate_from_format_1(self) -> None:
        """Add the parameters and the fitted state that format 2 brought."""


def to_state(record: Any) -> Any:
    """Return named tuples, however nested, as dicts, so that a pickle names no class."""
    if isinstance(record, list):
        return [to_state(each) for each in record]
    if not hasattr(record, "_asdict"):
        return record
    return {name: to_state(value) for name, value in record._asdict().items()}


def from_state(kind: type[Record], state: dict[str, Any]) -> Record:
    """Undo :func:`to_state`. A field that an older format lacks takes its default."""
    inner: dict[str, Any] = {
        name: [from_state(part, each) for each in value]
        if isinstance(value, list)
        else from_state(part, value)
        for name, part in _inner_records(cast(Hashable, kind)).items()
        if (value := state.get(name)) is not None
    }
    return kind(**state | inner)


@cache
def _inner_records(kind: type) -> dict[str, type]:
    return {
        name: option
        for name, hint in get_type_hints(kind).items()
        for option in (hint, *get_args(hint))
        if hasattr(option, "_fields")
    }
