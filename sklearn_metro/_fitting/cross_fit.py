"""Cross-fitting: train on each fold, and score the rows that it held out."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._inputs.folds import Fold, Rows, slights_rows
from .._inputs.memory import USE_TREE, check_memory
from .._inputs.seeds import child_seed
from .._inputs.used_columns import UsedColumns
from .._tensors import row_blocks, to_tensor
from ..models._base import Blend, Job, Model, Trainer
from ..models._objectives import Objective, Task
from ..models._values import trainer_of

#: True, False or "auto".
Refit = bool | str


def refit_if_cheap(model: Model) -> Refit:
    """Prefer one model trained on all rows, except where it needs rows to stop on."""
    return "auto" if model._can.early_stopping else True


@dataclass(frozen=True, eq=False)
class CrossFit:
    """One objective's fit on each fold; ``states`` are what the trainer keeps of them."""

    fitter: "CrossFitter"
    objective: Any
    states: list[Any]

    def scores(self) -> Tensor:
        """Return the held-out scores, in the order of ``CrossFitter.held_out_rows``."""
        scores = torch.cat([state.held_out for state in self.states]).cpu()
        if not scores.isfinite().all():
            raise ValueError(
                "The model gave NaN or infinite scores on held-out rows. Check its "
                "settings, the loss, and the scale of X."
            )
        return scores

    def loss(self) -> float:
        """Return the weighted mean of the objective's loss on the held-out rows."""
        task, rows, scores = self.fitter.task, self.fitter.held_out_rows, self.scores()
        objective, weight = self.objective.by_row(task, rows), task.weight[rows]
        total = sum(
            float(
                (objective.row_losses(scores[b], rows[b]) * to_tensor(weight[b])).sum()
            )
            for b in row_blocks(len(rows), 2**20 // scores.shape[1])
        )
        return total / float(weight.sum())

    def fold(self, index: int) -> "CrossFit":
        """Return the fit on one of the folds."""
        fitter = self.fitter.with_folds([self.fitter.folds[index]])
        return CrossFit(fitter, self.objective, [self.states[index]])

    def fold_mean(self) -> Blend:
        """Return the mean of the fold models, for use during the fit."""
        mean = Blend.mean(self.states, self.objective.n_outputs)
        return self.fitter.trainer.export(mean)

    @cached_property
    def final_states(self) -> list[Any]:
        """The states to predict with: one fitted on all rows, or else the folds' own."""
        fitter = self.fitter
        if not fitter.refits:
            return self.states
        sizes = [fitter.task.weight[fold.train].sum() for fold in fitter.folds]
        start = self.fold(fitter.trainer.refit_start(self.states, sizes))
        return fitter.on_all_rows().fit([self.objective], [start])[0].states


class CrossFitter:
    """Runs a model's objectives over one fixed list of folds.

    ``refit`` says whether a fit that is kept is trained once more, on all rows. "auto"
    does so if the mean of the fold models would slight some rows.
    """

    def __init__(
        self,
        model: Model,
        task: Task,
        folds: Sequence[Fold],
        seed: int,
        *,
        refit: Refit = "auto",
    ) -> None:
        self.model, self.can, self.task = model, model._can, task
        self.folds, self.seed, self.refit = folds, seed, refit

    @cached_property
    def trainer(self) -> Trainer[Any]:
        """The model's trainer, which holds the data in the form that it reads."""
        return trainer_of(self.model, self.task)

    @property
    def searches_penalty(self) -> bool:
        """Whether the model leaves its penalty to be chosen on held-out rows."""
        return len(self.trainer.penalties) > 1

    @property
    def refits(self) -> bool:
        """Whether a fit that is kept has yet to be trained on all rows."""
        if not (self.can.training and len(self.folds[0].test)):
            return False
        if self.refit == "auto":
            return slights_rows(self.folds, self.task.weight)
        return bool(self.refit)

    @property
    def held_out_rows(self) -> Rows:
        """The folds' held-out rows, one fold after another."""
        return np.concatenate([fold.test for fold in self.folds])

    def with_task(self, **changes: Any) -> "CrossFitter":
        """Return a fitter on the same folds, whose task differs in some fields."""
        task = replace(self.task, **changes)
        return type(self)(self.model, task, self.folds, self.seed, refit=self.refit)

    def with_folds(self, folds: Sequence[Fold]) -> "CrossFitter":
        """Return a fitter on other folds, which shares the prepared data."""
        fitter = copy(self)
        fitter.folds, fitter.trainer = folds, self.trainer
        return fitter

    def on_all_rows(self) -> "CrossFitter":
        """Return a fitter whose one fold holds nothing out."""
        return self.with_folds([Fold.whole(self.task.weight)])

    def fit(
        self, objectives: Sequence[Objective], starts: Sequence[CrossFit | None]
    ) -> list[CrossFit]:
        """Fit objectives that share a loss; each fold continues from its own start."""
        seeds = [
            child_seed(self.seed, i) if len(fold.test) else self.seed
            for i, fold in enumerate(self.folds)
        ]
        refits = self.refits
        jobs = [
            Job(objective, fold, seeds[i], start and start.states[i], refits)
            for objective, start in zip(objectives, starts, strict=True)
            for i, fold in enumerate(self.folds)
        ]
        states, n_folds = self.trainer.fit(jobs), len(self.folds)
        return [
            CrossFit(self, objective, states[i * n_folds : (i + 1) * n_folds])
            for i, objective in enumerate(objectives)
        ]

    @property
    def _n_solved_features(self) -> int:
        """How many weights each output has during a fit, if the model is linear."""
        return UsedColumns.of(self.task.X).n_used if self.can.linear else 0

    def bytes_for(self, n_outputs: int, *, together: bool = False) -> tuple[int, int]:
        """Estimate the memory of one cross-fit's held-out scores, and of its weights.

        Outputs that must be solved ``together`` also need the solver's working copies.
        """
        n_scores = sum(len(fold.test) for fold in self.folds)
        n_weights = len(self.folds) * self._n_solved_features
        if together:
            n_scores = 4 * len(self.folds) * len(self.task.weight)
            n_weights *= 16
        return 24 * n_outputs * n_scores, 8 * n_outputs * n_weights

    def check_memory(
        self,
        n_outputs: int,
        doing: str,
        cure: str,
        *,
        together: bool = False,
        copies: int = 1,
    ) -> None:
        """Refuse outputs that cannot fit; ``cure`` is for when the rows are the cause."""
        of_rows, of_features = self.bytes_for(copies * n_outputs, together=together)
        size = f"{len(self.task.weight):,} rows"
        if of_features > of_rows:
            size = f"{self._n_solved_features:,} features"
            cure = "Use fewer features, or fewer folds, as with cv=0.2."
        if self.task.outputs == "labels":
            cure += f" {USE_TREE}"
        check_memory(of_rows + of_features, f"{doing} on {size}", cure)
        self.check_coefficients(n_outputs)

    def check_coefficients(self, n_outputs: int) -> None:
        """Refuse a linear model whose ``coef_`` cannot be held, in single precision.

        It has zeros for the unused columns, and is put together from the used ones.
        """
        if not self.can.linear:
            return
        n_features, cure = self.task.X.shape[1], "Use fewer features."
        if self.task.outputs == "labels":
            cure += f" The labels of estimator=MLPModel() share a layer. {USE_TREE}"
        check_memory(
            4 * n_outputs * (n_features + self._n_solved_features),
            f"A linear model of {n_outputs:,} outputs on {n_features:,} features",
            cure,
        )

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
        return CrossFitter(self.model, sampled, folds, self.seed, refit=self.refit)
