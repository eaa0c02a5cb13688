"""Which episodes a stage plays. Training, the gate and the score use separate ranges of seeds."""

from collections.abc import Iterator
from typing import Literal

import numpy as np

Purpose = Literal["training", "gate", "score"]
_RANGE = 2**29
_STARTS: dict[Purpose, int] = {"training": 0, "gate": _RANGE, "score": 2 * _RANGE}


def episode_seeds(purpose: Purpose, seed: int, count: int) -> list[int]:
    draws = np.random.default_rng(seed).choice(_RANGE, count, replace=False)
    return [_STARTS[purpose] + draw for draw in draws.tolist()]


def shards(total: int, size: int) -> Iterator[tuple[int, int]]:
    """The number and size of each piece, when work is cut into pieces of a fixed size."""
    for number, start in enumerate(range(0, total, size)):
        yield number, min(size, total - start)
