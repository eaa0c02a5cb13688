"""The recipe's sections of params.yaml. The defaults and their comments are in that file."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from tandem.datasets.conversation import Prompt, reword
from tandem.judging.settings import Panel
from tandem.lm.endpoint import Endpoints
from tandem.params import Count, CountOrZero, Imitation, Positive, Section, Share, Weight
from tandem.text.checkers import CHECKERS
from tandem.text.params import HeldOut, OnPairs, TextModel, TextParams, TextTask

BUILT_IN, JUDGES, PROMPT = "films", "judges", "{prompt}"
METRICS = ("coverage", "cider", "rouge")
Algorithm = Literal["ppo", "ppo++", "aggrevated", "lols", "d2lols"]


class Term(Section):
    """One part of the reward."""

    by: str = Field(min_length=1)
    weight: float = 1.0
    label: str | None = None  # a classifier's good one
    reads: Literal["completion", "whole", "pair"] = "completion"  # what a classifier is given
    column: str = "concepts"  # what `coverage` looks for

    @property
    def kind(self) -> str:
        if self.by in (JUDGES, *METRICS):
            return self.by
        return "function" if ":" in self.by or self.by in CHECKERS else "classifier"


class Task(TextTask):
    template: str | None
    opening_words: Count | None
    references: str | None
    reference_rows: dict[str, str | int | bool]
    tokens: int = Field(ge=2)
    reward: dict[Annotated[str, Field(pattern=r"^[A-Za-z0-9_]*$")], Term]
    warm_start: Imitation
    panel: Panel
    endpoints: Endpoints

    @property
    def has_references(self) -> bool:
        return bool(self.references or self.opening_words)

    @property
    def starts_warm(self) -> bool:
        return self.has_references and self.warm_start.steps > 0

    @field_validator("reward", mode="before")
    @classmethod
    def _one_term(cls, reward: Any) -> Any:
        return {"": {"by": reward}} if isinstance(reward, str) else reward

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        if not any(term.weight for term in self.reward.values()):
            raise ValueError("reward needs a term whose weight is not 0.")
        if self.references and self.opening_words:
            raise ValueError("references and opening_words both give references. Set one to null.")
        if self.prompts == BUILT_IN and (self.has_references or self.template):
            raise ValueError(
                "this task needs your data. Put it under data/, and name it as in "
                "--set task.prompts=data/train.jsonl."
            )
        for term in self.reward.values():
            if term.kind in ("cider", "rouge") and not self.has_references:
                raise ValueError(f"{term.by} needs references. Name their column in references.")
        return self


def term_key(name: str) -> str:
    """The parameter that holds a term's `by`."""
    return f"task.reward.{name}.by" if name else "task.reward"


class Model(TextModel):
    temperature: Positive


class Teacher(Model):
    template: str
    warm_start: bool
    top_p: float = Field(gt=0, le=1)

    def reads(self, prompt: Prompt) -> Prompt:
        if self.template == PROMPT:
            return prompt
        return reword(prompt, lambda asked: self.template.replace(PROMPT, asked))

    @field_validator("template")
    @classmethod
    def _holds_the_prompt(cls, template: str) -> str:
        if PROMPT not in template:
            raise ValueError(f"it must hold {PROMPT}.")
        return template.rstrip(" ")


class Rollouts(Section):
    prompts: CountOrZero
    openings: int = Field(ge=2)
    completions: int = Field(ge=2)


class Preferences(Section):
    min_errors: Weight


class TrainStudent(Section):
    algorithm: Algorithm
    iterations: CountOrZero
    episodes: int = Field(ge=2)
    roll_in: Share
    lols_share: Share
    d2lols_switch: CountOrZero
    epochs: Count
    batch_episodes: Count
    learning_rate: Weight
    critic_learning_rate: Weight
    gamma: Share
    gae_lambda: Share
    clip: Positive
    kl_weight: Weight
    supervised_weight: Weight

    @field_validator("algorithm", mode="before")
    @classmethod
    def _as_the_paper_spells_it(cls, name: Any) -> Any:
        return name.lower() if isinstance(name, str) else name


class Evaluate(HeldOut):
    perplexity_model: str


class GuidedParams(TextParams):
    task: Task
    teacher: Teacher
    student: Model
    rollouts: Rollouts
    preferences: Preferences
    train_teacher: OnPairs
    train_student: TrainStudent
    evaluate: Evaluate

    def sources(self) -> dict[str, str]:
        return {key: x for key, x in super().sources().items() if x != BUILT_IN}

    def model_names(self) -> dict[str, str]:
        terms = self.task.reward
        judges = self.task.panel.models if any(x.kind == JUDGES for x in terms.values()) else []
        return {
            **super().model_names(),
            "evaluate.perplexity_model": self.evaluate.perplexity_model,
            **{term_key(name): x.by for name, x in terms.items() if x.kind == "classifier"},
            **{f"task.panel.models.{i}": name for i, name in enumerate(judges)},
        }

    @model_validator(mode="after")
    def _leaves_room(self) -> Self:
        for role in ("teacher", "student"):
            if 2 * self.task.tokens > self.model(role).max_tokens:
                raise ValueError(f"task.tokens may be at most half of {role}.max_tokens.")
        return self
