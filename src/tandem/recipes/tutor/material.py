"""Reads the user's cases, examples and notes, and fits them to both models."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

from tandem.agents.episode import Move, Play, split_off, tagged, untagged
from tandem.agents.toolbox import Limits, Toolbox
from tandem.datasets.calls import calls_in, tool_names
from tandem.datasets.conversation import (
    Chat,
    Prompt,
    as_chat,
    as_json,
    request_in,
    with_system,
    with_tools,
)
from tandem.datasets.fields import as_text, column_names
from tandem.datasets.prompts import read_prompts
from tandem.datasets.sources import Row, plain
from tandem.datasets.splits import twin_key
from tandem.recipes.tutor.params import ENVIRONMENT, JUDGES, Task, TutorParams
from tandem.recipes.tutor.people import People
from tandem.recipes.tutor.prompts import Solved, briefed, with_failure
from tandem.seeds import derive
from tandem.text.cases import Case, Cases
from tandem.text.checkers import CHECKERS, has_answer, right_answer
from tandem.text.checks import in_params
from tandem.text.prompts import given_text
from tandem.text.rewards import load_function
from tandem.text.room import room

KEY = "task.reward"


def toolbox_of(task: Task, cache: Path) -> Toolbox | None:
    limits = Limits(task.turns, task.call_seconds, task.result_characters)
    return Toolbox(task.to_run, limits, cache) if task.to_run else None


class Material:
    def __init__(self, params: TutorParams, cache: Path, intake: Path | None = None) -> None:
        self.params, self.task, self.tools = params, params.task, params.schemas()
        self.unread: dict[str, None] = {}  # the columns that are no part of a prompt
        self._cache, self._compares = cache, params.task.reward in CHECKERS
        self.toolbox = toolbox_of(self.task, cache)
        self.cases = Cases(params.task, self._with_examples, self.fits)
        is_named = self.task.reward not in (JUDGES, ENVIRONMENT)
        self.function = load_function(self.task.reward, KEY) if is_named else None
        self.people = People.read(intake, self.cases.system)
        for framed, prompt in self.people.requests.items():
            if framed not in self.cases.by_prompt:
                self.add(prompt)

    def add(self, prompt: Prompt) -> bool:
        """A logged request. Says if it became a case."""
        rows = [Row("", "", {"prompt": request_in(prompt)})] * self._checks_bare_prompts
        return self.cases.add(Case(prompt, rows), twin_key(prompt) in self._given_twins)

    @cached_property
    def _checks_bare_prompts(self) -> bool:
        """A logged request has none of the columns that a reward may need."""
        rows = (row for case in self.cases.by_prompt.values() for row in case.rows)
        if self.function and self.function.takes_columns:
            columns = column_names(self.task.columns)["prompt"]
            return all(
                {*map(plain, x.cells)} <= {*columns} and not has_answer(x.cells) for x in rows
            )
        return not self._compares

    @cached_property
    def _given_twins(self) -> set[int]:
        return {twin_key(example.prompt) for example in self.given}

    @cached_property
    def notes(self) -> str:
        return given_text(self.params.teacher.notes, "teacher.notes")

    @cached_property
    def examples(self) -> list[Solved]:
        """The user's, and people's corrections. None has a held-out prompt."""
        said = self.people.corrections
        later = [
            Solved(x, said[x].correction) for x in said if not self.cases.division.holds_out(x)
        ]
        return [x for x in self.given if x.prompt not in said] + later

    @cached_property
    def given(self) -> list[Solved]:
        found = []
        for prompt, row, moves in self._read(self.task.examples) if self.task.examples else ():
            try:
                answer = right_answer(row.cells)
            except ValueError as error:
                raise row.error(f"an example needs its answer, but {error}.") from None
            text = as_json(answer) if isinstance(answer, list | dict) else as_text(answer).strip()
            if not self.cases.division.holds_out(prompt):
                whole = Play((*moves, Move(text))).text
                found.append(Solved(with_system(prompt, self.cases.system), whole))
        return found

    def brief(self, prompt: Prompt, solved: Sequence[Solved]) -> Chat:
        """For the teacher, with as many of the last solved cases as fit."""
        teacher, shown = self.params.teacher, solved if self.params.teacher.nearest else ()
        reader = room(teacher.model, teacher.max_tokens, self.task.endpoints)
        bare, tokens = untagged(prompt), self.task.tokens
        later = 2 * tokens * (self.task.turns - 1) if self.toolbox else 0
        while shown and not reader.fits(briefed(bare, self.notes, shown), tokens, later):
            shown = shown[1:]
        return briefed(prompt, self.notes, shown)

    @cached_property
    def taught_tools(self) -> str:
        """Those that every example has, if the examples show each of them well enough."""
        tools, *others = {as_chat(example.prompt).tools for example in self.given} or {""}
        moves = (move for example in self.given for move in Play.of(example.answer).moves)
        called = [name for move in moves for name, _ in calls_in(move.said)]
        needed = self.task.warm_start.tool_calls
        is_enough = needed and all(called.count(x) >= needed for x in tool_names(tools))
        return tools if is_enough and not others else ""

    def cases_in(self, source: str) -> list[Case]:
        """A built-in reward has no use for a row with no answer."""
        return [
            Case(prompt, [row] if not self._compares or has_answer(row.cells) else [])
            for prompt, row, _ in self._read(source)
        ]

    def _with_examples(self, source: str) -> list[Case]:
        """Beside rows with no answer to compare with, the examples are cases too."""
        cases, examples = self.cases_in(source), self.task.examples
        joins = examples and source != self.task.test and not all(case.rows for case in cases)
        return cases + (self.cases_in(examples) if examples and joins else [])

    def _read(self, source: str) -> Iterator[tuple[Prompt, Row, tuple[Move, ...]]]:
        """With tools to run, a row's own calls and results are a part of its answer."""
        with in_params():
            rows = read_prompts(source, self.task.columns, self.task.encoding)
        self.unread |= dict.fromkeys(name for row in rows for name in row.unread)
        seen = Counter[str]()
        for given, row, _ in rows:
            prompt, moves = split_off(given) if self.toolbox else (given, ())
            if self.task.environment:  # equal rows are different cases, as `reset` may draw lots
                seen[cells := json.dumps(row.cells, sort_keys=True, default=str)] += 1
                prompt = tagged(prompt, f"{derive(cells, seen[cells]):016x}")
            yield with_tools(prompt, self.tools), row, moves

    def fits(self, prompt: Prompt) -> bool:
        """The teacher also reads an attempt, and the reward's text."""
        task, student, teacher = self.task, self.params.student, self.params.teacher
        prompt = untagged(prompt)
        if not room(student.model, student.max_tokens, task.endpoints).fits(prompt, task.tokens):
            return False
        asked = briefed(with_failure(prompt, "", ""), self.notes)
        reader = room(teacher.model, teacher.max_tokens, task.endpoints)
        return reader.fits(asked, task.tokens, more=2 * task.tokens)
