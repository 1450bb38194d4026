"""Constant sparse matrices, and the graph constructions that several models share."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol, Self

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from hyperbole.core.typing import Array


@dataclass(frozen=True, eq=False)
class _CSR:
    row_offsets: Tensor
    column_indices: Tensor
    values: Tensor

    @classmethod
    def from_scipy(cls, matrix: sp.csr_array, device: torch.device) -> Self:
        return cls(
            torch.as_tensor(matrix.indptr, dtype=torch.int32, device=device),
            torch.as_tensor(matrix.indices, dtype=torch.int32, device=device),
            torch.as_tensor(matrix.data, dtype=torch.float32, device=device),
        )

    def multiply_dense(self, dense: Tensor) -> Tensor:
        dense = dense.detach().contiguous()
        if dense.is_cuda:
            shape = (len(self.row_offsets) - 1, len(dense))
            with warnings.catch_warnings(action="ignore"):  # torch warns that CSR support is in beta.
                matrix = torch.sparse_csr_tensor(self.row_offsets, self.column_indices, self.values, shape)
            return matrix @ dense
        # On a CPU, `embedding_bag` is much faster than torch's CSR product.
        return embedding_bag(
            self.column_indices,
            dense,
            self.row_offsets,
            mode="sum",
            per_sample_weights=self.values,
            include_last_offset=True,
        )


class _ProductContext(Protocol):
    matrix: _CSR
    transpose: _CSR


class _SparseDenseProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: _ProductContext, matrix: _CSR, transpose: _CSR, dense: Tensor) -> Tensor:
        ctx.matrix = matrix
        ctx.transpose = transpose
        return matrix.multiply_dense(dense)

    @staticmethod
    def backward(ctx: _ProductContext, gradient: Tensor) -> tuple[None, None, Tensor]:
        return None, None, _SparseDenseProduct.apply(ctx.transpose, ctx.matrix, gradient)


@dataclass(frozen=True, eq=False)
class SparseMatrix:
    """A constant CSR matrix that also stores its transpose, so that the backward pass does not sort."""

    _matrix: _CSR
    _transpose: _CSR

    @classmethod
    def from_scipy(cls, matrix: sp.sparray | sp.spmatrix, device: torch.device) -> Self:
        """Copy the nonzero entries of `matrix` to `device` as float32."""
        csr_matrix = sp.csr_array(matrix).sorted_indices()
        csr_matrix.eliminate_zeros()
        return cls(_CSR.from_scipy(csr_matrix, device), _CSR.from_scipy(csr_matrix.T.tocsr(), device))

    @property
    def T(self) -> "SparseMatrix":
        return SparseMatrix(self._transpose, self._matrix)

    @property
    def values(self) -> Tensor:
        """The stored entries in row-major order."""
        return self._matrix.values

    def with_values(self, values: Tensor) -> "SparseMatrix":
        """Return a matrix with the same sparsity pattern and with `values` as its entries, in row-major order.

        Raises:
            ValueError: If `values` requires a gradient.
        """
        if values.requires_grad:
            raise ValueError("SparseMatrix computes no gradient for `values`. Detach them, or use torch.sparse.mm.")
        transposed_values = values.index_select(0, self._column_major_order)
        return SparseMatrix(replace(self._matrix, values=values), replace(self._transpose, values=transposed_values))

    @cached_property
    def _column_major_order(self) -> Tensor:
        return torch.argsort(self._matrix.column_indices, stable=True).int()

    def __matmul__(self, dense: Tensor) -> Tensor:
        """Return the [m, d] product of this [m, n] matrix and `dense` of shape [n, d]."""
        return _SparseDenseProduct.apply(self._matrix, self._transpose, dense)

    @classmethod
    def __torch_function__(
        cls,
        function: object,
        types: object,
        args: tuple["SparseMatrix", Tensor],
        kwargs: Mapping[str, object] | None = None,
    ) -> Tensor:
        """Implement `torch.sparse.mm`, which RecBole's layers call."""
        if function is not torch.sparse.mm:
            return NotImplemented
        matrix, dense = args
        return matrix @ dense


def binarize_matrix(matrix: sp.sparray | sp.spmatrix) -> sp.csr_array:
    """Return a float64 matrix with 1 at each positive entry of `matrix`."""
    return (sp.csr_array(matrix) > 0).astype(np.float64)


def invert_degrees(degrees: Array, power: float = 1) -> Array:
    """Return `degrees ** -power`, with 0 where the degree is 0."""
    is_positive = degrees > 0
    nonzero_degrees = np.where(is_positive, degrees, 1.0)
    return np.where(is_positive, nonzero_degrees**-power, 0.0)


def normalize_adjacency(matrix: sp.csr_array, row_power: float = 0, column_power: float = 0) -> sp.csr_array:
    """Return `Dr^-row_power @ matrix @ Dc^-column_power`, where Dr and Dc hold the row sums and the column sums."""
    row_scales = invert_degrees(matrix.sum(axis=1), row_power)
    column_scales = invert_degrees(matrix.sum(axis=0), column_power)
    return sp.csr_array(sp.diags_array(row_scales) @ matrix @ sp.diags_array(column_scales))


def build_bipartite_graph(matrix: sp.csr_array) -> sp.csr_array:
    """Return the adjacency matrix `[[0, R], [Rᵀ, 0]]` for `R = matrix`. User nodes precede item nodes."""
    return sp.block_array([[None, matrix], [matrix.T, None]], format="csr")
