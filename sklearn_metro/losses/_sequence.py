"""The exact losses of a chain of tags: the conditional random field and the hinge."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from .._chain import best_chain, chain_score, token_mask
from ._comp_sum import in_full_precision
from ._margin import FAR
from ._reduction import one_for_each_row, reduce_rows

#: While the transitions lie this close together, products of their exponentials lose
#: nothing in float32.
NARROW = 30.0


class Chains(NamedTuple):
    """Scores and transitions of one precision, tags padded with 0, and the tokens' mask."""

    scores: Tensor
    transitions: Tensor
    tags: Tensor
    mask: Tensor


def check_chains(
    scores: Tensor, transitions: Tensor, tags: Tensor, lengths: Tensor | None
) -> tuple[Chains, Tensor]:
    """Return the chains, and which sequences have true tags that are forbidden.

    Those are emptied. Elsewhere ``-FAR`` stands for ``-inf``: it counts as little, but
    its differences and their gradients are not NaN.
    """
    mask = token_mask(scores, transitions, lengths)
    if tags.shape != mask.shape or tags.is_floating_point():
        raise ValueError(
            f"tags must be integers of shape {tuple(mask.shape)}; got {tags.dtype} of "
            f"shape {tuple(tags.shape)}."
        )
    tags = tags.long().where(mask, 0)
    if ((tags < 0) | (tags >= len(transitions))).any():
        raise ValueError(
            f"tags must lie from 0 to {len(transitions) - 1}. If the others are padding, "
            "pass lengths."
        )
    scores = in_full_precision(scores)
    transitions = transitions.to(scores.dtype)
    with torch.no_grad():
        truth = chain_score(scores, transitions, tags[..., None], mask)
    impossible = truth[:, 0].isneginf()
    mask = mask & ~impossible[:, None]
    scores = scores.where(mask[..., None], 0).clamp(min=-FAR)
    return Chains(scores, transitions.clamp(min=-FAR), tags, mask), impossible


def reduce_chains(
    losses: Tensor, impossible: Tensor, sample_weight: Tensor | None, reduction: str
) -> Tensor:
    """Weigh and combine the losses; an impossible sequence's is infinite, if it counts."""
    if sample_weight is not None:
        weight = one_for_each_row("sample_weight", sample_weight, len(losses))
        impossible = impossible & (weight > 0)
    return reduce_rows(
        losses.masked_fill(impossible, torch.inf), sample_weight, reduction
    )


def crf_loss(
    scores: Tensor,
    transitions: Tensor,
    tags: Tensor,
    *,
    lengths: Tensor | None = None,
    sample_weight: Tensor | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Return the negative log-likelihood of a linear-chain conditional random field.

    A chain's score ``h`` is the sum of its tokens' scores and of its transitions. The
    loss is the log-sum-exp of ``h`` over all chains, less ``h`` of the true one. A token
    costs ``n_tags ** 2``, as a matrix product if the transitions lie within 30 of each
    other, and otherwise, more slowly, in logarithms.

    Parameters
    ----------
    scores : Tensor of shape (n_sequences, length, n_tags)
        Each token's score for each tag; ``-inf`` forbids it.
    transitions : Tensor of shape (n_tags, n_tags)
        ``transitions[a, b]`` is added wherever the tag ``b`` follows ``a``; ``-inf``
        forbids that.
    tags : Tensor of shape (n_sequences, length)
        The true tags, as indices.
    lengths : Tensor of shape (n_sequences,), default=None
        How many tokens each sequence has; scores and tags beyond are ignored.
    sample_weight : Tensor of shape (n_sequences,), default=None
        Non-negative weights of the sequences.
    reduction : {"mean", "sum", "none"}, default="mean"
        The weighted mean or sum, or each sequence's weighted loss.

    Returns
    -------
    Tensor
        A scalar, or of shape (n_sequences,) for "none"; in float32 at least.
        An empty sequence has the loss 0. One whose true tags are forbidden has an
        infinite loss, and no gradient.

    Examples
    --------
    >>> import torch
    >>> from sklearn_metro.losses import crf_loss
    >>> tags = torch.tensor([[0, 1, 1]])
    >>> crf_loss(torch.zeros(1, 3, 2), torch.zeros(2, 2), tags).exp()
    tensor(8.)
    """
    chains, impossible = check_chains(scores, transitions, tags, lengths)
    return reduce_chains(_crf(*chains), impossible, sample_weight, reduction)


def _crf(scores: Tensor, transitions: Tensor, tags: Tensor, mask: Tensor) -> Tensor:
    if not scores.numel():
        return scores.sum((1, 2))
    if transitions.max() - transitions.min() <= NARROW:
        return narrow_crf(scores, transitions, tags, mask)
    log_partition = _wide_log_partition(scores, transitions, mask)
    return log_partition - chain_score(scores, transitions, tags[..., None], mask)[:, 0]


def crf_marginals(scores: Tensor, transitions: Tensor, mask: Tensor) -> Tensor:
    """Return the probability of each token's tags: the slopes of the log-partition."""
    with torch.inference_mode(False), torch.enable_grad():
        scores = (scores - scores.amax(2, keepdim=True)).clamp(min=-FAR)
        transitions = (transitions - transitions.max()).clamp(min=-FAR)
        is_narrow = transitions.min() >= -NARROW
        log_partition = _LogPartition.apply if is_narrow else _wide_log_partition
        total = log_partition(scores.requires_grad_(), transitions, mask.clone()).sum()
        return torch.autograd.grad(total, scores)[0]


def _wide_log_partition(scores: Tensor, transitions: Tensor, mask: Tensor) -> Tensor:
    """Run the forward algorithm in logarithms, which any finite transitions allow."""
    totals, *others = scores.unbind(1)
    for t, own in enumerate(others, 1):
        onward = (totals[:, :, None] + transitions).logsumexp(1) + own
        totals = onward.where(mask[:, t, None], totals)
    return totals.logsumexp(1).where(mask[:, 0], 0)


def narrow_crf(
    scores: Tensor, transitions: Tensor, tags: Tensor, mask: Tensor
) -> Tensor:
    """Return :func:`crf_loss` of checked chains, for transitions within ``NARROW``."""
    scores = scores - scores.detach().amax(2, keepdim=True)
    transitions = transitions - transitions.detach().max()
    log_partition: Tensor = _LogPartition.apply(scores, transitions, mask)
    return log_partition - chain_score(scores, transitions, tags[..., None], mask)[:, 0]


class _LogPartition(torch.autograd.Function):
    """The scaled forward-backward algorithm, for inputs whose maxima are 0.

    Autograd would form a gradient of the transitions at every position; here it is one
    product.
    """

    @staticmethod
    def forward(ctx: Any, scores: Tensor, transitions: Tensor, mask: Tensor) -> Tensor:
        factors, links = scores.transpose(0, 1).contiguous().exp(), transitions.exp()
        shares, sums = factors.clone(), torch.empty_like(factors[..., :1])
        before = None
        for share, total in zip(shares, sums, strict=True):
            if before is not None:
                share.mul_(before @ links)
            before = share.div_(torch.sum(share, 1, keepdim=True, out=total))
        present = mask.T[..., None].to(scores.dtype)
        ctx.save_for_backward(factors.mul_(present / sums), links, shares, present)
        return (sums.log() * present).sum((0, 2))

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, slopes: Tensor) -> tuple[Tensor, Tensor, None]:
        factors, links, shares, present = ctx.saved_tensors
        futures, arriving = torch.ones_like(shares), factors.clone()
        steps = arriving[1:], futures[1:], 1 - present[1:], futures[:-1]
        for into, future, ended, earlier in reversed(list(zip(*steps, strict=True))):
            torch.addmm(ended, into.mul_(future), links.T, out=earlier)
        shares = shares * (present * slopes[:, None])
        pairs = shares[:-1].flatten(0, 1).T @ arriving[1:].flatten(0, 1)
        return futures.mul_(shares).transpose(0, 1), pairs.mul_(links), None


def structured_hinge_loss(
    scores: Tensor,
    transitions: Tensor,
    tags: Tensor,
    *,
    lengths: Tensor | None = None,
    sample_weight: Tensor | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Return the structured hinge loss, that of the structured SVM.

    It is the most by which any chain's score plus its number of wrong tags exceeds the
    true chain's score. Viterbi finds that chain, so a token costs ``n_tags ** 2``.

    Parameters
    ----------
    scores : Tensor of shape (n_sequences, length, n_tags)
        Each token's score for each tag; ``-inf`` forbids it.
    transitions : Tensor of shape (n_tags, n_tags)
        ``transitions[a, b]`` is added wherever the tag ``b`` follows ``a``; ``-inf``
        forbids that.
    tags : Tensor of shape (n_sequences, length)
        The true tags, as indices.
    lengths : Tensor of shape (n_sequences,), default=None
        How many tokens each sequence has; scores and tags beyond are ignored.
    sample_weight : Tensor of shape (n_sequences,), default=None
        Non-negative weights of the sequences.
    reduction : {"mean", "sum", "none"}, default="mean"
        The weighted mean or sum, or each sequence's weighted loss.

    Returns
    -------
    Tensor
        A scalar, or of shape (n_sequences,) for "none"; in float32 at least.
        An empty sequence has the loss 0. One whose true tags are forbidden has an
        infinite loss, and no gradient.

    Examples
    --------
    >>> import torch
    >>> from sklearn_metro.losses import structured_hinge_loss
    >>> tags = torch.tensor([[0, 1, 1]])
    >>> structured_hinge_loss(torch.zeros(1, 3, 2), torch.zeros(2, 2), tags)
    tensor(3.)
    """
    chains, impossible = check_chains(scores, transitions, tags, lengths)
    return reduce_chains(hinge(*chains), impossible, sample_weight, reduction)


def hinge(scores: Tensor, transitions: Tensor, tags: Tensor, mask: Tensor) -> Tensor:
    """Return :func:`structured_hinge_loss` of checked chains."""
    is_wrong = tags[..., None] != torch.arange(len(transitions), device=tags.device)
    rival = best_chain(scores + is_wrong, transitions, mask)
    both = chain_score(scores, transitions, torch.stack([rival, tags], 2), mask)
    return both[:, 0] - both[:, 1] + ((rival != tags) & mask).sum(1)
