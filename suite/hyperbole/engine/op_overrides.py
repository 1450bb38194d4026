"""Faster CPU implementations of some torch operations, for the model classes that are verified with them.

Each override has the parameter names of the torch function, and returns None for arguments that it does not support.
"""

from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from hyperbole.ops.cpu_kernels import Dropout, Linear, RowNormalization, Tanh

OverrideTable = dict[Callable[..., object], Callable[..., Tensor | None]]
_DROPOUT_RESOLUTION = 2**16
_MIN_ELEMENT_COUNT = 2**14
_MIN_MULTIPLICATION_COUNT = 2**22


def _select_rows(table: Tensor, index: object) -> Tensor | None:
    """Compute `table[index]` with `index_select`, whose backward pass is a single `index_add`."""
    if not (isinstance(index, Tensor) and index.dtype == torch.long and table.requires_grad):
        return None
    if table.layout != torch.strided or not index.is_cpu or index.numel() == 0 or index.min() < 0:
        return None
    if index.dim() == 0:  # torch returns a view of `table`.
        return None
    if index.dim() == 1:
        return table.index_select(0, index)
    return table.index_select(0, index.reshape(-1)).view(*index.shape, *table.shape[1:])


def _apply_embedding(
    input: Tensor, weight: Tensor, padding_idx: int | None = None, max_norm: float | None = None, **options: object
) -> Tensor | None:
    if padding_idx is not None or max_norm is not None or options["scale_grad_by_freq"] or options["sparse"]:
        return None
    return _select_rows(weight, input)


def _apply_dropout(input: Tensor, p: float, training: bool, inplace: bool) -> Tensor | None:
    threshold = round(p * _DROPOUT_RESOLUTION)
    if not training or inplace or input.dtype != torch.float32 or not 0 < threshold < _DROPOUT_RESOLUTION:
        return None
    # Reentrant activation checkpointing runs this without grad, and then samples torch's mask in the backward pass.
    if not torch.is_grad_enabled() or input.layout != torch.strided:
        return None
    return Dropout.apply(input, threshold)


def _normalize_rows(input: Tensor, p: float, dim: int, eps: float, out: Tensor | None) -> Tensor | None:
    if p != 2 or input.dim() != 2 or dim not in (1, -1) or out is not None or not _is_large_float32(input):
        return None
    return RowNormalization.apply(input, eps)


def _apply_tanh(input: Tensor, out: Tensor | None = None) -> Tensor | None:
    if out is not None or not _is_large_float32(input):
        return None
    return Tanh.apply(input)


def _is_large_float32(tensor: Tensor) -> bool:
    return tensor.layout == torch.strided and tensor.dtype == torch.float32 and tensor.numel() >= _MIN_ELEMENT_COUNT


def _apply_linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor | None:
    if weight.dim() != 2 or input.dim() < 2 or not input.layout == weight.layout == torch.strided:
        return None
    if input.numel() * len(weight) < _MIN_MULTIPLICATION_COUNT or not input.dtype == weight.dtype == torch.float32:
        return None
    if bias is not None and (bias.shape != weight.shape[:1] or bias.dtype != weight.dtype or not bias.is_contiguous()):
        return None
    if input.dim() > 2:
        input = input.contiguous()  # torch also saves a copy of a batched input that is not contiguous.
    return Linear.apply(input, weight, bias)


def _multiply_matrices(input: Tensor, other: Tensor, out: Tensor | None = None) -> Tensor | None:
    if out is not None or not isinstance(other, Tensor) or other.dim() != 2:
        return None
    return _apply_linear(input, other.T)


_PORTABLE_OVERRIDES: OverrideTable = {
    Tensor.__getitem__: _select_rows,
    functional.embedding: _apply_embedding,
    functional.dropout: _apply_dropout,
    functional.normalize: _normalize_rows,
    torch.tanh: _apply_tanh,
    Tensor.tanh: _apply_tanh,
}
_ONEDNN_OVERRIDES: OverrideTable = {
    functional.linear: _apply_linear,
    torch.matmul: _multiply_matrices,
    Tensor.matmul: _multiply_matrices,
}


def _is_plain_autograd() -> bool:
    """Return False under saved-tensor hooks (activation checkpointing), autocast and `torch.func` transforms."""
    return not (
        torch._C._autograd._top_saved_tensors_default_hooks(True)
        or torch.is_autocast_enabled("cpu")
        or torch._C._are_functorch_transforms_active()
    )


class OpOverrideMode(TorchFunctionMode):
    """Context manager that dispatches slow CPU operations to their overrides, preserving losses and gradients."""

    def __init__(self) -> None:
        super().__init__()
        self.overrides = dict(_PORTABLE_OVERRIDES)
        if torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512":
            self.overrides |= _ONEDNN_OVERRIDES

    def __torch_function__(
        self,
        function: Callable[..., object],
        types: Sequence[type],
        args: Sequence[object] = (),
        kwargs: Mapping[str, object] | None = None,
    ) -> object:
        kwargs = kwargs or {}
        override = self.overrides.get(function)
        if override is not None and _is_plain_autograd():
            result = override(*args, **kwargs)
            if result is not None:
                return result
        return function(*args, **kwargs)
