"""What a tagger asks a model to minimise, and what it gets back."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..._inputs.sequences import Corpus
from ..._tensors import to_tensor
from ...losses import LinearCore, MarginLoss
from ...losses._sampled_sequence import candidates
from ...losses._sequence import NARROW, hinge, narrow_crf

#: Training keeps the transitions within plus or minus this, as the CRF needs.
TRANSITION_LIMIT = NARROW / 2
# The most that a token's wrong tags pull on its true one, in all: as hard as two of them.
_MOST_PULL = 2.0

#: From padded scores, transitions, tags and their mask to each sequence's loss.
ExactLoss = Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]


class SampledLoss(NamedTuple):
    """The single-site loss, with a cap on each token's gradient.

    Rivals are drawn uniformly from ``tickets``, which holds each tag once at least.
    ``proposal`` is each tag's share of them.
    """

    phi: MarginLoss
    n_negatives: int
    tickets: NDArray[np.intp]
    proposal: NDArray[np.float32]

    def draw(self, tags: Tensor, random: np.random.Generator) -> tuple[Tensor, Tensor]:
        """Return each token's true tag followed by its rivals, and their weights."""
        draws = None
        if self.n_negatives < len(self.proposal) - 1:
            # Drawn on the host, so that every device sees the same rivals.
            picks = random.integers(
                len(self.tickets), size=(*tags.shape, self.n_negatives)
            )
            draws = to_tensor(self.tickets[picks], torch.long, tags.device)
        return candidates(tags, draws, to_tensor(self.proposal, device=tags.device))

    def value_and_slopes(self, sites: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        """Return each token's loss, and its slopes by the scores of its candidates.

        Uncapped, a token that is not learnt yet pulls hundreds of times as hard as one
        with a single close rival, and its features take all the credit.
        """
        values, slopes = self.phi._value_and_slope(sites[..., :1] - sites[..., 1:])
        slopes = slopes * weights
        pull = slopes.sum(-1, keepdim=True)
        damping = (pull / -_MOST_PULL).clamp_(min=1)
        value = (values * weights).sum(-1) / damping[..., 0]
        return value, torch.cat([pull, slopes.neg_()], -1).div_(damping)


ChainLoss = ExactLoss | SampledLoss


def chain_loss(loss: str | MarginLoss, n_negatives: int, corpus: Corpus) -> ChainLoss:
    """Return the loss that a tagger's ``loss`` stands for."""
    if loss == "crf":
        return narrow_crf
    if loss == "hinge":
        return hinge
    # Common tags are the likely mistakes, but rare ones must be drawn too.
    roots = np.sqrt(np.bincount(corpus.tags, corpus.token_weight))
    counts = np.ceil(16 * roots / roots.mean()).astype(np.intp)
    tickets = np.arange(corpus.n_tags).repeat(counts)
    phi = loss if isinstance(loss, MarginLoss) else LinearCore()
    return SampledLoss(phi, n_negatives, tickets, (counts / counts.sum()).astype("f"))


class FittedChain(NamedTuple):
    """Fitted models, whose mean scores the tokens, with the transitions that suit it."""

    members: list[Any]
    transitions: NDArray[np.float64]
    alpha: float
    n_epochs: int
