"""Makes an episode's calls. In a stage each result is recorded, and is not asked for twice."""

import json
from collections.abc import Mapping
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from tandem import runtime
from tandem.agents.episode import CRASHED, HUNG, MALFORMED, UNKNOWN, Move
from tandem.agents.tools import RESET, REWARD, Tools
from tandem.agents.worker import Call, Reply, Worker
from tandem.datasets.calls import as_lines, calls_to, tool_names, tries_to_call
from tandem.errors import BadInput
from tandem.lm.replies import RESULTS
from tandem.seeds import derive
from tandem.store import Store
from tandem.users import users_files

_HOW = 'Error: that is no valid call. Write {"name": "...", "arguments": {...}}.'


class Limits(NamedTuple):
    turns: int
    seconds: float  # for a call
    characters: int  # of its result


class Toolbox:
    """Its worker starts with the first call that has no record."""

    def __init__(self, tools: Tools, limits: Limits, cache: Path) -> None:
        self.tools, self.limits, self._cache = tools, limits, cache
        self.schemas, self.methods = tools.schemas(), tools.methods()
        self.numbers = count()
        self._worker: Worker | None = None

    def worker(self) -> Worker:
        if not (self._worker and self._worker.is_alive):
            self._worker = Worker(self.tools, self.limits.seconds, self.limits.characters)
        return self._worker

    def close(self) -> None:
        if self._worker:
            self._worker.close()

    @cached_property
    def store(self) -> Store:
        return Store(self._cache / RESULTS.store, (self.tools, self.limits, users_files()))


class Session:
    """One episode. An environment that lacks its state is taken through the calls so far."""

    def __init__(self, toolbox: Toolbox, row: Mapping[str, Any], seed: int, name: object) -> None:
        """`seed` is the case's, and `name` tells the episode from all others in the record."""
        self._toolbox, self._row, self._seed = toolbox, dict(row), seed
        self._number, self._history = next(toolbox.numbers), derive(seed, name)
        self._steps: list[Call] = []  # the environment's, but for those that ended a worker
        self._worker: Worker | None = None
        self._done = 0  # of the steps, by that worker

    def reset(self) -> str:
        return self._call(RESET, self._row).text if RESET in self._toolbox.methods else ""

    def reward(self) -> float | None:
        text = self._call(REWARD, {}).text if REWARD in self._toolbox.methods else ""
        return float(text) if text else None

    def close(self) -> None:
        if self._worker and self._worker.is_alive:
            self._worker.ask(Call(self._number, "", {}, 0))

    def move(self, said: str) -> Move:
        calls = calls_to(self._toolbox.schemas, said)
        if not (calls or tries_to_call(said)):
            return Move(said)
        if not calls or not all(isinstance(arguments, dict) for _, arguments in calls):
            return Move(said, (_HOW,), (MALFORMED,))
        names = tool_names(self._toolbox.schemas)
        unknown = Reply(f"Error: there is no such tool. Use {', '.join(names)}.", UNKNOWN)
        texts, faults = zip(
            *(self._call(*x) if x[0] in names else unknown for x in calls), strict=True
        )
        return Move(as_lines(calls), texts, tuple(filter(None, faults)))

    def _call(self, name: str, arguments: dict[str, Any]) -> Reply:
        call = Call(self._number, name, arguments, derive(self._seed, len(self._steps)))
        self._history = derive(self._history, name, {} if name == RESET else arguments)
        if (journal := runtime.current().journal.results) is None:
            reply = self._ask(call)
        else:
            store = self._toolbox.store
            stored = store.remember(self._history, lambda: json.dumps(self._ask(call)).encode())
            journal[store.key(self._history)], reply = stored.decode(), Reply(*json.loads(stored))
        if name in self._toolbox.methods and reply.fault not in (HUNG, CRASHED):
            self._steps.append(call)
        return reply

    def _ask(self, call: Call) -> Reply:
        worker = self._toolbox.worker()
        if call.name not in self._toolbox.methods:
            return worker.ask(call)
        done, self._worker = self._done * (worker is self._worker), worker
        self._done = len(self._steps) + 1
        for step in (*self._steps[done:], call):
            if (reply := worker.ask(step)).fault in (HUNG, CRASHED):
                break
        if reply.fault and call.name in (RESET, REWARD):  # which no model can mend
            advice = " Raise task.call_seconds." * (reply.fault == HUNG)
            raise BadInput(
                f"task.environment: {call.name} failed for the row {repr(self._row)[:300]}. "
                f"{reply.text}{advice}"
            )
        return reply
