"""What the displays draw, against values worked out without them."""

import numpy as np
import pytest
import torch
from matplotlib import pyplot as plt
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import make_classification
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import (
    f1_score,
    precision_recall_curve,
    precision_score,
    recall_score,
)
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_metro import (
    MacroAtKClassifier,
    METROClassifier,
    MMOClassifier,
    SequentialDeferral,
    TwoStageDeferral,
)
from sklearn_metro.metrics import deferral_scorer
from sklearn_metro.plot import (
    DeferralDisplay,
    FrankWolfeDisplay,
    LabelScoreDisplay,
    OperatingPointDisplay,
    SearchDisplay,
)
from tests.data import imbalanced, multilabel
from tests.deferral_data import crowd, run_live, specialists


def test_a_search_shows_each_candidate_once_and_rings_those_kept():
    pipeline = make_pipeline(StandardScaler(), METROClassifier()).fit(*imbalanced())
    history, display = pipeline[-1].history_, SearchDisplay.from_estimator(pipeline)
    points = sorted(
        tuple(p) for line in display.lines_.values() for p in line.get_xydata()
    )
    assert points == list(enumerate(history["score"], start=1))
    assert_array_equal(display.kept_.get_xdata(), np.flatnonzero(history["weight"]) + 1)
    assert set(display.lines_) == set(history["loss"])


def test_frank_wolfe_is_drawn_beside_plain_top_k():
    estimator = MacroAtKClassifier(k=2).fit(*multilabel())
    display = FrankWolfeDisplay.from_estimator(estimator, curve_kwargs={"c": "red"})
    assert_array_equal(display.line_.get_ydata(), estimator.history_["score"])
    drawn = {line.get_label(): line.get_ydata()[0] for line in display.ax_.lines}
    assert drawn["plain top-k"] == estimator.baseline_scores_["top_k"]
    assert drawn["rule of predict"] == estimator.held_out_score_
    assert display.line_.get_color() == "red"


def test_an_estimator_that_has_nothing_to_show_is_refused():
    with pytest.raises(NotFittedError):
        SearchDisplay.from_estimator(METROClassifier())
    with pytest.raises(TypeError, match="must be a MacroAtKClassifier"):
        FrankWolfeDisplay.from_estimator(LogisticRegression().fit(*imbalanced()))
    search = GridSearchCV(METROClassifier(), {"cv": [2]}, cv=2, refit=False)
    with pytest.raises(TypeError, match="with refit"):
        SearchDisplay.from_estimator(search.fit(*imbalanced()))
    with pytest.raises(ValueError, match="no search"):
        SearchDisplay.from_estimator(
            MMOClassifier(average="samples").fit(*multilabel())
        )


@pytest.mark.parametrize("pos_label", ["fraud", "theft"])
def test_the_operating_point_is_that_of_predict_for_the_positive_class(pos_label):
    X, codes = imbalanced()
    y, weight = np.where(codes, pos_label, "legit"), np.arange(len(X)) % 3
    estimator = METROClassifier(pos_label=pos_label).fit(X, y)
    display = OperatingPointDisplay.from_estimator(
        estimator, X, y, sample_weight=weight
    )
    options = {"pos_label": pos_label, "sample_weight": weight}
    point = [
        f(y, estimator.predict(X), **options) for f in (recall_score, precision_score)
    ]
    assert_allclose(display.point_.get_xydata(), [point])
    assert np.isclose(display.line_.get_xydata(), point).all(axis=1).any()
    sign = 1 if pos_label > "legit" else -1
    curve = precision_recall_curve(y, sign * estimator.decision_function(X), **options)
    assert_allclose(display.line_.get_ydata(), curve[0])
    assert display.line_.get_label() == "METROClassifier"


def test_an_unclear_positive_class_is_refused():
    with pytest.raises(ValueError, match="pos_label"):
        OperatingPointDisplay.from_predictions(["a", "b"], [0, 1], ["a", "b"])


def test_labels_are_ranked_by_frequency_and_grouped():
    X, Y = multilabel(n_labels=6)
    estimator = MMOClassifier().fit(X, Y)
    order = np.argsort(-Y.sum(0), kind="stable")
    scores = f1_score(Y, estimator.predict(X), average=None)[order]
    each = LabelScoreDisplay.from_estimator(estimator, X, sparse.csr_array(Y))
    assert_allclose(each.line_.get_xydata(), list(enumerate(scores, start=1)))
    pairs = LabelScoreDisplay.from_estimator(estimator, X, Y, n_groups=3, ax=each.ax_)
    assert_allclose(pairs.scores, scores.reshape(3, 2).mean(1))
    assert_allclose(pairs.ranks, [1.5, 3.5, 5.5])
    assert pairs.figure_ is each.figure_


def test_a_label_without_positives_is_left_out():
    display = LabelScoreDisplay.from_predictions(
        [[0, 1], [0, 1]], [[1, 1], [0, 0]], metric="jaccard"
    )
    assert_array_equal(display.line_.get_xydata(), [[1, 0.5]])


def test_the_deferral_curve_of_worked_rows():
    display = DeferralDisplay.from_predictions(
        y_true=[1, 1, 1, 1],
        y_model=[0, 0, 1, 0],
        y_expert=[1, 1, 0, 1],
        priority=[5, 2, 2, -np.inf],
        sample_weight=[2, 1, 3, 4],
    )
    assert_allclose(display.line_.get_xydata(), [[1, 0.3], [0.8, 0.5], [0.4, 0.3]])


@pytest.mark.parametrize("settings", [{"budget": 0.2}, {"abstain_cost": 0.1}])
def test_a_system_works_on_its_own_curve(settings):
    X, y, answers = specialists(600, missing=0.2)
    data = {"expert_predictions": answers}
    system = TwoStageDeferral(consultation_cost=0.05, **settings).fit(X, y, **data)
    display = DeferralDisplay.from_estimator(system, X, y, **data)
    point = [
        deferral_scorer(m)._score(None, system, X, y, **data)
        for m in ("coverage", "accuracy")
    ]
    assert_allclose(display.point, point)
    assert np.isclose(display.line_.get_xydata(), point).all(axis=1).any()
    assert sum(bar.get_height() for bar in display.bars_) == pytest.approx(1 - point[0])
    assert display.plot(plt.subplots()[1]).bars_ is None


def test_a_system_with_row_costs_works_on_its_own_curve():
    X, y, answers = specialists(300)
    data = {"expert_predictions": answers, "costs": np.exp(X[:, 2])}
    system = TwoStageDeferral(consultation_cost=0.1, cv=2).fit(X, y, **data)
    display = DeferralDisplay.from_estimator(system, X, y, **data)
    assert display.point[0] == np.mean(system.route(X, costs=data["costs"]) == 0)
    assert np.isclose(display.line_.get_xydata(), display.point).all(axis=1).any()


def test_a_sequential_curve_runs_from_the_model_to_the_working_point():
    X, y, answers = crowd(300)
    log = {"expert_predictions": answers}
    system = SequentialDeferral(consultation_cost=0.02, cv=2).fit(X, y, **log)
    display = DeferralDisplay.from_estimator(system, X, y, **log)
    alone = system.score(X, y, expert_predictions=np.nan * answers)
    _, asked = run_live(system, X, log)
    point = 1 - asked.any(axis=1).mean(), np.mean(system.predict(X, **log) == y)
    assert_allclose(display.line_.get_xydata()[[0, -1]], [(1, alone), point])
    assert_allclose(display.point, point)
    assert_allclose([bar.get_height() for bar in display.bars_], asked.mean(axis=0))


@pytest.mark.parametrize(
    ("metric", "peer"), [("precision", precision_score), ("recall", recall_score)]
)
def test_labels_can_be_scored_by_precision_or_recall(metric, peer):
    _, Y = multilabel(n_labels=6)
    guess = np.random.default_rng(0).integers(2, size=Y.shape)
    display = LabelScoreDisplay.from_predictions(Y, guess, metric=metric)
    order = np.argsort(-Y.sum(0), kind="stable")
    assert_allclose(display.scores, peer(Y, guess, average=None)[order])


def test_an_operating_point_needs_one_score_for_each_row():
    with pytest.raises(ValueError, match="positive class's column"):
        OperatingPointDisplay.from_predictions([0, 1], np.eye(2), [0, 1])
    X, Y = multilabel(n_labels=2)
    with pytest.raises(ValueError, match="LabelScoreDisplay"):
        OperatingPointDisplay.from_estimator(MMOClassifier().fit(X, Y), X, Y)


def test_scores_may_come_straight_from_a_module():
    scores = torch.tensor([0.0, 1.0], requires_grad=True)
    curve = OperatingPointDisplay.from_predictions([0, 1], scores, [0, 1])
    assert_allclose(curve.precision, [0.5, 1, 1])
    system = DeferralDisplay.from_predictions([0, 1], [0, 0], [1, 1], scores)
    assert_allclose(system.accuracy, [0.5, 1, 0.5])


def test_the_operating_point_of_a_rule_that_is_told_the_costs():
    X, y = make_classification(300, flip_y=0.3, random_state=0)
    costs = np.outer(np.exp(2 * X[:, 0]), [0, 0, 1, 0]) + np.array([0, 1, 0, 0])
    classifier = METROClassifier(metric="neg_cost").fit(X, y, costs=costs)
    told = classifier.predict(X, costs=costs)
    display = OperatingPointDisplay.from_estimator(classifier, X, y, costs=costs)
    assert display.point == pytest.approx((told[y == 1].mean(), y[told == 1].mean()))
