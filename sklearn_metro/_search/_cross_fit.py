"""Cross-fitting: train on each fold, and score the rows that it held out."""

from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from .._inputs.folds import Fold
from .._inputs.seeds import child_seed
from .._tensors import row_blocks, to_tensor
from ..models._base import Blend, Job, Model
from ..models._objectives import Objective, Task

# The share of the held-out loss that a step of a brief walk must save.
_PROGRESS = 3e-4


class CrossFit(NamedTuple):
    """One objective's fit on each fold."""

    objective: Any
    states: list[Any]

    def held_out(self) -> Tensor:
        """Return the held-out scores, in the order of ``CrossFitter.held_out_rows``."""
        scores = torch.cat([state.held_out for state in self.states]).cpu()
        if not scores.isfinite().all():
            raise ValueError(
                "The model gave NaN or infinite scores on held-out rows. Check its "
                "settings, the loss, and the scale of X."
            )
        return scores

    def mean(self) -> Blend:
        """Return the mean of the folds' fits, for the trainer to export."""
        return Blend.mean(self.states, self.objective.n_outputs)


class CrossFitter:
    """Runs a model's objectives over one fixed list of folds."""

    def __init__(
        self, model: Model, task: Task, folds: Sequence[Fold], seed: int
    ) -> None:
        self.model, self.folds, self.seed = model, folds, seed
        self.task, self.trainer = task, model._trainer(task)

    @property
    def held_out_rows(self) -> Any:
        """The folds' held-out rows, one fold after another."""
        return np.concatenate([fold.test for fold in self.folds])

    def with_labels(self, labels: Any) -> "CrossFitter":
        """Return a fitter of other labels, or of classes for None, on the same folds."""
        task = replace(self.task, labels=labels, monitor=None)
        return CrossFitter(self.model, task, self.folds, self.seed)

    def with_folds(self, folds: Sequence[Fold]) -> "CrossFitter":
        """Return a fitter on other folds, which shares the prepared data."""
        fitter = copy(self)
        fitter.folds = folds
        return fitter

    def bytes_for(self, n_outputs: int, *, together: bool = False) -> int:
        """Estimate the memory of one cross-fit: its held-out scores, and its weights.

        Outputs that must be solved ``together`` also need the solver's working copies.
        """
        n_scores = sum(len(fold.test) for fold in self.folds)
        n_weights = (
            len(self.folds) * self.task.X.shape[1] if self.trainer.batched else 0
        )
        if together:
            n_scores, n_weights = (
                4 * len(self.folds) * len(self.task.weight),
                16 * n_weights,
            )
        return 8 * n_outputs * (3 * n_scores + n_weights)

    def fit(
        self, objectives: Sequence[Objective], starts: Sequence[CrossFit | None]
    ) -> list[CrossFit]:
        """Fit objectives that share a loss; each fold continues from its own start."""
        jobs = [
            Job(objective, fold, child_seed(self.seed, i), start and start.states[i])
            for objective, start in zip(objectives, starts, strict=True)
            for i, fold in enumerate(self.folds)
        ]
        states, n_folds = self.trainer.fit(jobs), len(self.folds)
        return [
            CrossFit(objective, states[i * n_folds : (i + 1) * n_folds])
            for i, objective in enumerate(objectives)
        ]

    def fit_penalties(
        self,
        objective: Objective,
        alphas: Sequence[float | None],
        start: CrossFit | None,
    ) -> list[CrossFit]:
        """Fit one objective at several penalties, all from the same start."""
        objectives = [objective._replace(alpha=alpha) for alpha in alphas]
        return self.fit(objectives, [start] * len(alphas))

    def tune_penalty(self, objective: Objective, negligible: float = 1e-3) -> CrossFit:
        """Fit a convex objective at the trainer's penalty of least held-out loss.

        The walk goes from strong penalties to weak ones. It stops when the loss has
        clearly risen, or is ``negligible``: where the classes separate it falls for
        ever, and the decisions stay. A flat stretch is no reason to stop, since the
        signal may lie in a direction of small variance that only a weak penalty lets in.
        """
        if len(self.trainer.penalties) == 1:
            return next(self._walk(objective))
        path: list[tuple[float, CrossFit]] = []

        def strongest_of_the_best() -> CrossFit:
            least = min(loss for loss, _ in path)
            best = [fit for loss, fit in path if loss <= least + 1e-3 * abs(least)]
            return max(best, key=lambda fit: fit.objective.alpha)

        for fit in self._walk(objective):
            path.append((loss := self.held_out_loss(fit), fit))
            if loss > 1.02 * min(loss for loss, _ in path) or loss < negligible:
                break
        best = strongest_of_the_best()
        alphas = [best.objective.alpha * 10**power for power in (0.5, -0.5)]
        fits = self.fit_penalties(objective, alphas, best)
        path += [(self.held_out_loss(fit), fit) for fit in fits]
        return strongest_of_the_best()

    def tune_briefly(self, objective: Objective) -> CrossFit:
        """Walk as :meth:`tune_penalty` does, but only until a step does not help.

        It takes a third of the time, and serves where decisions barely depend on the
        penalty, as a router's do.
        """
        fits = self._walk(objective)
        best = next(fits)
        if len(self.trainer.penalties) == 1:
            return best
        least = self.held_out_loss(best)
        for fit in fits:
            loss = self.held_out_loss(fit)
            if loss > (1 - _PROGRESS) * least:
                break
            best, least = fit, loss
        return best

    def _walk(self, objective: Objective) -> Iterator[CrossFit]:
        """Yield a fit at each of the trainer's penalties, continued from the one before."""
        fit = None
        for alpha in self.trainer.penalties:
            (fit,) = self.fit_penalties(objective, [alpha], fit)
            yield fit

    def held_out_loss(self, fit: CrossFit) -> float:
        """Return the weighted mean of a fit's own loss on the held-out rows."""
        rows, scores = self.held_out_rows, fit.held_out()
        objective, weight = (
            fit.objective.by_row(self.task, rows),
            self.task.weight[rows],
        )
        total = sum(
            float(
                (objective.row_losses(scores[b], rows[b]) * to_tensor(weight[b])).sum()
            )
            for b in row_blocks(len(rows), 2**20 // scores.shape[1])
        )
        return total / float(weight.sum())

    def refit(self, fit: CrossFit) -> Any:
        """Fit an objective once more, on all rows, from its first fold's fit.

        Not for networks, which need held-out rows to stop on.
        """
        job = Job(fit.objective, Fold.whole(self.task.weight), self.seed, fit.states[0])
        return self.trainer.fit([job])[0]

    def sample(self) -> "CrossFitter | None":
        """Return a fitter on a sample that is ample for the model, if that saves work.

        The rarer class is thinned less, and weights restore the proportions. Each row
        stays in its fold, so a fit on the sample is a clean start for the same fold.
        """
        task, ample = self.task, self.trainer.ample_rows
        if task.outputs != "binary" or 2 * ample > np.count_nonzero(task.weight):
            return None
        positive = task.labels
        sizes = np.bincount(positive[task.weight > 0])
        rates = (ample / np.sqrt(sizes) / np.sqrt(sizes).sum()).clip(max=1)
        rates = np.maximum(rates, (ample / 8 / sizes).clip(max=1))
        rate = np.where(positive, rates[1], rates[0])
        kept = np.random.default_rng(self.seed).random(len(rate)) < rate
        kept &= task.weight > 0
        position = kept.cumsum() - 1
        folds = [
            Fold(*(position[rows[kept[rows]]] for rows in fold)) for fold in self.folds
        ]
        sampled = replace(
            task,
            X=task.X[np.flatnonzero(kept)],
            labels=positive[kept],
            weight=task.weight[kept] * (rates.max() / rate[kept]),
        )
        return CrossFitter(self.model, sampled, folds, self.seed)
