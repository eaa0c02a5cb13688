"""Judges answers to the user's cases: by the reward, by people, or by their form."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import islice
from pathlib import Path

from tandem.agents.episode import Play
from tandem.datasets.conversation import Prompt, with_system
from tandem.errors import BadInput
from tandem.recipes.interface import Job
from tandem.recipes.tutor.material import Material
from tandem.recipes.tutor.params import ENVIRONMENT, TutorParams
from tandem.recipes.tutor.records import Attempt, Judged
from tandem.text.cases import Case
from tandem.text.checkers import CHECKERS
from tandem.text.form import Form
from tandem.text.functions import Outcome
from tandem.text.rewards import Answer, by_function, by_scores


class Course(Material):
    @classmethod
    def of(cls, job: Job[TutorParams]) -> "Course":
        return cls(job.params, job.cache, job.intake)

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
        last = [(self._played(case, x), x.answer) for case, x in plays]
        return [
            x if own.reward is None else x._replace(reward=own.reward + (x.reward or 0))
            for x, (_, own) in zip(self._grade_answers(last), plays, strict=True)
        ]

    def _played(self, case: Case, played: Play) -> Case:
        episode = played.messages() if self.toolbox else None
        return replace(case, prompt=played.context(case.prompt, 0), episode=episode)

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
