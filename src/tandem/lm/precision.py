"""Multiplies a frozen model's matrices in bfloat16, where that is faster and changes no weight."""

import torch
from torch import Tensor, nn

from tandem import machine
from tandem.lm.hub import read_config
from tandem.lm.model import LanguageModel
from tandem.lm.scoring import packing_is_exact


def suits_bfloat16(name: str) -> bool:
    """Whether the model was published in that type, and the CPU has instructions for it."""
    config, cpu = read_config(name, "models"), torch.cpu.get_capabilities()
    published = config.get("dtype") or config.get("torch_dtype")
    fast = machine.device().type == "cpu" and (cpu.get("avx512_bf16") or cpu.get("amx_bf16"))
    return published == "bfloat16" and bool(fast)


def use_bfloat16(lm: LanguageModel) -> None:
    """All else stays in float32. Above all the logits: near 20, bfloat16 moves in eighths."""
    lm.packs = packing_is_exact(lm)  # rounding would fail that check later
    head = lm.network.get_output_embeddings()
    for layer in lm.network.modules():
        if isinstance(layer, nn.Linear) and layer is not head:
            layer.bfloat16()
            layer.register_forward_pre_hook(_narrow)
            layer.register_forward_hook(_widen)


def _narrow(layer: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    return inputs[0].bfloat16()


def _widen(layer: nn.Module, inputs: tuple[Tensor], output: Tensor) -> Tensor:
    return output.float()
