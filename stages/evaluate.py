"""The four pairings and the champion meet the same held-out cases -> round/evaluate."""

from tandem import run_stage

run_stage("evaluate")
