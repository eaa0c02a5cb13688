"""A teacher names subgoals, a student carries them out, and each gives the other feedback.

After arXiv 2401.06603. `steps.py` holds the algorithm, in the order of a round.
"""

from tandem.recipes.interface import SLOW_IMPORTS, Recipe
from tandem.recipes.subgoals.arms import arms
from tandem.recipes.subgoals.params import SubgoalsParams, check
from tandem.template import template_folder

_STUDENT = (f"{__name__}.steps", "envpool", *SLOW_IMPORTS)
_TEACHER = ("tandem.lm.adapter", "tandem.lm.finetune")

RECIPE = Recipe(
    schema=SubgoalsParams,
    defaults=template_folder() / "params.yaml",
    steps_module=f"{__name__}.steps",
    shown_as="champion.gif",
    check=check,
    models=lambda params: ("teacher.model",) if params.teacher.has_model else (),
    imports=lambda params: _STUDENT + (_TEACHER if params.teacher.has_model else ()),
    datasets="The teacher's pairs are instructions in one situation, by how the student fared "
    "after them. The student's are the teacher's first and second guess at what an event followed.",
    presets={
        "demo": {"teacher.judges": True, "task.strict": True, "teacher.rename": True},
        "hard": {
            "task.level": "PutNextLocal",
            "teacher.rename": True,
            "rollouts.steps": 65536,
            "train_student.steps": 393216,
            "train_student.envs": 128,
            "train_student.minibatch": 512,
            "evaluate.gate_episodes": 200,
        },
    },
    tiny={
        "task.level": "GoToRedBallNoDists",
        "rollouts.steps": 4096,
        "train_teacher.steps": 4,
        "train_student.steps": 8192,
        "evaluate.episodes": 64,
        "evaluate.gate_episodes": 64,
    },
    structural=("teacher.model", "student.hidden", "student.memory", "teacher.lora_rank"),
    retired=(
        "preferences.endorse_share",
        "preferences.endorse_by",
        "train_student.imitation_weight",
    ),
    alone={"teacher.kind": "none", "teacher.realtime_feedback": False},
    arms=arms,
    counted=("env_steps",),
    unit="environment steps",
)
