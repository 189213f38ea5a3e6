"""The forms in which people hold a matrix."""

import numpy as np
import pandas as pd
import polars as pl
import torch
from scipy import sparse


def with_long_indices(X):
    matrix = sparse.csr_array(X)
    matrix.indices, matrix.indptr = (
        a.astype("i8") for a in (matrix.indices, matrix.indptr)
    )
    return matrix


def with_zeros_and_duplicates(X):
    """Store every value, zero or not, as two halves in falling column order."""
    n, d = X.shape
    columns = np.tile(np.arange(d)[::-1].repeat(2), n)
    halves = X[:, ::-1].ravel().repeat(2) / 2
    return sparse.csr_matrix((halves, columns, np.arange(n + 1) * 2 * d), X.shape)


CONTAINERS = {
    "pandas": lambda X: pd.DataFrame(X).add_prefix("x"),
    "nullable": lambda X: pd.DataFrame(X).astype("Float64"),
    "polars": pl.DataFrame,
    "list": np.ndarray.tolist,
    "float16": lambda X: X.astype(np.float16),
    "float32": lambda X: X.astype(np.float32),
    "big-endian": lambda X: X.astype(">f8"),
    "object": lambda X: X.astype(object),
    "fortran": np.asfortranarray,
    "negative strides": lambda X: X[::-1, ::-1].copy()[::-1, ::-1],
    "tensor": lambda X: torch.tensor(X, requires_grad=True),
    "bfloat16": lambda X: torch.tensor(X, dtype=torch.bfloat16),
    "sparse tensor": lambda X: torch.tensor(X).to_sparse(),
    "csr_array": sparse.csr_array,
    "csc": sparse.csc_matrix,
    "coo": sparse.coo_array,
    "int64 indices": with_long_indices,
    "stored zeros and duplicates": with_zeros_and_duplicates,
}
