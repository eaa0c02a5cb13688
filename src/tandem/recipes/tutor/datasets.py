"""Both models' datasets, from the round's attempts and what is known of each case."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence, Sized
from dataclasses import replace
from statistics import fmean, pstdev

from tandem.agents.episode import Play, fork, recovery
from tandem.datasets.records import Preference
from tandem.params import Imitation
from tandem.recipes.tutor.memory import Memory, pick
from tandem.recipes.tutor.nearest import in_runs
from tandem.recipes.tutor.params import WarmStart
from tandem.recipes.tutor.prompts import Solved
from tandem.recipes.tutor.records import Advantage, Judged, Progress, Rehearsal
from tandem.recipes.tutor.selection import groups, is_right, telling
from tandem.recipes.tutor.task import Course

RUN = 4  # similar pairs of the teacher's that are one conversation, and by default one batch


def advantages(attempts: Sequence[Judged]) -> Iterator[Advantage]:
    """Group-relative, as in arXiv 2402.03300. A group of equal rewards teaches nothing."""
    starts = defaultdict(list)  # an episode may have begun with the teacher's turns
    for x in (x for x in attempts if x.reward is not None):
        starts[x.prompt, (played := Play.of(x.text)).moves[: played.start]].append(x)
    for (prompt, _), group in starts.items():
        rewards = [x.reward or 0.0 for x in group]
        for attempt, reward in zip(group, rewards, strict=True) if pstdev(rewards) else ():
            advantage = (reward - fmean(rewards)) / pstdev(rewards)
            if not (attempt.clipped and advantage > 0):  # or it would learn to run on
                yield Advantage(prompt, attempt.text, attempt.clipped, advantage)


def dislikes(course: Course, attempts: Sequence[Judged], number: int) -> Iterator[Advantage]:
    """A thumb down has no better answer beside it. It counts while it is new, or still deserved."""
    still = {(x.prompt, x.text) for x in attempts}
    for x in course.people.rated(0):
        is_due = x.round == number or (x.prompt, x.answer) in still
        if is_due and not course.cases.division.holds_out(x.prompt):
            yield Advantage(x.prompt, x.answer, False, -1.0)


def rehearsals(examples: Sequence[Solved], memory: Memory, number: int) -> Iterator[Rehearsal]:
    """What the student fails comes up four times as often as what it has mastered, and what is new
    three times as often again. A doubtful answer comes up less. An example that it has not been
    asked counts as failed, since a warm start leaves most of them so.
    """
    given = {example.prompt for example in examples}
    for prompt, answer in examples:
        known = memory.get(prompt, Progress(prompt))
        is_new = (known.found_by, known.since) == ("person", number)
        yield Rehearsal(prompt, answer, (4 - 3 * known.success) * (3 if is_new else 1))
    for x in memory.values():
        if x.answer and x.prompt not in given:
            weight = (4 - 3 * x.success) * (3 if x.since == number else 1) * math.sqrt(x.trust)
            yield Rehearsal(x.prompt, x.answer, weight)


def recoveries(known: Sequence[Rehearsal], attempts: Sequence[Judged]) -> Iterator[Rehearsal]:
    """Each answer again, after the student's failed calls. So it learns to try another way."""
    own = groups(attempts)
    for x in known:
        texts = dict.fromkeys(filter(None, (recovery(x.answer, y.text) for y in own[x.prompt])))
        yield from (Rehearsal(x.prompt, text, x.weight / 2 / len(texts)) for text in texts)


def student_pairs(attempts: Sequence[Judged], memory: Memory) -> Iterator[Preference]:
    for prompt, group in groups(attempts).items():
        known = memory[prompt]
        failures = [x for x in group if known.answer and not is_right(x, known)]
        if failures and (parted := fork(prompt, known.answer, telling(failures).text)):
            yield Preference(*parted, 1 - known.success, 0.0, f"the {known.found_by}'s answer")


def due_repairs(memory: Memory, at_least: int) -> tuple[list[Preference], Memory]:
    """Verified answers over the teacher's misses, once enough are due, and the memory without."""
    due = [x for x in memory.values() if x.missed not in ("", x.answer) and x.trust == 1]
    due = due if len(due) >= at_least else []
    pairs = [
        Preference(x.prompt, x.answer, x.missed, 1.0, 0.0, f"the {x.found_by}'s answer")
        for x in due
    ]
    return pairs, memory | {x.prompt: replace(x, missed="") for x in due}


def lessons(course: Course, solved: Sequence[Solved], seed: int) -> list[Rehearsal]:
    """For a teacher's warm start. It needs none for cases that it can all be shown."""
    if len(solved) <= course.params.teacher.nearest:
        return []
    drawn = pick([1.0] * len(solved), course.task.warm_start.teacher_steps * RUN, seed)
    return [Rehearsal(course.brief(solved[i].prompt, []), solved[i].answer, 1.0) for i in drawn]


def schooling(warm: WarmStart, lessons: Sized) -> Imitation:
    """In small batches, since on few examples it is the number of steps that counts."""
    steps = min(warm.teacher_steps, warm.teacher_epochs * math.ceil(len(lessons) / RUN))
    return Imitation(steps=steps, batch_prompts=RUN, learning_rate=warm.teacher_learning_rate)


def teacher_pairs(course: Course, repairs: Sequence[Preference], seed: int) -> list[Preference]:
    """Some of the repairs, asked as the teacher will be: after similar solved cases."""
    drawn = pick([1.0] * len(repairs), course.params.preferences.teacher_pairs, seed)
    pairs = {Solved(x.prompt, x.chosen): x for x in (repairs[i] for i in drawn)}
    return [
        replace(pairs[x], prompt=parted[0], chosen=parted[1], rejected=parted[2])
        for x, shown in in_runs(list(pairs), RUN, seed)
        if (parted := fork(course.brief(x.prompt, shown), x.answer, pairs[x].rejected))
    ]
