"""The recipe's sections of params.yaml. The defaults and their comments are in that file."""

import shlex
from pathlib import Path
from typing import Self

from pydantic import Field, model_validator

from tandem.agents.tools import Tools
from tandem.datasets.records import read_json
from tandem.judging.settings import Panel
from tandem.lm.endpoint import Endpoints
from tandem.lm.hub import split_name
from tandem.params import Count, CountOrZero, InboxSettings, Positive, Section, Weight
from tandem.text.checkers import CHECKERS
from tandem.text.params import Feedback, HeldOut, OnPairs, TextModel, TextParams, TextTask
from tandem.text.prompts import tools_of

JUDGES, ENVIRONMENT = "judges", "environment"
_REWARDS = (*CHECKERS, JUDGES, ENVIRONMENT)


class WarmStart(Section):
    examples: Count
    tool_calls: Count | None
    epochs: CountOrZero
    teacher_epochs: CountOrZero
    teacher_steps: Count
    batch_prompts: Count
    learning_rate: Weight
    teacher_learning_rate: Weight


class Task(TextTask):
    columns: dict[str, str]
    tools: str | None
    environment: str | None
    turns: int = Field(ge=1, le=200)
    call_seconds: float = Field(gt=0, le=3600)
    result_characters: Count
    examples: str | None
    guarded: str | None
    reward: str
    verified: float
    tokens: Count
    warm_start: WarmStart
    panel: Panel | None
    endpoints: Endpoints

    def all_sources(self) -> dict[str, str]:
        own = {"task.examples": self.examples, "task.guarded": self.guarded}
        return super().all_sources() | {key: source for key, source in own.items() if source}

    @property
    def to_run(self) -> Tools | None:
        """The tools that Tandem calls for a model, over several turns."""
        are_functions = ":" in (self.tools or "") and not str(self.tools).startswith("data/")
        found = Tools(str(self.tools) * are_functions, self.environment or "")
        return found if any(found) else None

    def passes(self, reward: float | None) -> bool:
        return reward is not None and reward >= self.verified

    def reward_for(self, is_right: bool) -> float:
        """Where something else than the reward decides."""
        return max(1.0, self.verified) if is_right else min(0.0, self.verified - 1)

    @model_validator(mode="after")
    def _names_a_reward(self) -> Self:
        if self.reward not in _REWARDS and ":" not in self.reward:
            names = ", ".join(_REWARDS)
            raise ValueError(f"reward is '{self.reward}'. Write {names} or module:function.")
        if self.reward == JUDGES and not self.panel:
            raise ValueError("reward is judges, so name them, as in panel: {models: [NAME]}.")
        if self.reward == ENVIRONMENT and not self.environment:
            raise ValueError("reward is environment, so name one, as in environment: module:Class.")
        if self.tools and (tools := self.to_run) and not tools.functions:
            raise ValueError("beside an environment, tools must be functions, as module:attribute.")
        return self


class Teacher(TextModel):
    notes: str | None
    nearest: CountOrZero


class Rollouts(Section):
    prompts: CountOrZero
    answers: Count
    temperature: Positive
    server: str | None = None

    @model_validator(mode="after")
    def _hands_over(self) -> Self:
        words = shlex.split(self.server or "")  # which refuses a quote that is left open
        if self.server and not any("{adapter}" in x or "{gguf}" in x for x in words):
            raise ValueError(
                "server must name {adapter} or {gguf}, or it would run the bare model."
            )
        return self


class Corrections(Feedback):
    cases: CountOrZero
    min_pairs: Count
    questions: int = Field(ge=0, le=500)


class Preferences(Section):
    teacher_pairs: CountOrZero


class TrainStudent(Section):
    steps: CountOrZero
    batch_prompts: Count
    max_repeats: Count
    learning_rate: Weight
    policy_weight: Weight
    clip: Positive


class Evaluate(HeldOut):
    repairs: Count = Field(le=1_000_000)


class TutorParams(TextParams):
    task: Task
    teacher: Teacher
    rollouts: Rollouts
    feedback: Corrections
    preferences: Preferences
    train_teacher: OnPairs
    train_student: TrainStudent
    evaluate: Evaluate
    inbox: InboxSettings

    @property
    def inbox_settings(self) -> InboxSettings:
        return self.inbox

    def schemas(self) -> str:
        return tools.schemas() if (tools := self.task.to_run) else tools_of(self.task.tools)

    def base(self, role: str, adapter: Path | None) -> str:
        """The user may have named another since."""
        name, revision = split_name(named := super().base(role, adapter))
        config = read_json(adapter / "adapter_config.json") if adapter else {}
        was, then = config.get("base_model_name_or_path") or name, config.get("revision")
        if was == name and (then == revision or None in (then, revision)):
            return named
        return f"{was}@{then}" if then else str(was)

    def model_names(self) -> dict[str, str]:
        judges = self.task.panel.models if self.task.panel and self.task.reward == JUDGES else []
        return super().model_names() | {f"task.panel.models.{i}": x for i, x in enumerate(judges)}

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        if not self.student.trains:
            raise ValueError("student.model must be a local model, since it is what learns.")
        return self
