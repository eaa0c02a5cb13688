"""RL feedback: what each situation is worth, and each instruction's advantage in it.

Only the task's reward enters here. The student's bonus for meeting a subgoal would teach the
teacher to set easy ones.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from tandem.datasets.records import read_json, write_json
from tandem.recipes.subgoals.prompts import Words, pooled, rename
from tandem.recipes.subgoals.records import Advantage, Stretch

FILE = "values.json"
RESAMPLES = 64
_TOLERANCE = 1e-7


@dataclass(frozen=True)
class Values:
    """The discounted task reward to expect from a situation, whatever the next instruction."""

    discount: float = 1.0
    situations: dict[str, float] = field(default_factory=dict)
    words: Sequence[str] = ()  # those that are renamed in the situations

    def worth(self, situation: str) -> float:
        return self.situations.get(rename(situation, tuple(self.words)), 0.0)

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
) -> tuple[Values, list[Advantage]]:
    """Fit values by temporal differences over stretches, and average the errors by instruction.

    An instruction is thus credited with the situation that it led to, even if a later one spoilt
    the episode. The whole fit is repeated on resampled episodes to show how much of it is noise.
    """
    if not stretches:
        return Values(discount, {}, words), []
    situations: dict[str, int] = {}
    keys: dict[tuple[str, str], int] = {}
    start, end = (
        np.array([situations.setdefault(rename(text, words), len(situations)) for text in texts])
        for texts in ([s.situation for s in stretches], [s.next_situation for s in stretches])
    )
    asked = (pooled(s.prompt, s.instruction, words) for s in stretches)
    key = np.array([keys.setdefault(texts, len(keys)) for texts in asked])
    earned, carried = np.array([_backup(s, discount) for s in stretches]).T
    tolerance = _TOLERANCE * max(1.0, np.abs(earned).max())
    episodes, episode = np.unique([s.episode for s in stretches], return_inverse=True)

    def fit(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        def mean_by(index: np.ndarray, amounts: np.ndarray, size: int) -> np.ndarray:
            total = np.bincount(index, weights, size)
            return np.bincount(index, weights * amounts, size) / np.maximum(total, 1e-12)

        values, change = np.zeros(len(situations)), np.inf
        while change > tolerance:  # a contraction, since the discount is below 1
            updated = mean_by(start, earned + carried * values[end], len(situations))
            values, change = updated, np.abs(updated - values).max()
        return values, mean_by(key, earned + carried * values[end] - values[start], len(keys))

    values, advantages = fit(np.ones(len(stretches)))
    draws = np.random.default_rng(seed).exponential(size=(RESAMPLES, len(episodes)))
    resampled = np.array([fit(weights[episode])[1] for weights in draws])  # a Bayesian bootstrap
    tries = np.bincount(key)
    return Values(discount, dict(zip(situations, values.tolist(), strict=True)), words), [
        Advantage(*texts, int(tries[k]), float(advantages[k]), resampled[:, k].tolist())
        for texts, k in keys.items()
    ]


def _backup(stretch: Stretch, discount: float) -> tuple[float, float]:
    """The discounted reward of a stretch, and the weight on the value of where it ended."""
    earned = sum(discount**step * reward for step, reward in enumerate(stretch.rewards))
    return earned, 0.0 if stretch.terminated else discount ** len(stretch.rewards)
