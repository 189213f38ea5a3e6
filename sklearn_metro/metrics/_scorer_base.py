"""What our scorers share: their requests for metadata, and how they are saved."""

from collections.abc import Callable
from typing import Any, Self

from sklearn.utils.metadata_routing import MetadataRequest

from .._compat import BaseScorer


class Scorer(BaseScorer):
    """A scorer that is saved as the call of its public factory.

    So a saved search holds nothing private of this class, or of scikit-learn's. That base
    class is the only way to be handed ``sample_weight`` inside a scoring dict, and to be
    accepted by ``TunedThresholdClassifierCV``.
    """

    def _request(self, requests: dict[str, Any]) -> None:
        self._metadata_request = MetadataRequest(owner=type(self).__name__)
        for name, alias in requests.items():
            self._metadata_request.score.add_request(param=name, alias=alias)

    def _made_by(self, factory: Callable[..., Self], **arguments: Any) -> Self:
        self._factory, self._arguments = factory, arguments
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        requests = dict(self._metadata_request.score.requests)
        return restore, (self._factory, self._arguments, requests)


def restore(
    factory: Callable[..., Scorer], arguments: dict[str, Any], requests: dict[str, Any]
) -> Scorer:
    """Make a saved scorer anew. Saved files name this function."""
    scorer = factory(**arguments)
    scorer._request(requests)
    return scorer
