"""Runs each trial in a process of its own, several at a time."""

import shutil
import subprocess
import sys
import time
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

from tandem import runtime
from tandem.comparing.trial import Trial
from tandem.datasets.records import read_json
from tandem.errors import BadInput, Failure
from tandem.machine import collect_garbage_rarely, thread_settings
from tandem.processes import child_process, module_command
from tandem.progress import number, say
from tandem.rounds.stage import ERROR_FILE, tell_the_round
from tandem.users import users_files

_LOG, _ERROR = "log.txt", "error.json"


def complete(trials: Mapping[str, Trial], rounds: int, workers: int, files: str) -> None:
    """`trials` are by the name to show. The first that fails stops all."""
    waiting = list(names := unfinished(trials, rounds))
    told = {trial: trial.finished() for trial in waiting}
    running: dict[Trial, tuple[subprocess.Popen[bytes], ExitStack]] = {}
    with ExitStack() as everything:
        while waiting or running:
            while waiting and len(running) < workers:
                trial, own = waiting.pop(0), everything.enter_context(ExitStack())
                say(f"{names[trial]}: its log is {trial.folder / _LOG}")
                running[trial] = _start(trial, rounds, files, own), own
            time.sleep(0.1)
            for trial, (process, own) in list(running.items()):
                status = process.poll()
                for done in range(told[trial] + 1, trial.finished() + 1):
                    told[trial] = done
                    announce(trial, names[trial], done, rounds)
                if status is not None:
                    own.close()
                    del running[trial]
                if status or (status == 0 and trial.finished() < rounds):
                    raise _failure(trial, names[trial], status)


def unfinished(trials: Mapping[str, Trial], rounds: int) -> dict[Trial, str]:
    """With their names. Arms with the same parameters are one trial."""
    names: dict[Trial, str] = {}
    for name, trial in trials.items():
        if trial.finished() < rounds:
            names.setdefault(trial, name)
    return names


def announce(trial: Trial, name: str, done: int, rounds: int) -> None:
    say(f"{name}: {number(trial.metric(done, 'promote', 'score'))} after round {done} of {rounds}")


def _start(trial: Trial, rounds: int, files: str, stack: ExitStack) -> "subprocess.Popen[bytes]":
    (error := trial.folder / _ERROR).unlink(missing_ok=True)
    log = stack.enter_context((trial.folder / _LOG).open("a"))
    env = thread_settings(trial.params.get("threads")) | {ERROR_FILE: str(error)}
    command = module_command(__name__, str(trial.folder), str(rounds), files)
    root = runtime.current().root
    return stack.enter_context(child_process(command, env, cwd=root, stdout=log, stderr=log))


def _failure(trial: Trial, name: str, status: int) -> Exception:
    told = {"bad_input": False, "message": f"Its process ended with status {status}."}
    if (trial.folder / _ERROR).exists():
        told = read_json(trial.folder / _ERROR)
    if told["bad_input"]:
        return BadInput(f"{name}: {told['message']}")
    return Failure(
        f"{name} failed. {told['message']}\nSee {trial.folder / _LOG}. The same command goes on "
        "from the last finished stage."
    )


def _work(trial: Trial, rounds: int, files: str) -> None:
    collect_garbage_rarely()
    for done in trial.run(rounds):
        if users_files() != files:
            shutil.rmtree(trial.round(done).with_suffix(".draft"))
            raise BadInput("task/ or data/ changed during the comparison. Run it again.")


if __name__ == "__main__":
    with tell_the_round():
        _work(Trial(Path(sys.argv[1])), int(sys.argv[2]), sys.argv[3])
