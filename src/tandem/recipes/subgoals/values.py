"""RL feedback: what each situation is worth, and each instruction's advantage in it.

Only the task's reward enters here. The student's bonus for meeting a subgoal would teach the
teacher to set easy ones.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np

from tandem.datasets.records import read_json, write_json
from tandem.recipes.subgoals import traits
from tandem.recipes.subgoals.environments import Array
from tandem.recipes.subgoals.prompts import Words, rename, rename_like
from tandem.recipes.subgoals.records import Advantage, Stretch
from tandem.recipes.subgoals.regression import Regression, gaps
from tandem.seeds import derive

FILE = "values.json"
MAX_PROMPTS = 1024  # whose options get an advantage


@dataclass(frozen=True)
class Values:
    """The discounted task reward to expect from a situation, whatever the next instruction."""

    discount: float = 1.0
    situations: dict[str, float] = field(default_factory=dict)  # what each of their traits adds
    words: Sequence[str] = ()  # the interchangeable ones

    def worth(self, situation: str) -> float:
        own = traits.of_situation(situation, tuple(self.words))
        return sum(self.situations.get(trait, 0.0) for trait in own)

    def advantage(self, stretch: Stretch) -> float:
        earned, carried = _backup(stretch, self.discount)
        return earned + carried * self.worth(stretch.next_situation) - self.worth(stretch.situation)

    def save(self, folder: Path) -> None:
        write_json(folder / FILE, vars(self))

    @classmethod
    def load(cls, folder: Path) -> "Values":
        return cls(**read_json(folder / FILE)) if (folder / FILE).exists() else cls()


def estimate(
    stretches: Sequence[Stretch], discount: float, words: Words, seed: int
) -> tuple[Values, Array]:
    """The values, and each stretch's advantage with its draws.

    A stretch is credited with the situation that it led to, even if a later one spoilt the episode.
    """
    of = partial(traits.of_situation, words=words)
    earned, carried = np.array([_backup(x, discount) for x in stretches]).T
    ahead = [of(x.next_situation) for x in stretches], carried
    episodes = [x.episode for x in stretches]
    fit = Regression([of(x.situation) for x in stretches], earned, episodes, seed, ahead)
    return Values(discount, fit.weights(), words), fit.errors


def weigh(
    stretches: Sequence[Stretch], advantages: Array, words: Words, renamed: bool, seed: int
) -> Iterator[Advantage]:
    """Every option of the teacher's prompts, whether or not it was ever tried just there."""
    of = partial(traits.of_choice, words=words)
    given = [of(x.prompt, x.instruction) for x in stretches]
    fit = Regression(given, advantages, [x.episode for x in stretches], seed)
    tries = Counter(trait for own in given for trait in own)
    offered: dict[str, set[str]] = defaultdict(set)
    for prompt, options in {(x.prompt, tuple(x.options)) for x in stretches}:
        seen = partial(rename_like, prompt=prompt, words=words if renamed else ())
        offered[seen(prompt)].update(map(seen, options))
    for prompt in sorted(offered, key=lambda x: derive(seed, x))[:MAX_PROMPTS]:
        own = {x: of(prompt, x) for x in sorted(offered[prompt])}
        amounts = fit(own.values())
        for option, advantage, error in zip(own, amounts[:, 0], gaps(amounts)[1], strict=True):
            count = max(tries[trait] for trait in own[option])
            yield Advantage(rename(prompt, words), prompt, option, count, advantage, error)


def _backup(stretch: Stretch, discount: float) -> tuple[float, float]:
    """The discounted reward of a stretch, and the weight on the value of where it ended."""
    earned = sum(discount**step * reward for step, reward in enumerate(stretch.rewards))
    return earned, 0.0 if stretch.terminated else discount ** len(stretch.rewards)
