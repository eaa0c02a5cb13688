"""DPO or KTO on a text recipe's adapter, with the parent as the reference."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tandem.datasets.preferences import unpair
from tandem.datasets.records import Preference
from tandem.lm.finetune import train_dpo, train_kto
from tandem.recipes.adapters import tuner_for
from tandem.recipes.interface import Job, Report, untouched
from tandem.text.params import OnPairs


def train_on_pairs(
    job: Job[Any],
    role: str,
    pairs: Sequence[Preference],
    out: Path,
    method: str = "dpo",
    openings: bool = False,
    in_order: bool = False,
) -> Report:
    """The settings are those of the section `train_ROLE`."""
    settings: OnPairs = getattr(job.params, f"train_{role}")
    if not job.params.model(role).trains:
        return untouched(role, "it is an endpoint")
    if not settings.epochs:
        return untouched(role, f"train_{role}.epochs is 0")
    if not pairs:
        return untouched(role, "there are no preference pairs")
    lm = (tuner := tuner_for(job, role)).lm
    fitting = [
        pair for pair in pairs if lm.holds(pair.prompt, (pair.chosen, pair.rejected), openings)
    ]
    labelled = unpair(fitting)
    size = len(labelled) if method == "kto" else len({pair.prompt for pair in fitting})
    if not size:
        return untouched(role, f"no pair is usable, or short enough for {role}.max_tokens")

    shared: dict[str, Any] = {
        "steps": settings.epochs * math.ceil(size / settings.batch_prompts),
        "batch_prompts": settings.batch_prompts,
        "beta": settings.beta,
        "likelihood_weight": settings.likelihood_weight,
        "seed": None if in_order else job.seed(),
    }
    with tuner:
        if method == "kto":
            curve = train_kto(tuner, labelled, **shared)
        else:
            curve = train_dpo(tuner, fitting, choice_weight=0, openings=openings, **shared)
    tuner.save(out)
    return Report({"steps": len(curve), "too_long": len(pairs) - len(fitting)}, curve)
