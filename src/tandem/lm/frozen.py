"""Makes a model that will not be trained quick to load and to run."""

import json
import platform
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from tandem.errors import BadInput
from tandem.lm.integers import Factors, use_integers

# These are known to call their linear layers, and never to read those layers' weights.
_ARCHITECTURES = ("t5", "gpt2", "llama")


class _Prepacked(nn.Module):
    """A matrix laid out once, in the order in which the CPU multiplies it.

    Otherwise each product does that anew, which for a short text is most of its time. It takes
    the operators of torch's compiler, and the mapped file of the weights stays in memory too.
    """

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        self.weight = torch.ops.mkldnn._reorder_linear_weight(weight.detach().contiguous())
        self.bias = None if bias is None else bias.detach()

    def forward(self, inputs: Tensor) -> Any:
        return torch.ops.mkldnn._linear_pointwise(inputs, self.weight, self.bias, "none", [], "")


def is_linear(adapter: Path | None) -> bool:
    """Whether it changes only linear layers. A mixture's experts are one tensor for all."""
    return not adapter or not _config(adapter).get("target_parameters")


@torch.no_grad()
def freeze(network: Any, adapter: Path | None, int8: bool) -> None:
    """Add one of our LoRA adapters to the weights, and prepack them where that is possible.

    PEFT takes a second to wrap and unwrap a model. Going layer by layer, each sum reuses the
    memory of the last.
    """
    factors = read_factors(adapter, str(network.device)) if adapter else {}
    (use_integers if int8 else _use_floats)(network, factors)
    if factors:
        raise BadInput(f"The adapter in {adapter} is another model's: it has {min(factors)}.")


def _use_floats(network: Any, factors: Factors) -> None:
    prepacks = _can_prepack(network)
    for path in [path for path, _ in network.named_modules()]:
        if isinstance(layer := network.get_submodule(path), nn.Linear | Conv1D):
            is_turned = isinstance(layer, Conv1D)
            if path in factors:
                up, down = factors.pop(path)
                product = (down.T, up.T) if is_turned else (up, down)
                # Not in place: the weights are a mapped file, which would be copied page by page.
                layer.weight.data = layer.weight.addmm(*product)
            if prepacks:
                weight = layer.weight.T if is_turned else layer.weight
                network.set_submodule(path, _Prepacked(weight, layer.bias))


def read_factors(adapter: Path, device: str) -> Factors:
    scale = (config := _config(adapter))["lora_alpha"] / config["r"]
    weights, factors = load_file(adapter / "adapter_model.safetensors", device), {}
    for key in filter(lambda key: key.endswith(".lora_A.weight"), weights):
        path = key.removeprefix("base_model.model.").removesuffix(".lora_A.weight")
        factors[path] = scale * weights[key.replace(".lora_A.", ".lora_B.")], weights[key]
    return factors


def _config(adapter: Path) -> Any:
    return json.loads((adapter / "adapter_config.json").read_text(encoding="utf-8"))


def _can_prepack(network: Any) -> bool:
    return (
        network.config.model_type in _ARCHITECTURES
        and network.device.type == "cpu"
        and platform.machine() == "x86_64"
        and hasattr(torch.ops.mkldnn, "_reorder_linear_weight")
    )
