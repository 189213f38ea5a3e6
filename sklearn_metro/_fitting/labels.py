"""Cross-fit a plain logistic model of each label, keeping each row's best candidates."""

import numpy as np
from scipy.special import log_expit

from .._inputs.memory import working_bytes
from .._inputs.used_columns import UsedColumns
from .._inputs.weights import as_row_counts, counts_of_rows
from .._tensors import row_blocks, to_numpy
from ..models._base import Blend
from ..models._objectives import MarginObjective
from .cross_fit import CrossFit, CrossFitter
from .label_calibration import (
    LabelCalibration,
    RowScores,
    calibrate_labels,
    true_labels,
)
from .out_of_fold import export
from .path import tune_penalty
from .selection import Gain

# One penalty serves all labels, and this many of them are enough to choose it on.
_LABELS_TO_TUNE_ON = 16


def fit_marginals(
    fitter: CrossFitter, n_candidates: int | None = None
) -> tuple[Blend, LabelCalibration, RowScores]:
    """Return the fitted models, their recalibration, and the held-out rows' best scores."""
    fit = _cross_fit_linear if fitter.can.linear else _cross_fit_labels
    if fitter.can.top_labels:
        fit = _cross_fit_candidates
    models, scores = fit(fitter, n_candidates)
    calibration = recalibrate(fitter, scores, are_log_odds=fitter.can.probabilities)
    return models, calibration, scores


def recalibrate(
    fitter: CrossFitter, scores: RowScores, *, are_log_odds: bool
) -> LabelCalibration:
    """Fit the recalibration, but keep a model's own probabilities unless they are poor.

    They are kept if the model was fitted elsewhere, or if the positives are too few to
    improve on them as a rule, unless the held-out rows show a clear gain.
    """
    own = LabelCalibration(fitter.task.priors, trained=fitter.can.training)
    if fitter.can.stacks:
        return own
    if fitter.can.training or not are_log_odds:
        usual = calibrate_labels(fitter, scores, are_log_odds=are_log_odds)
        if fitter.can.custom_loss or (usual.coefficients != own.coefficients).any():
            return usual
    fitted, rows = (
        calibrate_labels(fitter, scores, are_log_odds=False),
        fitter.held_out_rows,
    )
    signs = np.where(true_labels(fitter, scores), 1, -1).astype(np.int8)
    new, old = (
        log_expit(signs * each.log_odds(scores)).sum(1) for each in (fitted, own)
    )
    counts = counts_of_rows(as_row_counts(fitter.task.weight), rows)
    return fitted if Gain.paired(new, old, counts).exceeds(2) else own


def tune_label_penalty(fitter: CrossFitter) -> CrossFit:
    """Return the plain logistic fit of least held-out loss, on a sample of the labels.

    The sample is spread evenly over the labels in order of frequency, each counted by
    the root of its frequency, since common labels make up more of the loss.
    """
    task = fitter.task
    columns = np.arange(task.n_labels)
    priors = task.priors
    rarity = np.minimum(priors, 1 - priors).clip(min=0).round(12)
    if len(columns) > _LABELS_TO_TUNE_ON and fitter.searches_penalty:
        order = np.argsort(rarity, kind="stable")
        mass = np.sqrt(rarity[order]).cumsum()
        steps = (np.arange(_LABELS_TO_TUNE_ON) + 0.5) / _LABELS_TO_TUNE_ON
        columns = np.unique(order[np.searchsorted(mass, steps * mass[-1])])
    negligible = 0.01 * rarity[columns].sum()
    return tune_penalty(fitter, MarginObjective.plain(columns), negligible)


def fit_plain_labels(fitter: CrossFitter) -> CrossFit:
    """Fit the plain logistic loss of every label, at the penalty of least held-out loss."""
    tuned, n_labels = tune_label_penalty(fitter), fitter.task.n_labels
    if tuned.objective.n_outputs == n_labels:
        return tuned
    objective = MarginObjective.plain(np.arange(n_labels))
    return fitter.fit([objective._replace(alpha=tuned.objective.alpha)], [None])[0]


def _cross_fit_candidates(
    fitter: CrossFitter, n_candidates: int | None
) -> tuple[Blend, RowScores]:
    """Return the fitted models, and the best scores that they find of held-out rows."""
    fitter = fitter.with_task(n_candidates=n_candidates)
    objective = MarginObjective.plain(np.arange(fitter.task.n_labels))
    (fit,) = fitter.fit([objective], [None])
    labels = np.concatenate([fitter.trainer.scored_labels(s) for s in fit.states])
    return export(fit), RowScores.of(to_numpy(fit.scores()))._replace(labels=labels)


def _cross_fit_linear(
    fitter: CrossFitter, n_candidates: int | None
) -> tuple[Blend, RowScores]:
    """Fit and join the blocks of labels on the used columns, and widen only the result."""
    fitter.check_coefficients(fitter.task.n_labels)
    used = UsedColumns.of(fitter.task.X)
    if used.n_used < used.n_total:
        fitter = fitter.with_task(X=used.take(fitter.task.X))
    models, scores = _cross_fit_labels(fitter, n_candidates)
    (model,) = models.members
    model.coef_, model.n_features_in_ = used.scatter(model.coef_), used.n_total
    return models, scores


def _cross_fit_labels(
    fitter: CrossFitter, n_candidates: int | None
) -> tuple[Blend, RowScores]:
    """Return the fitted models, and the held-out rows' best scores.

    Labels are fitted a block at a time where the model allows it, so that the scores
    of all labels on all rows are never held together.
    """
    trainer, n_labels = fitter.trainer, fitter.task.n_labels
    alpha = trainer.penalties[0]
    if fitter.searches_penalty:
        alpha = tune_label_penalty(fitter).objective.alpha
    blocks, best = [], None
    # A block's scores are ranked and merged, in a few copies.
    most = int(working_bytes() / 32 / len(fitter.held_out_rows))
    size = min(trainer.label_block, max(most, 32)) if trainer.label_block else n_labels
    for block in row_blocks(n_labels, size):
        objective = MarginObjective.plain(np.arange(block.start, block.stop))
        (fit,) = fitter.fit([objective._replace(alpha=alpha)], [None])
        new = RowScores.of(to_numpy(fit.scores()), block.start).best(n_candidates)
        best = new if best is None else best.beside(new).best(n_candidates)
        blocks.append(export(fit))
    assert best is not None
    return trainer.join(blocks), best
