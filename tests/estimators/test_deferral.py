"""What TwoStageDeferral learns."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import make_classification
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import (
    FixedThresholdClassifier,
    GroupKFold,
    RepeatedKFold,
    TimeSeriesSplit,
)
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import TargetEncoder
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier

from sklearn_metro import TwoStageDeferral
from sklearn_metro.models import LinearModel, MLPModel
from tests.data import in_sample, matching_folds
from tests.deferral_data import noisy, specialists
from tests.grids import diagonal

X, Y, ANSWERS = specialists(1000)
X_NEW, Y_NEW, ANSWERS_NEW = specialists(4000, seed=1)
# The model alone errs on 22% of the rows, and the best system costs about 0.066.
FEE = 0.05


def fit(*args, answers=ANSWERS, **params):
    system = TwoStageDeferral(*args, **{"consultation_cost": FEE, **params})
    return system.fit(X, Y, expert_predictions=answers)


def new_loss(system):
    return 1 - system.score(X_NEW, Y_NEW, expert_predictions=ANSWERS_NEW)


@pytest.fixture(scope="module")
def system():
    return fit()


@diagonal(
    setting=["predictor_rejector", "score_based"],
    loss=["logistic", "exponential", "gce", "mae"],
)
def test_every_surrogate_finds_the_specialists(system, setting, loss):
    other = fit(setting=setting, loss=loss)
    assert new_loss(other) < 0.095
    same = (other.route(X_NEW) == system.route(X_NEW)).all()
    assert same == ((setting, loss) == ("predictor_rejector", "logistic"))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    "params",
    [
        {"router": DecisionTreeClassifier(max_depth=3)},
        {
            "router": MLPModel(
                hidden_layer_sizes=(8,), max_epochs=15, learning_rate=0.03
            ),
            "cv": 2,
        },
        {
            "estimator": MLPModel(
                hidden_layer_sizes=(8,), max_epochs=5, learning_rate=0.03
            ),
            "cv": 2,
        },
        {"estimator": LinearSVC()},
        {"estimator": FrozenEstimator(LogisticRegression().fit(*noisy(seed=2)[:2]))},
        {"cv": 0.5},
        {"cv": TimeSeriesSplit(4)},
        {"cv": RepeatedKFold(n_splits=2, n_repeats=2)},
    ],
    ids=str,
)
def test_other_models_and_folds(params):
    assert new_loss(pickle.loads(pickle.dumps(fit(**params)))) < 0.11


def test_groups_reach_the_splitter():
    groups, cv = np.arange(len(X)) // 7, GroupKFold(3)
    system = TwoStageDeferral(abstain_cost=0.2, cv=cv).fit(X, Y, groups=groups)
    same = TwoStageDeferral(abstain_cost=0.2, cv=list(cv.split(X, Y, groups))).fit(X, Y)
    assert_array_equal(system.report_["cost"], same.report_["cost"])


def test_the_logistic_router_is_logistic_regression_on_repeated_rows():
    frozen = FrozenEstimator(LogisticRegression().fit(*noisy(seed=2)[:2]))
    common = {"estimator": frozen, "router_input": "confidence", "cv": in_sample(Y)}
    ours = fit(router=LinearModel(alpha=0), **common).route(X_NEW)
    reference = LogisticRegression(C=1e9, tol=1e-8, max_iter=5000)
    assert len(set(ours)) == 3
    assert (ours == fit(router=reference, **common).route(X_NEW)).mean() > 0.99


def test_a_first_stage_that_memorises_is_judged_out_of_fold():
    assert new_loss(fit(KNeighborsClassifier(1))) < 0.1


def test_a_target_encoder_does_not_leak_the_label_to_the_router():
    y = (np.arange(400) % 4 == 0).astype(int)
    model = make_pipeline(TargetEncoder(), DecisionTreeClassifier(max_depth=1))
    system = TwoStageDeferral(model, abstain_cost=0.4).fit(np.arange(400)[:, None], y)
    assert system.report_["cost"][-1] > 0.22  # Nothing predicts y, so 0.25 is the best.


@pytest.mark.slow
@pytest.mark.parametrize("router_input", ["auto", "all"])
def test_thousands_of_sparse_features_do_not_drown_the_confidence(router_input):
    def widened(X):
        noise = sparse.random_array((len(X), 3000), density=0.005, random_state=len(X))
        return sparse.hstack([X[:, :1], noise], format="csr")

    narrow = np.arange(3001) == 0
    model = LogisticRegression().fit(widened(X_NEW), Y_NEW)
    model.coef_ = 2.0 * narrow[None]
    system = TwoStageDeferral(
        FrozenEstimator(model), abstain_cost=0.2, router_input=router_input
    )
    assert 1 - system.fit(widened(X), Y).score(widened(X_NEW), Y_NEW) < 0.17
    assert system.router_input_ == ("all" if router_input == "all" else "confidence")


def test_the_features_are_read_only_if_allowed(system):
    assert system.router_input_ == "all"
    assert new_loss(fit(router_input="confidence")) > 0.18


@pytest.mark.parametrize("loss", ["logistic", "exponential"])
def test_abstention_follows_the_rule_of_chow(loss):
    X, y, chance = noisy(6000)
    system = TwoStageDeferral(abstain_cost=0.2, loss=loss).fit(X, y)
    abstains = system.predict(X) == -1
    assert (abstains == (np.minimum(chance, 1 - chance) > 0.2)).mean() > 0.94
    assert_array_equal(system.route(X), abstains)


def test_predictions_and_score_follow_the_routes():
    fees, error_cost = np.array([0.05, 0.3]), np.array([[0, 1], [3, 0.0]])
    system = fit(consultation_cost=fees, error_cost=error_cost, abstain_cost=0.3)
    actions = system.route(X_NEW)
    predicted = system.predict(X_NEW, expert_predictions=ANSWERS_NEW)
    assert system.actions_.tolist() == ["model", "expert 1", "expert 2", "abstain"]
    assert set(actions) == {0, 1, 2, 3}
    for j in (1, 2):
        assert_array_equal(predicted[actions == j], ANSWERS_NEW[actions == j, j - 1])
    costs = [
        0.3 if action == 3 else error_cost[truth, answer] + [0, *fees][action]
        for action, answer, truth in zip(actions, predicted, Y_NEW, strict=True)
    ]
    assert new_loss(system) == pytest.approx(np.mean(costs))


def test_a_cost_matrix_moves_the_answers_of_the_model():
    X, y, chance = noisy(3000)
    system = TwoStageDeferral(error_cost=[[0, 1], [4, 0]], abstain_cost=9).fit(X, y)
    assert (system.predict(X) == (chance > 0.2)).mean() > 0.97


def test_a_frozen_classifier_keeps_its_threshold_and_its_classes():
    model = FixedThresholdClassifier(LogisticRegression(), threshold=0.9).fit(X, Y + 5)
    system = TwoStageDeferral(FrozenEstimator(model), abstain_cost=1).fit(X, Y + 5)
    assert_array_equal(system.predict(X_NEW), model.predict(X_NEW))
    model = LogisticRegression().fit(X, np.where(X[:, 2] > 1, 2, Y))
    system = TwoStageDeferral(FrozenEstimator(model), abstain_cost=1).fit(X, Y)
    assert_array_equal(system.predict(X_NEW), model.predict(X_NEW))


def test_the_unit_of_cost_does_not_matter(system):
    scaled = fit(consultation_cost=500 * FEE, error_cost=500 * (1 - np.eye(2)))
    assert_array_equal(scaled.route(X_NEW), system.route(X_NEW))


@pytest.mark.parametrize("router", [None, LogisticRegression()])
def test_experts_who_always_or_never_pay(router):
    assert fit(answers=Y, consultation_cost=0, router=router).route(100 * X_NEW).all()
    assert not fit(consultation_cost=1.01, router=router).route(100 * X_NEW).any()


def test_nothing_is_deferred_if_nothing_is_to_gain():
    y = (X[:, 0] > 0).astype(int)
    system = TwoStageDeferral(DecisionTreeClassifier()).fit(
        y[:, None], y, expert_predictions=y
    )
    assert not system.route(y[:, None]).any()


def test_missing_answers_are_not_taken_for_wrong_ones():
    system = fit(answers=specialists(1000, missing=0.7)[2])
    assert new_loss(system) < 0.11
    assert_allclose(system.report_["logged"][:3], [1, 0.3, 0.3], atol=0.08)


def test_a_log_of_the_hard_cases_only():
    asked = np.abs(X[:, :1]) < 0.6
    assert new_loss(fit(answers=np.where(asked, ANSWERS, np.nan))) < 0.11


def test_a_missing_answer_leads_to_the_next_best_action():
    system = fit(answers=np.column_stack([Y, Y]), consultation_cost=[0.01, 0.1])
    only_second = system.route(X_NEW, available=[False, True])
    assert set(only_second[system.route(X_NEW) == 1]) == {0, 2}
    answers = np.column_stack([np.full(len(X_NEW), np.nan), Y_NEW])
    alone = system.predict(X_NEW, expert_predictions=np.full(answers.shape, None))
    expected = np.where(only_second, Y_NEW, alone)
    assert_array_equal(system.predict(X_NEW, expert_predictions=answers), expected)


@pytest.mark.parametrize("budget", [0, 0.1, 0.3])
@pytest.mark.parametrize("estimator", [None, DecisionTreeClassifier(max_depth=4)])
def test_a_budget_is_met_and_spent_on_the_hard_rows(budget, estimator):
    system = fit(estimator, budget=budget)
    assert (system.route(X_NEW) > 0).mean() == pytest.approx(budget, abs=0.03)
    assert new_loss(system) < 0.25 - 0.3 * budget


@pytest.mark.filterwarnings("ignore:The fitted models pass on")
@pytest.mark.parametrize(
    "estimator", [DecisionTreeClassifier(), KNeighborsClassifier(3)]
)
def test_a_budget_holds_where_many_rows_tie(estimator):
    for seed in range(4):
        system = fit(
            estimator,
            answers=Y,
            budget=0.2,
            router_input="confidence",
            random_state=seed,
        )
        assert (system.route(X_NEW) > 0).mean() < 0.23


def test_a_loose_budget_changes_nothing(system):
    assert_array_equal(fit(budget=1).route(X_NEW), system.route(X_NEW))


def test_capacities_are_filled_with_the_rows_that_gain_most(system):
    actions = system.assign(X_NEW, [100, 300])
    assert np.bincount(actions).tolist() == [3600, 100, 300]
    assert np.abs(X_NEW[actions > 0, 0]).mean() < 0.5
    assert X_NEW[actions == 1, 1].min() > X_NEW[actions == 2, 1].max()
    assert_array_equal(system.assign(X_NEW, np.inf), system.route(X_NEW))
    assert 1 not in system.assign(X_NEW, 100, available=[False, True])


def test_the_report_foretells_new_rows(system):
    report, actions = system.report_, system.route(X_NEW)
    right = system.predict(X_NEW, expert_predictions=ANSWERS_NEW) == Y_NEW
    assert report["action"].tolist() == ["model", "expert 1", "expert 2", "system"]
    assert_allclose(report["share"][:3], np.bincount(actions) / len(actions), atol=0.05)
    accuracy = [*(right[actions == action].mean() for action in range(3)), right.mean()]
    assert_allclose(report["accuracy"], accuracy, atol=0.04)
    assert_allclose(report["cost"][:3], 1 - report["accuracy"][:3] + [0, FEE, FEE])
    assert report["cost"][-1] == pytest.approx(report["share"][:3] @ report["cost"][:3])
    assert report["model_cost"][-1] == pytest.approx(0.22, abs=0.03)


def test_tiny_weights_count_as_weights_of_mean_one():
    X, y, answers = specialists(missing=0.3)
    weight = np.random.default_rng(0).uniform(0.2, 2, len(X))
    tiny, usual = (
        TwoStageDeferral(budget=0.3, cv=2).fit(
            X, y, scale * weight, expert_predictions=answers
        )
        for scale in (1e-4, 1 / weight.mean())
    )
    assert tiny.price_ == pytest.approx(usual.price_, rel=1e-5)
    assert_array_equal(tiny.route(X_NEW), usual.route(X_NEW))


def test_weights_equal_repeated_and_dropped_rows():
    X, y, answers = specialists(missing=0.3)
    repeats = np.random.default_rng(0).integers(0, 4, len(X))
    folds, repeated_folds = matching_folds(repeats)
    weighted = TwoStageDeferral(budget=0.3, cv=folds)
    weighted.fit(X, y, repeats, expert_predictions=answers)
    X, y, answers = (part.repeat(repeats, 0) for part in (X, y, answers))
    repeated = TwoStageDeferral(budget=0.3, cv=repeated_folds)
    repeated.fit(X, y, expert_predictions=answers)
    assert weighted.price_ == pytest.approx(repeated.price_, rel=1e-5)
    assert_array_equal(weighted.route(X_NEW), repeated.route(X_NEW))


def test_a_fitted_system_holds_no_private_class_and_no_rows(system):
    saved = pickle.dumps(system)
    assert len(saved) - len(pickle.dumps(system._summary_)) < 5000
    assert saved.count(b"sklearn_metro.") == 2  # The estimator and LinearModel.
    assert_array_equal(pickle.loads(saved).route(X_NEW), system.route(X_NEW))


@pytest.mark.parametrize("classes", [[1, 2], ["fraud", "legit"]])
def test_pos_label_names_a_class_of_y(classes):
    y = np.array(classes)[Y]
    model = FixedThresholdClassifier(
        LogisticRegression(), threshold=0.2, pos_label=classes[0]
    )
    system = TwoStageDeferral(model, abstain_cost=1, cv=2).fit(X, y)
    assert_array_equal(system.predict(X_NEW), model.fit(X, y).predict(X_NEW))
    with pytest.raises(ValueError, match="pos_label names 0, which is not among"):
        system.set_params(estimator__pos_label=0).fit(X, y)


def test_two_right_answers_do_not_make_an_expert_infallible():
    with pytest.warns(UserWarning, match="fewer than 10 answers"):
        system = fit(answers=np.where(np.arange(len(Y)) < 2, Y, np.nan), cv=2)
    assert system.report_["accuracy"][1] == pytest.approx(0.75, abs=0.01)
    assert (system.route(X_NEW) > 0).mean() < 0.5


def test_ties_that_waste_a_budget_are_reported_and_assign_splits_them():
    X, y = make_classification(4000, 8, class_sep=0.5, random_state=0)
    system = TwoStageDeferral(DecisionTreeClassifier(max_depth=2), budget=0.3)
    with pytest.warns(UserWarning, match="The fitted models pass on"):
        system.fit(X[:800], y[:800], expert_predictions=y[:800])
    routed = system.route(X[800:]) > 0
    assert routed.mean() < 0.1
    for capacity, expected in [(500, 500), (960, 960), (np.inf, 960)]:
        actions = system.assign(X[800:], capacity)
        assert actions.sum() == expected
        assert actions[routed].all()


@pytest.mark.parametrize("budget", [0, 0.1])
def test_assign_keeps_all_actions_together_within_the_budget(budget):
    system = fit(budget=budget, abstain_cost=0.3, cv=2)
    most = max(np.count_nonzero(system.route(X)), budget * len(X))
    assert np.count_nonzero(system.assign(X, [80, 80])) == most
