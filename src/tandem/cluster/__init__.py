"""Spreads shards of work over a Ray cluster, if the stage has one. It imports Ray only then.

Work is cut into shards before it gets here, so results do not depend on who computes which.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from tandem.cluster.pool import Pool

Item = TypeVar("Item")
Result = TypeVar("Result")
_pools: list["Pool"] = []
_made: dict[str, Any] = {}


def spread(work: Callable[[Item], Result], shards: Iterable[Item]) -> Iterator[Result]:
    """As `map`. Both arguments must pickle, and any `Path` in them must be a folder to read."""
    return _pools[-1].map(work, shards) if _pools else map(work, shards)


def pieces(items: Sequence[Item], size: int) -> list[list[Item]]:
    return [list(items[first : first + size]) for first in range(0, len(items), size)]


def once(make: Callable[..., Result], *arguments: Any) -> Result:
    """For `__reduce__`: a worker builds a model for its first shard, and keeps it for the rest."""
    if (key := repr((make, arguments))) not in _made:
        _made[key] = make(*arguments)
    made: Result = _made[key]
    return made


@contextmanager
def using(pool: "Pool") -> Iterator[None]:
    _pools.append(pool)
    try:
        with closing(pool):
            yield
    finally:
        _pools.pop()
