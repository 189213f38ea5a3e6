"""A margin loss of which of two items won, shifted by a margin for each pair."""

import math
from numbers import Real

import torch
from torch import Tensor

from ._comp_sum import in_full_precision
from ._margin import (
    Exponential,
    Logistic,
    MarginLoss,
    PolynomialHinge,
    Quadratic,
    _check_parameter,
)
from ._names import get_loss
from ._reduction import one_for_each_row, reduce_rows


def preference_loss(
    chosen: Tensor,
    rejected: Tensor | None = None,
    reference_chosen: Tensor | None = None,
    reference_rejected: Tensor | None = None,
    *,
    loss: str | MarginLoss = "logistic",
    beta: float = 1.0,
    margin: float | None = None,
    pair_distance: Tensor | None = None,
    lengths: tuple[Tensor, Tensor] | None = None,
    sample_weight: Tensor | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Compute ``loss(u - margin * pair_distance)``, where ``u`` is the winner's lead.

    ``u`` is ``beta`` times the chosen item's score minus the rejected item's, each less
    its reference if there is one. With the logistic loss this is Bradley-Terry on
    scores, DPO on four log-probabilities, SA-DPO with a ``pair_distance`` as well, and
    SimPO with ``lengths``, a ``margin`` and no reference. Read more in the
    :ref:`guide <preference>`.

    Parameters
    ----------
    chosen : Tensor of shape (n_pairs,) or (n_pairs, 1)
        The winners' scores, or their log-probabilities summed over tokens. If it is
        given alone, the winners' scores minus the losers'.
    rejected : Tensor of shape (n_pairs,) or (n_pairs, 1), default=None
        The same for the losers.
    reference_chosen, reference_rejected : Tensor of shape (n_pairs,), default=None
        The log-probabilities under a reference model. They get no gradient.
    loss : str or MarginLoss, default="logistic"
        Any margin loss, such as "logistic", "exponential", "hinge" or
        ``PolynomialHinge(degree=3)``.
    beta : float, default=1.0
        The factor on the lead, above 0; 0.1 is usual for DPO. It does not multiply the
        margin.
    margin : float, default=None
        The lead that a pair at distance 1 is asked for, 0 or more. None is 1 if there
        is a ``pair_distance``, and 0 otherwise.
    pair_distance : Tensor of shape (n_pairs,), default=None
        How far apart each pair's items are; it gets no gradient. None is 1 for all, a
        uniform margin. Divide the distances by their mean over the *whole* training
        set, and ``margin`` is the mean margin.
    lengths : pair of Tensors of shape (n_pairs,), default=None
        The numbers of tokens of the chosen and of the rejected texts, by which their
        log-probabilities are divided.
    sample_weight : Tensor of shape (n_pairs,), default=None
        Non-negative weights of the pairs.
    reduction : {"mean", "sum", "none"}, default="mean"
        "mean" is the weighted mean, and 0 for a batch without weight.

    Returns
    -------
    Tensor
        A scalar, or one value for each pair; in float32 at least.

    Examples
    --------
    >>> import torch
    >>> from sklearn_metro.losses import preference_loss
    >>> preference_loss(torch.tensor([0.5]), loss="hinge", margin=1.0)
    tensor(1.5000)
    >>> policy = torch.tensor([-20.0]), torch.tensor([-31.0])
    >>> reference = torch.tensor([-22.0]), torch.tensor([-28.0])
    >>> distance = torch.tensor([0.5])
    >>> preference_loss(*policy, *reference, beta=0.1, pair_distance=distance)
    tensor(0.6931)
    """
    _check_parameter("beta", beta)
    if not isinstance(chosen, Tensor):
        raise TypeError(f"chosen must be a torch tensor; got {type(chosen).__name__}.")
    if chosen.ndim == 0:
        raise ValueError("chosen is a scalar. Pass one value for each pair.")
    if (reference_chosen is None) != (reference_rejected is None):
        raise ValueError(
            "Pass both reference_chosen and reference_rejected, or neither."
        )
    # A matrix of two pairs' lengths could be read either way round.
    if not (
        lengths is None or (isinstance(lengths, tuple | list) and len(lengths) == 2)
    ):
        raise ValueError("lengths must be a pair of tensors: (n_chosen, n_rejected).")
    first, second = (None, None) if lengths is None else lengths
    lead = _reward("chosen", chosen, reference_chosen, first, len(chosen))
    if rejected is not None:
        lead = lead - _reward(
            "rejected", rejected, reference_rejected, second, len(lead)
        )
    elif reference_chosen is not None or lengths is not None:
        raise ValueError(
            "References and lengths apply to each item, but chosen alone holds "
            "differences. Pass rejected too."
        )
    values = get_loss(loss)(beta * lead - pair_margins(margin, pair_distance, lead))
    return reduce_rows(values, sample_weight, reduction)


def _reward(
    name: str, scores: Tensor, reference: Tensor | None, length: Tensor | None, n: int
) -> Tensor:
    """Return one side's scores, less their reference and divided by their length."""
    reward = in_full_precision(one_for_each_row(name, scores, n))
    if reference is not None:
        reward = reward - one_for_each_row(f"reference_{name}", reference, n).detach()
    if length is not None:
        length = one_for_each_row("lengths", length, n)
        if not (length > 0).all():
            raise ValueError(f"lengths must be above 0, but a {name} text is empty.")
        reward = reward / length
    return reward


def pair_margins(
    margin: float | None, pair_distance: Tensor | None, like: Tensor
) -> Tensor:
    """Return each pair's margin, in the shape and precision of ``like``."""
    if margin is None:
        margin = 0.0 if pair_distance is None else 1.0
    if not (isinstance(margin, Real) and 0 <= margin < math.inf):
        raise ValueError(
            f"margin must be a number, 0 or more; got {margin!r}. For a margin that "
            "differs by pair, pass pair_distance."
        )
    if pair_distance is None:
        return torch.full_like(like, margin)
    distance = one_for_each_row("pair_distance", pair_distance, len(like)).detach()
    if not ((distance >= 0) & distance.isfinite()).all():
        raise ValueError(
            "pair_distance must be finite and not negative. Rounding can take 1 - cosine "
            "below 0: clamp it."
        )
    return margin * distance.to(like.dtype)


def has_link(loss: MarginLoss) -> bool:
    """Say whether the best lead is known to be one-to-one with the win probability.

    Where a loss is linear, as the hinge is, a whole range of either shares one value
    of the other.
    """
    if isinstance(loss, PolynomialHinge):
        return loss.degree > 1
    return isinstance(loss, Logistic | Exponential | Quadratic)


def win_probability(loss: MarginLoss, leads: Tensor, margins: Tensor) -> Tensor:
    """Return the probability of winning for which each lead is the best one."""
    _, if_won = loss._value_and_slope(leads - margins)
    _, if_lost = loss._value_and_slope(-leads - margins)
    return if_lost.abs() / (if_won + if_lost).abs()
