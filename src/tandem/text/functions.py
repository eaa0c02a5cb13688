"""Calls a user's reward function with what its arguments ask for, or refuses it."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from inspect import Parameter, signature
from typing import Any, NamedTuple

from tandem.datasets.conversation import Message, Prompt, as_chat, request_in
from tandem.datasets.sources import plain
from tandem.errors import BadInput, explain
from tandem.text.checkers import CHECKERS

_FORMS = (
    "Write reward(prompt, answer, row), or as for TRL, reward(prompts, completions, **columns)."
)
_PROMPTS = ("prompt", "question", "query", "instruction")
# Beside one of these, `answer` is the dataset's, as in most other libraries.
_OUTPUTS = ("completion", "response", "output", "prediction", "generation", "solution_str")
_REFERENCES = ("answer", "reference", "target", "expected", "gold", "ground_truth", "label")
_CHATS = ("prompt", "messages")
_REWARD, _TEXT = ("reward", "score"), ("text", "feedback")  # keys of what it returns
_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


class Attempt(NamedTuple):
    prompt: Prompt
    text: str
    row: Mapping[str, Any]  # the prompt's columns
    episode: Sequence[Message] | None = None  # the calls, their results and the text


class Outcome(NamedTuple):
    reward: float | None  # None where the function cannot tell
    text: str = ""  # what was wrong
    metrics: Mapping[str, float] = {}  # which are only reported


class Function:
    """It gives a number, a number and a text, None, or a dictionary with a `reward` and more."""

    def __init__(self, function: Callable[..., Any], key: str) -> None:
        """`key` is the parameter that names it."""
        self._function, self._key = function, key
        try:
            every = list(signature(function).parameters.values())
        except ValueError:
            raise BadInput(f"{key}: the function's arguments are unknown. {_FORMS}") from None
        self._named = {x.name: x for x in every if x.kind not in _VARIADIC}
        self._kinds = {x.kind for x in every}
        self._is_batched = "completions" in self._named
        self._roles = {} if self._is_batched else self._bind()

    def __call__(self, attempts: Sequence[Attempt]) -> list[Outcome]:
        if not self._is_batched:
            return [self._outcome(self._one(attempt), attempt) for attempt in attempts]
        logged: dict[str, Any] = {}
        found = self._batch(attempts, logged) if attempts else []
        return [self._outcome(x, y, logged) for x, y in zip(found, attempts, strict=True)]

    @property
    def takes_columns(self) -> bool:
        return self._is_batched or not set(self._roles.values()) <= {"prompt", "text"}

    def require_rows(self, attempts: Sequence[Attempt]) -> None:
        """Refuse an argument that no column fills, and a row that a built-in reward cannot use."""
        if self._function in CHECKERS.values():
            self(attempts)
        columns = {plain(name) for attempt in attempts for name in attempt.row}
        if self._is_batched:
            given = {"prompts", "completions", "log_metric", "log_extra"}
        else:
            given = {name for name, role in self._roles.items() if role != "column"}
        for name, argument in self._named.items():
            is_open = name not in given and argument.default is Parameter.empty
            if is_open and plain(name) not in columns:
                raise BadInput(f"{self._key}: no column fills the argument '{name}'. {_FORMS}")

    def _bind(self) -> dict[str, str]:
        """What each argument gets: the prompt, the text, the row or its column of that name."""
        names = list(self._named)
        text = next((x for x in (*_OUTPUTS, "answer") if x in names), None)
        roles = {x: "prompt" for x in names if x in _PROMPTS and x not in names[2:]}
        roles |= {x: "prompt" for x in names if x == "prompt"} | {"row": "row"}
        free = [x for x in names[:2] if x not in (*roles, *_REFERENCES, text)]
        if text is None and names[1:2] == free[-1:] != []:
            text = free.pop()
        if names[:1] == free and names[1:2] == [text]:
            roles[names[0]] = "prompt"
        if text is None and (names or Parameter.VAR_POSITIONAL not in self._kinds):
            raise BadInput(f"{self._key}: none of its arguments is clearly the answer. {_FORMS}")
        roles[text or ""] = "text"
        is_ours = names[1:2] == [text] and roles.get(names[0]) == "prompt"
        return {
            name: roles.get(name, "column")
            for name, x in self._named.items()
            if name in roles
            or x.default is Parameter.empty
            or (name in _REFERENCES and not is_ours)
        }

    def _one(self, attempt: Attempt) -> Any:
        given = {plain(name): cell for name, cell in attempt.row.items()}
        own = {"prompt": request_in(attempt.prompt), "text": attempt.text, "row": attempt.row}
        values = {
            name: own[role] if role in own else given[plain(name)]
            for name, role in self._roles.items()
            if role in own or plain(name) in given
        }
        first = [own["prompt"], attempt.text] if not self._named else []
        return self._call(first, values, attempt)

    def _batch(self, attempts: Sequence[Attempt], logged: dict[str, Any]) -> list[Any]:
        """TRL gives messages where the dataset's prompts are messages, and where it runs tools."""
        columns = dict.fromkeys(name for attempt in attempts for name in attempt.row)
        values: dict[str, Any] = {
            name: [x.row.get(name) for x in attempts] for name in columns if name != "prompt"
        }
        chats = [any(isinstance(x.row.get(key), list) for key in _CHATS) for x in attempts]
        values["prompts"] = [
            [m.as_dict() for m in as_chat(x.prompt).messages] if chat else request_in(x.prompt)
            for x, chat in zip(attempts, chats, strict=True)
        ]
        values["completions"] = [
            [m.as_dict() for m in x.episode or [Message("assistant", x.text)]]
            if chat or x.episode is not None
            else x.text
            for x, chat in zip(attempts, chats, strict=True)
        ]
        values |= {"log_metric": logged.__setitem__, "log_extra": lambda column, cells: None}
        spelt = {plain(name): name for name in self._named}
        values = {spelt.get(plain(name), name): each for name, each in values.items()}
        if Parameter.VAR_KEYWORD not in self._kinds:
            values = {name: each for name, each in values.items() if name in self._named}
        found = self._call([], values, attempts[0])
        if not hasattr(found, "__len__") or len(found) != len(attempts):
            raise self._failed("it must give a list with a reward for each completion", attempts[0])
        return list(found)

    def _call(self, first: list[Any], values: dict[str, Any], attempt: Attempt) -> Any:
        for name, argument in self._named.items():
            if argument.kind == Parameter.POSITIONAL_ONLY and name in values:
                first.append(values.pop(name))
        try:
            return self._function(*first, **values)
        except (Exception, SystemExit) as error:
            raise self._failed(explain(error), attempt) from None

    def _outcome(self, found: Any, attempt: Attempt, logged: Mapping[str, Any] = {}) -> Outcome:
        reward, text, more = found, None, dict(logged)
        if isinstance(found, tuple | list) and len(found) == 2:
            reward, text = found
        elif isinstance(found, Mapping):
            more |= found
            reward = more.pop(next((x for x in _REWARD if x in found), ""), math.nan)
            text = more.pop(next((x for x in _TEXT if x in found), ""), None)
        number = _finite(reward)
        if (number is None and reward is not None) or not isinstance(text, str | None):
            raise self._failed(f"it returned {str(found)[:100]}", attempt)
        named = {re.sub(r"\W+", "_", str(name)): _finite(x) for name, x in more.items()}
        return Outcome(number, text or "", {name: x for name, x in named.items() if x is not None})

    def _failed(self, problem: str, attempt: Attempt) -> BadInput:
        return BadInput(
            f"{self._key} must give a finite number or None, and failed ({problem}) for the prompt "
            f"{request_in(attempt.prompt)[:300]!r} and the answer {attempt.text[:300]!r}."
        )


def _finite(value: Any) -> float | None:
    with suppress(TypeError, ValueError):
        return float(value) if math.isfinite(float(value)) else None
    return None
