"""LLM feedback, for a task with no `met`: which instruction does an event follow?

An event is what the task narrates of one step. The student keeps the teacher's answers, which then
end its stretches and earn its bonus, as a reward model does in arXiv 2310.00166.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from tandem.datasets.records import Preference, read_json, write_json
from tandem.progress import Ticker
from tandem.recipes.subgoals.environments import Array
from tandem.recipes.subgoals.prompts import NOTHING, Words, judging_prompt, pooled, rename
from tandem.recipes.subgoals.records import Stretch
from tandem.recipes.subgoals.regression import Regression, gaps
from tandem.recipes.subgoals.teacher import Teacher

FILE = "followed.json"
OVERRULED = "reward"  # a judgement's origin
_ERRORS = 3  # standard ones, in a gap that is clear
Followed = Mapping[str, str]  # the instruction for each event's prompt, with words renamed


def judge(teacher: Teacher, stretches: Sequence[Stretch], words: Words) -> list[Preference]:
    """For each event, its first choice over its second among all that were on offer then.

    It is not told which one was given, so every stretch teaches the student about all of them.
    """
    offered: dict[str, set[str]] = defaultdict(lambda: {NOTHING})
    for event, option in {(x, y) for s in stretches for x in s.events for y in s.options}:
        prompt, instruction = pooled(judging_prompt(event), option, words)
        offered[prompt].add(instruction)
    found, ticker = [], Ticker(len(offered), "events judged")
    for prompt in sorted(offered):
        options = tuple(sorted(offered[prompt]))
        scores = teacher.log_probs(prompt, options)
        first, second = (-scores).argsort(kind="stable").take([0, 1], mode="clip")
        gap = float(scores[first] - scores[second])
        found.append(Preference(prompt, options[first], options[second], gap, 0.0))
        ticker.tick(len(found))
    return found


def overrule(
    judgements: Sequence[Preference],
    stretches: Sequence[Stretch],
    advantages: Array,
    before: Followed,
    words: Words,
    seed: int,
) -> list[Preference]:
    """The task's reward corrects the teacher, or the student would learn to fool it.

    An event follows nothing if it gains nothing, and clearly less than another that is said to
    follow the same instruction. The student then avoids it, so it stays so while it gains less.
    """
    found = {x.prompt: x for x in judgements}

    def traits(stretch: Stretch) -> list[str]:
        """A rare event is taken to gain as the others do that follow its instruction."""
        prompts = [rename(judging_prompt(x), words) for x in stretch.events]
        return [f"{len(stretch.rewards)} steps", *prompts, *(found[x].chosen for x in prompts)]

    fit = Regression(map(traits, stretches), advantages, [x.episode for x in stretches], seed)
    usual = fit.errors[:, 0].std()  # a gap within a stretch's luck is no reason to doubt the judge
    for instruction in {x.chosen for x in judgements} - {NOTHING}:
        prompts = [str(x.prompt) for x in judgements if x.chosen == instruction]
        gains = fit([prompt, instruction] for prompt in prompts)
        for prompt, gain, gap, error in zip(prompts, gains, *gaps(gains), strict=True):
            is_vain = gap > max(_ERRORS * error, usual) and gain[0] < gain[1:].std()
            if gap > 1e-6 and (is_vain or before.get(prompt) == NOTHING):
                found[prompt] = Preference(prompt, NOTHING, instruction, gap, error, OVERRULED)
    return list(found.values())


def learn(before: Followed, judgements: Sequence[Preference]) -> Followed:
    return {**before, **{str(x.prompt): x.chosen for x in judgements}}


def follows(followed: Followed, event: str, instruction: str, words: Words) -> bool:
    """An event that the teacher has not judged yet follows none."""
    prompt, instruction = pooled(judging_prompt(event), instruction, words)
    return followed.get(prompt) == instruction


def load(student: Path) -> Followed:
    return dict(read_json(student / FILE)) if (student / FILE).exists() else {}


def save(followed: Followed, student: Path) -> None:
    if followed:
        write_json(student / FILE, followed)
