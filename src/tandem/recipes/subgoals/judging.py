"""LLM feedback, for a task with no `met`: which instruction does an event follow?

An event is what the task narrates of one step. The student keeps the teacher's answers, which then
end its stretches and earn its bonus, as a reward model does in arXiv 2310.00166.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from tandem.datasets.records import Preference, read_json, write_json
from tandem.progress import Ticker
from tandem.recipes.subgoals.prompts import NOTHING, Words, judging_prompt, pooled
from tandem.recipes.subgoals.records import Stretch
from tandem.recipes.subgoals.teacher import Teacher

FILE = "followed.json"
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
