"""Runs a workspace's Prefect flow in a process of its own, with no server to start first."""

import os
import runpy
import sys

from tandem.errors import Failure, exit_on_error
from tandem.progress import say
from tandem.rounds.entry import collect_garbage_rarely
from tandem.rounds.layout import FLOW, PRIVATE
from tandem.rounds.tether import run_tethered
from tandem.rounds.workspace import Workspace


def launch(workspace: Workspace, rounds: int) -> int:
    """Run more rounds, and return the exit status.

    Prefect uses the server at PREFECT_API_URL if that is set. Otherwise it starts a temporary one
    on loopback, whose database is the workspace's own.
    """
    defaults = {
        "PREFECT_HOME": str(workspace.root / PRIVATE / "prefect"),
        "PREFECT_SERVER_ALLOW_EPHEMERAL_MODE": "true",
        "PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS": "180",
        # Tandem reports progress and failures itself.
        "PREFECT_LOGGING_LEVEL": "CRITICAL",
        "PREFECT_SERVER_LOGGING_LEVEL": "CRITICAL",
        "MLFLOW_LOGGING_LEVEL": "WARNING",
    }
    command = [sys.executable, "-P", "-m", __name__, str(workspace.root), str(rounds)]
    return run_tethered(command, {key: os.environ.get(key, x) for key, x in defaults.items()})


def _main(directory: str, rounds: str) -> None:
    collect_garbage_rarely()
    with exit_on_error():
        workspace = Workspace(directory)
        with workspace.lock():  # refuse now what the flow would refuse once Prefect is up
            workspace.check()
        (workspace.root / PRIVATE / "prefect").mkdir(exist_ok=True)
        say("Starting Prefect")
        try:
            runpy.run_path(str(workspace.root / FLOW))["run_rounds"](directory, int(rounds))
        except RuntimeError as error:
            if "Failed to reach API" not in str(error):
                raise
            raise Failure(
                "Prefect's server does not answer. Start the one at PREFECT_API_URL, "
                "or unset that to use a temporary one."
            ) from None


if __name__ == "__main__":
    _main(*sys.argv[1:])
