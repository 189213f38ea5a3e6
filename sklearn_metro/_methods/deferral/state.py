"""Fitted records as plain dicts, so that a pickle names no private class."""

from collections.abc import Hashable
from functools import cache
from typing import Any, TypeVar, cast, get_args, get_type_hints

Record = TypeVar("Record")


def to_state(record: Any) -> Any:
    """Return a named tuple, and those inside it, as dicts."""
    if not hasattr(record, "_asdict"):
        return record
    return {name: to_state(value) for name, value in record._asdict().items()}


def from_state(kind: type[Record], state: dict[str, Any]) -> Record:
    """Undo :func:`to_state`. A field that an older format lacks takes its default."""
    inner: dict[str, Any] = {
        name: from_state(part, state[name])
        for name, part in _inner_records(cast(Hashable, kind)).items()
        if state.get(name) is not None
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
