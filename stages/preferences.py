"""Feedback becomes a dataset for each model: round/feedback -> round/preferences."""

from tandem import run_stage

run_stage("preferences")
