"""Report the steps of a fit, in print and to scikit-learn's callbacks.

``atomic_fit`` opens :func:`reporting` around every ``fit``. Any code below it can then mark
a :func:`step`, without being handed anything.
"""

import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from copy import copy
from typing import Any

from .._compat import callback_context, callback_metadata


class _Stop(Exception):
    """A callback has asked to end the search with what it has found."""


class _Report:
    """One ``fit`` as a task of the callbacks."""

    def __init__(
        self, estimator: Any, X: Any, y: Any, metadata: dict[str, Any]
    ) -> None:
        self.estimator, self.root = estimator, callback_context(estimator)
        self._X, self._y, self._metadata = X, y, metadata
        self.started = time.perf_counter()
        self.summary: Callable[[], str | None] = lambda: None
        self.conclude: Callable[[Any], None] = lambda estimator: None

    def notify(self, context: Any, hook: str, **more: Any) -> bool:
        """Call a hook of the callbacks, and say whether one of them asks to stop."""
        metadata = callback_metadata(self.estimator, self.root, hook, self._metadata)
        call = getattr(context, f"call_{hook}")
        data = {"X": self._X, "y": self._y, "metadata": metadata}
        return bool(call(estimator=self.estimator, **data, **more))

    def snapshot(self) -> dict[str, Any] | None:
        """Return the attributes as they would be if the search ended now."""
        if self.summary() is None:
            return None
        estimator = copy(self.estimator)
        with warnings.catch_warnings():  # Only the final model is worth a warning.
            warnings.simplefilter("ignore")
            self.conclude(estimator)
        return dict(vars(estimator))


_current: ContextVar[_Report] = ContextVar("report")


@contextmanager
def reporting(
    estimator: Any, X: Any, y: Any, metadata: dict[str, Any]
) -> Iterator[None]:
    """Wrap a whole ``fit``, given its arguments as they came."""
    report = _Report(estimator, X, y, metadata)
    report.notify(report.root, "on_fit_task_begin")
    token = _current.set(report)
    try:
        yield
    finally:
        _current.reset(token)
    report.notify(report.root, "on_fit_task_end", reconstruction_attributes={})


@contextmanager
def step(name: str) -> Iterator[None]:
    """Wrap one step of the fit."""
    report = _current.get()
    context = report.root.subcontext(task_name=name)
    report.notify(context, "on_fit_task_begin")
    yield
    summary = report.summary()
    if report.estimator.verbose:
        print(
            f"[{type(report.estimator).__name__}] "
            f"{time.perf_counter() - report.started:6.2f}s {name}: {summary or 'done'}"
        )
    stop = report.notify(
        context, "on_fit_task_end", reconstruction_attributes=report.snapshot
    )
    if stop and summary is not None:
        raise _Stop


@contextmanager
def stoppable(
    summary: Callable[[], str | None], conclude: Callable[[Any], None]
) -> Iterator[None]:
    """Wrap a search whose model so far callbacks may see, and which they may end early.

    ``summary`` describes that model in a few words, or returns None until there is one.
    ``conclude`` assigns its fitted attributes to a copy of the estimator.
    """
    report = _current.get()
    before = report.summary, report.conclude
    report.summary, report.conclude = summary, conclude
    with suppress(_Stop):
        yield
    report.summary, report.conclude = before
