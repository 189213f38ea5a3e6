"""Report the steps of a search, in print and to scikit-learn's callbacks."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from .._search._search_base import StopSearch


class Progress:
    """One ``fit`` as a task, with a subtask for each step.

    ``snapshot`` returns the fitted attributes as they would be if the search ended now,
    or None if there is no model yet; ``summary`` describes the state in a few words.
    """

    def __init__(
        self,
        estimator: Any,
        data: dict[str, Any],
        snapshot: Callable[[], dict[str, Any] | None] = lambda: None,
        summary: Callable[[], str | None] = lambda: None,
    ) -> None:
        self._estimator, self._snapshot, self._summary = estimator, snapshot, summary
        self._data = {"estimator": estimator, **data}
        self._started = time.perf_counter()
        self._root = estimator._init_callback_context(max_subtasks=None)
        self._root.call_on_fit_task_begin(**self._arguments("begin"))

    def _arguments(self, hook: str) -> dict[str, Any]:
        """Return the data for a hook, less the metadata that routing would refuse."""
        has_callbacks = hasattr(self._estimator, "_skl_callbacks")
        metadata = self._data.get("metadata") if has_callbacks else None
        # From scikit-learn 1.10 on, callbacks must request their metadata.
        if metadata and (routing := getattr(self._root, "_callbacks_routing", None)):
            wanted = routing.consumes(f"on_fit_task_{hook}", metadata)
            metadata = {key: metadata[key] for key in wanted}
        return self._data | {"metadata": metadata}

    @contextmanager
    def step(self, name: str) -> Iterator[None]:
        """Wrap one step; a callback's wish to stop is met once there is a model."""
        context = self._root.subcontext(task_name=name)
        context.call_on_fit_task_begin(**self._arguments("begin"))
        yield
        summary = self._summary()
        if self._estimator.verbose:
            print(
                f"[{type(self._estimator).__name__}] "
                f"{time.perf_counter() - self._started:6.2f}s {name}: {summary or 'done'}"
            )
        stop = context.call_on_fit_task_end(
            **self._arguments("end"), reconstruction_attributes=self._snapshot
        )
        if stop and summary is not None:
            raise StopSearch

    def finish(self) -> None:
        """End the task, once the estimator is fitted."""
        self._root.call_on_fit_task_end(
            **self._arguments("end"), reconstruction_attributes={}
        )
