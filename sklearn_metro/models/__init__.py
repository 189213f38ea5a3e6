"""Hypothesis sets with their solvers: what to pass as ``estimator``."""

from ._auto._model import AutoModel
from ._linear import LinearModel
from ._mlp import MLPModel
from ._torch import TorchModel
from ._tree._model import LabelTreeModel

__all__ = ["AutoModel", "LabelTreeModel", "LinearModel", "MLPModel", "TorchModel"]
