"""The custom autograd functions against their dense formulas."""

import pytest
import scipy.sparse as sp
import torch
from torch.nn import functional

from helpers.builders import CPU
from hyperbole.ops.losses import FactorisationLoss, SquaredNorm, compute_softmax_loss
from hyperbole.ops.sparse import SparseMatrix

USERS, POSITIVES, NEGATIVES = torch.tensor([[0, 1, 1, 4], [2, 2, 3, 0], [1, 4, 2, 3]])
MATRIX = torch.arange(25.0).view(5, 5) % 3
CUSTOM_FUNCTIONS = {
    "sparse product": (
        lambda left, right: ((SparseMatrix.from_scipy(sp.csr_array(MATRIX.numpy()), CPU) @ left).mul_(2) * right).sum(),
        lambda left, right: (MATRIX @ left * 2 * right).sum(),
    ),
    "softmax loss": (
        lambda left, right: compute_softmax_loss(left[USERS], right, POSITIVES),
        lambda left, right: functional.cross_entropy(left[USERS] @ right.T, POSITIVES, reduction="sum"),
    ),
    "squared norm": (
        lambda left, right: SquaredNorm.apply(left * right).sum(),
        lambda left, right: (left * right).square().sum(),
    ),
    "factorisation loss": (
        lambda left, right: FactorisationLoss.apply(left, right, USERS.numpy(), POSITIVES.numpy(), NEGATIVES.numpy()),
        lambda left, right: functional.softplus((left[USERS] * (right[NEGATIVES] - right[POSITIVES])).sum(1)).mean(),
    ),
}


@pytest.mark.parametrize("name", CUSTOM_FUNCTIONS)
@pytest.mark.parametrize("power", [1, 2])
def test_a_custom_function_has_the_second_derivatives_of_its_dense_formula(name, power):
    torch.manual_seed(0)
    tables = [torch.randn(5, 3, requires_grad=True) for _ in range(2)]
    results = []
    for function in CUSTOM_FUNCTIONS[name]:
        loss = function(*tables) ** power
        gradients = torch.autograd.grad(loss, tables, create_graph=True)
        penalty = sum(gradient.square().sum() for gradient in gradients)
        results.append([*gradients, *torch.autograd.grad(loss + penalty, tables)])
    torch.testing.assert_close(*results, rtol=1e-3, atol=1e-5)


def test_a_sparse_matrix_rejects_values_that_require_a_gradient():
    matrix = SparseMatrix.from_scipy(sp.eye_array(3), CPU)
    with pytest.raises(ValueError, match="no gradient"):
        matrix.with_values(torch.ones(3, requires_grad=True))
