"""The second stage of a deferral system: learn whom to ask, and what that gains."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import entr, softmax
from sklearn.linear_model import Ridge
from torch import Tensor

from ..._fitting.cross_fit import CrossFit, CrossFitter, refit_if_cheap
from ..._fitting.out_of_fold import export
from ..._fitting.path import continue_from, tune_briefly
from ..._fitting.selection import Gain
from ..._inputs.actions import Prices
from ..._inputs.features import Matrix
from ..._inputs.row_costs import RowCosts
from ..._tensors import to_tensor
from ...losses._comp_sum import CompSum
from ...losses._deferral import rewards_of
from ...models._base import Model
from ...models._objectives import RowObjective, Task
from .first_stage import Prediction, mean_scores
from .log import WORTHWHILE, Log, scores_of_all_rows, side_by_side
from .pooling import Table

# A reward for every action keeps the best router, and gives the loss a minimum even if
# some action never pays.
_LEAST_REWARD = 1e-4
# Shares of the strongest penalty. Any light one suits the few confidence columns. The
# heavy one is for a confidence that varies more between the folds than between the rows.
_CONFIDENCE_PENALTIES = (1e-3, 1.0)
_LEAST_STAKE = 0.05


class Router(NamedTuple):
    """A fitted router.

    Its scores are the sum of its ``parts``: models that read the "confidence", and
    models that read "all", the confidence and then the features. ``stakes`` holds the
    coefficients, intercept and floor of the expected sum of a row's rewards.
    """

    parts: dict[str, list[Any]]
    stakes: NDArray[np.float64]
    loss: str
    q: float
    score_based: bool
    n_actions: int

    def gains(
        self,
        prediction: Prediction,
        prices: Prices,
        row_costs: RowCosts | None,
        features: Matrix | None,
        device: torch.device,
    ) -> Table:
        """Return the cost that each action but the first is expected to save."""
        scores = self.frozen_scores(prediction)
        confidence = prediction.confidence(prices.regret, row_costs)
        for name, members in self.parts.items():
            X = _inputs(name, confidence, features)
            scores += mean_scores(members, X, self.n_actions, device)
        return self.gains_of(scores, confidence)

    def frozen_scores(self, prediction: Prediction) -> Table:
        """Return the part of the scores that is not learnt."""
        scores = np.zeros((len(prediction.answers), self.n_actions))
        if self.score_based:
            scores[:, 0] = np.log(prediction.probabilities.max(axis=1))
        return scores

    def gains_of(self, scores: Table, confidence: Table) -> Table:
        """Turn scores, which tell only the ratios of the rewards, into differences."""
        shares = softmax(CompSum(self.loss, self.q).sharpness * scores, axis=1)
        *coef, intercept, floor = self.stakes
        stakes = np.maximum(confidence @ coef + intercept, floor)
        return np.asarray(stakes[:, None] * (shares[:, 1:] - shares[:, :1]))


def _inputs(name: str, confidence: Table, features: Any) -> Matrix:
    return confidence if name == "confidence" else side_by_side(confidence, features)


def _loss_after(loss: CompSum, scores: Tensor, targets: Tensor) -> Tensor:
    """Return the loss of the sum of these scores and earlier ones, less a constant."""
    rewards, earlier, least = torch.split(targets, scores.shape[1], dim=1)
    return loss(scores + earlier, rewards) - least[:, 0]


class _Part(NamedTuple):
    """A cross-fit, and the scores that it leads to: held out wherever they can be."""

    fit: CrossFit
    scores: Table


class RouterSearch:
    """Fits a router on the confidence, and then on the features if they add to it.

    The second fit starts from the first one's scores, so its penalty shrinks it towards
    the confidence router and not towards nothing. However many features there are, they
    cannot drown the confidence. A classifier with a loss of its own cannot continue from
    scores, so its second fit replaces the first.
    """

    def __init__(
        self, model: Model, task: Task, log: Log, costs: Table, seed: int
    ) -> None:
        self._model, self._task, self._log, self._seed = model, task, log, seed
        self._costs, self._adds_up = costs, model._can.custom_loss
        self._held_out = log.held_out
        rewards = rewards_of(to_tensor(costs)).numpy()
        self._stakes = rewards.sum(axis=1)
        # In this unit the penalty does not depend on the unit of cost.
        self._unit = float(np.average(self._stakes, weights=log.weight))
        self._rewards = rewards / (self._unit or 1) + self._adds_up * _LEAST_REWARD

    def run(
        self, loss: CompSum, score_based: bool, router_input: str
    ) -> tuple[Router, Table]:
        """Return the router, and its gains on the rows that were held out of it."""
        confidence, rows = self._task.X, self._held_out
        router = Router(
            {}, self._fit_stakes(), loss.name, loss.q, score_based, self._costs.shape[1]
        )
        scores = router.frozen_scores(self._log.prediction)
        parts = self._choose_parts(scores, router_input) if self._unit else {}
        for name, part in parts.items():
            # A bounded loss saturates, which would leave a later part no gradient.
            if loss.power < 0 or (loss.power > 0 and name == list(parts)[-1]):
                part = self._continue(part, loss, scores)
            router.parts[name] = export(part.fit).members
            scores = part.scores
        return router, router.gains_of(scores[rows], confidence[rows])

    def _choose_parts(self, frozen: Table, router_input: str) -> dict[str, _Part]:
        """Fit the logistic loss, which is convex, and decide on the inputs with it."""
        if router_input == "all" and not self._adds_up:
            return {"all": self._fit("all", frozen)}
        first = self._fit("confidence", frozen)
        if router_input == "confidence" or self._log.features is None:
            return {"confidence": first}
        second = self._fit("all", first.scores if self._adds_up else frozen)
        if router_input == "auto" and not self._is_better(second, first):
            return {"confidence": first}
        return (
            {"confidence": first, "all": second} if self._adds_up else {"all": second}
        )

    def _fit(self, name: str, earlier: Table) -> _Part:
        task = replace(self._task, X=_inputs(name, self._task.X, self._log.features))
        refit = refit_if_cheap(self._model)
        fitter = CrossFitter(
            self._model, task, self._log.folds, self._seed, refit=refit
        )
        objective = self._objective(CompSum(), earlier)
        if name == "all" or not fitter.searches_penalty:
            return self._part(tune_briefly(fitter, objective), earlier)
        # Each action has its share of the loss's curvature.
        penalties: Sequence[Any] = fitter.trainer.penalties
        objective = objective._replace(alpha=penalties[0] / objective.n_outputs)
        fits = continue_from(fitter, [objective], [None], _CONFIDENCE_PENALTIES)
        return self._part(min(fits, key=CrossFit.loss), earlier)

    def _continue(self, part: _Part, loss: CompSum, earlier: Table) -> _Part:
        """Minimise another loss from the logistic fit; the bounded ones need a start."""
        objective = self._objective(loss, earlier)
        fits = continue_from(part.fit.fitter, [objective], [part.fit], (1.0, 0.1))
        return self._part(min(fits, key=CrossFit.loss), earlier)

    def _objective(self, loss: CompSum, earlier: Table) -> RowObjective:
        least = np.zeros(len(earlier))
        if loss.power == 0:
            # Most of the loss is the entropy of the rewards, which no router can lower.
            # Left in, it would make every relative tolerance far too coarse.
            least = entr(self._rewards).sum(axis=1) - entr(self._rewards.sum(axis=1))
        targets = np.column_stack([self._rewards, earlier, least])
        return RowObjective(partial(_loss_after, loss), targets, earlier.shape[1])

    def _part(self, fit: CrossFit, earlier: Table) -> _Part:
        return _Part(fit, earlier + scores_of_all_rows(fit))

    def _is_better(self, challenger: _Part, holder: _Part) -> bool:
        """Say whether both the surrogate and the deferral loss fall on held-out rows.

        The surrogate alone also rewards knowledge that changes no decision, and the
        deferral loss alone follows the noise of a few rows.
        """
        rows, weight = self._held_out, self._log.weight[self._held_out]
        new, old = (
            -self._costs[rows, part.scores[rows].argmax(axis=1)]
            for part in (challenger, holder)
        )
        fits_better = challenger.fit.loss() < (1 - WORTHWHILE) * holder.fit.loss()
        return fits_better and Gain.paired(new, old, weight).exceeds(0)

    def _fit_stakes(self) -> NDArray[np.float64]:
        share = self._log.weight / self._log.weight.sum()
        ridge = Ridge(alpha=1e-4).fit(self._task.X, self._stakes, sample_weight=share)
        return np.append(ridge.coef_, [ridge.intercept_, _LEAST_STAKE * self._unit])
