"""Multiplies by a model's fixed matrices in 8-bit integers, at three times the speed of float32.

A few channels of a language model are far larger than the rest, and would leave those no digits.
So both factors are first turned by a Hadamard matrix, which spreads them out (arXiv 2404.00456).
It takes the operators of torch's compiler.
"""

import ctypes
import math
import mmap
import platform
import re
from functools import cache, cached_property, partial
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
_MIDDLE = torch.tensor(128.5)  # of a byte, and the half by which cutting off rounds
_FEW_BLOCKS = 512  # below which oneDNN takes longer to start than MKL to finish
_SIBLINGS = re.compile(r"\b([qkv]|gate|up)_proj$")  # layers of one module that have one input


def suits(config: Any, device: torch.device) -> bool:
    is_known = config.model_type in ARCHITECTURES
    return is_known and device.type == "cpu" and platform.machine() == "x86_64"


def use_integers(network: Any, factors: Factors | None = None) -> None:
    """The layers stay, so that an adapter can be added and trained. All states become float32.

    With `factors`, which are an adapter's and are used up, the model can only infer.
    """
    head, groups = network.get_output_embeddings(), dict[str, dict[str, nn.Linear]]()
    for path, layer in network.named_modules():
        if isinstance(layer, nn.Linear):
            groups.setdefault(_SIBLINGS.sub("", path), {})[path] = layer
        elif isinstance(layer, nn.Embedding):
            layer.register_forward_hook(lambda *given: given[2].float())
        else:
            for own in layer.parameters(recurse=False):
                own.data = own.data.float()
    for group in groups.values():
        parts = [(x.weight, (factors or {}).pop(path, None)) for path, x in group.items()]
        matrix = _Matrix(*parts)
        for place, layer in enumerate(group.values()):
            layer.forward = _Layer(layer, matrix, place, layer is head)  # type: ignore[assignment]
            if factors is not None and layer is not head:  # whose weights may be the embeddings
                _discard(layer.weight)


def fuse_adapter(network: Any) -> None:
    """PEFT's own sum of a layer and its adapter takes longer than both of them."""
    for layer in network.modules():
        if hasattr(layer, "base_layer") and isinstance(own := layer.base_layer.forward, _Layer):
            (name,) = layer.active_adapters
            adapter = layer.lora_A[name].weight, layer.lora_B[name].weight, layer.scaling[name]
            layer.forward = partial(own, adapter=adapter)


def _discard(weight: Tensor) -> None:
    """Linux would keep its pages for as long as any tensor of the mapped file lives."""
    skipped = -weight.data_ptr() % mmap.PAGESIZE
    size = max(0, weight.nbytes - skipped) // mmap.PAGESIZE * mmap.PAGESIZE
    start = ctypes.c_void_p(weight.data_ptr() + skipped)
    ctypes.CDLL(None).madvise(start, ctypes.c_size_t(size), mmap.MADV_DONTNEED)
    weight.data = weight.new_empty(0)


def quick_floats() -> Any:
    """Lets the other products round their factors to bfloat16. That hands them to oneDNN, which on
    an AMD CPU rounds nothing, and is twice as fast as MKL.
    """
    return torch.backends.mkldnn.flags(True, allow_tf32=None, fp32_precision="bf16")


class _Matrix:
    """Of layers that have one input, each with what its weights gain."""

    @torch.no_grad()
    def __init__(self, *layers: tuple[Tensor, tuple[Tensor, Tensor] | None]) -> None:
        # Without VNNI, sums of two products are kept in 16 bits, which leaves a weight only 7.
        top, self._sizes = 127 if machine.has_vnni() else 63, [len(x) for x, _ in layers]
        digits, scales = [], []
        for weight, gain in layers:
            for part in (slice(first, first + _ROWS) for first in range(0, len(weight), _ROWS)):
                rows = weight[part].float()
                turned, largest = _turned(rows.addmm(gain[0][part], gain[1]) if gain else rows)
                digits.append(turned.mul_(top / largest).round_().char())
                scales.append(largest[:, 0] / top / 127)
        packed = torch.ops.onednn.qlinear_prepack(torch.cat(digits), None)
        self._given = packed, torch.cat(scales), torch.zeros(sum(self._sizes), dtype=torch.long)
        self._inputs: Tensor | None = None
        self._products: dict[int, Tensor] = {}

    def __call__(self, inputs: Tensor, place: int = 0) -> Tensor:
        """[rows, outputs] of one layer. The others' wait for their turn."""
        if inputs is not self._inputs or place not in self._products:
            turned, largest = _turned(inputs)
            digits = torch.add(_MIDDLE, turned.div_(largest), alpha=127, out=turned).short().byte()
            product = torch.ops.onednn.qlinear_pointwise.default(
                digits, 1.0, 128, *self._given, None, 1.0, 0, torch.float32, "none", [], ""
            )
            self._products = dict(
                enumerate(product.mul_(largest).unsafe_split_with_sizes(self._sizes, 1))
            )
        own = self._products.pop(place)
        self._inputs = inputs if self._products else None
        return own


class _Layer:
    def __init__(self, layer: nn.Linear, matrix: _Matrix, place: int, is_head: bool) -> None:
        self._weight, self._matrix, self._place, self._is_head = (
            layer.weight,
            matrix,
            place,
            is_head,
        )
        self._bias = None if layer.bias is None else layer.bias.detach()

    @cached_property
    def backward(self) -> Any:
        """The head's gradient is a sum of many small chances, which would be rounded away."""
        weight = self._weight.detach()
        return (
            partial(torch.mm, mat2=weight.float()) if self._is_head else _Matrix((weight.T, None))
        )

    def __call__(self, inputs: Tensor, adapter: tuple[Any, Any, float] = (None, None, 0)) -> Any:
        product: Any = _Product.apply if torch.is_grad_enabled() else _Layer.forward
        return product(self, inputs, *adapter)

    def forward(self, inputs: Tensor, down: Any, up: Any, scale: float) -> Tensor:
        product = self._matrix(inputs, self._place)
        if down is not None:
            product.addmm_(inputs.flatten(0, -2).mm(down.t()), up.t(), alpha=scale)
        if self._bias is not None:
            product += self._bias
        return product.view(*inputs.shape[:-1], -1)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, layer: _Layer, inputs: Tensor, *adapter: Any) -> Tensor:
        context.layer, context.scale = layer, adapter[2]
        context.save_for_backward(inputs, *adapter[:2])
        return layer.forward(inputs, *adapter).detach()

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> Any:
        (inputs, down, up), slope = context.saved_tensors, gradients[0].flatten(0, -2)
        back, slopes = context.layer.backward(slope), [None, None]
        if down is not None:
            rows, low = inputs.flatten(0, -2), slope @ up * context.scale
            back.addmm_(low, down)
            slopes = [low.T @ rows, slope.T @ (rows @ down.T * context.scale)]
        return None, back.view_as(inputs), *slopes, None


def _turned(rows: Tensor) -> tuple[Tensor, Tensor]:
    """With the size of each row's largest number."""
    blocks = rows.reshape(-1, size := math.gcd(width := rows.shape[-1], _BLOCK))
    if blocks.shape[0] < _FEW_BLOCKS:
        turned = blocks.mm(_turn(size))
    else:
        turned = torch.ops.mkldnn._linear_pointwise(blocks, _turn(size), None, "none", [], "")
    turned = turned.view(-1, width)
    return turned, turned.abs().amax(1, True).clamp_min_(1e-30)


@cache
def _turn(size: int) -> Tensor:
    return torch.tensor(hadamard(size) / size**0.5, dtype=torch.float32)
