"""The process in which tools run, so that one that hangs or crashes can be ended. No sandbox."""

import asyncio
import inspect
import math
import random
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

from tandem import runtime
from tandem.agents.episode import CRASHED, HUGE, HUNG, RAISED
from tandem.agents.tools import RESET, REWARD, Tools
from tandem.credentials import without_secrets
from tandem.errors import Failure

_SECONDS_TO_START = 300  # in which it imports the user's modules


class Call(NamedTuple):
    episode: int
    name: str
    arguments: dict[str, Any]
    seed: int  # of an environment's `random`


class Reply(NamedTuple):
    text: str
    fault: str = ""


class Worker:
    def __init__(self, tools: Tools, seconds: float, characters: int) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            command = [
                sys.executable,
                "-P",
                "-c",
                f"import {__name__} as x; x.serve({theirs.fileno()})",
            ]
            where: dict[str, Any] = {"cwd": runtime.current().root, "stdin": subprocess.DEVNULL}
            self._process = subprocess.Popen(command, pass_fds=[theirs.fileno()], **where)
        self._line, self._seconds = Connection(ours.detach()), seconds
        if self._exchange((tools, seconds, characters), _SECONDS_TO_START).fault:
            raise Failure("The process for the tools did not start. Its output says why.")

    @property
    def is_alive(self) -> bool:
        return not self._line.closed

    def ask(self, call: Call) -> Reply:
        return self._exchange(call, self._seconds)

    def close(self) -> None:
        """It has a moment to run the user's clean-up."""
        self._line.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(1)
        self._process.kill()
        self._process.wait()

    def _exchange(self, message: object, seconds: float) -> Reply:
        reply = Reply(f"Error: no result within {seconds:g} seconds.", HUNG)
        try:
            self._line.send(message)
            if self._line.poll(seconds):
                return Reply(*self._line.recv())
        except (EOFError, OSError):
            reply = Reply("Error: the tool crashed.", CRASHED)
        self._process.kill()
        self.close()
        return reply


def serve(descriptor: int) -> None:
    line, environments = Connection(descriptor), dict[int, Any]()
    tools, seconds, characters = line.recv()
    functions, kind = tools.load_functions(), tools.load_environment()

    def run(call: Call) -> Any:
        if call.name in functions:
            return functions[call.name](**call.arguments)
        random.seed(call.seed)
        if "numpy" in sys.modules:
            sys.modules["numpy"].random.seed(call.seed % 2**32)
        if call.name == RESET:
            environments[call.episode] = kind()
        method = getattr(environments[call.episode], call.name)
        return method(**_taken(method, call.arguments) if call.name == RESET else call.arguments)

    line.send(Reply(""))
    with asyncio.Runner() as loop, suppress(EOFError, OSError, KeyboardInterrupt):
        while call := line.recv():
            if not call.name:  # the episode is over
                environments.pop(call.episode, None)
                line.send(Reply(""))
                continue
            signal.alarm(math.ceil(seconds) + 5)  # which ends it if Tandem is gone
            try:
                result = run(call)
                result = loop.run(result) if inspect.iscoroutine(result) else result
                reply = Reply(_as_text(call.name, result))
            except (Exception, SystemExit) as error:
                reply = Reply(without_secrets(f"{type(error).__name__}: {error}"), RAISED)
            signal.alarm(0)
            line.send(reply if call.name in (RESET, REWARD) else _short(reply, characters))


def _taken(reset: Any, row: dict[str, Any]) -> dict[str, Any]:
    """The columns that it has an argument for."""
    known = inspect.signature(reset).parameters
    takes_all = any(x.kind == x.VAR_KEYWORD for x in known.values())
    return {name: cell for name, cell in row.items() if takes_all or name in known}


def _as_text(name: str, result: Any) -> str:
    if result is None and name in (RESET, REWARD):
        return ""
    if name == REWARD and not math.isfinite(result):
        raise ValueError(f"{result} is no finite number")
    return str(float(result) if name == REWARD else result).encode(errors="replace").decode()


def _short(reply: Reply, characters: int) -> Reply:
    if (size := len(reply.text)) <= characters:
        return reply
    return Reply(f"{reply.text[:characters]} [cut from {size:,} characters]", reply.fault or HUGE)
