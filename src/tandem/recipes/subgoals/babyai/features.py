"""What the student sees: the grid, the instruction's words, and the cells that it names."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tandem.recipes.subgoals.babyai.grid import BOX, COLOURS, DOOR, KINDS, THINGS

WORDS = (
    *("explore", "go", "pick", "open", "drop", "put", "door", "key", "ball", "box", "object"),
    *("then", "after", "and", "left", "right", "front", "behind"),
)
_PHRASE = re.compile(rf"\b(?:({'|'.join(COLOURS)}) )?(door|key|ball|box|object)\b")

# Channels of a cell: empty, wall, open, closed and locked door, key, ball, box; and two that mark
# what the instruction names first and later. Colour reaches the student only through those two.
_CHANNELS = np.zeros((len(KINDS), 3, 8), np.uint8)
for _channel, _cell in enumerate([(1, 0), (2, 0), (4, 0), (4, 1), (4, 2), (5, 0), (6, 0), (7, 0)]):
    _CHANNELS[*_cell, _channel] = 1


def features(views: NDArray[Any], instructions: Sequence[str]) -> NDArray[np.uint8]:
    """Rows of zeros and ones, from [n, 7, 7, 3] views."""
    n, encoded = len(views), np.array([_encode(text) for text in instructions])
    cells = views.reshape(n, 49, 3)
    codes = cells[..., 0] * len(COLOURS) + cells[..., 1] + encoded.shape[1] * np.arange(n)[:, None]
    parts = [
        _CHANNELS.reshape(-1, 8).take(cells[..., 0] * 3 + cells[..., 2], axis=0).reshape(n, -1),
        encoded.take(codes),
        encoded.take(codes + THINGS),
        encoded[:, 2 * THINGS :],
    ]
    return np.concatenate(parts, axis=1)


@lru_cache(maxsize=4096)
def _encode(instruction: str) -> NDArray[np.uint8]:
    """The things that the text names first and later, then the words that it holds."""
    named = np.zeros((2, len(KINDS), len(COLOURS)), np.uint8)
    for n, (colour, kind) in enumerate(_PHRASE.findall(instruction)):
        kinds = slice(DOOR + 1, BOX + 1) if kind == "object" else KINDS.index(kind)
        named[min(n, 1), kinds, COLOURS.index(colour) if colour else slice(None)] = 1
    words = re.findall(r"[a-z]+", instruction)
    return np.concatenate([named.ravel(), np.array([w in words for w in WORDS], np.uint8)])
