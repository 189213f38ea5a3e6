"""Every exported estimator, and a problem that uses all its parts.

An estimator joins the shared tests by being listed in ``sklearn_metro.__all__``.
"""

import io
import pickle
from copy import deepcopy
from functools import partial, update_wrapper

import numpy as np
import pytest
from sklearn.base import BaseEstimator, clone
from sklearn.frozen import FrozenEstimator
from sklearn.utils import get_tags

import sklearn_metro
from sklearn_metro._inputs.features import dense, from_torch
from sklearn_metro._inputs.nested import transform, unwrap
from sklearn_metro.models import MLPModel
from tests.data import imbalanced, multilabel
from tests.preference_data import choices, side_by_side
from tests.tagging_data import tagging


class Insider(BaseEstimator):
    """An expert who sees what no line can, in three columns that tests only shift."""

    def __init__(self, lapses=False):
        self.lapses = lapses

    def fit(self, X, y):
        return self

    def __sklearn_is_fitted__(self):
        return True

    def predict(self, X):
        a, b, c = dense(from_torch(X)).T[2:5].astype(float).round(3)
        answers = (a > b) == (b > c)
        return (answers ^ (self.lapses & (np.abs(a - c) > 1.1))).astype(int)


def with_experts(Estimator):
    """Give a deferral estimator experts, which need nothing but X; leave others alone."""
    if not hasattr(Estimator, "route"):
        return Estimator
    experts = [FrozenEstimator(Insider()), FrozenEstimator(Insider(lapses=True))]
    make = partial(Estimator, experts=experts, consultation_cost=[0.1, 0.02])
    return update_wrapper(make, Estimator, updated=())


ESTIMATORS = [with_experts(getattr(sklearn_metro, n)) for n in sklearn_metro.__all__]
DEFERRING = [E for E in ESTIMATORS if hasattr(E(), "route")]
# The tagger reads no table; tests/estimators/test_tagger.py checks its contracts.
OF_TABLES = [E for E in ESTIMATORS if get_tags(E()).input_tags.two_d_array]

every_estimator = pytest.mark.parametrize("Estimator", ESTIMATORS)
every_table_estimator = pytest.mark.parametrize("Estimator", OF_TABLES)

# Two epochs are enough to run every step, but not to converge.
brief = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
NETWORK = {"estimator": MLPModel(4, max_epochs=2, batch_size=64), "cv": 2}


def every_case(test):
    """Run a test for each ``Estimator``, with the ``params`` of each kind of model."""
    models = pytest.mark.parametrize("params", [{}, NETWORK], ids=["linear", "network"])
    return brief(every_estimator(models(test)))


def problem(Estimator):
    """Return X and y."""
    if hasattr(Estimator(), "route"):
        X, y = imbalanced()
        return X, np.where(np.abs(X[:, 0]) < 0.7, Insider().predict(X), y)
    if Estimator is sklearn_metro.SequenceTagger:
        return tagging(dicts=False)
    if Estimator is sklearn_metro.PreferenceRanker:
        X, y = choices()
        return side_by_side(X), y
    is_multilabel = get_tags(Estimator()).classifier_tags.multi_label
    return multilabel() if is_multilabel else imbalanced()


def fit(Estimator, params, convert=None, **more):
    """Return an estimator that is fitted on its problem, and its X."""
    X, y = problem(Estimator)
    X = convert(X) if convert else X
    return clone(Estimator(**params | more)).fit(X, y), X


_FITTED = {}


def fitted(Estimator, params=None):
    """Return what :func:`fit` does. The fit is done once, and each caller gets a copy."""
    if (key := (Estimator, repr(params or {}))) not in _FITTED:
        _FITTED[key] = fit(Estimator, params or {})
    return deepcopy(_FITTED[key])


def result(Estimator, params, convert=None, **more):
    """Return the outputs of a fit on its own rows."""
    return outputs(*fit(Estimator, params, convert, **more))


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
    if isinstance(last, sklearn_metro.SequenceTagger):
        return np.concatenate(list(last.predict_marginals(X)))
    if hasattr(last, "decision_function"):
        return dense(estimator.decision_function(X))
    return dense(last.predict_marginals(transform(steps, X)))


def named_in_pickle(thing):
    """Return the package and the name of each class and function that a pickle needs."""
    found = set()

    class Recorder(pickle.Unpickler):
        def find_class(self, module, name):
            found.add((module.partition(".")[0], name))
            return super().find_class(module, name)

    Recorder(io.BytesIO(pickle.dumps(thing))).load()
    return found
