"""Two answers to one prompt, read from the shapes in which people keep them."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

from tandem.datasets.sources import Row, plain, read_rows
from tandem.errors import BadInput
from tandem.params import suggest

Side = Literal["a", "b", "tie"]
SIDES: tuple[Side, ...] = ("a", "b", "tie")

_ANSWERS = ("response", "answer", "output", "completion", "conversation")
# For each field, the plain names of the columns that may hold it, the likeliest first.
COLUMNS = {
    "prompt": ("prompt", "instruction", "question", "query", "conversations", "messages"),
    "input": ("input",),
    "system": ("system", "systemprompt"),
    "history": ("history",),
    "chosen": ("chosen", "chosenresponse", "preferredoutput", "accepted"),
    "rejected": ("rejected", "rejectedresponse", "nonpreferredoutput", "reject"),
    "a": (*(word + mark for word in _ANSWERS for mark in "a1"), "a"),
    "b": (*(word + mark for word in _ANSWERS for mark in "b2"), "b"),
    "label": ("label", "winner", "preference", "preferred", "better"),
    "id": ("id", "promptid", "questionid", "idx"),
}
_LABELS: dict[str, Side] = {
    **dict.fromkeys((*COLUMNS["a"], "modela", "first", "left"), "a"),
    **dict.fromkeys((*COLUMNS["b"], "modelb", "second", "right"), "b"),
    **dict.fromkeys(("tie", "draw", "equal", "tiebothbad", "bothbad"), "tie"),
}
_ROLES = {
    **dict.fromkeys(("user", "human", "prompter"), "user"),
    **dict.fromkeys(("assistant", "gpt", "bot", "model"), "assistant"),
    **dict.fromkeys(("system", "developer"), "system"),
}
_TURN = re.compile(r"(?:^|\n\n)(Human|Assistant): ?")


class Message(NamedTuple):
    role: str
    content: str


@dataclass(frozen=True)
class Comparison:
    prompt: tuple[Message, ...]
    a: str
    b: str
    label: Side | None = None  # the better answer; a chosen one is `a`
    place: str = ""
    id: str | None = None

    @property
    def prompt_text(self) -> str:
        if len(self.prompt) == 1:
            return self.prompt[0].content
        return "\n\n".join(f"{role.capitalize()}: {content}" for role, content in self.prompt)


def read_comparisons(
    source: str,
    columns: Mapping[str, str] | None = None,
    labels: Sequence[str] = (),
    encoding: str | None = None,
) -> list[Comparison]:
    """`columns` maps a field to its column, and `labels` are the file's words for a, b and tie."""
    columns = columns or {}
    names = _names(columns)
    known = {name for each in names.values() for name in each}
    found: list[Comparison] = []
    given = []
    for row in read_rows(source, known, encoding):
        if not found and (absent := [x for x in columns.values() if not _has(row, x)]):
            raise row.error(f"there is no column '{absent[0]}'. {suggest(absent[0], row.cells)}")
        try:
            fields = _fields(row, names)
            found.append(_comparison(fields, row))
            label = "" if found[-1].label else _text(fields.get("label", ""))
        except ValueError as error:
            raise row.error(str(error)) from None
        given.append(_spelling(label))
    if not found:
        raise BadInput(f"{source} has no rows.")
    meanings = _meanings(labels, set(given))
    for number, label in enumerate(given):
        if label and not (side := meanings.get(label) or meanings.get(_word(label))):
            raise BadInput(
                f"{source}, {found[number].place}: the label '{label[:40]}' is not clearly a, b or "
                "tie. Give the file's words for those, as in --labels 1,2,0."
            )
        if label:
            found[number] = replace(found[number], label=side)
    return found


def _names(columns: Mapping[str, str]) -> dict[str, tuple[str, ...]]:
    for field in columns.keys() - COLUMNS.keys():
        raise BadInput(f"No column can be mapped to '{field}'. {suggest(field, COLUMNS)}")
    taken = set(map(plain, columns.values()))
    if columns.keys() & {"a", "b", "label"}:
        taken |= {*COLUMNS["chosen"], *COLUMNS["rejected"]}
    free = {field: tuple(x for x in names if x not in taken) for field, names in COLUMNS.items()}
    return free | {field: (plain(name),) for field, name in columns.items()}


def _has(row: Row, column: str) -> bool:
    return plain(column) in map(plain, row.cells)


def _fields(row: Row, names: Mapping[str, tuple[str, ...]]) -> dict[str, Any]:
    by_name: dict[str, list[str]] = {}
    for column, value in row.cells.items():
        if value is not None and value == value:  # pandas writes NaN for an empty cell
            by_name.setdefault(plain(column), []).append(column)
    fields = {}
    for field, choices in names.items():
        first, *others = next((by_name[name] for name in choices if name in by_name), [""])
        if others:
            raise ValueError(f"the columns '{first}' and '{others[0]}' clash. Keep one.")
        if first:
            fields[field] = row.cells[first]
    return fields


def _comparison(fields: dict[str, Any], row: Row) -> Comparison:
    ranked = "chosen" in fields or "rejected" in fields
    wanted = ("chosen", "rejected") if ranked else ("a", "b")
    for field in wanted:
        if field not in fields:
            present = ", ".join(name for name, value in row.cells.items() if value is not None)
            raise ValueError(
                f"the answer '{field}' is missing; the row has {present[:200]}. It needs chosen "
                "and rejected, or response_a and response_b. Map other names, as in "
                f"--column {field}=NAME."
            )
    (*lead, a), (*other_lead, b) = (_messages(fields[field], "assistant") for field in wanted)
    if lead != other_lead:
        raise ValueError("the two conversations differ before their last message.")
    if {a.role, b.role} != {"assistant"}:
        raise ValueError("each conversation must end with the assistant's answer.")
    prompt, answers = _prompt(fields), (a.content, b.content)
    if lead:  # either the whole conversation, or its rest after the prompt
        prompt = lead if lead[0].role != "assistant" or not prompt else prompt + lead
    elif not fields.keys() & {"prompt", "input"}:
        prompt, answers = _implicit_prompt(*answers)
    if not any(content.strip() for _, content in prompt):
        raise ValueError(
            "the prompt is empty or missing. Map another column as in --column prompt=NAME."
        )
    if (system := _text(fields.get("system", ""))).strip() and prompt[0].role != "system":
        prompt = [Message("system", system), *prompt]
    name = _text(fields["id"]) if "id" in fields else None
    return Comparison(tuple(prompt), *answers, "a" if ranked else None, row.place, name)


def _prompt(fields: dict[str, Any]) -> list[Message]:
    prompt, more = fields.get("prompt", ""), fields.get("input", "")
    if isinstance(prompt, str) and isinstance(more, str):  # Alpaca's instruction and input
        prompt = "\n\n".join(part for part in (prompt, more) if part.strip())
    history = fields.get("history") or []
    if not all(isinstance(turn, list) and len(turn) == 2 for turn in history):
        raise ValueError("the history must be a list of [prompt, answer] lists.")
    earlier = [
        Message(role, _text(text))
        for turn in history
        for role, text in zip(("user", "assistant"), turn, strict=True)
    ]
    return earlier + _messages(prompt or more, "user")


def _implicit_prompt(a: str, b: str) -> tuple[list[Message], tuple[str, str]]:
    """What both texts begin with, up to its last turn or else its last whole word."""
    shared = os.path.commonprefix([a, b])  # noqa: RUF071
    turns = list(_TURN.finditer(shared))
    if turns and turns[-1][1] == "Assistant":
        end = turns[-1].start()
        lead, *parts = _TURN.split(shared[:end])
        prompt = [Message("system", lead)] if lead.strip() else []
        prompt += map(Message, (_ROLES[x.lower()] for x in parts[::2]), parts[1::2])
        start = turns[-1].end(1) + 1
        return prompt, (a[start:].removeprefix(" "), b[start:].removeprefix(" "))
    end = max(shared.rfind(" "), shared.rfind("\n"), 0)
    return [Message("user", shared[:end])], (a[end:], b[end:])


def _messages(value: Any, role: str) -> list[Message]:
    """`role` is that of a text that names none."""
    if isinstance(value, dict):
        value = {plain(key): item for key, item in value.items()}.get("messages", [value])
    if not isinstance(value, list):
        return [Message(role, _text(value))]
    return [_message(item) for item in value] or [Message(role, "")]


def _message(item: Any) -> Message:
    keys = {plain(key): value for key, value in item.items()} if isinstance(item, dict) else {}
    role, content = keys.get("role") or keys.get("from"), keys.get("content", keys.get("value"))
    if not isinstance(role, str) or content is None:
        raise ValueError(
            "a message needs a role and its text: role and content, or from and value."
        )
    if isinstance(content, list):
        if not all(isinstance(part, dict) and "text" in part for part in content):
            raise ValueError("a message has a part that is not text.")
        content = "".join(_text(part["text"]) for part in content)
    return Message(_ROLES.get(role.lower(), role.lower()), _text(content))


def _text(value: Any) -> str:
    if isinstance(value, bool | int | float):
        return json.dumps(value)
    if not isinstance(value, str):
        raise ValueError(f"text was expected in the place of {str(value)[:60]}.")
    # JSON can hold half of an emoji, which no tokenizer takes.
    return value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _spelling(label: str) -> str:
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", label.strip().casefold())


def _word(label: str) -> str:
    return plain(label) if any(map(str.isalpha, label)) else label


def _meanings(labels: Sequence[str], given: set[str]) -> dict[str, Side]:
    if labels:
        words = list(map(_spelling, labels))
        if len(words) not in (2, 3) or len(set(words) - {""}) != len(words):
            raise BadInput("Give different labels for a, b and perhaps tie, as in --labels 1,2,0.")
        return dict(zip(words, SIDES, strict=False))
    # Beside a 0, or with no 2, a 1 may mean either answer.
    return _LABELS | {"1": "a", "2": "b"} if "2" in given and "0" not in given else _LABELS
