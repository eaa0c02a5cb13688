"""Writes a model or an adapter in llama.cpp's format, with that project's own package `gguf`."""

import json
from functools import cache
from pathlib import Path
from typing import Any

import gguf
from torch import Tensor
from transformers.models.qwen2.tokenization_qwen2 import PRETOKENIZE_REGEX

from tandem.errors import BadInput
from tandem.lm.frozen import read_factors
from tandem.lm.model import LanguageModel

_ARCHITECTURES = {
    "llama": gguf.MODEL_ARCH.LLAMA,
    "qwen2": gguf.MODEL_ARCH.QWEN2,
    "qwen3": gguf.MODEL_ARCH.QWEN3,
}
# llama.cpp's names for the ways to split a text into words, by the steps of a tokenizer.
_SPLITTERS = {
    ("ByteLevel",): "gpt-2",
    ("Digits", "ByteLevel"): "smollm",
    (PRETOKENIZE_REGEX, "ByteLevel"): "qwen2",
}
_names = cache(gguf.get_tensor_name_map)


def write_gguf(lm: LanguageModel, path: Path) -> None:
    """Its matrices have 16 bits."""
    config = lm.config
    if config.model_type not in _ARCHITECTURES or not lm.is_chat:
        raise _refusal(f"it is no chat model of the kinds {', '.join(_ARCHITECTURES)}")
    if config.rope_parameters["rope_type"] != "default" or getattr(config, "sliding_window", None):
        raise _refusal("it scales its positions, or attends in a window")
    file, width = _begin(config, path), _head_width(config)
    file.add_name("champion")
    file.add_file_type(gguf.LlamaFileType.MOSTLY_F16)
    file.add_context_length(lm.max_tokens)
    file.add_block_count(config.num_hidden_layers)
    file.add_embedding_length(config.hidden_size)
    file.add_feed_forward_length(config.intermediate_size)
    file.add_head_count(config.num_attention_heads)
    file.add_head_count_kv(config.num_key_value_heads)
    file.add_key_length(width)
    file.add_value_length(width)
    file.add_rope_dimension_count(width)
    file.add_rope_freq_base(config.rope_parameters["rope_theta"])
    file.add_layer_norm_rms_eps(config.rms_norm_eps)
    file.add_sampling_temp(0.0)
    _add_tokenizer(file, lm)
    for name, weights in lm.network.named_parameters():  # a tied head is left out, as it should be
        own, turned = _as_theirs(config, name, weights.detach())
        file.add_tensor(own, (turned.half() if turned.dim() > 1 else turned).numpy())
    _finish(file)


def write_adapter(config: Any, adapter: Path, path: Path) -> None:
    if config.model_type not in _ARCHITECTURES:
        raise BadInput(f"Only adapters of {', '.join(_ARCHITECTURES)} can be written as GGUF.")
    file = _begin(config, path)
    file.add_type(gguf.GGUFType.ADAPTER)
    file.add_string(gguf.Keys.Adapter.TYPE, "lora")
    file.add_float32(gguf.Keys.Adapter.LORA_ALPHA, 0)  # no scale, since the factors hold it
    for layer, (up, down) in read_factors(adapter, "cpu").items():
        own, turned = _as_theirs(config, f"{layer}.weight", up)
        file.add_tensor(f"{own}.lora_a", down.numpy())
        file.add_tensor(f"{own}.lora_b", turned.numpy())
    _finish(file)


def _head_width(config: Any) -> int:
    own = getattr(config, "head_dim", None)
    return int(own or config.hidden_size // config.num_attention_heads)


def _as_theirs(config: Any, name: str, weights: Tensor) -> tuple[str, Tensor]:
    if config.model_type == "llama" and name.split(".")[-2] in ("q_proj", "k_proj"):
        # There, positions turn neighbouring channels. Here they turn a head's two halves.
        halves = weights.unflatten(0, (-1, 2, _head_width(config) // 2))
        weights = halves.transpose(1, 2).flatten(0, 2)
    names = _names(_ARCHITECTURES[config.model_type], config.num_hidden_layers)
    return str(names.get_name(name, try_suffixes=(".weight", ".bias"))), weights


def _begin(config: Any, path: Path) -> gguf.GGUFWriter:
    return gguf.GGUFWriter(path, gguf.MODEL_ARCH_NAMES[_ARCHITECTURES[config.model_type]])


def _finish(file: gguf.GGUFWriter) -> None:
    file.write_header_to_file()
    file.write_kv_data_to_file()
    file.write_tensors_to_file()
    file.close()


def _add_tokenizer(file: gguf.GGUFWriter, lm: LanguageModel) -> None:
    tokenizer, kinds = lm.tokenizer, gguf.TokenType
    whole: Any = json.loads(tokenizer.backend_tokenizer.to_str())
    steps = (whole["pre_tokenizer"] or {}).get("pretokenizers", [whole["pre_tokenizer"] or {}])
    splitter = _SPLITTERS.get(
        tuple(x.get("pattern", {}).get("Regex", x.get("type")) for x in steps)
    )
    if whole["model"]["type"] != "BPE" or not splitter:
        raise _refusal("its tokenizer is of another kind than SmolLM2's and Qwen's")
    texts = {number: text for text, number in tokenizer.get_vocab().items()}
    types = dict.fromkeys(texts, kinds.NORMAL) | {
        number: kinds.CONTROL if added.special else kinds.USER_DEFINED
        for number, added in tokenizer.added_tokens_decoder.items()
    }
    numbers = range(lm.config.vocab_size)
    file.add_tokenizer_model("gpt2")
    file.add_tokenizer_pre(splitter)
    file.add_token_list([texts.get(number, f"[PAD{number}]") for number in numbers])
    file.add_token_types([types.get(number, kinds.UNUSED) for number in numbers])
    file.add_token_merges([" ".join(pair) for pair in whole["model"]["merges"]])
    file.add_eos_token_id(lm.end)
    file.add_bos_token_id(lm.end if tokenizer.bos_token_id is None else tokenizer.bos_token_id)
    file.add_add_bos_token(False)  # a template writes its own
    file.add_chat_template(tokenizer.chat_template)


def _refusal(why: str) -> BadInput:
    return BadInput(
        f"--gguf cannot write this student: {why}. Export it with --merged, and give that folder "
        "to llama.cpp's convert_hf_to_gguf.py."
    )
