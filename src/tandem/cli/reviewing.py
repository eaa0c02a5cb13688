"""Commands that show the rounds."""

import json
from pathlib import Path
from typing import Annotated

import typer

from tandem.cli.options import Directory, Json, OutFile

app = typer.Typer()
Round = Annotated[
    int | None, typer.Option("--round", min=1, metavar="N", help="By default, the last.")
]


@app.command()
def status(
    directory: Directory = Path(),
    as_json: Json = False,
) -> None:
    """Show the rounds so far, and the champion."""
    from tandem.cli.table import print_status
    from tandem.workspace.workspace import Workspace

    if as_json:
        print(json.dumps(Workspace(directory).status(), indent=2))
    else:
        print_status(Workspace(directory))


@app.command()
def cases(
    directory: Directory = Path(),
    number: Round = None,
    broken: Annotated[bool, typer.Option("--broken", help="Only what it broke.")] = False,
    failing: Annotated[bool, typer.Option("--failing", help="Only what it fails.")] = False,
    by: Annotated[str | None, typer.Option(metavar="COLUMN", help="Count by its values.")] = None,
    as_json: Json = False,
) -> None:
    """List the held-out cases that a round's candidate broke, fixed and still fails."""
    from tandem.cli.table import print_cases
    from tandem.rounds.cases import count, failed, read_table, slices
    from tandem.workspace.archive import Archive
    from tandem.workspace.workspace import Workspace

    workspace = Workspace(directory)
    number = workspace.history().record(number or workspace.last_round() or 1).round
    rows = read_table(Archive(workspace.root, number))
    counts, sliced = count(rows), slices(rows, by) if by else {}
    if broken or failing:
        rows = [x for x in failed(rows) if failing or x["change"] == "broken"]
    if as_json:
        print(json.dumps({"round": number, **counts, "slices": sliced, "cases": rows}, indent=2))
    else:
        print_cases(number, counts, sliced, rows)


@app.command()
def ui(
    directory: Directory = Path(),
    port: Annotated[int, typer.Option(min=1, max=65535, metavar="P", help="The port.")] = 5000,
) -> None:
    """Serve MLflow's UI on loopback."""
    from tandem.tracking.ui import serve_ui
    from tandem.workspace.workspace import Workspace

    serve_ui(Workspace(directory), port)


@app.command()
def play(
    directory: Directory = Path(),
    out: OutFile = None,
) -> None:
    """Show the champion at work, and print the path of the file that shows it."""
    from tandem.workspace.workspace import Workspace

    print(Workspace(directory).play(out))


@app.command()
def report(
    directory: Directory = Path(),
    number: Round = None,
    out: OutFile = None,
) -> None:
    """Write a round's report as one HTML file, and print its path."""
    from tandem.datasets.records import file_to_write
    from tandem.tracking.report import save_report
    from tandem.workspace.workspace import Workspace

    workspace = Workspace(directory)
    record = workspace.history().record(number or workspace.last_round() or 1)
    target = file_to_write(out) if out else workspace.root / f"{record.tag}.html"
    save_report(workspace, record, target)
    print(target)
