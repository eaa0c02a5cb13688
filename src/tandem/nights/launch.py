"""Runs a workspace's Prefect flow once, in a process of its own, with no server to start first."""

import json
import os
import sys
from contextlib import closing, nullcontext
from typing import Any

from tandem import runtime
from tandem.errors import BadInput, Failure, exit_on_error, explain, require_space
from tandem.machine import collect_garbage_rarely, fit_to_load
from tandem.nights import server
from tandem.nights.alerts import alert, check_webhook
from tandem.params import ParamsFile
from tandem.processes import child_process, module_command
from tandem.progress import say
from tandem.rounds.runner import Runner
from tandem.workspace.layout import FLOW, PARAMS
from tandem.workspace.lock import OWNER
from tandem.workspace.migration import upgrade
from tandem.workspace.workspace import Workspace

GRACE_SECONDS = 10  # after Ctrl-C, for the flow to tell its server


def launch(workspace: Workspace, rounds: int | None, hours: float | None) -> int:
    """Run one night, and return the exit status.

    Prefect uses the server at PREFECT_API_URL, or that of the workspace's schedule. Otherwise it
    starts a temporary one on loopback, whose database is the workspace's own.
    """
    check_webhook()
    fit_to_load()
    env = server.settings(workspace.root) | {OWNER: f"process {os.getpid()} (tandem run)"}
    url = os.environ.get(server.API_URL) or server.running_server(workspace.root)
    parameters = {"directory": str(workspace.root), "rounds": rounds, "hours": hours}
    command = module_command(__name__, json.dumps([parameters, not url]))
    with (
        nullcontext(url) if url else server.temporary_server(workspace.root) as address,
        child_process(command, env | {server.API_URL: address}, GRACE_SECONDS) as flow,
    ):
        if (status := flow.wait()) < 0:
            raise Failure("The flow was killed. The next 'tandem run' takes up its work.")
        return status


def load_flow(workspace: Workspace) -> Any:
    from prefect.flows import load_flow_from_entrypoint

    return load_flow_from_entrypoint(
        f"{workspace.root / FLOW}:run_rounds", use_placeholder_flow=False
    )


def connect(workspace: Workspace, is_temporary: bool = False) -> None:
    import httpx
    from prefect import get_client

    if is_temporary:
        server.await_temporary(workspace.root)
    try:
        with get_client(sync_client=True) as client:
            client.hello()
    except (httpx.HTTPError, RuntimeError) as error:
        require_space(workspace.root)
        raise Failure(f"{server.NO_ANSWER} {explain(error)}") from None


def _main(parameters: dict[str, Any], is_temporary: bool) -> None:
    workspace = Workspace(parameters["directory"])
    # The night finds this runner, whose imports go on while Prefect starts.
    with (
        workspace.lock(),
        runtime.using(runtime.Runtime()),
        closing(runtime.once(Runner)) as runner,
    ):
        try:  # refuse now what the flow would refuse once Prefect is up
            workspace.check_settings()
            require_space(workspace.root)
            upgrade(workspace)
            runner.prepare(ParamsFile.read(workspace.root / PARAMS), workspace.root)
            say("Starting Prefect")
            connect(workspace, is_temporary)
        except (BadInput, Failure, OSError) as error:
            alert(workspace, "failed", explain(error))
            raise
        try:
            load_flow(workspace)(**parameters)
        except Exception:
            require_space(workspace.root)  # Prefect's own database is on that disk too
            raise


if __name__ == "__main__":
    collect_garbage_rarely()
    with exit_on_error():
        _main(*json.loads(sys.argv[1]))
