"""Closed forms against worked values, against the search, and on random distributions."""

import math
import pickle

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy import optimize

from sklearn_metro.bounds import (
    conditional_regret,
    consistency_bound,
    find_counterexample,
)
from sklearn_metro.losses import (
    CompSumLoss,
    ConstrainedLoss,
    Hinge,
    LinearCore,
    Logistic,
    MaxLoss,
    OneVsAllLoss,
    RhoMargin,
    Sigmoid,
    SumLoss,
)
from tests.losses.catalogue import LINEAR_CORES, MARGIN_LOSSES, MULTICLASS_LOSSES

REGRETS = np.linspace(0, 1, 41)
# These lie on the grid of the multi-class search.
NODES = (1 - np.cos(np.linspace(0, np.pi, 25))) / 2


def searched(loss, **options):
    """Return the bound of the loss as a plain function, which knows no closed form."""
    return consistency_bound(lambda *arguments: loss(*arguments), **options)


@pytest.mark.parametrize(
    ("loss", "free", "limited", "rate"),
    [
        ("hinge", 0.5, 0.125, 1),
        ("logistic", 0.130812, 0.054708, 2),
        ("exponential", 0.133975, 0.094893, 2),
        ("quadratic", 0.25, 0.1875, 2),
        ("sigmoid", 0.5, 0.122459, 1),
        ("rho_margin", 0.5, 0.125, 1),
        (LINEAR_CORES[0], 0.863879, 0.125, 1),
        (LINEAR_CORES[1], 0.761624, 0.125, 1),
        (LINEAR_CORES[2], 0.725347, 0.125, 1),
        (LINEAR_CORES[3], 0.633975, 0.125, 1),
        (LinearCore(tau=2, symmetric=True), 1.261624, 0.125, 1),
    ],
)
def test_worked_binary_values(loss, free, limited, rate):
    for limit, value in ((None, free), (0.25, limited)):
        bound = consistency_bound(loss, score_limit=limit)
        assert bound.transform(0.5) == pytest.approx(value, abs=1e-6)
        assert (bound.kind, bound.growth_rate, bound.is_calibrated) == (
            "tight",
            rate,
            True,
        )


@pytest.mark.parametrize(
    ("loss", "value", "rate"),
    [
        (CompSumLoss("logistic"), 0.130812, 2),
        (CompSumLoss("exponential"), 0.133975, 2),
        (CompSumLoss("gce"), 0.150746, 2),
        (CompSumLoss("mae"), 0.166667, 1),
        (ConstrainedLoss("exponential"), 0.063508, 2),
        (ConstrainedLoss("hinge"), 0.5, 1),
        (ConstrainedLoss("quadratic"), 0.125, 2),
        (ConstrainedLoss("rho_margin"), 0.5, 1),
        (ConstrainedLoss(LinearCore(tau=0.5)), 0.25, 1),
    ],
)
def test_worked_values_for_three_classes(loss, value, rate):
    bound = consistency_bound(loss, n_classes=3)
    assert bound.transform(0.5) == pytest.approx(value, abs=1e-6)
    assert bound.growth_rate == rate


@pytest.mark.parametrize("limit", [None, pytest.param(1.5, marks=pytest.mark.slow)])
@pytest.mark.parametrize("loss", MARGIN_LOSSES, ids=repr)
def test_a_margin_loss_knows_the_bound_that_the_search_finds(loss, limit):
    known, found = (f(loss, score_limit=limit) for f in (consistency_bound, searched))
    assert (known.kind, found.kind) == ("tight", "estimate")
    values = known.transform(REGRETS)
    assert_allclose(found.transform(REGRETS), values, atol=1e-6)
    assert found.growth_rate == known.growth_rate
    assert values[0] == 0
    assert (np.diff(values, 2) > -1e-12).all()
    assert_allclose(known.inverse_transform(values), REGRETS, atol=1e-9)


@pytest.mark.parametrize("loss", [Sigmoid(0.001), RhoMargin(500), LinearCore(tau=80)])
def test_the_search_does_not_depend_on_the_scale_of_the_scores(loss):
    expected = consistency_bound(loss).transform(REGRETS)
    assert_allclose(searched(loss).transform(REGRETS), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("n_classes", "limit"), [(2, 0.4), pytest.param(3, None, marks=pytest.mark.slow)]
)
@pytest.mark.parametrize("loss", MULTICLASS_LOSSES, ids=repr)
def test_a_multiclass_bound_holds_on_random_distributions(loss, n_classes, limit):
    rng = np.random.default_rng(0)
    bound = consistency_bound(loss, n_classes=n_classes, score_limit=limit)
    truth = rng.dirichlet(np.full(n_classes, 0.7), size=100)
    scores = rng.uniform(-1, 1, truth.shape) * (limit or rng.exponential(size=(100, 1)))
    regrets, surrogate = (
        conditional_regret(which, truth, scores, score_limit=limit)
        for which in ("zero_one", loss)
    )
    assert (bound.transform(regrets) <= surrogate + 1e-9).all()
    assert regrets.mean() <= bound.inverse_transform(surrogate.mean())
    if bound.kind != "estimate":
        found = searched(loss, n_classes=n_classes, score_limit=limit)
        slack = found.transform(NODES) - bound.transform(NODES)
        assert slack.min() > -1e-8
        assert (slack.max() < 1e-8) == (bound.kind == "tight")


@pytest.mark.parametrize("limit", [None, 0.4])
@pytest.mark.parametrize("loss", MARGIN_LOSSES, ids=repr)
def test_a_binary_bound_holds_on_random_distributions(loss, limit):
    rng = np.random.default_rng(0)
    truth, scores = rng.random(500), rng.uniform(-1, 1, 500) * (limit or 3)
    regrets, surrogate = (
        conditional_regret(which, truth, scores, score_limit=limit)
        for which in ("zero_one", loss)
    )
    bound = consistency_bound(loss, score_limit=limit)
    assert (bound.transform(regrets) <= surrogate + 1e-9).all()


@pytest.mark.slow
@pytest.mark.parametrize("loss", [CompSumLoss("mae"), ConstrainedLoss("linear_core")])
def test_the_search_does_not_refute_a_closed_form_for_more_classes(loss):
    claim = consistency_bound(loss, n_classes=4).transform
    assert find_counterexample(loss, claim, n_classes=4) is None


def test_a_closed_form_takes_any_number_of_classes():
    bound = consistency_bound(CompSumLoss("mae"), n_classes=10**6)
    assert (bound.transform(0.5), bound.growth_rate) == (pytest.approx(0.5e-6), 1)


@pytest.mark.parametrize(("limit", "value"), [(0.5, 0.0647), (1, 0.1011)])
def test_limited_scores_cost_cross_entropy_its_calibration(limit, value):
    bound = consistency_bound(CompSumLoss(), n_classes=3, score_limit=limit)
    assert bound.transform(0.5) == pytest.approx(value, abs=2e-4)
    # Up to this regret, the two likeliest classes both sit at the upper limit.
    blind = 1 / (1 + 2 * math.exp(2 * limit))
    assert blind <= bound.inverse_transform(0) < blind + 0.03
    assert (bound.kind, bound.is_calibrated) == ("estimate", False)


@pytest.mark.parametrize(
    ("loss", "n_classes"),
    [
        (lambda margins: (-margins).relu(), None),
        (lambda margins: torch.log(1 + margins.exp()), None),  # The sign is wrong.
        (torch.square, None),
        (MaxLoss("hinge"), 3),
        (SumLoss("hinge"), 3),
        (lambda scores, y: CompSumLoss()(-scores, y), 3),
    ],
)
def test_losses_that_are_not_calibrated(loss, n_classes):
    bound = consistency_bound(loss, n_classes=n_classes)
    assert (bound.is_calibrated, bound.growth_rate) == (False, math.inf)
    assert bound.inverse_transform(0) > 0.1


@pytest.mark.parametrize(
    ("loss", "options", "expected"),
    [
        (lambda margins: margins <= 0, {}, REGRETS),
        (lambda margins: (1 - margins) ** 2, {}, REGRETS**2),
        (lambda margins: 1 - margins, {"score_limit": 2}, 2 * REGRETS),
        (lambda margins: torch.exp(-margins), {}, 1 - np.sqrt(1 - REGRETS**2)),
    ],
)
def test_callables_that_jump_rise_or_overflow(loss, options, expected):
    found = consistency_bound(loss, **options).transform(REGRETS)
    assert_allclose(found, expected, atol=1e-6)


def test_a_transformation_that_is_not_convex_is_replaced_by_its_envelope():
    def steps(margins):
        losses = torch.tensor([3, 1, 0.9, 0.2, 0], dtype=torch.float64)
        return losses[(margins.round().clamp(-2, 2) + 2).long()]

    # At the regret t, the scores -1, 1 and 2 risk 0.6 + 0.4 t, 0.6 - 0.4 t and
    # 1.5 - 1.5 t, and the score 0 risks 0.9. The excess is 0.8 t until t = 0.75, then
    # 0.3 + 0.4 t until t = 9 / 11. The envelope is the chord to that point.
    expected = [0.5 * (0.3 + 0.4 * 9 / 11) / (9 / 11), 0.9]
    assert_allclose(consistency_bound(steps).transform([0.5, 1]), expected, atol=1e-3)


def test_an_estimate_errs_on_the_safe_side_between_its_nodes():
    regrets, loss = np.linspace(0, 1, 1001), CompSumLoss("exponential")
    found = searched(loss, n_classes=3).transform(regrets)
    slack = 1 - np.sqrt(1 - regrets**2) - found
    assert slack.min() > -1e-12
    assert slack[regrets < 0.8].max() < 0.005


@pytest.mark.slow
@pytest.mark.parametrize("phi", LINEAR_CORES, ids=repr)
def test_the_linear_bound_of_linear_core_is_refuted_for_three_classes(phi):
    loss = SumLoss(phi)
    assert find_counterexample(loss, lambda t: t, n_classes=2) is None
    case = find_counterexample(loss, lambda t: t, n_classes=3)
    truth, scores = case["probabilities"][0], case["scores"][0]

    def risk(scores):
        return truth @ loss(torch.tensor(scores).expand(3, 3), torch.arange(3)).numpy()

    excess = risk(scores) - optimize.minimize(risk, np.zeros(3)).fun
    assert case["surrogate_regret"] == pytest.approx(excess, abs=1e-7)
    assert case["regret"] == pytest.approx(truth.max() - truth[scores.argmax()])
    assert excess < 0.7 * case["regret"]
    assert consistency_bound(loss, n_classes=3).growth_rate == 2


def test_the_worked_counterexample():
    case = [[0.41, 0.39, 0.20]], [[2.098612, 2.098613, 0]]
    assert conditional_regret("zero_one", *case) == pytest.approx(0.02)
    excess = conditional_regret(SumLoss("linear_core"), *case)
    assert excess == pytest.approx(0.004172, abs=1e-6)


@pytest.mark.parametrize(
    ("loss", "n_classes"), [("logistic", None), (ConstrainedLoss("hinge"), 5)]
)
def test_a_counterexample_can_be_replayed(loss, n_classes):
    case = find_counterexample(loss, lambda t: 2 * t, n_classes=n_classes)
    row = case["probabilities"], case["scores"]
    assert conditional_regret("zero_one", *row) == pytest.approx(case["regret"])
    assert conditional_regret(loss, *row) == pytest.approx(case["surrogate_regret"])


def test_a_claim_that_is_a_thousandth_too_strong_is_refuted():
    claim = consistency_bound("logistic").transform
    assert find_counterexample("logistic", claim) is None
    assert find_counterexample("logistic", lambda t: 1.001 * claim(t)) is not None


def test_a_subclass_with_its_own_formula_gets_its_own_bound():
    class Shallow(Hinge):
        def __call__(self, margins):
            return super().__call__(margins / 4)

    class Halved(CompSumLoss):
        def __call__(self, scores, y):
            return super().__call__(scores, y) / 2

    assert consistency_bound(Shallow()).transform(0.5) == pytest.approx(0.5)
    halved = consistency_bound(Halved(), n_classes=3)
    assert halved.transform(0.5) == pytest.approx(0.130812 / 2, abs=1e-6)


@pytest.mark.parametrize("make", [consistency_bound, searched])
def test_shapes_ends_and_pickling(make):
    bound = pickle.loads(pickle.dumps(make(Logistic())))
    assert type(bound.transform(1)) is type(bound.inverse_transform(1)) is float
    assert bound.transform(np.zeros((2, 3))).shape == (2, 3)
    assert bound.inverse_transform([0, 5, np.inf]).tolist() == [0, 1, 1]
    assert bound.inverse_transform(0.02) == pytest.approx(0.199330, abs=1e-6)


def unequal(scores, y):
    return (1 + y) * CompSumLoss()(scores, y)


@pytest.mark.parametrize(
    ("loss", "options", "cause"),
    [
        ("mse", {}, "'linear_core'"),
        (Hinge, {}, "an instance"),
        ("hinge", {"n_classes": 3}, "name its form"),
        (SumLoss(), {}, "n_classes"),
        (SumLoss(), {"n_classes": 1}, "2 or more"),
        (SumLoss(), {"n_classes": 3.0}, "integer"),
        (OneVsAllLoss(), {"n_classes": 101}, "up to 100"),
        ("hinge", {"score_limit": 0}, "above 0"),
        ("hinge", {"score_limit": np.nan}, "above 0"),
        (torch.log, {}, "NaN or infinite"),
        (lambda margins: Logistic()(margins.float()), {}, "Keep the float64"),
        (torch.neg, {}, "Pass a score_limit"),
        (lambda s, y: -s.gather(1, y[:, None])[:, 0], {"n_classes": 3}, "score_limit"),
        (unequal, {}, r"loss\(margins\)"),
        (unequal, {"n_classes": 3}, "all classes alike"),
        (torch.nn.CrossEntropyLoss(), {"n_classes": 3}, "reduction='none'"),
    ],
)
def test_bad_losses(loss, options, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        consistency_bound(loss, **options)


def test_bad_regrets_and_claims():
    bound = consistency_bound("hinge")
    with pytest.raises(ValueError, match="cannot exceed 1"):
        bound.transform(1.1)
    with pytest.raises(ValueError, match="negative or NaN"):
        bound.inverse_transform([0.1, np.nan])
    with pytest.raises(TypeError, match="a bound's transform"):
        find_counterexample("hinge", bound)
    with pytest.raises(ValueError, match="without NaN"):
        find_counterexample("hinge", lambda t: t * np.nan)
