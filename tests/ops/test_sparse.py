import numpy as np
import scipy.sparse as sp
import torch

from hyperbole.ops.sparse import SparseMatrix, normalize_adjacency


def test_normalization_uses_each_power_and_maps_zero_degrees_to_zero():
    matrix = sp.csr_array(np.array([[1.0, 3, 0], [0, 1, 0], [0, 0, 0]]))
    actual = normalize_adjacency(matrix, row_power=1, column_power=0.5).toarray()
    np.testing.assert_allclose(actual, [[1 / 4, 3 / 8, 0], [0, 1 / 2, 0], [0, 0, 0]])


def test_with_values_updates_the_matrix_and_its_transpose():
    pattern = SparseMatrix.from_scipy(sp.csr_array(np.array([[0.0, 1, 1], [1, 1, 0]])), torch.device("cpu"))
    matrix = pattern.with_values(torch.tensor([1.0, 2, 3, 4]))
    expected = torch.tensor([[0.0, 1, 2], [3, 4, 0]])
    assert torch.equal(matrix @ torch.eye(3), expected)
    assert torch.equal(matrix.T @ torch.eye(2), expected.T)
