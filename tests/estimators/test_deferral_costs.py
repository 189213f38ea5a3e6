"""TwoStageDeferral with costs that differ from row to row."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from sklearn_metro import TwoStageDeferral
from sklearn_metro.decoding import predict_through
from sklearn_metro.metrics import deferral_scorer
from tests.deferral_data import noisy, specialists

FEE = 20


def claims(n_samples, seed):
    """Return rows, the true chances, a reviewer who is 95% right, and the amounts."""
    X, y, chance = noisy(n_samples, seed)
    rng = np.random.default_rng(seed + 100)
    answers = np.where(rng.random(n_samples) < 0.95, y, 1 - y)
    return X, y, chance, answers, 10 ** rng.uniform(1, 4, n_samples)


X, Y, _, ANSWERS, AMOUNTS = claims(1500, 0)
X_NEW, Y_NEW, CHANCE, ANSWERS_NEW, AMOUNTS_NEW = claims(4000, 1)


def fit(costs=AMOUNTS, **params):
    system = TwoStageDeferral(consultation_cost=FEE, cv=2, **params)
    return system.fit(X, Y, expert_predictions=ANSWERS, costs=costs)


@pytest.fixture(scope="module")
def system():
    return fit()


def test_a_row_is_passed_on_where_its_amount_makes_that_pay(system):
    gain = AMOUNTS_NEW * (np.minimum(CHANCE, 1 - CHANCE) - 0.05) - FEE
    actions = system.route(X_NEW, costs=AMOUNTS_NEW)
    assert gain @ actions > 0.98 * gain.clip(min=0).sum()
    assert not actions[AMOUNTS_NEW < FEE].any()


def test_a_large_case_outranks_a_more_doubtful_small_one(system):
    rows, amounts = np.array([[0.0, 0, 0], [0.6, 0, 0]]), [100, 10_000]
    assert system.route(rows, costs=amounts).tolist() == [1, 1]
    pipeline = make_pipeline(system)
    actions = predict_through(pipeline, rows, "assign", capacity=1, costs=amounts)
    assert actions.tolist() == [0, 1]


def test_a_budget_goes_to_the_large_cases(system):
    for limited in (fit(budget=0.1), system.retune(budget=0.1)):
        passed = limited.route(X_NEW, costs=AMOUNTS_NEW) > 0
        assert passed.mean() == pytest.approx(0.1, abs=0.02)
        assert AMOUNTS_NEW[passed].min() > 1000


def test_the_score_and_the_report_are_in_money():
    error_cost = np.array([[0.01, 1], [2, 0]])
    system = fit(error_cost=error_cost, abstain_cost=150)
    data = {"expert_predictions": ANSWERS_NEW, "costs": AMOUNTS_NEW}
    actions, answers = (
        system.route(X_NEW, costs=AMOUNTS_NEW),
        system.predict(X_NEW, **data),
    )
    costs = AMOUNTS_NEW * error_cost[Y_NEW, answers] + FEE * actions
    loss = np.where(actions == 2, 150, costs).mean()
    assert set(actions) == {0, 1, 2}
    assert system.score(X_NEW, Y_NEW, **data) == pytest.approx(1 - loss)
    assert system.report_["cost"][-1] == pytest.approx(loss, rel=0.2)


def test_a_table_of_cells_moves_the_answers_too():
    def cells(amounts):
        return pd.DataFrame({"fn": amounts, "fp": 300.0, "tp": 5.0})

    system, costs = fit(cells(AMOUNTS)), cells(AMOUNTS_NEW)
    nobody = np.full(len(X_NEW), np.nan)
    own = system.predict(X_NEW, expert_predictions=nobody, costs=costs)
    best = CHANCE * (AMOUNTS_NEW - 5) > (1 - CHANCE) * 300
    assert np.mean(own == best) > 0.95
    data = {"expert_predictions": ANSWERS_NEW, "costs": costs}
    flagged, fees = (
        system.predict(X_NEW, **data),
        FEE * system.route(X_NEW, costs=costs),
    )
    loss = np.where(flagged, np.where(Y_NEW, 5, 300), Y_NEW * AMOUNTS_NEW) + fees
    assert system.score(X_NEW, Y_NEW, **data) == pytest.approx(1 - loss.mean())
    assert (
        loss.mean()
        < np.where(best, np.where(Y_NEW, 5, 300), Y_NEW * AMOUNTS_NEW).mean()
    )


def test_specialists_are_still_found():
    X, y, answers = specialists(1500)
    system = TwoStageDeferral(consultation_cost=FEE, cv=2)
    system.fit(X, y, expert_predictions=answers, costs=AMOUNTS)
    actions = system.route(X_NEW, costs=AMOUNTS_NEW)
    assert np.mean((actions == np.where(X_NEW[:, 1] > 0, 1, 2))[actions > 0]) > 0.9


@pytest.mark.parametrize("scoring", [None, deferral_scorer()])
def test_costs_are_routed_through_a_search(system, scoring):
    data = {"expert_predictions": ANSWERS, "costs": AMOUNTS}
    with config_context(enable_metadata_routing=True):
        search = GridSearchCV(system, {}, scoring=scoring, cv=2, error_score="raise")
        assert_allclose(
            search.fit(X, Y, **data).score(X, Y, **data), system.score(X, Y, **data)
        )


def test_blocks_of_rows_keep_their_own_costs(system, monkeypatch):
    expected = system.route(X, costs=AMOUNTS)
    monkeypatch.setattr("sklearn_metro._methods.deferral.features._BLOCK_VALUES", 900)
    assert_array_equal(system.route(X, costs=AMOUNTS), expected)


def test_bad_costs_name_their_cause(system):
    plain, cells = fit(None), np.outer(AMOUNTS, [0, 1, 1, 0])
    named = np.array(["legit", "fraud"])[Y]
    for call, cause in [
        (lambda: system.route(X), "fitted with costs, but none arrived"),
        (lambda: plain.route(X, costs=AMOUNTS), "fitted without it"),
        (lambda: fit(AMOUNTS[:9]), "9 entries for 1500 rows"),
        (lambda: fit(-AMOUNTS), "not negative"),
        (lambda: fit(AMOUNTS * np.nan), "finite"),
        (lambda: fit(cells[:, :2]), r"must have the shape \(1500, 4\)"),
        (lambda: fit(cells, error_cost=[[0, 1], [2, 0]]), "so has error_cost"),
        (
            lambda: TwoStageDeferral(abstain_cost=9).fit(X, named, costs=cells),
            "Recode y",
        ),
    ]:
        with pytest.raises(ValueError, match=cause):
            call()


@pytest.mark.parametrize("seed", range(4))
def test_large_cases_do_not_bar_the_small_ones(seed):
    X, y, _, _, amounts = claims(1000, seed)
    slips = np.random.default_rng(seed).random((1000, 3)) < 0.05
    answers = y[:, None].astype(int) ^ slips
    system = TwoStageDeferral(consultation_cost=1, cv=2)
    system.fit(X, y, expert_predictions=answers, costs=amounts)
    gain = 50 * (np.minimum(CHANCE, 1 - CHANCE) - 0.05) - 1
    actions = system.route(X_NEW, costs=np.full(len(X_NEW), 50))
    assert gain @ (actions > 0) > 0.9 * gain.clip(min=0).sum()


@pytest.mark.parametrize("costs", [5.0, pd.DataFrame({"euros": AMOUNTS})])
def test_the_shape_of_a_cost_for_each_row_is_named(costs):
    with pytest.raises(ValueError, match=r"shape \(1500,\)"):
        fit(costs)
