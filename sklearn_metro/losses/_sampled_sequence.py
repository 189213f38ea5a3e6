"""Linear-Core losses of a chain of tags, whose cost is not quadratic in the tags."""

from numbers import Integral

import torch
from torch import Tensor

from .._chain import chain_score, pair_scores
from .._tensors import take
from ._margin import FAR, MarginLoss
from ._names import get_loss
from ._sequence import Chains, check_chains, reduce_chains


def single_site_loss(
    scores: Tensor,
    transitions: Tensor,
    tags: Tensor,
    *,
    lengths: Tensor | None = None,
    loss: str | MarginLoss = "linear_core",
    n_negatives: int | None = None,
    proposal: Tensor | None = None,
    generator: torch.Generator | None = None,
    sample_weight: Tensor | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Return the loss of the true chain against those that differ from it in one tag.

    With ``h`` the sum of a chain's token scores and transitions, it is the sum of
    ``loss(h(tags) - h(other))`` over those chains, or an unbiased estimate of that sum.
    It is derived here, as the margin form of pseudo-likelihood, and has no consistency
    bound for the Hamming loss.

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
    loss : str or MarginLoss, default="linear_core"
        The margin loss.
    n_negatives : int, default=None
        How many tags are drawn for each token. The sum is exact for None, and if there
        are no more wrong tags than this.
    proposal : Tensor of shape (n_tags,), default=None
        Positive numbers, in proportion to which the tags are drawn; None is uniform.
    generator : torch.Generator, default=None
        The source of the draws, on the device of the scores.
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
    >>> from sklearn_metro.losses import single_site_loss
    >>> scores = torch.tensor([[[1, 0, -1], [0, 0.5, 0], [-0.5, 0, 1]]])
    >>> transitions = torch.tensor([[0.0, 1, 0], [0, 0, 1], [-1, 0, 0]])
    >>> single_site_loss(scores, transitions, torch.tensor([[0, 1, 2]]))
    tensor(2.7154)
    """
    chains, impossible = check_chains(scores, transitions, tags, lengths)
    scores, transitions, tags, mask = chains
    n_tags = len(transitions)
    if n_negatives is not None:
        _check_count("n_negatives", n_negatives)
    proposal = scores.new_ones(n_tags) if proposal is None else proposal.detach()
    if proposal.shape != (n_tags,) or not ((proposal > 0) & proposal.isfinite()).all():
        raise ValueError(
            f"proposal must hold a positive number for each of the {n_tags} tags; a tag "
            "that is never drawn would bias the estimate."
        )
    proposal = proposal.to(scores.dtype) / proposal.sum()
    draws = None
    if n_negatives is not None and n_negatives < n_tags - 1 and tags.numel():
        size = tags.numel() * n_negatives
        draws = torch.multinomial(proposal, size, True, generator=generator)
        draws = draws.view(*tags.shape, n_negatives)
    tried, weights = candidates(tags, draws, proposal)
    sites = site_scores(scores, transitions, tried, tags[..., None], mask)
    values = get_loss(loss)(sites[..., :1] - sites[..., 1:]) * weights
    losses = values.sum(2).where(mask, 0).sum(1)
    return reduce_chains(losses, impossible, sample_weight, reduction)


def candidates(
    tags: Tensor, draws: Tensor | None, proposal: Tensor
) -> tuple[Tensor, Tensor]:
    """Return each token's true tag followed by its rivals, and the rivals' weights.

    The weighted sum over tags drawn from the proposal is unbiased for the sum over the
    wrong tags. Without draws the rivals are all of those.
    """
    true, n_tags = tags[..., None], len(proposal)
    if draws is None:
        tried = (true + torch.arange(n_tags, device=tags.device)) % n_tags
        return tried, proposal.new_ones(()).expand(*tags.shape, n_tags - 1)
    weights = (draws != true) / (draws.shape[-1] * take(proposal, draws))
    return torch.cat([true, draws], -1), weights


def site_scores(
    scores: Tensor, transitions: Tensor, tried: Tensor, around: Tensor, mask: Tensor
) -> Tensor:
    """Return the terms of the score that a tag brings, amid the tags ``around`` it."""
    linked = mask[:, 1:, None]
    sites = scores.gather(2, tried).clone()
    sites[:, 1:] += pair_scores(transitions, around[:, :-1], tried[:, 1:]).where(
        linked, 0
    )
    sites[:, :-1] += pair_scores(transitions, tried[:, :-1], around[:, 1:]).where(
        linked, 0
    )
    return sites


def structured_linear_core_loss(
    scores: Tensor,
    transitions: Tensor,
    tags: Tensor,
    *,
    lengths: Tensor | None = None,
    loss: str | MarginLoss = "linear_core",
    n_draws: int = 8,
    pinned: bool = False,
    generator: torch.Generator | None = None,
    sample_weight: Tensor | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Estimate the structured Linear-Core loss as published, from random pairs of chains.

    With ``h`` a chain's score and ``sim`` the share of equal tags, that loss is the sum
    of ``sim(a, tags) * loss(h(a) - h(b))`` over all pairs of different chains. The
    estimate is unbiased for it over ``n_tags ** (2 * length - 1)``, a factor that would
    overflow. The loss never sees two true tags side by side, so it cannot learn the
    transitions: to train a tagger, use :func:`single_site_loss`. A pair with a forbidden
    chain counts as 0, so where most chains are forbidden, few of the draws count.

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
    loss : str or MarginLoss, default="linear_core"
        The margin loss.
    n_draws : int, default=8
        How many pairs of chains are drawn, uniformly, for each sequence.
    pinned : bool, default=False
        False is the paper's estimator, which weights a pair by ``sim``. True sets each
        tag of ``a`` in turn to the true one instead, which has the same mean and less
        variance.
    generator : torch.Generator, default=None
        The source of the draws, on the device of the scores.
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

    References
    ----------
    M. Mohri and Y. Zhong, arXiv:2604.27742v1, section 5. Its Algorithm 1 gives the
    loss ``h(b) - h(a)``; the sign here is that of its definition.
    """
    chains, impossible = check_chains(scores, transitions, tags, lengths)
    scores, transitions, tags, mask = chains
    _check_count("n_draws", n_draws)
    phi, true, present = get_loss(loss), tags[..., None], mask[..., None]
    shape = 2, *tags.shape, n_draws
    a, b = torch.randint(
        len(transitions), shape, generator=generator, device=tags.device
    )
    # Each forbidden term is counted apart, since sums with it would lose the others.
    forbidden = [part <= -FAR for part in (scores, transitions)]
    allowed = (
        scores.masked_fill(forbidden[0], 0),
        transitions.masked_fill(forbidden[1], 0),
    )
    h_a, h_b = _pair_scores(Chains(*allowed, tags, mask), a, b, pinned)
    values = phi(h_a - h_b)
    if any(part.any() for part in forbidden):
        counts = Chains(forbidden[0].long(), forbidden[1].long(), tags, mask)
        n_in_a, n_in_b = _pair_scores(counts, a, b, pinned)
        values = values.where(n_in_a + n_in_b == 0, 0)
    n_different = ((a != b) & present).sum(1, keepdim=True)
    if pinned:
        values = values * (n_different - (a != b).long() + (true != b) > 0)
    else:
        values = values * (n_different > 0) * (a == true) * len(transitions)
    totals: Tensor = values.where(present, 0).mean(2).sum(1)
    losses = totals / mask.sum(1).clamp(min=1)
    return reduce_chains(losses, impossible, sample_weight, reduction)


def _pair_scores(
    chains: Chains, a: Tensor, b: Tensor, pinned: bool
) -> tuple[Tensor, Tensor]:
    """Return the scores of both draws; if ``pinned``, with each tag of ``a`` made true."""
    scores, transitions, tags, mask = chains
    h_a, h_b = (chain_score(scores, transitions, c, mask)[:, None] for c in (a, b))
    if pinned:
        true = tags[..., None].expand_as(a)
        h_a = h_a + site_scores(scores, transitions, true, a, mask)
        h_a = h_a - site_scores(scores, transitions, a, a, mask)
    return h_a, h_b


def _check_count(name: str, value: int) -> None:
    if not isinstance(value, Integral) or value < 1:
        raise ValueError(f"{name} must be a whole number, 1 or more; got {value!r}.")
