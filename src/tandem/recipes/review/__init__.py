"""A student drafts and revises, a teacher reviews, and each learns from what worked.

After arXiv 2408.08688. `loop.py` is its feedback loop, and `steps.py` is a round.
"""

from pathlib import Path

from tandem.recipes.interface import SLOW_IMPORTS, Recipe
from tandem.recipes.params import local_keys
from tandem.recipes.review.checks import check
from tandem.recipes.review.params import ReviewParams

RECIPE = Recipe(
    schema=ReviewParams,
    defaults=Path(__file__).with_name("params.yaml"),
    steps_module=f"{__name__}.steps",
    shown_as="champion.txt",
    check=check,
    models=lambda params: local_keys(params.model_names()),
    imports=lambda params: (f"{__name__}.steps", *SLOW_IMPORTS),
    warm_start=lambda params: params.task.examples,
    datasets=(
        "Made by the feedback loop of arXiv 2408.08688. `student-single` improves a model alone: "
        "its prompt is the task. `student-loop` improves the loop: its prompt also holds a draft "
        "and its reviews. `teacher-critiques` ranks critiques by what the revision gained."
    ),
    tiny={
        "task.warm_start.steps": 12,
        "rollouts.prompts": 8,
        "evaluate.prompts": 8,
        "evaluate.gate_prompts": 8,
    },
    structural=("teacher.model", "student.model", "teacher.lora_rank", "student.lora_rank"),
    arms=lambda params: {
        "mutual": {"feedback.rl": True},
        "frozen": {"feedback.rl": False},
        "untaught": {"feedback.rl": True, "train_student.epochs": 0},
    },
    counted=("drafts",),
    unit="drafts",
)
