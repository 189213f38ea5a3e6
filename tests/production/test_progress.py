"""Every estimator tells of its steps, in print and to callbacks."""

import numpy as np
import pytest
from sklearn import config_context
from sklearn.metrics import accuracy_score, make_scorer

from sklearn_metro import MMOClassifier, SurrogateClassifier
from sklearn_metro.models import LinearModel
from tests.callbacks import Stopper, logged_scores, training_monitor
from tests.cases import every_estimator, outputs, problem


@every_estimator
def test_steps_are_reported_and_a_stop_leaves_a_usable_model(Estimator, capsys):
    X, y = problem(Estimator)
    estimator = Estimator(LinearModel(alpha=0.01), cv=2, verbose=1)
    estimator.set_callbacks(stopper := Stopper()).fit(X, y)
    first, *steps, last = stopper.events
    assert (first, last) == ("fit", "teardown")
    assert capsys.readouterr().out.count(f"[{Estimator.__name__}]") == len(steps) > 0
    assert len(outputs(estimator, X)) >= len(X)


def test_the_per_example_average_reports_as_mmo():
    X, Y = problem(MMOClassifier)
    MMOClassifier(average="samples").set_callbacks(stopper := Stopper()).fit(X, Y)
    assert stopper.events == ["fit", "methods", "teardown"]


def test_callbacks_get_the_weights():
    X, y = problem(SurrogateClassifier)
    weight = np.random.default_rng(0).exponential(size=len(y))
    with config_context(enable_metadata_routing=True):
        scorer = make_scorer(accuracy_score).set_score_request(sample_weight=True)
        monitor = training_monitor({"weighted": scorer})
        classifier = SurrogateClassifier().set_callbacks(monitor).fit(X, y, weight)
    expected = classifier.score(X, y, weight)
    assert logged_scores(monitor, "weighted") == [pytest.approx(expected)]
