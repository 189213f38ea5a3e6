"""The level searches, with an exact cost minimiser in place of a model."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from sklearn_metro._methods.level.levels import SEARCHES, Levels
from sklearn_metro.metrics import FBeta

ETA = np.array([0.9, 0.6, 0.35, 0.2, 0.05])


def run(name, start=0.0, max_iter=20, tol=1e-3):
    levels, values = [], []

    def evaluate(batch):
        for (level,) in batch:
            levels.append(level)
            flagged = level / 2 < ETA
            values.append(2 * ETA[flagged].sum() / (ETA.sum() + flagged.sum()))
        return np.array(values[-len(batch) :])[:, None]

    SEARCHES[name](
        evaluate,
        Levels(FBeta(), ETA.mean(keepdims=True)),
        np.array([start]),
        max_iter,
        tol,
    )
    return levels, values


def test_the_fixed_point_follows_the_worked_values():
    assert_allclose(
        run("fixed_point")[1], [0.591549, 0.725490, 0.731707, 0.731707], atol=1e-6
    )


def test_bisection_halves_the_range_down_to_the_tolerance():
    levels, _ = run("bisection")
    assert len(levels) == 10
    assert levels[-1] == pytest.approx(30 / 41, abs=1e-3)


def test_the_grid_surrounds_its_start():
    levels, values = run("grid", start=0.6, max_iter=5)
    assert levels[2] == pytest.approx(0.6)
    assert max(values) == pytest.approx(30 / 41)


@pytest.mark.parametrize("name", SEARCHES)
def test_max_iter_limits_the_fits_and_no_level_makes_an_error_free(name):
    levels, _ = run(name, max_iter=2)
    assert len(levels) <= 2
    assert 0 < min(levels) <= max(levels) < 1
