"""What a script in stages/ is given, and how it is run. It knows nothing of git or Prefect."""

import os
import runpy
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tandem import machine, runtime
from tandem.cluster.pool import Pool
from tandem.datasets.records import read_json, write_json
from tandem.errors import BadInput, Failure, exit_on_error, explain
from tandem.lm import allowance, replies
from tandem.params import Params, ParamsFile, suggest
from tandem.progress import say
from tandem.recipes.interface import MEMORY, Job, Pair, Recipe, Report
from tandem.rounds.reports import write_report
from tandem.template import template_folder
from tandem.users import working_in
from tandem.workspace import layout, state
from tandem.workspace.layout import (
    CACHE,
    FINGERPRINT,
    FINGERPRINT_STAGE,
    INTAKE,
    OWN_STAGES,
    PARENT,
    STAGES,
    START,
    START_STAGE,
)
from tandem.workspace.pins import pins_in, resolve_pinned

ERROR_FILE = "TANDEM_ERROR_FILE"


@dataclass(frozen=True)
class Stage:
    """One stage of one round. Its paths are those of dvc.yaml."""

    recipe: Recipe
    job: Job[Any]
    before: state.State  # as the last round left it
    folder: Path

    def reads(self, path: str) -> Path:
        if not (found := self.folder / path).exists():
            raise BadInput(f"{path} is missing. Run 'dvc repro', or 'dvc pull'.")
        return found

    def writes(self, path: str) -> Path:
        """A new, empty folder."""
        shutil.rmtree(out := self.folder / path, ignore_errors=True)
        out.mkdir(parents=True)
        return out


Work = Callable[[Stage], Report]


class Round:
    """The round that follows `folder`/parent."""

    def __init__(self, folder: Path, recipe: Recipe, params: Params, cache: Path = CACHE) -> None:
        self._folder, self._recipe, self._params, self._cache = folder, recipe, params, cache
        self.calls = 0  # to language models, in the last stage

    def run(self, name: str, work: Work | None = None) -> Report:
        """Without `work`, the stage is that of Tandem's own script."""
        folder, before = self._folder, state.State.load(self._folder / PARENT)
        if name in STAGES and not (folder / START).exists():
            self.run(START_STAGE)
        parent = state.with_weights(state.training_pair(folder / PARENT), folder / START)
        places = self._cache, runtime.current().root, Pair.inside(folder / START)
        memory = folder / PARENT / state.TRAINING / MEMORY
        job = Job(self._params, before.round + 1, name, parent, *places, memory, folder / INTAKE)
        shutil.rmtree(reports := folder / layout.REPORTS / name, ignore_errors=True)
        file = os.environ.get(allowance.VARIABLE)
        journal = runtime.Journal(0, {}, {}, file and allowance.Allowance(Path(file)))
        with runtime.using(replace(runtime.current(), journal=journal)):
            report = (work or _shipped(name))(Stage(self._recipe, job, before, folder))
        self.calls = journal.calls
        if journal.replies:
            replies.record(replies.REPLIES, journal.replies, folder / layout.ROUND / name)
            report.metrics |= replies.usage(journal.replies)
        if journal.results:
            replies.record(replies.RESULTS, journal.results, folder / layout.ROUND / name)
            report.metrics[replies.RESULTS.metric] = len(journal.results)
        # The report comes last, so DVC takes no stage for done whose process ended early.
        if name != FINGERPRINT_STAGE:
            write_report(report, reports)
        if report.note:
            say(f"    {report.note}")
        return report


def run_stage(name: str, work: Work | None = None) -> None:
    """Run a stage where DVC started it. Bad input ends the process with status 2."""
    with exit_on_error(), tell_the_round():
        root, file = Path.cwd(), ParamsFile.read(layout.PARAMS)
        if isinstance(threads := file.get("threads"), int) and threads > 0:
            machine.use(threads)  # before the user's recipe imports anything
        machine.collect_garbage_rarely()
        pins = pins_in(read_json(FINGERPRINT)) if FINGERPRINT.exists() else {}
        recipe, params = resolve_pinned(file, pins, root)
        if name == STAGES[0] and START_STAGE not in layout.PIPELINE.read_text(encoding="utf-8"):
            shutil.rmtree(
                START, ignore_errors=True
            )  # in a round of format 1, DVC does not watch it
        with working_in(root, params):
            if name != FINGERPRINT_STAGE and not START.exists():
                recipe.check(params)
            models = map(file.get, recipe.models(params))
            pool = Pool(params.cluster, params.threads, root / CACHE, models)
            with pool.spreading() if params.cluster.address else nullcontext():
                Round(root, recipe, params, root / CACHE).run(name, work)


@contextmanager
def tell_the_round() -> Iterator[None]:
    """DVC passes on neither a stage's exit status nor its message, so they go through a file."""
    try:
        yield
    except Exception as error:
        if ERROR_FILE in os.environ:
            with suppress(OSError):
                told = {"bad_input": isinstance(error, BadInput), "message": explain(error)}
                write_json(Path(os.environ[ERROR_FILE]), told)
            if isinstance(error, BadInput | Failure):
                sys.exit(1)
        raise


def _shipped(name: str) -> Work:
    if name not in OWN_STAGES:
        raise BadInput(f"There is no stage '{name}'. {suggest(name, OWN_STAGES)}")
    work: Work = runpy.run_path(str(template_folder() / "stages" / f"{name}.py"))[name]
    return work
