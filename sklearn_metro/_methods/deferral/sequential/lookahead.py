"""What asking each expert is expected to save, with one more consultation in view.

One step is not enough. A cheap expert may be worth asking only because the answer can make
a dear one needless, and a weak one only because a second may agree.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...._inputs.experts import Codes
from ..pooling import Table
from .belief import Belief

Mask = NDArray[np.bool_]

# Two steps are worked out among the best so many experts by each of three measures.
_SHORTLIST = 3
#: Of one expert's possible answers, at most so many are followed to a second step.
BRANCHES = 10
# In the unit of the dearest error. Smaller differences are rounding.
_RESOLUTION = 1e-10


def expected_gains(
    belief: Belief, unasked: Mask, fees: Table, regret: Table, looks_ahead: Mask
) -> Table:
    """Return what each expert saves against stopping, net of fees; -inf if nothing can.

    On the rows that ``looks_ahead`` marks, a second expert may follow.
    """
    unit = regret.max() or 1.0
    regret, fees = regret / unit, fees / unit
    gains, rows, experts, joint = _one_step(belief, unasked, fees, regret)
    ahead = looks_ahead[rows]
    rows, experts, joint = rows[ahead], experts[ahead], joint[ahead]
    listed = _shortlist(gains, fees, rows, experts, _information(joint))
    first = listed[rows, experts]
    rows, experts, joint = rows[first], experts[first], joint[first]
    followers = listed[rows] & (experts[:, None] != np.arange(len(fees)))

    least_fee = np.where(followers, fees, np.inf).min(axis=1, initial=np.inf)
    weight = _branches(joint.sum(axis=1), _least_cost(joint, regret), least_fee)
    pair, outcome = np.nonzero(weight)
    bins, given = np.divmod(outcome, len(regret))
    later = belief.of_rows(rows[pair])
    later.update(slice(None), experts[pair], given, bins)
    further = _one_step(later, followers[pair], fees, regret)[0].max(axis=1, initial=0)
    both = gains[rows, experts]
    both = both + np.bincount(pair, weight[pair, outcome] * further, len(rows))
    # An expert gets no credit for what a follower would do as well alone. Otherwise a
    # useless one would be asked whenever that follower is away.
    alone = np.where(followers, gains[rows], 0).max(axis=1, initial=0)
    adds = both > alone + _RESOLUTION
    gains[rows[adds], experts[adds]] = both[adds]
    return unit * _rounded(gains)


def _rounded(values: Table) -> Table:
    """Keep the rounding of a batch from deciding between equals."""
    return np.round(values / _RESOLUTION) * _RESOLUTION


def _one_step(
    belief: Belief, unasked: Mask, fees: Table, regret: Table
) -> tuple[Table, Codes, Codes, Table]:
    """Return the gains of one last consultation, and the pairs of row and expert tried.

    For each pair there is the joint chance of every true class and outcome. An outcome is
    an answer together with a bin of confidence.
    """
    risk = _least_cost(belief.classes[..., None], regret)
    rows, experts = np.nonzero(unasked & (fees < risk))
    joint = belief.forecast(rows, experts)
    joint = joint.reshape(len(rows), len(regret), joint.shape[2] * len(regret))
    gains = np.full(unasked.shape, -np.inf)
    left = _least_cost(joint, regret).sum(axis=1)
    gains[rows, experts] = risk[rows, 0] - left - fees[experts]
    return gains, rows, experts, joint


def _least_cost(joint: Table, regret: Table) -> Table:
    """Return the cost of the best decision after each outcome, times its chance."""
    if np.count_nonzero(regret == 1) == regret.size - len(regret):
        return np.asarray(np.einsum("iko->io", joint) - joint.max(axis=1))
    return np.asarray((regret.T @ joint).min(axis=1))


def _information(joint: Table) -> Table:
    """Return how far an answer lowers the Gini impurity, even if no decision changes."""
    after = np.einsum("iko,iko->io", joint, joint) / joint.sum(axis=1)
    return np.asarray(after.sum(axis=1) - np.square(joint.sum(axis=2)).sum(axis=1))


def _shortlist(
    gains: Table, fees: Table, rows: Codes, experts: Codes, of_pairs: Table
) -> Mask:
    """Mark the experts who tell most, who tell most for the fee, and who gain most."""
    information = np.full(gains.shape, -np.inf)
    information[rows, experts] = of_pairs
    thrift = (fees.min() + 1e-6) / (fees + 1e-6)
    listed = np.zeros(gains.shape, dtype=bool)
    for merit in (information, information * thrift, gains + 1e-3 * information):
        best: Any = np.argsort(-_rounded(merit), axis=1, kind="stable")[:, :_SHORTLIST]
        np.put_along_axis(listed, best, True, axis=1)
    return np.asarray(listed & np.isfinite(information))


def _branches(chance: Table, cost: Table, least_fee: Table) -> Table:
    """Return weights for a few outcomes, which stand in for the chances of all.

    After an outcome, no one can save more than its risk less the least fee. Outcomes are
    picked evenly along the sum of that bound, in the order of their risk.
    """
    room = (cost / chance - least_fee[:, None]).clip(min=0)
    if chance.shape[1] <= BRANCHES:
        return np.where(room > 0, chance, 0)
    order = np.argsort(_rounded(room), axis=1, kind="stable")
    sums = np.take_along_axis(room * chance, order, axis=1).cumsum(axis=1)
    each = sums[:, -1:] / BRANCHES
    passed = np.round(np.divide(sums, each, np.zeros_like(sums), where=each > 0))
    picks = np.empty_like(sums)
    np.put_along_axis(picks, order, np.diff(passed, prepend=0), axis=1)
    return np.asarray(
        np.divide(picks * each, room, np.zeros_like(sums), where=picks > 0)
    )
