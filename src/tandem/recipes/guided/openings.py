"""What the guide learns from: its openings for one prompt, ranked by how the learner fared."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from math import hypot
from statistics import fmean, stdev

from more_itertools import map_reduce

from tandem.datasets.conversation import Prompt
from tandem.datasets.records import Preference
from tandem.recipes.guided.handover import Guided, Learner, Text, draw_k
from tandem.recipes.guided.params import GuidedParams
from tandem.recipes.interface import Job
from tandem.seeds import derive


@dataclass(frozen=True)
class Completion:
    prompt: Prompt
    opening: str  # the guide's
    text: str  # the opening, and the learner's rest


@dataclass(frozen=True)
class Value:
    """The learner's mean reward after an opening, and its standard error."""

    asked: Prompt  # the prompt as the guide reads it
    opening: str
    value: float
    error: float


def branch(
    job: Job[GuidedParams], guide: Guided, learner: Learner, prompts: Sequence[Prompt]
) -> list[Completion]:
    """A prompt's openings have one k, or a longer one would win by the guide's skill alone."""
    settings = job.params.rollouts
    count = settings.openings
    rolled = guide.roll_in([Text(x, job.seed(x, i)) for x in prompts for i in range(count)])
    starts = []
    for i, prompt in enumerate(prompts):
        group = rolled[i * count : (i + 1) * count]
        k = draw_k(min(len(one.whole.ids) for one in group), job.seed(prompt, "k"))
        kept = {opening.text: opening for one in group if (opening := one.keep(k)).ids}
        for opening in kept.values() if len(kept) > 1 else ():
            seeds = (derive(opening.seed, n) for n in range(settings.completions))
            starts += [replace(opening, seed=seed) for seed in seeds]
    wholes = learner.roll_out(starts)
    return [
        Completion(x.prompt, x.text, whole.text) for x, whole in zip(starts, wholes, strict=True)
    ]


def values(
    params: GuidedParams, completions: Sequence[Completion], rewards: Sequence[float | None]
) -> list[Value]:
    """An opening needs two rewards, or its noise is unknown."""
    found: dict[tuple[Prompt, str], list[float]] = defaultdict(list)
    for completion, reward in zip(completions, rewards, strict=True):
        if reward is not None:
            found[completion.prompt, completion.opening].append(reward)
    return [
        Value(params.teacher.reads(prompt), opening, fmean(each), stdev(each) / len(each) ** 0.5)
        for (prompt, opening), each in found.items()
        if len(each) > 1
    ]


def pairs(valued: Sequence[Value], min_errors: float) -> Iterator[Preference]:
    ranked = sorted(valued, key=lambda one: -one.value)
    for asked, group in map_reduce(ranked, lambda one: one.asked).items():
        for better, worse in combinations(group, 2):
            gap, error = better.value - worse.value, hypot(better.error, worse.error)
            if gap > min_errors * error:
                yield Preference(asked, better.opening, worse.opening, gap, error)
