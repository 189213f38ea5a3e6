"""The battery's own problem must make a deferral estimator use its experts."""

import numpy as np
import pytest

from tests.cases import DEFERRING, problem


@pytest.mark.parametrize("Estimator", DEFERRING)
def test_the_battery_reaches_the_experts(Estimator):
    X, y = problem(Estimator)
    system = Estimator().fit(X, y)
    assert 0.2 < np.mean(system.route(X) > 0) < 0.95
    assert system.score(X, y) > type(system)().fit(X, y).score(X, y) + 0.05
