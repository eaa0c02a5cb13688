"""What the recipe's stages hand to each other."""

from dataclasses import dataclass

import numpy as np

from tandem.recipes.subgoals.world import Array


@dataclass(frozen=True)
class Stretch:
    """The student's steps under one instruction."""

    episode: int
    situation: str
    prompt: str
    instruction: str
    explored: bool  # the instruction was drawn at random
    met: bool
    reward: float  # the task's own, which BabyAI gives on an episode's last step
    terminated: bool
    next_situation: str
    action_before: int
    actions: list[int]
    views: bytes  # one more than there are actions

    def view_array(self) -> Array:
        return np.frombuffer(self.views, np.uint8).reshape(-1, 7, 7, 3)


@dataclass(frozen=True)
class RatedStretch(Stretch):
    rating: float


@dataclass(frozen=True)
class Advantage:
    """How much better than usual the student fared after an instruction. Colours are renamed."""

    prompt: str
    instruction: str
    tries: int
    advantage: float
    resampled: list[float]  # the same estimate on each bootstrap sample of the episodes


@dataclass(frozen=True)
class Prompt:
    """A prompt that the teacher was given, in its real colours."""

    text: str
