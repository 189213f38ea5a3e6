"""Read tags that mark entities, in the BIO or the BIOES scheme."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .._tensors import to_tensor
from .folds import Rows

Flags = NDArray[np.bool_]

_TAG = re.compile(r"O|[BIES](-.+)?")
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
        if other := [c for c in classes if not _TAG.fullmatch(str(c))]:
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
        return np.flatnonzero(inside & ~joined[:-1]), np.flatnonzero(
            inside & ~joined[1:]
        )


def check_scheme(classes: Sequence[Any], tags: Rows, lengths: Rows) -> Scheme:
    """Return the scheme that the tags of some sequences follow, or say why none does."""
    scheme = Scheme.of(classes)
    first, last = scheme.entities(tags, lengths)
    invalid = ~(scheme.may_start[tags[first]] & scheme.may_end[tags[last]])
    if invalid.sum() > _MOST_INVALID * len(first):
        start, stop = first[invalid][0], last[invalid][0] + 1
        raise ValueError(
            f"Entities must be tagged in the BIO or the BIOES scheme, but {invalid.sum()} "
            f"of the {len(first)} in y are not valid in {scheme.name}. The first is "
            f"{[classes[tag] for tag in tags[start:stop]]}, in sequence "
            f"{sequence_of(start, lengths)}. Begin each entity with B-, and in BIOES end "
            "it with E-, or tag its only token with S-."
        )
    if not (scheme.may_start & scheme.may_end).any():
        raise ValueError(
            "The tags of y are in the BIOES scheme, but none is 'O' or begins with 'S', so "
            "some sequences would have no valid chain. Use the BIO scheme."
        )
    return scheme


def sequence_of(tokens: Any, lengths: Rows) -> Rows:
    """Return the sequence in which each of these tokens lies."""
    return lengths.cumsum().searchsorted(tokens, side="right")
