"""How much memory a step may hold, and the refusal of a problem that cannot fit."""

import ctypes
import math
import os
import sys
from functools import cache
from pathlib import Path, PurePosixPath

import torch
from sklearn import get_config

from .._tensors import CPU, free_bytes

_ROOT = Path("/")
#: The cure for labels that are too many.
USE_TREE = "With many labels, pass estimator=LabelTreeModel()."


def working_bytes(device: torch.device = CPU) -> float:
    """Return how much of its data a step may hold whole, rather than block by block.

    That is scikit-learn's ``working_memory``, or half of what an accelerator has free.
    """
    free = free_bytes(device)
    return (
        free / 2 if free < math.inf else float(get_config()["working_memory"]) * 2**20
    )


def memory_limit() -> float:
    """Return how many more bytes this process may take."""
    if sys.platform == "win32":
        # A MEMORYSTATUSEX: its own size, and then the physical memory.
        status = (ctypes.c_uint64 * 8)(64)
        ctypes.windll.kernel32.GlobalMemoryStatusEx(status)
        return status[1] or math.inf
    import resource

    page = os.sysconf("SC_PAGE_SIZE")
    pages = _read(_ROOT / "proc/self/statm").split() or ["0"] * 6
    mapped, resident, of_files, _, _, data = (page * int(n) for n in pages[:6])
    of_groups = (_read(file).strip() for file in _cgroup_files(_ROOT))
    sizes = [
        page * os.sysconf("SC_PHYS_PAGES"),
        *map(int, filter(str.isdigit, of_groups)),
    ]
    # Each limit, with what counts against it. Pages of files can be given back.
    limits = [
        (min(sizes), resident - of_files),
        (resource.getrlimit(resource.RLIMIT_AS)[0], mapped),
        (resource.getrlimit(resource.RLIMIT_DATA)[0], data),
    ]
    return min(max(limit - used, 0) for limit, used in limits if limit > 0)


@cache
def _cgroup_files(root: Path) -> list[Path]:
    """Return the files that limit the process's control group, and those above it."""
    files = []
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers:  # Version 2 has one tree for all.
            tree, name = "sys/fs/cgroup", "memory.max"
        elif "memory" in controllers.split(","):
            tree, name = "sys/fs/cgroup/memory", "memory.limit_in_bytes"
        else:
            continue
        group = PurePosixPath(path.lstrip("/"))
        files += [root / tree / level / name for level in (group, *group.parents)]
    return [file for file in files if _read(file)]


def _read(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:
        return ""


def check_memory(
    n_bytes: float, what: str, cure: str, device: torch.device = CPU
) -> None:
    """Refuse work that needs more memory than the process, or its device, has left."""
    on_cpu = device.type == "cpu"
    if n_bytes > (limit := memory_limit() if on_cpu else free_bytes(device)):
        where = "" if on_cpu else f" on device={str(device)!r}"
        raise ValueError(
            f"{what} would need about {n_bytes / 2**30:,.1f} GiB, but there are "
            f"{limit / 2**30:,.1f} GiB of memory left{where}. {cure}"
        )
