"""The model of the experts' answers and the look-ahead, against enumeration."""

from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import approx_fprime
from scipy.special import expit

from sklearn_metro._methods.deferral.sequential.answers import Answers, bin_edges
from sklearn_metro._methods.deferral.sequential.belief import Belief
from sklearn_metro._methods.deferral.sequential.lookahead import expected_gains
from sklearn_metro._methods.deferral.sequential.model import (
    DIFFICULTY,
    DIFFICULTY_PRIOR,
    AnswerModel,
    Likelihood,
)
from sklearn_metro._methods.deferral.skills import Cases, Skills

N_EXPERTS = N_CLASSES = 3


def world(seed, n_bins=2, n_rows=1):
    rng = np.random.default_rng(seed)
    coef = rng.normal(size=(N_EXPERTS, 5 + N_CLASSES)) / 2
    coef[:, 4] += 1
    cases = Cases(
        rng.dirichlet([3] * N_CLASSES, n_rows), rng.normal(size=(n_rows, N_EXPERTS))
    )
    bins = rng.dirichlet(np.full(n_bins, 9), (N_EXPERTS, 2, len(DIFFICULTY)))
    model = AnswerModel(
        Skills(coef, np.zeros(4)),
        discrimination=rng.random(N_EXPERTS),
        bin_chances=np.concatenate([bins, np.ones_like(bins[..., :1])], axis=-1),
        conformity=rng.random((N_EXPERTS, n_bins + 1)),
        common_guesses=rng.dirichlet([3] * N_CLASSES, N_CLASSES),
        own_guesses=rng.dirichlet([3] * N_CLASSES, (N_EXPERTS, N_CLASSES)),
    )
    return cases, model


def chances(cases, model, heard):
    """Return the joint chance of each class and of (expert, answer, bin) triples."""
    log_odds = model.skills.log_odds(cases, np.arange(N_CLASSES)[None])[0]
    joint = np.zeros(N_CLASSES)
    for y, g, d in product(range(N_CLASSES), range(N_CLASSES), range(len(DIFFICULTY))):
        chance = cases.probabilities[0, y] * model.common_guesses[y, g]
        chance *= DIFFICULTY_PRIOR[d]
        for j, a, b in heard:
            knows = expit(log_odds[j, y] - model.discrimination[j] * DIFFICULTY[d])
            conforms = model.conformity[j, b]
            guess = conforms * (a == g) + (1 - conforms) * model.own_guesses[j, y, a]
            if_not, if_so = model.bin_chances[j, :, d, b]
            chance *= knows * if_so * (a == y) + (1 - knows) * if_not * guess
        joint[y] += chance
    return joint


def belief_after(cases, model, heard):
    answers = Answers.none((1, N_EXPERTS))
    for j, a, b in heard:
        answers.classes[0, j], answers.bins[0, j] = a, b
    return Belief.of(cases, answers, model)


@pytest.mark.parametrize("heard", [[], [(2, 1, 0)], [(2, 1, -1), (1, 1, 1)]])
def test_belief_and_forecast_follow_the_rule_of_bayes(heard):
    model = world(0)
    belief, joint = belief_after(*model, heard), chances(*model, heard)
    assert_allclose(belief.classes[0], joint / joint.sum())
    forecast = belief.forecast(np.array([0]), np.array([0]))[0]
    assert_allclose(forecast.sum(axis=(1, 2)), belief.classes[0])
    for a, b in product(range(N_CLASSES), range(2)):
        expected = chances(*model, [*heard, (0, a, b)]) / joint.sum()
        assert_allclose(forecast[:, b, a], expected)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("n_steps", "n_bins"), [(1, 2), (2, 2), (2, 5)])
def test_the_best_gain_is_that_of_the_best_plan(seed, n_steps, n_bins):
    model, rng = world(seed, n_bins), np.random.default_rng(seed)
    regret = (1 - np.eye(N_CLASSES)) * (rng.uniform(1, 3, (3, 3)) if seed else 1)
    fees = np.array([0.01, 0.03, 0.08])

    def least_cost(heard, n_steps):
        joint = chances(*model, heard)
        costs = [(joint @ regret).min()]
        for j in set(range(N_EXPERTS) if n_steps else ()) - {j for j, _, _ in heard}:
            outcomes = product([j], range(N_CLASSES), range(n_bins))
            later = sum(least_cost([*heard, each], n_steps - 1) for each in outcomes)
            costs.append(fees[j] * joint.sum() + later)
        return min(costs)

    unasked, looks_ahead = np.ones((1, N_EXPERTS), bool), np.array([n_steps > 1])
    gains = expected_gains(belief_after(*model, []), unasked, fees, regret, looks_ahead)
    best = least_cost([], 0) - least_cost([], n_steps)
    assert best > 0.05
    # With 15 outcomes, only some are followed.
    assert gains.max() == pytest.approx(best, abs=1e-9 if n_bins == 2 else 0.015)


def test_the_likelihood_is_that_of_the_answers_and_has_its_gradient():
    (cases, _), rng = world(0, n_rows=20), np.random.default_rng(0)
    truth, counts = rng.integers(3, size=20), rng.integers(3, size=20).astype(float)
    answers = Answers(rng.integers(-1, 3, (20, 3)), rng.integers(-1, 2, (20, 3)))
    likelihood = Likelihood(cases, truth, answers, counts, 2)
    table = rng.normal(size=(N_EXPERTS, 16 + N_CLASSES)) / 2
    likelihood._mistakes = likelihood._pooled  # The fit gives every expert these.
    model = likelihood.model(table)

    expected = 0
    for i, y in enumerate(truth):
        heard = zip(range(3), *answers.of_rows(i), strict=True)
        joint = chances(cases.of_rows([i]), model, [h for h in heard if h[1] >= 0])
        expected += counts[i] * np.log(joint[y] / cases.probabilities[i, y])
    value, gradient = likelihood(table)
    assert value == pytest.approx(expected)
    slopes = approx_fprime(table.ravel(), lambda t: likelihood(t.reshape(3, -1))[0])
    assert_allclose(gradient.ravel(), slopes, atol=1e-4)


def test_each_rating_of_a_short_scale_has_a_bin_of_its_own():
    ratings = np.repeat([-np.inf, 1, 2, 3, np.nan], [10, 10, 10, 70, 5])[:, None]
    answers = np.zeros(ratings.shape, dtype=int)
    bins = Answers.binned(
        answers, ratings, bin_edges(answers, ratings, np.ones(105))
    ).bins
    assert (np.diff(bins[:100, 0]) > 0).sum() == 3
    assert (bins[100:] == -1).all()
