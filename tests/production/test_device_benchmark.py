"""The benchmark for someone who has a GPU, on the CPU."""

import csv
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse

import sklearn_metro
from benchmarks import device

ROOT = Path(__file__).parents[2]


@pytest.mark.slow
def test_every_estimator_is_measured_without_optional_packages(tmp_path):
    for name in "pandas", "psutil", "lightgbm", "matplotlib":
        (tmp_path / f"{name}.py").write_text("raise ImportError")
    run = subprocess.run(
        [sys.executable, "-m", "benchmarks.device", "--device", "cpu", "--scale", "0"],
        cwd=ROOT,
        env=os.environ | {"PYTHONPATH": str(tmp_path), "OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stderr
    lines = [line.strip().removeprefix(":header: ") for line in run.stdout.splitlines()]
    rows = list(csv.DictReader(lines[1:], skipinitialspace=True))
    assert {row["Estimator"] for row in rows} == set(sklearn_metro.__all__)
    for row in rows:
        assert row["Same decisions"] == "100.0%"
        assert row["CPU score"] == row["Device score"]
        assert float(row["Speed-up"]) > 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "limit", "reason"),
    [
        ({"make": divmod, "sizes": (1, 0)}, 100, "ZeroDivisionError"),
        ({"make": os._exit, "sizes": (1,)}, 100, "crashed"),
        ({}, 0, "over 0 s"),
    ],
)
def test_a_failure_is_named_in_its_row(change, limit, reason):
    case = device.cases(0)[0]._replace(**change)
    failure = device.measure(case, case, "cpu", limit)
    row = device.cells(case, device.Result(2.0, 2**20, 0.5, None), failure)
    assert row[3:] == ["2.0", reason, "", "", "0.500", "", "1", ""]


def test_agreement_ignores_the_labels_that_neither_gives():
    first, second = np.array([[1, 1, 0, 0, 0]]), sparse.csr_array([[1, 0, 1, 1, 0]])
    assert device.agreement(first, second) == 0.25
    assert device.agreement(np.array([1, 2, 3, 0]), np.array([1, 2, 0, 0])) == 0.75
