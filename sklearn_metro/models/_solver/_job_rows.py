"""Which rows each job of a solve trains on, and which it holds out."""

from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor

from ..._inputs.folds import Fold
from ..._tensors import to_tensor
from ._design import Design


class JobRows:
    """The jobs' folds on the device, at about a byte for each row of a distinct fold.

    ``weight`` has one entry for each row of the design.
    """

    def __init__(self, design: Design, weight: Tensor, folds: Sequence[Fold]) -> None:
        self._design, self._weight, self._folds = design, weight, folds
        distinct = {id(fold): fold for fold in folds}
        times, totals = [], []
        for fold in distinct.values():
            counts = np.bincount(fold.train, minlength=design.n_rows)
            compact = torch.uint8 if counts.max() < 256 else torch.int32
            times.append(to_tensor(counts, compact).to(design.device))
            totals.append((weight * times[-1]).sum())
        self._times, self._totals = torch.stack(times), torch.stack(totals)[:, None]
        positions = [list(distinct).index(id(fold)) for fold in folds]
        self._positions = to_tensor(np.array(positions), device=design.device)

    def shares(self, rows: slice = slice(None)) -> Tensor:
        """Return these rows' shares of each job's training weight."""
        by_fold = (self._weight[rows] * self._times[:, rows]).div_(self._totals)
        return by_fold.index_select(0, self._positions)

    def held_out(self, blocks: Iterable[tuple[slice, Tensor]]) -> list[Tensor]:
        """Return each job's scores of its held-out rows, of shape (n_rows, n_outputs).

        ``blocks`` has the design's slices, each with the scores of the jobs' outputs.
        """
        slices, device = self._design.slices, self._design.device
        edges = [rows.start for rows in slices] + [slices[-1].stop]
        tests = {id(fold): _Sorted(fold, edges, device) for fold in self._folds}
        results: list[Tensor] = []
        for i, (rows, scores) in enumerate(blocks):
            by_job = scores.chunk(len(self._folds))
            results = results or [
                scores.new_empty(len(fold.test), len(by_job[0])) for fold in self._folds
            ]
            for fold, result, own in zip(self._folds, results, by_job, strict=True):
                places, wanted = tests[id(fold)].within(i)
                result[places] = own.T[wanted - rows.start]
        return results


class _Sorted:
    """A fold's held-out rows, cut at the edges of the blocks."""

    def __init__(self, fold: Fold, edges: list[int], device: torch.device) -> None:
        rows, self._order = fold.test, None
        if (rows[1:] < rows[:-1]).any():
            order = np.argsort(rows)
            rows, self._order = rows[order], to_tensor(order, device=device)
        self._cuts = np.searchsorted(rows, edges).tolist()
        self._rows = to_tensor(rows, device=device)

    def within(self, block: int) -> tuple[slice | Tensor, Tensor]:
        """Return where a block's held-out rows stand in the fold, and those rows."""
        span = slice(self._cuts[block], self._cuts[block + 1])
        return span if self._order is None else self._order[span], self._rows[span]
