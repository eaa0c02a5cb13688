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
    """How much better than usual the student should fare after an instruction."""

    situation: str  # the prompt, with its words renamed
    prompt: str  # as the teacher sees it
    instruction: str
    tries: int  # of choices that share its commonest trait
    advantage: float
    error: float  # the standard one, of its gap to the prompt's best
