"""Makes new examples from JSON answers that copy their values from the request.

A value gives way, in both, to one that the same field has in another answer (arXiv 1606.03622).
So a small model learns to copy, and to tell a field by the words around it.
"""

import random
import re
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from itertools import starmap

from tandem.datasets.conversation import Prompt, as_chat, as_json, request_in, reword
from tandem.lm.model import LanguageModel
from tandem.lm.scoring import Question
from tandem.text.form import Field, Form, as_words

CHANCE = 0.5  # for each value
Kind = tuple[str, ...]  # all of an answer that is not copied, such as a tool's name


class Swaps:
    """Values pass only between answers of one kind, since the rest may depend on them."""

    def __init__(self, examples: Sequence[Question], seed: int) -> None:
        solved = [(x.prompt, x.completions[0]) for x in examples]
        self._form, self._luck = Form(solved), random.Random(seed)
        self._values: dict[tuple[Kind, str], list[str]] = defaultdict(list)
        for fields, kind in starmap(self._parts, solved):
            for key, value in fields:
                self._values[kind, key].append(value)

    def vary(self, lm: LanguageModel, example: Question) -> Question:
        """Or the same, if no value can be swapped or the new one is too long."""
        fields, kind = self._parts(example.prompt, text := example.completions[0])
        new = {
            value: self._luck.choice(self._values[kind, key] or [value])
            for key, value in fields
            if self._luck.random() < CHANCE
        }
        if not new:
            return example
        quoted = {as_json(old): as_json(value) for old, value in new.items()}
        prompt = reword(example.prompt, partial(_any_of(fields).sub, lambda x: new.get(x[0], x[0])))
        text = re.sub("|".join(map(re.escape, quoted)), lambda x: quoted[x[0]], text)
        wanted = [(key, new.get(value, value)) for key, value in fields]
        is_sound = self._parts(prompt, text) == (wanted, kind) and lm.holds(prompt, (text,))
        return Question(prompt, (text,)) if is_sound else example

    def _parts(self, prompt: Prompt, text: str) -> tuple[list[Field], Kind]:
        """No field, unless each value has one place, which is in the user's last turn."""
        fields, last = self._form.copied(prompt, text), as_chat(prompt).messages[-1]
        values = sorted(value for _, value in fields)
        places = (sorted(_any_of(fields).findall(x)) for x in (last.content, request_in(prompt)))
        if (
            not fields
            or last.role != "user"
            or len(set(values)) < len(values)
            or any(x != values for x in places)
        ):
            return [], ()
        for literal in (as_json(x) for field in fields for x in field):
            text = text.replace(literal, "", 1)
        return fields, tuple(re.findall(r"[^\s,:[\]{}]+", text))


def _any_of(fields: list[Field]) -> re.Pattern[str]:
    values = sorted((value for _, value in fields), key=len, reverse=True)
    return re.compile("|".join(map(as_words, values)))
