"""Attention for many texts in one row, at the cost of what each token sees.

The keys that many tokens see, such as a system prompt's, are one dense product. The rest are a
sparse one. With a mask alone, each text would pay for all the others.
"""

import warnings
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, scaled_dot_product_attention
from transformers import AttentionInterface, AttentionMaskInterface

NAME = "tandem"
_POPULAR = 0.2  # of the tokens. A sparse product costs about five times as much for each entry.


class Sight:
    """For one pass through all layers. `seen` is [queries, keys].

    Each of the `turns` is many queries of one text, which repay gathering the keys of its past.
    """

    def __init__(self, seen: Tensor, turns: Sequence[slice] = ()) -> None:
        self._turns, seen = [], seen.clone() if turns else seen
        for rows in turns:
            keys = seen[rows].any(0).nonzero()[:, 0]
            self._turns.append((rows, keys, seen[rows, keys]))
            seen[rows] = torch.arange(seen.shape[1]) == 0  # next to no work for the sparse product
        is_popular = seen.sum(0, dtype=torch.int32) > _POPULAR * len(seen)
        self._seen, self._popular, rest = seen, is_popular.nonzero()[:, 0], seen & ~is_popular
        self._mask = torch.where(seen[:, self._popular], 0.0, -torch.inf)
        self._queries, self._keys = rest.nonzero().T
        self._counts = torch.bincount(self._queries, minlength=len(seen))
        self._width = len(self._popular) + int(self._counts.max())
        self._found: tuple[Tensor, Tensor] | None = None  # by the first layer, for all

    def attend(self, query: Tensor, key: Tensor, value: Tensor, scaling: float) -> Tensor:
        """All are [1, heads, tokens, size], and so is the result."""
        plain = partial(scaled_dot_product_attention, scale=scaling, enable_gqa=True)
        given = query, key, value
        whole = self._sparse(*given, scaling) if len(self._keys) else plain(*given, self._seen)
        for rows, keys, seen in self._turns:
            own = key.index_select(2, keys), value.index_select(2, keys)
            whole[:, :, rows] = plain(query[:, :, rows], *own, seen)
        return whole

    def _sparse(self, query: Tensor, key: Tensor, value: Tensor, scaling: float) -> Tensor:
        (_, heads, count, size), groups, dense = query.shape, key.shape[1], len(self._popular)
        room = key.stride(1) // size  # a cache keeps spare places after each head's tokens
        pattern, places = self._found = self._found or self._pattern(heads, groups, room)
        keys, values = (x.as_strided((pattern.shape[1], size), (size, 1)) for x in (key, value))
        asking = (query * scaling).reshape(-1, size)

        scores = torch.full((heads, count, self._width), -torch.inf)
        shared = asking.view(groups, -1, size) @ key[0].index_select(1, self._popular).mT
        torch.add(shared.view(heads, count, dense), self._mask, out=scores[..., :dense])
        scores.put_(places, torch.sparse.sampled_addmm(pattern, asking, keys.T).values())
        chances = scores.softmax(-1)

        starts, weights = pattern.crow_indices()[:-1], chances.take(places)
        own = embedding_bag(
            pattern.col_indices(), values, starts, mode="sum", per_sample_weights=weights
        )
        shared = chances.view(groups, -1, self._width)[..., :dense]
        whole = own.view(groups, -1, size).baddbmm_(shared, value[0].index_select(1, self._popular))
        return whole.view(query.shape)

    def _pattern(self, heads: int, groups: int, room: int) -> tuple[Tensor, Tensor]:
        """Which keys each head's queries see, and where among the scores each such pair goes."""
        each, (count, width) = torch.arange(heads)[:, None], self._seen.shape
        columns = (self._keys + each // (heads // groups) * room).flatten()
        ends = torch.cat([torch.zeros(1, dtype=torch.long), self._counts.repeat(heads).cumsum(0)])
        ranks = torch.arange(len(self._keys)) - ends[self._queries] + len(self._popular)
        places = (each * count + self._queries) * self._width + ranks
        shape, zeros = (heads * count, (groups - 1) * room + width), torch.zeros(len(columns))
        pattern = torch.sparse_csr_tensor(ends, columns, zeros, shape, check_invariants=False)
        return pattern, places.flatten()


def _attend(layer: Any, *given: Any, sight: Sight | None = None, **options: Any) -> Any:
    if sight is None:
        return AttentionInterface()["sdpa"](layer, *given, **options)
    query, key, value, _ = given
    return sight.attend(query, key, value, options["scaling"]).transpose(1, 2), None


AttentionInterface.register(NAME, _attend)
AttentionMaskInterface.register(NAME, AttentionMaskInterface()["sdpa"])
warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
