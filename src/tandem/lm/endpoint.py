"""A model behind an OpenAI-compatible endpoint, named MODEL@URL. Its replies are stored."""

import re
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Annotated, Any, TypeVar
from urllib.parse import urlsplit

from pydantic import Field, JsonValue

from tandem import runtime
from tandem.datasets.conversation import Prompt
from tandem.errors import BadInput, Failure
from tandem.lm import replies
from tandem.lm.server import CUT_OFF, EMPTY, FILTERED, NoReply, Reply, Server, is_openai
from tandem.params import Section
from tandem.store import Store

GIVE_UP_AFTER = 10  # failed calls in a row
_CHARACTERS_PER_TOKEN = 3
_NAME = re.compile(r"(?:(.*?)@)?(https?://.*)")
_FLAWS = {
    CUT_OFF: "the reply was cut off; raise max_tokens in endpoints.options",
    FILTERED: "the server's moderation refused it",
    EMPTY: "the reply is empty",
}
Item = TypeVar("Item")


class Endpoints(Section):
    concurrency: int = Field(default=4, ge=1, le=256)
    timeout_seconds: float = Field(default=120, gt=0)
    retries: int = Field(default=3, ge=0, le=20)
    max_calls: int = Field(default=10_000, ge=0)
    max_tokens: int = Field(default=8_000, ge=128)
    keys: dict[str, Annotated[str, Field(pattern=r"^[A-Z_][A-Z0-9_]*$")]] = Field(default={})
    options: dict[str, JsonValue] = Field(default={"temperature": 0, "max_tokens": 256})

    def fits(self, prompt: Prompt, tokens: int, more: int = 0) -> bool:
        """As a local model's. The reply's `tokens` are the server's affair."""
        return len(str(prompt)) <= (self.max_tokens - more) * _CHARACTERS_PER_TOKEN


class _Declined(NoReply):
    """The round records that no text came, and the next job asks again."""


def split_endpoint(name: str) -> tuple[str, str] | None:
    """The model and the URL, if the name is an endpoint's."""
    if not (found := _NAME.fullmatch(name)):
        return None
    try:
        url = urlsplit(found[2])
        whole = found[1] and url.hostname and url.port != 0 and not re.search(r"\s", found[2])
    except ValueError:
        whole = False
    if not whole:
        raise BadInput("Name an endpoint as MODEL@URL, such as small@http://127.0.0.1:8080/v1.")
    if url.username or url.password or url.query:
        raise BadInput("An endpoint's URL may hold no password or query. See endpoints.keys.")
    return found[1], found[2].rstrip("/")


def key_variable(url: str, settings: Endpoints) -> str | None:
    """The environment variable that holds the key for a URL. No other host gets that key."""
    named = {key.rstrip("/"): variable for key, variable in settings.keys.items()}
    return named.get(url, "OPENAI_API_KEY" if is_openai(url) else None)


class Endpoint:
    def __init__(self, model: str, url: str, settings: Endpoints, cache: Path) -> None:
        self._model, self._url, self._settings = model, url, settings
        variable = key_variable(url, settings)
        self._server = Server(model, url, variable, settings.timeout_seconds, settings.retries)
        self._store = Store(cache / replies.REPLIES.store, (model, url, settings.options))
        self._lock, self._calls, self._failures = threading.Lock(), 0, 0
        self._journal = runtime.current().journal  # the threads that ask have no runtime

    def write(self, prompt: str, tokens: int = 0, schema: Any = None) -> str:
        """A whole reply, or else NoReply. Its length is bounded by `options`, not by `tokens`."""
        if (reply := self.reply(prompt, schema=schema)).flaw:
            raise NoReply(_FLAWS[reply.flaw])
        return reply.text

    def reply(
        self, prompt: Prompt, route: str = "chat", schema: Any = None, **sampling: float
    ) -> Reply:
        """The route `completions` frames nothing, so its reply goes on from the very text."""
        asked = (prompt, sampling, route)
        try:
            stored = self._store.remember(asked, lambda: self._call(*asked, schema)).decode()
        except _Declined as declined:
            stored = replies.pack(Reply("", str(declined)))
        if self._journal.replies is not None:
            self._journal.replies[self._store.key(asked)] = stored
        return replies.unpack(stored)

    def each(self, ask: Callable[[Item], Reply], items: Sequence[Item]) -> list[Reply]:
        """Ask for many texts at once, where none may be missing."""
        pool = ThreadPoolExecutor(self._settings.concurrency)
        try:
            return list(pool.map(ask, items))
        except NoReply as error:
            raise Failure(
                f"{self._model}@{self._url} did not write a text: {error}. The replies so far are "
                "stored, so the same command goes on from here."
            ) from None
        finally:
            pool.shutdown(cancel_futures=True)

    def fits(self, prompt: str, tokens: int) -> bool:
        return self._settings.fits(prompt, tokens)

    def _call(self, prompt: Prompt, sampling: dict[str, float], route: str, schema: Any) -> bytes:
        with self._lock:
            if self._failures >= GIVE_UP_AFTER:
                raise NoReply(f"not asked, after {GIVE_UP_AFTER} failures in a row")
            if self._calls >= self._settings.max_calls:
                raise Failure(
                    f"{self._model} has had its {self._calls:,} calls (endpoints.max_calls). "
                    "The replies are stored, so the same command goes on from here."
                )
            if allowance := self._journal.allowance:
                allowance.begin_call()
            self._calls += 1
            self._journal.calls += 1
        try:
            options = {**self._settings.options, **sampling}
            reply = _counted(prompt, self._server.ask(prompt, options, route, schema))
            if allowance:
                allowance.end_call(reply.read + reply.written)
            if reply.flaw in (FILTERED, EMPTY):
                raise _Declined(reply.flaw)
        except NoReply as error:
            with self._lock:
                self._failures += str(error) != FILTERED  # which is no fault of the server
            raise
        self._failures = 0
        return replies.pack(reply).encode(errors="replace")


def _counted(prompt: Prompt, reply: Reply) -> Reply:
    """Where the server gives no counts, they are estimated from the characters."""
    read, written = (-(-len(str(x)) // _CHARACTERS_PER_TOKEN) for x in (prompt, reply.text))
    return reply._replace(read=reply.read or read, written=reply.written or written)
