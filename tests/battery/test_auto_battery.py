"""The battery again, with ``estimator="auto"``."""

from functools import partial

import pytest
from numpy.testing import assert_allclose
from sklearn.utils.estimator_checks import parametrize_with_checks

from sklearn_metro import METROClassifier, MMOClassifier
from tests.battery import test_common_checks, test_contracts, test_hard_features
from tests.cases import outputs, problem
from tests.containers import CONTAINERS
from tests.production.fake_device import DEVICE, PROFILES, fake_device

pytestmark = [pytest.mark.slow, *[test_common_checks.pytestmark]]

# Between them, these two have all six families.
stacks = pytest.mark.parametrize(
    "Estimator",
    [
        partial(Estimator, estimator="auto", cv=2)
        for Estimator in (METROClassifier, MMOClassifier)
    ],
    ids=["classes", "labels"],
)
RANDOM = (
    "trees and networks draw from the rows, so weights equal repeats on average only"
)


@parametrize_with_checks(
    [METROClassifier("auto", cv=2)],
    expected_failed_checks=lambda estimator: {
        f"check_sample_weight_equivalence_on_{kind}_data": RANDOM
        for kind in ("dense", "sparse")
    },
    xfail_strict=True,
)
def test_common_check(estimator, check):
    check(estimator)


@stacks
@pytest.mark.parametrize(
    "contract",
    [
        test_contracts.test_prediction_depends_on_the_row_alone,
        test_contracts.test_a_model_from_a_gpu_predicts_on_the_cpu,
        test_contracts.test_fit_changes_no_argument_and_no_global_state,
        test_contracts.test_fit_works_where_gradients_are_off,
        test_hard_features.test_sparse_input_is_not_tidied_in_place,
    ],
)
def test_contract(Estimator, contract):
    contract(Estimator)


@stacks
def test_every_container_gives_the_result_of_the_plain_array(Estimator):
    X, y = problem(Estimator)
    expected = outputs(Estimator().fit(X, y), X)
    for name, container in CONTAINERS.items():
        found = outputs(Estimator().fit(container(X), y), container(X))
        assert_allclose(found, expected, atol=1e-6, err_msg=name)


@stacks
@pytest.mark.parametrize("profile", PROFILES)
def test_a_device_decides_nearly_as_the_cpu(Estimator, profile):
    X, y = problem(Estimator)
    with fake_device(profile) as traffic:
        found = Estimator(device=DEVICE).fit(X, y).predict(X)
    assert traffic["bytes sent"] > 0
    assert (found == Estimator().fit(X, y).predict(X)).mean() > 0.93
