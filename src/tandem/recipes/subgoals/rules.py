"""Loads a task and calls it. Whatever its code gets wrong is put in its author's terms."""

import reprlib
import traceback
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from tandem.errors import BadInput, explain
from tandem.recipes.subgoals.task import Task
from tandem.users import load_attribute

MAX_SUBGOALS = 500
_REQUIRED = ("environment", "describe", "subgoals")
_BRIEF = reprlib.Repr()
_BRIEF.maxstring = _BRIEF.maxother = 120
Result = TypeVar("Result")


class Rules:
    """`level` is a BabyAI level, or `module:attribute` for a Task or its class in `root`/task.

    One that is `judged` does without its `met`.
    """

    def __init__(self, level: str, root: Path, judged: bool = False) -> None:
        self.level = level
        if ":" in level:
            self.task = self._own(load_attribute(level, root, "task"))
        else:
            from tandem.recipes.subgoals.babyai import BabyAI

            self.task = BabyAI(level)
        self.has_met, words = self.defines("met") and not judged, self.task.interchangeable
        if isinstance(words, str) or not all(isinstance(x, str) and x for x in words):
            raise self.fault(f"interchangeable must be a list of words, not {brief(words)}.")
        self.interchangeable = tuple(dict.fromkeys(_in_order(words)))

    def defines(self, method: str) -> bool:
        return getattr(type(self.task), method) is not getattr(Task, method)

    def fault(self, problem: str) -> BadInput:
        return BadInput(f"task.level: in {self.level}, {problem}")

    def call(self, function: Callable[..., Result], *arguments: Any) -> Result:
        """Any of the task's or its environment's functions."""
        try:
            return function(*arguments)
        except (Exception, SystemExit) as error:
            frames = traceback.extract_tb(error.__traceback__)
            own = [frame for frame in frames if Path(frame.filename).parent.name == "task"]
            where = f" (task/{Path(own[-1].filename).name}, line {own[-1].lineno})" if own else ""
            shown = f"{function.__name__}({', '.join(map(brief, arguments))})"
            raise self.fault(f"{shown} raised {explain(error)}{where}") from None

    def describe(self, state: Any) -> str:
        return self._text(self.task.describe, state)

    def mission(self, state: Any) -> str:
        return self._text(self.task.mission, state, may_be_empty=True)

    def narrate(self, before: Any, after: Any) -> str:
        return self._text(self.task.narrate, [before, after])

    def subgoals(self, state: Any) -> tuple[str, ...]:
        def subgoals(state: Any) -> Any:  # a generator's body runs only when it is read
            given = self.task.subgoals(state)
            return given if given is None or isinstance(given, str) else _in_order(given)

        found = self.call(subgoals, state)
        if not isinstance(found, list) or not found or not all(map(_is_text, found)):
            problem = f"gave {brief(found)}. It must give a list of one or more texts."
        elif len(found) > MAX_SUBGOALS:
            problem = f"gave {len(found):,} instructions. The limit is {MAX_SUBGOALS}."
        else:
            return tuple(dict.fromkeys(found))
        raise self.fault(f"subgoals({brief(state)}) {problem}")

    def met(self, subgoal: str, state: Any) -> bool:
        return self._truth(self.task.met, subgoal, state)

    def broken(self, subgoal: str, state: Any) -> bool:
        return self._truth(self.task.broken, subgoal, state)

    def succeeded(
        self, state: Any, reward: float, terminated: bool, info: Mapping[str, Any]
    ) -> bool:
        return self._truth(self.task.succeeded, state, reward, terminated, info)

    def track(self, state: Any, action: Any, observation: Any) -> Any:
        return self.call(self.task.track, state, action, observation)

    def _text(self, method: Callable[[Any], str], given: Any, may_be_empty: bool = False) -> str:
        text = self.call(method, given)
        if not (isinstance(text, str) if may_be_empty else _is_text(text)):
            raise self.fault(f"{method.__name__}({brief(given)}) gave {brief(text)}, not a text.")
        return text

    def _truth(self, method: Callable[..., bool], *arguments: Any) -> bool:
        answer = self.call(method, *arguments)
        try:
            return bool(answer)
        except ValueError:
            raise self.fault(f"{method.__name__} gave {brief(answer)}, not one bool.") from None

    def _own(self, found: object) -> Task:
        if isinstance(found, type) and issubclass(found, Task):
            found = self.call(found)
        if not isinstance(found, Task):
            raise BadInput(f"task.level: '{self.level}' is not a subclass of tandem.Task.")
        self.task = found
        missing = [name for name in _REQUIRED if not self.defines(name)]
        missing += [] if self.defines("met") or self.defines("narrate") else ["met or narrate"]
        if missing:
            raise self.fault(f"these methods are missing: {', '.join(missing)}.")
        return found


def brief(value: object) -> str:
    return " ".join(_BRIEF.repr(value).split())


def _is_text(value: object) -> bool:
    return isinstance(value, str) and bool(value.strip())


def _in_order(items: Any) -> list[Any]:
    """A set's order differs from process to process."""
    return sorted(items) if isinstance(items, set | frozenset) else list(items)
