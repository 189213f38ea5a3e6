"""Read tags that mark entities, in the BIO or the BIOES scheme."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .._caller import warn
from .._tensors import to_tensor
from .folds import Rows

Flags = NDArray[np.bool_]

# Corpora have slips, and sequences that were cut within an entity. More than this share
# of invalid entities is another scheme.
_MOST_INVALID = 0.05


class Scheme(NamedTuple):
    """For each tag: its first letter, and the index of its type of entity."""

    letters: NDArray[np.str_]
    types: Rows

    @classmethod
    def of(cls, classes: Sequence[Any]) -> Self:
        """Read the names of the tags, and refuse those of neither scheme."""
        if other := [c for c in classes if not _is_tag(c)]:
            raise ValueError(
                "Entities must be tagged in the BIO or the BIOES scheme, with strings "
                f"such as 'O', 'B-PER' and 'I-PER'; got {other[:5]}. Rename the tags."
            )
        letters = np.array([tag[0] for tag in classes], dtype=str)
        types = np.unique([tag[2:] or "_" for tag in classes], return_inverse=True)[1]
        return cls(letters, types)

    @property
    def name(self) -> str:
        """The name of the scheme."""
        return "BIOES" if self.among("ES").any() else "BIO"

    @property
    def may_start(self) -> Flags:
        """Which tags may stand first, or follow the end of an entity."""
        return self.among("BOS")

    @property
    def may_end(self) -> Flags:
        """Which tags may stand last, or before the start of an entity."""
        return self.among("EOS" if self.name == "BIOES" else "BIO")

    @property
    def may_follow(self) -> Flags:
        """Whether the column's tag may follow the row's."""
        tags = np.arange(len(self.letters))
        return self.joined(tags[:, None], tags) | np.outer(self.may_end, self.may_start)

    @property
    def fits_any_length(self) -> bool:
        """Whether sequences of every length have a valid chain."""
        return bool((self.may_start & self.may_end).any())

    def among(self, letters: str) -> Flags:
        """Say which tags begin with one of these letters."""
        return np.isin(self.letters, list(letters))

    def joined(self, before: Rows, after: Rows) -> Flags:
        """Say whether two tags in a row belong to one entity."""
        is_same = self.types[before] == self.types[after]
        return np.asarray(self.among("BI")[before] & self.among("IE")[after] & is_same)

    def restrict(
        self, scores: Tensor, transitions: Tensor, mask: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return padded scores and transitions that give invalid chains ``-inf``."""
        start, end, follow = (
            to_tensor(flags, device=mask.device)
            for flags in (self.may_start, self.may_end, self.may_follow)
        )
        places = torch.arange(mask.shape[1], device=mask.device)[:, None]
        is_last = places == mask.sum(1)[:, None, None] - 1
        allowed = (start | (places > 0)) & (end | ~is_last)
        return scores.where(allowed, -torch.inf), transitions.where(follow, -torch.inf)

    def entities(self, tags: Rows, lengths: Rows) -> tuple[Rows, Rows]:
        """Return each entity's first and last token, given the tags of all sequences.

        As in the CoNLL evaluation, any tag but "O" that continues no entity begins one.
        """
        joined = np.zeros(len(tags) + 1, dtype=bool)
        joined[1:-1] = self.joined(tags[:-1], tags[1:])
        joined[lengths.cumsum()] = False
        inside = ~self.among("O")[tags]
        is_first, is_last = inside & ~joined[:-1], inside & ~joined[1:]
        return np.flatnonzero(is_first), np.flatnonzero(is_last)

    def is_valid(self, tags: Rows, first: Rows, last: Rows) -> Flags:
        """Say which entities begin and end as the scheme demands."""
        return self.may_start[tags[first]] & self.may_end[tags[last]]


def find_scheme(classes: Sequence[Any], tags: Rows, lengths: Rows) -> Scheme | None:
    """Return the scheme in which all of some sequences are valid, if there is one.

    One exception rules it out, since tags such as "S" and "I" may mean something else.
    """
    if not all(map(_is_tag, classes)):
        return None
    scheme = Scheme.of(classes)
    is_valid = scheme.is_valid(tags, *scheme.entities(tags, lengths))
    return scheme if is_valid.all() and scheme.fits_any_length else None


def check_scheme(classes: Sequence[Any], tags: Rows, lengths: Rows) -> Scheme:
    """Return the scheme of tags that are said to mark entities; warn of a few slips."""
    scheme = Scheme.of(classes)
    first, last = scheme.entities(tags, lengths)
    if (invalid := ~scheme.is_valid(tags, first, last)).any():
        start, stop = first[invalid][0], last[invalid][0] + 1
        fault = (
            f"{invalid.sum()} of the {len(first)} entities in y are not valid in "
            f"{scheme.name}. The first is {[classes[tag] for tag in tags[start:stop]]}, in "
            f"sequence {sequence_of(start, lengths)}. Begin each entity with B-, and in "
            "BIOES end it with E-, or tag its only token with S-."
        )
        if invalid.mean() > _MOST_INVALID:
            raise ValueError(
                f"Entities must be tagged in the BIO or the BIOES scheme, but {fault}"
            )
        warn(f"The tagger predicts only valid chains, but {fault}")
    if not scheme.fits_any_length:
        raise ValueError(
            "The tags of y are in the BIOES scheme, but none is 'O' or begins with 'S', so "
            "some sequences would have no valid chain. Use the BIO scheme."
        )
    return scheme


def sequence_of(tokens: Any, lengths: Rows) -> Rows:
    """Return the sequence in which each of these tokens lies."""
    return np.asarray(lengths.cumsum().searchsorted(tokens, side="right"))


def _is_tag(name: Any) -> bool:
    return bool(re.fullmatch(r"O|[BIES](-.+)?", str(name)))
