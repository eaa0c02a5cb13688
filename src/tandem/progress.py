"""Progress lines on stderr, which read as well in a log as in a terminal."""

import sys
import time


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def number(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}"


class Ticker:
    """Reports on a long loop, at most once every few seconds."""

    def __init__(self, total: int, unit: str, every: float = 5.0) -> None:
        self._total, self._unit, self._every = total, unit, every
        self._last = time.monotonic()

    def tick(self, done: int, detail: str = "") -> None:
        if time.monotonic() - self._last >= self._every:
            self._last = time.monotonic()
            say(f"    {done:,} of {self._total:,} {self._unit}" + (detail and f", {detail}"))
