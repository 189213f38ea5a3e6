"""Every exported estimator, and a problem that suits it.

An estimator joins the battery by being listed in ``sklearn_metro.__all__``.
"""

import numpy as np
import pytest
from scipy import sparse
from sklearn.utils import get_tags

import sklearn_metro
from tests.data import imbalanced, multilabel
from tests.preference_data import choices, side_by_side

EXPORTED = [getattr(sklearn_metro, name) for name in sklearn_metro.__all__]
# The tagger reads no table; tests/estimators/test_tagger.py checks its contracts.
ESTIMATORS = [E for E in EXPORTED if get_tags(E()).input_tags.two_d_array]

every_estimator = pytest.mark.parametrize("Estimator", ESTIMATORS)


def problem(Estimator):
    """Return X and y."""
    if Estimator is sklearn_metro.PreferenceRanker:
        X, y = choices()
        return side_by_side(X), y
    is_multilabel = get_tags(Estimator()).classifier_tags.multi_label
    return multilabel() if is_multilabel else imbalanced()


def outputs(estimator, X):
    """Return the finest output that a fitted estimator has, as a dense array."""
    values = getattr(estimator, "decision_function", estimator.predict)(X)
    return values.toarray() if sparse.issparse(values) else np.asarray(values)
