"""A local language model, encoder-decoder or causal, and how text becomes its tokens."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSeq2SeqLM, AutoTokenizer

from tandem.lm.hub import is_cached, split_name

MAX_TOKENS = 512
_SLOT = "<<tandem-prompt>>"


@dataclass
class LanguageModel:
    network: Any
    tokenizer: Any
    max_tokens: int
    revision: str | None = None  # on the hub
    packs: bool | None = None  # whether completions may share a row; scoring finds out
    clipped: set[str] = field(default_factory=set)  # prompts that were cut to fit

    @property
    def is_causal(self) -> bool:
        return not self.network.config.is_encoder_decoder

    def encode(self, prompt: str, completions: list[str]) -> tuple[list[int], list[list[int]]]:
        """Token ids of the prompt, and of each completion with its end-of-text token.

        They are tokenised apart, so every completion follows the same prompt ids. A prompt that
        is too long loses its start; a completion is never cut.
        """
        plain = self.is_causal and not self.tokenizer.chat_template
        gap = " " if plain and not prompt[-1:].isspace() else ""
        endings = [[*self._text(gap + text), self.tokenizer.eos_token_id] for text in completions]
        before, after = self._frame()
        room = self.max_tokens - len(before) - len(after)
        if self.is_causal:
            room -= max(map(len, endings))
        if room < 1:
            raise ValueError(f"A completion is longer than the limit of {self.max_tokens} tokens.")
        body = self._text(prompt)
        if len(body) > room:
            self.clipped.add(prompt)
        return before + body[-room:] + after, endings

    def _text(self, text: str) -> list[int]:
        """Text stays text: a chat marker inside it is spelt out, not obeyed."""
        encoded = self.tokenizer(text, add_special_tokens=False, split_special_tokens=True)
        return list(encoded.input_ids)

    def _frame(self) -> tuple[list[int], list[int]]:
        """The tokens that go before and after a prompt."""
        tokenizer = self.tokenizer
        start = [] if tokenizer.bos_token_id is None else [tokenizer.bos_token_id]
        if not self.is_causal:
            return start, [tokenizer.eos_token_id]
        if not tokenizer.chat_template:
            return start or [tokenizer.eos_token_id], []
        chat = tokenizer.apply_chat_template(
            [{"role": "user", "content": _SLOT}], add_generation_prompt=True, tokenize=False
        )
        before, after = tokenizer(chat.split(_SLOT), add_special_tokens=False).input_ids
        return before, after


def load(name: str, adapter: Path | None = None) -> LanguageModel:
    """Load a model, with the LoRA adapter in the folder `adapter` if that holds one.

    The network stays in evaluation mode even while it trains: with dropout, two passes over one
    text would disagree.
    """
    transformers.logging.set_verbosity_error()
    local = is_cached(name)
    if local:
        transformers.logging.disable_progress_bar()
    model, revision = split_name(name)
    where: dict[str, Any] = {"revision": revision or "main", "local_files_only": local}
    config = AutoConfig.from_pretrained(model, **where)
    # The weights come last: once they are on disk, the whole model counts as downloaded.
    tokenizer = AutoTokenizer.from_pretrained(model, **where)
    auto = AutoModelForSeq2SeqLM if config.is_encoder_decoder else AutoModelForCausalLM
    network = auto.from_pretrained(model, dtype=torch.float32, use_safetensors=True, **where)
    if adapter is not None and (adapter / "adapter_config.json").exists():
        from peft import PeftModel

        network = PeftModel.from_pretrained(network, adapter, is_trainable=True)
    limit = min(MAX_TOKENS, getattr(config, "max_position_embeddings", MAX_TOKENS))
    return LanguageModel(network.eval(), tokenizer, limit, revision)
