"""The flow behind `tandem run` and `tandem schedule`.

Prefect shows each step as a task, and retries it; DVC decides what is stale.
"""

# Importing Tandem switches Prefect's telemetry off, so it comes first.
from tandem import Night, Workspace

# isort: split
from prefect import State, flow, task
from prefect.states import Completed


@flow(name="tandem-rounds", persist_result=False)
def run_rounds(directory: str, rounds: int | None = None, hours: float | None = None) -> State:
    with Night(Workspace(directory), rounds, hours) as night:
        for step in night.steps():
            state = task(step.work, **step.options)(return_state=True)
            state.result(raise_on_failure=not step.optional)
    return Completed(name=night.outcome, message=night.summary)
