"""The rows that the recipe's stages hand on."""

from dataclasses import dataclass

from tandem.agents.episode import Play
from tandem.datasets.conversation import Prompt


@dataclass(frozen=True)
class Attempt:
    prompt: Prompt
    text: str
    clipped: bool

    @property
    def answer(self) -> str:
        """The text, or the last word of the episode that it holds."""
        return Play.of(self.text).answer


@dataclass(frozen=True)
class Judged(Attempt):
    reward: float | None  # None where the reward cannot tell
    why: str  # the reward's text
    verified: bool

    @property
    def is_wrong(self) -> bool:
        return self.reward is not None and not self.verified


@dataclass(frozen=True)
class Correction(Judged):
    trust: float  # 1 if it is verified and 0 if it is wrong; between them if the reward cannot tell
    likelihood: float | None = None  # the student's mean log-probability, if it has a rival


@dataclass(frozen=True)
class Progress:
    """What all rounds so far have shown of one training case."""

    prompt: Prompt
    answer: str = ""  # the one to learn
    trust: float = 0.0  # in it, as in a correction
    reward: float = 0.0  # if it is verified
    found_by: str = ""  # student, teacher or person
    since: int = 0  # the round that found it
    success: float = 0.0  # the share of the student's last attempts that were right
    tries: int = 0  # rounds in which the student attempted the case
    corrected: int = 0  # and in which the teacher did
    missed: str = ""  # a worse answer of the teacher's, which it has not yet been trained on


@dataclass(frozen=True)
class Rehearsal:
    prompt: Prompt
    answer: str
    weight: float  # how often it comes up, against the others


@dataclass(frozen=True)
class Advantage(Attempt):
    advantage: float  # its reward less its group's mean, in the group's standard deviations
