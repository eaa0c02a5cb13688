"""Writes completions of many prompts at once. A row leaves its batch as soon as it ends.

Tokens are drawn from the model's own distribution at the given temperature. Whatever its
generation config asks for, such as top-k or a penalty on repeats, is ignored.
"""

from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain, pairwise, starmap, zip_longest
from typing import Any, NamedTuple

import numpy as np
import torch
from more_itertools import chunked
from torch import Tensor
from torch.nn.functional import cross_entropy

from tandem import runtime
from tandem.cluster import spread
from tandem.datasets.conversation import Prompt
from tandem.learning.statistics import known_mean
from tandem.lm.batching import batches
from tandem.lm.decoding import InRows, InTree
from tandem.lm.guessing import Guesser
from tandem.lm.model import LanguageModel
from tandem.lm.scoring import packs
from tandem.lm.tree import common_length

BATCH_TOKENS = 16_384
SHARED_TOKENS = 64  # if prompts share so many with their neighbours, texts are written as a tree
TREE_TEXTS = 512  # that take turns in one tree, which is a job for one of a cluster's workers
_CHEAP_TOKENS = 40  # in one pass, which then costs little more than with one


class Request(NamedTuple):
    prompt: Prompt
    temperature: float = 0.0  # 0 is greedy
    seed: int = 0  # the row's own, so that its neighbours do not change its draws


class Written(NamedTuple):
    text: str
    clipped: bool = False  # whether it ran into the limit of tokens
    log_prob: float = 0.0  # of all its tokens at a temperature of 1; an endpoint does not tell


Then = Callable[[Written], Request | None]  # hears a text, and may ask for one that follows it


class Draw(NamedTuple):
    prompt: list[int]
    tokens: int  # at most, `start` included
    temperature: float
    seed: int
    start: tuple[int, ...] = ()  # the completion's first tokens, which are given
    hear: Callable[[int], bool] | None = None  # gets each token, and says whether to go on
    then: "Callable[[_Drawn], Draw | None] | None" = None


class _Drawn(NamedTuple):
    ids: list[int]
    log_prob: float


def sample(
    lm: LanguageModel, requests: Sequence[Request], tokens: int, thens: Sequence[Then] = ()
) -> list[Written]:
    """What a request's `Then` asks for is written from the same keys and values, if that can be."""

    def draw(request: Request, then: Then | None) -> Draw:
        def follow(drawn: _Drawn) -> Draw | None:
            asked = then(_written(lm, drawn)) if then else None
            return draw(asked, then) if asked else None

        ids = lm.prompt_ids(request.prompt, tokens)
        return Draw(ids, tokens, request.temperature, request.seed, then=follow if then else None)

    draws = list(starmap(draw, zip_longest(requests, thens)))
    return [_written(lm, drawn) for drawn in _draw(lm, draws, 1.0)]


def _written(lm: LanguageModel, drawn: _Drawn) -> Written:
    clipped = drawn.ids[-1] not in lm.ends
    text = lm.tokenizer.decode(drawn.ids if clipped else drawn.ids[:-1], skip_special_tokens=True)
    return Written(text.strip(), clipped, drawn.log_prob)


def draw_tokens(lm: LanguageModel, draws: Sequence[Draw], top_p: float = 1.0) -> list[list[int]]:
    """Each whole completion, with its end token if it reached one."""
    return [drawn.ids for drawn in _draw(lm, draws, top_p)]


def _draw(lm: LanguageModel, draws: Sequence[Draw], top_p: float) -> list[_Drawn]:
    runtime.current().journal.calls += len(draws)
    order = sorted(range(len(draws)), key=lambda i: draws[i].prompt)
    distinct = sorted({tuple(draw.prompt) for draw in draws})
    shared = known_mean(common_length(*neighbours) for neighbours in pairwise(distinct))
    has_turns = any(draw.then for draw in draws)
    suits_tree = lm.is_sparse or has_turns or shared >= SHARED_TOKENS
    if in_tree := lm.is_causal and suits_tree and packs(lm):
        parts = list(chunked(order, TREE_TEXTS))
    else:
        order.sort(key=lambda i: len(draws[i].prompt))
        parts = batches([len(draw.prompt) + draw.tokens for draw in draws], BATCH_TOKENS, order)
    each: Any = spread if lm.frozen and not has_turns else map
    decode = partial(_decode, lm, in_tree, top_p)
    written = each(decode, [[draws[i] for i in part] for part in parts])
    found = dict(zip(chain(*parts), chain(*written), strict=True))
    return [found[i] for i in range(len(draws))]


class _Text:
    """One that is being written, for the draw at `index`."""

    def __init__(self, index: int, draw: Draw, guesser: Guesser) -> None:
        self.index, self.draw, self._guesser = index, draw, guesser
        self.luck = np.random.default_rng(draw.seed).random(draw.tokens)
        self.tokens, self.count, self._log_prob, self._streak = list(draw.prompt), 0, 0.0, 0
        guesser.learn(draw.prompt)

    @property
    def drawn(self) -> _Drawn:
        return _Drawn(self.tokens[len(self.draw.prompt) :], self._log_prob)

    def to_read(self, spare: int) -> list[int]:
        """Its last token and some guesses: the more, the longer they have been right."""
        most = min(spare, 2 * self._streak, self.draw.tokens - self.count - 1)
        return [self.tokens[-1], *self._guesser.after(self.tokens, most)]

    def add(self, token: int, log_prob: float) -> bool:
        """Whether it has room for more, and more is wanted."""
        self.tokens.append(token)
        self.count, self._log_prob = self.count + 1, self._log_prob + log_prob
        self._streak = (self._streak + 1) * self._guesser.hear(self.tokens)
        return (not self.draw.hear or self.draw.hear(token)) and self.count < self.draw.tokens


@torch.inference_mode()
def _decode(lm: LanguageModel, in_tree: bool, top_p: float, draws: list[Draw]) -> list[_Drawn]:
    prompts, guesser = [draw.prompt for draw in draws], Guesser()
    decoder = InTree(lm, prompts, max(x.tokens for x in draws)) if in_tree else InRows(lm, prompts)
    texts = [_Text(i, draw, guesser) for i, draw in enumerate(draws)]
    waiting, live = deque(texts), dict[int, _Text]()  # by their places among the last logits

    def go_on(text: _Text, place: int) -> None:
        if text.draw.then and (new := text.draw.then(text.drawn)) and isinstance(decoder, InTree):
            runtime.current().journal.calls += 1
            decoder.resume(place, common_length(text.tokens[:-1], new.prompt[:-1]), new.prompt)
            texts[text.index] = _Text(text.index, new, guesser)
            waiting.appendleft(texts[text.index])

    while live or waiting:
        spare = _CHEAP_TOKENS // max(1, len(live)) - 1 if in_tree else 0
        read = [text.to_read(spare) for text in live.values()]
        logits = decoder.after(list(live), read)
        begun = [waiting.popleft() for _ in range(len(logits) - sum(map(len, read)))]
        guessed = [
            *zip(live.values(), (x[1:] for x in read), strict=True),
            *((x, []) for x in begun),
        ]
        places = [(text, text.count + n) for text, own in guessed for n in range(len(own) + 1)]
        picked, live, first = _next_tokens(logits, places, top_p), {}, 0
        for text, guesses in guessed:
            for place, guess in enumerate([*guesses, None], first):
                token, log_prob = picked[place]
                if not text.add(token, log_prob) or token in lm.ends:
                    go_on(text, place)
                    break
                if token != guess:
                    live[place] = text
                    break
            first += len(guesses) + 1
    return [text.drawn for text in texts]


def _next_tokens(
    logits: Tensor, places: Sequence[tuple[_Text, int]], top_p: float
) -> list[tuple[int, float]]:
    """With their log-probabilities, at a place of a completion for each row."""
    temperatures = torch.tensor([float(text.draw.temperature) for text, _ in places])
    luck = torch.tensor([text.luck[n] for text, n in places]).float()
    picked = _pick(logits, temperatures, luck, top_p).tolist()
    tokens = [(x.draw.start[n:] or [own])[0] for (x, n), own in zip(places, picked, strict=True)]
    losses = cross_entropy(logits, torch.tensor(tokens, device=logits.device), reduction="none")
    return list(zip(tokens, (-losses).tolist(), strict=True))


def _pick(logits: Tensor, temperatures: Tensor, luck: Tensor, top_p: float) -> Tensor:
    """[rows] of tokens from [rows, vocabulary], by inverting each row's cumulative distribution."""
    picked, hot = torch.empty(len(logits), dtype=torch.long), temperatures > 0
    picked[~hot] = logits[~hot].argmax(-1).cpu()
    if hot.any():
        heat, luck = (x[hot, None].to(logits.device) for x in (temperatures, luck))
        chances = (logits[hot] / heat).softmax(-1)
        sums = (chances if top_p == 1 else _nucleus(chances, top_p)).cumsum(-1)
        places = torch.searchsorted(sums, luck * sums[:, -1:]).cpu()
        picked[hot] = places[:, 0].clamp(max=logits.shape[1] - 1)
    return picked


def _nucleus(chances: Tensor, top_p: float) -> Tensor:
    """Zero but for the fewest tokens whose chances add up to `top_p`."""
    if chances.is_cpu:  # where torch's sort is far slower than numpy's
        ranked = -torch.from_numpy(np.sort(-chances.numpy()))
    else:
        ranked = chances.sort(descending=True).values
    last = (ranked.cumsum(-1) < top_p).sum(-1, keepdim=True).clamp(max=ranked.shape[1] - 1)
    return chances * (chances >= ranked.gather(-1, last))
