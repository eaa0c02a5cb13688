"""The parent pair attempts the task: parent/ -> round/rollouts."""

from tandem import run_stage

run_stage("rollouts")
