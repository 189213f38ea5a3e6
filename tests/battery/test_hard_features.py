"""Forms of X and of the weights that break other libraries."""

from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from tests.battery.cases import every_estimator, outputs, problem

pytestmark = every_estimator


def with_long_indices(X):
    matrix = sparse.csr_array(X)
    matrix.indices, matrix.indptr = (
        a.astype("i8") for a in (matrix.indices, matrix.indptr)
    )
    return matrix


def with_zeros_and_duplicates(X):
    """Store every value, zero or not, as two halves in falling column order."""
    n, d = X.shape
    columns = np.tile(np.arange(d)[::-1].repeat(2), n)
    halves = X[:, ::-1].ravel().repeat(2) / 2
    return sparse.csr_matrix((halves, columns, np.arange(n + 1) * 2 * d), X.shape)


CONTAINERS = {
    "pandas": lambda X: pd.DataFrame(X).add_prefix("x"),
    "nullable": lambda X: pd.DataFrame(X).astype("Float64"),
    "polars": pl.DataFrame,
    "list": np.ndarray.tolist,
    "float16": lambda X: X.astype(np.float16),
    "float32": lambda X: X.astype(np.float32),
    "big-endian": lambda X: X.astype(">f8"),
    "object": lambda X: X.astype(object),
    "fortran": np.asfortranarray,
    "negative strides": lambda X: X[::-1, ::-1].copy()[::-1, ::-1],
    "tensor": lambda X: torch.tensor(X, requires_grad=True),
    "bfloat16": lambda X: torch.tensor(X, dtype=torch.bfloat16),
    "sparse tensor": lambda X: torch.tensor(X).to_sparse(),
    "csr_array": sparse.csr_array,
    "csc": sparse.csc_matrix,
    "coo": sparse.coo_array,
    "int64 indices": with_long_indices,
    "stored zeros and duplicates": with_zeros_and_duplicates,
}


FORMS = {
    "floats": lambda X: X,
    "integers": lambda X: (10 * X + 50).clip(0).round(),
    "booleans": lambda X: (X > 0).astype(float),
}


@cache
def plain(Estimator, form="floats"):
    """Return an estimator that was fitted on a plain array; tests must not change it."""
    X, y = problem(Estimator)
    return Estimator(cv=2).fit(FORMS[form](X), y)


def assert_same_as_plain(Estimator, X, y, other, form="floats"):
    expected, actual = plain(Estimator, form), Estimator(cv=2).fit(other, y)
    assert_allclose(outputs(actual, other), outputs(expected, X), atol=1e-4)
    assert_array_equal(actual.predict(other), expected.predict(X))


@pytest.mark.parametrize("container", CONTAINERS)
def test_container_gives_the_result_of_the_plain_array(Estimator, container):
    X, y = problem(Estimator)
    assert_same_as_plain(Estimator, X, y, CONTAINERS[container](X))


@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint16, np.int64])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_integers_and_booleans(Estimator, dtype, container):
    X, y = problem(Estimator)
    form = "booleans" if dtype is bool else "integers"
    X = FORMS[form](X)
    assert_same_as_plain(Estimator, X, y, container(X.astype(dtype)), form)


def test_read_only_memmap(Estimator, tmp_path):
    X, y = problem(Estimator)
    np.save(tmp_path / "X.npy", X)
    assert_same_as_plain(Estimator, X, y, np.load(tmp_path / "X.npy", mmap_mode="r"))


def test_sparse_input_is_not_tidied_in_place(Estimator):
    X, y = problem(Estimator)
    matrix = with_zeros_and_duplicates(X)
    Estimator().fit(matrix, y).predict(matrix)
    assert_array_equal(matrix.data, with_zeros_and_duplicates(X).data)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_unscaled_constant_and_duplicated_features(Estimator, container):
    if Estimator.__name__ == "PreferenceRanker":
        pytest.skip("both items need the same columns; see tests/estimators")
    X, y = problem(Estimator)
    messy = np.column_stack(
        [X * [1e7, 1e-6, 1, 1, 1] + 3, X[:, 2], np.full(len(X), 0.1)]
    )
    score = Estimator().fit(container(messy), y).score(container(messy), y)
    assert score == pytest.approx(Estimator().fit(X, y).score(X, y), abs=0.03)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    ("value", "cause"), [(np.nan, "NaN"), (-np.inf, "infinity"), (1e39, "too large")]
)
def test_values_that_are_not_finite(Estimator, container, value, cause):
    X, y = problem(Estimator)
    X[7, 2] = value
    with pytest.raises(ValueError, match=cause):
        Estimator().fit(container(X), y)
    with pytest.raises(ValueError, match=cause):
        plain(Estimator).predict(container(X))


def test_text_features_name_the_cure(Estimator):
    X, y = problem(Estimator)
    with pytest.raises(ValueError, match="OneHotEncoder"):
        Estimator().fit(pd.DataFrame(X).add_prefix("x").assign(city="Oslo"), y)


@pytest.mark.parametrize(
    ("weight", "cause"),
    [
        (np.r_[-1, np.ones(115)], "negative"),
        (np.zeros(116), "all zero"),
        (np.r_[np.nan, np.ones(115)], "NaN"),
        (np.ones(120), "120 entries for 116 rows"),
        (np.ones((116, 2)), "one dimension"),
        (["heavy"] * 116, "numbers"),
    ],
)
def test_bad_weights(Estimator, weight, cause):
    X, y = (part[:116] for part in problem(Estimator))
    with pytest.raises(ValueError, match=cause):
        Estimator().fit(X, y, sample_weight=weight)
    with pytest.raises(ValueError, match=cause):
        plain(Estimator).score(X, y, sample_weight=weight)


def test_small_weights_are_not_taken_for_few_rows(Estimator):
    X, y = problem(Estimator)
    normalised = Estimator().fit(X, y, sample_weight=np.full(len(X), 1 / len(X)))
    assert_allclose(
        outputs(normalised, X), outputs(Estimator().fit(X, y), X), atol=1e-6
    )


def test_unequal_lengths(Estimator):
    X, y = problem(Estimator)
    with pytest.raises(ValueError, match="120 entries for 116 rows"):
        Estimator().fit(X[:116], y[:120])
