"""Models on this machine that are not being trained. Their answers are stored.

Each question is computed alone, so its answer does not depend on what else was asked. That makes
the store a pure saving: with it or without it, results have the same bytes.
"""

import hashlib
from collections.abc import Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from more_itertools import chunked
from numpy.typing import NDArray

from tandem import machine, runtime
from tandem.cluster import spread
from tandem.datasets.conversation import Chat, Message
from tandem.errors import BadInput
from tandem.fingerprint import fingerprint
from tandem.lm.chat import chat_ids
from tandem.lm.hub import MAX_TOKENS, model_identity, read_config
from tandem.params import suggest
from tandem.runtime import once
from tandem.store import SCORES, Store

if TYPE_CHECKING:
    from tandem.lm.model import LanguageModel

_BATCH = 32


class LocalModel:
    """A language model, which is loaded when it is first needed."""

    def __init__(
        self,
        name: str,
        adapter: Path | None,
        cache: Path,
        max_tokens: int = MAX_TOKENS,
        bfloat16: bool = False,
    ) -> None:
        self._name, self._adapter, self._max_tokens = name, adapter, max_tokens
        self._bfloat16, self._given = bfloat16, (name, adapter, cache, max_tokens, bfloat16)
        files = sorted(adapter.glob("adapter_*")) if adapter else []
        hashes = [hashlib.sha256(file.read_bytes()).hexdigest() for file in files]
        self._store = store_for(cache, name, hashes, max_tokens, bfloat16)

    def __reduce__(self) -> Any:
        return once, (LocalModel, *self._given)

    @property
    def is_causal(self) -> bool:
        return self._lm.is_causal

    def score(
        self, prompt: str, completions: tuple[str, ...], ends: bool = True
    ) -> NDArray[np.float32]:
        """The log-probability of each completion, as the whole reply or else as its start."""

        @torch.no_grad()
        def compute() -> bytes:
            from tandem.lm.scoring import Question, log_probs

            return log_probs(self._lm, [Question(prompt, completions, ends)])[0].numpy().tobytes()

        return np.frombuffer(self._store.remember((prompt, completions, ends), compute), np.float32)

    def write(self, prompt: str, tokens: int) -> str:
        """The greedy reply, of at most so many tokens."""

        def compute() -> bytes:
            from tandem.lm.sampling import Request, sample

            return sample(self._lm, [Request(prompt)], tokens)[0].text.encode()

        return self._store.remember((prompt, tokens), compute).decode()

    def fits(self, prompt: str, tokens: int) -> bool:
        """Whether the whole prompt is read, with room for a reply of so many tokens."""
        return self._lm.fits(prompt, tokens)

    @cached_property
    def _lm(self) -> "LanguageModel":
        from tandem.lm.model import load, load_frozen
        from tandem.lm.precision import use_bfloat16

        loaded, key = runtime.current().loaded, self._store.key("model")  # equal models share
        lm: LanguageModel | None = loaded.get(key)
        if lm is None:
            loader = load if self._bfloat16 else load_frozen
            lm = loader(self._name, self._adapter, self._max_tokens)
            if self._bfloat16:
                use_bfloat16(lm)
            loaded[key] = lm
        return lm


class Classifier:
    """A reward model, which has one output, or a classifier with a label for good answers."""

    def __init__(
        self, name: str, label: str | None, cache: Path, max_tokens: int, key: str = "good_label"
    ) -> None:
        """`key` is the parameter that holds the label."""
        self._name, self._max_tokens = name, max_tokens
        self._given = (name, label, cache, max_tokens, key)
        names = read_config(name, "models").get("id2label", {"0": "LABEL_0", "1": "LABEL_1"})
        labels = [names[str(index)] for index in range(len(names))]
        if label is None and len(labels) > 2:
            raise BadInput(f"Set {key} for the classifier '{name}'. {suggest('', labels)}")
        if len(labels) > 1 and label not in (None, *labels):
            raise BadInput(f"{key}: '{name}' has no '{label}'. {suggest(label or '', labels)}")
        self._good = labels.index(label) if label in labels else len(labels) - 1
        self.has_labels = len(labels) > 1
        self._store = store_for(cache, name, self._good)

    def __reduce__(self) -> Any:
        return once, (Classifier, *self._given)

    def reward(self, prompt: str, answer: str) -> float:
        """The one output, or the log-odds of the good label."""

        @torch.no_grad()
        def compute() -> bytes:
            return repr(self._values(self._encode(prompt, answer))[0]).encode()

        return float(self._store.remember((prompt, answer), compute))

    def rate(self, texts: Sequence[str]) -> list[float]:
        """As `reward`, for lone texts. They are read in batches, so nothing is stored."""
        return [x for values in spread(self._rate, chunked(texts, _BATCH)) for x in values]

    def fits(self, prompt: str, answer: str) -> bool:
        return len(self._encode(prompt, answer)["input_ids"][0]) <= self._limit

    @torch.no_grad()
    def _rate(self, texts: list[str]) -> list[float]:
        network, tokenizer = self._loaded
        padding = network.config.pad_token_id is not None
        options = dict(padding=padding, truncation=True, max_length=self._limit)
        encode = partial(tokenizer, split_special_tokens=True, return_tensors="pt", **options)
        batches = [texts] if padding else chunked(texts, 1)
        return [value for batch in batches for value in self._values(encode(batch))]

    def _values(self, inputs: Any) -> list[float]:
        network = self._loaded[0]
        logits = network(**{k: x.to(network.device) for k, x in inputs.items()}).logits
        logits = logits.float().cpu()
        others = logits[:, torch.arange(logits.shape[1]) != self._good]
        values = logits[:, self._good] - (others.logsumexp(1) if self.has_labels else 0)
        return list(values.tolist())

    @property
    def _limit(self) -> int:
        network, tokenizer = self._loaded
        positions = getattr(network.config, "max_position_embeddings", self._max_tokens)
        return int(min(self._max_tokens, tokenizer.model_max_length, positions))

    def _encode(self, prompt: str, answer: str) -> Any:
        tokenizer = self._loaded[1]
        if not tokenizer.chat_template:
            return tokenizer([prompt], [answer], split_special_tokens=True, return_tensors="pt")
        ids = chat_ids(tokenizer, Chat((Message("user", prompt), Message("assistant", answer))))
        return {"input_ids": torch.tensor([ids])}

    @cached_property
    def _loaded(self) -> tuple[Any, Any]:
        from tandem.lm.model import load_parts

        return load_parts(self._name, classifier=True)


def store_for(cache: Path, name: str, *settings: object) -> Store:
    identity = (model_identity(name), settings, fingerprint(__name__), machine.identity())
    return Store(cache / SCORES, identity)
