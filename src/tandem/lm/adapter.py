"""LoRA adapters, stored as plain PEFT folders."""

import json
import re
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, PeftModel, get_peft_model, get_peft_model_state_dict
from safetensors.torch import save_file
from transformers.pytorch_utils import Conv1D

from tandem.lm.hub import split_name
from tandem.lm.integers import fuse_adapter
from tandem.lm.model import KNOWN_TOOLS, LanguageModel, load


def ensure_adapter(lm: LanguageModel, rank: int, seed: int) -> None:
    """Give the model an adapter unless it has one. A new adapter changes no output."""
    if isinstance(lm.network, PeftModel):
        return
    torch.manual_seed(seed)
    is_mamba = re.search("mamba|falcon_h1|nemotron_h", lm.config.model_type)
    config = LoraConfig(
        task_type="CAUSAL_LM" if lm.is_causal else "SEQ_2_SEQ_LM",
        r=rank,
        lora_alpha=2 * rank,
        target_modules="all-linear",
        # Mamba reads these layers' weights and never calls them, so an adapter would do nothing.
        exclude_modules=["out_proj", "dt_proj"] if is_mamba else None,
        fan_in_fan_out=any(isinstance(layer, Conv1D) for layer in lm.network.modules()),
    )
    lm.network = get_peft_model(lm.network, config, revision=split_name(lm.name)[1]).eval()
    fuse_adapter(lm.network)


class Turns:
    """Several adapters on one bare model, for reading. None stands for no adapter."""

    def __init__(self, lm: LanguageModel, adapters: Iterable[Path | None]) -> None:
        self._lm = lm
        self._names = {x: f"turn{n}" for n, x in enumerate(dict.fromkeys(filter(None, adapters)))}
        for adapter, name in self._names.items():
            if isinstance(lm.network, PeftModel):
                lm.network.load_adapter(adapter, name, torch_device="cpu")
            else:
                lm.network = PeftModel.from_pretrained(
                    lm.network, adapter, name, torch_device="cpu"
                )
        lm.network.eval()

    def of(self, adapter: Path | None) -> AbstractContextManager[Any]:
        if adapter:
            self._lm.network.set_adapter(self._names[adapter])
        return nullcontext() if adapter or not self._names else self._lm.network.disable_adapter()


def save_adapter(lm: LanguageModel, folder: Path) -> None:
    """Unlike PEFT's own writer, this gives the same bytes in every process: it sorts sets."""
    config = lm.network.active_peft_config.to_dict() | {"inference_mode": True}
    text = json.dumps(config, indent=2, sort_keys=True, default=sorted)
    (folder / "adapter_config.json").write_text(text + "\n")
    if lm.known_tools:
        (folder / KNOWN_TOOLS).write_text(lm.known_tools, encoding="utf-8")
    weights = get_peft_model_state_dict(lm.network, save_embedding_layers=False)
    save_file(weights, folder / "adapter_model.safetensors", metadata={"format": "pt"})


def write_new_adapter(name: str, rank: int, seed: int, out: Path) -> None:
    ensure_adapter(lm := load(name), rank, seed)
    save_adapter(lm, out)
