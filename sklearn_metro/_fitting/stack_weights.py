"""Fit the combination of several families to their held-out scores."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import log_softmax
from torch.nn.functional import binary_cross_entropy_with_logits, silu

from .._tensors import row_blocks, spread_sample, to_numpy, to_tensor
from ..models._auto._combination import LabelNetwork, WeightedSum, label_terms
from ..models._objectives import constant_scores
from .calibration import fit_logistic
from .class_calibration import calibrate_classes
from .label_calibration import LEAST_POSITIVES, sample_pairs

# In rows of log loss: the pull of the weights towards each other, and the penalty on the
# labels' hidden layer.
_SHRINKAGE, _PENALTY = 5.0, 5.0
# A family with a smaller share of the scores' spread is not worth its time in predict.
_NEGLIGIBLE = 0.03
_N_HIDDEN = 16
# So many scores are enough for a calibration, and so many pairs of a row and a label for
# the labels' network and for their shares.
_AMPLE_SCORES, _AMPLE_PAIRS, _PAIRS_FOR_SHARES = 2**21, 100_000, 20_000


class Weighing(NamedTuple):
    """The combination of the families that have a share; each family's share and loss."""

    combination: WeightedSum | LabelNetwork
    shares: NDArray[np.float64]
    log_losses: NDArray[np.float64]


def weigh_classes(
    scores: Sequence[NDArray[Any]], codes: NDArray[Any], counts: NDArray[np.float64]
) -> Weighing:
    """Calibrate each family, and give them non-negative weights that lean to be equal."""
    some = spread_sample(len(codes), _AMPLE_SCORES // scores[0].shape[1])
    calibrations = [
        calibrate_classes(own[some], codes[some], counts[some]) for own in scores
    ]
    pairs = zip(calibrations, scores, strict=True)
    logs = np.stack([log_softmax(each.logits(own), axis=1) for each, own in pairs])
    losses = -logs[:, np.arange(len(codes)), codes] @ counts / counts.sum()
    # A family that tells nothing is calibrated to a constant, which any weight fits.
    spreads = (logs - logs.mean(axis=2, keepdims=True)).std(axis=1).mean(axis=1)
    kept = np.arange(len(scores))
    while True:
        weights, biases = _fit_weights(logs[kept], codes, counts)
        effects = weights * spreads[kept]
        if effects.min() >= _NEGLIGIBLE * effects.sum():
            break
        kept = np.delete(kept, effects.argmin())
    shares = np.zeros(len(scores))
    shares[kept] = weights / weights.sum()
    combination = WeightedSum([calibrations[i] for i in kept], weights, biases)
    return Weighing(combination, shares, losses)


def _fit_weights(
    logs: NDArray[np.float64], codes: NDArray[Any], counts: NDArray[np.float64]
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return each family's weight and each class's bias, of least penalised log loss."""
    n_families, _, n_classes = logs.shape
    targets = (codes[:, None] == np.arange(n_classes)) * counts[:, None]

    def loss(parameters: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        weights, biases = parameters[:n_families], parameters[n_families:]
        log_p = log_softmax(np.tensordot(weights, logs, 1) + biases, axis=1)
        errors = np.exp(log_p) * counts[:, None] - targets
        # A row's worth of penalty holds the sum near 1 and the biases near 0.
        uneven, excess = weights - weights.mean(), weights.sum() - 1
        penalty = _SHRINKAGE * uneven @ uneven + excess**2 + biases @ biases
        slopes = np.tensordot(logs, errors, 2) + _SHRINKAGE * uneven + excess
        gradient = np.append(slopes, errors.sum(axis=0) + biases)
        return penalty / 2 - np.vdot(targets, log_p), gradient

    found = minimize(
        loss,
        np.append(np.full(n_families, 1 / n_families), np.zeros(n_classes)),
        jac=True,
        method="L-BFGS-B",
        bounds=[(1e-6, None)] * n_families + [(None, None)] * n_classes,
    ).x
    return found[:n_families], found[n_families:]


def weigh_labels(
    scores: Sequence[NDArray[Any]],
    positive: NDArray[np.bool_],
    counts: NDArray[np.float64],
    priors: NDArray[np.float64],
    seed: int,
) -> Weighing:
    """Fit the labels' network to the families that have a share.

    The shares are those of two classes, with each label of each row as one case.
    """
    mean = np.mean(scores, axis=0)
    row, column, rate = sample_pairs(mean, positive, seed, _PAIRS_FOR_SHARES)
    of_pairs = [own[row, column, None].astype(np.float64) for own in scores]
    codes = positive[row, column].astype(np.intp)
    _, shares, losses = weigh_classes(of_pairs, codes, counts[row] / rate)
    kept = [own for own, share in zip(scores, shares, strict=True) if share]

    row, column, rate = sample_pairs(mean, positive, seed, _AMPLE_PAIRS)
    is_on, weight = positive[row, column], counts[row] / rate
    prior_scores, parts = constant_scores(priors, counts.sum()), []
    for rows in row_blocks(len(positive), 2**17 // len(priors)):
        block = label_terms(
            [own[rows] for own in kept], to_tensor(prior_scores, torch.float32)
        )
        pairs = slice(*np.searchsorted(row, [rows.start, rows.stop]))
        parts.append(to_numpy(block)[:, row[pairs] - rows.start, column[pairs]].T)
    terms = np.concatenate(parts, dtype=np.float64)
    is_ample = np.bincount(is_on, weight, 2).min() >= LEAST_POSITIVES
    if not is_ample:
        terms[:, len(kept) :] = 0
    linear = fit_logistic(terms, is_on, weight, seed, standardize=False)
    hidden, output = np.empty((len(linear), 0)), np.empty(0)
    if is_ample:
        hidden, output = _fit_hidden(terms, linear, is_on, weight, seed)
    layer = np.column_stack([linear, hidden])
    return Weighing(
        LabelNetwork(prior_scores, layer[:-1], layer[-1], output), shares, losses
    )


@torch.enable_grad()
def _fit_hidden(
    terms: NDArray[np.float64],
    linear: NDArray[np.float64],
    is_on: NDArray[np.bool_],
    counts: NDArray[np.float64],
    seed: int,
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return a layer that corrects a regression, biases last, and its units' weights."""
    center, factor = terms.mean(axis=0), 1 / terms.std(axis=0).clip(min=0.3)
    X, start, truth, weight = (
        to_tensor(array, torch.float32)
        for array in (
            (terms - center) * factor,
            terms @ linear[:-1] + linear[-1],
            is_on,
            counts,
        )
    )
    drawn = np.random.default_rng(seed).uniform(-1, 1, (len(linear), _N_HIDDEN))
    layer = to_tensor(drawn / len(linear) ** 0.5, torch.float32).requires_grad_()
    output = layer.new_zeros(_N_HIDDEN).requires_grad_()
    optimizer = torch.optim.LBFGS(
        [layer, output], max_iter=50, history_size=10, line_search_fn="strong_wolfe"
    )

    def loss() -> Any:
        optimizer.zero_grad()
        scores = start + silu(torch.addmm(layer[-1], X, layer[:-1])) @ output
        total: Any = binary_cross_entropy_with_logits(
            scores, truth, weight, reduction="sum"
        )
        total = total + _PENALTY * (layer[:-1].square().sum() + output.square().sum())
        total = total / (truth @ weight)
        total.backward()
        return total.detach()

    optimizer.step(loss)
    coef = to_numpy(layer[:-1]) * factor[:, None]
    return np.vstack([coef, to_numpy(layer[-1]) - center @ coef]), to_numpy(
        output
    ).astype(np.float64)
