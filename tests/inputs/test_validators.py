"""The checks of X, of a label matrix and of the weights, which all estimators share.

``tests/battery`` sends a few of these forms and faults through every estimator.
"""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.base import BaseEstimator

from sklearn_metro._inputs.features import check_numeric_features, dense
from sklearn_metro._inputs.multilabel import check_label_matrix
from sklearn_metro._inputs.weights import check_sample_weight
from tests.containers import CONTAINERS, with_zeros_and_duplicates
from tests.data import multilabel

X, Y = multilabel()


def checked(rows):
    return check_numeric_features(BaseEstimator(), rows, reset=True)


@pytest.mark.parametrize("container", CONTAINERS)
def test_every_container_becomes_an_array_or_a_canonical_csr_matrix(container):
    found = checked(CONTAINERS[container](X))
    assert_array_equal(dense(found), X)
    assert found.dtype.isnative
    if sparse.issparse(found):
        assert (found.format, found.nnz) == ("csr", np.count_nonzero(X))
        assert found.has_canonical_format
    else:
        assert type(found) is np.ndarray


@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint16, np.int64])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_a_small_type_is_kept_so_that_x_is_not_copied(container, dtype):
    given = container(np.abs(4 * X).astype(dtype))
    assert checked(given) is given


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array, pd.DataFrame])
@pytest.mark.parametrize(
    ("value", "cause"), [(np.nan, "NaN"), (-np.inf, "infinity"), (1e39, "too large")]
)
def test_values_that_are_not_finite(container, value, cause):
    spoiled, owner = X.copy(), BaseEstimator()
    spoiled[7, 2] = value
    check_numeric_features(owner, container(X), reset=True)
    for reset in False, True:
        with pytest.raises(ValueError, match=cause):
            check_numeric_features(owner, container(spoiled), reset=reset)


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize(
    ("values", "cause"),
    [
        (["Oslo"] * 240, "text.*odd.*OneHotEncoder"),
        (np.arange(240).astype("datetime64[ms]"), "dates.*odd"),
    ],
)
def test_a_column_that_holds_no_numbers_is_named(library, values, cause):
    with pytest.raises(ValueError, match=cause):
        checked(library({"x": X[:, 0], "odd": values}))


@pytest.mark.parametrize(
    "labels",
    [
        2 * Y - 1,
        Y == 1,
        Y.astype(float),
        Y.tolist(),
        torch.tensor(Y),
        pd.DataFrame(Y == 1).astype("boolean"),
        pl.DataFrame(Y),
        sparse.csc_matrix(Y.astype(np.int8)),
        sparse.csr_array(2 * Y - 1),
        with_zeros_and_duplicates(Y),
    ],
)
def test_every_form_of_a_label_matrix(labels):
    found = check_label_matrix(labels)
    assert found.sparse == sparse.issparse(labels)
    assert (found.matrix.dtype, found.matrix.nnz) == (bool, Y.sum())
    assert_array_equal(found.matrix.toarray(), Y)


@pytest.mark.parametrize("fill", [0, 1])
def test_a_sparse_frame_as_labels(fill):
    pytest.importorskip("scipy", "1.14.1", reason="pandas needs it for sparse frames")
    frame = pd.DataFrame(Y).astype(pd.SparseDtype(int, fill))
    assert_array_equal(check_label_matrix(frame).matrix.toarray(), Y)


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        ([[0], [1, 2]] * 120, "MultiLabelBinarizer"),
        ([["a", "b"]] * 240, "MultiLabelBinarizer"),
        (Y + 1, r"values \[1, 2\]"),
        (Y - np.roll(Y, 1), r"values \[-1, 0, 1\]"),
        (sparse.csr_array(-Y), "values"),
        (Y / 2, "values"),
        (np.where(Y, np.nan, 0), "NaN"),
        (Y[:, 0], "not a label matrix"),
    ],
)
def test_bad_labels(labels, cause):
    with pytest.raises(ValueError, match=cause):
        check_label_matrix(labels)


@pytest.mark.parametrize(
    ("weight", "cause"),
    [
        ([-1, 1, 1], "negative"),
        ([0, 0, 0], "all zero"),
        ([np.nan, 1, 1], "NaN"),
        (np.ones(4), "4 entries for 3 rows"),
        (np.ones((3, 2)), "one dimension"),
        (["heavy"] * 3, "numbers"),
    ],
)
def test_bad_weights(weight, cause):
    with pytest.raises(ValueError, match=cause):
        check_sample_weight(weight, 3)
