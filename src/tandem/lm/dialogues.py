"""Texts of several turns, in which what is asked next depends on what was written."""

from collections.abc import Callable, Generator, Sequence
from typing import Any

from tandem.lm.sampling import Request, Then, Written

Dialogue = Generator[Request, Written, Written]
# It tells each `Then` its request's text. It may write what that asks for next, or leave it.
Speaker = Callable[[Sequence[Request], Sequence[Then]], object]


class _Talk:
    def __init__(self, dialogue: Dialogue) -> None:
        self._dialogue, self.result = dialogue, Written("")
        self.asks = self.hear(None)

    def hear(self, written: Any) -> Request | None:
        try:
            self.asks = self._dialogue.send(written)
        except StopIteration as end:
            self.asks, self.result = None, end.value
        return self.asks


def converse(speak: Speaker, dialogues: Sequence[Dialogue]) -> list[Written]:
    talks = list(map(_Talk, dialogues))
    while waiting := [(x.asks, x.hear) for x in talks if x.asks]:
        speak(*zip(*waiting, strict=True))
    return [talk.result for talk in talks]
