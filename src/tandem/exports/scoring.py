"""Scores the student alone and its base model on a user's file, greedily, as `serve` answers."""

import json
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from tandem.agents.episode import Play, untagged
from tandem.datasets.conversation import Prompt, as_chat
from tandem.datasets.records import replace_file
from tandem.errors import BadInput
from tandem.exports.student import Student
from tandem.learning.statistics import estimate
from tandem.lm.model import LanguageModel
from tandem.lm.sampling import Request, sample
from tandem.recipes.interface import Job, Pair
from tandem.text.cases import Case
from tandem.text.functions import Outcome
from tandem.users import working_in
from tandem.workspace import state
from tandem.workspace.layout import CACHE
from tandem.workspace.workspace import Workspace


class Marked(NamedTuple):
    answer: str | None = None  # None if the prompt is too long
    outcome: Outcome = Outcome(None, "The prompt is too long for student.max_tokens.")


def score_file(
    workspace: Workspace, file: Path, number: int | None = None, out: Path | None = None
) -> dict[str, Any]:
    """What `tandem eval --json` prints. A case counts if the reward can tell for both models."""
    student, source = Student(workspace, number), str(file.expanduser().resolve())
    if out and out.exists() and out.samefile(source):
        raise BadInput(f"--out {out}: that is the file to score. Name another.")
    with tempfile.TemporaryDirectory() as scratch, working_in(workspace.root, student.params):
        workspace.copy_outcome(parent := Path(scratch, "parent"))
        start = Pair.inside(parent / state.START)
        job = Job(student.params, 0, "eval", start, workspace.root / CACHE, workspace.root, start)
        given = student.recipe.steps.cases_in(job, source)
        cases = [replace(case, prompt=student.framed(case.prompt)) for case in given]
        own, base = (_mark(student, job, cases, bare) for bare in (False, True))
    if out:
        lines = (_line(case.prompt, *x) for case, *x in zip(given, own, base, strict=True))
        replace_file(out, "".join(lines))
    pairs = [(x.outcome.reward, y.outcome.reward) for x, y in zip(own, base, strict=True)]
    known, too_long = [x for x in pairs if None not in x], sum(x.answer is None for x in own)
    if len(known) < 2:
        raise BadInput(
            f"{file}: a score needs 2 cases. Of {len(cases):,}, {too_long:,} are too long for "
            f"student.max_tokens, and the reward can tell on {len(known)}."
        )
    scores = (estimate(each)._asdict() for each in zip(*known, strict=True))
    return {
        "cases": len(known),
        "round": student.round,
        **dict(zip(("champion", "base"), scores, strict=True)),
        "too_long": too_long,
        "abstained": len(cases) - too_long - len(known),
    }


def _mark(student: Student, job: Job[Any], cases: Sequence[Case], bare: bool) -> list[Marked]:
    lm, tokens = student.load(bare), student.params.answer_tokens
    fitting = {i: case for i, case in enumerate(cases) if lm.fits(untagged(case.prompt), tokens)}
    steps, asked = student.recipe.steps, list(fitting.values())
    texts = getattr(steps, "answer", _answer)(job, lm, asked)
    outcomes = steps.grade(job, list(zip(asked, texts, strict=True)))
    found = dict(zip(fitting, map(Marked, (str(Play.of(x)) for x in texts), outcomes), strict=True))
    return [found.get(i, Marked()) for i in range(len(cases))]


def _answer(job: Job[Any], lm: LanguageModel, cases: Sequence[Case]) -> list[str]:
    return [
        x.text for x in sample(lm, [Request(x.prompt) for x in cases], job.params.answer_tokens)
    ]


def _line(prompt: Prompt, own: Marked, base: Marked) -> str:
    messages = [message.as_dict() for message in as_chat(untagged(prompt)).messages]
    is_one_text = [message["role"] for message in messages] == ["user"]
    row = {
        "prompt": messages[0]["content"] if is_one_text else messages,
        "answer": own.answer,
        "reward": own.outcome.reward,
        "why": own.outcome.text,
        "base_answer": base.answer,
        "base_reward": base.outcome.reward,
    }
    return json.dumps(row, ensure_ascii=False) + "\n"
