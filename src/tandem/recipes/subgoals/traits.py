"""What situations and instructions have in common, so that values are learned across them.

A trait is a text. Apart from the whole wording, none tells interchangeable words apart.
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import combinations

from tandem.recipes.subgoals.prompts import Words, blank, pooled, rename

_Sentence = tuple[str, ...]


@lru_cache(maxsize=4096)
def of_situation(situation: str, words: Words) -> tuple[str, ...]:
    """Its wording, its sentences and words, and what a sentence repeats of an earlier one."""
    sentences = _sentences(situation)
    parts = ["", *map(" ".join, sentences), *(word for x in sentences for word in x)]
    parts += [link for x, y in combinations(sentences, 2) for link in _links(y, x)]
    return rename(situation, words), *_blanked(parts, words)


@lru_cache(maxsize=4096)
def of_choice(prompt: str, instruction: str, words: Words) -> tuple[str, ...]:
    """Its wording, the instruction with each sentence, and where the prompt has its words."""
    sentences, told = _sentences(prompt), tuple(instruction.split())
    parts = [told[0], instruction, *(f"{instruction} | {' '.join(x)}" for x in sentences)]
    parts += [link for sentence in sentences for link in _links(told, sentence)]
    return "\0".join(pooled(prompt, instruction, words)), *_blanked(parts, words)


@lru_cache(maxsize=64)
def _sentences(text: str) -> list[_Sentence]:
    return [tuple(re.findall(r"\w+", x)) for x in re.split(r"(?<=[.?!])\s+|\n", text)]


def _links(one: _Sentence, other: _Sentence) -> Iterator[str]:
    """For each run of words that both have: the rest of the one, and its place in the other."""
    around = ("", *other, "")
    for i, j in ((i, j) for i, x in enumerate(one) for j, y in enumerate(other) if x == y):
        if not i or one[i - 1] != around[j]:
            size = 1
            while i + size < len(one) and one[i + size] == around[1 + j + size]:
                size += 1
            rest = " ".join((*one[:i], "_", *one[i + size :]))
            yield f"{rest} | {around[j]} _ {around[1 + j + size]}"
            yield f"{rest} | {' '.join(other[:2])} ..."


def _blanked(parts: list[str], words: Words) -> list[str]:
    """With a mark that keeps them from being taken for a whole wording."""
    return [f"\0{x}" for x in dict.fromkeys(blank("\0".join(parts), words).split("\0"))]
