"""Spreads shards of work over a Ray cluster, if the stage has one. It imports Ray only then.

Work is cut into shards before it gets here, so results do not depend on who computes which.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from tandem import runtime

Item = TypeVar("Item")
Result = TypeVar("Result")


def spread(work: Callable[[Item], Result], shards: Iterable[Item]) -> Iterator[Result]:
    """As `map`. Both arguments must pickle, and any `Path` in them must be a folder to read."""
    return runtime.current().spread(work, shards)
