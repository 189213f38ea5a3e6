"""scikit-learn's own checks."""

import traceback

import pytest
from sklearn.dummy import DummyClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.utils import get_tags
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    check_param_validation,
    parametrize_with_checks,
)

from sklearn_metro import METROClassifier, MMOClassifier, PreferenceRanker
from tests.cases import OF_TABLES

# The checks use tiny data and labels such as {1, 2}; saying so is the right response.
pytestmark = pytest.mark.filterwarnings(
    "ignore:Taking the rarer class",
    "ignore:One class has",
    "ignore:Taking .* for a win by the first item",
    "ignore:Can't check dok sparse matrix",
)

# Expected failures: the reason, what the error must say, and the checks.
OF_LABEL_SETS = [
    (
        "it expects one class for each row, but this estimator predicts sets of labels",
        "",
        "classifier_not_supporting_multiclass classifiers_classes classifiers_one_label "
        "classifiers_one_label_sample_weights classifiers_regression_target "
        "classifiers_train",
    ),
    (
        "its label matrix holds 1 and 2, of which neither is known to mean present",
        "Y holds the values [1, 2]",
        "classifier_data_not_an_array estimators_dtypes fit2d_1feature "
        "sample_weights_not_an_array sample_weights_not_overwritten "
        "sample_weights_pandas_series sample_weights_shape",
    ),
]
OF_PAIRS = [
    (
        "its X has an odd number of columns, but a row holds two items side by side",
        "which two items cannot share equally",
        "dict_unchanged dont_overwrite_parameters estimator_sparse_array "
        "estimator_sparse_matrix estimator_sparse_tag estimators_dtypes estimators_nan_inf "
        "estimators_pickle f_contiguous_array_estimator fit2d_predict1d fit_score_takes_y "
        "methods_sample_order_invariance methods_subset_invariance pipeline_consistency "
        "sample_weights_list supervised_y_2d",
    ),
    (
        "y is the position of the winner, so it says nothing of the classes to come",
        "Classifier can't train when only one class is present",
        "classifiers_one_label",
    ),
]
OF_EXPERTS = [
    (
        "its classes are strings, which this expert does not know; it passes without one",
        "'expert 1' answers [1]",
        "classifiers_classes",
    )
]


def checked(Estimator):
    """Return the estimator. An expert says 1, which nearly every check has as a class."""
    if not hasattr(estimator := Estimator(), "experts"):
        return estimator
    expert = FrozenEstimator(DummyClassifier().fit([[0]], [1]))
    return estimator.set_params(experts=[expert], consultation_cost=0.1)


def expected_failures(estimator):
    if isinstance(estimator, PreferenceRanker):
        return OF_PAIRS
    if hasattr(estimator, "experts"):
        return OF_EXPERTS
    return [] if get_tags(estimator).target_tags.single_output else OF_LABEL_SETS


def run(estimator, check):
    """Run a check; one that is expected to fail must fail, and for its reason."""
    for reason, message, names in expected_failures(estimator):
        if check.func.__name__.removeprefix("check_") in names.split():
            with pytest.raises((AssertionError, ValueError)) as failure:
                check(estimator)
            assert message in "".join(traceback.format_exception(failure.value))
            if hasattr(estimator, "experts"):
                check(type(estimator)())
            pytest.xfail(reason)
    check(estimator)


@parametrize_with_checks([METROClassifier(), MMOClassifier()])
def test_common_check(estimator, check):
    run(estimator, check)


@pytest.mark.slow
@parametrize_with_checks(
    [checked(E) for E in OF_TABLES if E not in (METROClassifier, MMOClassifier)]
)
def test_common_check_of_the_others(estimator, check):
    run(estimator, check)


@pytest.mark.parametrize("Estimator", OF_TABLES)
@pytest.mark.parametrize(
    "check", [check_dataframe_column_names_consistency, check_param_validation]
)
def test_check_that_is_not_run_by_default(Estimator, check):
    check(Estimator.__name__, checked(Estimator))
