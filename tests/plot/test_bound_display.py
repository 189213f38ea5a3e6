import sys

import numpy as np
import pytest
from matplotlib import pyplot as plt
from numpy.testing import assert_allclose

from sklearn_metro.losses import CompSumLoss
from sklearn_metro.plot import LossBoundDisplay


def test_the_curves_are_the_loss_and_its_bound():
    display = LossBoundDisplay.from_loss("quadratic")
    (margins, losses), (allowed, regrets) = (line.get_data() for line in display.lines_)
    assert_allclose(losses, np.maximum(0, 1 - margins) ** 2)
    assert_allclose(regrets, np.sqrt(allowed), atol=1e-9)
    assert display.figure_.axes == list(display.ax_)
    assert display.ax_[1].get_xlabel() == "Surrogate regret"


def test_displays_share_axes_and_mark_estimates():
    def perceptron(margins):
        return (-margins).relu()

    first = LossBoundDisplay.from_loss("hinge", score_limit=0.5)
    second = LossBoundDisplay.from_loss(perceptron, ax=first.ax_)
    first.plot(first.ax_, name="again", curve_kwargs={"color": "red"})
    assert second.figure_ is first.figure_
    labels = [text.get_text() for text in first.ax_[0].get_legend().get_texts()]
    assert labels == ["hinge", "perceptron (estimate)", "again"]
    assert [line.get_color() for line in first.lines_] == ["red", "red"]
    assert first.margins.max() == 0.5
    assert (second.lines_[1].get_ydata() == 1).all()


def test_a_multiclass_loss_is_drawn_against_the_lead_of_the_true_class():
    display = LossBoundDisplay.from_loss(CompSumLoss(), n_classes=5)
    assert_allclose(display.losses, np.log(1 + 4 * np.exp(-display.margins)))


def test_one_axes_is_refused():
    with pytest.raises(ValueError, match="2 axes"):
        LossBoundDisplay.from_loss("hinge", ax=plt.gca())


def test_without_matplotlib(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ImportError, match="pip install matplotlib"):
        LossBoundDisplay.from_loss("hinge")
