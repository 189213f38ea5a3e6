"""Turn ``random_state`` into a seed without drawing from anyone's generator."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy

import numpy as np
import torch

from .._tensors import CPU

RandomStateLike = int | np.random.RandomState | None


def get_seed(random_state: RandomStateLike) -> int:
    """Return a seed; None gives a fixed one, so that a default fit repeats."""
    if isinstance(random_state, np.random.RandomState):
        return int(deepcopy(random_state).randint(2**31))
    return int(random_state or 0)


def child_seed(seed: int, index: int) -> int:
    """Return the seed of one of several jobs, whichever worker runs it."""
    return int(np.random.SeedSequence([seed, index]).generate_state(1)[0] >> 1)


# Modules draw from torch's global generators, so threads must take turns with them.
_GENERATOR_LOCK = threading.RLock()


@contextmanager
def seeded_torch(seed: int, device: torch.device | None = None) -> Iterator[None]:
    """Seed torch's global generator of the CPU or of an accelerator, then restore it.

    ``torch.manual_seed`` would wake every GPU. Naming the CPU as ``device`` does
    nothing, so that the generator of an enclosing call runs on.
    """
    backend = torch if device is None else getattr(torch, device.type, None)
    if backend is None or not hasattr(backend, "get_rng_state"):
        yield
        return
    where = () if device is None else (device,)
    with _GENERATOR_LOCK:
        before = backend.get_rng_state(*where)
        seeded = torch.Generator(device or CPU).manual_seed(seed)
        backend.set_rng_state(seeded.get_state(), *where)
        try:
            yield
        finally:
            backend.set_rng_state(before, *where)
