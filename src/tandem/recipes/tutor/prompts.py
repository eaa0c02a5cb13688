"""What the teacher reads. The student reads only the case, as an app would send it."""

from collections.abc import Sequence
from typing import NamedTuple

from tandem.agents.episode import Play, untagged
from tandem.datasets.conversation import Chat, Message, Prompt, as_chat, request_in, reword

WHY_CHARACTERS = 160  # of the reward's text


class Solved(NamedTuple):
    prompt: Prompt
    answer: str


def with_failure(prompt: Prompt, attempt: str, why: str) -> Prompt:
    """The request comes last, since a small model tends to copy what it read last."""
    failure = f"Wrong answer: {attempt}\n{why[:WHY_CHARACTERS]}".strip()
    return reword(untagged(prompt), lambda asked: f"{failure}\n\nGive the right answer: {asked}")


def briefed(prompt: Prompt, notes: str, solved: Sequence[Solved] = ()) -> Chat:
    """The notes end the system prompt, and the solved cases are earlier turns."""
    chat = as_chat(prompt)
    own = chat.messages[0].content if chat.has_system else ""
    system = [Message("system", f"{own}\n\n{notes}".strip())] if own or notes else []
    played = (Play.of(x.answer).context(request_in(untagged(x.prompt))) for x in solved)
    shown = [message for case in played for message in as_chat(case).messages]
    return chat._replace(messages=(*system, *shown, *chat.messages[chat.has_system :]))
