"""The risks of a multi-class loss, and the search for its best scores."""

import math
from collections.abc import Callable
from itertools import combinations_with_replacement, permutations, product
from typing import Any

import torch
from torch import Tensor

from .._tensors import row_blocks
from ..losses import MulticlassLoss
from ..losses._multiclass import Known
from ._risks import Risks, WorstCases, regret_grid, weighted

# The worst case is sought among the predicted class, the likeliest, a third, and the rest.
_N_GROUPS = 4
# A search with a score for each class tries 2 ** n_classes moves at each step.
_MOST_FREE_SCORES = 10
_MOST_CLASSES = 100
_LEVELS = (30, 4, 1.5, 0.5, 0, -0.5, -1.5, -4, -30)
_MAX_STEPS = 150
_BLOCK = 2**20


class ClassRisks(Risks):
    """A score and a probability for each class, on the last axis.

    The methods also take fewer columns than classes. The last then stands for all the
    remaining classes: they share its score, and its probability is their sum.
    """

    def __init__(
        self, loss: Callable[..., Any], n_classes: int, score_limit: float | None
    ) -> None:
        super().__init__(loss, score_limit)
        self.n_classes = n_classes
        # The check is quadratic in the classes, and with more only closed forms are used.
        if n_classes <= _MOST_CLASSES:
            self._check_symmetry()

    def _check_symmetry(self) -> None:
        scores = torch.arange(1.0, 1 + self.n_classes, dtype=torch.float64).sin()[None]
        values = self._probe(self.losses, scores)
        # A rotation and a swap generate every order of the classes.
        classes = list(range(self.n_classes))
        for order in ([*classes[1:], 0], [1, 0, *classes[2:]]):
            if not self._probe(self.losses, scores[:, order]).allclose(
                values[:, order]
            ):
                raise ValueError(
                    "loss must treat all classes alike, but it changes when they are "
                    "renumbered. For unequal costs, see cost_sensitive_bound."
                )

    def losses(self, scores: Tensor) -> Tensor:
        """Return the loss of the scores for each column's class as the true one."""
        n_columns = scores.shape[-1]
        columns = torch.arange(self.n_classes).clamp(max=n_columns - 1)
        rows = scores.reshape(-1, n_columns)
        values = torch.empty_like(rows)
        for block in row_blocks(len(rows), _BLOCK // self.n_classes):
            full = rows[block][:, columns]
            for y in range(n_columns):
                values[block, y] = self._call(full, torch.full((len(full),), y))
        return values.reshape(scores.shape)

    def at(self, probabilities: Tensor, scores: Tensor) -> Tensor:
        """Return the risk of the scores; the leading axes broadcast."""
        return weighted(probabilities, self.losses(scores)).sum(-1)

    def least(self, probabilities: Tensor) -> Tensor:
        """Return the least risk for each row of probabilities."""
        if isinstance(self.loss, MulticlassLoss) and self.limit == math.inf:
            best = self.loss._best_scores(probabilities)
            if best is not None:
                return self.at(probabilities, best)
        self._check_size(_MOST_FREE_SCORES, "least risk")
        ordered = probabilities.sort(descending=True).values
        return self._minimize(ordered, first_wins=False)[0]

    def closed_form(self, regrets: Tensor) -> Known | None:
        """Return the error transformation that the loss itself knows, if any."""
        if not isinstance(self.loss, MulticlassLoss):
            return None
        return self.loss._transform(regrets, self.n_classes, self.limit)

    def worst_cases(self) -> WorstCases:
        """Search for the error transformation on a grid of regrets."""
        self._check_size(_MOST_CLASSES, "worst case")
        regrets = regret_grid(24)
        cases = _hard_cases(regrets, self.n_classes)
        flat = cases.flatten(0, 1)
        least, best = self._minimize(flat, first_wins=False)
        wrong, scores = self._minimize(flat, first_wins=True)
        # If the best scores are wrong, two searches must not part them by their errors.
        tied = _with_first_highest(best)
        risks = self.at(flat, tied)
        scores = torch.where((risks < wrong)[:, None], tied, scores)
        excess = self._excess(torch.minimum(risks, wrong), least)
        excess, worst = excess.view(len(regrets), -1).min(1)
        chosen = torch.arange(len(regrets)), worst
        columns = torch.arange(self.n_classes).clamp(max=flat.shape[1] - 1)
        probabilities = (cases[chosen] / columns.bincount())[:, columns]
        return WorstCases(
            regrets, excess, probabilities, scores.view_as(cases)[chosen][:, columns]
        )

    def _check_size(self, most: int, what: str) -> None:
        if self.n_classes > most:
            raise ValueError(
                f"The {what} of this loss must be searched for, which is possible for up "
                f"to {most} classes; got {self.n_classes}."
            )

    def _minimize(
        self, probabilities: Tensor, *, first_wins: bool
    ) -> tuple[Tensor, Tensor]:
        """Return the least risks and their scores, perhaps with class 0 predicted."""
        n_columns = probabilities.shape[1]
        starts = _starts(n_columns).clamp(-self.reach, self.reach)
        if first_wins:
            starts = _with_first_highest(starts)
        table = self.losses(starts).clamp(max=1e300).T
        moves = _moves(n_columns, self.n_classes)
        size = _BLOCK // max(len(starts) // 8, moves.numel())
        found = [
            self._descend(block, starts[(block @ table).argmin(1)], moves, first_wins)
            for block in probabilities.split(max(size, 1))
        ]
        risks, scores = map(torch.cat, zip(*found, strict=True))
        return self._check_minimum(risks), scores

    def _descend(
        self, probabilities: Tensor, scores: Tensor, moves: Tensor, first_wins: bool
    ) -> tuple[Tensor, Tensor]:
        """Run a pattern search on each row: it needs no gradient, and follows kinks."""
        risks = self.at(probabilities, scores)
        steps = torch.ones_like(risks)
        for _ in range(_MAX_STEPS):
            (rows,) = torch.where(steps > 1e-9)
            if not len(rows):
                break
            trials = scores[rows, None] + steps[rows, None, None] * moves
            trials = trials.clamp(-self.reach, self.reach)
            if first_wins:
                trials = _with_first_highest(trials)
            values, index = self.at(probabilities[rows, None], trials).min(1)
            better = values < risks[rows] - 1e-15 * risks[rows].abs()
            risks[rows[better]] = values[better]
            scores[rows[better]] = trials[better, index[better]]
            steps[rows] *= torch.where(better, 1.5, 0.25)
        return risks, scores


def _with_first_highest(scores: Tensor) -> Tensor:
    return torch.cat([scores.amax(-1, keepdim=True), scores[..., 1:]], dim=-1)


def _starts(n_columns: int) -> Tensor:
    """Return a coarse grid of scores; with many columns, only those in falling order."""
    if n_columns <= _N_GROUPS:
        grid = list(product(_LEVELS, repeat=n_columns))
    else:
        grid = list(combinations_with_replacement(_LEVELS, n_columns))
    return torch.tensor(sorted(grid, key=lambda row: math.hypot(*row))).double()


def _moves(n_columns: int, n_classes: int) -> Tensor:
    """Return the directions in which differences, or centred scores, keep their kinks.

    They shift any subset of the scores, or trade one score against another.
    """
    subsets = torch.tensor(list(product((0, 1), repeat=n_columns))[1:]).double()
    units = torch.eye(n_columns, dtype=torch.float64)
    units[-1] /= n_classes - n_columns + 1
    trades = [one - other for one, other in permutations(units, 2)]
    return torch.cat([subsets, -subsets, torch.stack(trades)])


def _hard_cases(regrets: Tensor, n_classes: int) -> Tensor:
    """Return, for each regret, distributions in which class 1 leads class 0 by it.

    The other classes hold from nothing to as much as they can. They share it evenly, or
    a third class takes all that it can: that exposes bounds that hold only for two.
    """
    regrets, n_others = regrets[:, None], n_classes - 2
    most = torch.minimum(n_others * (1 + regrets) / n_classes, 1 - regrets)
    others = most * torch.linspace(0, 1, 13 if n_others else 1, dtype=torch.float64)
    third = others / max(n_others, 1)
    if n_others > 1:
        third = torch.cat([third, torch.minimum(others, (1 - others + regrets) / 2)], 1)
        others = others.repeat(1, 2)
    predicted = (1 - others - regrets) / 2
    cases = torch.stack([predicted, predicted + regrets, third, others - third], dim=-1)
    return cases[..., :n_classes].clamp(min=0)
