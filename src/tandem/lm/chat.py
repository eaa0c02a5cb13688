"""How text and conversations become a tokenizer's tokens. Users' text always stays text."""

import json
import re
from collections.abc import Iterator, Sequence
from datetime import date
from itertools import groupby
from typing import Any

from jinja2 import TemplateError

from tandem.datasets.conversation import Chat, Message, as_json
from tandem.errors import BadInput

_SLOT = "<<tandem-prompt>>"
_AS_TEXT = {"add_special_tokens": False, "split_special_tokens": True}
# Some templates print today's date, and a round must give the same bytes tomorrow. This is the
# day that Llama's template gives when it has no clock.
_DAY = "".join(f"|replace('%{x}', '{date(2024, 7, 26):%{x}}')" for x in "aAbBdFHmMSyY")
_CLOCK = "{% macro strftime_now(format) %}{{ format" + _DAY + " }}{% endmacro %}"
_RESULT = "Result: "
_CALLS_AS_TEXT = (  # `_calls_as_text`, for other programs
    "{% set plain = namespace(turns=[], text='', role='') %}{% for m in messages %}"
    "{% set plain.text = m['content'] or '' %}"
    "{% if m['tool_calls'] is defined and m['tool_calls'] %}{% for call in m['tool_calls'] %}"
    "{% set given = call['function']['arguments'] %}"
    "{% set plain.text = plain.text + ('\\n' if plain.text else '') + '{\"name\": ' "
    "+ (call['function']['name'] | tojson) + ', \"arguments\": ' "
    "+ (given if given is string else (given | tojson)) + '}' %}{% endfor %}{% endif %}"
    "{% if m['role'] == 'tool' %}{% set plain.text = '" + _RESULT + "' + plain.text %}"
    "{% if plain.role == 'tool' %}"
    "{% set plain.text = plain.turns[-1]['content'] + '\\n' + plain.text %}"
    "{% set plain.turns = plain.turns[:-1] %}{% endif %}{% endif %}{% set plain.role = m['role'] %}"
    "{% set role = 'user' if m['role'] == 'tool' else m['role'] %}"
    "{% set plain.turns = plain.turns + [{'role': role, 'content': plain.text}] %}"
    "{% endfor %}{% set messages = plain.turns %}"
)


def text_ids(tokenizer: Any, text: str) -> list[int]:
    """A marker inside the text is spelt out, not obeyed."""
    ids = list(tokenizer(text, **_AS_TEXT).input_ids)
    if obeyed := markers(tokenizer, ids):  # T5's are also ordinary pieces of its vocabulary
        insides = (f"(?<={re.escape(x[0])})(?={re.escape(x[1:])})" for x in obeyed)
        parts = tokenizer(re.split("|".join(insides), text), **_AS_TEXT).input_ids
        return [token for part in parts for token in part]
    return ids


def markers(tokenizer: Any, ids: Sequence[int]) -> list[str]:
    """The special tokens among these, but for the one that stands for unknown characters."""
    special = set(tokenizer.all_special_ids) - {tokenizer.unk_token_id}
    return list(tokenizer.convert_ids_to_tokens(sorted(special.intersection(ids))))


def chat_frame(tokenizer: Any, *roles: str) -> list[list[int]]:
    """The chat template's tokens before, between and after messages of these roles."""
    chat = _apply(tokenizer, Chat(tuple(Message(role, _SLOT) for role in roles)), tokenize=False)
    return list(tokenizer(chat.split(_SLOT), add_special_tokens=False).input_ids)


def chat_ids(tokenizer: Any, chat: Chat) -> list[int]:
    """The template's own tokens. Unless the assistant spoke last, they open its turn."""
    return list(_apply(tokenizer, chat, sanitize_control_tokens=True, return_dict=False))


def standalone_template(tokenizer: Any, system: str, tools: str) -> str:
    """For other programs: it frames a chat as Tandem does, with this default system prompt."""
    template, lead = str(tokenizer.get_chat_template()), []
    if "strftime_now" in template:
        lead.append(_CLOCK)
    if "enable_thinking" in template:
        lead.append("{% set enable_thinking = false %}")
    listed = Chat((Message("user", ""),), "" if _takes_tools(template) else tools)
    more = "".join(f"\n\n{x.content}" for x in listed.with_tools_as_text().messages[:-1])
    if default := system + more if system else more.lstrip():
        lead.append(
            "{% if messages[0]['role'] == 'system' %}"
            f"{{% set opening = messages[0]['content'] + {as_json(more)} %}}"
            "{% set messages = messages[1:] %}"
            f"{{% else %}}{{% set opening = {as_json(default)} %}}{{% endif %}}"
            "{% set messages = [{'role': 'system', 'content': opening}] + messages %}"
        )
    return "".join([*lead, _CALLS_AS_TEXT * (not takes_calls(template)), template])


def takes_calls(template: str) -> bool:
    return "tool_calls" in template


def _takes_tools(template: str) -> bool:
    return bool(re.search(r"\btools\b", template))


def _calls_as_text(messages: Sequence[Message]) -> Iterator[Message]:
    """Each call is a line of JSON, and their results are the lines of a user's turn."""
    for are_results, group in groupby(messages, lambda x: x.role == "tool"):
        if are_results:
            yield Message("user", "\n".join(_RESULT + x.content for x in group))
        else:
            yield from (Message(x.role, x.text) for x in group)


def _apply(tokenizer: Any, chat: Chat, **options: bool) -> Any:
    """What the template has no format for, and would drop, is given as text."""
    template = tokenizer.get_chat_template(tools=json.loads(chat.tools or "null"))
    messages, tools = chat if _takes_tools(template) else chat.with_tools_as_text()
    if not takes_calls(template):
        messages = tuple(_calls_as_text(messages))
    try:
        return tokenizer.apply_chat_template(
            [message.as_dict() for message in messages],
            tools=json.loads(tools or "null"),
            chat_template=_CLOCK + template,
            add_generation_prompt=messages[-1].role != "assistant",
            enable_thinking=False,  # which would use up the answer's tokens
            **options,
        )
    except TemplateError as error:
        raise BadInput(
            f"The chat template of {tokenizer.name_or_path} refuses a conversation with the roles "
            f"{', '.join(x.role for x in messages)}: {error}"
        ) from None
