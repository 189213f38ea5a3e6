"""Column names that show the items' features to be out of order."""

from collections.abc import Sequence
from os.path import commonprefix
from typing import Any


def check_pair_names(names: Sequence[str]) -> None:
    """Refuse a pair's columns if their names show that the two halves do not match."""
    first, second = (_stems(half) for half in _halves(names))
    alternate = _stems(names[0::2]) == _stems(names[1::2])
    if first != second and (alternate or sorted(first) == sorted(second)):
        left, right = (list(half[:5]) for half in _halves(names))
        raise ValueError(
            f"The columns {left} of X would be matched with {right}. Put all the first "
            "item's features before the second's, and both in the same order."
        )


def check_item_names(X: Any, pair_names: Sequence[str]) -> None:
    """Refuse a frame of items that has the features of training in another order."""
    given = [str(name) for name in getattr(X, "columns", ())]
    for half in _halves(pair_names):
        found, expected = _stems(given), _stems(half)
        if found != expected and sorted(found) == sorted(expected):
            raise ValueError(
                f"The columns {given[:10]} of X are not in the order of training, "
                f"{list(half[:10])}."
            )


def _halves(names: Sequence[str]) -> tuple[Sequence[str], Sequence[str]]:
    return names[: len(names) // 2], names[len(names) // 2 :]


def _stems(names: Sequence[str]) -> list[str]:
    """Return the names without a shared start and end, such as "left_" or "_b"."""
    stems = list(names)
    for _ in ("start", "end"):
        shared = len(commonprefix(stems))  # noqa: RUF071 (these are not paths)
        stems = [stem[shared:][::-1] for stem in stems]
    return stems
