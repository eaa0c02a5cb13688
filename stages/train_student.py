"""The student learns: round/preferences/student -> round/train_student."""

from tandem import run_stage

run_stage("train_student")
