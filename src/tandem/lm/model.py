"""A local language model, encoder-decoder or causal, and how it is loaded."""

from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Self

import torch
import transformers
from torch import Tensor
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSeq2SeqLM, AutoTokenizer
from transformers.activations import NewGELUActivation

from tandem import machine
from tandem.lm import attention, frozen, integers, large
from tandem.lm.framing import Framing
from tandem.lm.hub import MAX_TOKENS, files_of, folder_of, split_name
from tandem.runtime import once

KNOWN_TOOLS = "known_tools.json"  # in an adapter's folder


@dataclass(kw_only=True)
class LanguageModel(Framing):
    network: Any
    name: str = ""
    frozen: tuple[str, Path | None, int, bool] | None = None  # what `load_frozen` was given
    int8: bool = False  # whether it multiplies in integers
    is_sparse: bool = False  # whether its attention takes a `Sight`
    packs: bool | None = None  # whether completions may share a row; scoring finds out

    @classmethod
    def of(cls, network: Any, tokenizer: Any, max_tokens: int, name: str = "") -> Self:
        framing = tokenizer, network.config, network.generation_config, max_tokens
        return cls(*framing, network=network, name=name)

    def __reduce__(self) -> Any:
        """A cluster's worker loads it for itself."""
        assert self.frozen
        return once, (load_frozen, *self.frozen)

    @cached_property
    def device(self) -> torch.device:
        return torch.device(self.network.device)

    @property
    def dtype(self) -> Any:
        """Of the states."""
        return torch.float32 if self.int8 else self.network.dtype

    def run(self, part: Any = None, **inputs: Any) -> Any:
        """The network, or a part of it, on inputs that may still be on the CPU."""
        there = {k: x.to(self.device) if isinstance(x, Tensor) else x for k, x in inputs.items()}
        return (self.network if part is None else part)(**there)


def load(
    name: str, adapter: Path | None = None, max_tokens: int = MAX_TOKENS, int8: bool = False
) -> LanguageModel:
    """Load a model, with the LoRA adapter in the folder `adapter` if that holds one.

    The network stays in evaluation mode even while it trains: with dropout, two passes over one
    text would disagree.
    """
    if (lm := _load_base(name, adapter, max_tokens, int8)).int8:
        integers.use_integers(lm.network)
    large.checkpoint_if_large(lm.network, lm.int8)
    if adapter := if_filled(adapter):
        _attach(lm, adapter, trainable=True)
    return lm


def load_frozen(
    name: str, adapter: Path | None, max_tokens: int, int8: bool = False
) -> LanguageModel:
    """With the adapter merged into the weights, which is faster but cannot be trained."""
    lm = _load_base(name, adapter, max_tokens, int8)
    lm.frozen, adapter = (name, adapter, max_tokens, int8), if_filled(adapter)
    if lm.int8 or (lm.dtype == torch.float32 and frozen.is_linear(adapter)):
        frozen.freeze(lm.network, adapter, lm.int8)
    elif adapter:  # in bfloat16 a merge would round most of it away
        _attach(lm, adapter, trainable=False)
    return lm


def _attach(lm: LanguageModel, adapter: Path, trainable: bool) -> None:
    from peft import PeftModel

    # Left to itself, PEFT would read the file into the first GPU, wherever the model is.
    options: dict[str, Any] = {"is_trainable": trainable, "torch_device": "cpu"}
    lm.network = PeftModel.from_pretrained(lm.network, adapter, **options).eval()
    integers.fuse_adapter(lm.network)


def _load_base(name: str, adapter: Path | None, max_tokens: int, int8: bool) -> LanguageModel:
    network, tokenizer = load_parts(name, int8=int8)
    # On a slice of the hidden states, torch multiplies row by row, which takes far longer.
    head = network.get_output_embeddings()
    head.register_forward_pre_hook(lambda _, inputs: inputs[0].contiguous())
    lm = LanguageModel.of(network.eval(), tokenizer, max_tokens, name)
    lm.int8 = int8 and integers.suits(lm.config, lm.device)
    is_float = lm.device.type == "cpu" and lm.dtype == torch.float32
    if lm.int8 or (is_float and lm.config.model_type in integers.ARCHITECTURES):
        network.set_attn_implementation(attention.NAME)
        lm.is_sparse = True
    lm.known_tools = known_tools(adapter)
    return lm


def known_tools(adapter: Path | None) -> str:
    return file.read_text("utf-8") if adapter and (file := adapter / KNOWN_TOOLS).exists() else ""


def if_filled(adapter: Path | None) -> Path | None:
    return adapter if adapter and (adapter / "adapter_config.json").exists() else None


@cache
def snapshot_tokenizer(folder: str) -> Any:
    """The files of a commit on the hub never change, so a process and its forks read them once."""
    transformers.logging.set_verbosity_error()
    return AutoTokenizer.from_pretrained(folder)


def load_framing(name: str, max_tokens: int) -> Framing:
    model, where, config, tokenizer = _open(name)
    try:
        generation = transformers.GenerationConfig.from_pretrained(model, **where)
    except OSError:
        generation = transformers.GenerationConfig.from_model_config(config)
    return Framing(tokenizer, config, generation, max_tokens)


def _open(name: str) -> tuple[str, dict[str, Any], Any, Any]:
    """The name and the options that transformers takes, the config and the tokenizer."""
    transformers.logging.set_verbosity_error()
    (named, revision), folder = split_name(name), files_of(name)
    if folder:  # given a name, transformers asks the hub for an adapter, even when told not to
        transformers.logging.disable_progress_bar()
    model = str(folder or named)
    where: dict[str, Any] = {} if folder else {"revision": revision or "main"}
    config = AutoConfig.from_pretrained(model, **where)
    read: Any = (
        snapshot_tokenizer if folder and not folder_of(name) else AutoTokenizer.from_pretrained
    )
    return model, where, config, read(model, **where)


def load_parts(name: str, classifier: bool = False, int8: bool = False) -> tuple[Any, Any]:
    """The network and its tokenizer."""
    torch.set_flush_denormal(True)  # attention is full of chances so small that they stall a CPU
    # The weights come last: once they are on disk, the whole model counts as downloaded.
    (model, where, config, tokenizer), device = _open(name), machine.device()
    auto: Any = AutoModelForSeq2SeqLM if config.is_encoder_decoder else AutoModelForCausalLM
    if classifier:
        auto = transformers.AutoModelForSequenceClassification
    as_stored = int8 and integers.suits(config, device)  # then they stay in their mapped file
    dtype = "auto" if as_stored else large.weights_type(auto, config, device)
    # By default, transformers would fetch kernels from the hub: code that no fingerprint pins.
    safely = {"use_safetensors": True, "use_kernels": False}
    network = auto.from_pretrained(model, dtype=dtype, **safely, **where).to(device)
    network.name_or_path = split_name(name)[0]  # an adapter records it
    for path, layer in list(network.named_modules()):
        if isinstance(layer, NewGELUActivation):  # the same function, in one pass and not eight
            network.set_submodule(path, torch.nn.GELU("tanh"))
    return network, tokenizer
