"""Two ways to run a model a token at a time.

`after` takes the places among its last logits from which texts go on, each with the tokens to read.
It gives logits after each of those, and then after the prompts of the next texts that begin.
"""

from collections import deque
from collections.abc import Sequence
from functools import partial
from itertools import chain
from typing import Any, cast

import torch
from torch import Tensor
from torch.nn import functional
from transformers import Cache, DynamicLayer

from tandem.lm.attention import Sight
from tandem.lm.batching import pad
from tandem.lm.model import LanguageModel
from tandem.lm.scoring import widest_row
from tandem.lm.tree import additive, common_length, shared_start
from tandem.machine import return_free_memory

# Of keys and values besides the common start, if all texts ran to the limit. A GPU takes double.
TREE_BYTES = 1 << 30
_CHUNK = 128  # tokens of prompts, after which no more join in one pass. More leave a CPU's cache.
_CPU_TEXTS = 32  # keep a core busy. Four times as many do better, if attention is sparse.


class InRows:
    """Each text has a row of the batch, and leaves it when it ends."""

    def __init__(self, lm: LanguageModel, prompts: Sequence[Sequence[int]]) -> None:
        self._lm, self._cache = lm, None
        # A prompt that several texts share is run once, and then has a row for each.
        distinct = {x: i for i, x in enumerate(dict.fromkeys(map(tuple, prompts)))}
        self._places = torch.tensor([distinct[tuple(prompt)] for prompt in prompts])
        ids, mask = pad(distinct, "left" if lm.is_causal else "right")
        self._inputs = {"ids": ids, "mask": mask}
        if not lm.is_causal:
            encoded = lm.run(lm.network.get_encoder(), input_ids=ids, attention_mask=mask)
            start = torch.full((len(distinct), 1), lm.config.decoder_start_token_id)
            self._inputs |= {"ids": start, "encoded": encoded.last_hidden_state}

    def after(self, going: list[int], read: list[list[int]]) -> Tensor:
        cache: Any = self._cache
        if cache is None:
            return self._forward()[self._places.to(self._lm.device)]
        if not torch.equal(kept := self._places[going], torch.arange(len(self._inputs["ids"]))):
            cache.reorder_cache(kept.to(self._lm.device))
            self._inputs = {name: value[kept] for name, value in self._inputs.items()}
        self._places, self._inputs["ids"] = torch.arange(len(going)), torch.tensor(read)
        if self._lm.is_causal:
            self._inputs["mask"] = functional.pad(self._inputs["mask"], (0, 1), value=1)
        return self._forward()

    def _forward(self) -> Tensor:
        lm, ids, mask = self._lm, self._inputs["ids"], self._inputs["mask"]
        inputs = {"attention_mask": mask, "cache": self._cache, "use_cache": True}
        if lm.is_causal:  # positions count from a row's first real token, not from its padding
            positions = (mask.cumsum(1) - 1).clamp(min=0)[:, -ids.shape[1] :]
            output = lm.run(input_ids=ids, position_ids=positions, logits_to_keep=1, **inputs)
        else:
            encoded = (self._inputs["encoded"],)
            output = lm.run(encoder_outputs=encoded, decoder_input_ids=ids, **inputs)
        self._cache = output.cache
        return torch.as_tensor(output.logits[:, -1].float())


class InTree:
    """All texts grow in one row, as the scorer has them, so what they begin with is kept once.

    Texts join in their order as others end. Neighbours should begin alike.
    """

    def __init__(self, lm: LanguageModel, prompts: Sequence[list[int]], tokens: int) -> None:
        self._lm, self._waiting, self._tokens = lm, deque(prompts), tokens
        at_once = _CPU_TEXTS * (4 if lm.is_sparse else 1)
        is_cpu = lm.device.type == "cpu"
        self._texts, self._chunk = (at_once, _CHUNK) if is_cpu else (len(prompts), 4 * _CHUNK)
        self._limit = shared_start(prompts) + capacity(lm)
        if not lm.is_sparse:
            self._limit = min(self._limit, widest_row(lm))
        room = min(self._limit, sum(len(prompt) + tokens for prompt in prompts))
        return_free_memory()  # or this cache would come on top of the last one
        self._cache = Cache(layer_class_to_replicate=cast(Any, partial(_Roomy, room)))
        self._seen = torch.zeros((0, 0), dtype=torch.bool)  # [live texts, places in the row]
        self._last: list[int] = []  # the prompt that joined last
        self._path = torch.arange(0)  # and its places
        self._resumed = deque[tuple[Tensor, list[int]]]()  # each with the places that it keeps

    def resume(self, place: int, known: int, prompt: list[int]) -> None:
        """A text that has just ended is the next to begin, with so many of its tokens in place."""
        own = self._seen[place]
        self._resumed.appendleft((own & (own.cumsum(0) <= known), prompt))

    def after(self, going: list[int], read: list[list[int]]) -> Tensor:
        self._seen = self._seen[going]
        resumed = self._readmit()
        joining = self._admit(sum(map(len, resumed)))
        tokens = list(chain(*read, *resumed, *(own for _, own in joining)))
        self._forget(len(tokens))
        owners = torch.tensor([i for i, own in enumerate(read) for _ in own], dtype=torch.long)
        count, width = len(owners), self._seen.shape[1]
        seen = torch.zeros(len(tokens), width + len(tokens), dtype=torch.bool)
        seen[:count, :width], wanted = self._seen[owners], list(range(count))
        seen[:count, width : width + count] = (owners[:, None] == owners).tril()

        def add(before: Tensor, size: int) -> Tensor:
            end = (first := wanted[-1] + 1 if wanted else 0) + size
            seen[first:end, before] = True
            seen[first:end, width + first : width + end] = torch.ones(size, size).tril()
            wanted.append(end - 1)
            return torch.cat([before, torch.arange(first, end) + width])

        for kept, own in zip(self._seen[len(going) :], resumed, strict=True):
            add(kept.nonzero()[:, 0], len(own))
        for shared, own in joining:
            self._path = add(self._path[:shared], len(own))
        self._seen, lm = seen[wanted], self._lm
        output = lm.run(
            input_ids=torch.tensor([tokens]),
            position_ids=seen.sum(1)[None] - 1,
            attention_mask=seen[None, None] if lm.is_sparse else additive(seen[None], lm.dtype),
            cache=self._cache,
            use_cache=True,
            logits_to_keep=torch.tensor(wanted),
            **({"sight": Sight(seen)} if self._lm.is_sparse else {}),
        )
        return torch.as_tensor(output.logits[0].float())

    def _readmit(self) -> list[list[int]]:
        """The new tokens of each resumed text. Those with no room lose their places, and wait.

        That costs their whole past, so where the row can grow, no room is set aside for them.
        """
        found, spare = list[list[int]](), 0 if self._lm.is_sparse else self._tokens
        while self._resumed:
            kept, prompt = self._resumed[0]
            used = int((self._in_use() | kept).sum()) + sum(map(len, found))
            own = prompt[int(kept.sum()) :]
            if used + len(own) + (len(self._seen) + 1) * spare > self._limit:
                break
            self._seen = torch.cat([self._seen, self._resumed.popleft()[0][None]])
            found.append(own)
        while self._resumed:
            self._waiting.appendleft(self._resumed.pop()[1])
        return found

    def _admit(self, added: int) -> list[tuple[int, list[int]]]:
        """For each prompt that joins: how many tokens it shares with the last, and its others."""
        live, joining = len(self._seen), list[tuple[int, list[int]]]()
        used = int(self._in_use().sum())
        while self._waiting and live < self._texts and added < self._chunk:
            shared = common_length(self._last, (prompt := self._waiting[0])[:-1])
            added += len(prompt) - shared
            if not live:
                self._path, used = self._path[:shared], shared
            elif used + added + (live + 1) * self._tokens > self._limit:
                break
            joining.append((shared, prompt[shared:]))
            self._last, live = self._waiting.popleft(), live + 1
        return joining

    def _in_use(self) -> Tensor:
        return self._seen.any(0).index_fill(0, self._path, True)

    def _forget(self, coming: int) -> None:
        """Close the gaps that ended texts have left, once that is worth the copying."""
        width, kept = self._seen.shape[1], self._in_use().nonzero()[:, 0]
        if len(kept) < 0.75 * width or len(kept) < width > self._limit - coming:
            self._seen, self._path = self._seen[:, kept], torch.searchsorted(kept, self._path)
            for layer in self._cache.layers:
                cast(_Roomy, layer).keep(kept.to(self._lm.device))


def capacity(lm: LanguageModel) -> int:
    """The tokens whose keys and values fit into `TREE_BYTES`."""
    config = lm.config.get_text_config(decoder=True)
    heads = config.num_attention_heads
    width = config.hidden_size // heads * (getattr(config, "num_key_value_heads", None) or heads)
    room = TREE_BYTES * (1 if lm.device.type == "cpu" else 2)
    return int(room // (2 * config.num_hidden_layers * width * lm.dtype.itemsize))


class _Roomy(DynamicLayer):
    """A layer's keys and values with room to grow. Otherwise each step would copy them all."""

    keys: Tensor
    values: Tensor

    def __init__(self, tokens: int) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._tokens, self._room = tokens, list[Tensor]()

    def update(self, key_states: Tensor, value_states: Tensor, *_: Any, **__: Any) -> Any:
        if not self._room:
            self.lazy_initialization(key_states, value_states)
            given = key_states, value_states
            self._room = [x.new_empty(1, x.shape[1], self._tokens, x.shape[3]) for x in given]
            self.keys = key_states[:, :, :0]
        start = self.keys.shape[2]
        if (lacking := start + key_states.shape[2] - self._room[0].shape[2]) > 0:
            self._room = [functional.pad(x, (0, 0, 0, lacking + 4 * _CHUNK)) for x in self._room]
        return self._write(start, key_states, value_states)

    def keep(self, places: Tensor) -> None:
        self._write(0, self.keys[:, :, places], self.values[:, :, places])

    def _write(self, start: int, *given: Tensor) -> tuple[Tensor, Tensor]:
        end = start + given[0].shape[2]
        for room, states in zip(self._room, given, strict=True):
            room[:, :, start:end] = states
        self.keys, self.values = (room[:, :, :end] for room in self._room)
        return self.keys, self.values
