"""The caller's torch state has no effect, and warnings point at the caller."""

import inspect
import multiprocessing
import sys
from contextlib import contextmanager

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal, assert_equal
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_metro import METROClassifier, MMOClassifier, SequenceTagger
from sklearn_metro.models import LinearModel
from tests.cases import every_case, fit, problem
from tests.data import imbalanced


@contextmanager
def unusual_state():
    with torch.autocast("cpu"), torch.device("meta"), torch.no_grad():
        yield
        assert torch.is_autocast_enabled("cpu")
        assert torch.get_default_device().type == "meta"
        assert not torch.is_grad_enabled()


def every_output(Estimator, params):
    """Fit, and call each public method that needs only the arguments of ``fit``."""
    estimator, _ = fit(
        Estimator, {"estimator": LinearModel(alpha=0.01), "cv": 2} | params
    )
    X, y = problem(Estimator)
    given, found = {"X": X, "y": y, "random_state": 0}, {}
    for name in dir(type(estimator)):
        if name.startswith(("_", "fit", "score_items")) or name.endswith("_"):
            continue
        method = getattr(estimator, name, None)
        needed = inspect.signature(method).parameters if method else {}
        if "X" in needed and name != "assign":
            found[name] = method(**{key: given[key] for key in given.keys() & needed})
    assert {"predict", "score"} <= found.keys()
    if Estimator is SequenceTagger:  # It gives a table for each sequence.
        found["predict_marginals"] = list(found["predict_marginals"])
    return found


@every_case
def test_autocast_and_a_default_device_change_nothing(Estimator, params):
    with unusual_state():
        found = every_output(Estimator, params)
    assert_equal(found, every_output(Estimator, params))


def refit_and_predict(classifier, X, Y):
    expected = classifier.predict(X)
    assert_array_equal(classifier.fit(X, Y).predict(X), expected)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="Other systems do not fork safely.")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_worker_fits_and_predicts():
    X = np.random.default_rng(0).normal(size=(5000, 20))
    classifier, Y = MMOClassifier(LinearModel(alpha=0.01), cv=2), X[:, :10] > 1
    torch.set_num_threads(2)
    try:
        child = multiprocessing.get_context("fork").Process(
            target=refit_and_predict, args=(classifier.fit(X, Y), X, Y)
        )
        child.start()
        child.join(60)
        code = child.exitcode
        child.kill()
    finally:
        torch.set_num_threads(1)
    assert code == 0


@pytest.mark.parametrize("is_nested", [False, True])
def test_warnings_point_at_the_users_line(is_nested):
    X, y = imbalanced()
    estimator = METROClassifier(LinearModel(max_iter=1), cv=2)
    if is_nested:
        estimator = GridSearchCV(make_pipeline(StandardScaler(), estimator), {}, cv=2)
    with pytest.warns(UserWarning, match="rarer class|did not converge") as seen:
        estimator.fit(X, np.array(["ok", "fraud"])[y])
    assert len({type(each.message) for each in seen}) == 2
    assert {each.filename for each in seen} == {__file__}
