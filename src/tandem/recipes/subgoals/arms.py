"""The loop, with and without each of its parts. All arms take equally many steps."""

from typing import Any

from tandem import runtime
from tandem.recipes.subgoals.params import SubgoalsParams


def arms(params: SubgoalsParams) -> dict[str, dict[str, Any]]:
    from tandem.recipes.subgoals.rules import Rules

    has_met = Rules(params.task.level, runtime.current().root, params.teacher.judges).has_met
    judged = {} if has_met else {"teacher.judges": True}
    mutual = {"teacher.kind": "model", "feedback.rl": True, "feedback.llm": True}
    # With no language model there is no use for rollouts, so the student gets those steps too.
    steps = params.rollouts.steps + params.train_student.steps
    alone = {"rollouts.steps": 0, "train_student.steps": steps}
    return {
        "mutual": mutual,
        "frozen": mutual | {"feedback.rl": False},
        "unjudged": mutual | {"feedback.llm": False},
        "prompt": mutual | {"teacher.realtime_feedback": True, "train_teacher.steps": 0},
        "table": mutual | judged | {"teacher.kind": "table"},
        "random": (judged or alone) | {"teacher.kind": "random"},
        # The task's reward comes late, so it gets a longer horizon, and a bonus for exploring.
        "ppo": alone
        | {
            "teacher.kind": "none",
            "train_student.gamma": max(params.train_student.gamma, 0.99),
            "train_student.novelty_bonus": params.train_student.novelty_bonus or 0.005,
            "train_student.reward_weight": params.train_student.reward_weight or 1.0,
        },
    }
