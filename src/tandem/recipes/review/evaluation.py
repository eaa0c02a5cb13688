"""Runs the loop on held-out prompts, and measures what the gate's guards look at."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import cycle
from pathlib import Path

import numpy as np
from more_itertools import chunked

from tandem.datasets.conversation import Prompt, request_in
from tandem.learning.statistics import estimate
from tandem.lm.sampling import Request, Written
from tandem.lm.scoring import Question
from tandem.lm.writers import Key
from tandem.recipes.adapters import UNCHANGED, health, is_new
from tandem.recipes.interface import Evaluation, Health, Job, Pair, Result
from tandem.recipes.review.loop import Loop, Transcript
from tandem.recipes.review.params import JUDGES, ReviewParams
from tandem.recipes.review.prompts import to_review
from tandem.recipes.review.rewards import outcomes, rewards
from tandem.recipes.review.task import read, read_cases
from tandem.recipes.texts import announce, results, yardstick
from tandem.text.cases import Case, Cases
from tandem.text.functions import Outcome
from tandem.text.guards import collapse
from tandem.text.rewards import Answer, judged_for_all, mean_metrics

PROBES = 16


def evaluate(job: Job[ReviewParams], new: Pair, pairs: Mapping[str, Pair]) -> Evaluation:
    params, source, loop = job.params, read_cases(job.params), Loop(job)
    fixed = [case.prompt for case in source.fixed(params, job.start_folder)]
    gate = [case.prompt for case in source.draw("gate", params.evaluate.gate_prompts, job.seed())]
    for pair in pairs.values():  # in full batches; what follows finds the texts written
        loop.run(pair, fixed + gate)
    shown, tested = (_results(job, loop, source, pairs, prompts) for prompts in (fixed, gate))
    (on_fixed, abstained), (on_gate, more) = map(_scores, (shown, tested))
    announce(on_fixed)

    # A pair that this round left as it was has played under its parent's name.
    candidate = Pair(*(_played(pairs, new, job.parent, role) for role in ("teacher", "student")))
    transcripts, probes = loop.run(candidate, fixed), loop.run(candidate, gate)
    asked = [to_review(t.prompt, t.drafts[0].text) for t in probes]
    before, after = (
        loop.write("teacher", folder, list(map(Request, asked[:PROBES])))
        for folder in (job.parent.teacher, candidate.teacher)
    )
    samples = [
        {"prompt": prompt, "parent_says": old.text, "new_says": now.text}
        for prompt, old, now in zip(asked, before, after, strict=False)
    ]
    beside = _beside(job, loop, source, transcripts)
    return Evaluation(
        on_gate,
        on_fixed,
        _health(job, loop, "teacher", candidate, asked),
        _health(job, loop, "student", candidate, gate),
        samples=sorted(samples, key=lambda row: row["parent_says"] == row["new_says"]),
        yardstick=yardstick(params.task, fixed),
        example={"prompt": request_in(fixed[0])},
        recurring=True,
        results=shown,
        metrics={
            **beside,
            **_win_rates(job, loop, source, transcripts),
            "words": float(np.mean([len(t.answer.split()) for t in transcripts])),
            "clipped_share": float(np.mean([t.drafts[-1].clipped for t in transcripts])),
            "abstained": abstained + more,
            "too_long": len(source.too_long),
        },
        note=(
            f"Alone, the new student scores {beside['student_alone']:.3f}, and its base model, "
            f"which has had no warm start, {beside['base_alone']:.3f}."
        ),
    )


def _played(pairs: Mapping[str, Pair], new: Pair, parent: Pair, role: str) -> Path:
    is_new = any(getattr(pair, role) == getattr(new, role) for pair in pairs.values())
    return Path(getattr(new if is_new else parent, role))


def _outcomes(
    job: Job[ReviewParams], loop: Loop, cases: Cases, prompts: list[Prompt], texts: Iterable[str]
) -> list[Outcome]:
    """Of one or more texts for each prompt, prompts first."""
    return grade(job, list(zip(cycle(map(cases.by_prompt.__getitem__, prompts)), texts)), loop)


def cases_in(job: Job[ReviewParams], source: str) -> list[Case]:
    return read(job.params, source)


def grade(
    job: Job[ReviewParams], written: Sequence[tuple[Case, str]], loop: Loop | None = None
) -> list[Outcome]:
    cases, anchors = [case for case, _ in written], [Written("")] * len(written)
    if job.params.task.rewarded_by == JUDGES:  # round 0's first drafts, so that all rounds compare
        anchors = (loop or Loop(job)).write("student", None, [Request(x.prompt) for x in cases])
    given = zip(written, anchors, strict=True)
    return outcomes(
        job, cases, [Answer(x.prompt, text, anchor.text) for (x, text), anchor in given]
    )


def _results(
    job: Job[ReviewParams],
    loop: Loop,
    cases: Cases,
    pairs: Mapping[str, Pair],
    prompts: list[Prompt],
) -> dict[str, list[Result]]:
    texts = [x.answer for pair in pairs.values() for x in loop.run(pair, prompts)]
    each = [cases.by_prompt[prompt] for prompt in prompts] * len(pairs)
    found = results(each, texts, _outcomes(job, loop, cases, prompts, texts))
    return dict(zip(pairs, chunked(found, len(prompts)), strict=True))


def _scores(found: Mapping[str, list[Result]]) -> tuple[dict[str, Sequence[float]], int]:
    return judged_for_all({k: np.array([x.reward for x in y], float) for k, y in found.items()})


def _beside(
    job: Job[ReviewParams], loop: Loop, cases: Cases, transcripts: list[Transcript]
) -> dict[str, float]:
    """What the score hides: the student with no reviews, and its model before any training."""
    student, prompts = job.params.student, [transcript.prompt for transcript in transcripts]
    bare, asked = Key(student.model, None, student.max_tokens), list(map(Request, prompts))
    metrics = mean_metrics(
        _outcomes(job, loop, cases, prompts, (x.answer for x in transcripts)), "reward_"
    )
    for name, written in {
        "student_alone": [transcript.drafts[0] for transcript in transcripts],
        "base_alone": loop.writers.write(bare, asked, student.tokens),
    }.items():
        found = _outcomes(job, loop, cases, prompts, (x.text for x in written))
        known = [outcome.reward for outcome in found if outcome.reward is not None]
        metrics |= estimate(known if len(known) > 1 else [np.nan] * 2).named(name)
    return metrics


def _win_rates(
    job: Job[ReviewParams], loop: Loop, cases: Cases, transcripts: list[Transcript]
) -> dict[str, float]:
    """The loop's share of the decided comparisons with each model's own answer.

    The teacher answers without its adapter, which would make it write a critique.
    """
    params, asked = job.params, [Request(transcript.prompt) for transcript in transcripts]
    bare = Key(
        params.teacher.model, None, max(params.teacher.max_tokens, params.student.max_tokens)
    )
    alone = {
        "student": [transcript.drafts[0] for transcript in transcripts],
        "teacher": loop.writers.write(bare, asked, params.student.tokens),
    }
    metrics: dict[str, float] = {}
    for role, own in alone.items():
        answers = [
            Answer(transcript.prompt, text, other.text)
            for transcript, other in zip(transcripts, own, strict=True)
            for text in (transcript.answer, other.text)
        ]
        both = np.array(rewards(job, cases, answers), dtype=float).reshape(-1, 2)
        wins = [ours > theirs for ours, theirs in both if abs(ours - theirs) > 0]
        metrics[f"loop_over_{role}_decided"] = len(wins)
        if wins:
            metrics |= estimate(wins).named(f"loop_over_{role}")
    return metrics


def _health(
    job: Job[ReviewParams], loop: Loop, role: str, new: Pair, prompts: Sequence[Prompt]
) -> Health:
    if not is_new(job, role, folder := getattr(new, role)):
        return UNCHANGED
    collapsed = collapse(loop.write(role, folder, list(map(Request, prompts))))
    requests = [Request(prompt, 1.0, job.seed(role, prompt)) for prompt in prompts[:PROBES]]
    texts, lm = loop.write(role, folder, requests), loop.writers.local(loop.key(role, folder))
    sampled = (Question(x.prompt, (y.text,)) for x, y in zip(requests, texts, strict=True))
    rows = [row for x in sampled if lm.holds(x.prompt, x.completions) for row in x.rows(lm)]
    return health(job, role, folder, rows, collapsed)
