from itertools import product

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from sklearn_metro.losses import (
    MultilabelMetricLoss,
    cost_sensitive_loss,
    label_set_loss,
)
from sklearn_metro.metrics import BalancedAccuracy, FBeta, metric_score
from tests.data import multilabel

COSTS = (-0.8, 0.6, 0.6, 0)


def random_batch(n_rows, n_labels):
    generator = torch.Generator().manual_seed(0)
    scores = torch.randn(n_rows, n_labels, generator=generator, dtype=torch.float64)
    return scores.requires_grad_(), torch.rand(
        n_rows, n_labels, generator=generator
    ) < 0.3


@pytest.mark.parametrize(
    ("q", "expected"), [(0, 20.088966), (0.5, 12.665463), (1, 8.732943)]
)
def test_worked_values(q, expected):
    scores, y = torch.tensor([[0.5, -0.25, 0.1]]), torch.tensor([[1, -1, -1]])
    assert 8 * label_set_loss(scores, y, q=q, costs=COSTS) == pytest.approx(expected)


@pytest.mark.parametrize("q", [0, 0.3, 1, 2])
@pytest.mark.parametrize("n_labels", [1, 4, 8])
def test_equal_to_the_double_sum_over_all_label_sets(q, n_labels):
    scores, y = random_batch(3, n_labels)
    tp, fp, fn, tn = 0.1, 0.7, 1.9, -0.3
    sets = np.array(list(product([-1, 1], repeat=n_labels)))
    found = label_set_loss(scores, y, q=q, costs=(tp, fp, fn, tn), reduction="none")
    for h, true, value in zip(
        scores.detach().numpy(), y.numpy(), found.tolist(), strict=True
    ):
        cost = np.where(sets > 0, np.where(true, tp, fp), np.where(true, fn, tn)).sum(1)
        inner = np.exp((sets[None] - sets[:, None]) @ h).sum(1)
        terms = (1 - inner**-q) / q if q else np.log(inner)
        assert value == pytest.approx(np.mean((cost.max() - cost) * terms), rel=1e-10)
    assert torch.autograd.gradcheck(lambda s: label_set_loss(s, y, q=q), scores)


@pytest.mark.parametrize("size", [1, 1e4])
@pytest.mark.parametrize(
    "loss",
    [
        label_set_loss,
        lambda s, y: label_set_loss(s, y, q=0.5),
        MultilabelMetricLoss(FBeta(), average="macro"),
    ],
)
def test_finite_at_ten_thousand_labels(loss, size):
    scores, y = random_batch(4, 10_000)
    for labels in (y, y, y & False):
        value = loss(size * scores.float(), labels)
        assert value.isfinite()
        assert torch.autograd.grad(value, scores)[0].isfinite().all()


def test_the_level_is_the_metric_of_the_counts_seen_in_training_mode():
    scores, y = random_batch(50, 4)
    criterion = MultilabelMetricLoss(FBeta(), momentum=0)
    assert_close(criterion(scores, y), cost_sensitive_loss(scores.ravel(), y.ravel()))
    level, prior = metric_score(y, scores > 0, average="micro"), y.double().mean()
    expected = cost_sensitive_loss(
        scores.ravel(), y.ravel(), costs=FBeta().costs(level)
    )
    restored = MultilabelMetricLoss(FBeta(), momentum=0).eval()
    restored.load_state_dict(criterion.state_dict())
    restored(-scores, y)
    assert_close(
        restored(scores, y), expected / (prior * (2 - level) + (1 - prior) * level)
    )


@pytest.mark.parametrize("average", ["micro", "macro"])
def test_a_plain_torch_loop_learns_the_metric(average):
    X, Y = (torch.tensor(part).float() for part in multilabel(2000))

    def flagged(metric):
        weights = torch.zeros(6, 4, requires_grad=True)
        optimizer = torch.optim.Adam([weights], 0.2)
        criterion = MultilabelMetricLoss(metric, average=average, momentum=0.5)
        for _ in range(150):
            optimizer.zero_grad()
            criterion(X @ weights[:-1] + weights[-1], Y).backward()
            optimizer.step()
        return X @ weights[:-1] + weights[-1] > 0

    for_recall, for_precision = flagged(FBeta(3)), flagged(FBeta(0.3))
    for beta, good, bad in (
        (3, for_recall, for_precision),
        (0.3, for_precision, for_recall),
    ):
        values = [metric_score(Y, p, FBeta(beta), average=average) for p in (good, bad)]
        assert values[0] > values[1] + 0.1
    assert for_precision.sum() < flagged(BalancedAccuracy()).sum()


def test_bad_input():
    scores, y = random_batch(3, 2)
    criterion = MultilabelMetricLoss(FBeta())
    with pytest.raises(ValueError, match="finite"):
        criterion(scores, y, torch.full((3,), torch.nan))
    assert not criterion.counts.isnan().any()
    with pytest.raises(TypeError, match="FBeta"):
        MultilabelMetricLoss("f1")
    with pytest.raises(ValueError, match="'macro'"):
        MultilabelMetricLoss(FBeta(), average="samples")
    with pytest.raises(ValueError, match="shape"):
        label_set_loss(scores, y[:, :1])
    with pytest.raises(ValueError, match="not negative"):
        label_set_loss(scores, y, q=-1)


def warmed(n_labels=4, **options):
    """Return a criterion that has counted one batch."""
    criterion = MultilabelMetricLoss(FBeta(2), momentum=0.5, **options)
    scores, y = random_batch(40, n_labels)
    criterion(scores + y, y)
    return criterion


@pytest.mark.parametrize("average", ["micro", "macro"])
@pytest.mark.parametrize("loss", ["logistic", "hinge"])
def test_a_soft_target_is_the_expectation_over_hard_ones(average, loss):
    scores, p = random_batch(1, 4)[0], torch.tensor([[0.2, 0.9, 0.0, 0.5]]).double()
    sets = torch.tensor(list(product([0, 1], repeat=4)))
    chances = torch.where(sets > 0, p, 1 - p).prod(1)
    soft, hard = (warmed(average=average, loss=loss) for _ in range(2))
    assert_close(soft(scores, p), hard(scores.expand(16, 4), sets, chances))
    assert_close(soft.counts, hard.counts)


@pytest.mark.parametrize("filler", [torch.nan, -100, 1])
@pytest.mark.parametrize("signed", [False, True])
def test_unknown_labels_are_as_if_absent(filler, signed):
    scores, y = random_batch(30, 4)
    known = random_batch(31, 4)[1][1:] | (scores > 0.5)
    given = (2 * y.double() - 1 if signed else y.double()).where(known, filler)
    masked, flat = (MultilabelMetricLoss(FBeta(), reduction="sum") for _ in range(2))
    for _ in range(2):  # Pooled counts do not care which label an entry belongs to.
        value = 4 * masked(scores.where(known, torch.inf), given, mask=known)
        expected = flat(scores[known], y[known])
        assert_close(value, expected)
    assert_close(masked.counts.sum(1), flat.counts[:, 0])
    assert_close(*(torch.autograd.grad(v, scores)[0] for v in (value, expected)))
    assert masked(scores, given, mask=known & False) == 0


@pytest.mark.parametrize("context", [torch.no_grad, torch.inference_mode, None])
def test_evaluation_leaves_no_trace_even_before_the_first_step(context):
    scores, y = random_batch(30, 4)
    plain, watched = (MultilabelMetricLoss(FBeta(), momentum=0.5) for _ in range(2))
    for _ in range(3):
        with (context or torch.enable_grad)():
            assert watched.train(context is not None)(-scores[:5], ~y[:5]).isfinite()
        assert watched.train()(scores, y) == plain(scores, y)
    assert torch.equal(watched.counts, plain.counts)


def test_two_classes_are_one_label():
    scores, y = random_batch(30, 1)
    expected = warmed(1)(scores, y)
    assert_close(warmed(1)(scores[:, 0], y[:, 0]), expected)
    logits = torch.cat([1 + 0 * scores, 1 + scores], dim=1)
    assert_close(warmed(1)(logits, y[:, 0].long()), expected)


@pytest.mark.parametrize(
    ("y", "mask", "cause"),
    [
        ([[0, -1], [1, 0]], None, "pass a mask"),
        ([[0, 1.5], [1, 0]], None, r"in \[0, 1\]"),
        ([[0, torch.nan], [1, 0]], None, "pass a mask"),
        ([[0, 1], [1, 0]], [True, False], "mask has shape"),
        ([[0, 1], [1, 0]], [[1, 0.5], [1, 1]], "booleans"),
    ],
)
def test_bad_targets(y, mask, cause):
    criterion = MultilabelMetricLoss(FBeta())
    with pytest.raises(ValueError, match=cause):
        criterion(torch.zeros(2, 2), torch.tensor(y), mask=mask and torch.tensor(mask))
    assert not criterion.counts.numel()
