"""Which answer is kept for each case, after the round's attempts, corrections and weeding."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from statistics import fmean
from typing import TypeVar

from more_itertools import map_reduce

from tandem.agents.episode import Play
from tandem.datasets.conversation import Prompt
from tandem.recipes.tutor.memory import Memory
from tandem.recipes.tutor.records import Correction, Judged, Progress
from tandem.text.checkers import agree

Row = TypeVar("Row", bound=Judged)


def groups(rows: Iterable[Row]) -> dict[Prompt, list[Row]]:
    return defaultdict(list, map_reduce(rows, lambda row: row.prompt))


def telling(group: Sequence[Judged]) -> Judged:
    """The attempt that the teacher gets: the commonest whole failure, if there is one."""
    counts = Counter(group)
    return max(counts, key=lambda x: (x.is_wrong, not x.clipped, counts[x]))


def straightened(rows: Iterable[Row]) -> list[Row]:
    """The verified ones as they are kept."""
    return [replace(x, text=Play.of(x.text).straight().text) if x.verified else x for x in rows]


def after_attempts(memory: Memory, attempts: Sequence[Judged], number: int) -> Memory:
    memory = dict(memory)
    for prompt, group in groups(attempts).items():
        counts = Counter(group)  # an answer that passes by accident seldom comes twice
        own = max(counts, key=lambda x: (x.verified, x.reward or 0, _ease(x.text), counts[x]))
        known = _better(memory.get(prompt, Progress(prompt)), own, own.verified, "student", number)
        memory[prompt] = replace(known, tries=known.tries + 1, success=_success(known, group))
    return memory


def after_corrections(
    memory: Memory, attempts: Sequence[Judged], corrections: Sequence[Correction], number: int
) -> Memory:
    memory, own = dict(memory), groups(attempts)
    for prompt, group in groups(corrections).items():
        *others, best = _ranked(group)
        known = replace(memory[prompt], corrected=memory[prompt].corrected + 1)
        known = _better(known, best, best.trust, "teacher", number)
        worse = (x for x in (*others, best) if x.is_wrong or not agree(x.text, best.text))
        missed = next((x.text for x in worse if not x.clipped), known.missed)
        memory[prompt] = replace(known, missed=missed, success=_success(known, own[prompt]))
    return memory


def _better(known: Progress, new: Judged, trust: float, by: str, number: int) -> Progress:
    had = known.trust, known.reward, _ease(known.answer)
    if not trust or (trust, new.reward or 0, _ease(new.text)) <= had:
        return known
    found = replace(known, answer=new.text, trust=float(trust), reward=new.reward or 0.0)
    return replace(found, found_by=by, since=number)


def _ease(text: str) -> int:
    """Of two right episodes, the shorter is kept."""
    return -len(Play.of(text).moves)


def _ranked(group: Sequence[Correction]) -> list[Correction]:
    """The best comes last. Of verified ones it is the student's likeliest, which it can absorb."""
    return sorted(group, key=lambda x: (x.trust, x.reward or 0, x.likelihood or 0))


def rivals(
    memory: Memory, attempts: Sequence[Judged], corrections: Sequence[Correction]
) -> dict[Prompt, list[str]]:
    """The cases that have several best answers. A new one of the teacher's comes first."""
    found, corrected = {}, {prompt: _ranked(x)[-1:] for prompt, x in groups(corrections).items()}
    for prompt, group in groups(attempts).items():
        each = corrected.get(prompt, []), group
        new, own = ([x.text for x in y if _is_as_good(x, memory[prompt])] for y in each)
        texts = list(dict.fromkeys([*new, memory[prompt].answer, *own]))
        if memory[prompt].trust == 1 and len(texts) > 1:
            found[prompt] = texts
    return found


def after_weeding(
    memory: Memory, attempts: Sequence[Judged], preferred: Mapping[Prompt, str], number: int
) -> tuple[Memory, list[Judged]]:
    """The other attempts may pass for the wrong reason, so they are neither right nor wrong."""
    attempts = [
        replace(x, reward=None, verified=False)
        if _is_as_good(x, memory[x.prompt]) and preferred.get(x.prompt, x.text) != x.text
        else x
        for x in attempts
    ]
    memory, own = dict(memory), groups(attempts)
    for prompt, text in preferred.items():
        if (known := memory[prompt]).answer != text:
            by = "student" if any(x.text == text for x in own[prompt]) else "teacher"
            known = replace(known, answer=text, found_by=by, since=number)
        memory[prompt] = replace(known, success=_success(known, own[prompt]))
    return memory, attempts


def _is_as_good(other: Judged, known: Progress) -> bool:
    is_as_short = _ease(other.text) == _ease(known.answer)
    return other.verified and other.reward == known.reward and is_as_short


def is_right(attempt: Judged, known: Progress) -> bool:
    kept = Play.of(known.answer).answer
    is_the_kept = attempt.reward is None and kept and agree(attempt.answer, kept)
    return attempt.verified or bool(is_the_kept)


def _success(known: Progress, group: Sequence[Judged]) -> float:
    return fmean(is_right(attempt, known) for attempt in group)
