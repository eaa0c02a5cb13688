"""What the scripts in stages/ call. DVC runs them at the top of the workspace."""

import atexit
import gc
import os
import sys
from pathlib import Path

from tandem.datasets.records import write_json
from tandem.errors import BadInput, exit_on_error
from tandem.fingerprint import fingerprint
from tandem.params import ParamsFile, suggest
from tandem.recipes import resolve
from tandem.rounds.layout import FINGERPRINT, FINGERPRINT_STAGE, PARAMS, STAGES


def run_stage(name: str) -> None:
    """Run one stage of dvc.yaml in the current folder. Bad input ends the process with status 2."""
    with exit_on_error():
        known = (FINGERPRINT_STAGE, *STAGES)
        if name not in known:
            raise BadInput(f"There is no stage '{name}'. {suggest(name, known)}")
        recipe, params = resolve(ParamsFile.read(PARAMS), Path())
        if name == FINGERPRINT_STAGE:
            write_json(FINGERPRINT, fingerprint())
            return
        use_threads(params.threads)
        collect_garbage_rarely()
        if name == STAGES[0]:
            recipe.check(params)

        from tandem.rounds.stages import Round

        Round(Path(), recipe, params).run(name)


def use_threads(threads: int) -> None:
    """Sums come out differently on different numbers of threads, so the number is a parameter."""
    os.environ.update(OMP_NUM_THREADS=str(threads), MKL_NUM_THREADS=str(threads))
    if "torch" in sys.modules:
        sys.modules["torch"].set_num_threads(threads)


def collect_garbage_rarely() -> None:
    """Searching the objects of torch and transformers for cycles takes seconds in each process."""
    gc.set_threshold(200_000, 20, 20)
    atexit.register(gc.freeze)
