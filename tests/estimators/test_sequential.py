"""What SequentialDeferral learns, and what it reads."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import BaseEstimator, clone
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import TimeSeriesSplit

from sklearn_metro import SequentialDeferral, TwoStageDeferral
from tests.deferral_data import cascade, crowd, noisy, run_live, specialists
from tests.grids import diagonal

X, Y, ANSWERS = crowd()
X_NEW, Y_NEW, ANSWERS_NEW = crowd(3000, seed=1)
NEW = {"expert_predictions": ANSWERS_NEW}
FEES = np.array([0.01, 0.02, 0.01, 0.03])


def fit(answers=ANSWERS, **params):
    system = SequentialDeferral(**{"consultation_cost": FEES, "cv": 2, **params})
    return system.fit(X, Y, expert_predictions=answers)


@pytest.fixture(scope="module")
def system():
    return fit()


@pytest.fixture(scope="module")
def llms():
    X, y, log = cascade()
    return SequentialDeferral(consultation_cost=[0.02, 0.2], cv=2).fit(X, y, **log)


def test_second_opinions_beat_one(system):
    once = TwoStageDeferral(consultation_cost=FEES, cv=2)
    once.fit(X, Y, expert_predictions=ANSWERS)
    ours, theirs = (1 - each.score(X_NEW, Y_NEW, **NEW) for each in (system, once))
    assert ours < 0.65 * theirs


def test_decisions_are_those_of_bayes_on_the_answers_heard(system):
    heard, _ = run_live(system, X_NEW, NEW)
    votes = (heard["expert_predictions"][..., None] == np.arange(3)).sum(axis=1)
    best = (X_NEW + votes * np.log(0.85 / 0.075)).argmax(axis=1)
    assert np.mean(system.predict(X_NEW, **NEW) == best) > 0.98


@pytest.mark.parametrize("most", [1, 2, 3])
def test_score_is_one_minus_the_errors_and_fees_of_a_live_run(most):
    error_cost = np.array([[0, 1, 1], [4, 0.1, 2], [1, 1, 0]])
    system = fit(max_consultations=most, error_cost=error_cost)
    heard, asked = run_live(system, X_NEW, NEW)
    costs = error_cost[Y_NEW, system.predict(X_NEW, **heard)] + asked @ FEES
    weight = np.arange(len(X_NEW)) % 3
    assert asked.sum(axis=1).max() == most
    assert system.score(X_NEW, Y_NEW, weight, **NEW) == pytest.approx(
        1 - np.average(costs, weights=weight)
    )


@pytest.mark.parametrize("blank", [False, True])
def test_what_was_not_asked_for_is_never_read(llms, blank):
    X, y, log = cascade(seed=1)
    heard, asked = run_live(llms, X, log)
    rng = np.random.default_rng(0)
    scrambled = {k: np.where(asked, v, rng.permuted(v, axis=0)) for k, v in log.items()}
    other = heard if blank else scrambled
    assert 0.1 < asked.mean() < 0.9
    assert_array_equal(llms.predict(X, **other), llms.predict(X, **log))
    assert llms.score(X, y, **other) == llms.score(X, y, **log)


def test_a_gap_in_the_log_is_an_expert_off_duty(system):
    on_duty = np.random.default_rng(0).random(ANSWERS_NEW.shape) < 0.5
    heard, asked = run_live(system, X_NEW, NEW, available=on_duty)
    gappy = {"expert_predictions": np.where(on_duty, ANSWERS_NEW, np.nan)}
    assert not (asked & ~on_duty).any()
    for log in (heard, gappy):
        wrong = system.predict(X_NEW, **log) != Y_NEW
        loss = np.mean(wrong + asked @ FEES)
        assert system.score(X_NEW, Y_NEW, **gappy) == pytest.approx(1 - loss)


def test_a_cheap_expert_is_asked_first_to_spare_a_dear_one(llms):
    """Asked alone, the large model would save 0.5 and the small one only 0.38."""
    X, y, log = cascade(4000, seed=1)
    _, asked = run_live(llms, X, log)
    assert (llms.route(X) == 1).all()
    assert np.mean(asked[:, 1] == (log["expert_confidences"][:, 0] < 0.5)) > 0.89
    assert (
        1 - llms.score(X, y, **log) < 0.185
    )  # The best is 0.155; the large model, 0.25.


def test_only_the_order_of_the_confidences_counts(llms):
    X, y, log = cascade()
    logs = log | {"expert_confidences": np.log(log["expert_confidences"])}
    assert clone(llms).fit(X, y, **logs).score(X, y, **logs) == llms.score(X, y, **log)


def test_two_weak_experts_are_asked_where_neither_alone_could_overrule():
    X, y, answers = crowd(6000, accuracies=(0.75, 0.7, 0.7), n_classes=6)
    system = SequentialDeferral(consultation_cost=0.005, cv=2)
    system.fit(0 * X, y, expert_predictions=answers)
    assert system.score(0 * X, y, expert_predictions=answers) > 0.8


def test_a_useless_expert_is_not_asked_while_the_good_one_is_away():
    answers = crowd(accuracies=(1 / 3, 0.95))[2]
    system = fit(answers, consultation_cost=[0.02, 0.1])
    assert np.mean(system.route(X_NEW) == 2) > 0.5
    assert np.mean(system.route(X_NEW, available=[True, False]) > 0) < 0.05


@pytest.mark.parametrize("n_classes", [2, 5])
def test_an_expert_who_echoes_another_is_no_second_opinion(n_classes):
    X, y, answers = crowd(3000, accuracies=(0.85, 0.8), n_classes=n_classes)
    answers = answers[:, [0, 0, 1]]
    system = SequentialDeferral(consultation_cost=0.01, cv=2)
    system.fit(X, y, expert_predictions=answers)
    _, asked = run_live(system, X, {"expert_predictions": answers})
    assert np.mean(asked[:, 0] & asked[:, 1]) < 0.05
    assert np.mean(asked[:, :2].any(axis=1) & asked[:, 2]) > 0.15


def test_specialists_are_found_through_the_features():
    X, y, answers = specialists(1000, missing=0.3)
    system = SequentialDeferral(consultation_cost=0.05, cv=2)
    actions = system.fit(X, y, expert_predictions=answers).route(X)
    assert np.mean((actions == np.where(X[:, 1] > 0, 1, 2))[actions > 0]) > 0.9


def test_the_unit_of_cost_does_not_matter(system):
    scaled = fit(consultation_cost=500 * FEES, error_cost=500 * (1 - np.eye(3)))
    assert_array_equal(scaled.route(X_NEW), system.route(X_NEW))


def test_a_cost_matrix_moves_the_decision():
    X, y, chance = noisy(3000)
    system = SequentialDeferral(error_cost=[[0, 1], [4, 0]], consultation_cost=9, cv=2)
    predicted = system.fit(X, y, expert_predictions=y).predict(X, expert_predictions=y)
    assert np.mean(predicted == (chance > 0.2)) > 0.96


@diagonal(missing=[0, 0, 0.6], budget=[0, 0.3, 1.2])
def test_a_budget_limits_the_consultations_with_everyone_on_duty(budget, missing):
    gaps = np.random.default_rng(0).random(ANSWERS.shape) < missing
    system = fit(np.where(gaps, np.nan, ANSWERS), budget=budget)
    _, asked = run_live(system, X_NEW, NEW)
    assert asked.sum(axis=1).mean() == pytest.approx(budget, abs=0.08)
    assert system.report_["consultations"][-1] <= budget


def test_a_budget_that_a_pure_cascade_cannot_use_is_reported():
    X, y, log = cascade(300)
    with pytest.warns(UserWarning, match="Rows that tie"):
        system = SequentialDeferral(budget=0.7, cv=2).fit(X, y, **log)
    assert not system.route(X).any()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("missing", "cv"), [(0, 2), (0.4, 2), (0, 0.5), (0, TimeSeriesSplit(3))]
)
def test_the_report_foretells_new_rows(missing, cv):
    gaps = np.random.default_rng(0).random(ANSWERS.shape) < missing
    system = fit(np.where(gaps, np.nan, ANSWERS), cv=cv, consultation_cost=0.08)
    report, (_, asked) = system.report_, run_live(system, X_NEW, NEW)
    assert report["action"].tolist() == [*system.actions_, "system"]
    assert report["share"][0] == pytest.approx(1 - asked.any(axis=1).mean(), abs=0.07)
    assert report["consultations"][-1] == pytest.approx(report["share"][1:-1].sum())
    assert_allclose(
        report["cost"], 1 - report["accuracy"] + 0.08 * report["consultations"]
    )
    loss = 1 - system.score(X_NEW, Y_NEW, **NEW)
    assert report["cost"][-1] == pytest.approx(loss, abs=0.03)
    assert (report["logged"][-1] < 0.7) == bool(missing)


class Model(BaseEstimator):
    """Looks up a log by the row's number, and records the rows that it is asked about."""

    def fit(self, answers, confidences):
        self.answers_, self.confidences_, self.asked_ = answers, confidences, []
        return self

    def predict(self, X):
        self.asked_ += X[:, 0].astype(int).tolist()
        return self.answers_[X[:, 0].astype(int)]


class SureModel(Model):
    classes_ = np.arange(4)

    def predict_proba(self, X):
        sure = self.confidences_[X[:, 0].astype(int), None]
        return np.where(self.predict(X)[:, None] == self.classes_, sure, (1 - sure) / 3)


def test_frozen_models_are_called_once_and_only_on_the_rows_that_reach_them():
    _, y, log = cascade()
    log["expert_predictions"][::10, 1] = np.nan
    (answers, confidences), X = (
        (each.T for each in log.values()),
        np.arange(1000.0)[:, None],
    )
    models = SureModel().fit(answers[0], confidences[0]), Model().fit(answers[1], None)
    system = SequentialDeferral(
        experts=[FrozenEstimator(m) for m in models],
        consultation_cost=[0.02, 0.2],
        cv=2,
    ).fit(X, y)
    for model in models:
        model.asked_.clear()
    on_duty = ~np.isnan(log["expert_predictions"])
    heard, asked = run_live(system, X, log, available=on_duty)
    expected = system.predict(X, **heard)
    assert not models[0].asked_ + models[1].asked_
    assert_array_equal(system.predict(X), expected)
    assert models[0].asked_ == list(range(1000))
    assert len(set(models[1].asked_)) == len(models[1].asked_) < 620
    assert [i for i in models[1].asked_ if i % 10] == np.flatnonzero(
        asked[:, 1]
    ).tolist()


def test_an_expert_who_is_asked_beyond_the_log_is_reported():
    X, y, _ = noisy(2000)
    answers = np.where(X[:, 1] > 0, y, np.nan)
    with pytest.warns(UserWarning, match="never logged on such rows"):
        SequentialDeferral(cv=2).fit(X, y, expert_predictions=answers)
