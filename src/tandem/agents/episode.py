"""A model's turns with its tools' results, which can stand wherever an answer's text does."""

import json
from collections.abc import Iterator, Sequence
from itertools import takewhile
from operator import eq
from typing import NamedTuple

from tandem.datasets.calls import calling, calls_in
from tandem.datasets.conversation import Message, Prompt, as_chat, as_json, prompt_from, reword

# What can go wrong in a turn.
MALFORMED, UNKNOWN, RAISED, HUNG, CRASHED, CUT, HUGE = FAULTS = (
    *("malformed", "unknown_tool", "exception", "timeout", "crash", "cut_off", "huge_result"),
)
_MARK = "\x1e"  # which is white space, so no model's stripped text begins with it
_CASE = "case"  # the role of a message that no model reads


class Move(NamedTuple):
    said: str
    results: tuple[str, ...] = ()  # one for each call; with none, it is the last turn
    faults: tuple[str, ...] = ()

    @property
    def is_sound(self) -> bool:
        return set(self.faults) <= {HUGE}

    @property
    def failed(self) -> bool:
        """Whether it made calls, and none of them worked."""
        return 0 < len(self.results) == sum(fault != HUGE for fault in self.faults)

    def messages(self, number: int) -> list[Message]:
        if not (self.results and (calls := calls_in(self.said))) or MALFORMED in self.faults:
            return [Message("assistant", self.said), *(Message("user", x) for x in self.results)]
        asked = calling(calls, number)
        about = (
            as_json({"tool_call_id": x["id"], "name": x["function"]["name"]})
            for x in asked.as_dict()["tool_calls"]
        )
        return [asked, *(Message("tool", *x) for x in zip(self.results, about, strict=False))]


class Play(NamedTuple):
    moves: tuple[Move, ...] = ()
    opening: str = ""  # the environment's, which ends the user's message
    reward: float | None = None  # the environment's
    start: int = 0  # the moves before it were another's, and are not learned

    @classmethod
    def of(cls, text: str) -> "Play":
        """A plain answer is one move."""
        if not text.startswith(_MARK):
            return cls((Move(text),))
        moves, *rest = json.loads(text[1:])
        return cls(tuple(Move(x, tuple(y), tuple(z)) for x, y, z in moves), *rest)

    @property
    def text(self) -> str:
        return self.answer if self == Play.of(self.answer) else _MARK + json.dumps(self)

    @property
    def answer(self) -> str:
        return self.moves[-1].said if self.moves and not self.moves[-1].results else ""

    def __str__(self) -> str:
        """For a person."""
        lines = [[x.said, *(f"> {result}" for result in x.results)] for x in self.moves]
        opening = [f"> {self.opening.strip()}"] * bool(self.opening)
        return "\n".join([*opening, *(line for each in lines for line in each)])

    def first(self, count: int) -> "Play":
        """For another model to go on from."""
        return Play(self.moves[:count], self.opening, None, count)

    def straight(self) -> "Play":
        """To learn whole, without the failed calls that a later one made up for."""
        worked = [n for n, move in enumerate(self.moves) if move.results and not move.failed]
        last = max(worked, default=0)
        kept = (move for n, move in enumerate(self.moves) if n >= last or not move.failed)
        return self._replace(moves=tuple(kept), start=0)

    def messages(self, count: int | None = None) -> list[Message]:
        return [x for n, move in enumerate(self.moves[:count]) for x in move.messages(n)]

    def context(self, prompt: Prompt, count: int | None = None) -> Prompt:
        """What a model reads after so many moves."""
        opened = untagged(prompt)
        opened = reword(opened, lambda x: x + self.opening) if self.opening else opened
        chat, later = as_chat(opened), self.messages(count)
        return chat._replace(messages=(*chat.messages, *later)) if later else opened

    def turns(self, prompt: Prompt) -> Iterator[tuple[Prompt, Move]]:
        """Those to learn from. The last comes first, as one pass over it holds all others."""
        for number in reversed(range(self.start, len(self.moves))):
            yield self.context(prompt, number), self.moves[number]


def fork(prompt: Prompt, better: str, worse: str) -> tuple[Prompt, str, str] | None:
    """Where two episodes part, and what each said there."""
    one, other = Play.of(better), Play.of(worse)
    for number, (x, y) in enumerate(zip(one.moves, other.moves, strict=False)):
        if x.said != y.said and one.first(number) == other.first(number):
            return one.context(prompt, number), x.said, y.said
    return None


def recovery(right: str, other: str) -> str:
    """The right episode, from just after the calls that failed where the other left it."""
    way, tried = Play.of(right), Play.of(other).moves
    shared = sum(takewhile(bool, map(eq, way.moves, tried)))
    failed = tuple(takewhile(lambda move: move.failed, tried[shared:]))
    moves = (*way.moves[:shared], *failed, *way.moves[shared:])
    return way._replace(moves=moves, start=shared + len(failed)).text if failed else ""


def split_off(prompt: Prompt) -> tuple[Prompt, tuple[Move, ...]]:
    """A conversation up to its last request, and the moves that follow."""
    messages, tools = as_chat(prompt)
    end = max((n + 1 for n, x in enumerate(messages) if x.role == "user"), default=len(messages))
    return prompt_from(messages[:end], tools), _moves(messages[end:])


def _moves(messages: Sequence[Message]) -> tuple[Move, ...]:
    moves: list[Move] = []
    for message in messages:
        if message.role == "assistant":
            moves.append(Move(message._replace(content="").text or message.content))
        elif moves:
            moves[-1] = moves[-1]._replace(results=(*moves[-1].results, message.content))
    return tuple(moves)


def tagged(prompt: Prompt, tag: str) -> Prompt:
    """Tells apart an environment's cases, which may all have the same words."""
    chat = as_chat(prompt)
    return chat._replace(messages=(*chat.messages, Message(_CASE, tag)))


def untagged(prompt: Prompt) -> Prompt:
    if isinstance(prompt, str) or prompt.messages[-1].role != _CASE:
        return prompt
    return prompt_from(prompt.messages[:-1], prompt.tools)
