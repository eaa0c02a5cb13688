"""The `tandem` command. Each subcommand imports what it needs, so that `--help` is quick."""

import json
import shlex
import shutil
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from tandem.errors import exit_on_error
from tandem.progress import say

app = typer.Typer(
    help="Train a language model and a reinforcement learner that teach each other.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
Directory = Annotated[Path, typer.Argument(metavar="DIR", help="The workspace.")]


@app.command()
def init(
    directory: Directory,
    recipe: Annotated[str, typer.Option(metavar="NAME", help="What to train.")] = "subgoals",
    assignments: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Change a parameter; may be repeated."),
    ] = None,
    tiny: Annotated[bool, typer.Option("--tiny", help="Size it for a quick trial.")] = False,
) -> None:
    """Make a workspace."""
    from tandem.params import parse_assignments
    from tandem.rounds.create import create_workspace

    workspace = create_workspace(directory, recipe, parse_assignments(assignments or []), tiny)
    say(f"Made a workspace in {workspace.root}\nTrain with: {_command('run', directory)}")


@app.command()
def run(
    directory: Directory = Path(),
    rounds: Annotated[int, typer.Option(min=1, metavar="N", help="How many more rounds.")] = 1,
) -> None:
    """Run more rounds. An interrupted round is finished first, and counts as one."""
    from tandem.rounds.launch import launch
    from tandem.rounds.workspace import Workspace

    workspace = Workspace(directory)
    if status := launch(workspace, rounds):
        sys.exit(status)
    _print_status(workspace.status(), last=max(rounds, 10))
    say(f"Review the rounds in MLflow with: {_command('ui', directory)}")


@app.command()
def status(
    directory: Directory = Path(),
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Show the rounds so far, and the champion."""
    from tandem.rounds.workspace import Workspace

    found = Workspace(directory).status()
    if as_json:
        print(json.dumps(found, indent=2))
    else:
        _print_status(found)


@app.command()
def ui(
    directory: Directory = Path(),
    port: Annotated[int, typer.Option(min=1, max=65535, metavar="P", help="The port.")] = 5000,
) -> None:
    """Serve MLflow's UI on loopback."""
    from tandem.rounds.ui import serve_ui
    from tandem.rounds.workspace import Workspace

    serve_ui(Workspace(directory), port)


@app.command()
def play(
    directory: Directory = Path(),
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Where to write; by default, in DIR.")
    ] = None,
) -> None:
    """Show the champion at work, and print the path of the file that shows it."""
    from tandem.rounds.workspace import Workspace

    print(Workspace(directory).play(out))


def main() -> None:
    with exit_on_error():
        app(prog_name="tandem")


def _command(name: str, directory: Path) -> str:
    """A command that works as typed, also where the user's environment is not activated."""
    program = sys.argv[0] if Path(sys.argv[0]).name == "tandem" else "tandem"
    if shutil.which("tandem") == program:
        program = "tandem"
    return shlex.join([program, name, str(directory)])


def _print_status(found: dict[str, Any], last: int = 0) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table

    def number(value: float | None) -> str:
        return "-" if value is None else f"{value:.3f}"

    if not found["rounds"]:
        print(f"Recipe {found['recipe']}. No rounds yet; the champion is the untrained pair.")
        return
    table = Table("Round", "Score", "95% interval", "Seconds", "Gate", box=box.SIMPLE_HEAD)
    table.add_row("0", number(found["baseline"]), "", "", "The untrained pair.")
    for row in found["rounds"][-last:]:
        interval = f"{number(row['low'])}-{number(row['high'])}"
        seconds = f"{row['seconds']:.0f}"
        table.add_row(str(row["round"]), number(row["score"]), interval, seconds, row["reason"])
    Console(markup=False, highlight=False).print(table)
    score = number(found["rounds"][-1]["score"])
    print(f"Recipe {found['recipe']}. The champion is round {found['champion']}, with {score}.")
