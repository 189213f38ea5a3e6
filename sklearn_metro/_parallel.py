"""Run independent calls through joblib, on whichever backend is active."""

import os
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import CancelledError
from typing import Any, Generic, TypeVar

import torch
from joblib import effective_n_jobs
from sklearn.utils.parallel import Parallel, delayed

Result = TypeVar("Result")


class _Shared(Generic[Result]):
    """A function, with the data that it is bound to, for all the calls of one round."""

    def __init__(self, function: Callable[..., Result], n_threads: int) -> None:
        self._function, self._n_threads = function, n_threads
        self._caller = os.getpid(), threading.get_ident()

    def __call__(self, *args: Any) -> Result:
        # joblib and Dask limit the threads of their processes, but not of our threads.
        process, thread = self._caller
        if os.getpid() == process and threading.get_ident() != thread:
            torch.get_num_threads()  # Sets this thread up, which would undo the limit.
            torch.set_num_threads(self._n_threads)
        return self._function(*args)

    def __sizeof__(self) -> int:
        # Dask sends an argument once, not with each call, if it says that it is large.
        return 2**20


def _call(shared: _Shared[Result], *args: Any) -> Result:
    return shared(*args)


def run_all(
    function: Callable[..., Result],
    calls: Iterable[tuple[Any, ...]],
    n_jobs: int | None,
    prefer: str | None = None,
) -> list[Result]:
    """Return ``function(*args)`` for each of the calls, or raise: never only some.

    Bind large data to ``function``. Workers that are threads share out torch's threads.
    """
    n_workers, n_threads = effective_n_jobs(n_jobs), torch.get_num_threads()
    shared = _Shared(function, max(n_threads // n_workers, 1))
    try:
        parallel = Parallel(n_jobs=n_jobs, prefer=prefer)
        return list(parallel(delayed(_call)(shared, *args) for args in calls))
    except CancelledError as error:
        raise RuntimeError(
            "A worker was lost, and with it data that the fit needed. Nothing was "
            "fitted; call fit again."
        ) from error
    finally:
        if n_workers > 1:  # The last number set is what every new thread starts with.
            torch.set_num_threads(n_threads)
