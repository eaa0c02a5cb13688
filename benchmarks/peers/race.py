"""Times contestants in turns, each in a process of its own, so that all meet the same load."""

import gc
import multiprocessing
import os
import statistics
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from tandem.machine import thread_settings
from tandem.progress import say


class Done(NamedTuple):
    units: int  # of work: steps, prompts, pairs or tokens
    answers: Sequence[float] = ()  # what both sides must agree on
    seconds: float | None = None  # by a program's own clock, which leaves out its loading


Work = Callable[[], Done]
Contestant = Callable[[], Work]  # sets up one run, which is not timed


@dataclass
class Record:
    rates: list[float] = field(default_factory=list)  # units a second, in each run
    answers: Sequence[float] = ()
    peak_mib: float = 0.0  # resident, imports and loading included

    @property
    def rate(self) -> float:
        return statistics.median(self.rates)

    def ratios(self, peer: "Record") -> list[float]:
        return [ours / theirs for ours, theirs in zip(self.rates, peer.rates, strict=True)]


def race(contestants: Mapping[str, Contestant], runs: int, threads: int) -> dict[str, Record]:
    """Each contestant's first run only warms it up."""
    os.environ.update(thread_settings(threads), TQDM_DISABLE="1", TRANSFORMERS_VERBOSITY="error")
    records, fresh = {name: Record() for name in contestants}, multiprocessing.get_context("spawn")
    with ExitStack() as stack:
        pools = {name: stack.enter_context(ProcessPoolExecutor(1, fresh)) for name in contestants}
        for run in range(runs + 1):
            for name, record in records.items():
                done, seconds, record.peak_mib = (
                    pools[name].submit(_run, contestants[name]).result()
                )
                record.answers = done.answers
                record.rates += [done.units / seconds] if run else []
                say(f"  {name}: {done.units:,} in {seconds:.2f} s")
    return records


def _run(contestant: Contestant) -> tuple[Done, float, float]:
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # the peers print
    work = contestant()
    started = time.perf_counter()
    done = work()
    seconds = done.seconds or time.perf_counter() - started
    del work
    gc.collect()  # or its model would stay beside the next contestant's
    return done, seconds, peak_mib()


def peak_mib() -> float:
    """Of this process. `getrusage` would count its parent's memory too."""
    status = Path("/proc/self/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024
