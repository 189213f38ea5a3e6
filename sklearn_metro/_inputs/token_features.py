"""Turn tokens' feature dicts into a sparse matrix, with the meaning that CRFsuite gives."""

from array import array
from collections.abc import Iterator, Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
from scipy import sparse

from .features import Matrix, from_torch

_COLLECTIONS = list, tuple, set, frozenset
_NUMBERS = int, float, np.bool_, Real


def holds_named_features(sequence: Any) -> bool:
    """Say whether the tokens of a sequence, not empty, are dicts or lists of names."""
    if len(getattr(sequence, "shape", ())) > 1:
        return False
    for token in from_torch(sequence):
        if not isinstance(token, _COLLECTIONS):
            return isinstance(token, Mapping | str | bytes)
        if token:
            return isinstance(next(iter(token)), str | bytes)
    return True


def vectorize(
    sequences: Sequence[Any], vocabulary: dict[str, int], *, grow: bool
) -> Matrix:
    """Return a row for each token. New names get a column if ``grow``, else are dropped."""
    columns, values, starts = array("q"), array("d"), array("q", [0])
    for i, sequence in enumerate(sequences):
        for t, token in enumerate(sequence):
            try:
                for name, value in _named_values(token, ""):
                    column = vocabulary.get(name)
                    if column is None:
                        if not grow:
                            continue
                        column = vocabulary[name] = len(vocabulary)
                    columns.append(column)
                    values.append(value)
            except (TypeError, ValueError) as error:
                kind = TypeError if isinstance(error, TypeError) else ValueError
                raise kind(f"Token {t} of sequence {i}: {error}") from None
            starts.append(len(columns))
    if not vocabulary:
        raise ValueError("No token of X has any feature.")
    parts = np.asarray(values), np.asarray(columns), np.asarray(starts)
    return sparse.csr_array(parts, shape=(len(starts) - 1, len(vocabulary)))


def _named_values(token: Any, prefix: str) -> Iterator[tuple[str, float]]:
    if isinstance(token, _COLLECTIONS):
        names = [prefix + _text(name) for name in token]
        # The order of a set changes from one process to the next.
        yield from ((name, 1.0) for name in sorted(names))
        return
    if not isinstance(token, dict | Mapping):
        raise TypeError(
            f"{token!r:.40} is not a dict of features, such as {{'word': 'the'}}, or a "
            "list of their names."
        )
    for key, value in token.items():
        name = prefix + (key if isinstance(key, str) else _text(key))
        if isinstance(value, str):
            yield f"{name}:{value}", 1.0
        elif isinstance(value, _NUMBERS):
            if not abs(number := float(value)) < np.inf:
                raise ValueError(
                    f"the feature {name!r} is NaN or infinity. Leave it out."
                )
            if number:
                yield name, number
        elif isinstance(value, bytes):
            yield f"{name}:{_text(value)}", 1.0
        elif isinstance(value, (Mapping, *_COLLECTIONS)):
            yield from _named_values(value, f"{name}:")
        else:
            raise TypeError(
                f"the feature {name!r} is of type {type(value).__name__}; it must be a "
                "string, a number, a boolean, a dict or a list of strings."
            )


def _text(name: Any) -> str:
    if isinstance(name, bytes):
        return name.decode(errors="backslashreplace")
    if not isinstance(name, str):
        raise TypeError(
            f"the name of a feature, or an item of a list, must be a string; got "
            f"{name!r:.40}. Put numbers in a dict, each under a name of its own."
        )
    return name
