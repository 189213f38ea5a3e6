"""Weighted feature statistics, and the units in which weights are penalised."""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse

from .._inputs.features import Matrix, dense
from .._tensors import row_blocks, spread_sample, to_tensor

_MOSTLY_ZERO = 0.25
_SAME_SCALE = 10.0
# In standard deviations.
_FAR = 8.0
# Beyond this many values, the scale without outliers is taken from every n-th row.
_VALUES_TO_SCREEN = 2**22
# Only an outlier that the moments left out lies this many deviations away. Any farther,
# its curvature would hide that of all other rows and stop the solver early.
FARTHEST = 1e4


class Moments(NamedTuple):
    """For each feature: mean, standard deviation and share of non-zero values."""

    mean: NDArray[np.float64]
    std: NDArray[np.float64]
    density: NDArray[np.float64]


def feature_moments(X: Matrix, weight: NDArray[np.float64]) -> Moments:
    """Return the weighted moments; a constant feature has a deviation of exactly 0."""
    share = weight / weight.sum()
    mean, variance, density = (
        _sparse_moments(X, share) if sparse.issparse(X) else _dense_moments(X, share)
    )
    std = np.sqrt(variance.clip(min=0))
    # Most of a variance can only come from a few rows if a value lies far out.
    suspects = np.flatnonzero((density > 0.5) & (_reach(X, mean) > _FAR * std))
    if len(suspects):
        rows = spread_sample(X.shape[0], _VALUES_TO_SCREEN // len(suspects))
        for j, column in zip(suspects, dense(X[np.ix_(rows, suspects)]).T, strict=True):
            mean[j], std[j] = _without_outliers(
                column.astype(np.float64), share[rows], mean[j], std[j]
            )
    std[std <= 1e-12 * np.abs(mean)] = 0
    return Moments(mean, std, density)


def _reach(X: Matrix, mean: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return each feature's greatest distance from its mean."""
    high, low = (dense(ends).ravel() for ends in (X.max(axis=0), X.min(axis=0)))
    return np.asarray(np.maximum(high - mean, mean - low))


def _without_outliers(
    values: NDArray[np.float64], share: NDArray[np.float64], mean: float, std: float
) -> tuple[float, float]:
    """Return the moments without far-out values, if those inflate them many times over.

    One code such as -99999 would otherwise shrink the real values to nothing.
    """
    while (near := share * (np.abs(values - mean) <= _FAR * std)).any():
        center = float((near * values).sum() / near.sum())
        spread = float(np.sqrt((near * (values - center) ** 2).sum() / near.sum()))
        if not 1e-12 * abs(center) < spread < std / _SAME_SCALE:
            break
        mean, std = center, spread
    return mean, std


def _dense_moments(X: NDArray[Any], share: NDArray[np.float64]) -> NDArray[np.float64]:
    # Measured from a real row, a large mean does not cancel the variance away.
    origin = to_tensor(np.asarray(X[share.argmax()]), torch.float64)
    sums = torch.zeros(3, X.shape[1], dtype=torch.float64)
    for rows in row_blocks(len(X), 2**17 // X.shape[1]):
        weight = to_tensor(share[rows])
        block = to_tensor(X[rows], torch.float64)
        sums[2] += weight @ block.sign().abs_()
        block = block - origin
        sums[0] += weight @ block
        sums[1] += weight @ block.square_()
    sums[1] -= sums[0] ** 2
    sums[0] += origin
    return sums.numpy()


def _sparse_moments(X: Any, share: NDArray[np.float64]) -> NDArray[np.float64]:
    weight = np.repeat(share, np.diff(X.indptr))

    def total(values: NDArray[np.float64]) -> NDArray[Any]:
        return np.bincount(X.indices, values, minlength=X.shape[1])

    density, mean = total(weight), total(weight * X.data)
    # Counted, not summed: rounding must not give a full column a few zeros.
    has_zeros = total(np.sign(weight)) < np.count_nonzero(share)
    variance = total(weight * (X.data - mean[X.indices]) ** 2)
    return np.stack([mean, variance + has_zeros * (1 - density) * mean**2, density])


def is_mostly_zero(moments: Moments) -> bool:
    """Say whether the features that vary are mostly zeros, as counts of words are."""
    density = moments.density[moments.std > 0]
    return bool(density.sum() <= _MOSTLY_ZERO * len(density))


def feature_units(moments: Moments, standardize: bool | str) -> NDArray[np.float64]:
    """Return, for each feature, the unit of measurement in which it is penalised.

    With ``"auto"``, a matrix that is mostly zeros (counts, TF-IDF, one-hot codes) keeps
    its units, since dividing by a deviation would blow its rarest features up. Only a
    feature whose non-zero values are far out of scale is brought to the usual scale.
    The rule looks at values alone, so dense and sparse copies agree.
    """
    varies = moments.std > 0
    units = np.ones_like(moments.std)
    if not standardize or not varies.any():
        return units
    std, density = moments.std[varies], moments.density[varies]
    if standardize != "auto" or not is_mostly_zero(moments):
        units[varies] = std
        return units
    spread = std / np.sqrt(density)
    ratio = spread / np.median(spread)
    units[varies] = np.where(np.abs(np.log(ratio)) > np.log(_SAME_SCALE), ratio, 1)
    return units


def scale_sparse(
    X: Any, center: NDArray[np.float64], factor: NDArray[np.float64]
) -> Any:
    """Return ``(X - center) * factor`` as canonical CSR, for a centre of mostly zeros."""
    X = sparse.csr_array(X, dtype=np.float64)
    if center.any():
        X = X - sparse.csr_array(np.ones((X.shape[0], 1))) @ sparse.csr_array(
            center[None]
        )
        X.sort_indices()
    return sparse.csr_array((X.data * factor[X.indices], X.indices, X.indptr), X.shape)
