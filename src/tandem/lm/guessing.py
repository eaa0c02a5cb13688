"""Guesses how a text goes on from the texts at hand, so that one pass can check several tokens.

Answers copy much from examples, from a draft in their prompt and from each other. A guess counts
only where the model draws the same token, so it changes only time and rounding (arXiv 2304.04487).
"""

from collections.abc import Sequence

_SPANS = (4, 2)  # of the last tokens, by which the next is looked up


class Guesser:
    def __init__(self) -> None:
        self._next: dict[tuple[int, ...], int] = {}

    def learn(self, tokens: Sequence[int]) -> None:
        for span in _SPANS:
            before = zip(*(tokens[first:] for first in range(span)), strict=False)
            self._next.update(zip(before, tokens[span:], strict=False))

    def hear(self, tokens: Sequence[int]) -> bool:
        """Learns the last one, and says whether it would have guessed that."""
        last = tokens[-max(_SPANS) - 1 :]
        is_right = self.after(last[:-1], 1) == [last[-1]]
        self.learn(last)
        return is_right

    def after(self, tokens: Sequence[int], most: int) -> list[int]:
        known = (self._next.get(tuple(tokens[-span:])) for span in _SPANS)
        if most < 1 or (found := next((x for x in known if x is not None), None)) is None:
            return []
        return [found, *self.after([*tokens[-max(_SPANS) :], found], most - 1)]
