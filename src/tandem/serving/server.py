"""The routes, and who may call them."""

import ipaddress
import os
import secrets
import socket
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import closing, contextmanager, suppress

import uvicorn
from starlette.applications import Starlette
from starlette.datastructures import URL
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route

from tandem import machine
from tandem.errors import BadInput
from tandem.serving.batching import Batcher
from tandem.serving.completion import Completion
from tandem.serving.following import Follower
from tandem.serving.logbook import Logbook
from tandem.serving.protocol import MODEL, Asked, Feedback, Refusal, read_body, require_model
from tandem.workspace.inbox import Inbox
from tandem.workspace.workspace import Workspace

KEY = "TANDEM_API_KEY"
MAX_BYTES = 250_000
Handler = Callable[[Request], Awaitable[Response]]


def serve(workspace: Workspace, host: str, port: int) -> None:
    """Until it is interrupted. It then finishes the requests that it has."""
    with opened(workspace, host, port) as (server, listener):
        name = f"[{host}]" if ":" in host else host
        print(f"http://{name}:{listener.getsockname()[1]}/v1", flush=True)
        server.run([listener])


@contextmanager
def opened(
    workspace: Workspace, host: str, port: int
) -> Iterator[tuple[uvicorn.Server, socket.socket]]:
    if not (key := os.environ.get(KEY, "").strip()) and not _is_loopback(host):
        raise BadInput(f"--host {host} is open to others, so set a key in the variable {KEY}.")
    settings = workspace.current_params().inbox_settings
    logbook = Logbook(Inbox(workspace.root, settings) if settings and settings.log else None)
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=1024)
    except OSError as error:
        raise BadInput(f"Cannot listen on {host}:{port}: {error.strerror}.") from None
    with listener, closing(Follower(workspace)) as follower, closing(Batcher()) as batcher:
        machine.use(follower.served.student.params.threads)
        app = _application(follower, batcher, logbook, key)
        yield uvicorn.Server(uvicorn.Config(app, log_level="warning", lifespan="off")), listener


def _application(follower: Follower, batcher: Batcher, logbook: Logbook, key: str) -> Starlette:
    about = {"id": MODEL, "object": "model", "created": int(time.time()), "owned_by": "tandem"}

    async def complete(request: Request) -> Response:
        require_model((asked := read_body(Asked, await _body(request))).model)
        completion = Completion(follower.served, asked, batcher, logbook)
        if asked.stream:
            return StreamingResponse(completion.events(), media_type="text/event-stream")
        return JSONResponse(await completion.whole())

    async def feedback(request: Request) -> Response:
        return JSONResponse(await logbook.take(read_body(Feedback, await _body(request))))

    async def models(request: Request) -> Response:
        return JSONResponse({"object": "list", "data": [about]})

    async def model(request: Request) -> Response:
        require_model(request.path_params["name"])
        return JSONResponse(about)

    def route(path: str, handler: Handler, method: str = "GET") -> Route:
        async def guarded(request: Request) -> Response:
            try:
                _admit(request, key)
                return await handler(request)
            except Refusal as refusal:
                return refusal.response()

        return Route(f"/v1/{path}", guarded, methods=[method])

    async def unknown(request: Request, error: Exception) -> Response:
        assert isinstance(error, HTTPException)
        message = "The routes are POST /v1/chat/completions, POST /v1/feedback and GET /v1/models."
        return Refusal(error.status_code, message, "unknown_url").response()

    routes = [
        route("chat/completions", complete, "POST"),
        route("feedback", feedback, "POST"),
        route("models", models),
        route("models/{name}", model),
    ]
    return Starlette(routes=routes, exception_handlers={HTTPException: unknown})


def _admit(request: Request, key: str) -> None:
    """With no key, a web page in the user's browser must not reach it either."""
    if key:
        given = request.headers.get("authorization", "").encode()
        if not secrets.compare_digest(given, f"Bearer {key}".encode()):
            raise Refusal(401, f"Give the key that is in the server's {KEY}.", "invalid_api_key")
        return
    origin = URL(request.headers.get("origin", "//localhost"))
    if not (_is_loopback(request.url.hostname) and _is_loopback(origin.hostname)):
        raise Refusal(403, f"Only this machine may ask, unless {KEY} is set.", "forbidden")


async def _body(request: Request) -> bytes:
    body = b""
    async for part in request.stream():
        if len(body := body + part) > MAX_BYTES:
            raise Refusal(413, f"A request has at most {MAX_BYTES:,} bytes.", "request_too_large")
    return body


def _is_loopback(host: str | None) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host or "").is_loopback
    return host == "localhost"
