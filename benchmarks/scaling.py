"""How a default round's cost grows with its rollouts, its teacher and its workers.

It starts from round 2 of the night that `speed.py` leaves behind.
"""

import argparse
import gc
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import chdir, nullcontext
from functools import partial
from pathlib import Path

import numpy as np
from arms import RESULTS, table
from peers import dpo, scoring
from peers.defaults import CAUSAL, NOWHERE, default_job
from peers.race import Done, Work, race
from speed import NIGHT, real_pairs
from two_nodes import ADDRESS, ISOLATED, two_nodes

from tandem import STAGES, cluster, machine
from tandem.cluster.pool import Pool
from tandem.params import Cluster
from tandem.recipes.subgoals import RECIPE
from tandem.rounds.stage import Round
from tandem.workspace import layout
from tandem.workspace.archive import Archive

HOME = RESULTS.resolve() / "scaling"
DEMO = dict(RECIPE.presets["demo"])  # as the night has it
TEACHERS = (scoring.MODEL, CAUSAL, "HuggingFaceTB/SmolLM2-1.7B-Instruct")


def round_2(folder: Path) -> Path:
    """With its parent and its new models, and no stored answers."""
    shutil.rmtree(folder, ignore_errors=True)
    (folder / layout.ROUND).mkdir(parents=True)
    for path in (layout.PARENT, layout.ROUND / "train_teacher", layout.ROUND / "train_student"):
        Archive(NIGHT, 2).fetch(path, folder / path)
    return folder


def collect(root: Path, times: int) -> Work:
    """The stages whose work grows with the rollouts."""
    steps = times * default_job().params.rollouts.steps
    round_ = Round(
        root, RECIPE, default_job(DEMO | {"rollouts.steps": steps}).params, root / "cache"
    )
    return lambda: Done(len([round_.run(stage) for stage in STAGES[:3]]))


def rollouts() -> None:
    """The teacher's answers are stored by the first run, or they would hide the growth."""
    sizes = {f"{n}x": partial(collect, round_2(HOME / f"{n}x"), n) for n in (1, 10)}
    one, ten = race(sizes, runs=3, threads=2).values()
    rows = [(n, f"{3 / x.rate:.1f}", f"{x.peak_mib:.0f}") for n, x in ((1, one), (10, ten))]
    growth = sorted(one.ratios(ten))[1], ten.peak_mib / one.peak_mib
    header = ["Rollouts", "Seconds", "Peak, MiB"]
    table(
        "From rollouts to preferences", header, [*rows, ("growth", *map("{:.2f}".format, growth))]
    )


def score(model: str) -> Work:
    import torch

    from tandem.lm.model import load_frozen
    from tandem.lm.scoring import Question, log_probs

    lm, pairs = load_frozen(model, None, 512), real_pairs()
    asked = {
        x.prompt: [y.rejected for y in pairs if y.prompt == x.prompt] + [x.chosen] for x in pairs
    }
    questions = [Question(prompt, tuple(texts)) for prompt, texts in asked.items()]
    return torch.no_grad()(lambda: Done(len([log_probs(lm, [x]) for x in questions])))


def train(model: str) -> Work:
    from tandem.lm.finetune import train_dpo
    from tandem.lm.model import load
    from tandem.lm.tuner import Tuner

    settings, pairs = default_job().params.train_teacher, real_pairs()
    tuner = Tuner(load(model), dpo.RANK, 1e-4, NOWHERE, seed=0)
    options = settings.model_dump(exclude={"learning_rate"}) | {"steps": 4}
    return lambda: Done(len(train_dpo(tuner, pairs, seed=0, **options)))


def teachers() -> None:
    rows = []
    for model in TEACHERS:
        found = [race({model: partial(work, model)}, 1, 2)[model] for work in (score, train)]
        rows.append((model, *(f"{1 / x.rate:.2f} s, {x.peak_mib:,.0f} MiB" for x in found)))
    table("Teachers on two threads", ["Model", "A prompt scored", "A DPO step"], rows)


def workers() -> None:
    """Each has one thread, so that two fit on two cores."""
    if len(socket.if_nameindex()) > 1:
        subprocess.run([*ISOLATED, sys.executable, __file__, "workers"], check=True)
        return
    machine.use(1)
    params, results = default_job(DEMO | {"threads": 1}).params, set()
    found: dict[int, list[tuple[float, ...]]] = {count: [] for count in (0, 1, 2)}
    RECIPE.steps.write_untrained(default_job(), "teacher", round_2(HOME / "0"))  # for its imports
    with two_nodes(HOME):
        for count in [*found] * 3:
            settings = Cluster(address=ADDRESS, workers=count or None)
            pool = Pool(settings, 1, layout.CACHE, []).spreading() if count else nullcontext()
            with chdir(round_2(HOME / str(count))), pool:
                start = _seconds(lambda: list(cluster.spread(abs, range(2))))
                trip = _seconds(lambda: list(cluster.spread(abs, range(500)))) / 500
                stage = _seconds(partial(Round(Path(), RECIPE, params).run, "evaluate"))
                results.add(Path("round/evaluate/gate.json").read_bytes())
            found[count].append((start, 1000 * trip, stage))
            gc.collect()  # or the next run would find its models loaded
    assert len(results) == 1
    rows = [(count, *map("{:.1f}".format, np.median(x, 0))) for count, x in found.items()]
    header = ["Workers", "Start, s", "An empty shard, ms", "`evaluate`, s"]
    table("Workers, medians of 3 runs", header, rows)


def _seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


if __name__ == "__main__":
    parts = {"rollouts": rollouts, "teachers": teachers, "workers": workers}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=parts)
    for name in parser.parse_args().parts:
        parts[name]()
