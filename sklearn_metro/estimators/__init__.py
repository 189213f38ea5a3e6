"""The estimators, one file each; import them from ``sklearn_metro``."""

from ._deferral import TwoStageDeferral
from ._example_f import ExampleFClassifier
from ._macro_at_k import MacroAtKClassifier
from ._metro import METROClassifier
from ._mmo import MMOClassifier
from ._preference import PreferenceRanker
from ._robust import RobustClassifier
from ._sequential import SequentialDeferral
from ._surrogate import SurrogateClassifier
from ._tagger import SequenceTagger

__all__ = [
    "ExampleFClassifier",
    "METROClassifier",
    "MMOClassifier",
    "MacroAtKClassifier",
    "PreferenceRanker",
    "RobustClassifier",
    "SequenceTagger",
    "SequentialDeferral",
    "SurrogateClassifier",
    "TwoStageDeferral",
]
