"""Runs one DVC command after another, since imports take longer than most stages' own work.

Each line of input is a command's folder, arguments and environment in JSON. Each line of output is
its exit status and DVC's complaints. The worker's own arguments name modules, and folders of
tokenizers, that are loaded once for all stages. Each stage still gets a process of its own: a fork
of one that has computed nothing.
"""

import atexit
import gc
import importlib
import io
import json
import os
import re
import runpy
import sys
import threading
import traceback
import weakref
from contextlib import redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from typing import Any, TextIO

from tandem.fingerprint import fingerprint

_SCRIPT = re.compile(r"python (stages/\w+\.py)")


def main(modules: list[str]) -> None:
    requests, replies = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # the stages inherit these two
    os.dup2(sys.stderr.fileno(), 1)
    ends = None
    if modules and sys.platform == "linux":  # elsewhere, system libraries do not survive a fork
        (take_order, give_order), (take_status, give_status) = _pipe(), _pipe()
        if not os.fork():
            for end in (requests, replies, give_order, take_status):
                end.close()
            return _fork_stages(modules, take_order, give_status)
        take_order.close()
        give_status.close()
        ends = (give_order, take_status)

    with redirect_stdout(io.StringIO()), redirect_stderr(said := io.StringIO()):
        from dvc.cli import main as dvc

        if ends:
            _divert_stages(*ends)
        for request in requests:
            folder, arguments, env = json.loads(request)
            os.chdir(folder)
            os.environ.update(env)
            status = dvc(arguments)
            print(json.dumps([status, said.getvalue()]), file=replies, flush=True)
            said.truncate(said.seek(0))


def _fork_stages(modules: list[str], orders: TextIO, statuses: TextIO) -> None:
    _load(modules)
    for order in orders:
        if child := os.fork():
            print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), file=statuses, flush=True)
            continue
        script, folder, env = json.loads(order)
        os.chdir(folder)
        os.environ.update(env)
        sys.argv = [script]
        sys.path.insert(0, str(Path(script).parent.resolve()))
        os._exit(_run_script(Path(script).resolve()))


def _load(names: list[str]) -> None:
    gc.disable()
    for name in names:
        with suppress(Exception):  # a stage that needs it will say what is wrong
            if Path(name).is_absolute():
                importlib.import_module("tandem.lm.model").keep_tokenizer(name)
            else:
                importlib.import_module(name)
    # What torch would tidy up and print at each stage's end takes longer than a short stage.
    for finalizer in list(getattr(weakref.finalize, "_registry", ())):
        finalizer.atexit = False
    atexit.unregister(getattr(sys.modules.get("torch._dynamo.utils"), "dump_compile_times", id))
    fingerprint()
    gc.freeze()
    gc.enable()


def _run_script(script: Path) -> int:
    """It ends as Python would, but frees no module: with torch's, that takes half a second."""
    status = 0
    try:
        runpy.run_path(str(script), run_name="__main__")
    except SystemExit as end:
        status = end.code if isinstance(end.code, int) else int(end.code is not None)
        if isinstance(end.code, str):
            print(end.code, file=sys.stderr)
    except BaseException:
        traceback.print_exc()
        status = 1
    left_open = [x for x in gc.get_objects() if type(x) in (io.TextIOWrapper, io.BufferedWriter)]
    threading._shutdown()  # type: ignore[attr-defined]
    atexit._run_exitfuncs()
    for file in (*left_open, sys.stdout, sys.stderr):
        with suppress(OSError, ValueError):
            file.flush()
    return status


def _divert_stages(orders: TextIO, statuses: TextIO) -> None:
    """DVC has no hook for this. Any command but a stage's plain script still goes to its shell."""
    from dvc.stage import run

    def fork_or_spawn(shell: str, command: str, /, **options: Any) -> None:
        if not (script := _SCRIPT.fullmatch(command)):
            spawn(shell, command, **options)
            return
        print(json.dumps([script[1], options["cwd"], options["env"]]), file=orders, flush=True)
        if status := int(statuses.readline() or 1):
            raise run.StageCmdFailedError(command, status)

    spawn: Any = getattr(run, "_run", None)  # if DVC renames it, stages are only slower
    run._run = fork_or_spawn


def _pipe() -> tuple[TextIO, TextIO]:
    out, into = os.pipe()
    return os.fdopen(out), os.fdopen(into, "w")


if __name__ == "__main__":
    main(sys.argv[1:])
