"""The gate picks the champion and the next parent: round/evaluate -> round/promote."""

from tandem import run_stage

run_stage("promote")
