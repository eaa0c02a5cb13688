"""Which adapter a text recipe's model has, before and after its first training."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from tandem.lm.adapter import write_start
from tandem.lm.model import if_filled
from tandem.recipes.interface import Job


class Adapters:
    """`warm` gives a role's adapter in round 0, or None if that is the bare model."""

    def __init__(self, warm: Callable[[Job[Any], str], Path | None]) -> None:
        self._warm = warm

    def find(self, job: Job[Any], role: str, folder: Path | None) -> Path | None:
        """The adapter that a model's folder stands for, or None for the bare model."""
        if not job.params.model(role).trains:
            return None
        return if_filled(folder) or self._warm(job, role)

    def write_untrained(self, job: Job[Any], role: str, out: Path) -> None:
        if (model := job.params.model(role)).trains:
            seed = job.seed("adapter")
            write_start(model.model, self._warm(job, role), model.lora_rank, seed, out)
