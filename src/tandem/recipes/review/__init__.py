"""A student drafts and revises, a teacher reviews, and each learns from what worked.

After arXiv 2408.08688. `loop.py` is its feedback loop, and `steps.py` is a round.
"""

from collections.abc import Mapping
from typing import Any

from tandem.recipes.interface import ROLES
from tandem.recipes.review.checks import check
from tandem.recipes.review.params import BUILT_IN, ReviewParams
from tandem.recipes.texts import text_recipe


def _for_own_task(given: Mapping[str, Any]) -> dict[str, Any]:
    """The built-in task's T5 is quick, but it cannot write a brace or a line break."""
    chat = {"model": "HuggingFaceTB/SmolLM2-135M-Instruct", "max_tokens": 1024}
    is_own = given.get("task.prompts", BUILT_IN) != BUILT_IN
    roles = [role for role in ROLES if is_own and f"{role}.model" not in given]
    return {f"{role}.{key}": value for role in roles for key, value in chat.items()}


RECIPE = text_recipe(
    __name__,
    schema=ReviewParams,
    check=check,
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
    arms=lambda params: {
        "mutual": {"feedback.rl": True},
        "frozen": {"feedback.rl": False},
        "untaught": {"feedback.rl": True, "train_student.epochs": 0},
    },
    counted=("drafts",),
    unit="drafts",
    implied=_for_own_task,
)
