"""Scores the four pairings of parent and new models, and the champion, on the same cases."""

import hashlib
import json
import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any, Self

import numpy as np

from tandem.datasets.records import read_json, read_numbers, write_json
from tandem.learning.statistics import estimate, mean_interval
from tandem.recipes.interface import ROLES, Pair, Report, Row
from tandem.rounds import cases
from tandem.rounds.gate import CANDIDATE, CHAMPION, PAIRINGS
from tandem.rounds.stage import Stage
from tandem.workspace import state
from tandem.workspace.layout import EPISODES, EXAMPLE, START

UNTRAINED = "untrained"  # among the fixed scores, in a round that measured the baseline
_TEXTS = ("yardstick", "guarded", "cases")


@dataclass(frozen=True)
class Scores:
    """An `Evaluation` with every pairing under its own name. Each field is a JSON file."""

    gate: dict[str, list[float]]
    fixed: dict[str, list[float]]
    levels: dict[str, dict[str, float]]
    health: dict[str, dict[str, float]]
    trials: dict[str, list[float]]
    recurring: bool
    yardstick: str
    guarded: dict[str, list[str]]
    cases: list[Row]
    pass_mark: float  # NaN if the recipe has none

    def save(self, folder: Path) -> None:
        for name, value in vars(self).items():
            write_json(folder / f"{name}.json", value)

    @classmethod
    def load(cls, folder: Path) -> Self:
        readers = {x.name: read_json if x.name in _TEXTS else read_numbers for x in fields(cls)}
        return cls(**{name: read(folder / f"{name}.json") for name, read in readers.items()})

    def measure(self, name: str) -> str:
        """Scoring is deterministic, so for one pair only other cases or rewards change it."""
        return hashlib.sha256(json.dumps([self.yardstick, self.fixed[name]]).encode()).hexdigest()


def combine(parent: Path, new: Pair) -> dict[str, Pair]:
    """The parent comes first, so that a model that was not trained is shown as the parent's."""
    old = state.training_pair(parent)
    pairs = {
        name: Pair(*(getattr(new if role in roles else old, role) for role in ROLES))
        for name, roles in reversed(PAIRINGS.items())
    }
    return pairs | {CHAMPION: state.champion_pair(parent)}


def score(stage: Stage, pairs: Mapping[str, Pair]) -> tuple[Scores, Report]:
    """Pairings of the same two models play once."""
    start, evaluate = stage.folder / START, stage.recipe.steps.evaluate
    pairs = {name: state.with_weights(pair, start) for name, pair in pairs.items()}
    first: dict[tuple[int, int], str] = {}
    plays_as = {
        name: first.setdefault((state.origin(pair.teacher), state.origin(pair.student)), name)
        for name, pair in pairs.items()
    }
    result = evaluate(stage.job, pairs[CANDIDATE], {name: pairs[name] for name in first.values()})
    gate, fixed = (
        {name: list(map(float, scores[same])) for name, same in plays_as.items()}
        for scores in (result.gate, result.fixed)
    )
    old, new = (result.results.get(plays_as[name], []) for name in (CHAMPION, CANDIDATE))
    scores = Scores(
        gate,
        fixed,
        {name: result.levels.get(same, {}) for name, same in plays_as.items()},
        {role: vars(getattr(result, role)) for role in ROLES},
        {role: list(map(float, gains)) for role, gains in result.trials.items()},
        result.recurring,
        result.yardstick,
        {name: result.guarded.get(same, []) for name, same in plays_as.items()},
        cases.tabulate(old, new, result.pass_mark),
        math.nan if result.pass_mark is None else result.pass_mark,
    )
    if not stage.before.champion:
        fixed[UNTRAINED] = fixed[CHAMPION]
    elif scores.measure(CHAMPION) != stage.before.measure:
        again = evaluate(stage.job, pairs[CANDIDATE], {UNTRAINED: Pair.inside(start)})
        fixed[UNTRAINED] = list(map(float, again.fixed[UNTRAINED]))
    metrics, files = _metrics(scores) | result.metrics, {EXAMPLE.name: result.example}
    return scores, Report(metrics, samples=result.samples, note=result.note, files=files)


def show(stage: Stage, pair: Pair, out: Path) -> None:
    """A picture or a text of the pair at work, and the same episodes for MLflow's traces."""
    pair = state.with_weights(pair, stage.folder / START)
    file = (out / stage.recipe.shown_as).with_stem("candidate")
    episodes = stage.recipe.steps.play(stage.job, pair, file)
    write_json(out / EPISODES, list(map(asdict, episodes)))


def _metrics(scores: Scores) -> dict[str, Any]:
    metrics = {f"gate_{name}": float(np.mean(x)) for name, x in scores.gate.items()}
    metrics |= {f"gate_level_{n}": x for n, x in enumerate(scores.levels[CANDIDATE].values(), 1)}
    if scores.cases:
        metrics |= {f"cases_{change}": x for change, x in cases.count(scores.cases).items()}
    for role, gains in scores.trials.items():
        metrics |= {f"{role}_trials": len(gains), f"{role}_trial_gain": sum(gains)}
    for name in scores.gate:
        metrics |= estimate(scores.fixed[name]).named(f"fixed_{name}")
    for role in ROLES:
        # On each case, what the new model adds to its parent, averaged over both partners.
        signs = {name: 1 if role in new else -1 for name, new in PAIRINGS.items()}
        gains = np.sum([np.array(scores.fixed[name]) * sign for name, sign in signs.items()], 0) / 2
        metrics |= mean_interval(gains).named(f"{role}_gain")
        metrics |= {f"{role}_{key}": x for key, x in scores.health[role].items()}
    return metrics
