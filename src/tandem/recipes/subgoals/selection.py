"""Turns advantages into pairs for the teacher."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from tandem.datasets.records import Preference
from tandem.recipes.subgoals.params import Preferences
from tandem.recipes.subgoals.prompts import Words, rename, restore_names
from tandem.recipes.subgoals.records import Advantage


def make_pairs(
    advantages: Sequence[Advantage],
    prompts: Sequence[str],
    words: Words,
    settings: Preferences,
    seed: int,
) -> list[Preference]:
    """Pair each situation's best instruction with those that were clearly worse.

    `prompts` are the real ones. A few stand for each situation, so that a common situation does
    not crowd out a rare one.
    """
    tried: dict[str, list[Advantage]] = defaultdict(list)
    for row in advantages:
        if row.tries >= settings.min_tries:
            tried[row.prompt].append(row)
    examples: dict[str, list[str]] = defaultdict(list)
    for i in np.random.default_rng(seed).permutation(len(prompts)):
        examples[rename(prompts[i], words)].append(prompts[i])

    pairs = []
    for situation, rows in tried.items():
        best = max(rows, key=lambda row: row.advantage)
        for row in rows:
            gap = best.advantage - row.advantage
            error = float(np.subtract(best.resampled, row.resampled).std(ddof=1))
            if gap <= max(settings.min_errors * error, 1e-6):
                continue
            for prompt in examples[situation][: settings.prompts_per_situation]:
                chosen, rejected = (
                    restore_names(r.instruction, prompt, words) for r in (best, row)
                )
                pairs.append(Preference(prompt, chosen, rejected, gap, error))
    return pairs
