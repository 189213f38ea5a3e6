"""The label tree."""

from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray

from ..._compat import Interval
from .._base import Capabilities, ScoringModel
from .._objectives import Task
from ._beam import Tree, best_labels
from ._features import RowScaling
from ._trainer import LabelTreeTrainer

_CAPABILITIES = Capabilities(training=True, probabilities=True, top_labels=True)


class LabelTreeModel(ScoringModel):
    """A tree of linear models, for thousands to hundreds of thousands of labels.

    Labels that occur in like rows share a leaf. Each node has a logistic regression for
    each of its children, which trains only on the rows that have a label of that node. A
    label's probability is the product along its path, and a beam search finds each row's
    most probable labels without scoring the others. Each fold grows a tree of its own,
    and their probabilities are averaged.

    It serves :class:`~sklearn_metro.MacroAtKClassifier`,
    :class:`~sklearn_metro.MMOClassifier` and :class:`~sklearn_metro.ExampleFClassifier`.
    If three quarters of X are zeros, as in TF-IDF, its rows are scaled to unit length.
    Any other X is standardised. Read more in the :ref:`guide <label_tree>`.

    Parameters
    ----------
    C : float, default=10.0
        The inverse strength of each node's penalty, as in ``LogisticRegression``, on the
        scaled rows.
    max_leaf_size : int, default=100
        The most labels in a leaf. Larger leaves are slower, and often more accurate.
    max_children : int, default=100
        The most children of any other node. The tree is as shallow as that allows.
    beam_width : int, default=10
        How many nodes of each level a row visits. It is widened if their leaves would
        hold fewer labels than the estimator asks for.
    prune_threshold : float, default=0.1
        Coefficients up to this size are dropped, and the rest are stored sparse. Raise it
        for a smaller model. A ``C`` below 1 shrinks this limit, as it does them.
    max_iter : int, default=200
        Limit on the iterations of a node. A ``ConvergenceWarning`` says if one reached it.
    tol : float, default=0.05
        A node stops when its objective is estimated to be within this share of the
        minimum. A ``C`` below 10, or uneven sample weights, tighten it up to 100 times.

    Attributes
    ----------
    leaves_ : ndarray of shape (n_trees, n_labels)
        The leaf of each label in each tree.
    n_nonzero_coefs_ : int
        The number of coefficients that all trees keep. Each takes 8 bytes.
    n_features_in_ : int
        Number of features.

    References
    ----------
    K. Jasinska-Kobus, M. Wydmuch, K. Dembczyński, M. Kuznetsov and R. Busa-Fekete,
    "Probabilistic Label Trees for Extreme Multi-label Classification", 2020,
    arXiv:2009.11218.

    S. Khandagale, H. Xiao and R. Babbar, "Bonsai: Diverse and Shallow Trees for Extreme
    Multi-label Classification", Machine Learning, 2020, arXiv:1904.08249.

    Examples
    --------
    >>> from sklearn_metro import MacroAtKClassifier
    >>> from sklearn_metro.datasets import make_long_tail
    >>> from sklearn_metro.models import LabelTreeModel
    >>> X, Y = make_long_tail(500, n_labels=200, random_state=0)
    >>> classifier = MacroAtKClassifier(LabelTreeModel(), k=3).fit(X, Y)
    >>> classifier.estimator_.leaves_.shape
    (3, 200)
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        "C": [Interval(Real, 0, None, closed="neither")],
        "max_leaf_size": [Interval(Integral, 2, None, closed="left")],
        "max_children": [Interval(Integral, 2, None, closed="left")],
        "beam_width": [Interval(Integral, 1, None, closed="left")],
        "prune_threshold": [Interval(Real, 0, None, closed="left")],
        "max_iter": [Interval(Integral, 1, None, closed="left")],
        "tol": [Interval(Real, 0, 1, closed="left")],
    }

    leaves_: NDArray[np.int32]
    _trees_: list[Tree]
    _scaling_: dict[str, Any]

    def __init__(
        self,
        *,
        C: float = 10.0,
        max_leaf_size: int = 100,
        max_children: int = 100,
        beam_width: int = 10,
        prune_threshold: float = 0.1,
        max_iter: int = 200,
        tol: float = 0.05,
    ) -> None:
        self.C = C
        self.max_leaf_size = max_leaf_size
        self.max_children = max_children
        self.beam_width = beam_width
        self.prune_threshold = prune_threshold
        self.max_iter = max_iter
        self.tol = tol

    @property
    def _can(self) -> Capabilities:
        return _CAPABILITIES

    def _why_not(self, capability: str) -> str:
        if capability in ("costs", "custom_loss"):
            return "LabelTreeModel fits probabilities, and leaves the costs to the decision"
        return super()._why_not(capability)

    def _trainer(self, task: Task) -> LabelTreeTrainer:
        if task.outputs != "labels":
            raise ValueError(
                "LabelTreeModel needs a matrix of labels. Pass it to MacroAtKClassifier, "
                "MMOClassifier or ExampleFClassifier; with k=1, the first also takes one "
                "class for each row."
            )
        return LabelTreeTrainer(self, task)

    def _best_scores(self, X: Any, n_best: int) -> tuple[NDArray[Any], NDArray[Any]]:
        X = RowScaling(**self._scaling_)(X)
        scores, labels = best_labels(self._trees_, X, n_best, self.beam_width)
        return scores.astype(np.float64), labels

    def _scores(self, X: Any, device: torch.device) -> NDArray[np.float64]:
        return self._best_scores(X, self.leaves_.shape[1])[0]
