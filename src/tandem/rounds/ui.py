"""Serves MLflow's UI for a workspace."""

import socket
import sys

from tandem.errors import BadInput, Failure
from tandem.progress import say
from tandem.rounds.tether import run_tethered
from tandem.rounds.workspace import Workspace

HOST = "127.0.0.1"


def serve_ui(workspace: Workspace, port: int) -> None:
    """Serve on loopback until interrupted. If the runs are on a server, print its address."""
    from tandem.rounds import tracking

    uri = tracking.tracking_uri(workspace)
    if not tracking.is_server(uri):
        _require_free(port)
    try:
        with workspace.lock():
            experiment = tracking.catch_up(workspace)
    except BadInput:  # a run is under way, and keeps MLflow up to date itself
        experiment = tracking.experiment_id(workspace)
    base = tracking.without_secrets(uri) if tracking.is_server(uri) else f"http://{HOST}:{port}"
    # Without workflowType a fresh browser opens MLflow's view for traces, which shows no runs.
    page = f"/#/experiments/{experiment}/runs?workflowType=machine_learning" if experiment else ""
    print(base.rstrip("/") + page, flush=True)
    if tracking.is_server(uri):
        return

    say("MLflow will answer there in a few seconds. Ctrl-C stops it.")
    command = [sys.executable, "-m", "mlflow", "server", "--host", HOST, "--port", str(port)]
    settings = {
        "MLFLOW_BACKEND_STORE_URI": uri,  # it may hold a password, so it is no argument
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    }
    options = ["--workers", "1", "--no-serve-artifacts", "--uvicorn-opts=--log-level warning"]
    options += ["--default-artifact-root", (workspace.root / "mlruns").as_uri()]
    if run_tethered([*command, *options], settings):
        raise Failure("MLflow's server stopped with an error.")


def _require_free(port: int) -> None:
    try:
        socket.create_server((HOST, port)).close()
    except OSError:
        raise BadInput(f"Port {port} is in use or reserved. Give another with --port.") from None
