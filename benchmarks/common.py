"""What the benchmarks share: the command line, the data files, clocks and tables."""

import argparse
import multiprocessing
import os
import platform
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from threadpoolctl import threadpool_limits

_DEVICE = "SKLEARN_METRO_BENCHMARK_DEVICE"


def device() -> str | None:
    """Return the ``--device`` of this run."""
    return os.environ.get(_DEVICE)


def main(
    description: str | None, sections: Mapping[str, Callable[[Path], None]]
) -> None:
    """Run the sections named on the command line, or all of them."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="the data folder")
    parser.add_argument("--only", nargs="+", choices=sections, default=list(sections))
    parser.add_argument("--device", help="where our estimators train, such as cuda")
    arguments = parser.parse_args()
    if arguments.device:  # Through the environment it reaches new processes too.
        os.environ[_DEVICE] = arguments.device
    print(
        f"{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}"
        f", device {device() or 'cpu'}"
    )
    for name in arguments.only:
        sections[name](arguments.data)


def data_files(folder: Path) -> list[Path]:
    """Return the data sets in a folder."""
    paths = sorted(folder.glob("*.npz"))
    if not paths:
        raise SystemExit(
            f"No .npz files in {folder}; docs/benchmarks/index.rst has the layout."
        )
    return paths


def load(path: Path) -> dict[str, Any]:
    """Read a data set, putting its CSR matrices together."""
    data = dict(np.load(path, allow_pickle=False))
    for name in ("X", "Y"):
        if f"{name}_data" in data:
            parts = tuple(
                data.pop(f"{name}_{key}") for key in ("data", "indices", "indptr")
            )
            data[name] = sparse.csr_matrix(
                parts, shape=tuple(data.pop(f"{name}_shape"))
            )
    return data


def seconds(call: Callable[..., object], *args: Any, repeats: int = 1) -> float:
    """Return the shortest wall time of some calls."""
    times = []
    for _ in range(repeats):
        time.sleep(0.2)  # The idle threads of the call before spin for a while.
        start = time.perf_counter()
        call(*args)
        times.append(time.perf_counter() - start)
    return min(times)


@contextmanager
def one_thread() -> Iterator[None]:
    """Hold torch, BLAS and OpenMP to one thread."""
    threads = torch.get_num_threads()
    try:
        with threadpool_limits(1):
            torch.set_num_threads(1)
            yield
    finally:
        torch.set_num_threads(threads)


def cpu_seconds(
    call: Callable[..., Any], *args: Any, repeats: int = 1
) -> tuple[float, Any]:
    """Return the least CPU time of some calls on one thread, and the last result."""
    times = []
    with one_thread():
        for _ in range(repeats):
            start = time.process_time()
            result = call(*args)
            times.append(time.process_time() - start)
    return min(times), result


def memory(field: str, process: int | str = "self") -> int:
    """Return bytes resident: now ("VmRSS"), at the peak ("VmHWM") or private ("RssAnon").

    Linux only.
    """
    lines = Path(f"/proc/{process}/status").read_text().splitlines()
    return next(1024 * int(line.split()[1]) for line in lines if line.startswith(field))


def seconds_and_added_bytes(
    call: Callable[..., object], *args: Any
) -> tuple[float, int]:
    """Return a call's wall time, and how far it raised the resident memory at its peak."""
    Path("/proc/self/clear_refs").write_text("5")  # Resets this process's peak.
    before = memory("VmRSS")
    return seconds(call, *args), memory("VmHWM") - before


def in_new_process(call: Callable[..., Any], *args: Any) -> Any:
    """Run a call where no earlier one has left memory behind for it to reuse."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(call, *args).result()


def show(title: str, table: pd.DataFrame, digits: int = 3) -> None:
    """Print a table."""
    text = table.to_string(float_format=f"{{:.{digits}f}}".format, na_rep="")
    print(f"\n{title}\n{text}", flush=True)
