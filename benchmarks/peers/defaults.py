"""The default round's settings, which the races take their sizes from."""

from pathlib import Path
from typing import Any

from tandem.params import ParamsFile
from tandem.recipes import resolve
from tandem.recipes.interface import Job, Pair
from tandem.recipes.subgoals import RECIPE

CAUSAL = "HuggingFaceTB/SmolLM2-135M-Instruct"
NOWHERE = Path("runs/benchmarks/nowhere")  # stands for an untrained model


def default_job(overrides: dict[str, Any] | None = None) -> Job[Any]:
    file = ParamsFile.read(RECIPE.defaults)
    file.update(overrides or {})
    return Job(resolve(file, Path())[1], 1, "bench", Pair.inside(NOWHERE), NOWHERE)
