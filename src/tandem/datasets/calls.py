"""Tool calls in a model's text. Tandem keeps each as a line of JSON."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from tandem.datasets.conversation import Message, as_json

_OPENING = re.compile(r"[\[{]")
_TRIED = 200  # brackets, in one text
_SIGNS = re.compile(r"""<tool_call>|["'](arguments|parameters)["']\s*:""")


def calls_in(text: str) -> list[Any]:
    """The name and the arguments of each tool call, as JSON in whatever frame."""
    values, end = [], 0
    for bracket in list(_OPENING.finditer(text))[:_TRIED]:
        if bracket.start() >= end:
            with suppress(ValueError, RecursionError):
                value, end = json.JSONDecoder().raw_decode(text, bracket.start())
                values += value if isinstance(value, list) else [value]
    calls = []
    for value in filter(lambda x: isinstance(x, dict), values):
        if isinstance(call := value.get("function", value), dict) and "name" in call:
            arguments: Any = call.get("arguments", call.get("parameters", {}))
            with suppress(ValueError, TypeError, RecursionError):
                arguments = json.loads(arguments)  # OpenAI has them in a text
            calls.append([call["name"], arguments])
    return calls


def calls_to(tools: str, text: str) -> list[Any]:
    """Those of a model that was offered `tools`. An answer may be JSON with a `name` too."""
    named = (x for x in calls_in(text) if isinstance(x[0], str))
    return [x for x in named if x[0] in tool_names(tools) or tries_to_call(text)]


def tries_to_call(text: str) -> bool:
    return bool(_SIGNS.search(text))


def tool_names(tools: str) -> list[Any]:
    functions = (tool.get("function", tool) for tool in json.loads(tools or "[]"))
    return [function.get("name") for function in functions if isinstance(function, dict)]


def as_lines(calls: Sequence[Any]) -> str:
    return "\n".join(as_json({"name": name, "arguments": given}) for name, given in calls)


def calling(calls: Sequence[Any], turn: int = 0) -> Message:
    """Some chat templates want an id of nine letters and digits."""
    each = [
        {"id": f"call{turn:03}{n:02}", "type": "function", "function": {"name": x, "arguments": y}}
        for n, (x, y) in enumerate(calls)
    ]
    return Message("assistant", "", as_json({"tool_calls": each}))
