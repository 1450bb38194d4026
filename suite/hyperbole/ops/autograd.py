"""The type of the `ctx` argument of a `torch.autograd.Function`."""

from typing import Protocol

from torch import Tensor


class AutogradContext(Protocol):
    """The members that torch provides at run time. Its `FunctionCtx` does not declare the two attributes."""

    saved_tensors: tuple[Tensor, ...]
    needs_input_grad: tuple[bool, ...]

    def save_for_backward(self, *tensors: Tensor | None) -> None: ...
