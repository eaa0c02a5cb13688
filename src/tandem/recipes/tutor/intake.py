"""Finds each logged row's case, leaves out what is of no use, and says what came in."""

import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from tandem.agents.episode import split_off
from tandem.datasets.calls import as_lines, calls_in
from tandem.datasets.conversation import Prompt, as_json, request_in, with_system, with_tools
from tandem.datasets.logs import SOURCES, TRACES, Heard
from tandem.datasets.records import write_records
from tandem.recipes.interface import Job, Report
from tandem.recipes.tutor import people
from tandem.recipes.tutor.params import TutorParams
from tandem.recipes.tutor.task import Course
from tandem.text.room import framing

_USES = {
    "prompts": "new prompts",
    "examples": "corrections to train on",
    "labels": "rated answers to train on",
    "mended": "corrections and ratings of held-out cases, which only mend their references",
    "known": "requests that are cases already",
    "twins": "rows left out, as near twins of cases that give the score",
    "too_long": "rows left out, as too long",
    "malformed": "corrections left out, as not the JSON that the reward compares",
    "rowless": "rows left out, since an environment needs a row of task.prompts",
    "ambiguous": "rows left out, since several cases have their trace's request",
}


def intake(job: Job[TutorParams], heard: Sequence[Heard], out: Path) -> Report:
    course, student = Course(job.params, job.cache), job.params.student
    cases, lm = course.cases, framing(student.model, student.max_tokens)
    by_request: dict[str, set[Prompt]] = defaultdict(set)  # a trace shows no more of its case
    for prompt in cases.by_prompt:
        by_request[request_in(prompt)].add(prompt)
    kept, uses = [], Counter[str]()

    def use(row: Heard) -> str:
        same = by_request[request_in(row.prompt)] if row.source == TRACES else set()
        prompt = next(iter(same), with_tools(row.prompt, course.tools))
        prompt = split_off(prompt)[0] if course.toolbox else prompt  # it is logged at each turn
        framed, correction = with_system(prompt, cases.system), _tidy(course, row.correction)
        if len(same) > 1:
            return "ambiguous"
        if correction is None:
            return "malformed"
        if course.task.environment:
            return "rowless"
        if not (course.fits(framed) and lm.holds(framed, [row.answer, correction])):
            return "too_long"
        if (is_new := framed not in cases.by_prompt) and not course.add(prompt):
            return "twins"
        if not (is_new or row.is_feedback):
            return "known"
        by_request[request_in(framed)].add(framed)
        kept.append(replace(row, prompt=prompt, correction=correction))
        if not row.is_feedback:
            return "prompts"
        if cases.division.holds_out(framed):
            return "mended"
        return "examples" if correction else "labels"

    # Requests first, since a trace may be one's.
    for row in sorted(heard, key=lambda x: x.is_feedback):
        uses[use(row)] += row.round == job.round
    write_records(out / people.FILE, Heard, kept)
    came = Counter(x.source for x in heard if x.round == job.round)
    metrics = {f"from_{x}": came[x] for x in SOURCES} | {x: uses[x] for x in _USES}
    sources = ", ".join(f"{came[x]:,} from the {x}" for x in SOURCES if came[x])
    used = "; ".join(f"{words}: {uses[x]:,}" for x, words in _USES.items() if uses[x])
    note = f"New rows: {sources}. {used.capitalize()}." if came else "Nothing new came in."
    return Report({**metrics, "rows": len(kept)}, note=note)


def _tidy(course: Course, correction: str) -> str | None:
    """As the student should write it, or None if a built-in reward could not compare with it."""
    if correction and course.task.reward == "json":
        try:
            return as_json(json.loads(correction))
        except (ValueError, RecursionError):
            return None
    if "{" in correction and course.task.reward == "tool_call":
        return as_lines(calls_in(correction)) or None
    return correction
