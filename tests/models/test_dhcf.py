import numpy as np
import pytest
import scipy.sparse as sp
import torch
from scipy.linalg import block_diag

from helpers.builders import CPU, make_trainer
from helpers.datasets import make_interaction_log, make_test_split
from hyperbole.models.dhcf import DHCFSettings, DualChannelOperator

ORDERS = [[1], [2], [1, 2]]


def build_inverse_diagonal(degrees):
    return np.diag([1 / degree if degree else 0 for degree in degrees])


def build_channel_operator(matrix, orders, second_order):
    path_counts = matrix @ matrix.T @ matrix
    hyperedge_groups = {1: matrix, 2: np.minimum(path_counts, 1) if second_order == "binary" else path_counts}
    incidence = np.hstack([hyperedge_groups[order] for order in orders])
    vertex_scale = np.sqrt(build_inverse_diagonal(incidence.sum(1)))
    return vertex_scale @ incidence @ build_inverse_diagonal(incidence.sum(0)) @ incidence.T @ vertex_scale


def build_dense_operator(matrix, user_orders, item_orders, second_order):
    user_channel = build_channel_operator(matrix, user_orders, second_order)
    item_channel = build_channel_operator(matrix.T, item_orders, second_order)
    return block_diag(user_channel, item_channel)


@pytest.mark.parametrize("user_orders", ORDERS)
@pytest.mark.parametrize("item_orders", ORDERS)
@pytest.mark.parametrize("second_order", ["count", "binary"])
def test_operator_and_its_gradient_equal_the_dense_formula(user_orders, item_orders, second_order):
    matrix = (np.random.default_rng(0).random((9, 12)) < 0.25).astype(float)
    matrix[0] = matrix[:, 0] = 0
    settings = DHCFSettings(user_orders=user_orders, item_orders=item_orders, second_order=second_order)
    expected = build_dense_operator(matrix, user_orders, item_orders, second_order)
    identity = torch.eye(21, requires_grad=True)
    actual = DualChannelOperator(sp.csr_array(matrix), settings, CPU) @ identity
    np.testing.assert_allclose(actual.detach(), expected, atol=1e-6)
    np.testing.assert_allclose(torch.autograd.grad(actual.trace(), identity)[0], expected.T, atol=1e-6)


@pytest.mark.parametrize("convolution", ["jump", "hgnn"])
@pytest.mark.parametrize("n_layers", [1, 3])
@pytest.mark.parametrize("jump_position", ["outside", "inside"])
@torch.no_grad()
def test_layers_equal_the_dense_formula(convolution, n_layers, jump_position):
    split = make_test_split(make_interaction_log())
    model = make_trainer("DHCF", split, convolution=convolution, n_layers=n_layers, jump_position=jump_position).model
    matrix = np.zeros((model.n_users, model.n_items))
    matrix[split.test.train.user, split.test.train.item] = 1
    operator = build_dense_operator(matrix, [1, 2], [1, 2], "count")
    outputs = [model.embedding.numpy()]
    for index in range(n_layers):
        layer = model.layers[index]
        layer.bias.normal_(std=0.1)  # The initial bias is 0.
        weight = layer.weight.numpy().T
        preactivations = operator @ outputs[-1] @ weight + layer.bias.numpy()
        if convolution == "jump":
            preactivations += outputs[-1] @ weight if jump_position == "inside" else outputs[-1]
        outputs.append(np.maximum(preactivations, 0.2 * preactivations))
    np.testing.assert_allclose(model.propagate_embeddings(), np.hstack(outputs), atol=1e-5)


def test_binary_second_order_raises_before_exceeding_available_memory():
    matrix = sp.hstack([np.ones((10**6, 1)), sp.eye_array(10**6)], format="csr")  # Every user has item 0.
    with pytest.raises(MemoryError, match='Use "count"'):
        DualChannelOperator(matrix, DHCFSettings(second_order="binary"), CPU)
