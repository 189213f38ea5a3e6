"""Data in blocks of rows, which is held if it is small and made anew if it is not."""

from collections.abc import Callable, Iterator, Sequence
from typing import Generic, TypeVar

Block = TypeVar("Block")


class Blockwise(Generic[Block]):
    """``make(rows)`` for each of the slices: once if ``hold``, or else on every pass."""

    def __init__(
        self, make: Callable[[slice], Block], slices: Sequence[slice], *, hold: bool
    ) -> None:
        self._slices, self._hold = slices, hold
        self._make = make
        if hold:
            held = {rows.start: make(rows) for rows in slices}
            self._make = lambda rows: held[rows.start]

    def __iter__(self) -> Iterator[Block]:
        return map(self._make, self._slices)

    def __getitem__(self, rows: slice) -> Block:
        """Return the block of one of the slices."""
        return self._make(rows)

    def map(self, function: Callable[[Block], Block]) -> "Blockwise[Block]":
        """Return a function of each block."""
        make = self._make
        return Blockwise(
            lambda rows: function(make(rows)), self._slices, hold=self._hold
        )
