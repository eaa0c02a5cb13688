"""Imports slow modules once, and runs each stage's script in a fork that has computed nothing.

Its arguments are a listening socket, then modules and folders of tokenizers. `shell` is its client.
"""

import atexit
import gc
import importlib
import io
import json
import os
import runpy
import socket
import sys
import traceback
from contextlib import suppress
from pathlib import Path

from tandem.fingerprint import fingerprint
from tandem.machine import collect_garbage_rarely


def main(listening: socket.socket, names: list[str]) -> None:
    _load(names)
    while True:
        with listening.accept()[0] as client:
            script, folder, env = json.loads(client.makefile().readline())
            if not (child := os.fork()):
                break
            status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
            client.sendall(b"%d" % (status if status >= 0 else 128 - status))
    listening.close()
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(env)
    _run(Path(script).resolve())


def _load(names: list[str]) -> None:
    gc.disable()
    for name in names:
        with suppress(Exception):  # a stage that needs it will say what is wrong
            if Path(name).is_absolute():
                importlib.import_module("tandem.lm.model").snapshot_tokenizer(name)
            else:
                importlib.import_module(name)
    fingerprint("tandem")  # of the code as it was imported
    collect_garbage_rarely()
    gc.freeze()
    gc.enable()


def _run(script: Path) -> None:
    """Python ends the script as usual, until the exit handler that was registered before it.

    That one skips the shared modules' handlers and their freeing, which take a second for torch.
    """
    status = 0

    @atexit.register
    def end() -> None:
        files = (x for x in gc.get_objects() if type(x) in (io.TextIOWrapper, io.BufferedWriter))
        for file in (*files, sys.stdout, sys.stderr):
            with suppress(OSError, ValueError):
                file.flush()
        os._exit(status)

    sys.argv = [str(script)]
    sys.path.insert(0, str(script.parent))
    try:
        runpy.run_path(str(script), run_name="__main__")
    except SystemExit as stop:
        status = stop.code if isinstance(stop.code, int) else int(stop.code is not None)
        if isinstance(stop.code, str):
            print(stop.code, file=sys.stderr)
    except BaseException:
        traceback.print_exc()
        status = 1


if __name__ == "__main__":
    main(socket.socket(fileno=int(sys.argv[1])), sys.argv[2:])
