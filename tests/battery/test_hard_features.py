"""Each estimator reads X and the weights through the shared checks.

``tests/inputs`` has every form and fault; here is one of each kind.
"""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from tests.cases import every_table_estimator, outputs, problem
from tests.containers import CONTAINERS, with_zeros_and_duplicates

pytestmark = every_table_estimator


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


@pytest.mark.parametrize("container", ["pandas", "float16", "sparse tensor"])
def test_container_gives_the_result_of_the_plain_array(Estimator, container):
    X, y = problem(Estimator)
    assert_same_as_plain(Estimator, X, y, CONTAINERS[container](X))


@pytest.mark.parametrize(
    ("dtype", "container"), [(bool, np.asarray), (np.uint16, sparse.csr_array)]
)
def test_integers_and_booleans(Estimator, dtype, container):
    X, y = problem(Estimator)
    form = "booleans" if dtype is bool else "integers"
    X = FORMS[form](X)
    assert_same_as_plain(Estimator, X, y, container(X.astype(dtype)), form)


def test_a_read_only_memmap_with_negative_strides(Estimator, tmp_path):
    X, y = problem(Estimator)
    np.save(tmp_path / "X.npy", X[::-1])
    assert_same_as_plain(
        Estimator, X, y, np.load(tmp_path / "X.npy", mmap_mode="r")[::-1]
    )


def test_sparse_input_is_not_tidied_in_place(Estimator):
    X, y = problem(Estimator)
    matrix = with_zeros_and_duplicates(X)
    Estimator(cv=2).fit(matrix, y).predict(matrix)
    assert_array_equal(matrix.data, with_zeros_and_duplicates(X).data)


@pytest.mark.parametrize(
    "container", [np.asarray, pytest.param(sparse.csr_array, marks=pytest.mark.slow)]
)
def test_unscaled_constant_and_duplicated_features(Estimator, container):
    if Estimator.__name__ == "PreferenceRanker":
        pytest.skip("both items need the same columns; see tests/estimators")
    X, y = problem(Estimator)
    messy = np.column_stack(
        [X * [1e7, 1e-6, 1, 1, 1] + 3, X[:, 2], np.full(len(X), 0.1)]
    )
    score = Estimator(cv=2).fit(container(messy), y).score(container(messy), y)
    assert score == pytest.approx(plain(Estimator).score(X, y), abs=0.03)


def test_a_missing_value_is_refused(Estimator):
    X, y = problem(Estimator)
    X[7, 2] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        Estimator().fit(X, y)
    with pytest.raises(ValueError, match="NaN"):
        plain(Estimator).predict(X)


@pytest.mark.parametrize(
    ("column", "cause"), [("Oslo", "OneHotEncoder"), (pd.Timestamp(0), "dates.*odd")]
)
def test_a_column_that_holds_no_numbers_is_named(Estimator, column, cause):
    X, y = problem(Estimator)
    with pytest.raises(ValueError, match=cause):
        Estimator().fit(pd.DataFrame(X).add_prefix("x").assign(odd=column), y)


def test_bad_weights_are_refused(Estimator):
    X, y = problem(Estimator)
    for call in Estimator().fit, plain(Estimator).score:
        with pytest.raises(ValueError, match="negative"):
            call(X, y, sample_weight=np.arange(len(y)) - 1)


def test_small_weights_are_not_taken_for_few_rows(Estimator):
    X, y = problem(Estimator)
    normalised = Estimator(cv=2).fit(X, y, sample_weight=np.full(len(X), 1 / len(X)))
    assert_allclose(outputs(normalised, X), outputs(plain(Estimator), X), atol=1e-6)


def test_unequal_lengths(Estimator):
    X, y = problem(Estimator)
    with pytest.raises(ValueError, match="120 entries for 116 rows"):
        Estimator().fit(X[:116], y[:120])
