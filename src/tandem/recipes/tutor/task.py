"""The user's cases, examples and reward."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import islice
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
from tandem.errors import BadInput
from tandem.recipes.interface import Job
from tandem.recipes.tutor.params import ENVIRONMENT, JUDGES, Task, TutorParams
from tandem.recipes.tutor.people import People
from tandem.recipes.tutor.prompts import Solved, briefed, with_failure
from tandem.recipes.tutor.records import Attempt, Judged
from tandem.seeds import derive
from tandem.text.cases import Case, Cases
from tandem.text.checkers import CHECKERS, has_answer, right_answer
from tandem.text.checks import in_params
from tandem.text.form import Form
from tandem.text.functions import Outcome
from tandem.text.prompts import given_text
from tandem.text.rewards import Answer, by_function, by_scores, load_function
from tandem.text.room import room

KEY = "task.reward"


def toolbox_of(task: Task, cache: Path) -> Toolbox | None:
    limits = Limits(task.turns, task.call_seconds, task.result_characters)
    return Toolbox(task.to_run, limits, cache) if task.to_run else None


class Course:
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

    @classmethod
    def of(cls, job: Job[TutorParams]) -> "Course":
        return cls(job.params, job.cache, job.intake)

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

    @cached_property
    def guarded(self) -> list[Case]:
        cases = self.cases_in(self.task.guarded) if self.task.guarded else []
        for number, case in enumerate(cases, start=1):
            case.prompt = with_system(case.prompt, self.cases.system)
            if not (self.fits(case.prompt) and self._checks(case)):
                raise BadInput(
                    f"task.guarded: row {number} of {self.task.guarded} is too long for "
                    "max_tokens, or lacks what the reward needs to check it."
                )
        return cases

    def can_tell(self, case: Case) -> bool:
        return case.prompt in self.people.corrections or self._checks(case)

    def _checks(self, case: Case) -> bool:
        """Whether the reward can. A user's function is asked about an answer of the right form."""
        if self._compares or not (self.function and self.examples):
            return bool(case.rows)
        return self.grade([(case, self.examples[0].answer)])[0].reward is not None

    def gate(self, count: int, seed: int = 0) -> list[Prompt]:
        cases = filter(self.can_tell, self.cases.each("gate", seed))
        return [case.prompt for case in islice(cases, count)]

    def fixed(self, start: Path | None) -> list[Prompt]:
        return [case.prompt for case in self.cases.fixed(self.params, start, self.can_tell)]

    def reward(self, attempts: Sequence[Attempt]) -> list[Outcome]:
        distinct = list(dict.fromkeys((x.prompt, x.text) for x in attempts))
        outcomes = self.grade([(self.cases.by_prompt[prompt], text) for prompt, text in distinct])
        found = dict(zip(distinct, outcomes, strict=True))
        return [self._overruled(x, found[x.prompt, x.text]) for x in attempts]

    def _overruled(self, attempt: Attempt, outcome: Outcome) -> Outcome:
        """By people, or where the reward cannot tell, by the answer's form."""
        check = CHECKERS.get(self.task.reward)
        said = self.people.verdict(attempt.prompt, attempt.answer, check, self._mended)
        if said is not None:
            return Outcome(self.task.reward_for(said))
        if outcome.reward is None and (why := self.form.fault(attempt.prompt, attempt.answer)):
            return Outcome(self.task.reward_for(False), why)
        return outcome

    @cached_property
    def form(self) -> Form:
        return Form([(x.prompt, Play.of(x.answer).answer) for x in self.examples])

    @cached_property
    def _mended(self) -> set[Prompt]:
        """The cases whose correction the reward would not verify."""
        said = self.people.corrections
        outcomes = self.grade([(self.cases.by_prompt[x], said[x].correction) for x in said])
        return {x for x, y in zip(said, outcomes, strict=True) if not self.task.passes(y.reward)}

    def grade(self, written: Sequence[tuple[Case, str]]) -> list[Outcome]:
        """An environment's reward adds to that of an episode's last word, as in TRL."""
        plays = [(case, Play.of(text)) for case, text in written]
        last = [(replace(case, prompt=x.context(case.prompt, 0)), x.answer) for case, x in plays]
        return [
            x if own.reward is None else x._replace(reward=own.reward + (x.reward or 0))
            for x, (_, own) in zip(self._grade_answers(last), plays, strict=True)
        ]

    def _grade_answers(self, written: Sequence[tuple[Case, str]]) -> list[Outcome]:
        if self.function:
            return by_function(self.function, written)
        if self.task.reward == ENVIRONMENT:
            return [Outcome(None)] * len(written)
        assert self.task.panel
        answers = [Answer(case.prompt, text) for case, text in written]
        return list(map(Outcome, by_scores(answers, self.task.panel, self._cache)))

    def judge(self, attempts: Sequence[Attempt]) -> list[Judged]:
        """A text that is empty or was cut off is never verified, whatever its reward."""
        return [
            Judged(
                x.prompt,
                x.text,
                x.clipped,
                reward,
                why,
                self.task.passes(reward) and bool(x.text) and not x.clipped,
            )
            for x, (reward, why, _) in zip(attempts, self.reward(attempts), strict=True)
        ]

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
