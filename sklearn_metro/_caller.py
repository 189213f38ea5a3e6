"""Work the same whatever the caller has set up, and point warnings at the caller."""

import os
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import wraps
from typing import ParamSpec, TypeVar

import torch

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

# The packages whose frames lie between the user's line and a warning.
_BETWEEN = {"sklearn_metro", "sklearn", "joblib", "contextlib", "functools"}
_DEVICE_TYPES = ("cpu", "cuda", "mps", "xpu")
_IMPORTING_PROCESS = os.getpid()


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the user's line, also through pipelines and searches."""
    frame, level = sys._getframe(), 1
    while (
        frame.f_back and frame.f_globals.get("__name__", "").split(".")[0] in _BETWEEN
    ):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def isolated(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Shield a public function from autocast, another default device, and a fork."""

    @wraps(function)
    def wrapper(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        with ExitStack() as stack:
            for kind in filter(torch.is_autocast_enabled, _DEVICE_TYPES):
                stack.enter_context(torch.autocast(kind, enabled=False))
            if torch.get_default_device().type != "cpu":
                stack.enter_context(torch.device("cpu"))
            if os.getpid() != _IMPORTING_PROCESS:
                stack.enter_context(_one_thread())
            return function(*args, **kwargs)

    return wrapper


@contextmanager
def _one_thread() -> Iterator[None]:
    """Use no OpenMP threads: a forked process would wait for ever for its parent's."""
    n_threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(n_threads)
