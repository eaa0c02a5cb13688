"""Logged requests and people's feedback become the task's cases, examples and labels.

Before a round, Tandem copies what is new in inbox/ and on MLflow's traces to data/intake/. So the
round reproduces without either.
"""

from tandem import Report, Stage, run_stage
from tandem.workspace.intake import taken


def intake(stage: Stage) -> Report:
    out, steps = stage.writes("round/intake"), stage.recipe.steps
    (out / ".gitkeep").touch()  # DVC keeps no empty folder
    heard = list(taken(stage.job.root)) if hasattr(steps, "intake") else []
    return steps.intake(stage.job, heard, out) if heard else Report()


if __name__ == "__main__":
    run_stage("intake", intake)
