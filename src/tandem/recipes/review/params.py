"""The recipe's sections of params.yaml. The defaults and their comments are in that file."""

from typing import Literal, Self

from pydantic import Field, model_validator

from tandem.judging.settings import Panel
from tandem.lm.endpoint import Endpoints
from tandem.params import Count, CountOrZero, Imitation, Positive, Section, Weight
from tandem.text.checkers import CHECKERS
from tandem.text.params import OnPairs, TextModel, TextParams, TextTask

BUILT_IN, JUDGES, AUTO = "restaurants", "judges", "auto"


class WarmStart(Imitation):
    examples: str | None


class Task(TextTask):
    columns: dict[str, str]
    reward: str
    drafts: int = Field(ge=1, le=20)
    stop_at: Positive | None
    warm_start: WarmStart
    panel: Panel
    endpoints: Endpoints

    @property
    def rewarded_by(self) -> str:
        return self._own(self.reward) or JUDGES

    @property
    def examples(self) -> str | None:
        return self._own(self.warm_start.examples) if self.warm_start.steps else None

    def _own(self, value: str | None) -> str | None:
        return value if value != AUTO else BUILT_IN if self.prompts == BUILT_IN else None

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        if self.reward not in (AUTO, JUDGES, *CHECKERS) and ":" not in self.reward:
            names = ", ".join([AUTO, JUDGES, *CHECKERS])
            raise ValueError(f"reward is '{self.reward}'. Write {names} or module:function.")
        if self.test and self.prompts == BUILT_IN:
            raise ValueError("test needs prompts of your own. Name their file in prompts.")
        return self


class Model(TextModel):
    tokens: Count

    @model_validator(mode="after")
    def _leaves_room(self) -> Self:
        if 2 * self.tokens > self.max_tokens:
            raise ValueError("tokens may be at most half of max_tokens. Raise max_tokens.")
        return self


class Teacher(Model):
    others: list[str]

    @property
    def reviewers(self) -> list[str]:
        return [self.model, *self.others]


class Rollouts(Section):
    prompts: CountOrZero
    first_drafts: Count
    critiques: Count
    student_temperature: Positive
    teacher_temperature: Positive


class Mixed(Section):
    source: str
    columns: dict[str, str] = Field(default={})
    labels: list[str | int] = Field(default=[])
    encoding: str | None = None


class Preferences(Section):
    min_gap: Weight
    mix: list[Mixed]


class Training(OnPairs):
    method: Literal["dpo", "kto"]


class ReviewParams(TextParams):
    task: Task
    teacher: Teacher
    student: Model
    rollouts: Rollouts
    preferences: Preferences
    train_teacher: Training
    train_student: Training

    @property
    def answer_tokens(self) -> int:
        return self.student.tokens

    def model_names(self) -> dict[str, str]:
        judges = self.task.panel.models if self.task.rewarded_by == JUDGES else []
        return {
            **super().model_names(),
            **{f"teacher.others.{i}": name for i, name in enumerate(self.teacher.others)},
            **{f"task.panel.models.{i}": name for i, name in enumerate(judges)},
        }

    def sources(self) -> dict[str, str]:
        named = {**self.task.all_sources(), "task.warm_start.examples": self.task.examples}
        named |= {
            f"preferences.mix.{i}.source": x.source for i, x in enumerate(self.preferences.mix)
        }
        return {key: source for key, source in named.items() if source and source != BUILT_IN}
