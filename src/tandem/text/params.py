"""Sections of params.yaml that the text recipes share."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from tandem.datasets.splits import By
from tandem.lm.endpoint import split_endpoint
from tandem.params import Count, CountOrZero, Params, Positive, Section, Weight


class TextTask(Section):
    prompts: str | Annotated[list[str], Field(min_length=1)]
    encoding: str | None
    system: str | None = None
    test: str | None = None
    split: By = "text"  # which a workspace that does not say has always had

    def sources(self) -> dict[str, str]:
        """Of the prompts, by their keys."""
        if isinstance(self.prompts, str):
            return {"task.prompts": self.prompts}
        return {f"task.prompts.{i}": source for i, source in enumerate(self.prompts)}

    def all_sources(self) -> dict[str, str]:
        return self.sources() | ({"task.test": self.test} if self.test else {})

    @property
    def title(self) -> str:
        return ", ".join(self.sources().values())


class TextModel(Section):
    model: str
    max_tokens: int = Field(ge=16)
    lora_rank: Count
    int8: bool = False

    @property
    def trains(self) -> bool:
        return not split_endpoint(self.model)


class OnPairs(Section):
    epochs: CountOrZero
    batch_prompts: Count
    learning_rate: Weight
    beta: Positive
    likelihood_weight: Weight


class Feedback(Section):
    rl: bool


class HeldOut(Section):
    prompts: int = Field(ge=2, le=1_000_000)
    gate_prompts: int = Field(ge=2, le=1_000_000)


class TextParams(Params):
    task: Any
    teacher: TextModel
    student: TextModel
    feedback: Feedback
    evaluate: HeldOut

    @property
    def answer_tokens(self) -> int:
        return int(self.task.tokens)

    def schemas(self) -> str:
        """The JSON of the tools for prompts that have none."""
        return ""

    def model(self, role: str) -> Any:
        return self.teacher if role == "teacher" else self.student

    def base(self, role: str, adapter: Path | None) -> str:
        """The model that an adapter is for."""
        return str(self.model(role).model)

    def sources(self) -> dict[str, str]:
        """The user's data that is in use, by its key."""
        return dict(self.task.all_sources())

    def model_names(self) -> dict[str, str]:
        """Every model in use, by its key."""
        return {"teacher.model": self.teacher.model, "student.model": self.student.model}
