"""The model of the experts' answers and the look-ahead, against enumeration."""

from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import approx_fprime
from scipy.special import expit

from sklearn_metro._methods.deferral.sequential.belief import Belief
from sklearn_metro._methods.deferral.sequential.confidences import bin_edges, with_bins
from sklearn_metro._methods.deferral.sequential.lookahead import expected_gains
from sklearn_metro._methods.deferral.sequential.lures import LureLikelihood, Lures
from sklearn_metro._methods.deferral.skills import (
    EASE_PRIOR,
    Answers,
    Cases,
    SkillLikelihood,
    Skills,
)

N_EXPERTS = N_CLASSES = 3


def wrong_answers(rng, *shape):
    odds = rng.random((*shape, N_CLASSES, N_CLASSES)) * (1 - np.eye(N_CLASSES))
    return odds / odds.sum(axis=-1, keepdims=True)


def world(seed, n_bins=2, n_rows=1):
    rng = np.random.default_rng(seed)
    table = rng.normal(size=(N_EXPERTS, 12 + N_CLASSES)) / 2
    table[:, 11] += 1.5
    shares = rng.dirichlet(np.full(n_bins, 9), N_EXPERTS)
    cases = Cases(
        rng.dirichlet([3] * N_CLASSES, n_rows), rng.normal(size=(n_rows, N_EXPERTS))
    )
    lures = Lures(wrong_answers(rng), wrong_answers(rng, N_EXPERTS), rng.random(3), 0.5)
    return cases, Skills(table, np.zeros(4), shares), lures


def chances(cases, skills, lures, heard):
    """Return the joint chance of each class and of (expert, answer, bin) triples."""
    log_odds = skills.log_odds(cases, np.arange(N_CLASSES)[None])[0]
    lure, bins = lures.prior(cases.probabilities)[0], np.exp(skills.bin_log_chances)
    joint = np.zeros(N_CLASSES)
    for y, t, e in product(range(N_CLASSES), range(N_CLASSES), range(len(EASE_PRIOR))):
        chance = cases.probabilities[0, y] * lure[y, t] * EASE_PRIOR[e]
        for j, a, b in heard:
            right, pull = expit(log_odds[j, y] + skills.by_ease[j, e]), lures.pull[j]
            which = pull * (a == t) + (1 - pull) * lures.slips[j, y, a]
            chance *= right if a == y else (1 - right) * which
            chance *= 1 if b < 0 else bins[j, int(a == y), e, b]
        joint[y] += chance
    return joint


def belief_after(cases, skills, lures, heard):
    answers = Answers.plain(np.full((1, N_EXPERTS), -1))
    for j, a, b in heard:
        answers.classes[0, j], answers.bins[0, j] = a, b
    return Belief.of(cases, answers, skills, lures)


@pytest.mark.parametrize("heard", [[], [(2, 1, 0)], [(2, 1, -1), (1, 1, 1)]])
def test_belief_and_forecast_follow_the_rule_of_bayes(heard):
    model = world(0)
    belief, joint = belief_after(*model, heard), chances(*model, heard)
    assert_allclose(belief.classes[0], joint / joint.sum())
    forecast = belief.forecast(np.array([0]), np.array([0]))[0]
    assert_allclose(forecast.sum(axis=(1, 2)), 1)
    for a, b in product(range(N_CLASSES), range(2)):
        assert_allclose(forecast[:, b, a], chances(*model, [*heard, (0, a, b)]) / joint)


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


def test_the_two_likelihoods_make_up_that_of_the_answers_and_have_their_gradients():
    (cases, skills, lures), rng = world(0, n_rows=20), np.random.default_rng(0)
    truth, counts = rng.integers(3, size=20), rng.integers(3, size=20).astype(float)
    answers = Answers(rng.integers(-1, 3, (20, 3)), rng.integers(-1, 2, (20, 3)))
    cells = np.nonzero((answers.classes >= 0) & (answers.classes != truth[:, None]))
    of_skills = SkillLikelihood(cases, truth, answers, counts, 2, together=True)
    of_lures = LureLikelihood(
        lures.pooled[truth], cases.probabilities, counts, *cells, answers.classes[cells]
    )
    tables = skills.table, np.column_stack([rng.normal(size=3), np.full(3, 0.5)])
    lures = lures._replace(
        slips=np.stack([lures.pooled] * 3), pull=expit(tables[1][:, 0])
    )

    expected = 0
    for i, y in enumerate(truth):
        heard = zip(range(3), *answers.of_rows(i), strict=True)
        heard = [each for each in heard if each[1] >= 0]
        joint = chances(cases.of_rows([i]), of_skills.skills(tables[0]), lures, heard)
        expected += counts[i] * np.log(joint[y] / cases.probabilities[i, y])
    assert of_skills(tables[0])[0] + of_lures(tables[1])[0] == pytest.approx(expected)
    for likelihood, table in zip((of_skills, of_lures), tables, strict=True):
        slopes = approx_fprime(
            table.ravel(), lambda t, f=likelihood: f(t.reshape(3, -1))[0]
        )
        assert_allclose(likelihood(table)[1].ravel(), slopes, atol=1e-4)


def test_each_rating_of_a_short_scale_has_a_bin_of_its_own():
    ratings = np.repeat([-np.inf, 1, 2, 3, np.nan], [10, 10, 10, 70, 5])[:, None]
    answers = np.zeros(ratings.shape, dtype=int)
    bins = with_bins(answers, ratings, bin_edges(answers, ratings, np.ones(105))).bins
    assert (np.diff(bins[:100, 0]) > 0).sum() == 3
    assert (bins[100:] == -1).all()
