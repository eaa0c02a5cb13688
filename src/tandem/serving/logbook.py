"""Logs each completion, and takes people's feedback on one."""

import asyncio
from dataclasses import replace
from typing import Any

from tandem.datasets.conversation import Prompt
from tandem.datasets.logs import SERVER, Heard, answer_text
from tandem.errors import BadInput, explain
from tandem.progress import say
from tandem.serving.protocol import Feedback, Refusal
from tandem.workspace.inbox import Inbox


class Logbook:
    """With no inbox it logs nothing."""

    def __init__(self, inbox: Inbox | None) -> None:
        self._inbox, self._warned = inbox, ""

    def note(self, name: str, prompt: Prompt, answer: str) -> None:
        """The client gets its answer, whatever becomes of this."""
        try:
            if self._inbox:
                self._inbox.log(name, Heard(prompt, answer, source=SERVER))
        except (BadInput, OSError) as error:
            if self._warned != (why := explain(error)):
                self._warned = why
                say(f"Warning: a request was not logged. {why}")

    async def take(self, feedback: Feedback) -> dict[str, Any]:
        if not self._inbox:
            message = "Nothing is logged. That needs the recipe tutor, and inbox.log: true."
            raise Refusal(409, message, "no_log")
        if not (heard := await asyncio.to_thread(self._inbox.find, feedback.id)):
            raise Refusal(404, "The log has no completion with this id.", "not_found", "id")
        try:
            correction = "" if feedback.correction is None else answer_text(feedback.correction)
            if feedback.score is None and not correction:
                raise ValueError("give a score from 0 to 1, a correction, or both.")
            score = feedback.score if heard.answer else None  # an empty answer is never learned
            is_kept = self._inbox.log(
                feedback.id, replace(heard, score=score, correction=correction)
            )
        except (BadInput, OSError) as error:
            raise Refusal(500, f"It was not stored. {explain(error)}", "server_error") from None
        except ValueError as error:
            raise Refusal(400, f"correction: {error}", "invalid_value", "correction") from None
        return {"id": feedback.id, "object": "feedback", "kept": is_kept}
