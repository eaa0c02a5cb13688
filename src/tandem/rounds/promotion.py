"""Puts a round's scores before the gate, and turns its verdict into the next round's state."""

from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

from tandem.learning.statistics import estimate
from tandem.recipes.interface import Health, Pair, Report
from tandem.rounds import gate
from tandem.rounds.pairings import UNTRAINED, Scores
from tandem.rounds.stage import Stage
from tandem.workspace import state

CEILING = 0.99  # the share of held-out cases that pass, above which no gain could be told


def judge(stage: Stage, scores: Scores, new: Pair) -> gate.Verdict:
    trained = {
        role: gate.NewModel(
            _is_finite(model), Health(**scores.health[role]), scores.trials.get(role)
        )
        for role, model in vars(new).items()
        if state.origin(model) == stage.job.round
    }
    # The fixed cases have no say in the test, but a pair that breaks on them is unsound.
    cases = {
        name: each if np.isfinite(scores.fixed[name]).all() else [np.nan]
        for name, each in scores.gate.items()
    }
    adds_up = not scores.recurring and not _is_rescored(stage.before, scores)
    earlier = stage.before.evidence if adds_up else []
    return gate.decide(
        cases, trained, stage.job.params.promote, scores.levels, earlier, scores.guarded
    )


def advance(
    before: state.State, scores: Scores, verdict: gate.Verdict
) -> tuple[state.State, Report]:
    number, rescored, fixed = before.round + 1, int(_is_rescored(before, scores)), scores.fixed
    score, previous = (estimate(fixed[name]) for name in (verdict.champion, gate.CHAMPION))
    chart = list(before.scores)
    if rescored or not chart:
        chart.append({"step": before.round, **previous._asdict(), "rescored": rescored})
    chart.append({"step": number, **score._asdict(), "rescored": 0})
    after = state.State(
        number,
        number if verdict.promoted else before.champion,
        chart,
        estimate(fixed[UNTRAINED])._asdict() if UNTRAINED in fixed else before.baseline,
        scores.measure(verdict.champion),
        list(map(list, verdict.evidence)),
    )
    metrics = {
        **score._asdict(),
        "previous_score": previous.score,
        "baseline": after.baseline["score"],
        "promoted": int(verdict.promoted),
        "champion": after.champion,
        "rescored": rescored,
        "p_value": verdict.p_value,
        "at_ceiling": int(_is_at_ceiling(scores, verdict)),
    }
    return after, Report(metrics, curve=chart, note=verdict.reason)


def _is_at_ceiling(scores: Scores, verdict: gate.Verdict) -> bool:
    """Rewards that differ above the pass mark may rise further, until a round gains nothing."""
    each = [np.array(x[verdict.champion]) for x in (scores.gate, scores.fixed)]
    may_rise = verdict.promoted and max(x.max() for x in each) > scores.pass_mark
    return not may_rise and all(np.mean(x >= scores.pass_mark) >= CEILING for x in each)


def _is_rescored(before: state.State, scores: Scores) -> bool:
    return before.measure not in ("", scores.measure(gate.CHAMPION))


def _is_finite(model: Path) -> bool:
    files = model.rglob("*.safetensors")
    return all(np.isfinite(tensor).all() for file in files for tensor in load_file(file).values())
