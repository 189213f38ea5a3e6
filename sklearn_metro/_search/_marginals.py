"""Cross-fitted label scores, keeping only each row's best candidates."""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .._inputs.features import dense
from .._inputs.memory import check_memory, working_bytes
from .._inputs.nested import is_frozen
from .._tensors import row_blocks, to_numpy, to_tensor
from .._top_k import best_positions
from ..models._base import Blend
from ..models._objectives import MarginObjective, constant_scores, is_constant
from ._calibration import IDENTITY, RowScores, calibrate, fit_calibration
from ._cross_fit import CrossFit, CrossFitter

# One penalty serves all labels, and this many of them are enough to choose it on.
_LABELS_TO_TUNE_ON = 16


def prior_scores(priors: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the labels' prior log-odds; a constant one's lie beyond the rarest's."""
    return constant_scores(priors, 1 / priors[priors > 0].min())


class LabelModel(NamedTuple):
    """Fitted models whose mean scores the labels, with what makes that a probability."""

    members: list[Any]
    priors: NDArray[np.float64]
    calibration: NDArray[np.float64]

    def mean(self) -> Blend:
        """Return the mean of the models."""
        return Blend.mean(self.members, len(self.priors))

    def known_labels(self) -> NDArray[np.bool_]:
        """Say which labels were always or never on in the rows that trained the models."""
        return is_constant(self.priors) & (not is_frozen(self.members[0]))

    def probabilities(self, scores: RowScores) -> Tensor:
        """Return the probabilities of the scored labels."""
        values = calibrate(
            scores, prior_scores(self.priors), self.calibration
        ).sigmoid_()
        known = to_tensor(self.known_labels())
        if not known.any():
            return values
        priors = to_tensor(self.priors.round(), values.dtype)
        return torch.where(known[scores.labels], priors[scores.labels], values)


def fit_label_model(
    fitter: CrossFitter, n_candidates: int | None
) -> tuple[LabelModel, RowScores]:
    """Return the recalibrated model, and the held-out rows' best scores."""
    blend, scores = _cross_fit_labels(fitter, n_candidates)
    task, first = fitter.task, blend.members[0]
    priors = task.weight @ task.labels / task.weight.sum()
    if is_frozen(first) and hasattr(first, "predict_proba"):
        return LabelModel(blend.members, priors, IDENTITY.copy()), scores
    calibration = calibrate_held_out(fitter, scores, prior_scores(priors))
    return LabelModel(blend.members, priors, calibration), scores


def calibrate_held_out(
    fitter: CrossFitter, scores: RowScores, priors: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Fit the shared recalibration to the scores of the fitter's held-out rows."""
    rows, task = fitter.held_out_rows, fitter.task
    labels = task.labels.tocsr()[rows]
    if scores.labels.shape != labels.shape:
        index = np.arange(len(rows)).repeat(scores.labels.shape[1])
        labels = labels[index, to_numpy(scores.labels).ravel()]
    positive = to_tensor(dense(labels).reshape(scores.labels.shape))
    are_log_odds = "probabilities" not in fitter.model._lacks
    return fit_calibration(
        scores,
        positive,
        task.weight[rows],
        priors,
        fitter.seed,
        are_log_odds=are_log_odds,
    )


def tune_label_penalty(fitter: CrossFitter) -> CrossFit:
    """Return the plain logistic fit of least held-out loss, on a sample of the labels.

    The sample is spread evenly over the labels in order of frequency, each counted by
    the root of its frequency, since common labels make up more of the loss.
    """
    task = fitter.task
    columns = np.arange(task.n_labels)
    priors = MarginObjective.plain(columns).priors(task, np.arange(len(task.weight)))
    rarity = np.minimum(priors, 1 - priors).clip(min=0).round(12)
    if len(columns) > _LABELS_TO_TUNE_ON and len(fitter.trainer.penalties) > 1:
        order = np.argsort(rarity, kind="stable")
        mass = np.sqrt(rarity[order]).cumsum()
        steps = (np.arange(_LABELS_TO_TUNE_ON) + 0.5) / _LABELS_TO_TUNE_ON
        columns = np.unique(order[np.searchsorted(mass, steps * mass[-1])])
    negligible = 0.01 * rarity[columns].sum()
    return fitter.tune_penalty(MarginObjective.plain(columns), negligible)


def best_candidates(scores: RowScores, n_candidates: int | None) -> RowScores:
    """Keep each row's highest scores, in the order of their labels."""
    if n_candidates is None or n_candidates >= scores.scores.shape[1]:
        return scores
    kept = best_positions(scores.scores, n_candidates)
    return scores._replace(
        scores=scores.scores.gather(1, kept), labels=scores.labels.gather(1, kept)
    )


def _cross_fit_labels(
    fitter: CrossFitter, n_candidates: int | None
) -> tuple[Blend, RowScores]:
    """Return the mean of the fold models, and the held-out rows' best scores.

    Labels are fitted a block at a time where the model allows it, so that the scores
    of all labels on all rows are never held together.
    """
    trainer, n_labels = fitter.trainer, fitter.task.labels.shape[1]
    if trainer.batched:  # Single precision, in the blocks and once more when joined.
        n_features = fitter.task.X.shape[1]
        check_memory(
            8 * n_labels * n_features,
            f"A linear model of {n_labels:,} labels on {n_features:,} features",
            "Use fewer features, or estimator=MLPModel(), whose labels share a layer.",
        )
    alpha = trainer.penalties[0]
    if len(trainer.penalties) > 1:
        alpha = tune_label_penalty(fitter).objective.alpha
    blocks, best = [], None
    unconverged: list[Any] = []
    # A block's scores are ranked and merged, in a few copies.
    most = int(working_bytes() / 32 / len(fitter.held_out_rows))
    size = min(trainer.label_block, max(most, 32)) if trainer.label_block else n_labels
    for block in row_blocks(n_labels, size):
        columns = np.arange(block.start, block.stop)
        objective = MarginObjective.plain(columns)._replace(alpha=alpha)
        (fit,) = fitter.fit([objective], [None])
        new = best_candidates(
            RowScores.of(fit.held_out(), to_tensor(columns)), n_candidates
        )
        best = new if best is None else best_candidates(_merge(best, new), n_candidates)
        blocks.append(trainer.export(fit.mean()))
        unconverged = unconverged or [s for s in fit.states if not s.converged]
    trainer.warn_if_unconverged(unconverged)
    assert best is not None
    return trainer.join(blocks), best


def _merge(first: RowScores, second: RowScores) -> RowScores:
    return RowScores(
        torch.cat([first.scores, second.scores], dim=1),
        torch.cat([first.labels, second.labels], dim=1),
        torch.logaddexp(first.log_sum, second.log_sum),
        torch.maximum(first.largest, second.largest),
    )
