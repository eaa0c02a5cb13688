"""One request's answer, as a whole or as a stream of chunks."""

import asyncio
import json
import secrets
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from functools import partial
from typing import Any

from tandem.datasets.calls import calls_to
from tandem.datasets.conversation import as_chat, as_json
from tandem.errors import BadInput
from tandem.lm.sampling import Draw
from tandem.serving.batching import Batcher, Order
from tandem.serving.following import Served
from tandem.serving.logbook import Logbook
from tandem.serving.protocol import MODEL, Asked, Refusal

_GREEDY_BELOW = 1e-4  # of the temperature, which would overflow the logits


class Completion:
    """All but `_tell` runs in the server's own thread, so the tokenizer has only one."""

    def __init__(self, served: Served, asked: Asked, batcher: Batcher, logbook: Logbook) -> None:
        student, self._lm = served
        self._asked, self._loop = asked, asyncio.get_running_loop()
        self._heard, self._is_over = asyncio.Queue[int | None](), False
        self._ids: list[int] = []
        self._text, self._finish = "", ""
        name, given = f"chatcmpl-{secrets.token_hex(12)}", asked.prompt()
        self._log = partial(logbook.note, name, given)
        self._head = {
            "id": name,
            "created": int(time.time()),
            "model": MODEL,
            "system_fingerprint": f"round-{student.round}",
        }
        prompt, usual = student.framed(given), student.params.answer_tokens
        self._tools = as_chat(prompt).tools * (asked.tool_choice != "none")
        wanted = asked.max_completion_tokens or asked.max_tokens or usual
        try:
            if not self._lm.fits(prompt, needed := min(wanted, usual)):
                limit = f"a context of {self._lm.max_tokens:,} tokens, with {needed} for the answer"
                message = f"The messages do not fit {limit}."
                raise Refusal(400, message, "context_length_exceeded", "messages")
            self._prompt = self._lm.prompt_ids(prompt, needed)
        except BadInput as error:
            raise Refusal(400, str(error), "invalid_value", "messages") from None
        self._limit = min(wanted, self._lm.max_tokens - len(self._prompt) * self._lm.is_causal)
        heat = asked.temperature or 0.0
        seed = secrets.randbits(63) if asked.seed is None else asked.seed % 2**64
        draw = Draw(self._prompt, self._limit, heat * (heat >= _GREEDY_BELOW), seed, (), self._tell)
        batcher.place(Order(self._lm, draw, asked.top_p or 1.0, lambda: self._tell(None)))

    async def whole(self) -> dict[str, Any]:
        async for _ in self._grow():
            pass
        choice = {"index": 0, "message": self._message(), "finish_reason": self._finish}
        return {
            **self._head,
            "object": "chat.completion",
            "choices": [choice],
            "usage": self._usage(),
        }

    async def events(self) -> AsyncIterator[str]:
        """An answer that may be a tool call comes in one piece."""
        sent, unsure = 0, max(map(len, self._asked.stops), default=1) - 1
        try:
            yield self._chunk({"role": "assistant", "content": ""})
            async for _ in self._grow():
                # Its end may be half a character, or the start of a stop.
                sure = self._text.rstrip("\ufffd")
                sure = sure[: max(0, len(sure) - unsure)].rstrip()
                if len(sure) > sent and not self._tools:
                    yield self._chunk({"content": sure[sent:]})
                    sent = len(sure)
            if calls := self._message().get("tool_calls"):
                yield self._chunk({"tool_calls": [{"index": n, **x} for n, x in enumerate(calls)]})
            elif rest := self._text.rstrip()[sent:]:
                yield self._chunk({"content": rest})
            yield self._chunk({}, self._finish)
            if (self._asked.stream_options or {}).get("include_usage"):
                yield self._event(choices=[], usage=self._usage())
        except Refusal as refusal:
            yield f"data: {json.dumps(refusal.body)}\n\n"
        finally:
            self._is_over = True  # also if the client has left
        yield "data: [DONE]\n\n"

    def _tell(self, token: int | None) -> bool:
        with suppress(RuntimeError):  # the server has stopped
            self._loop.call_soon_threadsafe(self._heard.put_nowait, token)
        return not self._is_over

    async def _grow(self) -> AsyncIterator[None]:
        """Yields after each token but the last."""
        while (token := await self._heard.get()) is not None:
            self._ids.append(token)
            has_ended = token in self._lm.ends
            if not has_ended:
                text = self._lm.tokenizer.decode(self._ids, skip_special_tokens=True)
                self._text = text.lstrip()
            if stops := [self._text.index(x) for x in self._asked.stops if x in self._text]:
                self._text = self._text[: min(stops)]
            if has_ended or stops or len(self._ids) == self._limit:
                self._finish, self._is_over = "stop" if has_ended or stops else "length", True
                self._log(self._text.rstrip())
                return
            yield
        raise Refusal(500, "The model failed. The server's output says why.", "server_error")

    def _message(self) -> dict[str, Any]:
        found = calls_to(self._tools, self._text) if self._tools and self._finish == "stop" else []
        calls = [
            {
                "id": f"call_{secrets.token_hex(8)}",
                "type": "function",
                "function": {"name": name, "arguments": as_json(arguments)},
            }
            for name, arguments in found
        ]
        if calls:
            self._finish = "tool_calls"
            return {"role": "assistant", "content": None, "tool_calls": calls}
        return {"role": "assistant", "content": self._text.rstrip()}

    def _usage(self) -> dict[str, int]:
        read, written = len(self._prompt), len(self._ids)
        return {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}

    def _chunk(self, delta: dict[str, Any], finish: str | None = None) -> str:
        return self._event(choices=[{"index": 0, "delta": delta, "finish_reason": finish}])

    def _event(self, **fields: Any) -> str:
        return (
            f"data: {json.dumps({**self._head, 'object': 'chat.completion.chunk', **fields})}\n\n"
        )
