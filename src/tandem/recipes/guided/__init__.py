"""A guide writes part of each completion, so that the learner explores from better places.

After arXiv 2306.11816. `algorithms.py` is its table, `learning.py` its loop, `steps.py` a round.
"""

from typing import Any, get_args

from tandem.recipes.guided.checks import check
from tandem.recipes.guided.params import Algorithm, GuidedParams
from tandem.recipes.guided.presets import PRESETS
from tandem.recipes.texts import text_recipe

_FROZEN: dict[str, Any] = {"rollouts.prompts": 0}

RECIPE = text_recipe(
    __name__,
    schema=GuidedParams,
    check=check,
    warm_start=lambda params: params.task.title if params.task.starts_warm else None,
    datasets=(
        "`teacher-openings` ranks a guide's openings (arXiv 2306.11816) by the reward that the "
        "learner reached from them. They are beginnings of completions, and end in mid-text."
    ),
    presets=PRESETS,
    tiny={
        "task.warm_start.steps": 4,
        "rollouts.prompts": 8,
        "train_student.iterations": 3,
        "train_student.episodes": 16,
        "evaluate.prompts": 16,
        "evaluate.gate_prompts": 16,
    },
    arms=lambda params: {
        "mutual": {"feedback.rl": True},
        "frozen": _FROZEN,
        **{name: _FROZEN | {"train_student.algorithm": name} for name in get_args(Algorithm)},
    },
    counted=("completions", "episodes"),
    unit="episodes",
)
