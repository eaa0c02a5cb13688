"""What is known of each training case, which passes from round to round whatever the gate says."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from tandem.datasets.conversation import Prompt, request_in
from tandem.datasets.logs import Heard
from tandem.datasets.records import read_records, write_records
from tandem.recipes.tutor.prompts import Solved
from tandem.recipes.tutor.records import Attempt, Progress
from tandem.recipes.tutor.task import Course

FILE = "progress.parquet"
Memory = dict[Prompt, Progress]


def recall(course: Course, folder: Path | None) -> Memory:
    """For today's training cases. An answer that today's reward rejects is forgotten."""
    stored = read_records(folder / FILE, Progress) if folder and (folder / FILE).exists() else []
    # A case is still the same under another system prompt, unless that tells two cases apart.
    known = {request_in(x.prompt): x for x in stored} | {x.prompt: x for x in stored}
    memory: Memory = {}
    for prompt in (case.prompt for case in course.cases.whole("training")):
        if found := known.get(prompt) or known.get(request_in(prompt)):
            memory[prompt] = replace(found, prompt=prompt)
    for said in course.people.corrections.values():
        _take(memory, course, said, said.correction)
    kept = [Attempt(x.prompt, x.answer, False) for x in memory.values() if x.answer]
    for x in course.judge(kept):
        if x.verified:
            memory[x.prompt] = replace(memory[x.prompt], trust=1.0, reward=x.reward or 0.0)
        elif x.reward is not None or memory[x.prompt].trust == 1:
            memory[x.prompt] = Progress(x.prompt)
    for said in course.people.rated(1):
        if said.prompt not in memory or memory[said.prompt].trust < 1:
            _take(memory, course, said, said.answer)
    return memory


def _take(memory: Memory, course: Course, said: Heard, answer: str) -> None:
    """A person's answer. If it replaces the teacher's, the teacher learns from that too."""
    known = memory.get(said.prompt, Progress(said.prompt))
    is_known = (known.answer, known.trust) == (answer, 1)
    if not (is_known or course.cases.division.holds_out(said.prompt)):
        missed = known.answer if known.found_by == "teacher" else known.missed
        found = replace(known, answer=answer, trust=1.0, reward=course.task.reward_for(True))
        memory[said.prompt] = replace(
            found, found_by="person", since=said.round, success=0.0, missed=missed
        )


def keep(memory: Memory, folder: Path) -> None:
    folder.mkdir()
    write_records(folder / FILE, Progress, memory.values())


def solved(course: Course, memory: Memory) -> list[Solved]:
    """The examples, and the other cases that have a verified answer."""
    given = {example.prompt for example in course.examples}
    found = (x for x in memory.values() if x.trust == 1 and x.prompt not in given)
    return [*course.examples, *(Solved(x.prompt, x.answer) for x in found)]


def promise(progress: Progress) -> float:
    """How much another group of attempts is likely to teach."""
    if not progress.tries:
        return 4.0
    if not progress.answer:
        return 2 / math.sqrt(progress.tries)
    return 1.1 - progress.success


def need(progress: Progress) -> float:
    """How much the teacher's answer is likely to add. A lucky find of the student's is in doubt."""
    if not progress.answer:
        return 4.0**-progress.corrected
    return 0.25 * (not progress.corrected and progress.success <= 0.5) + 0.02 * (1 - progress.trust)


def pick(weights: Sequence[float], count: int, seed: int) -> list[int]:
    """At most `count` different indices, each as likely as its weight, the likeliest first."""
    luck = np.random.default_rng(seed).exponential(size=len(weights))
    return sorted((i for i, x in enumerate(weights) if x), key=lambda i: luck[i] / weights[i])[
        :count
    ]
