"""What the teacher is asked, and which prompts count as the same."""

import re
from functools import cache, lru_cache

NOTHING = "do nothing"  # the answer for an event that follows no instruction
Words = tuple[str, ...]  # a task's interchangeable ones


def advice_prompt(description: str, remark: str = "") -> str:
    return "\n".join(filter(None, [description, remark, "What should you do next?"]))


def advantage_remark(advantage: float) -> str:
    """Real-time feedback. Only the sign is told, so that prompts recur and answers can be kept.

    The instruction is not repeated: naming it makes a small model's advice much worse.
    """
    sign = "positive" if advantage > 1e-6 else "negative" if advantage < -1e-6 else "zero"
    return f"The student's last advantage was {sign}."


def judging_prompt(event: str) -> str:
    """A small model tells instructions apart far better than it says yes or no to one."""
    return f"{event}\nWhat was the student told to do?"


def pooled(prompt: str, instruction: str, words: Words) -> tuple[str, str]:
    """The key under which pairs that differ only in interchangeable words count together."""
    prompt, _, instruction = rename(f"{prompt}\0{instruction}", words).rpartition("\0")
    return prompt, instruction


@lru_cache(maxsize=16384)
def rename(text: str, words: Words) -> str:
    """Rename the words in the order of their first mention.

    Texts that differ only in which of them is which become equal, so they can share evidence.
    """
    return rename_like(text, text, words)


def rename_like(text: str, prompt: str, words: Words) -> str:
    """Rename the words as `rename(prompt)` does."""
    order = _mentioned(prompt, words)
    return _pattern(words).sub(lambda match: words[order.index(match[0])], text)


def blank(text: str, words: Words) -> str:
    return _pattern(words).sub("*", text)


@lru_cache(maxsize=64)
def _mentioned(text: str, words: Words) -> list[str]:
    """Those that the text lacks come last."""
    return list(dict.fromkeys([*_pattern(words).findall(text), *words]))


@cache
def _pattern(words: Words) -> re.Pattern[str]:
    either = "|".join(map(re.escape, sorted(words, key=len, reverse=True))) or "(?!)"
    return re.compile(rf"(?<!\w)(?:{either})(?!\w)")
