"""Turn held-out scores into probabilities, by a logistic regression on a few terms."""

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from .._inputs.folds import Fold
from ..models import LinearModel
from ..models._base import Job
from ..models._objectives import MarginObjective, Task


def fit_logistic(
    terms: NDArray[np.float64],
    positive: NDArray[np.bool_],
    counts: NDArray[np.float64],
    seed: int,
    *,
    standardize: bool = True,
) -> NDArray[np.float64]:
    """Return the slopes, then the intercept; ``counts`` are the rows' weights.

    Terms that are log-odds need not be standardized, and then one that hardly varies
    cannot get a huge slope.
    """
    task = Task(terms, counts, labels=positive)
    # About one row's worth of penalty: enough only to keep separable rows finite.
    alpha = 1 / counts.sum()
    objective = MarginObjective.plain(np.arange(1))._replace(alpha=alpha)
    job = Job(objective, Fold.whole(counts), seed, None)
    (solved,) = LinearModel(standardize=standardize, tol=1e-3)._trainer(task).fit([job])
    return np.append(solved.coef, solved.intercept)


def correction(hits: Tensor, expected: Tensor, trust: float) -> Tensor:
    """Return the factor that brings summed probabilities to the true hits of their rows.

    It is drawn towards 1, as if the probabilities had been right on ``trust`` more hits.
    """
    return (hits + trust) / (expected + trust)
