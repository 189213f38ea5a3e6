"""Check sequences of tokens and of tags, and cut them into batches."""

from collections.abc import Iterable, Mapping, Sequence, Set, Sized
from hashlib import blake2b
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils.validation import validate_data
from torch import Tensor

from .._tensors import to_tensor
from .columns import check_no_dates, naming_bad_columns
from .features import Matrix, from_torch
from .folds import Rows
from .labels import check_labels
from .weights import check_length, count_rows


class Layout(NamedTuple):
    """Some sequences, and where their tokens lie among all tokens, and once padded."""

    rows: Rows
    tokens: Rows
    slots: Tensor
    mask: Tensor

    def pad(self, values: Tensor) -> Tensor:
        """Turn a row for each token into shape (n_sequences, length, ...), with zeros."""
        padded = values.new_zeros((self.mask.numel(), *values.shape[1:]))
        padded.index_copy_(0, self.slots, values)
        return padded.view(*self.mask.shape, *values.shape[1:])


class Sequences(NamedTuple):
    """The rows of all tokens, one sequence after another."""

    X: Matrix
    starts: Rows

    @classmethod
    def of(cls, X: Matrix, lengths: Rows) -> "Sequences":
        """Return the sequences of these lengths."""
        return cls(X, np.append(0, lengths.cumsum()))

    @property
    def lengths(self) -> Rows:
        """The number of tokens in each sequence."""
        return np.diff(self.starts)

    def layout(self, rows: Rows, device: torch.device) -> Layout:
        """Return the layout of some sequences."""
        first, stop = self.starts[rows, None], self.starts[rows + 1, None]
        tokens = first + np.arange((stop - first).max())
        mask = tokens < stop
        slots = to_tensor(np.flatnonzero(mask), device=device)
        return Layout(rows, tokens[mask], slots, to_tensor(mask, device=device))

    def batches(self, rows: Rows, size: int) -> list[Rows]:
        """Group sequences of like length, up to ``size`` tokens with the padding.

        A longer sequence makes a batch by itself. Empty ones are left out.
        """
        lengths = self.lengths
        rows = rows[np.argsort(-lengths[rows], kind="stable")]
        rows, batches = rows[lengths[rows] > 0], []
        while len(rows):
            count = max(size // lengths[rows[0]], 1)
            count = np.count_nonzero(2 * lengths[rows[:count]] >= lengths[rows[0]])
            batches.append(rows[:count])
            rows = rows[count:]
        return batches


class Corpus(NamedTuple):
    """Sequences with the index of each token's tag, and a weight for each sequence."""

    sequences: Sequences
    tags: Rows
    n_tags: int
    weight: NDArray[np.float64]

    @property
    def token_weight(self) -> NDArray[np.float64]:
        """Each token's weight, which is that of its sequence."""
        return self.weight.repeat(self.sequences.lengths)

    def only(self, rows: Rows) -> "Corpus":
        """Return the corpus in which only these sequences have weight."""
        times = np.bincount(rows, minlength=len(self.weight))
        return self._replace(weight=self.weight * times)

    def merge_repeats(self) -> "Corpus":
        """Give the first of equal sequences the weight of them all.

        Stochastic training then takes the same steps for a weight as for repeats.
        """
        X, starts = self.sequences
        first: dict[bytes, int] = {}
        weight = np.zeros_like(self.weight)
        for i in np.flatnonzero(self.weight).tolist():
            start, stop = starts[i : i + 2]
            digest = blake2b(self.tags[start:stop].tobytes())
            if sparse.issparse(X):
                ends = X.indptr[start : stop + 1]
                stored = slice(ends[0], ends[-1])
                parts = [ends - ends[0], X.indices[stored], X.data[stored]]
            else:
                parts = [X[start:stop]]
            for part in parts:
                digest.update(part.tobytes())
            weight[first.setdefault(digest.digest(), i)] += self.weight[i]
        return self._replace(weight=weight)


def check_sequences(data: Any, name: str) -> tuple[list[Any], Rows]:
    """Return X or y as a list of sequences, and their lengths."""
    if data is None:
        raise ValueError(f"This requires {name} to be passed, but {name} is None.")
    data = from_torch(data, name)
    is_table = hasattr(data, "columns") or sparse.issparse(data)
    if is_table or not isinstance(data, Iterable) or isinstance(data, str | Mapping):
        raise TypeError(
            f"{name} must be a list of sequences; got {type(data).__name__}."
        )
    sequences = [from_torch(sequence, name) for sequence in data]
    for i, sequence in enumerate(sequences):
        if not isinstance(sequence, Sized) or isinstance(
            sequence, str | bytes | Mapping
        ):
            raise TypeError(
                f"{name} must be a list of sequences, each with an entry for each token, "
                f"but {name}[{i}] is of type {type(sequence).__name__}. For a single "
                f"sequence, pass [{name}]."
            )
    return sequences, np.array([count_rows(s) for s in sequences], dtype=np.intp)


def check_tags(y: Any, lengths: Rows) -> NDArray[Any]:
    """Return the tags of all tokens, one sequence after another."""
    sequences, counts = check_sequences(y, "y")
    check_length("y", len(counts), len(lengths))
    for i, tags in enumerate(sequences):
        # A frame would yield the names of its columns, and a set has no order.
        if hasattr(tags, "columns") or sparse.issparse(tags) or isinstance(tags, Set):
            raise TypeError(
                f"y[{i}] is of type {type(tags).__name__}. The tags of a sequence must "
                "be a list, a vector or a Series, with one tag for each token."
            )
    for i in np.flatnonzero(counts != lengths)[:1]:
        raise ValueError(
            f"Sequence {i} has {lengths[i]} tokens in X but {counts[i]} tags in y."
        )
    return check_labels([tag for sequence in sequences for tag in sequence])


def encode_tags(tags: NDArray[Any], classes: list[Any]) -> Rows:
    """Return the index of each tag among the classes."""
    index = {tag: i for i, tag in enumerate(classes)}
    return np.array([index[tag] for tag in tags.tolist()], dtype=np.intp)


def stack_tokens(owner: BaseEstimator, sequences: Sequence[Any], *, reset: bool) -> Any:
    """Return the rows of arrays, frames or sparse matrices as one, its values unchecked.

    The features' number and names are stored on ``owner`` if ``reset``, and compared.
    """
    parts: list[Any] = []
    for i, sequence in enumerate(sequences):
        if not count_rows(sequence):
            continue
        try:
            part = sequence if sparse.issparse(sequence) else np.asarray(sequence)
            if hasattr(sequence, "columns"):
                check_no_dates(sequence, "it")
                if part.dtype == object:
                    with naming_bad_columns(sequence, "it"):
                        part = part.astype(np.float64)
            if part.ndim < 2:
                raise ValueError(
                    "it must have a row of features for each token. X is a list of such "
                    "matrices, or of lists of feature dicts."
                )
            if not parts or hasattr(sequence, "columns"):
                first = reset and not parts
                validate_data(owner, sequence, reset=first, skip_check_array=True)
            if parts and part.shape[1:] != parts[0].shape[1:]:
                raise ValueError(
                    f"its tokens have shape {part.shape[1:]}, but those before have "
                    f"{parts[0].shape[1:]}."
                )
        except ValueError as error:
            raise ValueError(f"Sequence {i} of X: {error}") from error
        parts.append(part)
    if any(map(sparse.issparse, parts)):
        return sparse.vstack([sparse.csr_array(part) for part in parts], format="csr")
    return np.concatenate(parts)
