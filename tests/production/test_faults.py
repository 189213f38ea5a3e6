"""Failures in the middle of a fit, and predictions from several threads."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.utils.validation import check_is_fitted
from torch import nn

from sklearn_metro.models import TorchModel
from tests.cases import (
    brief,
    every_case,
    every_estimator,
    fitted,
    outputs,
    problem,
)

# These train no classifier that has a loss of its own, and say what they take.
OWN_LOSS = (
    "PreferenceRanker",
    "RobustClassifier",
    "SequenceTagger",
    "SurrogateClassifier",
)


class Failing(nn.Linear):
    """Fails on its fifth step; with no ``failure``, its scores turn into NaN."""

    failure, steps = None, 0

    def forward(self, X):
        self.steps += self.training
        if self.steps > 4 and self.failure:
            raise self.failure
        return super().forward(X) * (torch.nan if self.steps > 4 else 1)


class Interrupted(Failing):
    failure = KeyboardInterrupt


class Broken(LogisticRegression):
    def fit(self, X, y, sample_weight=None):
        raise ZeroDivisionError


class GivesNaN(LogisticRegression):
    def decision_function(self, X):
        return super().decision_function(X) * np.nan


@brief
@every_estimator
@pytest.mark.parametrize(
    ("model", "error", "cause"),
    [
        (TorchModel(Interrupted), KeyboardInterrupt, None),
        (TorchModel(Failing), ValueError, "diverged"),
        (Broken(), ZeroDivisionError, None),
        (GivesNaN(), ValueError, "NaN"),
    ],
    ids=["interrupt", "divergence", "error", "nan"],
)
def test_a_failed_fit_leaves_the_estimator_as_it_was(Estimator, model, error, cause):
    if Estimator.__name__ in OWN_LOSS and isinstance(model, LogisticRegression):
        error, cause = (TypeError, ValueError), "LinearModel"
    X, y = problem(Estimator)
    fresh, used = Estimator(), fitted(Estimator, {})[0]
    expected, random_state = outputs(used, X), torch.get_rng_state()
    for estimator in (fresh, used):
        with pytest.raises(error, match=cause):
            estimator.set_params(estimator=model).fit(X, y)
    with pytest.raises(NotFittedError):
        check_is_fitted(fresh)
    assert_array_equal(outputs(used, X), expected)
    assert torch.equal(torch.get_rng_state(), random_state)


@every_case
def test_nan_scores_never_come_back(Estimator, params):
    estimator, X = fitted(Estimator, params)
    model = estimator.estimators_[0]
    (model.coefs_[0] if params else model.coef_)[:] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        outputs(estimator, X)


@every_case
def test_threads_can_predict_at_once(Estimator, params):
    estimator, X = fitted(Estimator, params)
    batches = [X[start : start + 30] for start in range(24)]
    before = pickle.dumps(estimator)
    expected = [outputs(estimator, batch) for batch in batches]
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda batch: outputs(estimator, batch), batches))
    assert_array_equal(np.concatenate(found), np.concatenate(expected))
    assert pickle.dumps(estimator) == before
