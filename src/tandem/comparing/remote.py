"""Runs trials on a Ray cluster. A round goes out with what it needs, and comes back whole."""

import shutil
from collections import defaultdict, deque
from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace

from tandem import machine, runtime
from tandem.cluster.pool import Call, Pool
from tandem.cluster.transfer import Piece, pack, unpack
from tandem.comparing.trial import Trial
from tandem.comparing.workers import announce, unfinished
from tandem.errors import BadInput, Failure
from tandem.params import Cluster
from tandem.recipes import resolve
from tandem.users import users_files
from tandem.workspace import layout

Chunks = list[list[Piece]]


def complete(trials: Mapping[str, Trial], rounds: int, cluster: Cluster, files: str) -> None:
    """As `workers.complete`. Trials that want other threads or devices get other workers."""
    names = unfinished(trials, rounds)
    alike, models = defaultdict(list), set()
    here = runtime.current()
    for trial in names:
        recipe, params = resolve(file := trial.params, here.root)
        alike[params.threads, params.device].append(trial)
        models |= set(map(file.get, recipe.models(params)))
    for (threads, device), group in alike.items():
        machine.use(threads)
        queue = deque(_next_round(trial, names[trial]) for trial in group)
        pool = Pool(cluster, threads, here.root / layout.CACHE, sorted(models))
        with runtime.using(replace(here, device=device)), closing(pool):
            for call, chunks in pool.run(queue):
                if users_files() != files:
                    raise BadInput("task/ or data/ changed during the comparison. Run it again.")
                done = _keep(trial := call.tag, chunks)
                announce(trial, names[trial], done, rounds)
                if done < rounds:
                    queue.append(_next_round(trial, names[trial]))


def _next_round(trial: Trial, name: str) -> Call:
    parent = trial.round(trial.finished()).relative_to(trial.folder) / layout.OUTCOME
    needed = pack(trial.folder, [str(layout.PARAMS), "cache", str(parent)])
    return Call(_run_round, (name, list(needed)), trial)


def _keep(trial: Trial, chunks: Chunks) -> int:
    """Returns the round's number. A kill leaves no half of it, nor of the cache."""
    done, arrived = trial.finished() + 1, trial.folder / "arrived"
    for stale in (arrived, trial.round(done).with_suffix(".draft")):
        shutil.rmtree(stale, ignore_errors=True)
    unpack(chunks, arrived)
    for name in (trial.folder / "cache", arrived / "cache"):
        name.mkdir(exist_ok=True)
    (trial.folder / "cache").rename(arrived / "old")
    (arrived / "cache").rename(trial.folder / "cache")
    Trial(arrived).round(done).with_suffix(".draft").rename(trial.round(done))
    shutil.rmtree(arrived)
    return done


def _run_round(order: tuple[str, Chunks]) -> Chunks:
    """On a worker."""
    (name, chunks), trial = order, Trial(runtime.current().root / layout.COMPARISONS / "trial")
    shutil.rmtree(trial.folder, ignore_errors=True)
    unpack(chunks, trial.folder)
    try:
        draft = trial.round(next(trial.run(trial.finished() + 1))).with_suffix(".draft")
    except (BadInput, Failure) as error:
        raise type(error)(f"{name}: {error}") from None
    return list(pack(trial.folder, ["cache", draft.name]))
