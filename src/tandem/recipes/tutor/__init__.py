"""A small chat model learns the user's task from its reward, and from a teacher's corrections.

`steps.py` is a round, `feedback.py` the teacher's part, and `learning.py` the student's.
"""

from collections.abc import Mapping
from typing import Any

from tandem.recipes.texts import STRUCTURAL, text_recipe
from tandem.recipes.tutor.checks import check
from tandem.recipes.tutor.params import ENVIRONMENT, JUDGES, TutorParams

_FROZEN: dict[str, Any] = {"feedback.rl": False, "task.warm_start.teacher_epochs": 0}
_ALONE = _FROZEN | {"feedback.cases": 0}


def _implied(given: Mapping[str, Any]) -> dict[str, Any]:
    if given.get("task.environment") and "task.reward" not in given:
        return {"task.reward": ENVIRONMENT}
    return {"task.verified": 0.8} if given.get("task.reward") == JUDGES else {}


RECIPE = text_recipe(
    __name__,
    schema=TutorParams,
    check=check,
    structural=STRUCTURAL,
    warm_start=lambda params: params.task.examples,
    datasets=(
        "`student-answers` sets an answer that the reward verified over one of the student's "
        "failures. `teacher-corrections` sets one over a mistake of the teacher's, or over a "
        "correction that the student finds less likely. Its prompts hold the teacher's notes."
    ),
    tiny={
        "teacher.model": "HuggingFaceTB/SmolLM2-135M-Instruct",
        "task.warm_start.epochs": 1,
        "rollouts.prompts": 8,
        "task.warm_start.teacher_epochs": 1,
        "feedback.cases": 4,
        "feedback.min_pairs": 1,
        "train_student.steps": 4,
        "evaluate.prompts": 8,
        "evaluate.gate_prompts": 8,
        "evaluate.repairs": 4,
    },
    arms=lambda params: {
        "mutual": {"feedback.rl": True},
        "frozen": _FROZEN,
        "alone": _ALONE,
        "sft": _ALONE | {"rollouts.prompts": 0, "train_student.steps": 0},
    },
    counted=("attempts", "corrections"),
    unit="answers",
    implied=_implied,
)
