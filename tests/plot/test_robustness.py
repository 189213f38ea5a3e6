"""RobustnessDisplay."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_metro.plot import RobustnessDisplay
from tests.estimators.test_robust import blobs, convex
from tests.estimators.test_robust_networks import fitted

pyplot = pytest.importorskip("matplotlib.pyplot")
X, y = blobs()


@pytest.fixture(autouse=True)
def figures():
    pyplot.switch_backend("agg")
    yield
    pyplot.close("all")


def test_worked_curve():
    display = RobustnessDisplay.from_predictions(
        [0, 0.1, 0.3, np.inf],
        radii=[0.5, 0, 0.1],
        sample_weight=[1, 2, 3, 4],
        curve_kwargs={"c": "red"},
    )
    assert_allclose(display.line_.get_xydata(), [[0, 0.9], [0.1, 0.7], [0.5, 0.4]])
    assert display.line_.get_color() == "red"
    assert display.ax_.get_ylabel() == "Certified accuracy"
    assert display.figure_ is display.ax_.figure
    assert RobustnessDisplay.from_predictions([0, 0.3, np.inf]).radii[-1] == 0.3


def test_the_curve_passes_through_accuracy_and_score_inside_a_search():
    search = GridSearchCV(
        make_pipeline(StandardScaler(), convex(epsilon=0.3)), {}, cv=2
    )
    display = RobustnessDisplay.from_estimator(search.fit(X, y), X, y)
    assert display.accuracy[0] == np.mean(search.predict(X) == y)
    assert display.radii[100] == 0.3
    assert display.accuracy[100] == search.score(X, y) < display.accuracy[0]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_network_is_never_called_certified():
    network = RobustnessDisplay.from_estimator(fitted(), X, y, radii=[0.1], name="MLP")
    assert_array_equal(network.accuracy, [fitted().score(X, y)])
    assert network.ax_.get_ylabel() == "Estimated robust accuracy"
    ax = RobustnessDisplay.from_predictions([1], name="linear").plot(network.ax_).ax_
    assert ax.get_ylabel() == "Robust accuracy"
    labels = [text.get_text() for text in ax.get_legend().get_texts()]
    assert labels == ["MLP (estimate)", "linear"]


def test_bad_input():
    with pytest.raises(TypeError, match="must be a RobustClassifier"):
        RobustnessDisplay.from_estimator(LogisticRegression().fit(X, y), X, y)
    with pytest.raises(NotFittedError):
        RobustnessDisplay.from_estimator(convex(), X, y)
    with pytest.raises(ValueError, match="0 or more"):
        RobustnessDisplay.from_predictions([np.nan])
    with pytest.raises(ValueError, match="radii must"):
        RobustnessDisplay.from_predictions([1], radii=[-1])
