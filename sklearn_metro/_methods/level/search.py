"""What the searches for a metric share: the candidates so far, and their blend."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from ..._fitting import progress
from ..._fitting.cross_fit import CrossFit, CrossFitter
from ..._fitting.out_of_fold import OutOfFold
from ..._fitting.path import continue_from, penalty_factors
from ..._fitting.selection import vote
from ..._inputs.weights import counts_of_rows
from ..._top_k import first_best
from ...decoding._tuners import Tuned, Tuner
from ...losses import Logistic
from ...losses._comp_sum import CompSum
from ...losses._names import loss_name
from ...models._objectives import MarginObjective, Objective
from .levels import Level
from .plan import Plan

AnyTuner = TypeVar("AnyTuner", bound=Tuner)


class Candidate(NamedTuple):
    """A cross-fit, its fixed level if it has one, and how it did on held-out rows."""

    fit: CrossFit
    loss_name: str
    level: Level | None
    tuned: Tuned
    spread: float
    n_samples: int


def best_of(candidates: Sequence[Candidate]) -> int:
    """Return the position of the best candidate; the first, if they tie to rounding."""
    return first_best([candidate.tuned.value for candidate in candidates])


class Selection(NamedTuple):
    """All the candidates, each one's share of the vote, and the position of the best."""

    candidates: list[Candidate]
    shares: NDArray[np.float64]
    position: int

    @property
    def best(self) -> Candidate:
        """The best candidate."""
        return self.candidates[self.position]

    @property
    def voters(self) -> tuple[list[Candidate], NDArray[np.float64]]:
        """The candidates that have a share, and those shares."""
        kept = np.flatnonzero(self.shares)
        return [self.candidates[i] for i in kept], self.shares[kept]

    def blend(self) -> OutOfFold:
        """Return the mean of the candidates' scores, each measured from its threshold."""
        voters, shares = self.voters
        # Losses give scores of different sizes, so each votes in units of its own spread.
        scales = shares / [candidate.spread or 1.0 for candidate in voters]
        scales /= scales.sum()
        thresholds = np.array([candidate.tuned.thresholds for candidate in voters])
        return OutOfFold([c.fit for c in voters], scales, -scales @ thresholds)

    def log_odds(self) -> OutOfFold:
        """Return the mean of the candidates' scores, less the shift due to costs."""
        voters, shares = self.voters
        offset = np.zeros(len(self.best.tuned.thresholds))
        for candidate, share in zip(voters, shares, strict=True):
            if isinstance(objective := candidate.fit.objective, MarginObjective):
                # Costs add the log of their ratio to a logistic model's log-odds.
                offset -= share * np.log(
                    objective.weights[:, 2] / objective.weights[:, 1]
                )
        return OutOfFold([candidate.fit for candidate in voters], shares, offset)

    @property
    def are_log_odds(self) -> bool:
        """Whether :meth:`log_odds` deserves its name without a recalibration."""
        objectives = [candidate.fit.objective for candidate in self.voters[0]]
        return self.best.fit.fitter.can.probabilities and all(
            isinstance(each, MarginObjective) and each.loss == Logistic()
            for each in objectives
        )

    def settings(self, *, by_label: bool = False) -> tuple[str, Any, float]:
        """Return the loss, the level and the penalty of the best candidate."""
        best = self.best
        level = (
            np.full_like(best.tuned.levels, math.nan)
            if best.level is None
            else best.level
        )
        alpha = (
            math.nan if best.fit.objective.alpha is None else best.fit.objective.alpha
        )
        return best.loss_name, level if by_label else level.item(), alpha

    def history(self) -> dict[str, NDArray[Any]]:
        """Return a column for each property of the candidates, with means over labels.

        The families of a stack come before them.
        """
        own, fit = self._own_history(), self.best.fit
        families = fit.fitter.trainer.history(fit.states[0])
        if families is None:
            return own
        n_families, n_own = len(families["family"]), len(self.candidates)
        for key in "loss", "n_samples":
            families = families | {key: own[key][:1].repeat(n_families)}
        own["family"] = np.full(n_own, "stack")
        own["seconds"] = np.full(n_own, families["seconds"].sum())
        return {
            key: np.append(families.get(key, np.full(n_families, math.nan)), column)
            for key, column in own.items()
        }

    def _own_history(self) -> dict[str, NDArray[Any]]:
        candidates = self.candidates
        levels = [math.nan if c.level is None else c.level.mean() for c in candidates]
        thresholds = np.array([c.tuned.thresholds.mean() for c in candidates])
        if self.best.fit.fitter.task.outputs == "classes":  # No one threshold exists.
            thresholds[:] = math.nan
        return {
            "loss": np.array([c.loss_name for c in candidates]),
            "level": np.array(levels),
            "alpha": np.array([c.fit.objective.alpha for c in candidates], dtype=float),
            "threshold": thresholds,
            "score": np.array([c.tuned.value for c in candidates]),
            "n_samples": np.array([c.n_samples for c in candidates]),
            "weight": self.shares,
        }


class Search(ABC, Generic[AnyTuner]):
    """Carries a plan out, and collects the ``candidates`` that it judged.

    ``fitter`` is that of the latest candidates, and ``tuner`` that of its held-out rows.
    """

    def __init__(self, plan: Plan, fitter: CrossFitter, tuner: AnyTuner) -> None:
        self.plan = plan
        self.candidates: list[Candidate] = []
        self._use(fitter.with_task(monitor=tuner.monitor), tuner)

    @abstractmethod
    def run(self) -> None:
        """Fit and judge the candidates."""

    def summary(self) -> str | None:
        """Describe the progress in a few words; None until there is a candidate."""
        if not self.candidates:
            return None
        best = max(candidate.tuned.value for candidate in self._contenders())
        return f"best held-out score {best:.4f} of {len(self.candidates)} tried"

    def select(self) -> Selection:
        """Return the choice among the candidates so far."""
        contenders = self._contenders()
        position, shares = self._vote(contenders)
        earlier = len(self.candidates) - len(contenders)
        return Selection(
            list(self.candidates), np.pad(shares, (earlier, 0)), earlier + position
        )

    def blend(self, selection: Selection) -> OutOfFold:
        """Return the scores that the selection decides by."""
        return selection.blend()

    def _vote(self, contenders: list[Candidate]) -> tuple[int, NDArray[np.float64]]:
        """Return the position of the best candidate, and each one's share of the vote."""
        position = best_of(contenders)
        # A refit is to give one model, and only linear ones add up to that.
        if self.plan.loss is not None or (
            self.fitter.refits and not self.fitter.can.linear
        ):
            return position, np.eye(len(contenders))[position]
        tuned = [candidate.tuned for candidate in contenders]
        return position, vote([t.value for t in tuned], [t.error for t in tuned])

    def _contenders(self) -> list[Candidate]:
        """Return the latest candidates that were judged on the same rows."""
        n_samples = self.candidates[-1].n_samples
        return [c for c in self.candidates if c.n_samples == n_samples]

    def _use(self, fitter: CrossFitter, tuner: AnyTuner) -> None:
        """Train and judge the candidates to come on this fitter's rows."""
        self.fitter, rows = fitter, fitter.held_out_rows
        counts = counts_of_rows(tuner.weight, rows)
        self.tuner = replace(tuner, labels=tuner.labels[rows], weight=counts)

    def _try(
        self,
        name: str,
        objectives: Sequence[Objective],
        starts: Sequence[CrossFit | None],
        levels: Sequence[Level | None] | None = None,
        factor: float = 1.0,
    ) -> list[Candidate]:
        """Fit and judge some objectives in one step, at a multiple of their penalty."""
        with progress.step(name):
            fits = continue_from(self.fitter, objectives, starts, [factor])
            pairs = zip(fits, levels or [None] * len(fits), strict=True)
            return [self._keep(fit, level) for fit, level in pairs]

    def _descend(
        self,
        name: str,
        objectives: Sequence[Objective],
        starts: Sequence[CrossFit],
        factors: Sequence[float],
        levels: Sequence[Level | None] | None = None,
    ) -> Sequence[CrossFit]:
        """Try ever weaker penalties in turn; return the middle round, to go on from."""
        rounds = []
        for factor in penalty_factors(self.fitter, factors):
            starts = [
                c.fit for c in self._try(name, objectives, starts, levels, factor)
            ]
            rounds.append(starts)
        return rounds[len(rounds) // 2]

    def _tune(self, scores: Tensor) -> Tuned:
        return self.tuner.tune(scores)

    def _keep(
        self, fit: CrossFit, level: Level | None = None, loss: Any = None
    ) -> Candidate:
        scores, loss = fit.scores(), loss or fit.objective.loss
        name = loss.name if isinstance(loss, CompSum) else loss_name(loss)
        tuned = self._tune(scores)
        candidate = Candidate(
            fit,
            name if self.fitter.can.custom_loss else "own",
            level,
            tuned,
            self.tuner.spread(scores, tuned.thresholds),
            int(np.count_nonzero(self.fitter.task.weight)),
        )
        self.candidates.append(candidate)
        return candidate
