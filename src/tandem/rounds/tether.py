"""Runs a command so that neither it nor anything it starts outlives us, even if we are killed.

A DVC stage survives a killed `dvc`, and Prefect's temporary server a killed client. So a small
supervisor runs the command in a process group of its own and holds a pipe from us. When the pipe
closes, for whatever reason, it kills the group.
"""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress

GRACE_SECONDS = 10


def run_tethered(command: Sequence[str], env: Mapping[str, str]) -> int:
    """Wait for the command and return its status. Ctrl-C is passed on, then raised."""
    with subprocess.Popen(
        [sys.executable, "-P", __file__, *command],
        env=os.environ | dict(env),
        stdin=subprocess.PIPE,
        bufsize=0,
        start_new_session=True,
    ) as supervisor:
        assert supervisor.stdin is not None
        try:
            return supervisor.wait()
        except KeyboardInterrupt:
            with suppress(BrokenPipeError, subprocess.TimeoutExpired):
                supervisor.stdin.write(b"!")
                supervisor.wait(GRACE_SECONDS)
            raise


def _supervise(command: Sequence[str]) -> int:
    child = subprocess.Popen(command, stdin=subprocess.DEVNULL, start_new_session=True)

    def kill_group() -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(child.pid, signal.SIGKILL)

    def watch() -> None:
        while os.read(sys.stdin.fileno(), 1):
            child.send_signal(signal.SIGINT)  # it alone, so that it can still tell its server
        kill_group()

    threading.Thread(target=watch, daemon=True).start()
    status = child.wait()
    kill_group()
    return status if status >= 0 else 1


if __name__ == "__main__":
    sys.exit(_supervise(sys.argv[1:]))
