"""What a piece of work runs with: its workspace's folder, its device, and who takes its shards.

A runtime lasts for a `with` block in one thread, so nothing of one workspace reaches another.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar
from weakref import WeakValueDictionary

Result = TypeVar("Result")


@dataclass
class Journal:
    """What a stage asked of language models."""

    # Texts written, and prompts whose answers were scored. A stored answer is none.
    calls: int = 0
    replies: dict[str, str] | None = None  # the endpoints', by their keys, if they are recorded
    results: dict[str, str] | None = None  # the tools', likewise
    allowance: Any = None  # the night's `Allowance`, if it has one


@dataclass(frozen=True)
class Runtime:
    root: Path = Path()  # the paths in the parameters are relative to it
    device: str = "auto"
    spread: Callable[[Any, Iterable[Any]], Iterator[Any]] = map
    journal: Journal = field(default_factory=Journal)
    kept: dict[str, Any] = field(default_factory=dict)  # by `once`
    loaded: WeakValueDictionary[str, Any] = field(default_factory=WeakValueDictionary)  # models
    # On a cluster's worker: its copies of folders outside the workspace, and a function that
    # gives another worker's answer for a key, or else works it out.
    copies: dict[str, Path] = field(default_factory=dict)
    share: Callable[[str, Callable[[], bytes]], bytes] | None = None


_CURRENT: ContextVar[Runtime | None] = ContextVar("runtime", default=None)


def current() -> Runtime:
    return _CURRENT.get() or Runtime()


@contextmanager
def using(runtime: Runtime) -> Iterator[Runtime]:
    token = _CURRENT.set(runtime)
    try:
        yield runtime
    finally:
        _CURRENT.reset(token)


def locate(name: str) -> Path:
    """The file or folder that a parameter names, if it names one."""
    runtime = current()
    return runtime.copies.get(name) or runtime.root / name


def once(make: Callable[..., Result], *arguments: Any) -> Result:
    """Made when it is first asked for, and kept as long as the runtime."""
    kept, key = current().kept, repr((make, arguments))
    if key not in kept:
        kept[key] = make(*arguments)
    made: Result = kept[key]
    return made
