"""The features that a router reads: what the classifier's own preprocessing makes of X."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn import config_context
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

from ..._inputs.encoding import Encoding, encode, learn_encoding
from ..._inputs.experts import Codes
from ..._inputs.features import Matrix
from ..._inputs.nested import is_frozen, transform, unwrap
from ..._tensors import row_blocks
from ...models._base import Model

# Features are copied as they are read, so this many are read at a time.
_BLOCK_VALUES = 2**20


class FeatureReader(NamedTuple):
    """Fitted transformers, and how to make finite numbers of their output."""

    steps: list[Any]
    encoding: Encoding

    def __call__(self, X: Any) -> Matrix:
        """Return the features of some rows."""
        return encode(transform(self.steps, X), self.encoding)


NO_READER = FeatureReader([], [])


def in_blocks(read: Callable[[Any, slice], Sequence[Any]], X: Any) -> Sequence[Any]:
    """Return the arrays that ``read`` makes of some rows and their slice, for all of X."""
    if not (isinstance(X, np.ndarray) and X.size > _BLOCK_VALUES):
        return read(X, slice(None))
    blocks = row_blocks(len(X), _BLOCK_VALUES // X[0].size)
    parts = zip(*(read(X[rows], rows) for rows in blocks), strict=True)
    return [np.concatenate(part) for part in parts]


def learn_features(
    classifier: Any, X: Any, truth: Codes, router: Model, *, required: bool
) -> tuple[FeatureReader, Matrix | None]:
    """Return a reader and the features of the training rows, if the router can use any."""
    steps, _ = unwrap(classifier)
    if steps and not is_frozen(classifier):
        # The fitted steps would leak the label of these rows, as a TargetEncoder does
        # in transform but not in fit_transform.
        steps = clone(steps)
        with config_context(enable_metadata_routing=False):
            X = make_pipeline(*steps).fit_transform(X, truth)
    else:
        X = transform(steps, X)

    encoding = learn_encoding(X)
    if encoding is None:
        obstacle = "X is not a table, and estimator is no Pipeline that makes one"
    elif sparse.issparse(X) and not router._input_tags().sparse:
        obstacle = "they are sparse and the router needs dense input"
    else:
        return FeatureReader(steps, encoding), encode(X, encoding)
    if required:
        raise ValueError(
            f"router_input='all' asks for the features, but {obstacle}. Use "
            "router_input='confidence'."
        )
    return NO_READER, None
