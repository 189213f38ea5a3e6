"""The ranking certificate and the margin-capacity profile."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from sklearn_metro.bounds import margin_capacity_profile, ranking_certificate
from sklearn_metro.losses import PolynomialHinge

LOSSES = [
    "logistic",
    "exponential",
    "hinge",
    "linear_core",
    "sigmoid",
    PolynomialHinge(3),
]


@pytest.mark.parametrize(
    ("loss", "expected"),
    [
        ("logistic", [0.451941, 0.617445, 0.900008]),
        ("hinge", [0, 0.666667, 0.909091]),
        ("quadratic", [0, 0.444444, 0.826446]),
        (PolynomialHinge(3), [0, 0.296296, 0.751315]),
        ("exponential", [0.367879] * 3),
    ],
)
def test_worked_profiles(loss, expected):
    assert_allclose(
        margin_capacity_profile([0, 2, 10], 1, loss=loss), expected, atol=1e-6
    )


def test_a_worked_certificate():
    # The terms are (1 + 1 - 1) / (1 + 1) and (1 + 3 + 2) / (1 + 3).
    value = ranking_certificate(
        torch.tensor([1.0, -2.0], requires_grad=True),
        loss="hinge",
        margin=2,
        pair_distance=[0.5, 1.5],
        sample_weight=[3, 1],
    )
    assert value == pytest.approx((3 * 0.5 + 1.5) / 4)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("margin", [0, 1, 50])
def test_the_certificate_bounds_the_error_and_is_tight_for_ties(loss, margin):
    rng = np.random.default_rng(0)
    for scale in (1e-9, 1, 1e3):
        leads, distance, weight = scale * rng.integers(-1, 9, 20), *rng.random((2, 20))
        options = {"margin": margin, "pair_distance": distance, "sample_weight": weight}
        error = np.average(leads <= 0, weights=weight)
        assert ranking_certificate(leads, loss=loss, **options) >= error > 0
    assert ranking_certificate(0 * leads, loss=loss, **options) == pytest.approx(1)


@pytest.mark.parametrize("loss", LOSSES)
def test_the_profile_is_the_least_certificate_within_reach(loss):
    least = min(
        ranking_certificate([lead], loss=loss, margin=2)
        for lead in np.linspace(-1.5, 1.5, 31)
    )
    assert margin_capacity_profile(2, 1.5, loss=loss) == pytest.approx(least)


def test_the_profile_broadcasts():
    assert margin_capacity_profile([[0], [1]], [1, 2, 3]).shape == (2, 3)
    assert isinstance(margin_capacity_profile(1, 1), float)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: ranking_certificate([np.nan]), "NaN"),
        (lambda: ranking_certificate([]), "at least one"),
        (lambda: ranking_certificate([[1, 2]]), "one value for each pair"),
        (lambda: ranking_certificate([1], margin=-1), "0 or more"),
        (lambda: ranking_certificate([1], margin=1, pair_distance=[1, 2]), "2 entries"),
        (lambda: margin_capacity_profile(1, -1), "negative"),
        (lambda: margin_capacity_profile(np.inf, 1), "infinity"),
    ],
)
def test_bad_arguments(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()
