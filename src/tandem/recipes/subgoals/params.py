"""The recipe's sections of params.yaml. The defaults and their comments are in that file."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from tandem import runtime
from tandem.errors import BadInput
from tandem.lm.hub import check_model
from tandem.params import Count, CountOrZero, Params, Positive, Section, Share, Weight


class Curriculum(Section):
    levels: list[str]
    mastery: Share
    rehearsal: float = Field(ge=0, lt=1)


class Task(Section):
    level: str
    subgoal_steps: Count
    strict: bool
    held_out: list[Annotated[str, Field(min_length=1)]]
    curriculum: Curriculum

    @model_validator(mode="after")
    def _no_level_twice(self) -> Self:
        if len({*self.curriculum.levels, self.level}) <= len(self.curriculum.levels):
            raise ValueError("curriculum.levels may hold no level twice, nor task.level itself.")
        return self


class Teacher(Section):
    kind: Literal["model", "table", "random", "none"]
    model: str
    lora_rank: Count
    temperature: Positive
    rename: bool
    realtime_feedback: bool
    judges: bool = False

    @property
    def has_model(self) -> bool:
        """A control that gives the instructions leaves the judging to the model."""
        return self.kind == "model" or (self.judges and self.kind != "none")

    @property
    def learns(self) -> bool:
        return self.kind in ("model", "table")


class Student(Section):
    hidden: Count
    memory: CountOrZero


class Rollouts(Section):
    steps: CountOrZero
    explore: Share


class Feedback(Section):
    rl: bool
    llm: bool
    discount: float = Field(gt=0, lt=1)


class Preferences(Section):
    min_tries: int = Field(ge=2)
    min_errors: Weight
    prompts_per_situation: Count


class TrainTeacher(Section):
    steps: CountOrZero
    batch_prompts: Count
    learning_rate: Weight
    beta: Positive
    choice_weight: Weight
    likelihood_weight: Weight


class TrainStudent(Section):
    steps: CountOrZero
    explore: Share
    reward_weight: Weight
    subgoal_bonus: Weight
    novelty_bonus: Weight = 0.0
    envs: int = Field(ge=1, le=4096)
    horizon: Count
    epochs: Count
    minibatch: int = Field(ge=2)
    learning_rate: Weight
    gamma: Share
    gae_lambda: Share
    clip: Positive
    entropy_weight: Weight


class Evaluate(Section):
    episodes: int = Field(ge=2, le=1_000_000)
    gate_episodes: int = Field(ge=2, le=1_000_000)


class SubgoalsParams(Params):
    task: Task
    teacher: Teacher
    student: Student
    rollouts: Rollouts
    feedback: Feedback
    preferences: Preferences
    train_teacher: TrainTeacher
    train_student: TrainStudent
    evaluate: Evaluate

    @model_validator(mode="after")
    def _realtime_needs_advantages(self) -> Self:
        if self.teacher.realtime_feedback and not self.feedback.rl:
            raise ValueError(
                "teacher.realtime_feedback needs feedback.rl: true. "
                "For feedback in the prompt with no DPO, set train_teacher.steps to 0."
            )
        return self


def check(params: SubgoalsParams) -> None:
    """Refuse a task or a model that does not exist."""
    from tandem.recipes.subgoals.environments import Environments
    from tandem.recipes.subgoals.rules import Rules

    keys = dict.fromkeys(params.task.curriculum.levels, "task.curriculum.levels")
    for level, key in {params.task.level: "task.level", **keys}.items():
        try:
            Environments(rules := Rules(level, runtime.current().root))
        except BadInput as error:
            raise BadInput(str(error).replace("task.level", key, 1)) from None
        if params.task.strict and not rules.defines("broken"):
            raise rules.fault("there is no method broken(), which task.strict needs.")
        if params.teacher.judges and not rules.defines("narrate"):
            raise rules.fault("there is no method narrate(), which teacher.judges needs.")
    if params.teacher.kind == "none" and not params.train_student.reward_weight:
        raise BadInput("train_student.reward_weight: with no teacher, 0 leaves nothing to learn.")
    if params.teacher.has_model:
        check_model(params.teacher.model, "teacher.model")
