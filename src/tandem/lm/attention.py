"""Attention for many texts in one row, at the cost of what each token sees.

A run of keys that several tokens see, such as a system prompt's, is a dense product. The rest are
one sparse product, and the parts are merged (arXiv 2402.05099). With a mask alone, each text would
pay for all the others.
"""

import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, scaled_dot_product_attention
from transformers import AttentionInterface, AttentionMaskInterface

NAME = "tandem"
DENSE = 1024  # pairs of a query and a key, from which a run repays a product of its own
FEW = 12_000  # such pairs in a whole pass, up to which one product with a mask is quicker
_ROWS = 128  # of one product, whose scores then stay in the processor's cache
# [queries, heads, size] of the values' weighted mean, and [queries, heads] of the weights' log-sum
_Part = tuple[Tensor, Tensor]


class _Block(NamedTuple):
    rows: Tensor
    keys: slice
    mask: Tensor | None  # to add

    def attend(self, query: Tensor, key: Tensor, value: Tensor, scaling: float) -> Any:
        asking = query.index_select(0, self.rows).transpose(0, 1)
        given = asking, key[:, self.keys], value[:, self.keys]
        # The kernel of `scaled_dot_product_attention`, which does not pass on the log-sums.
        means, totals = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(
            *(x[None] for x in given), attn_mask=self.mask, scale=scaling
        )
        return means[0].transpose(0, 1), totals[0].T


class Sight:
    """For one pass through all layers. `seen` is [queries, keys].

    The last keys are the queries' own, and none sees a later one.
    """

    def __init__(self, seen: Tensor) -> None:
        self._mask = torch.where(seen, 0.0, -torch.inf) if seen.numel() <= FEW else None
        if self._mask is not None:
            return
        self._blocks, rest = list(_blocks(seen)), seen.clone()
        for block in self._blocks:
            rest[:, block.keys] = False
        queries, self._keys = rest.nonzero().T
        self._rows, self._counts = queries.unique_consecutive(return_counts=True)
        self._all_rows = torch.cat([*(block.rows for block in self._blocks), self._rows])
        self._found: tuple[Tensor, Tensor] | None = None  # by the first layer, for all

    def attend(self, query: Tensor, key: Tensor, value: Tensor, scaling: float) -> Tensor:
        """All are [1, heads, tokens, size], and so is the result."""
        if self._mask is not None:
            return scaled_dot_product_attention(
                query, key, value, self._mask, scale=scaling, enable_gqa=True
            )
        given, rows = (query[0].transpose(0, 1), key[0], value[0], scaling), self._all_rows
        parts = [block.attend(*given) for block in self._blocks]
        parts += [self._sparse(*given)] if len(self._rows) else []
        means, totals = (torch.cat(x) for x in zip(*parts, strict=True))
        top = torch.full(given[0].shape[:2], -torch.inf)
        top.scatter_reduce_(0, rows[:, None].expand_as(totals), totals, "amax")
        shares = (totals - top[rows]).exp_()
        shares /= torch.zeros_like(top).index_add_(0, rows, shares)[rows]
        found = torch.zeros(given[0].shape).index_add_(0, rows, means.mul_(shares[..., None]))
        return found.transpose(0, 1)[None]

    def _sparse(self, query: Tensor, key: Tensor, value: Tensor, scaling: float) -> _Part:
        (_, heads, size), width = query.shape, int(self._counts.max())
        room = key.stride(0) // size  # a cache keeps spare places after each head's tokens
        pattern, places = self._found = self._found or self._pattern(heads, key, room, width)
        keys, values = (x.as_strided((pattern.shape[1], size), (size, 1)) for x in (key, value))
        asking = query.transpose(0, 1).index_select(1, self._rows).view(-1, size)
        scores = torch.full((heads, len(self._rows), width), -torch.inf)
        scores.put_(
            places, torch.sparse.sampled_addmm(pattern, asking, keys.T, alpha=scaling).values()
        )
        weights, starts = scores.softmax(-1), pattern.crow_indices()[:-1]
        means = embedding_bag(
            pattern.col_indices(),
            values,
            starts,
            mode="sum",
            per_sample_weights=weights.take(places),
        )
        totals = scores.amax(-1) - weights.amax(-1).log_()
        return means.view(heads, -1, size).transpose(0, 1), totals.T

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
        for rows in seen[:, first].nonzero()[:, 0].split(2 * _ROWS):
            own = seen[rows, (keys := slice(first, min(end, width - count + int(rows[-1]) + 1)))]
            yield _Block(rows, keys, None if own.all() else torch.where(own, 0.0, -torch.inf))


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
