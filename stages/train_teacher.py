"""The teacher learns: round/preferences/teacher -> round/train_teacher."""

from tandem import run_stage

run_stage("train_teacher")
