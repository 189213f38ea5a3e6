"""The risks of a margin loss, and the search for its best score."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .._tensors import row_blocks
from ..losses import MarginLoss
from ..losses._multiclass import Known
from ._risks import Risks, WorstCases, regret_grid, weighted

_N_ZOOMS = 14


class MarginRisks(Risks):
    """Two classes with one score; a probability is that of the positive class."""

    def __init__(self, loss: Callable[..., Any], score_limit: float | None) -> None:
        super().__init__(loss, score_limit)
        self._probe(self.losses, torch.linspace(-1, 1, 9, dtype=torch.float64))

    def losses(self, margins: Tensor) -> Tensor:
        """Return the loss of each margin."""
        return self._call(margins.flatten()).reshape(margins.shape)

    def at(self, probabilities: Tensor, scores: Tensor) -> Tensor:
        """Return the risk of the scores; the axes broadcast."""
        on_positives = weighted(probabilities, self.losses(scores))
        return on_positives + weighted(1 - probabilities, self.losses(-scores))

    def least(self, probabilities: Tensor) -> Tensor:
        """Return the least risk for each probability."""
        sides = (self._least_on_side(probabilities, sign)[0] for sign in (1, -1))
        return torch.minimum(*sides)

    def closed_form(self, regrets: Tensor) -> Known | None:
        """Return the error transformation that the loss itself knows, if any."""
        if not isinstance(self.loss, MarginLoss):
            return None
        values = self.loss._transform(regrets, self.limit)
        return None if values is None else Known(values, tight=True)

    def worst_cases(self) -> WorstCases:
        """Search for the error transformation on a grid of regrets."""
        regrets = regret_grid(2000)
        probabilities = (1 + regrets) / 2
        wrong, scores = self._least_on_side(probabilities, -1)
        right, _ = self._least_on_side(probabilities, 1)
        return WorstCases(regrets, self._excess(wrong, right), probabilities, scores)

    def _least_on_side(self, probabilities: Tensor, sign: int) -> tuple[Tensor, Tensor]:
        """Return the least risks and their scores, among 0 and the scores of one sign.

        The loss need not be convex or smooth: a grid finds the valley, and finer and
        finer grids its floor.
        """
        top = math.log10(self.reach)
        sizes = torch.logspace(min(top, 0) - 4, top, 1000, dtype=torch.float64)
        grid = sign * torch.cat([sizes.new_zeros(1), sizes.clamp(max=self.reach)])
        blocks = row_blocks(len(probabilities), 256)
        found = [self._zoom(probabilities[rows, None], grid[None]) for rows in blocks]
        risks, scores = map(torch.cat, zip(*found, strict=True))
        return self._check_minimum(risks), scores

    def _zoom(self, probabilities: Tensor, grid: Tensor) -> tuple[Tensor, Tensor]:
        shares = torch.linspace(0, 1, 13, dtype=torch.float64)
        least = torch.full_like(probabilities, math.inf)
        best = torch.zeros_like(probabilities)
        for _ in range(_N_ZOOMS):
            risks, index = self.at(probabilities, grid).min(1, keepdim=True)
            around = (index + torch.arange(-1, 2)).clamp(0, grid.shape[1] - 1)
            start, middle, end = grid.take_along_dim(around, 1).split(1, dim=1)
            best = torch.where(risks < least, middle, best)
            least = torch.minimum(risks, least)
            grid = torch.lerp(start, end, shares)
        return least[:, 0], best[:, 0]
