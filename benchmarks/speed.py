"""Tandem's speed against its peers', and a default night's overhead. It needs Linux.

After each part it prints a JSON object of the figures so far: a ratio for each race, and `overhead`
as a fraction. `grouped` needs llama.cpp's programs, as conda-forge has them.
"""

import argparse
import json
import statistics
import time
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from arms import RESULTS, table
from overhead import night, watched_workspace
from peers import dpo, grouped, grpo, ppo, sampling, scoring, teacher
from peers.race import Contestant, race
from workspaces import tandem

from tandem import STAGES, Workspace
from tandem.datasets.records import Preference, read_records
from tandem.progress import say
from tandem.recipes.tutor.nearest import TOGETHER
from tandem.workspace.archive import Archive
from tandem.workspace.layout import ROUND

NIGHT = RESULTS.resolve() / "night"
ROUNDS = 4  # as in `make run`
Contestants = Mapping[str, Contestant]


def overhead() -> float:
    """Of the whole command in a new workspace, where Prefect and MLflow make their databases."""
    say("A night")
    found = night(watched_workspace(NIGHT), ROUNDS)
    rows = [
        (n, *(f"{x.own[stage]:.1f}" for stage in STAGES), f"{x.seconds:.1f}", f"{x.overhead:.1%}")
        for n, x in enumerate(found.rounds, 1)
    ]
    rows.append(("all", *[""] * len(STAGES), f"{found.seconds:.1f}", f"{found.overhead:.1%}"))
    table("A night's own seconds in each stage", ["Round", *STAGES, "Wall", "Overhead"], rows)
    return found.overhead


def real_pairs() -> list[Preference]:
    """Round 2's, the first that has any."""
    if not NIGHT.exists():
        overhead()
    workspace = Workspace(NIGHT)
    with TemporaryDirectory() as scratch:
        file = Path(scratch, "pairs.parquet")
        Archive(workspace.root, 2).fetch(ROUND / "preferences/teacher/pairs.parquet", file)
        return dpo.some_of(read_records(file, Preference))


def _sampling(heat: float) -> Contestants:
    return {"Tandem": partial(sampling.tandem, heat), "generate": partial(sampling.generate, heat)}


def _scoring() -> Contestants:
    asked = scoring.questions()
    return {
        "Tandem": partial(scoring.tandem, asked),
        "a padded batch": partial(scoring.transformers, asked),
    }


def _dpo() -> Contestants:
    pairs = real_pairs()
    return {
        "Tandem": partial(dpo.tandem, pairs),
        "TRL": partial(dpo.trl, pairs, bf16=False),
        "TRL in bfloat16": partial(dpo.trl, pairs, bf16=True),
    }


def _teacher() -> Contestants:
    usual = teacher.asked(TOGETHER)
    return {
        "Tandem": partial(teacher.tandem, usual),
        "generate": partial(teacher.generate, usual),
        "Tandem, if no two are shown the same": partial(teacher.tandem, teacher.asked(1)),
    }


def _ppo() -> Contestants:
    return {
        "Tandem": ppo.tandem,
        "Stable-Baselines3 on Minigrid": ppo.sb3_on_minigrid,
        "Stable-Baselines3 on envpool": ppo.sb3_on_envpool,
        "Tandem with subgoals": partial(ppo.tandem, subgoals=True),
    }


# Each one's unit and contestants: Tandem, the peer that counts, then any others.
RACES: dict[str, tuple[str, Callable[[], Contestants]]] = {
    "ppo": ("steps", _ppo),
    "scoring": ("prompts", _scoring),
    "dpo": ("pairs", _dpo),
    "sampling": ("tokens", partial(_sampling, 0.7)),
    "greedy": ("tokens", partial(_sampling, 0.0)),
    "grouped": ("tokens", lambda: {"Tandem": grouped.tandem, "llama.cpp": grouped.llama_cpp}),
    "limit": ("tokens", lambda: {"Tandem": grouped.tandem, "float32": grouped.matrix_product}),
    "grpo": ("answers", lambda: {"Tandem": grpo.tandem, "TRL": grpo.trl}),
    "teacher": ("answers", _teacher),
}


def lead(name: str, runs: int, threads: int) -> float:
    say(name)
    (unit, contestants), rows = RACES[name], []
    records = race(contestants(), runs, threads)
    ours, counted, *_ = records.values()
    for who, record in records.items():
        ratios, gap = ours.ratios(record), ""
        if record is not ours and len(record.answers) and name != "sampling":
            gap = f"{np.abs(np.subtract(ours.answers, record.answers)).max():.1g}"
        shown = f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
        speed, peak = f"{record.rate:,.2f} {unit}", f"{record.peak_mib:,.0f}"
        rows.append((who, speed, shown * (record is not ours), peak, gap))
    header = ["Who", "A second", "Tandem's lead", "Peak, MiB", "Largest difference"]
    table(f"{name}: medians of {runs} runs on {threads} threads", header, rows)
    return statistics.median(ours.ratios(counted))


def help_seconds() -> float:
    started = time.perf_counter()
    tandem("--help")
    return time.perf_counter() - started


def main(parts: list[str], runs: int, threads: int) -> None:
    print(f"`tandem --help`: {statistics.median(help_seconds() for _ in range(9)):.2f} s")
    figures = {}
    for name in parts:
        figures[name] = round(lead(name, runs, threads) if name in RACES else overhead(), 3)
        print(f"\n{json.dumps(figures)}", flush=True)


if __name__ == "__main__":
    parser, parts = argparse.ArgumentParser(description=__doc__), ["overhead", *RACES]
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--threads", type=int, default=2)
    main(**vars(parser.parse_args()))
