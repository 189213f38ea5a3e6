"""Every exported estimator, and a problem that suits it.

An estimator joins the battery by being listed in ``sklearn_metro.__all__``.
"""

from functools import partial, update_wrapper

import numpy as np
import pytest
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator
from sklearn.utils import get_tags

import sklearn_metro
from sklearn_metro._inputs.features import dense, from_torch
from sklearn_metro._inputs.nested import transform, unwrap
from tests.data import imbalanced, multilabel
from tests.preference_data import choices, side_by_side

EXPORTED = [getattr(sklearn_metro, name) for name in sklearn_metro.__all__]
# The tagger reads no table; tests/estimators/test_tagger.py checks its contracts.
ESTIMATORS = [E for E in EXPORTED if get_tags(E()).input_tags.two_d_array]

DEFERRING = [E for E in ESTIMATORS if hasattr(E, "route")]


class Insider(BaseEstimator):
    """An expert who sees what no line can, in three columns that tests only shift."""

    def __init__(self, lapses=False):
        self.lapses = lapses

    def fit(self, X, y):
        return self

    def __sklearn_is_fitted__(self):
        return True

    def predict(self, X):
        a, b, c = np.asarray(dense(from_torch(X)), dtype=float).T[2:5].round(3)
        answers = (a > b) == (b > c)
        return (answers ^ (self.lapses & (np.abs(a - c) > 1.1))).astype(int)


def with_experts(Estimator):
    """Give a deferral estimator experts, which need nothing but X; leave others alone."""
    if Estimator not in DEFERRING:
        return Estimator
    experts = [FrozenEstimator(Insider()), FrozenEstimator(Insider(lapses=True))]
    make = partial(Estimator, experts=experts, consultation_cost=[0.1, 0.02])
    return update_wrapper(make, Estimator, updated=())


WITH_EXPERTS = {E: with_experts(E) for E in ESTIMATORS}
every_estimator = pytest.mark.parametrize("Estimator", WITH_EXPERTS.values())


def problem(Estimator):
    """Return X and y."""
    if hasattr(Estimator(), "route"):
        X, y = imbalanced()
        return X, np.where(np.abs(X[:, 0]) < 0.7, Insider().predict(X), y)
    if Estimator is sklearn_metro.PreferenceRanker:
        X, y = choices()
        return side_by_side(X), y
    is_multilabel = get_tags(Estimator()).classifier_tags.multi_label
    return multilabel() if is_multilabel else imbalanced()


def gains(system, X):
    """Return what a deferral system expects of each expert, before anyone is asked."""
    if isinstance(system, sklearn_metro.TwoStageDeferral):
        return system._open_gains(X, None)
    parts, cases, _, opinions = system._read(X, None, None, live=True)
    return parts.policy.gains(cases, parts.answers(opinions), 0.0)


def outputs(estimator, X):
    """Return the finest output that a fitted estimator has, as a dense array."""
    steps, last = unwrap(estimator)
    if hasattr(last, "route"):
        return gains(last, transform(steps, X))
    values = getattr(estimator, "decision_function", estimator.predict)(X)
    return values.toarray() if sparse.issparse(values) else np.asarray(values)
