"""Train a network of token scores, through the trainer of every other network.

That trainer knows rows. Here a row is the index of a sequence, and the module that it
trains looks the tokens up and returns the sequence's loss, and its terms of the metric's
numerator and denominator.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from ..._chain import best_chain
from ..._inputs.folds import Fold, Rows
from ..._inputs.schemes import Scheme
from ..._inputs.seeds import child_seed
from ..._inputs.sequences import Corpus, Layout
from ..._tensors import CPU, take, to_numpy, to_tensor
from ...losses._comp_sum import in_full_precision
from ...losses._sampled_sequence import site_scores
from ...metrics._entities import entity_counts
from .._base import Job, ScoringModel
from .._network._forward import (
    Reader,
    Trained,
    final_activation,
    output_scores,
    reader_for,
)
from .._network._trainer import AdamModel, NetworkModel, NetworkTrainer
from .._objectives import RowObjective, Task
from ._objective import TRANSITION_LIMIT, ChainLoss, FittedChain, SampledLoss

# Adam moves a parameter by about its learning rate, which is set for the weights of a
# layer. A transition is a score by itself, and has to move much farther.
_TRANSITION_SCALE = 10.0


@dataclass(frozen=True)
class _Problem:
    """What the modules of all folds share."""

    corpus: Corpus
    loss: ChainLoss
    reader: Reader | None
    #: The scheme of the entities to measure, or None to measure the tokens.
    entities: Scheme | None

    def __deepcopy__(self, memo: Any) -> Self:
        return self


class _ChainModule(nn.Module):
    """A module of token scores, with the transitions."""

    def __init__(self, tokens: nn.Module, problem: _Problem) -> None:
        super().__init__()
        self.tokens, self._problem = tokens, problem
        sequences, n_tags = problem.corpus.sequences, problem.corpus.n_tags
        self.links = nn.Parameter(torch.zeros(n_tags, n_tags))
        self._reader = problem.reader or reader_for(tokens, sequences.X)
        probe = self._reader(sequences.X, np.arange(2), CPU)
        self.activation = final_activation(tokens, probe)
        self._mean_length = sequences.X.shape[0] / np.count_nonzero(sequences.lengths)
        self._random = np.random.default_rng(torch.initial_seed())

    def transitions(self) -> Tensor:
        return (_TRANSITION_SCALE * self.links).clamp(
            -TRANSITION_LIMIT, TRANSITION_LIMIT
        )

    def forward(self, batch: Tensor) -> Tensor:
        corpus, device = self._problem.corpus, batch.device
        layout = corpus.sequences.layout(to_numpy(batch)[:, 0], device)
        outputs = self.tokens(self._reader(corpus.sequences.X, layout.tokens, device))
        scores = output_scores(outputs, self.activation, corpus.n_tags)
        scores = layout.pad(in_full_precision(scores))
        tags = layout.pad(to_tensor(corpus.tags[layout.tokens], torch.long, device))
        transitions, mask = self.transitions().to(scores.dtype), layout.mask
        with torch.autocast(device.type, enabled=False):
            losses = self._losses(scores, transitions, tags, mask)
        terms = losses.new_zeros(len(losses), 2)
        if not self.training:
            terms += self._metric_terms(scores, transitions, tags, layout)
        return torch.cat([losses[:, None] / self._mean_length, terms], 1)

    def _metric_terms(
        self, scores: Tensor, transitions: Tensor, tags: Tensor, layout: Layout
    ) -> Tensor:
        corpus, scheme, mask = self._problem.corpus, self._problem.entities, layout.mask
        if scheme is None:
            is_right = (best_chain(scores, transitions, mask) == tags) & mask
            return torch.stack([is_right.sum(1), mask.sum(1)], 1)
        best = best_chain(*scheme.restrict(scores, transitions, mask), mask)
        found, false, missed = entity_counts(
            scheme,
            corpus.tags[layout.tokens],
            to_numpy(take(best, layout.slots)),
            corpus.sequences.lengths[layout.rows],
        ).T
        terms = np.column_stack([2 * found, 2 * found + false + missed])
        return to_tensor(terms, device=mask.device)

    def _losses(
        self, scores: Tensor, transitions: Tensor, tags: Tensor, mask: Tensor
    ) -> Tensor:
        loss = self._problem.loss
        if not isinstance(loss, SampledLoss):
            return loss(scores, transitions, tags, mask)
        # Held-out sequences meet the same rivals in every epoch.
        random = self._random if self.training else np.random.default_rng(0)
        tried, shares = loss.draw(tags, random)
        sites = site_scores(scores, transitions, tried, tags[..., None], mask)
        values, slopes = loss.value_and_slopes(sites.detach(), shares)
        # The second term is zero, and gives the values those slopes.
        values = values + ((sites - sites.detach()) * slopes).sum(2)
        return values.where(mask, 0).sum(1)


class _ChainNetwork(NetworkModel):
    """A network of tokens as a network of sequences."""

    def __init__(self, model: AdamModel, problem: _Problem) -> None:
        self.model, self.problem = model, problem

    def _reader(self, task: Task) -> Reader:
        return Reader(torch.long)

    def _net(self, task: Task, n_outputs: int) -> Any:
        corpus = self.problem.corpus
        tokens = self.model._module(
            corpus.sequences.X, corpus.n_tags, task.device or CPU
        )
        automatic = min(max(len(task.X) // 16, 4), 64)
        return self.model._net_of(_ChainModule(tokens, self.problem), automatic)

    def _patience(self) -> float:
        return self.model._patience()

    def _warn_if_large(self, module: nn.Module) -> None:
        self.model._warn_if_large(module)

    def _fitted(self, trained: Trained, reader: Reader | None, X: Any) -> ScoringModel:
        corpus, module = self.problem.corpus, trained.module
        assert isinstance(module, _ChainModule)
        own = trained._replace(
            module=module.tokens,
            activation=module.activation,
            held_out=torch.empty(0, corpus.n_tags),
        )
        return self.model._fitted(own, self.problem.reader, corpus.sequences.X)


def fit_networks(
    model: AdamModel,
    corpus: Corpus,
    loss: ChainLoss,
    folds: Sequence[Fold],
    *,
    seed: int,
    device: torch.device,
    n_jobs: int | None,
    refit: bool,
    entities: Scheme | None,
) -> tuple[FittedChain, list[FittedChain]]:
    """Train a network on each fold; return the chain to keep, and each fold's own.

    They stop early on the held-out F1 of ``entities``, or without those on the tokens'
    accuracy. With ``refit``, one network is then trained on all sequences, to be kept.
    """
    tokens = Task(corpus.sequences.X, corpus.token_weight)
    problem = _Problem(corpus, loss, model._reader(tokens), entities)
    network = _ChainNetwork(model, problem)
    indices = np.arange(len(corpus.weight))[:, None]
    monitor = partial(_metric, corpus.weight)
    task = Task(indices, corpus.weight, monitor=monitor, device=device, n_jobs=n_jobs)
    objective = RowObjective(_own_loss, np.zeros((len(indices), 3)), 3)
    trainer = NetworkTrainer(network, task)
    kept = states = trainer.fit(
        [
            Job(objective, fold, child_seed(seed, i), None)
            for i, fold in enumerate(folds)
        ]
    )
    if refit:
        start = states[trainer.refit_start(states)]
        kept = trainer.fit([Job(objective, Fold.whole(corpus.weight), seed, start)])
    NetworkTrainer(model, tokens).warn_if_unconverged(kept)
    return _mean_chain(network, kept), [_mean_chain(network, [s]) for s in states]


def _mean_chain(network: _ChainNetwork, states: Sequence[Trained]) -> FittedChain:
    modules: list[Any] = [state.module for state in states]
    return FittedChain(
        [network._fitted(state, None, None) for state in states],
        np.mean([to_numpy(m.transitions()) for m in modules], axis=0, dtype=np.float64),
        np.nan,
        max(state.n_epochs for state in states),
    )


def _own_loss(outputs: Tensor, targets: Tensor) -> Tensor:
    return outputs[:, 0]


def _metric(weight: NDArray[np.float64], outputs: Tensor, rows: Rows) -> float:
    top, bottom = weight[rows] @ to_numpy(outputs[:, 1:])
    return float(top / bottom) if bottom else 0.0
