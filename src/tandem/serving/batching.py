"""One thread runs the model, on all the requests that have come while it was busy."""

import threading
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, Full, Queue
from typing import NamedTuple

from more_itertools import map_reduce

from tandem.errors import explain
from tandem.lm.model import LanguageModel
from tandem.lm.sampling import Draw, draw_tokens
from tandem.progress import say
from tandem.serving.protocol import Refusal

MAX_BATCH, MAX_WAITING = 32, 256
_GATHER_SECONDS = 0.01  # for the clients that were answered together to ask again


class Order(NamedTuple):
    lm: LanguageModel  # the champion when it was placed
    draw: Draw
    top_p: float
    fail: Callable[[], object]


class Batcher:
    def __init__(self) -> None:
        self._waiting: Queue[Order | None] = Queue(MAX_WAITING)
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._thread.start()

    def place(self, order: Order) -> None:
        try:
            self._waiting.put_nowait(order)
        except Full:
            message = f"{MAX_WAITING} requests are waiting already. Try again shortly."
            raise Refusal(429, message, "rate_limit_exceeded") from None

    def close(self) -> None:
        self._waiting.put(None)
        self._thread.join()

    def _work(self) -> None:
        while all(orders := self._gather()):
            for batch in map_reduce(filter(None, orders), lambda x: (id(x.lm), x.top_p)).values():
                _answer(batch)

    def _gather(self) -> list[Order | None]:
        orders = [self._waiting.get()]
        with suppress(Empty):
            while len(orders) < MAX_BATCH:
                orders.append(self._waiting.get(timeout=_GATHER_SECONDS))
        return orders


def _answer(batch: list[Order]) -> None:
    try:
        draw_tokens(batch[0].lm, [order.draw for order in batch], batch[0].top_p)
    except Exception as error:  # such as a lack of memory. The next batch may do better.
        say(f"Warning: {len(batch)} requests failed: {explain(error)}")
        for order in batch:
            order.fail()
