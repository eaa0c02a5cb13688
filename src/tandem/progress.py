"""Progress lines on stderr, which read as well in a log as in a terminal."""

import json
import os
import sys
import time
from pathlib import Path

CURVE_FILE = "TANDEM_CURVE_FILE"


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def number(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}"


def plot(curve: list[dict[str, float]], row: dict[str, float]) -> None:
    """Add a row to a learning curve, and tell the night that watches this stage."""
    curve.append(row)
    if name := os.environ.get(CURVE_FILE):
        with Path(name).open("a") as file:
            file.write(json.dumps(row, default=float) + "\n")


class Ticker:
    """Reports on a long loop, at most once every few seconds."""

    def __init__(self, total: int, unit: str, every: float = 5.0) -> None:
        self._total, self._unit, self._every = total, unit, every
        self._last = time.monotonic()

    def tick(self, done: int, detail: str = "") -> None:
        if time.monotonic() - self._last >= self._every:
            self._last = time.monotonic()
            say(f"    {done:,} of {self._total:,} {self._unit}" + (detail and f", {detail}"))
