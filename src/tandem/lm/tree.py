"""Texts that begin alike, as one row of tokens in which what they share stands once."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tandem.lm.batching import BATCH_TOKENS
from tandem.lm.model import LanguageModel

_ROOT = -1


class Tokens(NamedTuple):
    prompt: list[int]
    completion: list[int]

    @property
    def size(self) -> int:
        return len(self.prompt) + len(self.completion)


class Tree:
    """A node is an input token. An encoder-decoder's tree is the decoder's, and has one prompt."""

    def __init__(self, lm: LanguageModel, rows: Sequence[Tokens]) -> None:
        self._lm, self.prompt = lm, rows[0].prompt
        self.tokens: list[int] = []
        self.depths: list[int] = []
        self._children: dict[tuple[int, int], int] = {}  # by the parent and the child's token
        # For each row, each token of its completion after the node that predicts it.
        self.paths: list[list[tuple[int, int]]] = []
        for row in rows:
            self.add(row)

    @property
    def size(self) -> int:
        return len(self.tokens) + (0 if self._lm.is_causal else len(self.prompt))

    def takes(self, row: Tokens) -> bool:
        if self._lm.is_causal:
            shared = self._held([*row.prompt, *row.completion[:-1]])
        else:
            shared = len(row.prompt) * (row.prompt == self.prompt)
        fits = self.size + row.size - shared <= min(self._lm.max_tokens, shared + BATCH_TOKENS)
        is_inside = self._lm.is_causal and shared >= row.size - 1
        return is_inside or (fits and is_worth_sharing(self._lm, shared, len(row.prompt)))

    def _held(self, tokens: Sequence[int]) -> int:
        """How many of the first ones."""
        node = _ROOT
        for count, token in enumerate(tokens):
            if (node := self._children.get((node, token), _ROOT)) == _ROOT:
                return count
        return len(tokens)

    def add(self, row: Tokens) -> None:
        given = row.prompt if self._lm.is_causal else [self._lm.config.decoder_start_token_id]
        nodes = [_ROOT]
        for depth, token in enumerate([*given, *row.completion[:-1]]):
            if (nodes[-1], token) not in self._children:
                self._children[nodes[-1], token] = len(self.tokens)
                self.tokens.append(token)
                self.depths.append(depth)
            nodes.append(self._children[nodes[-1], token])
        self.paths.append(list(zip(nodes[len(given) :], row.completion, strict=False)))

    def visible(self, width: int) -> np.ndarray:
        """[queries, keys]: each node sees the path to it, and padding sees itself."""
        seen = np.eye(width, dtype=bool)
        for (parent, _), child in self._children.items():
            if parent != _ROOT:
                seen[child] |= seen[parent]
        return seen


def is_worth_sharing(lm: LanguageModel, shared: int, length: int) -> bool:
    """Of a prompt's tokens. Plain attention costs the square of a row's size."""
    return shared * (5 if lm.is_sparse else 2) >= length


def additive(visible: Tensor, dtype: torch.dtype) -> Tensor:
    """From [rows, queries, keys] to the mask that a model takes."""
    return torch.zeros(visible.shape, dtype=dtype).masked_fill_(~visible, torch.finfo(dtype).min)[
        :, None
    ]


def shared_start(prompts: Sequence[list[int]]) -> int:
    """The tokens that all begin with."""
    return common_length(min(prompts), max(prompts)) if prompts else 0


def common_length(one: Sequence[int], other: Sequence[int]) -> int:
    """Of their beginnings."""
    differing = (i for i, (x, y) in enumerate(zip(one, other, strict=False)) if x != y)
    return next(differing, min(len(one), len(other)))


def grow(lm: LanguageModel, rows: Iterable[Tokens]) -> list[Tree]:
    """The rows stay in their order. Neighbours that begin alike share a tree."""
    trees: list[Tree] = []
    for row in rows:
        if trees and trees[-1].takes(row):
            trees[-1].add(row)
        else:
            trees.append(Tree(lm, [row]))
    return trees
