"""What a margin-shifted preference loss says about the ranking error."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._inputs.features import as_floats
from .._inputs.pairs import check_pair_distance
from .._inputs.weights import check_sample_weight
from .._tensors import to_numpy, to_tensor
from ..losses import MarginLoss
from ..losses._names import get_loss
from ..losses._preference import pair_margins


def ranking_certificate(
    differences: ArrayLike,
    *,
    loss: str | MarginLoss = "logistic",
    margin: float | None = None,
    pair_distance: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
) -> float:
    """Return the bound that a preference loss puts on the ranking error.

    With the winner's lead ``u`` and the pair's margin ``g``, it is the mean of
    ``loss(u - g) / loss(-g)``. Each term is at least 1 where ``u <= 0``, so the share of
    these pairs that are tied or in the wrong order cannot exceed it, whatever the scorer.
    It says nothing from 1 on, and nothing of other pairs. The bound is derived here,
    not quoted; see the :ref:`guide <preference>`.

    Parameters
    ----------
    differences : array-like of shape (n_pairs,)
        Each winner's score minus the loser's.
    loss : str or MarginLoss, default="logistic"
        The margin loss.
    margin : float, default=None
        The margin at distance 1, as in :func:`~sklearn_metro.losses.preference_loss`.
    pair_distance : array-like of shape (n_pairs,), default=None
        How far apart each pair's items are. None is 1 for all.
    sample_weight : array-like of shape (n_pairs,), default=None
        Non-negative weights of the pairs.

    Returns
    -------
    float
        An upper bound on the weighted share of pairs with ``differences <= 0``.

    Examples
    --------
    >>> from sklearn_metro.bounds import ranking_certificate
    >>> ranking_certificate([3.0, 2.0, 1.0, -0.5], loss="hinge", margin=1.0)
    0.4375
    """
    leads = to_tensor(_finite("differences", differences))
    if leads.ndim != 1:
        raise ValueError(
            f"differences has shape {tuple(leads.shape)}. Pass one value for each pair."
        )
    weight = check_sample_weight(sample_weight, len(leads))
    distance = None
    if pair_distance is not None:
        distance = to_tensor(check_pair_distance(pair_distance, len(leads)))
    margins = to_numpy(pair_margins(margin, distance, leads))
    return float(np.average(_relative_loss(loss, to_numpy(leads), margins), 0, weight))


def margin_capacity_profile(
    margin: ArrayLike, capacity: ArrayLike, *, loss: str | MarginLoss = "logistic"
) -> float | NDArray[np.float64]:
    """Return the lowest certificate that scorers of limited reach can get.

    If no lead can exceed ``capacity``, :func:`ranking_certificate` cannot fall below
    ``loss(capacity - margin) / loss(-margin)``, even when every pair is in the right
    order. Smaller is better. The name is that of Mohri and Zhong (arXiv:2604.27733);
    the formula is derived here, and has not been compared with their definition.

    Parameters
    ----------
    margin : float or array-like
        The margin, 0 or more.
    capacity : float or array-like
        The largest difference between two scores, 0 or more. For a linear scorer, it is
        at most the norm of the coefficients times the largest distance in a pair.
    loss : str or MarginLoss, default="logistic"
        The margin loss.

    Returns
    -------
    float or ndarray
        Values from 0 to 1, in the broadcast shape of ``margin`` and ``capacity``.

    Examples
    --------
    >>> from sklearn_metro.bounds import margin_capacity_profile
    >>> margin_capacity_profile([0, 2, 10], 1.0).round(3)
    array([0.452, 0.617, 0.9  ])
    >>> margin_capacity_profile([0, 2, 10], 1.0, loss="quadratic").round(3)
    array([0.   , 0.444, 0.826])
    """
    margins, leads = _finite("margin", margin), _finite("capacity", capacity)
    if (margins < 0).any() or (leads < 0).any():
        raise ValueError("margin and capacity must not be negative.")
    profile = _relative_loss(loss, leads, margins)
    return profile if profile.ndim else float(profile)


def _finite(name: str, values: ArrayLike) -> NDArray[np.float64]:
    array = as_floats(name, values)
    if not np.isfinite(array).all():
        raise ValueError(f"{name} contains NaN or infinity.")
    return array


def _relative_loss(
    loss: str | MarginLoss, leads: NDArray[np.float64], margins: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Return the loss of each lead, in units of the loss of a tie."""
    function, shift = get_loss(loss), to_tensor(margins)
    return to_numpy(function(to_tensor(leads) - shift) / function(-shift))
