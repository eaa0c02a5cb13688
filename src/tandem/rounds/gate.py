"""Decides which pair is the champion, and which pair trains on."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tandem.learning.statistics import p_better
from tandem.params import Promote
from tandem.recipes.interface import Health

PARENT = "parent_teacher_parent_student"
CANDIDATE = "new_teacher_new_student"
CHAMPION = "champion"
ROLES = ("teacher", "student")
# The four pairings and the new models in each, those with most first.
PAIRINGS = {
    CANDIDATE: ("teacher", "student"),
    "parent_teacher_new_student": ("student",),
    "new_teacher_parent_student": ("teacher",),
    PARENT: (),
}


class Verdict(NamedTuple):
    champion: str  # the name of a pairing, or CHAMPION if it stays
    training: str
    reason: str
    p_value: float = math.nan

    @property
    def promoted(self) -> bool:
        return self.champion != CHAMPION


@dataclass(frozen=True)
class NewModel:
    finite: bool  # whether all its weights are
    health: Health

    def objection(self, limits: Promote) -> str:
        """Why the guards refuse this model, or nothing."""
        health = self.health
        if not self.finite or not all(map(math.isfinite, vars(health).values())):
            return "has weights or outputs that are not finite"
        if health.collapse > limits.max_collapse:
            return f"has collapsed ({health.collapse:.3f}, limit {limits.max_collapse:g})"
        for drift, limit, anchor in (
            (health.drift_from_parent, limits.max_drift_from_parent, "its parent"),
            (health.drift_from_start, limits.max_drift_from_start, "round 0"),
        ):
            if drift > limit:
                return f"drifted too far from {anchor} (KL {drift:.3g}, limit {limit:g})"
        return ""


def decide(
    scores: Mapping[str, Sequence[float]],
    new: Mapping[str, NewModel],
    limits: Promote,
    seed: int,
    levels: Mapping[str, Mapping[str, float]] | None = None,
) -> Verdict:
    """`scores` are the gate's cases for each pairing and the champion, and `levels` their means on
    each level of a curriculum. `new` holds the models that this round trained, by role.
    """
    objections = {role: why for role, model in new.items() if (why := model.objection(limits))}
    remarks = [f"the new {role} {why}" for role, why in objections.items()]
    remarks += [f"the {role} was not trained" for role in ROLES if role not in new]
    sound = set(new) - set(objections)
    entrants = [name for name, roles in PAIRINGS.items() if roles and sound.issuperset(roles)]
    faults = {name: why for name in entrants if (why := _fault(name, scores, levels or {}, limits))}
    remarks += [f"{_label(name)} {why}" for name, why in faults.items()]
    fit = [name for name in entrants if name not in faults]

    def verdict(champion: str, training: str, reason: str, p: float = math.nan) -> Verdict:
        opening = "Refused" if champion == CHAMPION else "Promoted"
        return Verdict(champion, training, f"{opening}: {'; '.join([reason, *remarks])}.", p)

    if not fit:
        return verdict(CHAMPION, PARENT, "there is no sound new model to test")
    if not np.isfinite(scores[CHAMPION]).all():
        return verdict(CHAMPION, fit[0], "the champion's own scores are not finite")

    def p(name: str, other: str) -> float:
        return p_better(scores[name], scores[other], seed)

    # Both new models are kept, unless dropping one is clearly better.
    alpha = 1 - limits.confidence
    best = max(fit, key=lambda name: float(np.mean(scores[name])))
    entrant = best if p(best, fit[0]) <= alpha else fit[0]
    # Any of the entrants might have been chosen, so they share the allowed error (Bonferroni).
    p_value = min(1.0, p(entrant, CHAMPION) * len(fit))

    facts = (
        f"{_label(entrant)} scored {np.mean(scores[entrant]):.3f} against the champion's "
        f"{np.mean(scores[CHAMPION]):.3f} on {len(scores[entrant]):,} paired cases"
    )
    test = f"at {100 * limits.confidence:g}% confidence"
    shown = "p < 0.001" if p_value < 0.001 else f"p = {p_value:.3f}"
    if p_value <= alpha:
        return verdict(entrant, entrant, f"{facts}, better {test} ({shown})", p_value)
    if p(CHAMPION, entrant) <= alpha:
        worse = f"{facts}, worse {test}, so training restarts from the champion"
        return verdict(CHAMPION, CHAMPION, worse, p_value)
    return verdict(CHAMPION, entrant, f"{facts}, no clear gain {test} ({shown})", p_value)


def _fault(
    pairing: str,
    scores: Mapping[str, Sequence[float]],
    levels: Mapping[str, Mapping[str, float]],
    limits: Promote,
) -> str:
    """Why the guards refuse a pairing of sound models, or nothing."""
    if not np.isfinite(scores[pairing]).all():
        return "scored what is not finite"
    for level, before in levels.get(CHAMPION, {}).items():
        if before - (now := levels[pairing][level]) > limits.max_forgetting:
            return f"has forgotten {level} ({now:.3f} against the champion's {before:.3f})"
    return ""


def _label(pairing: str) -> str:
    roles = PAIRINGS[pairing]
    return "the new pair" if len(roles) == 2 else f"the pair with only the new {roles[0]}"
