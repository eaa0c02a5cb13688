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
from torch import Tensor
from torch.nn.functional import cross_entropy

from tandem import runtime
from tandem.cluster import spread
from tandem.datasets.conversation import Prompt
from tandem.learning.statistics import known_mean
from tandem.lm.batching import batches
from tandem.lm.decoding import InRows, InTree
from tandem.lm.model import LanguageModel
from tandem.lm.scoring import packs
from tandem.lm.tree import common_length

BATCH_TOKENS = 16_384
SHARED_TOKENS = 64  # if prompts share so many with their neighbours, texts are written as a tree
TREE_TEXTS = 512  # that take turns in one tree, which is a job for one of a cluster's workers
_FREE = -1  # in the place of a token that is not given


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
        parts = [order[first : first + TREE_TEXTS] for first in range(0, len(order), TREE_TEXTS)]
    else:
        order.sort(key=lambda i: len(draws[i].prompt))
        parts = batches([len(draw.prompt) + draw.tokens for draw in draws], BATCH_TOKENS, order)
    each: Any = spread if lm.frozen and not has_turns else map
    decode = partial(_decode, lm, in_tree, top_p)
    written = each(decode, [[draws[i] for i in part] for part in parts])
    found = dict(zip(chain(*parts), chain(*written), strict=True))
    return [found[i] for i in range(len(draws))]


@torch.no_grad()
def _decode(lm: LanguageModel, in_tree: bool, top_p: float, draws: list[Draw]) -> list[_Drawn]:
    limits, ends = torch.tensor([draw.tokens for draw in draws]), torch.tensor(list(lm.ends))
    most, prompts = int(limits.max()), [draw.prompt for draw in draws]
    luck = torch.tensor(np.array([np.random.default_rng(x.seed).random(most) for x in draws]))
    rows = torch.tensor([[*x.start, *[_FREE] * (most - len(x.start))] for x in draws])
    temperatures = torch.tensor([float(draw.temperature) for draw in draws])
    lengths, sums = torch.zeros_like(limits), torch.zeros(len(draws))
    decoder = InTree(lm, prompts, most) if in_tree else InRows(lm, prompts)
    live = going = picked = torch.arange(0)
    waiting = deque(range(len(draws)))

    def drawn(i: int) -> _Drawn:
        return _Drawn(rows[i, : lengths[i]].tolist(), sums[i].item())

    def go_on(place: int, i: int) -> None:
        then, known = draws[i].then, draws[i].prompt + drawn(i).ids[:-1]
        if then and (new := then(drawn(i))) and isinstance(decoder, InTree):
            runtime.current().journal.calls += 1
            decoder.resume(place, common_length(known, new.prompt[:-1]), new.prompt)
            waiting.appendleft(i)
            draws[i], rows[i], lengths[i], sums[i] = new, _FREE, 0, 0
            luck[i] = torch.tensor(np.random.default_rng(new.seed).random(most))

    while len(going) or waiting:
        logits = decoder.after(going, picked[going])
        joined = [waiting.popleft() for _ in range(len(logits) - len(going))]
        live = torch.cat([live[going], torch.tensor(joined, dtype=torch.long)])
        place = live, lengths[live]
        picked = _pick(logits, temperatures[live], luck[place].float(), top_p)
        rows[place] = picked = picked.where(rows[place] == _FREE, rows[place])
        sums[live] -= cross_entropy(logits, picked.to(logits.device), reduction="none").cpu()
        lengths[live] += 1
        each = zip((draws[i].hear for i in live.tolist()), picked.tolist(), strict=True)
        wanted = torch.tensor([not hear or hear(token) for hear, token in each])
        wanted &= ~torch.isin(picked, ends) & (lengths < limits)[live]
        for ended in (~wanted).nonzero()[:, 0].tolist():
            go_on(ended, int(live[ended]))
        going = wanted.nonzero()[:, 0]
    return list(map(drawn, range(len(draws))))


def _pick(logits: Tensor, temperatures: Tensor, luck: Tensor, top_p: float) -> Tensor:
    """[rows] of tokens from [rows, vocabulary], by inverting each row's cumulative distribution."""
    picked, hot = logits.argmax(-1).cpu(), temperatures > 0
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
