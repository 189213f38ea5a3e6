"""What users of scikit-learn try first either works, or says what to do."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.exceptions import NotFittedError

from sklearn_metro import METROClassifier, MMOClassifier, SurrogateClassifier
from sklearn_metro.losses import CompSumLoss, CostSensitiveLoss
from sklearn_metro.metrics import CostMatrix
from sklearn_metro.models import MLPModel
from tests.cases import brief, every_estimator, fitted, result

X, Y = np.eye(6), np.eye(6, 2, dtype=int)


@brief
@every_estimator
def test_no_cv_is_the_default_one(Estimator):
    model = {"estimator": MLPModel(2, max_epochs=1, batch_size=256)}
    assert_array_equal(result(Estimator, model, cv=None), result(Estimator, model))


@every_estimator
def test_the_one_fitted_model_is_at_hand(Estimator):
    with pytest.raises(NotFittedError):
        _ = Estimator().estimator_
    estimator, _ = fitted(Estimator)
    assert [estimator.estimator_] == estimator.estimators_


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: METROClassifier().coef_, "not fitted"),
        (lambda: METROClassifier().fit(X, Y), "use MMOClassifier"),
        (lambda: MMOClassifier(metric="f1_macro").fit(X, Y), "average='macro'"),
        (lambda: METROClassifier().set_params(metric__beta=2), r"FBeta\(beta=2\)"),
        (lambda: SurrogateClassifier().set_params(loss__tau=2), "Set loss itself"),
        (lambda: SurrogateClassifier(loss=lambda m: m).fit(X, Y[:, 0]), "MarginLoss"),
        (lambda: CostSensitiveLoss(costs=CostMatrix(1 - np.eye(2))), "four finite"),
        (lambda: CompSumLoss(q=0.2), "q would be ignored"),
    ],
)
def test_a_slip_is_explained(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
