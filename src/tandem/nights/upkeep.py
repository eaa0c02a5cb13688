"""What surrounds a round: feedback is collected, MLflow and the remotes are told, old files go."""

from collections.abc import Iterator

from tandem.datasets.logs import Heard
from tandem.errors import BadInput
from tandem.params import InboxSettings, Keep
from tandem.progress import say
from tandem.workspace import intake, push, retention
from tandem.workspace.inbox import Arrival, Inbox
from tandem.workspace.retention import spans
from tandem.workspace.workspace import Workspace


def collect(workspace: Workspace, settings: InboxSettings) -> None:
    """Copy what is new in inbox/ and on MLflow's traces to the data of the next round."""
    inbox, number = Inbox(workspace.root, settings), workspace.last_round() + 1
    intake.take(inbox, inbox.arrivals(), number)  # first, since MLflow may be down
    intake.take(inbox, _on_traces(workspace), number)


def _on_traces(workspace: Workspace) -> list[Arrival]:
    from tandem.tracking.sync import assessments

    return assessments(workspace) if workspace.last_round() else []


def forget(workspace: Workspace, text: str, dry_run: bool) -> list[Heard]:
    if not text.strip():
        raise BadInput("Give some text that the rows to forget hold.")
    with workspace.lock():
        workspace.check_settings()
        if not (settings := workspace.current_params().inbox_settings):
            return []
        inbox = Inbox(workspace.root, settings)
        arrivals = [*inbox.arrivals(), *_on_traces(workspace)]
        return intake.forget(inbox, arrivals, workspace.last_round() + 1, text, dry_run)


def track(workspace: Workspace, thorough: bool = False) -> None:
    say("  track")
    from tandem.tracking.sync import catch_up

    catch_up(workspace, thorough)


def sync(workspace: Workspace) -> None:
    """Try both MLflow and the remotes, whichever of them is down."""
    with workspace.lock():
        try:
            track(workspace, thorough=True)
        finally:
            if push.has_remote(workspace):
                push.push(workspace, workspace.current_params().night.stage_minutes)


def prune(workspace: Workspace, keep: Keep, dry_run: bool = False) -> Iterator[str]:
    """Apply the retention setting. Each line says what has just been deleted."""
    verb = "Would delete" if dry_run else "Deleted"
    found = retention.plan(workspace, keep)
    if not dry_run:
        retention.carry_out(workspace, found)
    if found.files:
        size = f"{len(found.files):,} files, {found.size / 1e6:,.1f} MB"
        yield f"{verb} the datasets and weights of round {spans(found.rounds)}: {size}."
    if found.remark:
        yield found.remark
    from tandem.tracking.sync import prune_runs

    if rounds := prune_runs(workspace, keep, dry_run):
        yield f"{verb} MLflow's artifacts, traces and model versions of round {spans(rounds)}."
    elif not found.files:
        yield "Nothing to delete: 'keep' in params.yaml keeps all that is here."


def prune_aloud(workspace: Workspace, keep: Keep) -> None:
    say("  prune")
    for line in prune(workspace, keep):
        say(f"    {line}")
