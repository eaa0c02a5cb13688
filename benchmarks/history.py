"""What a year of history costs. The recipe is a toy, so a round's whole time is overhead.

The generated rounds are kept in runs/benchmarks/history.
"""

import argparse
import shutil
import statistics
import tempfile
import time
from contextlib import chdir
from pathlib import Path

from arms import RESULTS, table
from workspaces import add_remotes, tandem, toy_workspace

from tandem import Workspace
from tandem.datasets.records import write_json
from tandem.params import ParamsFile
from tandem.recipes import resolve
from tandem.rounds.stage import Round
from tandem.workspace import dvc, layout
from tandem.workspace.history import tag_name

REPEATS = 5


def generate(workspace: Workspace, rounds: int) -> None:
    """Real stages, DVC hashes, commits and tags, but all in this process."""
    from dvc.repo import Repo

    root = workspace.root
    recipe, params = resolve(ParamsFile.read(root / layout.PARAMS), root)
    for number in range(workspace.last_round() + 1, rounds + 1):
        for stale in (layout.PARENT, layout.KEPT):
            shutil.rmtree(root / stale, ignore_errors=True)
        workspace.copy_outcome(root / layout.PARENT)
        for stage in layout.OWN_STAGES[1:]:
            Round(root, recipe, params).run(stage)
        write_json(root / layout.TIMING, {"round": 1.0})
        shutil.copytree(root / layout.OUTCOME, root / layout.KEPT)
        with chdir(root), Repo() as repo:
            repo.commit(force=True, relink=False)
        outcome = dvc.read_outputs((root / layout.LOCK).read_text())[layout.OUTCOME]
        (root / layout.KEPT_POINTER).write_text(dvc.pointer(outcome, layout.KEPT))
        paths = [layout.LOCK, layout.PARENT_POINTER, layout.KEPT_POINTER]
        paths += [path.relative_to(root) for path in (root / layout.REPORTS).rglob("*.*")]
        workspace.git.commit(f"Round {number}", root, paths, tag=tag_name(number))
    workspace.git("reset", "--quiet")


def prepare(folder: Path, rounds: int, upkeep: bool) -> Path:
    """A workspace whose last round was a real one, and whose stores have all its rounds."""
    plain = RESULTS.resolve() / "history" / str(rounds)
    generate(Workspace(plain) if plain.exists() else toy_workspace(plain), max(rounds - 1, 0))
    if rounds > 1:
        tandem("sync", plain)
    workspace = Workspace(shutil.copytree(plain, folder / "workspace"))
    if upkeep:
        add_remotes(workspace)
        file = ParamsFile.read(workspace.root / layout.PARAMS)
        file.update({"keep.rounds": 1, "keep.champions": 1})
        (workspace.root / layout.PARAMS).write_text(file.text())
    if rounds:
        tandem("run", workspace.root)
    return workspace.root


def seconds(*args: str | Path) -> float:
    started = time.monotonic()
    tandem(*args)
    return time.monotonic() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=365)
    year, rows = parser.parse_args().rounds, []
    for upkeep in (False, True):
        with tempfile.TemporaryDirectory() as scratch:
            young, old = (prepare(Path(scratch, str(n)), n, upkeep) for n in (1, year))
            times = []
            for repeat in range(REPEATS):  # in turns, so that all meet the same load
                new = prepare(Path(scratch, f"new-{repeat}"), 0, upkeep)
                runs = [seconds("run", root) for root in (new, young, old)]
                times.append([*runs, seconds("status", old)])
        first, early, late, status = map(statistics.median, zip(*times, strict=True))
        figures = (status, first, early, late, late / first, late / early)
        rows.append(("yes" if upkeep else "no", *(f"{x:.2f}" for x in figures)))
    header = ["Remotes and retention", "`status`, s", "First round, s", "Early round, s"]
    header += ["Late round, s", "Late / first", "Late / early"]
    table(f"After {year} rounds; medians of {REPEATS}", header, rows)


if __name__ == "__main__":
    main()
