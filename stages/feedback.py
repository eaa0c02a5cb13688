"""Each model gives the other feedback: round/rollouts -> round/feedback."""

from tandem import run_stage

run_stage("feedback")
