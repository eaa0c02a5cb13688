"""Turns rewarded drafts into the three datasets. Both sides of a pair follow one prompt."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence

from more_itertools import map_reduce

from tandem.datasets.conversation import Prompt
from tandem.datasets.records import Preference
from tandem.recipes.review.records import Rewarded


def single_pairs(drafts: Sequence[Rewarded], min_gap: float) -> Iterator[Preference]:
    """To improve the student alone: a prompt's best draft of all, over its worst first draft.

    Revisions tend to be longer, so from that pair alone the student would learn never to stop. A
    second pair rejects the longest draft, if that is clearly worse too.
    """
    for group in _groups(drafts, lambda draft: draft.prompt):
        firsts = [draft for draft in group if draft.number == 1]
        if firsts and (best := _best(group)):
            worst, longest = min(firsts, key=_reward), max(group, key=lambda x: len(x.text))
            for rejected in dict.fromkeys((worst, longest)):
                yield from _pair(best.prompt, best, rejected, min_gap)


def loop_pairs(drafts: Sequence[Rewarded], min_gap: float) -> Iterator[Preference]:
    """To improve its revisions: the best of one draft's, with what led to it, over the worst."""
    for group in _revisions(drafts):
        if best := _best(group):
            yield from _pair(best.given, best, min(group, key=_reward), min_gap)


def critique_pairs(drafts: Sequence[Rewarded], min_gap: float) -> Iterator[Preference]:
    """To improve the teacher: the critique that gained most, over each that gained clearly less.

    Silence takes part with a gain of 0, and wins a tie. Without it, a teacher would have nothing
    to say of a draft that needs no change, and would drift into gibberish there.
    """
    for group in _revisions(drafts):
        gains = {"": 0.0} | {x.critique: x.gain for x in group if x.gain is not None}
        best = max(gains, key=lambda critique: gains[critique])
        for critique, gain in gains.items():
            if (gap := gains[best] - gain) > min_gap:
                origin = f"critiques of draft {group[0].number - 1}"
                yield Preference(group[0].asked, best, critique, gap, 0.0, origin)


def _pair(prompt: Prompt, best: Rewarded, worst: Rewarded, min_gap: float) -> Iterator[Preference]:
    if (gap := _reward(best) - _reward(worst)) > min_gap:
        origin = f"draft {best.number} over draft {worst.number}"
        yield Preference(prompt, best.text, worst.text, gap, 0.0, origin)


def _best(group: list[Rewarded]) -> Rewarded | None:
    """A clipped text is never chosen: training on it would teach a model to stop midway."""
    return max((x for x in group if x.text and not x.clipped), key=_reward, default=None)


def _reward(draft: Rewarded) -> float:
    assert draft.reward is not None
    return draft.reward


def _revisions(drafts: Sequence[Rewarded]) -> Iterable[list[Rewarded]]:
    return _groups([d for d in drafts if d.number > 1], lambda d: (d.prompt, d.number))


def _groups(
    drafts: Sequence[Rewarded], key: Callable[[Rewarded], Hashable]
) -> Iterable[list[Rewarded]]:
    return map_reduce((x for x in drafts if x.reward is not None), key).values()
