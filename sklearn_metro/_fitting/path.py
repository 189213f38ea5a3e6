"""The path of a fit: along the penalties for a convex loss, and from there to others."""

from collections.abc import Iterator, Sequence

from ..models._objectives import Objective
from .cross_fit import CrossFit, CrossFitter

# The share of the held-out loss that a step of a brief walk must save.
_PROGRESS = 3e-4


def tune_penalty(
    fitter: CrossFitter, objective: Objective, negligible: float = 1e-3
) -> CrossFit:
    """Fit a convex objective at the trainer's penalty of least held-out loss.

    The walk goes from strong penalties to weak ones. It stops when the loss has
    clearly risen, or is ``negligible``: where the classes separate it falls for
    ever, and the decisions stay. A flat stretch is no reason to stop, since the
    signal may lie in a direction of small variance that only a weak penalty lets in.
    """
    if not fitter.searches_penalty:
        return next(_walk(fitter, objective))
    path: list[tuple[float, CrossFit]] = []

    def strongest_of_the_best() -> CrossFit:
        least = min(loss for loss, _ in path)
        best = [fit for loss, fit in path if loss <= least + 1e-3 * abs(least)]
        return max(best, key=lambda fit: fit.objective.alpha)

    for fit in _walk(fitter, objective):
        path.append((loss := fit.loss(), fit))
        if loss > 1.02 * min(loss for loss, _ in path) or loss < negligible:
            break
    best = strongest_of_the_best()
    fits = continue_from(fitter, [best.objective], [best], (10**0.5, 10**-0.5))
    path += [(fit.loss(), fit) for fit in fits]
    return strongest_of_the_best()


def tune_briefly(fitter: CrossFitter, objective: Objective) -> CrossFit:
    """Walk as :func:`tune_penalty` does, but only until a step does not help.

    It takes a third of the time, and serves where decisions barely depend on the
    penalty, as a router's do.
    """
    fits = _walk(fitter, objective)
    best = next(fits)
    if not fitter.searches_penalty:
        return best
    least = best.loss()
    for fit in fits:
        if (loss := fit.loss()) > (1 - _PROGRESS) * least:
            break
        best, least = fit, loss
    return best


def _walk(fitter: CrossFitter, objective: Objective) -> Iterator[CrossFit]:
    """Yield a fit at each of the trainer's penalties, continued from the one before."""
    fit = None
    for alpha in fitter.trainer.penalties:
        (fit,) = fitter.fit([objective._replace(alpha=alpha)], [fit])
        yield fit


def continue_from(
    fitter: CrossFitter,
    objectives: Sequence[Objective],
    starts: Sequence[CrossFit | None],
    factors: Sequence[float] = (1.0,),
) -> list[CrossFit]:
    """Fit each objective from its start, at some multiples of its penalty.

    An objective without a penalty takes that of its start. A bounded loss is continued in
    this way from a convex one: it is flat far from the boundary, so it needs a trained
    start, and it has smaller slopes, so it wants a weaker penalty.
    """
    scaled, repeated = [], []
    for objective, start in zip(objectives, starts, strict=True):
        alpha = objective.alpha
        if alpha is None and start is not None:
            alpha = start.objective.alpha
        for factor in penalty_factors(fitter, factors):
            scaled.append(objective._replace(alpha=alpha and alpha * factor))
            repeated.append(start)
    return fitter.fit(scaled, repeated)


def penalty_factors(fitter: CrossFitter, factors: Sequence[float]) -> Sequence[float]:
    """Return the multiples of a penalty to try; one that the user has set is left alone."""
    return factors if fitter.searches_penalty else (1.0,)
