"""What the searches for a metric share: a plan, the candidates so far, and their blend."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, replace
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from .._tensors import row_blocks, to_tensor
from ..losses._names import loss_name
from ..models._base import Blend
from ..models._objectives import Objective
from ._candidates import Candidate, best_index, blend, blend_scales, blend_shares
from ._cross_fit import CrossFit, CrossFitter
from ._judge import BaseJudge
from ._levels import Level

AnyJudge = TypeVar("AnyJudge", bound=BaseJudge)

_BLOCK_SCORES = 2**18


@dataclass(frozen=True)
class Plan:
    """What to search.

    ``loss`` is None to let the search choose; ``any_loss`` says whether the model can
    train any. ``search`` is a key of ``SEARCHES``, "auto" or "threshold".
    ``may_sample`` allows the search to run on a sample of a large data set, and
    ``may_refit`` a named loss to be trained once more on all rows.
    """

    loss: Any
    any_loss: bool
    form: str
    search: str
    max_iter: int
    tol: float
    may_sample: bool
    may_refit: bool = True


class Outcome(NamedTuple):
    """A blend of the trainer's states, and how the candidates make it.

    ``shares`` are their votes, ``scales`` the factors of their scores, and ``best`` the
    position of the best one.
    """

    blend: Blend
    shares: NDArray[np.float64]
    scales: NDArray[np.float64]
    best: int


class StopSearch(Exception):
    """Raised by a ``step`` to end the search with the candidates that it has."""


class Search(ABC, Generic[AnyJudge]):
    """Carries a plan out, and collects the ``candidates`` that it judged."""

    #: The fitter of the latest candidates, and the judge of their held-out rows.
    held_out_fitter: CrossFitter
    held_out_judge: AnyJudge

    def __init__(self, plan: Plan, fitter: CrossFitter, judge: AnyJudge) -> None:
        self.plan, self.fitter, self.judge = plan, fitter, judge
        self._trainer = fitter.trainer
        self._tunes_penalty = len(self._trainer.penalties) > 1
        self.candidates: list[Candidate] = []

    def run(self, step: Callable[[str], AbstractContextManager[Any]]) -> None:
        """Search, entering ``step(name)`` around each round of fits."""
        self._step = step
        with suppress(StopSearch):
            self._run()

    @abstractmethod
    def _run(self) -> None:
        """Fit and judge the candidates."""

    def summary(self) -> str | None:
        """Describe the progress in a few words; None until there is a candidate."""
        if not self.candidates:
            return None
        best = max(candidate.verdict.value for candidate in self._contenders())
        return f"best held-out score {best:.4f} of {len(self.candidates)} tried"

    def loss_name(self, candidate: Candidate) -> str:
        """Return what a candidate was trained with."""
        return loss_name(candidate.loss) if self.plan.any_loss else "own"

    def outcome(self) -> Outcome:
        """Return the classifier that the candidates so far make."""
        contenders = self._contenders()
        index, shares = self._vote(contenders)
        scales = blend_scales(contenders, shares)
        result = blend(contenders, scales)
        if self.plan.loss is not None and self._trainer.batched and self.plan.may_refit:
            refit = self.fitter.refit(contenders[index].fit)
            result = Blend([refit], np.ones(1), result.offset)
        earlier = len(self.candidates) - len(contenders), 0
        return Outcome(
            result, np.pad(shares, earlier), np.pad(scales, earlier), earlier[0] + index
        )

    def _vote(self, contenders: list[Candidate]) -> tuple[int, NDArray[np.float64]]:
        """Return the position of the best candidate, and each one's share of the vote."""
        index = best_index(contenders)
        if self.plan.loss is not None:
            return index, np.eye(len(contenders))[index]
        return index, blend_shares(contenders)

    def held_out_blocks(self, outcome: Outcome) -> Iterator[tuple[slice, Tensor]]:
        """Yield the blend's scores of the held-out rows, a block of them at a time."""
        pairs = zip(self.candidates, outcome.scales.tolist(), strict=True)
        parts = [(c.fit.states, scale) for c, scale in pairs if scale > 0]
        offset, start = to_tensor(outcome.blend.offset), 0
        for fold, state in enumerate(parts[0][0]):
            for rows in row_blocks(len(state.held_out), _BLOCK_SCORES // len(offset)):
                terms = (
                    scale * states[fold].held_out[rows].cpu() for states, scale in parts
                )
                yield slice(start + rows.start, start + rows.stop), sum(terms, offset)
            start += len(state.held_out)

    def _contenders(self) -> list[Candidate]:
        """Return the latest candidates that were judged on the same rows."""
        n_samples = self.candidates[-1].n_samples
        return [c for c in self.candidates if c.n_samples == n_samples]

    def _use(self, fitter: CrossFitter) -> None:
        """Train and judge the candidates to come on this fitter's rows."""
        self.held_out_fitter, rows = fitter, fitter.held_out_rows
        self._n_samples = int(np.count_nonzero(fitter.task.weight))
        judge = self.judge.of(fitter.task).on(rows)
        if not self.plan.may_sample:
            # A splitter may hold a row out several times. It is still one row of evidence.
            judge = replace(judge, weight=judge.weight / np.bincount(rows)[rows])
        self.held_out_judge = judge

    def _try(
        self,
        name: str,
        objectives: Sequence[Objective],
        starts: Sequence[CrossFit | None],
        levels: Sequence[Level | None],
    ) -> list[Candidate]:
        with self._step(name):
            fits = zip(
                self.held_out_fitter.fit(objectives, starts), levels, strict=True
            )
            return [self._keep(fit, level, fit.objective.loss) for fit, level in fits]

    def _keep(self, fit: CrossFit, level: Level | None, loss: Any) -> Candidate:
        scores = fit.held_out()
        verdict = self.held_out_judge.verdict(scores)
        spread = self.held_out_judge.spread(scores, verdict.thresholds)
        self.candidates.append(
            Candidate(fit, loss, level, verdict, spread, self._n_samples)
        )
        return self.candidates[-1]
