"""How much memory a step may hold, and the refusal of a problem that cannot fit."""

import math
import os
import sys
from pathlib import Path

import torch
from sklearn import get_config

from .._tensors import CPU


def working_bytes(device: torch.device = CPU) -> float:
    """Return how much of its data a step may hold whole, rather than block by block.

    That is scikit-learn's ``working_memory``, or half of what an accelerator has free.
    """
    if device.type == "cuda":
        unused = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(
            device
        )
        return (torch.cuda.mem_get_info(device)[0] + unused) / 2
    return float(get_config()["working_memory"]) * 2**20


def memory_limit() -> float:
    """Return the bytes that this process may use, or infinity if that is not known."""
    if sys.platform == "win32":
        return math.inf
    import resource

    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    limits += [
        resource.getrlimit(kind)[0]
        for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)
    ]
    container = Path("/sys/fs/cgroup/memory.max")
    if container.exists() and (text := container.read_text().strip()).isdigit():
        limits.append(int(text))
    return min(limit for limit in limits if limit > 0)


def check_memory(n_bytes: float, what: str, cure: str) -> None:
    """Refuse work that needs more memory than there is."""
    if n_bytes > (limit := memory_limit()):
        raise ValueError(
            f"{what} would need about {n_bytes / 2**30:,.1f} GiB, but there are "
            f"{limit / 2**30:,.1f} GiB of memory. {cure}"
        )
