"""Multiplies by a model's fixed matrices in 8-bit integers, at three times the speed of float32.

A few channels of a language model are far larger than the rest, and would leave those no digits.
So both factors are first turned by a Hadamard matrix, which spreads them out (arXiv 2404.00456).
It takes the operators of torch's compiler.
"""

import math
import platform
from functools import cache, cached_property, lru_cache
from typing import Any

import torch
from scipy.linalg import hadamard
from torch import Tensor, nn

from tandem import machine

Factors = dict[str, tuple[Tensor, Tensor]]  # by a layer's path: two, whose product it gains
# These are known to call their linear layers, and to have plain attention and no other matrices.
ARCHITECTURES = ("llama", "granite", "mistral", "phi3", "qwen2", "qwen3", "smollm3")
_BLOCK = 64  # channels that are turned together, if they divide into such blocks
_ROWS = 64  # of a matrix that are rounded at once, and stay in the CPU's cache


def suits(config: Any, device: torch.device) -> bool:
    is_known = config.model_type in ARCHITECTURES
    return is_known and device.type == "cpu" and platform.machine() == "x86_64"


def use_integers(network: Any, factors: Factors, spared: Any = None) -> None:
    """The layers stay, so that an adapter can be added and trained. All else becomes float32.

    `factors` are those of an adapter that is added to the weights first. They are used up.
    """
    for path, layer in network.named_modules():
        if isinstance(layer, nn.Linear) and layer is not spared:
            weight, bias = (
                layer.weight.detach(),
                None if layer.bias is None else layer.bias.detach(),
            )
            layer.forward = _Layer(weight, bias, factors.pop(path, None))  # type: ignore[assignment]
        else:
            for own in layer.parameters(recurse=False):
                own.data = own.data.float()


def quick_floats() -> Any:
    """Lets the other products round their factors to bfloat16. That hands them to oneDNN, which on
    an AMD CPU rounds nothing, and is twice as fast as MKL.
    """
    return torch.backends.mkldnn.flags(True, allow_tf32=None, fp32_precision="bf16")


class _Matrix:
    def __init__(self, weight: Tensor, gain: tuple[Tensor, Tensor] | None = None) -> None:
        # Without VNNI, sums of two products are kept in 16 bits, which leaves a weight only 7.
        top = 127 if machine.has_vnni() else 63
        digits, scales = torch.empty(weight.shape, dtype=torch.int8), []
        for part in (slice(first, first + _ROWS) for first in range(0, len(weight), _ROWS)):
            rows = weight[part].float()
            scaled, scale = _turned(rows.addmm(gain[0][part], gain[1]) if gain else rows, top)
            digits[part] = scaled.round_()
            scales.append(scale[:, 0])
        self._weight, self._scales = (
            torch.ops.onednn.qlinear_prepack(digits, None),
            torch.cat(scales),
        )
        self._zeros = torch.zeros(len(weight), dtype=torch.long)

    def times(self, inputs: Tensor) -> Tensor:
        digits, scale = _rounded(inputs)
        given = digits, 1.0, 128, self._weight, self._scales, self._zeros
        product = torch.ops.onednn.qlinear_pointwise(
            *given, None, 1.0, 0, torch.float32, "none", [], ""
        )
        return torch.as_tensor(product.mul_(scale))


class _Layer:
    def __init__(
        self, weight: Tensor, bias: Tensor | None, gain: tuple[Tensor, Tensor] | None
    ) -> None:
        self._weight, self._bias, self.forward = weight, bias, _Matrix(weight, gain)

    @cached_property
    def backward(self) -> _Matrix:
        return _Matrix(self._weight.T)

    def __call__(self, inputs: Tensor) -> Any:
        product = (
            _Product.apply(inputs, self)  # type: ignore[no-untyped-call]
            if inputs.requires_grad
            else self.forward.times(inputs)
        )
        return product if self._bias is None else product + self._bias


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, layer: _Layer) -> Tensor:
        context.layer = layer
        return layer.forward.times(inputs)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> Any:
        return context.layer.backward.times(gradients[0]), None


@lru_cache(maxsize=1)  # queries, keys and values have one input
def _rounded(inputs: Tensor) -> tuple[Tensor, Tensor]:
    scaled, scale = _turned(inputs, 127)
    return scaled.add_(128.5).to(torch.uint8), scale


def _turned(rows: Tensor, top: int) -> tuple[Tensor, Tensor]:
    """Each row scaled to reach `top`, and what to multiply it by to undo that."""
    size = math.gcd(rows.shape[-1], _BLOCK)
    blocks = rows.reshape(-1, size), _turn(size)
    turned = torch.ops.mkldnn._linear_pointwise(*blocks, None, "none", [], "").view(rows.shape)
    scale = torch.maximum(turned.amax(-1, True), -turned.amin(-1, True)).clamp_(min=1e-30).div_(top)
    return turned.div_(scale), scale


@cache
def _turn(size: int) -> Tensor:
    return torch.tensor(hadamard(size) / size**0.5, dtype=torch.float32)
