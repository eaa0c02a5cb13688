"""Commands that look after the record."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from tandem.cli.options import Directory
from tandem.errors import Failure
from tandem.progress import say

app = typer.Typer()


@app.command()
def reproduce(
    number: Annotated[int, typer.Option("--round", min=1, metavar="N", help="Which round.")],
    directory: Directory = Path(),
) -> None:
    """Compute a round again in a scratch copy, and compare. The status is 1 if it differs."""
    from tandem.rounds.reproduce import compare
    from tandem.workspace.workspace import Workspace

    found = compare(Workspace(directory), number)
    print(found)
    if found.output:
        sys.exit(1)


@app.command()
def rollback(
    to: Annotated[int, typer.Option(min=0, metavar="N", help="A promoted round, or 0.")],
    directory: Directory = Path(),
) -> None:
    """Make an earlier champion the champion again. Training goes on from it, and history stays."""
    from tandem.nights.upkeep import track
    from tandem.workspace.rollback import roll_back
    from tandem.workspace.workspace import Workspace

    workspace = Workspace(directory)
    roll_back(workspace, to)
    try:
        track(workspace)
    except Failure as error:
        say(f"Warning: {error} 'tandem sync' moves the registry's alias later.")
    print(f"The champion is round {to}, and round {workspace.last_round() + 1} trains on from it.")


@app.command()
def sync(directory: Directory = Path()) -> None:
    """Give MLflow and the remotes whatever they lack. It rebuilds a lost MLflow store."""
    from tandem.nights import upkeep
    from tandem.workspace.workspace import Workspace

    upkeep.sync(Workspace(directory))


@app.command()
def forget(
    text: Annotated[str, typer.Option(metavar="WORDS", help="That a row holds, in any case.")],
    directory: Directory = Path(),
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would go.")] = False,
) -> None:
    """Remove logged requests and people's feedback from all later rounds."""
    from tandem.datasets.conversation import request_in
    from tandem.nights import upkeep
    from tandem.workspace.workspace import Workspace

    gone = upkeep.forget(Workspace(directory), text, dry_run)
    for request in dict.fromkeys(request_in(row.prompt)[:200] for row in gone):
        print(repr(request))
    print(f"Rows that {'would be' if dry_run else 'are'} forgotten: {len(gone):,}.")


@app.command()
def prune(
    directory: Directory = Path(),
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would go.")] = False,
) -> None:
    """Delete the files of the rounds that `keep` in params.yaml does not keep."""
    from tandem.nights import upkeep
    from tandem.workspace.workspace import Workspace

    workspace = Workspace(directory)
    with workspace.lock():
        for line in upkeep.prune(workspace, workspace.current_params().keep, dry_run):
            print(line)
