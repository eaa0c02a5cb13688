"""The work of `tutor`'s races: questions like GeoQuery's, after a system prompt of 200 tokens."""

from typing import Any

from tutor_tasks import EXAMPLES, SYSTEM

from tandem.datasets.conversation import Prompt, as_chat, with_system

ANSWERS, TOKENS = 4, 80  # for each question, and at most in each
_ASKS = (
    "what is the capital of {}",
    "how many people live in the largest city of {}",
    "which rivers run through {}",
    "what is the highest point of the states that border {}",
)
QUESTIONS = [ask.format(state) for ask in _ASKS for state in ("texas", "iowa", "oregon", "georgia")]
_SHOWN = "\n".join(f"{question}: {query}" for question, query in list(EXAMPLES.items())[:2])
PROMPTS = [with_system(question, f"{SYSTEM}\n{_SHOWN}") for question in QUESTIONS]


def messages(prompt: Prompt) -> list[dict[str, Any]]:
    return [message.as_dict() for message in as_chat(prompt).messages]
