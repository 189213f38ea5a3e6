"""Train a linear chain by stochastic steps.

L-BFGS keeps a dozen copies of a table of features by tags and needs a fixed objective.
Here the table may have a hundred million entries, of which a step should touch few.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from torch import Tensor

from ..._caller import warn
from ..._inputs.folds import Rows
from ..._inputs.memory import check_memory
from ..._inputs.sequences import Corpus, Layout
from ..._inputs.weights import as_row_counts
from ..._tensors import take, to_numpy, to_tensor
from .._linear import LinearModel
from .._scaling import FARTHEST, feature_moments, feature_units, scale_sparse
from ._adagrad import DenseTokens, SparseTokens, Table
from ._objective import TRANSITION_LIMIT, ChainLoss, ExactLoss, FittedChain, SampledLoss

# Adagrad's step size for the transitions, and for tokens whose features have norm 1.
_TRANSITION_RATE, _TOKEN_RATE = 0.2, 1.2
# With alpha="auto", the penalty beside the summed loss: a normal prior's precision.
# Tuned decisions turn on the scores of unlikely tags, which the weak one leaves noisy.
_PRIOR, _TUNED_PRIOR = 0.01, 0.3
# Batches are sized for this many steps in an epoch, within these numbers of tokens.
_STEPS_IN_EPOCH, _SMALLEST_BATCH, _LARGEST_BATCH = 64, 32, 2048
_PATIENCE = 3


class Batch(NamedTuple):
    """Some sequences, on the device; ``tags`` and ``weight`` go with the tokens."""

    features: DenseTokens | SparseTokens
    layout: Layout
    tags: Tensor
    weight: Tensor


class LinearChain:
    """The weights of a linear chain, and the batches that train them."""

    def __init__(
        self,
        model: LinearModel,
        corpus: Corpus,
        *,
        seed: int,
        device: torch.device,
        batch_tokens: int | None = None,
    ) -> None:
        X, n_tags = corpus.sequences.X, corpus.n_tags
        check_memory(
            12 * n_tags * (X.shape[1] + n_tags),
            f"A linear model of {X.shape[1]:,} features and {n_tags:,} tags",
            "Leave out the rarest features, or merge the rarest tags.",
            device,
        )
        check_memory(
            32 * X.size if sparse.issparse(X) else 4 * X.size,
            f"Holding the features of {X.shape[0]:,} tokens",
            "Fit on fewer sequences, or pass estimator=MLPModel(), which reads batches.",
            device,
        )
        self._model, self._corpus, self._device = model, corpus, device
        self._random = np.random.default_rng(seed)
        weight = corpus.token_weight
        self._weight = weight / weight[weight > 0].mean()
        self.n_tokens = int(np.count_nonzero(weight))

        moments = feature_moments(X, weight)
        centred = (moments.density > 0.5) * model.fit_intercept
        self._center = moments.mean * centred
        # A constant feature only repeats the intercept.
        useful = (moments.std > 0) | (not model.fit_intercept)
        self._factor = useful / feature_units(moments, model.standardize)
        sizes = np.hypot(moments.std, moments.mean - self._center) * self._factor
        norm = math.sqrt(np.square(sizes).sum() + model.fit_intercept) or 1.0

        self.table = Table(X.shape[1] + 1, n_tags, _TOKEN_RATE / norm, device)
        self.transitions = Table(n_tags, n_tags, _TRANSITION_RATE, device)
        size = batch_tokens or min(
            max(self.n_tokens // _STEPS_IN_EPOCH, _SMALLEST_BATCH), _LARGEST_BATCH
        )
        rows = self._random.permutation(np.flatnonzero(corpus.weight))
        self.batches = [self._batch(b) for b in corpus.sequences.batches(rows, size)]

    def epoch(self, loss: ChainLoss, alpha: float) -> float:
        """Step through the batches in a new order; return the mean loss on the way.

        The penalty touches every weight, so it takes few steps: one, unless it is strong.
        """
        strength = alpha * self.n_tokens
        n_parts = min(max(math.ceil(strength), 1), len(self.batches))
        total = self.table.values.new_zeros(())
        for part in np.array_split(
            self._random.permutation(len(self.batches)), n_parts
        ):
            for i in part:
                total += self.step(loss, self.batches[i])
            if strength:
                self.table.shrink(strength / n_parts, slice(-1))
                self.transitions.shrink(strength / n_parts)
        if not math.isfinite(mean := float(total) / self.n_tokens):
            raise ValueError(
                "The loss is not finite. Scale X, or set standardize=True."
            )
        return mean

    def step(self, loss: ChainLoss, batch: Batch) -> Tensor:
        """Update the weights on one batch, and return its loss before."""
        if isinstance(loss, SampledLoss):
            return self._sampled_step(loss, batch)
        return self._exact_step(loss, batch)

    def _exact_step(self, loss: ExactLoss, batch: Batch) -> Tensor:
        features, layout, tags, weight = batch
        scores = features.scores(self.table).requires_grad_()
        transitions = self.transitions.values.detach().requires_grad_()
        with torch.enable_grad():
            losses = loss(
                layout.pad(scores), transitions, layout.pad(tags), layout.mask
            )
            total = losses @ layout.pad(weight)[:, 0]
            by_score, by_transition = torch.autograd.grad(total, (scores, transitions))
        features.step(self.table, by_score)
        self.transitions.step(by_transition)
        self.transitions.values.clamp_(-TRANSITION_LIMIT, TRANSITION_LIMIT)
        return total.detach()

    def _sampled_step(self, loss: SampledLoss, batch: Batch) -> Tensor:
        features, layout, tags, weight = batch
        tried, shares = loss.draw(tags, self._random)
        # The transitions into each candidate and out of it, where it has a neighbour.
        n_tags, true = self._corpus.n_tags, tags[:, None]
        links = torch.stack(
            [true.roll(1) * n_tags + tried, tried * n_tags + true.roll(-1)]
        )
        follows = layout.slots % layout.mask.shape[1] > 0
        linked = torch.stack([follows, follows.roll(-1)])[..., None].to(weight.dtype)
        sites = features.scores(self.table, tried)
        sites += take(self.transitions.values, links).mul_(linked).sum(0)
        values, slopes = loss.value_and_slopes(sites, shares)
        slopes *= weight[:, None]
        features.step(self.table, slopes, tried)
        self.transitions.step_entries(links, slopes * linked)
        return values @ weight

    def _batch(self, rows: Rows) -> Batch:
        device = self._device
        layout = self._corpus.sequences.layout(rows, device)
        X = self._corpus.sequences.X[layout.tokens]
        ones = np.full((X.shape[0], 1), float(self._model.fit_intercept))
        features: DenseTokens | SparseTokens
        if sparse.issparse(X):
            Z = scale_sparse(X, self._center, self._factor)
            Z.data.clip(-FARTHEST, FARTHEST, out=Z.data)
            Z = sparse.hstack([Z, sparse.csr_array(ones)], format="csr")
            features = SparseTokens(Z, device)
        else:
            Z = ((X - self._center) * self._factor).clip(-FARTHEST, FARTHEST)
            features = DenseTokens(np.hstack([Z, ones]), device)
        tags = to_tensor(self._corpus.tags[layout.tokens], torch.long, device)
        weight = to_tensor(self._weight[layout.tokens], torch.float32, device)
        return Batch(features, layout, tags, weight)

    def in_user_units(self) -> tuple[NDArray[Any], NDArray[np.float64]]:
        """Return the coefficients and the intercept that give the same scores on X."""
        values = to_numpy(self.table.values)
        # Single precision halves a large model, but a far-off centre would cancel in it.
        near = np.abs(self._center * self._factor).max() < 100
        single = near and sparse.issparse(self._corpus.sequences.X)
        coef = values[:-1] * self._factor.astype("f" if single else "d")[:, None]
        moved = np.flatnonzero(self._center)
        return coef.T, values[-1] - self._center[moved] @ coef[moved]


def fit_linear(
    model: LinearModel,
    corpus: Corpus,
    loss: ChainLoss,
    *,
    seed: int,
    device: torch.device,
    tuned: bool,
) -> FittedChain:
    """Train on all sequences, until the loss has stopped falling.

    ``tuned`` says whether the decisions will be tuned, for which "auto" penalises more.
    """
    prior = _TUNED_PRIOR if tuned else _PRIOR
    evidence = float(as_row_counts(corpus.token_weight).sum())
    alpha = prior / evidence if isinstance(model.alpha, str) else float(model.alpha)
    chain = LinearChain(model, corpus.merge_repeats(), seed=seed, device=device)
    losses: list[float] = []
    while len(losses) < model.max_iter - 1 and not _is_flat(losses, model.tol):
        losses.append(chain.epoch(loss, alpha))
    if not _is_flat(losses, model.tol):
        warn(
            f"LinearModel did not converge in max_iter={model.max_iter} epochs. Raise its "
            "max_iter or tol.",
            ConvergenceWarning,
        )
    if losses:  # Short steps in the last epoch take out the noise of the batches.
        chain.table.rate /= 4
        chain.transitions.rate /= 4
    losses.append(chain.epoch(loss, alpha))
    fitted = clone(model)
    fitted.coef_, fitted.intercept_ = chain.in_user_units()
    fitted.n_iter_, fitted.n_features_in_ = len(losses), fitted.coef_.shape[1]
    transitions = to_numpy(chain.transitions.values).astype(np.float64)
    return FittedChain([fitted], transitions, alpha, len(losses))


def _is_flat(losses: list[float], tol: float) -> bool:
    """Say whether the last epochs gained little, beside the loss of the first."""
    if len(losses) <= _PATIENCE:
        return False
    gain = min(losses[:-_PATIENCE]) - min(losses[-_PATIENCE:])
    return max(gain, 0) < math.sqrt(tol) * losses[0]
