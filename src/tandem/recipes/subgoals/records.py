"""What the recipe's stages hand to each other."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Stretch:
    """The student's steps under one instruction."""

    episode: int
    situation: str
    prompt: str
    instruction: str
    explored: bool  # the instruction was drawn at random
    met: bool
    rewards: list[float]  # the task's own, for each step
    terminated: bool
    next_situation: str
    actions: list[float]  # all steps' in one list
    options: list[str]  # that the teacher had
    events: list[str]  # the different ones, if the task has no `met`


@dataclass(frozen=True)
class Advantage:
    """How much better than usual the student fared after an instruction. Words are renamed."""

    prompt: str
    instruction: str
    tries: int
    advantage: float
    resampled: list[float]  # the same estimate on each bootstrap sample of the episodes


@dataclass(frozen=True)
class Prompt:
    """A prompt that the teacher was given, in its real words."""

    text: str
