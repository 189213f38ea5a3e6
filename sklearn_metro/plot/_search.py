"""The course of a search: METRO's and MMO's candidates, and Frank-Wolfe's steps."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from ..estimators import MacroAtKClassifier, METROClassifier, MMOClassifier
from ._base import draw_line, get_axes, reach


class SearchDisplay:
    """The held-out metric of each candidate, in the order in which they were tried.

    Each loss has its colour, and the candidates in the final model are ringed. Make one
    with :meth:`from_estimator`.

    Parameters
    ----------
    history : dict of array-like
        An estimator's ``history_``.

    Attributes
    ----------
    lines_ : dict of matplotlib Line2D
        The candidates of each loss.
    kept_ : matplotlib Line2D
        The rings.
    ax_ : matplotlib Axes
        The axes.
    figure_ : matplotlib Figure
        Their figure.
    """

    def __init__(self, *, history: Mapping[str, ArrayLike]) -> None:
        self.history = history

    @classmethod
    def from_estimator(cls, estimator: Any, *, ax: Any = None) -> Self:
        """Draw the search that an estimator ran.

        Parameters
        ----------
        estimator : METROClassifier or MMOClassifier
            Fitted, and perhaps at the end of a Pipeline or in a search.
        ax : matplotlib Axes, default=None
            Where to draw. None makes a figure.

        Returns
        -------
        SearchDisplay
            The display.
        """
        _, final = reach(estimator, METROClassifier, MMOClassifier)
        if "loss" not in final.history_:
            raise ValueError("average='samples' runs no search that could be drawn.")
        return cls(history=final.history_).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw the candidates.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw. None makes a figure.

        Returns
        -------
        SearchDisplay
            The display itself.
        """
        ax = get_axes(self, ax)
        self.ax_, self.figure_ = ax, ax.figure
        losses, scores, weights, sizes = (
            np.asarray(self.history[key])
            for key in ("loss", "score", "weight", "n_samples")
        )
        order = np.arange(1, len(scores) + 1)

        def points(shown: Any, label: str, **style: Any) -> Any:
            style = {"linestyle": "", "marker": "o", "label": label} | style
            return draw_line(ax, order[shown], scores[shown], None, **style)

        self.lines_ = {
            loss: points(losses == loss, f"{loss} loss")
            for loss in dict.fromkeys(losses.tolist())
        }
        if n_sampled := np.count_nonzero(sizes < sizes[-1]):
            ax.axvspan(0.5, n_sampled + 0.5, color="0.93", label="on a sample")
        self.kept_ = points(weights > 0, "in the model", ms=12, mfc="none", mec="black")
        ax.set(xlabel="Candidate", ylabel="Held-out score")
        ax.locator_params("x", integer=True)
        if "family" in self.history:
            columns = [
                np.asarray(self.history[k]) for k in ("family", "weight", "seconds")
            ]
            names = [
                f"{n}\n{w:.0%}, {s:.1f} s" for n, w, s in zip(*columns, strict=True)
            ]
            ax.set_xticks(order, names)
            ax.set(
                xlabel="Family, with its weight and time", xlim=(0.5, len(order) + 0.5)
            )
        return self


class FrankWolfeDisplay:
    """The held-out metric of Frank-Wolfe's mixture after each step.

    Level lines show plain top-k, and the single rule that ``predict`` uses. Make one with
    :meth:`from_estimator`.

    Parameters
    ----------
    scores : array-like of shape (n_iter + 1,)
        The mixture's score, from its start on.
    references : dict of float
        The scores to draw as level lines, by name.

    Attributes
    ----------
    line_ : matplotlib Line2D
        The mixture's curve.
    ax_ : matplotlib Axes
        The axes.
    figure_ : matplotlib Figure
        Their figure.
    """

    def __init__(self, *, scores: ArrayLike, references: Mapping[str, float]) -> None:
        self.scores, self.references = scores, references

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        *,
        ax: Any = None,
        curve_kwargs: dict[str, Any] | None = None,
    ) -> Self:
        """Draw the steps that an estimator took.

        Parameters
        ----------
        estimator : MacroAtKClassifier
            Fitted, and perhaps at the end of a Pipeline or in a search.
        ax : matplotlib Axes, default=None
            Where to draw. None makes a figure.
        curve_kwargs : dict, default=None
            Passed to matplotlib's ``plot``.

        Returns
        -------
        FrankWolfeDisplay
            The display.
        """
        _, final = reach(estimator, MacroAtKClassifier)
        references = {"rule of predict": final.held_out_score_}
        if "top_k" in final.baseline_scores_:
            references["plain top-k"] = final.baseline_scores_["top_k"]
        display = cls(scores=final.history_["score"], references=references)
        return display.plot(ax, curve_kwargs=curve_kwargs)

    def plot(
        self, ax: Any = None, *, curve_kwargs: dict[str, Any] | None = None
    ) -> Self:
        """Draw the steps.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw. None makes a figure.
        curve_kwargs : dict, default=None
            Passed to matplotlib's ``plot``.

        Returns
        -------
        FrankWolfeDisplay
            The display itself.
        """
        ax = get_axes(self, ax)
        for i, (name, score) in enumerate(self.references.items()):
            ax.axhline(score, color="0.3", linestyle=":" if i else "--", label=name)
        steps = np.arange(np.size(self.scores))
        self.line_ = draw_line(
            ax, steps, self.scores, curve_kwargs, marker=".", label="mixture"
        )
        ax.set(xlabel="Iteration", ylabel="Held-out score")
        ax.locator_params("x", integer=True)
        self.ax_, self.figure_ = ax, ax.figure
        return self
