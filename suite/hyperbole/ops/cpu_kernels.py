"""CPU kernels that match torch's values and gradients with fewer passes over memory.

Grad mode is enabled in `backward` only under `create_graph=True`. Each kernel then uses differentiable operations.
"""

from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from hyperbole.ops.autograd import AutogradContext

_UINT16_RANGE = 2**16


def _apply_onednn_linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    # oneDNN selects a much slower kernel unless `weight` is row-major or column-major.
    if not weight.T.is_contiguous():
        weight = weight.contiguous()
    return torch.ops.mkldnn._linear_pointwise(inputs.contiguous(), weight, bias, "none", [], "")


class Linear(torch.autograd.Function):
    """`functional.linear` on oneDNN. torch's default backend, MKL, is slower on AMD processors."""

    @staticmethod
    def forward(ctx: AutogradContext, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        # Save only the tensors that torch saves, so that the same in-place operations are legal.
        inputs_need_grad, weight_needs_grad, _ = ctx.needs_input_grad
        ctx.save_for_backward(inputs if weight_needs_grad else None, weight if inputs_need_grad else None)
        # oneDNN may return a view, and autograd forbids in-place operations on a view created in `forward`.
        return _apply_onednn_linear(inputs, weight, bias).detach()

    @staticmethod
    def backward(ctx: AutogradContext, gradient: Tensor) -> tuple[Tensor | None, Tensor | None, Tensor | None]:
        inputs, weight = ctx.saved_tensors
        inputs_need_grad, weight_needs_grad, bias_needs_grad = ctx.needs_input_grad
        flat_gradient = gradient.reshape(-1, gradient.shape[-1])
        apply_linear = torch.nn.functional.linear if torch.is_grad_enabled() else _apply_onednn_linear
        return (
            apply_linear(gradient, weight.T) if inputs_need_grad else None,
            flat_gradient.T @ inputs.reshape(len(flat_gradient), -1) if weight_needs_grad else None,
            flat_gradient.sum(dim=0) if bias_needs_grad else None,
        )


class _DropoutContext(Protocol):
    keep_mask: Tensor
    scale: float


class Dropout(torch.autograd.Function):
    """Dropout from 16 random bits per element. An element is zeroed if its bits are below `threshold`."""

    @staticmethod
    def forward(ctx: _DropoutContext, values: Tensor, threshold: int) -> Tensor:
        bit_generator = np.random.SFC64(int(torch.randint(2**62, ())))
        element_count = values.numel()
        random_words = bit_generator.random_raw((element_count + 3) // 4)
        keep_mask = random_words.view(np.uint16)[:element_count] >= threshold
        ctx.keep_mask = torch.from_numpy(keep_mask.view(np.uint8)).view(values.shape)
        ctx.scale = _UINT16_RANGE / (_UINT16_RANGE - threshold)
        return Dropout.backward(ctx, values)[0]

    @staticmethod
    def backward(ctx: _DropoutContext, gradient: Tensor) -> tuple[Tensor, None]:
        mask = ctx.keep_mask.float()
        if torch.is_grad_enabled():
            return gradient * mask * ctx.scale, None
        return torch.addcmul(mask.new_zeros(()), mask, gradient, value=ctx.scale, out=mask), None


class _NormalizeContext(AutogradContext, Protocol):
    eps: float


class RowNormalization(torch.autograd.Function):
    """Row normalisation `y = x / max(‖x‖, eps)`, whose gradient is `(g - y (g · y)) / ‖x‖`."""

    @staticmethod
    def forward(ctx: _NormalizeContext, rows: Tensor, eps: float) -> Tensor:
        norms = torch.linalg.vector_norm(rows, dim=1, keepdim=True)
        ctx.save_for_backward(rows, norms)  # The output is not saved, because the caller may modify it in place.
        ctx.eps = eps
        return rows * norms.clamp(min=eps).reciprocal_()

    @staticmethod
    def backward(ctx: _NormalizeContext, gradient: Tensor) -> tuple[Tensor, None]:
        rows, norms = ctx.saved_tensors
        if torch.is_grad_enabled():
            norms = torch.linalg.vector_norm(rows, dim=1, keepdim=True)
        scale = norms.clamp(min=ctx.eps).reciprocal()
        is_unclamped = norms >= ctx.eps
        unit_rows = rows * scale
        products = gradient * unit_rows
        if torch.is_grad_enabled():
            radial_gradient = unit_rows * products.sum(dim=1, keepdim=True) * is_unclamped
            return (gradient - radial_gradient) * scale, None
        projections = products.sum(dim=1, keepdim=True).mul_(is_unclamped)
        return torch.addcmul(gradient, unit_rows, projections, value=-1, out=products).mul_(scale), None


class Tanh(torch.autograd.Function):
    """`torch.tanh` on numpy's vectorised kernel, which is several times faster."""

    @staticmethod
    def forward(ctx: AutogradContext, values: Tensor) -> Tensor:
        output = torch.empty_like(values)
        np.tanh(values.detach().numpy(), out=output.numpy())
        ctx.save_for_backward(output)
        return output

    @staticmethod
    def backward(ctx: AutogradContext, gradient: Tensor) -> Tensor:
        return torch.ops.aten.tanh_backward(gradient, *ctx.saved_tensors)
