"""How a prompt and its completions become one model's tokens. It needs no weights."""

import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from tandem.datasets.calls import as_lines, calling, calls_in
from tandem.datasets.conversation import Prompt, as_chat
from tandem.errors import BadInput
from tandem.lm.chat import chat_frame, chat_ids, takes_calls, text_ids


@dataclass
class Framing:
    tokenizer: Any
    config: Any
    generation: Any  # its generation config
    max_tokens: int
    clipped: set[Prompt] = field(default_factory=set)  # prompts that were cut to fit
    known_tools: str = ""  # schemas that it has learned, and is not shown

    def __post_init__(self) -> None:
        positions = getattr(self.config.get_text_config(), "max_position_embeddings", None)
        self.max_tokens = min(self.max_tokens, positions or self.max_tokens)

    @property
    def is_causal(self) -> bool:
        return not self.config.is_encoder_decoder

    @property
    def is_plain(self) -> bool:
        """Whether a completion goes straight on from a text, with no frame between them."""
        return self.is_causal and not self.is_chat

    @cached_property
    def is_chat(self) -> bool:
        """A base model may ship a template too. It does not stop at the marker that ends a turn."""
        if not (self.is_causal and self.tokenizer.chat_template):
            return False
        added = self.tokenizer.added_tokens_decoder
        markers = {x for x in self._after_turn if x in added and added[x].special}
        return not markers or bool(markers & self.ends)

    @cached_property
    def ends(self) -> frozenset[int]:
        """Any of these tokens ends a completion."""
        stated = self.generation.eos_token_id
        found = [self.tokenizer.eos_token_id, *(stated if isinstance(stated, list) else [stated])]
        return frozenset(token for token in found if token is not None)

    @cached_property
    def end(self) -> int:
        """The one that is trained on. A chat's turn may end otherwise than a document does."""
        after = self._after_turn if self.is_chat else []
        return int(next((x for x in after if x in self.ends), self.tokenizer.eos_token_id))

    def encode(
        self, prompt: Prompt, completions: list[str], verbatim: bool = False
    ) -> tuple[list[int], list[list[int]]]:
        """Token ids of the prompt, and of each completion with its end token.

        They are tokenised apart, so every completion follows the same prompt ids. A `verbatim`
        one brings its own first space, as in `midtext`.
        """
        endings = self._endings(prompt, completions, verbatim)
        return self.prompt_ids(prompt, max(map(len, endings))), endings

    def prompt_ids(self, prompt: Prompt, tokens: int) -> list[int]:
        """The prompt in its frame. If it does not `fit`, it loses its start."""
        if len(whole := self._whole(prompt)) + tokens * self.is_causal <= self.max_tokens:
            return whole
        before, after = self._frame
        if (room := self.max_tokens - len(before) - len(after) - tokens * self.is_causal) < 1:
            raise BadInput(
                f"{tokens} tokens of text leave no room in a context of {self.max_tokens}."
            )
        self.clipped.add(prompt)
        return before + text_ids(self.tokenizer, str(prompt))[-room:] + after

    def fits(self, prompt: Prompt, tokens: int, more: int = 0) -> bool:
        """With room for a completion of so many tokens, and for `more` in the prompt."""
        return len(self._whole(prompt)) + more + tokens * self.is_causal <= self.max_tokens

    def holds(self, prompt: Prompt, completions: Iterable[str], verbatim: bool = False) -> bool:
        """Whether these can be trained on whole."""
        longest = max(map(len, self._endings(prompt, completions, verbatim)))
        return longest <= self.max_tokens and self.fits(prompt, longest)

    def lacks(self, characters: Iterable[str]) -> list[str]:
        """Those that the model cannot write."""
        spelt = {x: self.tokenizer.decode(text_ids(self.tokenizer, f"a{x}a")) for x in characters}
        return [x for x, text in spelt.items() if f"a{x}a" not in text]

    def _endings(self, prompt: Prompt, texts: Iterable[str], verbatim: bool) -> list[list[int]]:
        goes_on = self.is_causal and not self._has_template(prompt)
        gap = " " if goes_on and not verbatim and not str(prompt)[-1:].isspace() else ""
        spaced = (text.lstrip() if verbatim and not goes_on else gap + text for text in texts)
        return [
            self.own_calls(prompt, text) or [*text_ids(self.tokenizer, text), self.end]
            for text in spaced
        ]

    @cached_property
    def has_call_format(self) -> bool:
        return self.is_chat and takes_calls(self.tokenizer.get_chat_template(tools=[]))

    def own_calls(self, prompt: Prompt, text: str) -> list[int]:
        """Tandem's lines of JSON as the model's own format has them, if it has one for JSON."""
        chat = as_chat(prompt)
        calls = calls_in(text) if chat.tools and self.has_call_format else []
        if calls and text == as_lines(calls):
            with suppress(BadInput, StopIteration):
                whole = chat._replace(messages=(*chat.messages, calling(calls)))
                asked, ids = chat_ids(self.tokenizer, chat), chat_ids(self.tokenizer, whole)
                end = next(n for n in range(len(asked), len(ids)) if ids[n] in self.ends)
                own = ids[len(asked) : end + 1]
                if ids[: len(asked)] == asked and calls_in(self.tokenizer.decode(own)) == calls:
                    return own
        return []

    def shown(self, tools: str) -> str:
        """A client may have its schemas' keys in another order."""
        known = tools and self.known_tools and json.loads(tools) == json.loads(self.known_tools)
        return "" if known else tools

    def _whole(self, prompt: Prompt) -> list[int]:
        if not isinstance(prompt, str):
            prompt = prompt._replace(tools=self.shown(prompt.tools))
        if self._has_template(prompt):
            return chat_ids(self.tokenizer, as_chat(prompt))
        before, after = self._frame
        return before + text_ids(self.tokenizer, str(prompt)) + after

    def _has_template(self, prompt: Prompt) -> bool:
        is_conversation = self.is_causal and not isinstance(prompt, str)
        return self.is_chat or (is_conversation and bool(self.tokenizer.chat_template))

    @cached_property
    def _after_turn(self) -> list[int]:
        return chat_frame(self.tokenizer, "user", "assistant")[-1]

    @cached_property
    def _frame(self) -> tuple[list[int], list[int]]:
        """The tokens that go before and after a lone text."""
        tokenizer = self.tokenizer
        start = [] if tokenizer.bos_token_id is None else [tokenizer.bos_token_id]
        if not self.is_causal:
            return start, [tokenizer.eos_token_id]
        if not self.is_chat:
            return start or [tokenizer.eos_token_id], []
        before, after = chat_frame(tokenizer, "user")
        return before, after
