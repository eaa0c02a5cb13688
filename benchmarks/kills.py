"""Kills `tandem run` at seeded random moments, and compares the next run with an undisturbed one.

Finished trials are kept in runs/benchmarks/kills-RECIPE. Delete that after a change to the code.
"""

import argparse
import hashlib
import os
import random
import shutil
import sqlite3
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen
from typing import Any

import psutil
from arms import RESULTS, table
from workspaces import TANDEM, add_remotes, toy_workspace

from tandem import Workspace, create_workspace
from tandem.datasets.records import read_json, write_json
from tandem.nights import launch
from tandem.params import ParamsFile
from tandem.workspace import layout
from tandem.workspace.git import Git

# A kill comes at a random moment of a step, or as soon as a brief event is seen.
STEPS = ("Prefect", "start", *layout.OWN_STAGES[1:], "commit", "track", "push", "prune")
REFERENCES = {  # the state of git's transaction, and the reference that it moves
    "tag locked": "prepared refs/tags/",
    "tag written": "committed refs/tags/",
    "branch locked": "prepared refs/heads/",
    "branch moved": "committed refs/heads/",
}
MOMENTS = (*STEPS, *REFERENCES, "model copied", "version made")
VICTIMS = ("command", "flow", "all")

_HOOK = """#!/bin/sh
while read -r old new name; do
    case "$1 $name" in
        "${KILLS_WAIT_AT:-nowhere}"*) touch "$KILLS_FOLDER/waiting"; sleep 600 ;;
    esac
done
"""
_LOG_STAGE = """
import os, pathlib
with pathlib.Path(os.environ["KILLS_FOLDER"], "stages").open("a") as log:
    print(pathlib.Path(__file__).stem, file=log)
"""
_TRACKED = {
    "runs": "SELECT name, status FROM runs WHERE lifecycle_stage = 'active'",
    "metrics": "SELECT name, key, step, IIF(key = 'seconds', 0, value) FROM metrics "
    "JOIN runs USING (run_uuid) WHERE lifecycle_stage = 'active'",
    "inputs": "SELECT COUNT(*) FROM inputs JOIN runs ON destination_id = run_uuid "
    "WHERE inputs.source_type = 'DATASET' AND lifecycle_stage = 'active'",
    "traces": "SELECT status FROM trace_info JOIN experiments USING (experiment_id) "
    "WHERE lifecycle_stage = 'active'",
    "versions": "SELECT version, value FROM model_version_tags WHERE key = 'round'",
    "alias": "SELECT alias, version FROM registered_model_aliases",
}


@dataclass(frozen=True)
class Kill:
    round: int
    moment: str
    share: float  # of the step's usual time
    victim: str


class Run:
    """`tandem run` in a folder that holds a workspace and its remotes."""

    def __init__(self, folder: Path, wait_at: str = "") -> None:
        self.folder, self.said = folder, ""
        self.began: dict[str, float] = {}
        (folder / "stages").write_text("")
        env = os.environ | {"KILLS_FOLDER": str(folder), "KILLS_WAIT_AT": wait_at}
        command = (TANDEM, "run", folder / "workspace")
        self.process = Popen(command, env=env, stdout=DEVNULL, stderr=PIPE, text=True)
        self._reader = threading.Thread(target=self._read)
        self._reader.start()

    def wait(self) -> int:
        status = self.process.wait()
        self._reader.join(10)
        return status

    def kill(self, victim: str) -> None:
        if self.process.poll() is not None:
            return
        command = psutil.Process(self.process.pid)
        children, everything = command.children(), [command, *command.children(recursive=True)]
        for process in {"command": [command], "flow": children, "all": everything}[victim]:
            with suppress(psutil.NoSuchProcess):  # also one that has just ended
                if victim != "flow" or launch.__name__ in process.cmdline():
                    process.kill()

    def survivors(self) -> list[psutil.Process]:
        found = [
            process
            for process in psutil.process_iter(["environ"])
            if (process.info["environ"] or {}).get("KILLS_FOLDER") == str(self.folder)
        ]
        alive = psutil.wait_procs(found, timeout=5)[1]
        return [process for process in alive if process.status() != psutil.STATUS_ZOMBIE]

    def _read(self) -> None:
        for line in self.process.stderr or ():
            self.said += line
            step = "start" if line.startswith("Round ") else line.rstrip().rpartition(" ")[2]
            if step in STEPS and not line.startswith("    "):
                self.began[step] = time.monotonic()


class Trials:
    """Keeps a copy of the folder after each undisturbed round, with what it held."""

    def __init__(self, folder: Path, recipe: str, rounds: int) -> None:
        self._folder = folder
        for number in range(rounds + 1):
            if self._record(number).exists():
                continue
            shutil.rmtree(copy := folder / f"after-{number}", ignore_errors=True)
            if not number:
                _prepare(copy / "workspace", recipe)
                write_json(self._record(0), {"state": {"champion": _champion(copy)}})
                continue
            shutil.copytree(folder / f"after-{number - 1}", copy)
            if (run := Run(copy)).wait():
                raise RuntimeError(run.said)
            times = [*run.began.values(), time.monotonic()]
            seconds = {step: times[n + 1] - times[n] for n, step in enumerate(run.began)}
            write_json(self._record(number), {"state": _state(copy), "seconds": seconds})

    def faults(self, kill: Kill) -> list[str]:
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch).resolve() / "trial"
            shutil.copytree(self._folder / f"after-{kill.round - 1}", folder)
            killed = self._interrupt(folder, kill)
            if not killed.wait():  # the last step was quicker than usual, so kill sooner
                if kill.share < 0.01:
                    raise RuntimeError(f"The run ended before its kill. {killed.said}")
                return self.faults(replace(kill, share=kill.share / 2))
            faults = [f"left behind: {process.cmdline()}" for process in killed.survivors()]
            whole = [self._undisturbed(n)["champion"] for n in (kill.round - 1, kill.round)]
            if _champion(folder) not in whole:
                faults.append("the champion or the history was damaged")

            # A kill during the command's last moments finds the round done, and another follows.
            workspace = Workspace(folder / "workspace")
            resumed = (workspace.root / layout.UNFINISHED).exists()
            number = kill.round if resumed else workspace.last_round() + 1
            if (run := Run(folder)).wait() or "Warning" in run.said or "Trying again" in run.said:
                return [*faults, f"the next run said: {run.said}"]
            faults += [f"left behind: {process.cmdline()}" for process in run.survivors()]
            finished = list(killed.began)[:-1] if number == kill.round else []
            ran = (folder / "stages").read_text().split()
            faults += [f"{stage} ran again" for stage in finished if stage in ran]
            write_json(folder / "state.json", _state(folder))
            state, wanted = read_json(folder / "state.json"), self._undisturbed(number)
            return faults + [
                f"{key}: {state[key]}, not {wanted[key]}"
                for key in state
                if state[key] != wanted[key]
            ]

    def _interrupt(self, folder: Path, kill: Kill) -> Run:
        run, root = Run(folder, REFERENCES.get(kill.moment, "")), folder / "workspace"

        def until(happened: Callable[[], bool]) -> None:
            while not happened():
                if run.process.poll() is not None:
                    raise RuntimeError(f"The run ended before '{kill.moment}'. {run.said}")
                time.sleep(0.002)

        if kill.moment in STEPS:
            until(lambda: kill.moment in run.began)
            end = time.monotonic() + (
                kill.share * read_json(self._record(kill.round))["seconds"][kill.moment]
            )
            while time.monotonic() < end and list(run.began)[-1] == kill.moment:
                time.sleep(0.002)
        elif kill.moment in REFERENCES:
            until((folder / "waiting").exists)
        else:
            count = _models if kill.moment == "model copied" else _versions
            until(lambda: "track" in run.began)
            before = count(root)
            until(lambda: count(root) > before)
        run.kill(kill.victim)
        return run

    def _record(self, number: int) -> Path:
        return self._folder / f"after-{number}.json"

    def _undisturbed(self, number: int) -> dict[str, Any]:
        return dict(read_json(self._record(number))["state"])


def _prepare(root: Path, recipe: str) -> None:
    if recipe == "toy":
        workspace = toy_workspace(root)
    else:
        settings = {"threads": 1, "preferences.min_errors": 0.5}  # so that the teacher trains too
        workspace = create_workspace(root, recipe, settings, tiny=True)
    file = ParamsFile.read(root / layout.PARAMS)
    file.update({"keep.rounds": 1, "keep.champions": 1})
    (root / layout.PARAMS).write_text(file.text())
    add_remotes(workspace)
    for stage in layout.OWN_STAGES[1:]:
        script = root / "stages" / f"{stage}.py"
        script.write_text(_LOG_STAGE + script.read_text())
    (hook := root / ".git/hooks/reference-transaction").write_text(_HOOK)
    hook.chmod(0o755)


def _champion(folder: Path) -> dict[str, Any]:
    """The history, and the files of the champion and of the pair in training."""
    workspace = Workspace(folder / "workspace")
    workspace.git("fsck", "--no-dangling")
    with tempfile.TemporaryDirectory() as scratch:
        workspace.copy_outcome(Path(scratch, "outcome"))
        rounds = [row | {"seconds": 0} for row in workspace.status()["rounds"]]
        return {"rounds": rounds, "files": _hashes(Path(scratch))}


def _state(folder: Path) -> dict[str, Any]:
    """All that a run leaves, less its clock times."""
    root = folder / "workspace"
    git, origin = Git(root), Git(folder / "origin.git")
    return {
        "champion": _champion(folder),
        "commits": git("log", "--all", "--format=%B%D"),
        "committed": [
            line
            for line in git("ls-tree", "-r", "HEAD").splitlines()
            if not line.endswith(layout.TIMING.name)
        ],
        "uncommitted": git("status", "--porcelain"),
        "outputs": {str(path): _hashes(root / path) for path in (layout.ROUND, layout.PARENT)},
        "pushed data": {
            name: md5
            for name, md5 in _hashes(folder / "store").items()
            if not name.endswith(".tmp")  # DVC uploads under such a name, then renames
        },
        "pushed commits": origin("show-ref") == git("show-ref", "--heads", "--tags"),
        "artifacts": sorted(
            path.name for path in root.glob("mlruns/*/artifacts/**/*") if path.is_file()
        ),
        **{name: list(map(list, _query(root, query))) for name, query in _TRACKED.items()},
    }


def _hashes(folder: Path) -> dict[str, str]:
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    return {str(f.relative_to(folder)): hashlib.md5(f.read_bytes()).hexdigest() for f in files}


def _query(root: Path, query: str) -> list[Any]:
    if not (root / "mlflow.db").exists():
        return []
    with closing(sqlite3.connect(root / "mlflow.db")) as database:
        return sorted(database.execute(query))


def _models(root: Path) -> int:
    return len(list(root.glob("mlruns/*/artifacts/model")))


def _versions(root: Path) -> int:
    return len(_query(root, _TRACKED["versions"]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--recipe", default="subgoals", help="at its --tiny size; or toy")
    parser.add_argument("--kills", type=int, default=3 * len(MOMENTS))
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    folder = (RESULTS / f"kills-{options.recipe}").resolve()
    trials, rng = Trials(folder, options.recipe, rounds=3), random.Random(options.seed)
    kills, failed = Counter[str](), Counter[str]()
    for number in range(options.kills):
        lap, place = divmod(number, len(MOMENTS))
        victim = VICTIMS[(lap + place) % len(VICTIMS)]
        kill = Kill(rng.choice((1, 2)), MOMENTS[place], rng.random(), victim)
        if not (result := folder / f"kill-{options.seed}-{number}.json").exists():
            write_json(result, trials.faults(kill))
        print(kill, *(faults := read_json(result)) or ["whole"], file=sys.stderr)
        kills[kill.moment] += 1
        failed[kill.moment] += bool(faults)
    rows = [(moment, count, failed[moment]) for moment, count in kills.items()]
    table(
        "Kills",
        ["Moment", "Kills", "With a fault"],
        [*rows, ("all", kills.total(), failed.total())],
    )
    sys.exit(1 if failed.total() else 0)


if __name__ == "__main__":
    main()
