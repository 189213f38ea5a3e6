"""A fitted estimator's rule, set anew without data or training."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.metrics import confusion_matrix, multilabel_confusion_matrix
from sklearn.model_selection import ShuffleSplit
from sklearn.tree import DecisionTreeClassifier

from sklearn_metro import METROClassifier, MMOClassifier, TwoStageDeferral
from sklearn_metro.metrics import (
    CostMatrix,
    PrecisionAtBudget,
    PrecisionAtRecall,
    RecallAtFPR,
    RecallAtPrecision,
    metric_score,
)
from sklearn_metro.models import LinearModel
from tests.data import known_classes, known_labels
from tests.deferral_data import specialists
from tests.release.saving import FOLDER, load

X, y, P = known_classes(4000)
X_NEW, Y_NEW, P_NEW = known_classes(60_000, seed=1)
LIMITS = [
    RecallAtPrecision(0.7),
    PrecisionAtRecall(0.8),
    RecallAtFPR(0.03),
    PrecisionAtBudget(0.05),
]
TREE = DecisionTreeClassifier(min_samples_leaf=50)


@pytest.fixture(scope="module")
def for_f1():
    return METROClassifier(probability=True).fit(X, y)


def best_possible(metric, truth, weight=None):
    """Return the metric on the new rows at the best threshold of the true probability."""
    cuts = np.linspace(0.02, 0.9, 45)
    return max(
        metric_score(Y_NEW, truth > t, metric, sample_weight=weight) for t in cuts
    )


@pytest.mark.parametrize(
    "metric", ["f2", "f0.5", "mcc", "balanced_accuracy", "accuracy"]
)
def test_another_metric_is_served_nearly_as_well_as_is_possible(for_f1, metric):
    retuned = for_f1.retune(metric)
    found = retuned.score(X_NEW, Y_NEW)
    assert found > best_possible(metric, P_NEW[:, 1]) - 0.01
    assert (
        retuned.held_out_interval_[0] - 0.01
        < found
        < retuned.held_out_interval_[1] + 0.01
    )
    assert retuned.metric == metric
    assert_allclose(
        X @ retuned.coef_[0] + retuned.intercept_, retuned.decision_function(X)
    )
    assert_allclose(retuned.predict_proba(X), for_f1.predict_proba(X), atol=1e-9)


def test_the_original_stays_as_it_was():
    classifier = METROClassifier(LinearModel()).fit(X, y)
    before = pickle.dumps(classifier)
    classifier.retune(LIMITS[0], prior=0.3).set_params(estimator__alpha=1.0).fit(X, y)
    assert pickle.dumps(classifier) == before


def test_only_the_last_retuning_counts(for_f1):
    far = for_f1.retune(RecallAtFPR(0.01), prior=0.5).retune(
        CostMatrix([[0, 1], [9, 0]])
    )
    back = pickle.loads(pickle.dumps(far)).retune("f2")
    direct = for_f1.retune("f2", prior=0.5)
    assert_allclose(back.decision_function(X), direct.decision_function(X), atol=1e-9)
    assert not hasattr(back, "constraint_met_")


@pytest.mark.parametrize("pos_label", [0, 1])
@pytest.mark.parametrize("metric", ["f2", *LIMITS], ids=str)
@pytest.mark.parametrize("n_rows", [800, 4000], ids=["every score", "binned"])
def test_the_report_is_that_of_the_held_out_rows(metric, pos_label, n_rows):
    labels = y[:n_rows] if pos_label else 1 - y[:n_rows]
    given = P[:n_rows] if pos_label else P[:n_rows, ::-1]
    weight = np.random.default_rng(0).integers(0, 3, n_rows)
    classifier = METROClassifier("precomputed", pos_label=pos_label)
    retuned = classifier.fit(given, labels, weight).retune(metric)
    expected = confusion_matrix(labels, retuned.predict(given), sample_weight=weight)
    assert_allclose(retuned.held_out_confusion_, expected)
    assert retuned.held_out_score_ == pytest.approx(
        retuned.score(given, labels, weight)
    )
    fitted = classifier.set_params(metric=metric).fit(given, labels, weight)
    slack = 1e-9 if n_rows == 800 else 0.015
    assert retuned.held_out_score_ == pytest.approx(fitted.held_out_score_, abs=slack)


@pytest.mark.parametrize("pos_label", [0, 1])
@pytest.mark.parametrize("prior", [0.02, 0.5])
def test_a_new_prior(prior, pos_label):
    flip = 1 - pos_label
    classifier = METROClassifier(pos_label=pos_label, probability=True).fit(X, y ^ flip)
    retuned = classifier.retune(prior=prior)
    factors = np.array([1 - prior, prior]) / P_NEW.mean(axis=0)
    weight, truth = factors[Y_NEW], P_NEW[:, 1] * factors[1] / (P_NEW @ factors)
    found = retuned.score(X_NEW, Y_NEW ^ flip, weight)
    assert found > best_possible("f1", truth, weight) - 0.015
    assert found > classifier.score(X_NEW, Y_NEW ^ flip, weight) + 0.03
    assert retuned.held_out_interval_[0] < found < retuned.held_out_interval_[1]
    assert retuned.held_out_confusion_[pos_label].sum() == pytest.approx(prior * len(y))
    assert np.abs(retuned.predict_proba(X_NEW)[:, pos_label] - truth).mean() < 0.02


@pytest.mark.slow
@pytest.mark.parametrize(
    ("Limit", "limit", "prior"),
    [
        (RecallAtPrecision, 0.7, None),
        (PrecisionAtBudget, 0.1, None),
        (PrecisionAtRecall, 0.8, 0.01),
        (RecallAtFPR, 0.05, 0.6),
        (RecallAtPrecision, 0.3, 0.04),
        (PrecisionAtBudget, 0.1, 0.5),
    ],
)
@pytest.mark.filterwarnings("ignore:.*cannot be certified")
def test_a_certificate_from_the_bins_holds(Limit, limit, prior):
    claimed, missed, metric = 0, 0, Limit(limit, confidence=0.8)
    flagged_if, population = P_NEW[:, 1:], P_NEW
    if prior is not None:
        population = P_NEW / P_NEW.mean(axis=0) * [1 - prior, prior]
    for seed in range(2, 62):
        _, labels, truth = known_classes(2500, seed=seed)
        fitted = METROClassifier("precomputed", cv=2).fit(truth[:, 1], labels)
        retuned = fitted.retune(metric, prior=prior)
        flagged = retuned.predict(flagged_if)
        fp, tp = flagged @ population
        tn, fn = (1 - flagged) @ population
        missed += retuned.constraint_met_ and metric(tp, fp, fn, tn) < 0
        claimed += retuned.constraint_met_
    assert claimed >= 50
    assert missed <= 18  # The 97th percentile of 60 draws with a chance of a fifth.


@pytest.mark.parametrize(
    ("params", "weight", "prior", "reason"),
    [
        ({"estimator": TREE}, None, None, "models of 5 folds"),
        ({"refit": True}, None, None, "refitted on all rows"),
        ({}, 1 + X[:, 3] ** 2, None, "not whole numbers"),
    ],
)
def test_a_certificate_that_would_not_hold_is_dropped(params, weight, prior, reason):
    classifier = METROClassifier(**params).fit(X, y, weight)
    with pytest.warns(UserWarning, match=f"not certified.*{reason}"):
        retuned = classifier.retune(RecallAtPrecision(0.6, confidence=0.9), prior=prior)
    assert not hasattr(retuned, "constraint_met_")
    assert classifier.retune(RecallAtPrecision(0.6), prior=prior).constraint_met_


def test_a_flexible_model_of_one_split_is_certified_anew():
    classifier = METROClassifier(TREE, metric=RecallAtFPR(0.2, confidence=0.9)).fit(
        X, y
    )
    assert classifier.retune(RecallAtFPR(0.1, confidence=0.9)).constraint_met_


def test_a_floor_out_of_reach_is_reported(for_f1):
    with pytest.warns(UserWarning, match="cannot be certified"):
        retuned = for_f1.retune(RecallAtFPR(1e-5, confidence=0.9))
    assert retuned.constraint_met_ is False
    assert not retuned.predict(X_NEW).any()
    assert retuned.retune("f1").score(X_NEW, Y_NEW) > 0.55


def test_a_floor_is_not_met_by_splitting_rows_that_the_model_cannot_split():
    groups = np.repeat([0.0, 1.0], [900, 100])[:, None]
    labels = np.r_[np.arange(900) % 50 == 0, np.arange(100) % 2 == 0]
    folds = ShuffleSplit(20, test_size=0.3)
    classifier = METROClassifier(cv=folds, refit=False).fit(groups, labels)
    with pytest.warns(UserWarning, match="cannot be met"):
        assert not classifier.retune(RecallAtPrecision(0.55)).constraint_met_


def test_the_positive_class_survives_a_cost_matrix():
    classifier = METROClassifier(pos_label=0).fit(X, 1 - y)
    priced = classifier.retune(CostMatrix([[0, 9], [1, 0]]))
    assert priced.pos_label_ is None
    assert np.mean((priced.predict(X) == 0) == (P[:, 1] > 0.1)) > 0.95
    assert clone(priced).fit(X, 1 - y).average_ == "macro"
    assert priced.retune("f1").pos_label_ == 0


def test_to_and_from_costs_for_each_row(for_f1):
    costs = np.outer(np.exp(X[:, 3]), [0, 0, 4, 0]) + np.array([1, 1, 0, 0])
    pays = P[:, 1] * costs[:, 2] > 1
    retuned = for_f1.retune("savings")
    assert np.mean(retuned.predict(X, costs=costs) == pays) > 0.97
    assert not hasattr(retuned, "held_out_score_")
    assert not hasattr(retuned, "coef_")
    with pytest.raises(ValueError, match="needs each row's costs"):
        retuned.predict(X)
    assert_array_equal(retuned.retune("f2").predict(X), for_f1.retune("f2").predict(X))

    trained = METROClassifier(metric="savings", pos_label=0).fit(X, 1 - y, costs=costs)
    assert_array_equal(trained.retune("neg_cost").predict(X), trained.predict(X))
    best = best_possible("f1", P_NEW[:, 1])
    assert trained.retune("f1").score(X_NEW, 1 - Y_NEW) > best - 0.015
    rarer = trained.retune(prior=0.02).predict(X, costs=costs)
    assert np.mean(rarer == 0) < np.mean(pays) / 3


@pytest.mark.parametrize("n_rows", [900, 20_000], ids=["every row", "binned"])
def test_many_classes(n_rows):
    _, labels, truth = known_classes(n_rows, 4)
    _, new_labels, new = known_classes(40_000, 4, seed=1)
    classifier = METROClassifier("precomputed_scores", probability=True)
    classifier.fit(3 * np.log(truth), labels)
    costs = np.array([[0, 1, 1, 1], [2, 0, 1, 1], [5, 3, 0, 1], [20, 9, 1, 0]])
    best_rules = {
        "accuracy": new.argmax(axis=1),
        "balanced_accuracy": (new / new.mean(axis=0)).argmax(axis=1),
        CostMatrix(costs): (new @ costs).argmin(axis=1),
    }
    for metric, best in best_rules.items():
        retuned = classifier.retune(CostMatrix(costs)).retune(metric)
        reached = retuned.score(3 * np.log(new), new_labels)
        assert (
            reached
            > metric_score(new_labels, best, metric, average="macro")
            - 1.5 / n_rows**0.5
        )
        own = retuned.score(3 * np.log(truth), labels)
        assert retuned.held_out_score_ == pytest.approx(
            own, abs=1e-6 + 0.01 * (n_rows > 900)
        )
        assert np.abs(retuned.predict_proba(3 * np.log(new)) - new).mean() < 0.03
    even = classifier.retune("accuracy", prior=[0.25] * 4)
    assert (
        np.mean(even.predict(3 * np.log(new)) == best_rules["balanced_accuracy"]) > 0.85
    )
    assert_allclose(even.held_out_confusion_.sum(axis=1), n_rows / 4)


@pytest.mark.slow
@pytest.mark.parametrize("n_classes", [2, 3])
def test_the_summary_does_not_grow_with_the_rows(n_classes):
    sizes = []
    for n_rows in (30_000, 300_000):
        _, labels, truth = known_classes(n_rows, n_classes)
        sizes.append(
            len(pickle.dumps(METROClassifier("precomputed").fit(truth, labels)))
        )
    assert sizes[1] < min(1.4 * sizes[0], 100_000)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"metric": "roc_auc"}, "Unknown metric"),
        ({"metric": lambda tp, fp, fn, tn: fp}, "rewards|ignores"),
        ({"prior": 5}, "strictly between 0 and 1"),
        ({"prior": 0.0}, "strictly between 0 and 1"),
        ({"prior": np.nan}, "strictly between 0 and 1"),
        ({"prior": [0.2, 0.2]}, "sum to 1"),
        ({"prior": [0.2, 0.3, 0.5]}, "shares of the 2 classes"),
        ({"prior": "balanced"}, "prior must hold numbers"),
    ],
)
def test_bad_arguments(for_f1, arguments, cause):
    with pytest.raises(ValueError, match=cause):
        for_f1.retune(**arguments)


def test_what_many_classes_cannot_be_retuned_for():
    _, labels, truth = known_classes(300, 3)
    classifier = METROClassifier("precomputed").fit(truth, labels)
    with pytest.raises(ValueError, match="Only binary"):
        classifier.retune(RecallAtPrecision(0.9))
    with pytest.raises(ValueError, match="shares of the 3 classes"):
        classifier.retune(prior=0.1)
    labels = np.arange(505) % 101
    classifier = METROClassifier("precomputed", probability=True)
    classifier.fit(np.eye(101)[labels], labels)
    assert_array_equal(classifier.predict_proba(np.eye(101)).argmax(axis=1), range(101))
    with pytest.raises(ValueError, match=r"101 classes.*new fit is needed"):
        classifier.retune("accuracy")


@pytest.mark.parametrize("loss", ["auto", "logistic"])
@pytest.mark.parametrize(
    ("metric", "average"), [("f2", "micro"), ("f1", "macro"), ("g_mean", "macro")]
)
def test_mmo_for_another_metric_or_average(metric, average, loss):
    (rows, labels, _), (new, new_labels, _) = (
        known_labels(3000),
        known_labels(30_000, 1),
    )
    classifier = MMOClassifier(metric="f0.5", loss=loss).fit(rows, labels)
    retuned = classifier.retune(metric, average=average)
    fitted = MMOClassifier(metric=metric, average=average).fit(rows, labels)
    assert retuned.score(new, new_labels) > fitted.score(new, new_labels) - 0.01
    assert retuned.held_out_score_ == pytest.approx(fitted.held_out_score_, abs=0.015)
    assert not hasattr(retuned, "held_out_interval_")
    marginals = retuned.predict_marginals(new)
    assert_allclose(marginals, classifier.predict_marginals(new))
    assert_array_equal(marginals > retuned.thresholds_, retuned.predict(new))
    assert (classifier.metric, classifier.average) == ("f0.5", "micro")


@pytest.mark.parametrize("average", ["micro", "macro"])
def test_the_report_of_mmo_is_that_of_the_held_out_rows(average):
    _, labels, truth = known_labels(2000)
    weight = np.random.default_rng(0).random(2000)
    classifier = MMOClassifier("precomputed").fit(truth, labels, weight)
    retuned = classifier.retune("f2", average=average)
    predicted = retuned.predict(truth)
    expected = multilabel_confusion_matrix(labels, predicted, sample_weight=weight)
    assert_allclose(retuned.held_out_confusion_, expected, rtol=1e-5)
    assert retuned.held_out_score_ == pytest.approx(
        retuned.score(truth, labels, weight)
    )


def test_the_per_example_average_changes_its_metric_but_not_its_kind():
    rows, labels, _ = known_labels(500)
    params = {"average": "samples", "estimator": TREE}
    classifier = MMOClassifier(**params).fit(rows, labels)
    expected = MMOClassifier(metric="f2", **params).fit(rows, labels).predict(rows)
    assert_array_equal(classifier.retune("f2").predict(rows), expected)
    assert (classifier.predict(rows) != expected).any()
    for call in (
        lambda: classifier.retune("mcc"),
        lambda: classifier.retune(average="micro"),
        lambda: MMOClassifier().fit(rows, labels).retune(average="samples"),
    ):
        with pytest.raises(ValueError, match="new fit is needed"):
            call()
    with pytest.raises(ValueError, match="'average' parameter"):
        classifier.retune(average="weighted")


@pytest.mark.parametrize(  # Of 600 rows each is kept, and 4,000 are binned.
    ("old", "new", "n_rows"),
    [(None, 0.1, 4000), (0.05, 0.3, 600), (0, None, 600), (0.2, 0, 600)],
)
def test_deferral_for_another_budget_equals_a_fit_for_it(old, new, n_rows):
    rows, labels, answers = specialists(n_rows)
    system = TwoStageDeferral(
        consultation_cost=0.02, abstain_cost=0.3, budget=old, cv=2
    )
    retuned = system.fit(rows, labels, expert_predictions=answers).retune(budget=new)
    fitted = clone(retuned).fit(rows, labels, expert_predictions=answers)
    slack = 1e-9 if n_rows == 600 else 0.01
    assert np.mean(retuned.route(rows) != fitted.route(rows)) <= slack
    assert 1 - retuned.report_["share"][0] <= (1 if new is None else new) + 1e-9
    for name in ("share", "cost", "model_cost", "accuracy", "logged"):
        assert_allclose(retuned.report_[name][-1], fitted.report_[name][-1], atol=slack)
    assert_allclose(retuned.report_["share"], fitted.report_["share"], atol=slack)
    assert np.mean(retuned.assign(rows, 99) != fitted.assign(rows, 99)) <= slack
    assert system.budget == old


def test_deferral_refuses_a_budget_that_is_no_share():
    rows, labels, answers = specialists(200)
    system = TwoStageDeferral().fit(rows, labels, expert_predictions=answers)
    with pytest.raises(ValueError, match="'budget' parameter"):
        system.retune(budget=20)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize(
    ("Estimator", "arguments"),
    [(METROClassifier, {}), (MMOClassifier, {}), (TwoStageDeferral, {"budget": 0.1})],
)
def test_without_a_summary_a_fit_is_needed(Estimator, arguments):
    with pytest.raises(NotFittedError):
        Estimator().retune(**arguments)
    saved = load(FOLDER / "format_1" / f"{Estimator.__name__}-linear.pkl")
    old = pickle.loads(pickle.dumps(saved["estimator"]))
    with pytest.raises(ValueError, match="A new fit is needed"):
        old.retune(**arguments)
    assert type(old.fit(**saved["data"]).retune(**arguments)) is Estimator


def test_a_refit_of_another_scale_is_not_retuned():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(1500, 4))
    rare = 1.2 * rows[:, :2] + rng.logistic(size=(1500, 2)) > [4.2, 0]
    for classifier, target in (
        (METROClassifier(loss="hinge", metric="accuracy"), rare[:, 0]),
        (MMOClassifier(loss="hinge"), rare),
    ):
        with pytest.raises(ValueError, match=r"another scale.*refit=False"):
            classifier.fit(rows, target).retune("f2")
        retuned = classifier.set_params(refit=False).fit(rows, target).retune("f2")
        assert retuned.held_out_score_ == pytest.approx(
            retuned.score(rows, target), abs=0.1
        )


def test_a_label_that_is_never_on_is_never_flagged():
    rows, labels, _ = known_labels(600)
    classifier = MMOClassifier(loss="logistic").fit(rows, labels * [1, 1, 1, 0])
    confusion = classifier.retune(average="macro").held_out_confusion_
    assert_allclose(confusion[-1], [[600, 0], [0, 0]])


def test_another_positive_class_does_not_swap_the_probabilities():
    costs = np.tile([1.0, 1, 9, 0], (len(y), 1))
    classifier = METROClassifier(metric="savings", probability=True).fit(
        X, y, costs=costs
    )
    before = classifier.predict_proba(X)
    assert_allclose(
        classifier.set_params(pos_label=0).retune().predict_proba(X), before
    )


def test_a_prior_with_labels_is_matched_to_the_classes():
    names = pd.Series(np.where(y, "fraud", "ok"))
    classifier = METROClassifier(pos_label="fraud", cv=2).fit(X, names)
    expected = classifier.retune(prior=0.1).decision_function(X)
    shares = {"ok": 0.9, "fraud": 0.1}
    for prior in shares, pd.Series(shares), pd.Series([0.1, 0.9]):
        assert_allclose(classifier.retune(prior=prior).decision_function(X), expected)
    with pytest.raises(ValueError, match=r"labels \['ok', 'spam'\]"):
        classifier.retune(prior={"ok": 0.9, "spam": 0.1})
