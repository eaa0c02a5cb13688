"""What the trials of each arm add up to: a curve, a final score and a cost."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tandem.comparing.trial import Trial
from tandem.learning.bootstrap import over_seeds
from tandem.recipes.interface import Recipe

COSTS = ("steps", "model_calls", "minutes")
Arms = Mapping[str, Sequence[Trial]]  # a trial for each seed


def summarise(arms: Arms, rounds: int, recipe: Recipe) -> dict[str, Any]:
    """What `tandem compare --json` prints. Gains are over the first arm."""
    first = next(iter(arms.values()))
    found = {}
    for name, trials in arms.items():
        curve = _curve(trials, rounds, recipe)
        found[name] = {key: x for key, x in curve[-1].items() if key != "round"} | {
            "scores": [float(np.mean(trial.scores(rounds))) for trial in trials],
            "as_trained": float(np.mean([trial.as_trained(rounds) for trial in trials])),
            **_gain(trials, first, rounds),
            "curve": curve,
        }
    return {
        "recipe": first[0].params.get("recipe"),
        "seeds": [trial.params.get("seed") for trial in first],
        "rounds": rounds,
        "unit": recipe.unit,
        "arms": found,
    }


def _curve(trials: Sequence[Trial], rounds: int, recipe: Recipe) -> list[dict[str, float]]:
    """The costs are sums up to each round, and means over the seeds."""
    curve, spent = [], dict.fromkeys(COSTS, 0.0)
    for number in range(rounds + 1):
        if number:
            costs = [trial.cost(number, recipe) for trial in trials]
            spent = {key: spent[key] + float(np.mean([x[key] for x in costs])) for key in COSTS}
        score = over_seeds([trial.scores(number) for trial in trials])
        curve.append({"round": number, **score._asdict(), **spent})
    return curve


def _gain(ours: Sequence[Trial], theirs: Sequence[Trial], rounds: int) -> dict[str, float | None]:
    """None for the first arm itself, and for one with other cases or another reward."""
    paired = list(zip(ours, theirs, strict=True))
    if ours is theirs or any(a.yardstick() != b.yardstick() for a, b in paired):
        return dict.fromkeys(("gain", "gain_low", "gain_high"))
    scores, others = ([trial.scores(rounds) for trial in arm] for arm in (ours, theirs))
    return dict(over_seeds(scores, others).named("gain"))
