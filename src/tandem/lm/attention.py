"""Attention for many texts in one row, at the cost of what each token sees.

A run of keys that several tokens see, such as a system prompt's, is a dense product. The rest are
one sparse product, and the parts are merged (arXiv 2402.05099). With a mask alone, each text would
pay for all the others.
"""

import math
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag
from transformers import AttentionInterface, AttentionMaskInterface

NAME = "tandem"
DENSE = 1024  # pairs of a query and a key, from which a run repays a product of its own
_ROWS = 128  # of one product, whose scores then stay in the processor's cache
_Part = tuple[Tensor, Tensor, Tensor]  # the weighted values, the top score and the weights' sum


class _Block(NamedTuple):
    rows: Tensor
    keys: slice
    mask: Tensor | None  # to add


class Sight:
    """For one pass through all layers. `seen` is [queries, keys].

    The last keys are the queries' own, and none sees a later one.
    """

    def __init__(self, seen: Tensor) -> None:
        self._blocks, rest = list(_blocks(seen)), seen.clone()
        for block in self._blocks:
            rest[:, block.keys] = False
        queries, self._keys = rest.nonzero().T
        self._rows, self._counts = queries.unique_consecutive(return_counts=True)
        self._all_rows = torch.cat([*(block.rows for block in self._blocks), self._rows])
        self._found: tuple[Tensor, Tensor] | None = None  # by the first layer, for all

    def attend(self, query: Tensor, key: Tensor, value: Tensor, scaling: float) -> Tensor:
        """All are [1, heads, tokens, size], and so is the result."""
        given, rows = (query[0] * (scaling / math.log(2)), key[0], value[0]), self._all_rows
        parts = [_dense(block, *given) for block in self._blocks]
        parts += [self._sparse(*given)] if len(self._rows) else []
        sums, tops, totals = (torch.cat(x, 1) for x in zip(*parts, strict=True))
        top = torch.full(query.shape[1:3], -torch.inf)
        shares = (tops - top.scatter_reduce_(1, rows.expand_as(tops), tops, "amax")[:, rows]).exp2()
        shares /= torch.zeros_like(top).index_add_(1, rows, shares * totals)[:, rows]
        return torch.zeros(query.shape).index_add_(2, rows, sums.mul_(shares[..., None])[None])

    def _sparse(self, query: Tensor, key: Tensor, value: Tensor) -> _Part:
        (heads, _, size), width = query.shape, int(self._counts.max())
        room = key.stride(0) // size  # a cache keeps spare places after each head's tokens
        pattern, places = self._found = self._found or self._pattern(heads, key, room, width)
        keys, values = (x.as_strided((pattern.shape[1], size), (size, 1)) for x in (key, value))
        asking = query.index_select(1, self._rows).view(-1, size)
        scores = torch.full((heads, len(self._rows), width), -torch.inf)
        scores.put_(places, torch.sparse.sampled_addmm(pattern, asking, keys.T).values())
        tops, totals = _into_weights(scores)
        starts, weights = pattern.crow_indices()[:-1], scores.take(places)
        sums = embedding_bag(
            pattern.col_indices(), values, starts, mode="sum", per_sample_weights=weights
        )
        return sums.view(heads, -1, size), tops, totals

    def _pattern(self, heads: int, key: Tensor, room: int, width: int) -> tuple[Tensor, Tensor]:
        """Which keys each head's queries see, and where among the scores each such pair goes."""
        each, count, (groups, tokens, _) = torch.arange(heads)[:, None], len(self._rows), key.shape
        columns = (self._keys + each // (heads // groups) * room).flatten()
        ends = torch.cat([torch.zeros(1, dtype=torch.long), self._counts.repeat(heads).cumsum(0)])
        queries = torch.repeat_interleave(self._counts)
        places = (each * count + queries) * width + torch.arange(len(queries)) - ends[queries]
        shape, zeros = (heads * count, (groups - 1) * room + tokens), torch.zeros(len(columns))
        pattern = torch.sparse_csr_tensor(ends, columns, zeros, shape, check_invariants=False)
        return pattern, places.flatten()


def _blocks(seen: Tensor) -> Iterator[_Block]:
    """Along a run of keys, a query stops seeing them only after its own."""
    (count, width), changes = seen.shape, seen[:, :-1] ^ seen[:, 1:]
    changes.diagonal(width - count).copy_(seen.diagonal(width - count + 1))
    inner = changes.view(torch.uint8).amax(0).nonzero()[:, 0] + 1
    edges = torch.cat([torch.tensor([0]), inner, torch.tensor([width])])
    runs = edges.unfold(0, 2, 1)[edges.diff() * count >= DENSE]
    sharing = seen[:, runs[:, 0]].sum(0)
    for first, end in runs[(sharing > 1) & (sharing * runs.diff()[:, 0] >= DENSE)].tolist():
        for rows in seen[:, first].nonzero()[:, 0].split(_ROWS):
            own = seen[rows, (keys := slice(first, min(end, width - count + int(rows[-1]) + 1)))]
            yield _Block(rows, keys, None if own.all() else torch.where(own, 0.0, -torch.inf))


def _dense(block: _Block, query: Tensor, key: Tensor, value: Tensor) -> _Part:
    (heads, _, size), groups, count = query.shape, len(key), len(block.rows)
    asking = query.index_select(1, block.rows).view(groups, -1, size)
    scores = (asking @ key[:, block.keys].mT).view(heads, count, -1)
    tops, totals = _into_weights(scores if block.mask is None else scores.add_(block.mask))
    sums = scores.view(groups, -1, scores.shape[2]) @ value[:, block.keys]
    return sums.view(heads, count, size), tops, totals


def _into_weights(scores: Tensor) -> tuple[Tensor, Tensor]:
    """A softmax in place, less its division. In base 2 it takes half of the time."""
    tops = scores.amax(-1)
    return tops, scores.sub_(tops[..., None]).exp2_().sum(-1)


def in_strips(query: Tensor, key: Tensor, value: Tensor, mask: Tensor) -> Tensor:
    """With gradients. Each strip of scaled queries meets only the keys that one of them sees."""
    found = []
    for asking, own in zip(query.split(_ROWS, 2), mask.split(_ROWS, 2), strict=True):
        seen = (own.amax((0, 1, 2)) == 0).nonzero()[:, 0]
        grouped = asking.reshape(*key.shape[:2], -1, key.shape[3])
        scores = (grouped @ key.index_select(2, seen).mT).view(*asking.shape[:3], -1)
        weights = (scores + own.index_select(3, seen)).softmax(-1).view(*grouped.shape[:3], -1)
        found.append((weights @ value.index_select(2, seen)).view(asking.shape))
    return torch.cat(found, 2)


def _attend(layer: Any, *given: Any, sight: Sight | None = None, **options: Any) -> Any:
    query, key, value, mask = given
    if sight:
        return sight.attend(query, key, value, options["scaling"]).transpose(1, 2), None
    if mask is not None and mask.is_floating_point():  # a tree's
        return in_strips(query * options["scaling"], key, value, mask).transpose(1, 2), None
    return AttentionInterface()["sdpa"](layer, *given, **options)


AttentionInterface.register(NAME, _attend)
AttentionMaskInterface.register(NAME, AttentionMaskInterface()["sdpa"])
warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
