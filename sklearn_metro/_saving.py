"""The format number that goes with every saved estimator and model."""

from typing import Any

from sklearn.base import BaseEstimator

FORMAT = 2
_KEY = "_sklearn_metro_format"


class Saveable(BaseEstimator):
    """An estimator whose pickled state says which format it is in.

    A change to what is stored raises ``FORMAT`` and adds its migration to
    ``_migrate``.
    """

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), _KEY: FORMAT}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        saved = state.pop(_KEY)
        if saved > FORMAT:
            raise ValueError(
                f"This {type(self).__name__} was saved in format {saved} by a newer "
                f"sklearn_metro; this one reads formats up to {FORMAT}. Upgrade "
                "sklearn_metro to load it."
            )
        super().__setstate__(state)
        if saved < FORMAT:
            self._migrate(saved)

    def _migrate(self, saved: int) -> None:
        """Add what the state of an older format lacks."""
