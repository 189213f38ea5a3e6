"""scikit-learn estimators that train for the measure they are judged on."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .estimators import (
        ExampleFClassifier,
        MacroAtKClassifier,
        METROClassifier,
        MMOClassifier,
        PreferenceRanker,
        RobustClassifier,
        SequenceTagger,
        SequentialDeferral,
        SurrogateClassifier,
        TwoStageDeferral,
    )

__version__ = "0.2.0"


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

_SUBPACKAGES = [
    "bounds",
    "datasets",
    "decoding",
    "losses",
    "metrics",
    "model_selection",
    "models",
    "plot",
]


def __getattr__(name: str) -> Any:
    # Importing on first use lets a torch loop take the losses without scikit-learn.
    if name in __all__:
        return getattr(import_module(".estimators", __name__), name)
    if name in _SUBPACKAGES:
        return import_module(f".{name}", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *_SUBPACKAGES, "__version__"]
