"""The flow behind `tandem run`. Prefect shows each stage as a task; DVC decides what is stale."""

from collections.abc import Callable

# Importing Tandem switches Prefect's telemetry off, so it comes first.
from tandem import STAGES, Draft, Workspace

# isort: split
from prefect import flow, task
from prefect.cache_policies import NO_CACHE


@flow(name="tandem-rounds")
def run_rounds(directory: str, rounds: int = 1) -> None:
    workspace = Workspace(directory)
    with workspace.lock():
        for _ in range(rounds):
            draft = Draft(workspace)
            as_task("start", draft, draft.start)
            for stage in STAGES:
                as_task(stage, draft, draft.run, stage)
            as_task("commit", draft, draft.commit)
            as_task("track", draft, draft.track)


def as_task(name: str, draft: Draft, work: Callable[..., None], *args: str) -> None:
    @task(name=name, task_run_name=f"{name}, round {draft.number}", cache_policy=NO_CACHE)
    def step() -> None:
        work(*args)

    step()
