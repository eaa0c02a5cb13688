"""A logged request, with what a model answered and what a person said of that."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from json import loads
from typing import Any
from unicodedata import normalize

from tandem.datasets.conversation import Prompt, as_chat, as_json
from tandem.datasets.fields import as_text, column_names, read_fields, read_messages, read_prompt
from tandem.datasets.prompts import prompt_in
from tandem.datasets.sources import Row, plain

SOURCES = SERVER, FILES, TRACES = ("server", "files", "traces")
NAMES = column_names({}) | {
    "request": ("request",),
    "answer": ("answer", "response", "completion", "output"),
    "score": ("score", "label"),
    "correction": ("correction",),
}
_THUMBS = {
    **dict.fromkeys(("true", "yes", "up", "good", "pass"), 1.0),
    **dict.fromkeys(("false", "no", "down", "bad", "fail"), 0.0),
}


@dataclass(frozen=True)
class Heard:
    prompt: Prompt
    answer: str = ""  # a model's, which is not right for having been logged
    score: float | None = None  # a person's, of that answer
    correction: str = ""  # a person's right answer
    source: str = FILES
    round: int = 0  # that took it in

    @property
    def is_feedback(self) -> bool:
        return self.score is not None or bool(self.correction)

    def as_row(self) -> dict[str, Any]:
        """What `read_heard` reads."""
        chat = as_chat(self.prompt)
        row = {
            "messages": [message.as_dict() for message in chat.messages],
            "tools": loads(chat.tools or "null"),
            "answer": self.answer,
            "score": self.score,
            "correction": self.correction,
        }
        return {name: cell for name, cell in row.items() if cell not in (None, "")}


def read_heard(cells: Mapping[str, Any], source: str, round_: int = 0) -> Heard:
    """From `messages`, `{request, response}` or a KTO row. It may raise ValueError."""
    row = Row("", "", dict(cells))
    if request := read_fields(row, NAMES).get("request"):
        row.cells.update(request if isinstance(request, dict) else {"prompt": request})
    fields, prompt = read_fields(row, NAMES), prompt_in(row, NAMES, [])
    last = read_prompt(fields)[-1]
    answer = answer_text(fields.get("answer", "")) or last.text * (last.role == "assistant")
    score = as_score(fields["score"]) if fields.get("score", "") != "" else None
    if score is not None and not answer:
        raise ValueError("it has a score, but no answer that was scored.")
    correction = answer_text(fields.get("correction", ""))
    return Heard(prompt, answer.strip(), score, correction, source, round_)


def answer_text(value: Any) -> str:
    """Of a text, an assistant's message, a whole reply of OpenAI's API, or any other JSON."""
    if isinstance(value, dict) and isinstance(choices := value.get("choices"), list):
        value = choices[0].get("message", "") if choices and isinstance(choices[0], dict) else ""
    last = value[-1] if isinstance(value, list) and value else value
    if isinstance(last, dict) and last.get("role") == "assistant":
        return read_messages([last], "assistant")[0].text.strip()
    return as_text(as_json(value) if isinstance(value, dict | list) else value).strip()


def as_score(value: Any) -> float:
    with suppress(ValueError):
        text = normalize("NFKC", str(value)).replace(",", ".")
        if 0 <= (score := float(_THUMBS.get(plain(text), text))) <= 1:
            return score
    raise ValueError(f"a score is from 0 to 1, true or false, and not {str(value)[:40]!r}.")
