"""Computes a finished round again in a scratch folder, and compares it with the record."""

import filecmp
import tempfile
from contextlib import closing
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from tandem.datasets.records import read_json
from tandem.errors import Failure
from tandem.lm import replies
from tandem.params import ParamsFile
from tandem.progress import say
from tandem.rounds.runner import Runner
from tandem.rounds.sandbox import Sandbox
from tandem.workspace import dvc, layout
from tandem.workspace.archive import Archive, differences
from tandem.workspace.layout import FINGERPRINT, LOCK, PARENT
from tandem.workspace.pins import versions
from tandem.workspace.pipeline import read_pipeline
from tandem.workspace.workspace import Workspace


@dataclass(frozen=True)
class Comparison:
    output: str | None  # the first that differs
    versions: list[str]  # those that differ, each as "name: recorded -> now"
    inputs: list[str]  # those that git and DVC could not restore as the round had them

    def __str__(self) -> str:
        lines = [f"The first output that differs is {self.output}."]
        if not self.output:
            lines = ["Every output has the recorded bytes."]
        if self.versions:
            lines += ["Versions differ (recorded -> now):", *(f"  {v}" for v in self.versions)]
        else:
            lines.append("The library, the packages and the models have the recorded versions.")
        lines += [f"{path}/ had files that neither git nor DVC recorded." for path in self.inputs]
        if self.output and not self.versions and not self.inputs:
            lines.append(
                "So either the processor differs, or the round's code is not deterministic."
            )
        return "\n".join(lines)


def compare(workspace: Workspace, number: int) -> Comparison:
    """Only what endpoints and tools replied is reused. The workspace is only read."""
    workspace.history().record(number)
    archive, title = Archive(workspace.root, number), f"round {number}"
    with tempfile.TemporaryDirectory(prefix="tandem-") as scratch, closing(Runner()) as runner:
        (folder := Path(scratch, "round").resolve()).mkdir()
        workspace.git.extract(archive.commit, [], folder)
        (sandbox := Sandbox(folder, runner)).configure(Path(scratch) / "cache")
        pipeline = read_pipeline(folder)
        archive.restore((*layout.USERS, PARENT, *pipeline.inputs), folder)
        for path in layout.USERS:
            (folder / path).mkdir(exist_ok=True)
        _run_here(folder / layout.PARAMS)
        _replay(archive, folder)
        runner.prepare(ParamsFile.read(folder / layout.PARAMS), folder)
        output, changed = None, list[str]()
        for count, stage in enumerate(pipeline.needs, start=1):
            say(f"  [{count}/{len(pipeline.needs)}] {stage}")
            try:
                sandbox.run(stage, title)
            except Failure as error:
                hint = f" These versions differ: {'; '.join(changed)}." if changed else ""
                raise Failure(f"{error}{hint}") from None
            now = versions(read_json(folder / FINGERPRINT))
            changed = differences(versions(archive.fingerprint), now)
            lock = (folder / LOCK).read_text(encoding="utf-8")
            if output := _first_difference(archive, lock, folder):
                break
        seen = dvc.read_inputs(lock, stage)
        lost = [x for x in layout.USERS if x in seen and seen[x]["md5"] != archive.inputs[x]["md5"]]
        return Comparison(output, changed, list(map(str, lost)))


def _run_here(path: Path) -> None:
    """The round's cluster may be long gone, and no result depends on it."""
    if (file := ParamsFile.read(path)).get("cluster.address"):
        file.update({"cluster.address": None})
        path.write_text(file.text(), encoding="utf-8")


def _replay(archive: Archive, folder: Path) -> None:
    for stage, kind in product(archive.stages, (replies.REPLIES, replies.RESULTS)):
        if archive.metrics(stage).get(kind.metric):
            file = folder.with_name(f"{stage}-{kind.file}")
            archive.fetch(layout.ROUND / stage / kind.file, file)
            replies.replay(kind, file, folder / layout.CACHE)


def _first_difference(archive: Archive, lock: str, folder: Path) -> str | None:
    for path, out in dvc.read_outputs(lock).items():
        if path != FINGERPRINT and out["md5"] != archive.outputs[path]["md5"]:
            return str(_differing_file(archive, path, folder))
    return None


def _differing_file(archive: Archive, output: Path, folder: Path) -> Path:
    """The first file that differs in an output, or the output itself if the old one is gone."""
    recorded = folder.with_name("recorded")
    (recorded / output).parent.mkdir(parents=True)
    try:
        archive.restore((output,), recorded)
    except Failure:
        return output
    sides = (recorded, folder)
    names = {p.relative_to(top) for top in sides for p in (top / output).rglob("*") if p.is_file()}
    _, different, missing = filecmp.cmpfiles(*sides, sorted(names), shallow=False)
    return min(map(Path, [*different, *missing]), default=output)
