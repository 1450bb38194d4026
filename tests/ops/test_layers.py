import torch

from hyperbole.ops.layers import apply_linear_to_concatenation


def test_linear_on_broadcast_inputs_equals_linear_on_their_concatenation():
    torch.manual_seed(0)
    layer = torch.nn.Linear(12, 3)
    inputs = [torch.randn(5, 1, 4), torch.randn(1, 7, 4), torch.randn(5, 7, 4)]
    expected = layer(torch.cat(torch.broadcast_tensors(*inputs), dim=2))
    torch.testing.assert_close(apply_linear_to_concatenation(layer, *inputs), expected)
