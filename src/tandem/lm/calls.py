"""Counts the calls to language models in this process.

A call is one text that is written, or one prompt whose answers are scored. A gradient step is
none, and nor is an answer that was stored.
"""

import threading

_lock, _count = threading.Lock(), 0


def add(count: int) -> None:
    global _count
    with _lock:
        _count += count


def so_far() -> int:
    return _count
