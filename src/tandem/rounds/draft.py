"""A round in the making."""

import json
import shutil
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from tandem.datasets.records import read_json, replace_file, write_json
from tandem.errors import BadInput, Failure, require_space
from tandem.params import ParamsFile
from tandem.progress import say
from tandem.rounds.runner import Runner
from tandem.rounds.sandbox import GOOD_LOCK, Sandbox
from tandem.workspace import dvc, layout
from tandem.workspace.archive import Archive
from tandem.workspace.cache import Cache
from tandem.workspace.history import tag_name
from tandem.workspace.inputs import add_rules, find_inputs
from tandem.workspace.layout import CACHE, DVC_CONFIG, KEPT_POINTER, LOCK, PARENT, REPORTS, TIMING
from tandem.workspace.pipeline import read_pipeline
from tandem.workspace.state import State
from tandem.workspace.workspace import Workspace

_OURS = (LOCK, layout.PARENT_POINTER, KEPT_POINTER, TIMING)


class Draft:
    """The next round, run in a private copy of its inputs. Hold the workspace's lock meanwhile.

    The workspace shows the last finished round until `commit`, and an edit made in the meantime
    waits for the next round. After an interruption the inputs are copied again, and DVC keeps the
    finished stages that they do not change. Any step may be tried again.
    """

    def __init__(self, workspace: Workspace, runner: Runner) -> None:
        self._workspace, self._root, self._runner = workspace, workspace.root, runner
        self._folder = workspace.root / layout.PRIVATE / "draft"
        self._sandbox = Sandbox(self._folder, runner)
        self._marker = workspace.root / layout.UNFINISHED
        self._branch, last = workspace.git.branch(), workspace.last_round()
        earlier = read_json(self._marker) if self._marker.exists() else {}
        # A round that was cut off after its commit has only the last steps left.
        self._committed = earlier.get("round") == last
        self.number = last if self._committed else last + 1
        self._resuming = earlier.get("round") == self.number
        self._seconds: dict[str, float] = earlier["seconds"] if self._resuming else {}
        self.stages: dict[str, list[str]] = {}  # in order, each with those that it needs
        if not self._committed:
            workspace.check_settings()
            self._pipeline = read_pipeline(workspace.root)
            self.stages = self._pipeline.needs

    @property
    def seconds(self) -> float:
        """Spent on the steps that finished, in this try and in earlier ones."""
        return sum(self._seconds.values())

    @property
    def warm_seconds(self) -> float:
        """Those of them that the next round is spared."""
        return self._seconds.get(layout.START_STAGE, 0.0)

    @property
    def is_begun(self) -> bool:
        """Whether an earlier try left work that new data would make stale."""
        return bool(self._resuming)

    def start(self) -> None:
        """Copy the inputs, and advance the parent."""
        say(f"Round {self.number}")
        if self._committed:
            return
        root, folder = self._root, self._folder
        require_space(root)
        self._runner.prepare(ParamsFile.read(root / layout.PARAMS), root)
        self._clear()
        with self._timed("start"):
            add_rules(root)
            inputs = self._inputs = find_inputs(root, self._pipeline)
            add_rules(root, inputs, self._pipeline.cached)
            for path in (*inputs.files, *inputs.secrets):
                _copy(root / path, folder / path)
            for path in layout.USERS:
                (folder / path).mkdir(exist_ok=True)
            self._sandbox.configure(Cache(root).folder)
            self._copy_config()
            self._carry_over()
            (root / CACHE).mkdir(exist_ok=True)
            (folder / CACHE).symlink_to(root / CACHE)
            write_json(folder / layout.FINGERPRINT, {"models": self._workspace.pins()})
            self._workspace.copy_outcome(folder / PARENT)
            self._sandbox.store("add", PARENT, *inputs.to_dvc)
            if inputs.pointers:
                self._sandbox.store("commit", *inputs.pointers)
                self._refuse_stale_data()

    def run(self, stage: str, seconds: float | None = None, env: Mapping[str, str] = {}) -> None:
        say(f"  [{list(self.stages).index(stage) + 1}/{len(self.stages)}] {stage}")
        with self._timed(stage):
            self._sandbox.run(stage, f"round {self.number}", seconds, env)

    def commit(self) -> None:
        """Force the round's files to the disk, and make its commit and tag."""
        if self._committed:
            return
        say("  commit")
        workspace, folder, inputs = self._workspace, self._folder, self._inputs
        if (workspace.git.branch(), workspace.last_round() + 1) != (self._branch, self.number):
            raise BadInput(
                f"{workspace.root} left its branch during round {self.number}. "
                "Switch back, and 'tandem run' finishes the round."
            )
        new = [Path(f"{path}.dvc") for path in inputs.to_dvc]
        self._secure([layout.PARENT_POINTER, *inputs.pointers, *new])
        outcome = dvc.read_outputs((folder / LOCK).read_text(encoding="utf-8"))[layout.OUTCOME]
        (folder / KEPT_POINTER).write_text(dvc.pointer(outcome, layout.KEPT), encoding="utf-8")
        seconds = {"round": self.seconds, **self._seconds}
        write_json(folder / TIMING, {key: round(x, 1) for key, x in seconds.items()})

        outputs = self._pipeline.outputs
        plain = (folder / path for path in outputs if path not in self._pipeline.cached)
        made = (
            x.relative_to(folder) for top in plain for x in (top, *top.rglob("*")) if x.is_file()
        )
        before = workspace.git.files("HEAD", [*inputs.places, *outputs])
        removed = [path for path in before if not layout.is_within(path, inputs.unseen)]
        reason = read_json(folder / REPORTS / "promote" / layout.DETAILS)["note"]
        files, tag = [*inputs.to_git, *new, *made, *_OURS, DVC_CONFIG], tag_name(self.number)
        workspace.drop_loose_tag()
        workspace.git.commit(f"Round {self.number}\n\n{reason}", folder, files, removed, tag)
        self._committed = True

    def check_out(self) -> None:
        """Show the round's outputs in the workspace. No later round depends on it."""
        root, git, archive = self._root, self._workspace.git, Archive(self._root, self.number)
        changed = git.changes(f"{archive.commit}^", archive.commit)
        pointers = [x for x, status in changed.items() if x.suffix == ".dvc" and status != "D"]
        git.unstage(changed)
        with git.writing():
            files = git.files(archive.commit, [*_OURS, *pointers, *archive.outputs])
            git("checkout", "--quiet", archive.commit, "--", *files)
        dvc.repair(root)
        targets = (layout.PARENT_POINTER, KEPT_POINTER, layout.PIPELINE)
        held = [path for path in targets if (root / path).exists()]
        if complaint := self._runner.dvc(root, "checkout", "--force", *held):
            raise Failure(f"dvc checkout failed in {root}: {complaint}")

    def finish(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)
        self._marker.unlink()

    def _clear(self) -> None:
        """Remove all but the outputs of an interrupted try at this round."""
        self._folder.mkdir(parents=True, exist_ok=True)
        kept = (GOOD_LOCK, layout.ROUND, REPORTS) if self._resuming else ()
        for path in self._folder.iterdir():
            if path.relative_to(self._folder) not in kept:
                shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()
        self._mark()

    def _copy_config(self) -> None:
        """It is committed so that a clone finds the remote."""
        source = self._root / DVC_CONFIG
        config = source.read_text(encoding="utf-8") if source.exists() else ""
        (self._folder / DVC_CONFIG).write_text(dvc.shareable(config), encoding="utf-8")
        if dvc.shareable(config) != config:
            say(
                f"Warning: {DVC_CONFIG} holds a secret, which stays out of the round's commit. "
                "Set it with 'dvc remote modify --local' instead."
            )

    def _carry_over(self) -> None:
        """The user's own stages start as the workspace has them, so DVC skips fresh ones."""
        added, good = self._pipeline.added, self._folder / GOOD_LOCK
        for path, stage in self._pipeline.outputs.items():
            if (
                stage in added
                and (self._root / path).exists()
                and not (self._folder / path).exists()
            ):
                _copy(self._root / path, self._folder / path)
        if added and (self._root / LOCK).exists() and not good.exists():
            replace_file(good, dvc.lock_of((self._root / LOCK).read_text(encoding="utf-8"), added))

    def _refuse_stale_data(self) -> None:
        """git moves a .dvc file but not its data, which would then pass for an edit."""
        root, parent = self._root, self._root / PARENT
        shown = State.load(parent).round if (parent / "state.json").exists() else -1
        for pointer in self._inputs.pointers if shown != max(self.number - 2, 0) else ():
            if (root / pointer).read_bytes() != (self._folder / pointer).read_bytes():
                raise BadInput(
                    f"{root} does not show the last round, and has files that differ from "
                    f"{pointer}. Run 'dvc checkout' or 'dvc pull', or keep them with 'dvc commit'."
                )

    def _secure(self, pointers: list[Path]) -> None:
        """A `dvc gc` or a power cut since a stage ran may have cost the cache some of its files."""
        texts = [(self._folder / path).read_text(encoding="utf-8") for path in (LOCK, *pointers)]
        locked, *others = map(dvc.read_outputs, texts)
        entries = [locked[path] for path in self._pipeline.cached if path in locked]
        entries += [x for each in others for x in each.values() if x.get("cache") != "false"]
        cache, digests = Cache(self._root), [x["md5"] for x in entries if x.get("hash") == "md5"]
        if not cache.secure(digests):
            self._sandbox.store("commit")
            if not cache.secure(digests):
                raise Failure(f"DVC's cache lacks files of round {self.number}. Run it again.")

    @contextmanager
    def _timed(self, step: str) -> Iterator[None]:
        started = time.monotonic()
        yield
        self._seconds[step] = self._seconds.get(step, 0) + time.monotonic() - started
        self._mark()

    def _mark(self) -> None:
        replace_file(self._marker, json.dumps({"round": self.number, "seconds": self._seconds}))
        self._resuming = True


def _copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        shutil.copytree(source, target, dirs_exist_ok=True)
    elif source.exists():  # a secret may be a broken link
        target.unlink(missing_ok=True)
        shutil.copy2(source, target)
