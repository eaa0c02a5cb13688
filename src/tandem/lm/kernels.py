"""Lays a frozen model's matrices out once, in the order in which the CPU multiplies them.

Otherwise each product does that anew, and for a short text that is most of its time.
"""

import platform
from typing import Any

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from tandem.lm.large import LARGE

# These are known to call their linear layers, and never to read those layers' weights.
_ARCHITECTURES = ("t5", "gpt2", "llama")


class _Prepacked(nn.Module):
    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        self.weight = torch.ops.mkldnn._reorder_linear_weight(weight.detach().contiguous())
        self.bias = None if bias is None else bias.detach()

    def forward(self, inputs: Tensor) -> Any:
        return torch.ops.mkldnn._linear_pointwise(inputs, self.weight, self.bias, "none", [], "")


def prepack(network: Any) -> None:
    """It takes the operators of torch's compiler, and for a while holds the weights twice."""
    if (
        network.config.model_type in _ARCHITECTURES
        and network.num_parameters() < LARGE
        and network.device.type == "cpu"
        and platform.machine() == "x86_64"
        and hasattr(torch.ops.mkldnn, "_reorder_linear_weight")
    ):
        for path in [path for path, _ in network.named_modules()]:
            if isinstance(layer := network.get_submodule(path), nn.Linear | Conv1D):
                weight = layer.weight.T if isinstance(layer, Conv1D) else layer.weight
                network.set_submodule(path, _Prepacked(weight, layer.bias))
