"""The operator overrides against plain torch."""

from functools import partial

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils.checkpoint import checkpoint

from helpers.builders import build_planted_trainer, list_verified_models
from hyperbole.engine import op_overrides
from hyperbole.engine.op_overrides import OpOverrideMode
from hyperbole.ops.cpu_kernels import Dropout, Linear, RowNormalization, Tanh

ROW_COUNT = 256
WIDTH = 128
"""Large enough for every override to apply."""


class ReferenceMode(TorchFunctionMode):
    """Plain torch, except that dropout multiplies by the mask that the override would draw."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if function is functional.dropout and op_overrides._is_plain_autograd():
            mask = op_overrides._apply_dropout(torch.ones_like(args[0]), *args[1:], **kwargs)
            if mask is not None:
                return args[0] * mask
        return function(*args, **kwargs)


def make_override_mode():
    mode = OpOverrideMode()
    if torch.backends.mkldnn.is_available():
        mode.overrides |= op_overrides._ONEDNN_OVERRIDES  # Also on processors where it is not the default.
    return mode


def assert_close_in_norm(actual, expected):
    for actual_tensor, expected_tensor in zip(actual, expected, strict=True):
        assert (actual_tensor - expected_tensor).norm() <= 1e-3 * expected_tensor.norm() + 1e-6


class RandomModel(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.table = torch.nn.Parameter(torch.randn(ROW_COUNT, WIDTH))
        self.linear = torch.nn.Linear(WIDTH, WIDTH)
        self.constant = torch.randn(WIDTH, WIDTH) / WIDTH**0.5
        self.index = torch.randint(ROW_COUNT, (ROW_COUNT,))
        self.graph = (torch.rand(ROW_COUNT, ROW_COUNT) < 0.02).float().to_sparse()


def apply_edited_graph(model, rows):
    model.graph.values().copy_(torch.rand(len(model.graph.values())))
    return torch.sparse.mm(model.graph.clone(), rows)


def edit_through_scalar_index(_, rows):
    rows = rows.clone()
    rows[torch.tensor(3)].mul_(5)
    return rows


def edit_input_after_use(model, rows):
    rows = rows.clone()
    return (rows @ model.constant).add_(rows.mul_(0.5))


def apply_checkpointed_layer(model, rows, use_reentrant):
    return checkpoint(lambda x: model.linear(functional.dropout(x, 0.5)).tanh(), rows, use_reentrant=use_reentrant)


OPERATIONS = {
    "index": lambda model, rows: rows[model.index],
    "negative index": lambda model, rows: rows[model.index - ROW_COUNT],
    "2-d index, in place": lambda model, rows: rows[model.index.view(4, -1)].mul_(2).flatten(0, 1),
    "scalar index, in place": edit_through_scalar_index,
    "embedding": lambda model, rows: functional.embedding(model.index, rows),
    "dropout": lambda _, rows: functional.dropout(rows, 0.25),
    "dropout, in place": lambda _, rows: functional.dropout(rows, 0.25).mul_(2),
    "normalize": lambda _, rows: functional.normalize(rows) * 10,
    "normalize, in place": lambda _, rows: functional.normalize(rows).div_(0.1),
    "tanh": lambda _, rows: torch.tanh(rows),
    "transposed tanh": lambda _, rows: rows.T.tanh().T,
    "linear": lambda model, rows: model.linear(rows),
    "batched linear, in place": lambda model, rows: functional.elu_(model.linear(rows[None]))[0],
    "strided linear": lambda model, rows: model.linear(rows.unflatten(0, (2, -1)).transpose(0, 1)).flatten(0, 1),
    "row bias": lambda model, rows: functional.linear(rows, model.linear.weight, model.linear.bias[None]),
    "expanded bias": lambda model, rows: functional.linear(rows, model.constant, model.linear.bias[:1].expand(WIDTH)),
    "matmul": lambda model, rows: rows @ model.linear.weight,
    "matmul, input edited": edit_input_after_use,
    "strided view": lambda _, rows: torch.cat([rows, -rows], dim=1)[:, ::2],
    "sparse, in place": apply_edited_graph,
    "checkpoint": partial(apply_checkpointed_layer, use_reentrant=False),
    "reentrant checkpoint": partial(apply_checkpointed_layer, use_reentrant=True),
}


def compute_derivatives(mode, operation_names, seed):
    """Return the output, the loss's gradients and, where torch supports them, a gradient penalty's gradients."""
    results = []
    penalty_cases = [False] if "reentrant checkpoint" in operation_names else [False, True]
    for has_penalty in penalty_cases:
        torch.manual_seed(seed)
        model = RandomModel()
        with mode:
            rows = model.table
            for name in operation_names:
                rows = OPERATIONS[name](model, rows)
            loss = (rows * torch.randn(rows.shape) + rows.square()).sum()
        if has_penalty:
            loss = torch.autograd.grad(loss, model.table, create_graph=True)[0].square().sum()
        loss.backward()
        results += [rows.detach(), *(weight.grad for weight in model.parameters() if weight.grad is not None)]
    return results


@settings(max_examples=25)
@given(st.lists(st.sampled_from(list(OPERATIONS)), min_size=1, max_size=5), st.integers(0, 2**31))
def test_a_random_model_has_the_derivatives_of_plain_torch(operation_names, seed):
    expected = compute_derivatives(ReferenceMode(), operation_names, seed)
    assert_close_in_norm(compute_derivatives(make_override_mode(), operation_names, seed), expected)


@pytest.mark.parametrize("name", OPERATIONS)
def test_each_operation_has_the_derivatives_of_plain_torch(name):
    expected = compute_derivatives(ReferenceMode(), [name], 0)
    assert_close_in_norm(compute_derivatives(make_override_mode(), [name], 0), expected)


@pytest.mark.parametrize("use_reentrant", [False, True])
def test_dropout_under_activation_checkpointing_keeps_its_mask(use_reentrant):
    ones = torch.ones(1000, requires_grad=True)
    with OpOverrideMode():
        output = checkpoint(functional.dropout, ones, use_reentrant=use_reentrant)
        assert isinstance(functional.dropout(ones).grad_fn, Dropout._backward_cls)
    output.sum().backward()
    assert torch.equal(ones.grad, output)


@pytest.mark.parametrize("name", list_verified_models("operator_overrides"))
def test_a_verified_class_has_the_losses_gradients_and_scores_of_plain_torch(name):
    trainer = build_planted_trainer(name, train_batch_size=1024)
    assert isinstance(trainer.scorer.op_overrides, OpOverrideMode)
    results = []
    for mode in (make_override_mode(), ReferenceMode()):
        trainer.scorer.op_overrides = mode
        torch.manual_seed(0)
        trainer.model.train()
        tensors = []
        for batches, compute_loss in trainer.build_passes():
            batch = next(batches.iterate_epoch(None))
            loss = compute_loss(batch)
            gradients = torch.autograd.grad(loss, [*trainer.model.parameters()], materialize_grads=True)
            tensors += [loss, *gradients]
        trainer.model.eval()
        with torch.no_grad():
            tensors.append(trainer.scorer.score_all_items(batch[:64].interaction))
        results.append(tensors)
    assert_close_in_norm(*results)


@pytest.mark.parametrize(
    ("name", "function_class"),
    [("dropout", Dropout), ("normalize", RowNormalization), ("tanh", Tanh), ("linear", Linear), ("matmul", Linear)],
)
def test_a_supported_call_is_dispatched_to_its_override(name, function_class):
    if function_class is Linear and not torch.backends.mkldnn.is_available():
        pytest.skip("requires oneDNN")
    model = RandomModel()
    with make_override_mode():
        output = OPERATIONS[name](model, model.table)
    assert function_class._backward_cls in list_backward_node_types(output.grad_fn)


def list_backward_node_types(node):
    node_types = [type(node)]
    for parent, _ in node.next_functions:
        if parent is not None:
            node_types += list_backward_node_types(parent)
    return node_types


@pytest.mark.parametrize("name", ["index", "embedding"])
def test_a_row_lookup_is_dispatched_to_index_select(name):
    model = RandomModel()
    with OpOverrideMode():
        output = OPERATIONS[name](model, model.table)
    assert output.grad_fn.name() == "IndexSelectBackward0"


def test_overrides_preserve_the_loss_and_gradients_of_a_graph_model():
    torch.manual_seed(0)
    linear = torch.nn.Linear(64, 96)
    graph = (torch.rand(900, 900) < 0.01).float().to_sparse()
    table = torch.randn(900, 64, requires_grad=True)
    index = torch.randint(900, (300, 4))

    def compute_loss_and_gradients():
        hidden = linear(torch.sparse.mm(graph, table)[index] + table[torch.tensor([-1])])
        first_term = ((hidden[..., :64] @ table[:, :].T).tanh() * torch.arange(900)).mean()
        loss = first_term + (hidden[..., :48] @ table[:96, :48].T).mean()
        return loss, *torch.autograd.grad(loss, [table, *linear.parameters()])

    expected = compute_loss_and_gradients()
    with make_override_mode():
        torch.testing.assert_close(compute_loss_and_gradients(), expected, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("function", [partial(functional.normalize, eps=0.01), lambda rows: rows.T.tanh().T])
def test_normalize_and_tanh_match_torch_on_rows_near_zero(function):
    torch.manual_seed(0)
    rows = torch.randn(600, 64) * torch.logspace(-9, 1, 600)[:, None]
    rows[0] = 0
    rows.requires_grad_()
    output_gradient = torch.randn(600, 64)
    with OpOverrideMode():
        actual = function(rows)
    expected = function(rows)
    torch.testing.assert_close(actual, expected)
    gradients = [torch.autograd.grad(output, rows, output_gradient) for output in (actual, expected)]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


def test_dropout_zeroes_a_fraction_p_and_preserves_the_mean():
    torch.manual_seed(0)
    ones = torch.ones(100_001, 4, requires_grad=True)
    with OpOverrideMode():
        first, second = (torch.nn.Dropout(0.3)(ones) for _ in range(2))
    assert isinstance(first.grad_fn, Dropout._backward_cls)
    assert (first == 0).float().mean(0).tolist() == pytest.approx([0.3] * 4, abs=0.005)
    assert first.mean().item() == pytest.approx(1, abs=0.005)
    assert not torch.equal(first, second)
    assert torch.equal(torch.autograd.grad(first.sum(), ones)[0], first)
