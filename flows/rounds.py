"""The flow behind `tandem run` and `tandem schedule`.

Each stage of dvc.yaml is a task of that name, which waits for the stages that it depends on.
Prefect shows the tasks and retries them; DVC decides what is stale.
"""

# Importing Tandem switches Prefect's telemetry off, so it comes first.
from tandem import Night, Step, Workspace

# isort: split
from prefect import State, flow, task
from prefect.states import Completed


@flow(name="tandem-rounds", persist_result=False)
def run_rounds(directory: str, rounds: int | None = None, hours: float | None = None) -> State:
    with Night(Workspace(directory), rounds, hours) as night:
        last: list[State] = []
        for round_ in night.rounds():
            for step in round_.before:  # an overdue push, new feedback, and a copy of the inputs
                last = [run(step, after=last)]

            stages: dict[str, State] = {}
            for step in round_.stages:  # warm_start, rollouts, feedback, ... promote, and your own
                stages[step.name] = run(step, after=[stages[name] for name in step.needs] or last)

            needed = {name for step in round_.stages for name in step.needs}
            last = [state for name, state in stages.items() if name not in needed] or last
            for step in round_.after:  # commit, checkout, track, push, prune
                last = [run(step, after=last)]
    return Completed(name=night.outcome, message=night.summary)


def run(step: Step, after: list[State]) -> State:
    """One task at a time, since a stage takes all of its `threads`."""
    done = [state for state in after if state.is_completed()]  # an optional step may have failed
    state: State = task(step.work, **step.options)(wait_for=done, return_state=True)
    state.result(raise_on_failure=not step.optional)
    return state
