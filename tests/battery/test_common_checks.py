"""scikit-learn's own checks."""

from functools import wraps

import numpy as np
import pytest
from sklearn.utils import get_tags
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    check_param_validation,
    parametrize_with_checks,
)

from sklearn_metro._inputs import pairs
from sklearn_metro._inputs.weights import count_rows
from sklearn_metro._methods.deferral import experts
from tests.battery.cases import WITH_EXPERTS, every_estimator

# The checks use tiny data and labels such as {1, 2}; saying so is the right response.
pytestmark = pytest.mark.filterwarnings(
    "ignore:Taking the rarer class",
    "ignore:One class has",
    "ignore:Taking .* for a win by the first item",
    "ignore:Can't check dok sparse matrix",
)

ONE_CLASS_A_ROW = [
    "check_classifier_not_supporting_multiclass",
    "check_classifiers_classes",
    "check_classifiers_one_label",
    "check_classifiers_one_label_sample_weights",
    "check_classifiers_regression_target",
    "check_classifiers_train",
]


def reads_label_matrices_only(estimator):
    return not get_tags(estimator).target_tags.single_output


def expected_failures(estimator):
    if type(estimator).__name__ == "PreferenceRanker":
        return {"check_classifiers_one_label": "y is the position of the winner"}
    if not reads_label_matrices_only(estimator):
        return {}
    reason = (
        "it expects one class for each row, but this estimator predicts sets of labels"
    )
    return dict.fromkeys(ONE_CLASS_A_ROW, reason)


def with_zero_one_labels(fit):
    """Let a check that uses the labels {1, 2} get on with what it is checking."""

    @wraps(fit)
    def wrapper(self, X, y, *args, **kwargs):
        values = np.asarray(y)
        if (
            values.dtype.kind in "iuf"
            and values.ndim == 2
            and set(values.flat) == {1, 2}
        ):
            y = values - 1
        return fit(self, X, y, *args, **kwargs)

    return wrapper


@pytest.fixture(autouse=True)
def pairs_of_odd_width(monkeypatch):
    """Repeat the last of an odd number of checked columns, so that two items share them."""
    unstack = pairs._unstack

    def padded(X, item_shape):
        width = X.shape[1]
        return unstack(X[:, [*range(width), -1]] if width % 2 else X, item_shape)

    monkeypatch.setattr(pairs, "_unstack", padded)


@pytest.fixture(autouse=True)
def experts_who_know_any_classes(monkeypatch):
    """Let the experts give the first class, whatever labels and columns a check uses."""

    def answers(expert, X, classes, name):
        return np.zeros(count_rows(X), dtype=int)

    monkeypatch.setattr(experts, "model_answers", answers)
    monkeypatch.setattr(
        experts, "model_opinions", lambda *args: (answers(*args), np.nan)
    )


@parametrize_with_checks(
    [Estimator() for Estimator in WITH_EXPERTS.values()],
    expected_failed_checks=expected_failures,
    xfail_strict=True,
)
def test_common_check(estimator, check, monkeypatch):
    if reads_label_matrices_only(estimator):
        monkeypatch.setattr(
            type(estimator), "fit", with_zero_one_labels(type(estimator).fit)
        )
    check(estimator)


@every_estimator
@pytest.mark.parametrize(
    "check", [check_dataframe_column_names_consistency, check_param_validation]
)
def test_check_that_is_not_run_by_default(Estimator, check):
    check(Estimator.__name__, Estimator())
