"""Finds the solved cases that the teacher is shown, by shared runs of characters."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from sklearn.feature_extraction.text import HashingVectorizer

from tandem.datasets.conversation import Prompt, request_in
from tandem.recipes.tutor.prompts import Solved

TOGETHER = 8  # similar cases that are shown the same solved ones, which a local model reads once


def nearest(prompts: Sequence[Prompt], solved: Sequence[Solved], count: int) -> list[list[Solved]]:
    """The nearest comes last. A case is never shown its own answer."""
    asked = set(prompts)
    solved, found = [x for x in solved if x.prompt not in asked], dict[int, list[Solved]]()
    if not prompts or len(solved) <= count:  # then all cases share one opening
        return [solved] * len(prompts)
    ours, theirs = _vectors(prompts), _vectors(case.prompt for case in solved)
    for group in _groups(ours, TOGETHER):
        # Each member's nearest, then each one's second nearest, and so on.
        ranks = np.argsort(-(ours[group] @ theirs.T).toarray(), kind="stable")[:, :count]
        best = list(dict.fromkeys(ranks.T.flatten().tolist()))[:count]
        found |= {member: [solved[i] for i in reversed(best)] for member in group}
    return [found[i] for i in range(len(prompts))]


def in_runs(solved: Sequence[Solved], size: int, seed: int) -> list[tuple[Solved, list[Solved]]]:
    """To train on: runs of `size` similar cases, each with the rest of its run to be shown.

    A run is then one conversation, and costs no more than its cases would with nothing shown.
    """
    luck = np.random.default_rng(seed)
    cases = [solved[i] for i in luck.permutation(len(solved))]
    groups = _groups(_vectors(x.prompt for x in cases), size) if cases else ()
    runs = [[cases[i] for i in group] for group in groups]
    runs.sort(key=lambda run: (len(run) < size, luck.random()))
    return [
        (case, [x for x in run[:i:-1] if x.prompt != case.prompt])
        for run in runs
        for i, case in enumerate(run)
    ]


def covering(prompts: Sequence[Prompt], known: Sequence[Prompt], count: int) -> list[Prompt]:
    """Each pick brings the prompts as much nearer to a known or picked one as it can.

    So a common kind with no known case comes first, and no kind comes twice before the others.
    """
    if not prompts:
        return []
    likeness = ((ours := _vectors(prompts)) @ ours.T).toarray()
    near = (ours @ _vectors(known).T).max(axis=1).toarray()[:, 0] if known else 0 * likeness[0]
    picked: list[int] = []
    for _ in range(min(count, len(prompts))):
        gains = (likeness - near).clip(0).sum(1)
        gains[picked] = -1
        picked.append(int(gains.argmax()))
        near = np.maximum(near, likeness[picked[-1]])
    return [prompts[i] for i in picked]


def _vectors(prompts: Iterable[Prompt]) -> Any:
    vectors = HashingVectorizer(analyzer="char", ngram_range=(3, 5), alternate_sign=False)
    return vectors.transform(map(request_in, prompts))


def _groups(vectors: Any, size: int) -> Iterator[list[int]]:
    """The first that is left, with those most like it."""
    left = list(range(vectors.shape[0]))
    while left:
        likeness = (vectors[left[0]] @ vectors.T).toarray()[0]
        yield (group := sorted(left, key=lambda i: -likeness[i])[:size])
        left = [i for i in left if i not in group]
