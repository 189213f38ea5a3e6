"""Every estimator with each kind of model, on a problem that uses all its parts."""

import numpy as np
import pytest
from sklearn.base import clone

from sklearn_metro import SequenceTagger
from sklearn_metro.models import MLPModel
from tests.battery import cases
from tests.battery.cases import outputs
from tests.deferral_data import specialists
from tests.tagging_data import tagging

every_estimator = pytest.mark.parametrize("Estimator", cases.EXPORTED)

# Two epochs are enough to run every step, but not to converge.
brief = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
NETWORK = {"estimator": MLPModel(4, max_epochs=2, batch_size=64), "cv": 2}


def every_case(test):
    """Run a test for each ``Estimator``, with the ``params`` of each kind of model."""
    models = pytest.mark.parametrize("params", [{}, NETWORK], ids=["linear", "network"])
    return brief(every_estimator(models(test)))


def problem(Estimator):
    """Return X, y and the further arguments of ``fit``."""
    if Estimator in cases.DEFERRING:
        X, y, answers = specialists(240)
        return X, y, {"expert_predictions": answers}
    if Estimator is SequenceTagger:
        return *tagging(dicts=False), {}
    return *cases.problem(Estimator), {}


def fit(Estimator, params, convert=None, **more):
    """Return a fitted estimator, and its X."""
    X, y, extra = problem(Estimator)
    X = convert(X) if convert else X
    return clone(Estimator(**params | more)).fit(X, y, **extra), X


def result(Estimator, params, convert=None, **more):
    """Return the finest output of a fit on its own rows."""
    estimator, X = fit(Estimator, params, convert, **more)
    return finest(estimator, X)


def finest(estimator, X):
    """Return real-valued output, where the estimator has any."""
    if isinstance(estimator, SequenceTagger):
        return np.searchsorted(estimator.classes_, np.concatenate(estimator.predict(X)))
    if hasattr(estimator, "predict_marginals"):
        return estimator.predict_marginals(X)
    return outputs(estimator, X)
