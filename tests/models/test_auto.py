"""The stack of families, in each estimator that takes it."""

import pickle
from functools import cache

import numpy as np
import pytest
from joblib import parallel_config
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import expit
from sklearn.dummy import DummyClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, GroupKFold, TimeSeriesSplit
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_metro import (
    ExampleFClassifier,
    MacroAtKClassifier,
    METROClassifier,
    MMOClassifier,
    RobustClassifier,
    SurrogateClassifier,
    TwoStageDeferral,
)
from sklearn_metro.metrics import CostMatrix, RecallAtPrecision
from sklearn_metro.models import AutoModel
from sklearn_metro.plot import SearchDisplay
from tests.data import imbalanced, known_classes, multilabel, rings

QUICK = AutoModel(["linear", "kernel_ridge"])
FAMILIES = ["boosting", "extra_trees", "network", "kernel_ridge", "neighbors"]


def bands(n_samples, seed=0):
    """Return rows, and three labels that no line tells."""
    X = np.random.default_rng(seed).normal(size=(n_samples, 2))
    return X, np.column_stack([np.abs(X) < 0.5, X.prod(1) > 0]).astype(int)


def bump(n_samples, seed=0):
    """Return rows, classes, and the chance of a positive, which peaks at the origin."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_samples, 2))
    chance = expit(1 - 2 * np.square(X).sum(1))
    return X, (rng.random(n_samples) < chance).astype(int), chance


@cache
def fitted():
    X, y, _ = bump(800)
    return METROClassifier("auto", cv=3, probability=True).fit(X, y)


def test_the_stack_nears_the_true_probabilities_and_the_best_rule():
    X, y, chance = bump(5000, seed=1)
    assert np.abs(fitted().predict_proba(X)[:, 1] - chance).mean() < 0.05
    best = max(
        2 * (y & (chance > t)).sum() / (y.sum() + (chance > t).sum())
        for t in np.linspace(0.1, 0.6, 11)
    )
    assert fitted().score(X, y) > best - 0.02


def test_the_history_shows_each_family_and_a_useless_one_is_dropped():
    history, model = fitted().history_, fitted().estimator_
    names = ["linear", "boosting", "extra_trees", "network"]
    assert history["family"].tolist() == [*names, "stack"]
    assert history["weight"][:-1].sum() == pytest.approx(1)
    assert history["score"][0] < 0.5 < history["score"][1:].min()
    assert (history["seconds"] > 0).all()
    assert model.history_["log_loss"].argmax() == 0
    assert history["weight"][0] == 0
    assert len(model._stack_["families"]) == np.count_nonzero(history["weight"][:-1])


def test_the_display_names_the_families():
    pyplot = pytest.importorskip("matplotlib.pyplot")
    display = SearchDisplay.from_estimator(fitted())
    assert display.ax_.get_xticklabels()[0].get_text().startswith("linear\n0%")
    pyplot.close(display.figure_)


def test_a_row_is_scored_alike_alone_and_after_saving():
    X, _, _ = bump(20, seed=1)
    loaded = pickle.loads(pickle.dumps(fitted()))
    alone = [loaded.decision_function(row[None])[0] for row in X]
    assert_allclose(alone, fitted().decision_function(X), atol=1e-9)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("refit", [False, True])
def test_each_family_learns_what_no_line_can(family, refit):
    X, y = rings()
    classes = np.where(y, "disc", np.where(X[:, 0] > 0, "right", "left"))
    for target in y, classes:
        classifier = METROClassifier(AutoModel([family]), cv=2, refit=refit)
        assert classifier.fit(X[:200], target[:200]).score(X[200:], target[200:]) > 0.9


@pytest.mark.parametrize("family", FAMILIES)
def test_no_family_sees_its_held_out_labels(family):
    rng = np.random.default_rng(0)
    X = np.column_stack(
        [rng.normal(size=400).astype(object), rng.integers(150, size=400).astype(str)]
    )
    classifier = METROClassifier(AutoModel([family]), cv=2).fit(
        X, rng.random(400) < 0.5
    )
    assert classifier.estimator_.history_["log_loss"][0] > np.log(2) - 0.02


@pytest.mark.parametrize("family", ["linear", *FAMILIES])
def test_each_family_follows_the_weights(family):
    X = np.random.default_rng(0).normal(size=(200, 2))
    y = X[:, 0] > 0
    classifier = METROClassifier(AutoModel([family]), cv=2)
    classifier.fit(np.vstack([X, X + 0.01]), np.append(y, ~y), np.repeat([20, 1], 200))
    assert classifier.score(X, y) > 0.9


@pytest.mark.parametrize(
    "Estimator", [MMOClassifier, ExampleFClassifier, MacroAtKClassifier]
)
def test_labels_gain_on_the_linear_model(Estimator):
    auto, linear = (
        Estimator(model, cv=2).fit(*bands(400)).score(*bands(1000, seed=1))
        for model in ("auto", None)
    )
    assert auto > linear + 0.1


def test_marginals_near_the_truth_and_constant_labels_stay():
    X, Y = bands(400)
    Y = np.column_stack([Y, np.zeros(400, int), np.ones(400, int)])
    X_new, Y_new = bands(500, seed=1)
    marginals = MMOClassifier("auto", cv=2).fit(X, Y).predict_marginals(X_new)
    assert np.abs(marginals[:, :3] - Y_new).mean() < 0.06
    assert_array_equal(marginals[:, 3:], np.tile([0, 1], (500, 1)))


def test_text_has_its_own_families_in_either_container():
    rng = np.random.default_rng(0)
    Y = np.eye(3, dtype=int)[rng.integers(3, size=200)]
    X = (rng.random((200, 300)) < 0.02 + 0.1 * Y.repeat(100, axis=1)).astype(float)
    full, thin = (
        MMOClassifier("auto", cv=2).fit(rows[:150], Y[:150])
        for rows in (X, sparse.csr_array(X))
    )
    assert thin.history_["family"].tolist() == [
        "linear",
        "kernel_ridge",
        "neighbors",
        "stack",
    ]
    assert_allclose(
        full.decision_function(X), thin.decision_function(sparse.coo_array(X))
    )
    assert thin.score(X[150:], Y[150:]) > 0.9


def test_a_network_joins_on_text_with_many_labels():
    X = sparse.random_array((60, 300), density=0.05, format="csr", random_state=0)
    history = MMOClassifier("auto", cv=2).fit(X, X[:, :100] > 0).estimator_.history_
    assert history["family"][-1] == "network"


def test_deferral_takes_it_as_the_first_stage():
    X, y = rings()
    system = TwoStageDeferral(QUICK, consultation_cost=0.2, cv=2).fit(
        X, y, expert_predictions=y
    )
    assert np.mean(system.route(X) > 0) < 0.05
    assert system.score(X, y, expert_predictions=y) > 0.97


@pytest.mark.parametrize("pos_label", ["fraud", "ok"])
def test_retuning_decides_as_a_fit_does(pos_label):
    X, y, _ = bump(600)
    labels = np.where(y, "fraud", "ok")
    f1, f2 = (
        METROClassifier(QUICK, metric=metric, pos_label=pos_label, cv=2).fit(X, labels)
        for metric in ("f1", "f2")
    )
    assert np.mean(f1.predict(X) != f2.predict(X)) > 0.03
    assert np.mean(f1.retune("f2").predict(X) != f2.predict(X)) < 0.01


def test_a_cost_matrix_and_row_costs_lead_to_the_least_expected_cost():
    X, y, chances = known_classes(1500, 3)
    costs = np.array([[0, 1, 1], [4, 0, 1], [8, 2, 0]])
    classifier = METROClassifier(
        AutoModel(["linear"]), metric=CostMatrix(costs), cv=2
    ).fit(X, y)
    assert np.mean(classifier.predict(X) == (chances @ costs).argmin(1)) > 0.88

    X, y, chance = bump(800)
    costs = np.zeros((800, 4))
    costs[:, 1], costs[:, 2] = 1, np.random.default_rng(1).lognormal(size=800)
    classifier = METROClassifier(QUICK, metric="savings", cv=2).fit(X, y, costs=costs)
    best = chance * costs[:, 2] > 1 - chance
    assert np.mean(classifier.predict(X, costs=costs) == best) > 0.93


def test_a_floor_is_certified_on_one_split():
    X, y = rings(1500)
    metric = RecallAtPrecision(0.9, confidence=0.9)
    classifier = METROClassifier(AutoModel(["extra_trees"]), metric=metric).fit(X, y)
    assert classifier.constraint_met_
    assert len(classifier.estimator_._stack_["families"][0]["members"]) == 1
    assert classifier.score(*rings(seed=1)) > 0.9


def test_folds_in_time_order_learn_from_the_newest_rows():
    X, y = imbalanced(400)
    X[:, 4] = 0
    X[-60::2, 4], y[-60::2] = 1, 1  # A new kind of positive, which no fold trains on.
    model = AutoModel(["linear", "boosting"])
    classifier = METROClassifier(model, cv=TimeSeriesSplit(3)).fit(X, y)
    assert classifier.predict(X[-60::2]).mean() > 0.8


def test_groups_keep_copies_out_of_the_held_out_rows():
    rng = np.random.default_rng(0)
    groups = np.arange(100).repeat(4)
    X, y = rng.normal(size=(100, 3))[groups], (rng.random(100) < 0.3)[groups]
    model = AutoModel(["extra_trees"])
    assert METROClassifier(model, cv=3).fit(X, y).held_out_score_ > 0.8
    assert (
        METROClassifier(model, cv=GroupKFold(3))
        .fit(X, y, groups=groups)
        .held_out_score_
        < 0.6
    )


def test_a_users_classifiers_join():
    X, y = rings()
    pipeline = make_pipeline(StandardScaler(), LogisticRegression())
    frozen = FrozenEstimator(KNeighborsClassifier().fit(*rings(seed=1)))
    model = AutoModel([DummyClassifier(), DummyClassifier(), pipeline, frozen])
    classifier = METROClassifier(model, cv=2).fit(X, y)
    names = ["DummyClassifier", "DummyClassifier-2", "Pipeline", "FrozenEstimator"]
    assert classifier.estimator_.history_["family"].tolist() == names
    assert classifier.estimator_.history_["weight"].argmax() == 3
    assert classifier.score(*rings(seed=2)) > 0.9


def test_a_search_over_the_families():
    grid = {"estimator__families": [["linear"], ["neighbors"]]}
    search = GridSearchCV(METROClassifier("auto", cv=2), grid, cv=2).fit(*rings())
    assert search.best_params_ == {"estimator__families": ["neighbors"]}


def test_a_fit_repeats_on_any_number_of_workers_and_reports_progress(capsys):
    X, y = imbalanced()
    with parallel_config("threading"):
        one, two = (
            METROClassifier("auto", cv=2, n_jobs=n, verbose=1)
            .fit(X, y)
            .decision_function(X)
            for n in (1, 2)
        )
    assert_allclose(one, two, atol=1e-5)
    assert capsys.readouterr().out.count("extra_trees") == 2


@pytest.mark.parametrize(
    ("estimator", "cause"),
    [
        (METROClassifier("auto", loss="hinge"), "AutoModel fits probabilities"),
        (METROClassifier("auto", search="grid"), "AutoModel fits probabilities"),
        (SurrogateClassifier("auto"), "AutoModel fits probabilities"),
        (RobustClassifier("auto"), "AutoModel fits probabilities"),
        (METROClassifier(AutoModel(["forest"])), "extra_trees"),
        (METROClassifier(AutoModel([])), "empty"),
        (METROClassifier(AutoModel([AutoModel()])), "another AutoModel"),
        (
            METROClassifier(make_pipeline(StandardScaler(), AutoModel())),
            "inside a Pipeline",
        ),
        (MMOClassifier(AutoModel(["boosting"])), "booster of your own"),
    ],
)
def test_what_it_cannot_do_is_refused_with_the_reason(estimator, cause):
    data = multilabel() if isinstance(estimator, MMOClassifier) else imbalanced()
    with pytest.raises(ValueError, match=cause):
        estimator.fit(*data)


@pytest.mark.parametrize(
    ("names", "message"),
    [(["fraud", "ok"], "knows the classes"), ([0, 1, 2], "knows 3")],
)
def test_a_frozen_family_must_know_the_classes_of_y(names, message):
    X, y, _ = bump(200)
    frozen = FrozenEstimator(LogisticRegression().fit(X, np.resize(names, len(y))))
    with pytest.raises(ValueError, match=message):
        METROClassifier(AutoModel([frozen])).fit(X, y.astype(int))


@pytest.mark.parametrize("case", ["huge weights", "nearly parallel rows"])
def test_kernel_ridge_survives_single_precision(case):
    rng = np.random.default_rng(0)
    X, weight = rng.normal(size=(300, 3)), np.full(300, 1e7)
    Y = X[:, :2] > 0
    if case == "nearly parallel rows":
        X, weight = np.hstack([np.full((300, 1), 2e4), Y, np.eye(300, 2100)]), None
    classifier = MMOClassifier(AutoModel(["linear", "kernel_ridge"]), cv=2)
    assert classifier.fit(X, Y, weight).score(X, Y) > 0.9
