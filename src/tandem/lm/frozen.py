"""Makes a model that will not be trained quick to load and to run."""

import json
import platform
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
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


@torch.no_grad()
def merge(network: Any, adapter: Path) -> None:
    """Add one of our LoRA adapters to the weights. PEFT takes a second to wrap and unwrap them."""
    config = json.loads((adapter / "adapter_config.json").read_text(encoding="utf-8"))
    weights = load_file(adapter / "adapter_model.safetensors", str(network.device))
    for key in filter(lambda key: key.endswith(".lora_A.weight"), weights):
        path = key.removeprefix("base_model.model.").removesuffix(".lora_A.weight")
        up, down = weights[key.replace(".lora_A.", ".lora_B.")], weights[key]
        layer = network.get_submodule(path)
        factors = (down.T, up.T) if isinstance(layer, Conv1D) else (up, down)
        # Not in place: the weights are a mapped file, which would be copied page by page.
        layer.weight.data = layer.weight.addmm(*factors, alpha=config["lora_alpha"] / config["r"])


def prepack(network: Any) -> None:
    """Lay the matrices out once, in the order in which the CPU multiplies them.

    Otherwise each product does that anew, which for a short text is most of its time. It takes
    the operators of torch's compiler, and may for a while hold the weights twice.
    """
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
