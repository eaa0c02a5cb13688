"""The built-in rewards that compare an answer with the right one in its row."""

import json
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from tandem.datasets.calls import calls_in
from tandem.datasets.fields import as_text, column_names, read_fields, read_messages
from tandem.datasets.sources import Row

_NAMES = {
    "answer": ("answer", "reference", "target", "expected", "output", "completion", "response"),
    "prompt": column_names({})["prompt"],
}
Cells = Mapping[str, Any]
Checker = Callable[[str, Cells], bool]


def exact(answer: str, row: Cells) -> bool:
    """But for spacing."""
    return answer.split() == as_text(right_answer(row)).split()


def same_json(answer: str, row: Cells) -> bool:
    """The answer is the same value, perhaps in a code fence. The order of keys does not matter."""
    wanted = right_answer(row)
    wanted = json.loads(wanted) if isinstance(wanted, str) else wanted
    with suppress(ValueError, RecursionError):
        return _same(json.loads(re.sub(r"\A```\w*|```\Z", "", answer.strip())), wanted)
    return False


def tool_call(answer: str, row: Cells) -> bool:
    """It makes the same calls in any order, as JSON in whatever frame. With none wanted, none."""
    wanted = right_answer(row)
    right, made = (
        calls_in(wanted if isinstance(wanted, str) else json.dumps(wanted)),
        calls_in(answer),
    )
    for call in right:
        if (place := next((n for n, x in enumerate(made) if _same(x, call)), None)) is None:
            return False
        del made[place]
    return not made


CHECKERS: dict[str, Checker] = {
    "exact": exact,
    "json": same_json,
    "tool_call": tool_call,
}


def right_answer(row: Cells) -> Any:
    """It is in the column `answer`, or is the last of the row's messages."""
    fields = read_fields(Row("", "", dict(row)), _NAMES)
    answer = fields.get("answer", "")
    is_messages = isinstance(answer, list) and answer and _is_message(answer[0])
    if answer != "" and not is_messages:
        return answer
    if (last := read_messages(answer or fields.get("prompt", ""), "user")[-1]).role != "assistant":
        raise ValueError("the row has no column 'answer', and does not end with the assistant's")
    return last.text


def has_answer(row: Cells) -> bool:
    with suppress(ValueError):
        return right_answer(row) is not None
    return False


def agree(one: str, other: str) -> bool:
    """But for spacing, or as JSON."""
    with suppress(ValueError, RecursionError):
        return _same(json.loads(one), json.loads(other))
    return one.split() == other.split()


def _is_message(item: Any) -> bool:
    return isinstance(item, dict) and item.get("role") == "assistant"


def _same(one: Any, other: Any) -> bool:
    """Python takes true for 1, and JSON does not."""
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(_same(x, other[k]) for k, x in one.items())
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(_same, one, other))
    return bool(one == other) and isinstance(one, bool) == isinstance(other, bool)
