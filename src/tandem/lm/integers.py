"""Makes the linear layers of a model multiply in 8-bit integers, forward and backward."""

import ctypes
import mmap
import platform
import re
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor, nn

from tandem.lm.matrices import Matrix

Factors = dict[str, tuple[Tensor, Tensor]]  # by a layer's path: two, whose product it gains
# These are known to call their linear layers, and to have plain attention and no other matrices.
ARCHITECTURES = ("llama", "granite", "mistral", "phi3", "qwen2", "qwen3", "smollm3")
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
        matrix = Matrix(*[(x.weight, (factors or {}).pop(path, None)) for path, x in group.items()])
        for place, layer in enumerate(group.values()):
            times = partial(matrix, place=place)
            layer.forward = _Layer(layer, times, layer is head)  # type: ignore[assignment]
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


class _Layer:
    def __init__(self, layer: nn.Linear, times: Callable[[Tensor], Tensor], is_head: bool) -> None:
        self._weight, self._times, self._is_head = layer.weight, times, is_head
        self._bias = None if layer.bias is None else layer.bias.detach()

    @cached_property
    def backward(self) -> Callable[[Tensor], Tensor]:
        weight = self._weight.detach()
        if self._is_head:  # its gradient is a sum of many small chances, which would round away
            return partial(torch.mm, mat2=weight.float())
        return Matrix((weight.T, None))

    def __call__(self, inputs: Tensor, adapter: tuple[Any, Any, float] = (None, None, 0)) -> Any:
        product: Any = _Product.apply if torch.is_grad_enabled() else _Layer.forward
        return product(self, inputs, *adapter)

    def forward(self, inputs: Tensor, down: Any, up: Any, scale: float) -> Tensor:
        product = self._times(inputs)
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
