"""Every margin loss, and its cost-sensitive forms."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from skorch import NeuralNetBinaryClassifier
from torch.testing import assert_close

from sklearn_metro.losses import (
    CostSensitiveLoss,
    GeneralizedCrossEntropy,
    Logistic,
    RhoMargin,
    Sigmoid,
    cost_sensitive_loss,
)
from sklearn_metro.metrics import FBeta, metric_score
from tests.data import imbalanced
from tests.losses.catalogue import MARGIN_LOSSES

COSTS = (-0.8, 0.6, 0.6, 0)  # F1 at the level 0.6.
MARGINS = torch.linspace(-6.01, 6.03, 61, dtype=torch.float64)

every_loss = pytest.mark.parametrize("loss", MARGIN_LOSSES, ids=repr)
both_forms = pytest.mark.parametrize("form", ["reduced", "literal"])

# Literal for y = 1 and y = -1, then reduced, at a score of 0.5.
WORKED = {
    "exponential": (1.300193, 3.244485, 0.849143, 0.989233),
    "logistic": (0.953339, 2.032600, 0.663708, 0.584446),
    "quadratic": (0.85, 3.85, 0.35, 1.35),
    "hinge": (1.1, 2.9, 0.7, 0.9),
    "sigmoid": (1.153036, 2.877270, 0.753036, 0.877270),
    "rho_margin": (1.0, 2.1, 0.7, 0.6),
}


@pytest.mark.parametrize("name", WORKED)
def test_worked_values(name):
    scores, y = torch.tensor([0.5, 0.5]), torch.tensor([1, -1])
    values = [
        CostSensitiveLoss(name, costs=COSTS, form=form, reduction="none")(scores, y)
        for form in ("literal", "reduced")
    ]
    assert_close(torch.cat(values), torch.tensor(WORKED[name]))


def test_parameters_follow_the_definitions():
    assert_close(Sigmoid(k=3)(MARGINS), 1 - torch.tanh(3 * MARGINS))
    assert_close(RhoMargin(2)(torch.tensor([-1, 0.5, 3])), torch.tensor([1, 0.75, 0]))
    assert_close(
        GeneralizedCrossEntropy(0.7)(MARGINS), (1 - MARGINS.sigmoid() ** 0.7) / 0.7
    )
    assert_close(GeneralizedCrossEntropy(1e-9)(MARGINS), Logistic()(MARGINS))


@pytest.mark.parametrize(
    "loss", [*MARGIN_LOSSES, GeneralizedCrossEntropy(0.5)], ids=repr
)
def test_gradients_and_closed_forms(loss):
    margins = MARGINS.clone().requires_grad_()
    assert torch.autograd.gradcheck(loss, margins)
    value, slope = loss._value_and_slope(MARGINS)
    assert_close(value, loss(MARGINS))
    assert_close(slope, torch.autograd.grad(loss(margins).sum(), margins)[0])
    assert (slope <= 0).all()
    assert loss.convex == bool((slope.diff() >= -1e-12).all())


@every_loss
def test_smoothing_stays_close_to_the_loss(loss):
    assert_close(loss._smoothed(0.1)(MARGINS), loss(MARGINS), atol=0.1 / 8, rtol=0)


@every_loss
@both_forms
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_extreme_scores_give_finite_losses(loss, form, dtype):
    scores = torch.tensor([-1e4, -20, 20, 1e4] * 2, dtype=dtype)
    y = torch.tensor([0] * 4 + [1] * 4)
    assert cost_sensitive_loss(scores, y, loss=loss, form=form).isfinite()


@every_loss
@pytest.mark.parametrize("score", [20, 1e4])
def test_a_lone_wrong_row_has_a_finite_gradient_that_corrects_it(loss, score):
    scores = torch.tensor([float(score)], requires_grad=True)
    cost_sensitive_loss(scores, torch.tensor([0]), loss=loss, costs=COSTS).backward()
    # The ramp is flat by definition, and a bounded loss's slope at 1e4 is below 1e-2000.
    flat = isinstance(loss, RhoMargin) or (score == 1e4 and not loss.convex)
    assert scores.grad.square().isfinite()
    assert scores.grad >= 0 if flat else scores.grad > 0


BOUNDS = {
    "exponential": lambda t, top: 2 * (top * t).sqrt(),
    "logistic": lambda t, top: 2 * (top * t).sqrt(),
    "quadratic": lambda t, top: (2 * top * t).sqrt(),
    "hinge": lambda t, top: t,
    "sigmoid": lambda t, top: t,
    "rho_margin": lambda t, top: t,
}


@pytest.mark.parametrize("name", BOUNDS)
@pytest.mark.parametrize(("form", "top"), [("reduced", 1.4), ("literal", 1.6)])
def test_the_excess_surrogate_bounds_the_excess_cost(name, form, top):
    scores = torch.linspace(-12, 12, 2401, dtype=torch.float64)
    eta = torch.linspace(0.01, 0.99, 50, dtype=torch.float64)[:, None]
    criterion = CostSensitiveLoss(name, costs=COSTS, form=form, reduction="none")
    risk = eta * criterion(scores, torch.ones(2401)) + (1 - eta) * criterion(
        scores, torch.zeros(2401)
    )
    cost = torch.where(scores > 0, 0.6 * (1 - eta), 1.4 * eta)
    excess_risk, excess_cost = (r - r.amin(1, keepdim=True) for r in (risk, cost))
    assert (excess_cost <= BOUNDS[name](excess_risk, top) + 1e-3).all()


@every_loss
@both_forms
def test_weights_equal_repeated_rows(loss, form):
    generator = torch.Generator().manual_seed(0)
    y, repeats = torch.randint(3, (2, len(MARGINS)), generator=generator)
    criterion = CostSensitiveLoss(loss, costs=COSTS, form=form)
    repeated = criterion(
        MARGINS.repeat_interleave(repeats), (y == 1).repeat_interleave(repeats)
    )
    assert_close(criterion(MARGINS, y == 1, repeats), repeated)
    assert criterion(MARGINS, y == 1, 0 * repeats) == 0


def test_two_logits_and_columns_equal_torch_cross_entropy():
    logits, y = MARGINS[:60].view(2, 30).T, torch.arange(30) % 2
    expected = torch.nn.functional.cross_entropy(logits, y, reduction="sum")
    assert_close(cost_sensitive_loss(logits, y, reduction="sum"), expected)
    assert_close(
        cost_sensitive_loss(logits.diff(), y[:, None], reduction="sum"), expected
    )


def test_as_the_criterion_of_a_skorch_net():
    X, y = imbalanced()
    X = X.astype(np.float32)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        net = NeuralNetBinaryClassifier(
            torch.nn.Linear(5, 1),
            criterion=CostSensitiveLoss,
            criterion__costs=FBeta().costs(0.7),
            lr=1.0,
            max_epochs=30,
            verbose=0,
        ).fit(X, y)
    assert metric_score(y, net.predict(X)) > 0.65


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"y": torch.tensor([1, 2])}, "y must be in"),
        ({"y": torch.tensor([0, -1])}, "y must be in"),
        ({"y": torch.tensor([0, 1, 1])}, "2 scores"),
        ({"scores": torch.zeros(2, 3)}, "one score or two logits"),
        ({"sample_weight": torch.tensor([1, -1])}, "not negative"),
        ({"costs": (1, 0, 0, 1)}, "reward"),
        ({"costs": (1, 2)}, "four finite"),
        ({"form": "paper"}, "'reduced'"),
        ({"reduction": "max"}, "'mean'"),
        ({"loss": "ramp"}, "'rho_margin'"),
    ],
)
def test_bad_input(options, cause):
    with pytest.raises(ValueError, match=cause):
        cost_sensitive_loss(**{"scores": torch.zeros(2), "y": torch.ones(2), **options})


@pytest.mark.parametrize("Loss", [Sigmoid, RhoMargin, GeneralizedCrossEntropy])
@pytest.mark.parametrize("value", [0, np.inf, np.nan, "1"])
def test_bad_parameters(Loss, value):
    with pytest.raises(ValueError, match="above 0"):
        Loss(value)


@pytest.mark.slow
def test_heavy_packages_are_imported_only_when_needed():
    script = (
        "import sys, sklearn_metro.losses; print('sklearn' in sys.modules);"
        "sklearn_metro.METROClassifier(cv=2).fit([[0], [1]] * 4, [0, 1] * 4);"
        "print('skorch' in sys.modules)"
    )
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert output.split() == ["False", "False"]
