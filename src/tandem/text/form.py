"""Tells that a JSON answer is wrong, where there is no right one to compare it with.

It breaks a tool's schema, or a habit of all the examples: to take a field's value from the request,
and never to leave out certain words.
"""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from jsonschema import Draft202012Validator
from referencing import Registry

from tandem.datasets.calls import calls_in
from tandem.datasets.conversation import Prompt, as_chat, request_in

ENOUGH = 20  # examples, to tell a habit from chance
Field = tuple[str, str]  # a text in an answer, after its key


class Form:
    def __init__(self, examples: Sequence[tuple[Prompt, str]]) -> None:
        parsed = [(request_in(prompt), _fields(prompt, text)) for prompt, text in examples]
        whole = [(request, fields) for request, fields in parsed if fields is not None]
        self._has_habits = len(whole) >= ENOUGH
        self._is_always_json = self._has_habits and len(whole) == len(parsed)
        self._seen = {key for _, fields in whole for key, _ in fields}
        self._free = {x[0] for request, fields in whole for x in fields if _stray(request, [x])}
        self._is_once = not any(_stray(request, self._copied(x)) for request, x in whole)
        asked = Counter(word for request, _ in whole for word in _words(request))
        spared = {word for request, x in whole for word in _unused(request, self._copied(x))}
        self._needed = {word for word in asked if asked[word] > 1 and self._has_habits} - spared
        self._obeys_tools = not any(_against_tools(*example) for example in examples)

    def fault(self, prompt: Prompt, text: str) -> str:
        """Or nothing, which does not make it right."""
        if self._obeys_tools and (why := _against_tools(prompt, text)):
            return why
        if (fields := _fields(prompt, text)) is None:
            return "It is not JSON like the examples'." * self._is_always_json
        copied = self._copied(fields)
        together = [copied] if self._is_once else [[x] for x in copied]
        if key := next(filter(None, (_stray(request_in(prompt), x) for x in together)), ""):
            return f"The value of '{key}' must be words of the request, and its own."
        lacking = self._needed & _unused(request_in(prompt), fields)
        return f"No value holds the word '{min(lacking)}'." if lacking else ""

    def copied(self, prompt: Prompt, text: str) -> list[Field]:
        """The fields of an answer whose values all examples take from the request."""
        return self._copied(_fields(prompt, text) or [])

    def _copied(self, fields: Sequence[Field]) -> list[Field]:
        """A key that no example has is held to that only if all others are."""
        if not self._has_habits:
            return []
        return [x for x in fields if not self._free or x[0] in self._seen - self._free]


def _fields(prompt: Prompt, text: str) -> list[Field] | None:
    if as_chat(prompt).tools:
        return list(_texts("", [x for _, x in calls])) if (calls := calls_in(text)) else None
    with suppress(ValueError, RecursionError):
        if isinstance(value := json.loads(text), dict | list):
            return list(_texts("", value))
    return None


def _texts(key: str, value: Any) -> Iterator[Field]:
    if isinstance(value, str):
        yield key or "[]", value
    elif isinstance(value, dict | list):
        for name, inner in value.items() if isinstance(value, dict) else ((key, x) for x in value):
            yield from _texts(name, inner)


def _stray(request: str, fields: Sequence[Field]) -> str:
    """The key of a value for which the request has no words left."""
    for key, value in sorted(fields, key=lambda field: -len(field[1])):
        request, found = re.subn(as_words(value), "\0", request, count=1)
        if not found:
            return key
    return ""


def as_words(value: str) -> str:
    """A pattern that finds it, but not inside a longer word."""
    return rf"(?<!\w){re.escape(value)}(?!\w)"


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text.lower()))


def _unused(request: str, fields: Sequence[Field]) -> set[str]:
    return _words(request) - _words(" ".join(value for _, value in fields))


def _against_tools(prompt: Prompt, text: str) -> str:
    tools = [x.get("function", x) for x in json.loads(as_chat(prompt).tools or "[]")]
    for name, arguments in calls_in(text) if tools else ():
        if (tool := next((x for x in tools if x.get("name") == name), None)) is None:
            return f"There is no tool '{name}'."
        with suppress(Exception):  # a schema that is faulty, or refers to another, says nothing
            checker = Draft202012Validator(tool.get("parameters", {}), registry=Registry())
            for error in checker.iter_errors(arguments):
                return f"{name}: {error.message}."
    return ""
