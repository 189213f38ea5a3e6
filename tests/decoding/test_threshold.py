import numpy as np
import pytest
import torch
from sklearn.metrics import f1_score

from sklearn_metro.decoding import _threshold
from sklearn_metro.decoding._threshold import all_cuts, best_cut, expected_cut
from sklearn_metro.metrics import FBeta


def cut(scores, y, weight):
    tensors = torch.tensor(scores), torch.tensor(y == 1), torch.tensor(weight).double()
    return best_cut(all_cuts(*tensors), FBeta())


def tied_scores(seed):
    rng = np.random.default_rng(seed)
    scores = rng.integers(-4, 5, 60).astype(float)
    return (
        scores,
        (scores + 3 * rng.normal(size=60) > 2).astype(int),
        rng.integers(1, 4, 60),
    )


@pytest.mark.parametrize("seed", range(10))
def test_without_sampling_error_it_is_the_best_of_all_thresholds(seed):
    scores, y, weight = tied_scores(seed)
    best = max(f1_score(y, scores > t, sample_weight=weight) for t in range(-5, 5))
    found = cut(scores, y, 1e12 * weight)
    assert f1_score(y, scores > found.threshold, sample_weight=weight) == pytest.approx(
        best
    )
    assert found.value == pytest.approx(best)
    assert found.threshold not in scores


@pytest.mark.parametrize("seed", range(10))
def test_weights_equal_repeated_rows_even_if_rounding_splits_them(seed):
    scores, y, weight = tied_scores(seed)
    rounding = 1e-15 * np.random.default_rng(seed).normal(size=weight.sum())
    repeated = cut(
        scores.repeat(weight) + rounding, y.repeat(weight), np.ones(weight.sum())
    )
    assert cut(scores, y, weight) == pytest.approx(tuple(repeated))


def test_the_standard_error_matches_the_spread_over_samples():
    rng = np.random.default_rng(0)
    scores = rng.integers(0, 2, (300, 1000)).astype(float)
    labels = (rng.random(scores.shape) < 0.02 + 0.4 * scores).astype(int)
    cuts = [cut(s, y, np.ones(1000)) for s, y in zip(scores, labels, strict=True)]
    assert np.std([c.value for c in cuts]) == pytest.approx(cuts[0].error, rel=0.15)


@pytest.mark.parametrize("decimals", [1, 8])
def test_sampled_cuts_have_exact_counts_and_nearly_the_best(decimals, monkeypatch):
    rng = np.random.default_rng(0)
    positive = rng.random(20_000) < 0.05
    scores = (rng.normal(size=20_000) + 2 * positive).round(decimals)
    data = [torch.from_numpy(a) for a in (scores, positive, rng.random(20_000))]
    exact = best_cut(all_cuts(*data), FBeta())
    monkeypatch.setattr(_threshold, "_MOST_SORTED", 16384)
    thresholds, counts = all_cuts(*data)
    flagged = (data[0] > thresholds[:, None]).double()
    assert len(thresholds) < 600
    assert flagged[[0, -1]].mean(1).tolist() == [0, 1]
    torch.testing.assert_close(counts.tp, flagged @ (data[2] * data[1]))
    torch.testing.assert_close(counts.fp, flagged @ (data[2] * ~data[1]))
    sampled = best_cut(all_cuts(*data), FBeta())
    assert sampled.value == pytest.approx(exact.value, abs=1e-3)


def test_expected_hits_steady_the_threshold_of_calibrated_scores():
    def f1(flagged, chance):
        return 2 * chance[flagged].sum() / (chance.sum() + flagged.sum())

    regrets, weight = [], torch.ones(500, dtype=torch.float64)
    for seed in range(40):
        rng = np.random.default_rng(seed)
        log_odds = torch.tensor(rng.normal(-4, 2, 500))
        chance = log_odds.sigmoid()
        positive = torch.tensor(rng.random(500)) < chance
        cuts = (
            expected_cut(log_odds, positive, weight, FBeta()),
            best_cut(all_cuts(log_odds, positive, weight), FBeta()),
        )
        best = max(f1(log_odds >= t, chance) for t in log_odds.topk(80).values)
        regrets.append([best - f1(log_odds > cut.threshold, chance) for cut in cuts])
    expected, counted = np.mean(regrets, axis=0)
    assert expected < counted / 3


def test_labels_overrule_probabilities_that_they_belie():
    rng = np.random.default_rng(0)
    log_odds, weight = torch.tensor(rng.normal(-3, 2, 5000)), torch.ones(5000).double()
    positive = torch.tensor(rng.random(5000)) < (3 * log_odds - 2).sigmoid()
    found = expected_cut(log_odds, positive, weight, FBeta())
    counted = best_cut(all_cuts(log_odds, positive, weight), FBeta())
    assert found.threshold == pytest.approx(counted.threshold, abs=0.05)
