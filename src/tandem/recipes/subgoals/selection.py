"""Turns advantages into pairs for the teacher."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby
from math import hypot

import numpy as np

from tandem.datasets.records import Preference
from tandem.recipes.subgoals.params import Preferences
from tandem.recipes.subgoals.records import Advantage


def make_pairs(
    advantages: Sequence[Advantage], settings: Preferences, seed: int
) -> Iterator[Preference]:
    """Each instruction that is clearly worse than its prompt's best loses to one that is not.

    Were that always the best, the teacher would drop others as good, and could get stuck on one.
    A few prompts stand for each situation, so that a common one does not crowd out a rare one.
    """

    def is_clear(gap: float, error: float) -> bool:
        return gap > max(settings.min_errors * error, 1e-6)

    rng, taken = np.random.default_rng(seed), Counter[str]()
    for (situation, prompt), own in groupby(advantages, lambda x: (x.situation, x.prompt)):
        taken[situation] += 1
        if taken[situation] > settings.prompts_per_situation:
            continue
        rows = [x for x in own if x.tries >= settings.min_tries]
        best = max((x.advantage for x in rows), default=0.0)
        good = [x for x in rows if not is_clear(best - x.advantage, x.error)]
        for worse in (x for x in rows if is_clear(best - x.advantage, x.error)):
            leads = [(x, x.advantage - worse.advantage, hypot(x.error, worse.error)) for x in good]
            if clear := [lead for lead in leads if is_clear(*lead[1:])]:
                chosen, gap, error = clear[rng.integers(len(clear))]
                yield Preference(prompt, chosen.instruction, worse.instruction, gap, error)
