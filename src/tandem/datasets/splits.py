"""Splits prompts by their hash, so that one added later can never move to another split."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal, get_args

from tandem.datasets.conversation import Prompt, as_chat, flatten, request_in
from tandem.datasets.records import read_json, write_json
from tandem.errors import BadInput
from tandem.seeds import derive

Split = Literal["training", "gate", "score"]
SPLITS: tuple[Split, ...] = get_args(Split)
By = Literal["words", "text"]  # what is hashed: `twin_key` or `digest`
_IDLE = {"Mn", "Cf", "Po", "Pd", "Pi", "Pf", "Sk"}  # Unicode's accents, stops, dashes and quotes
_ASIDE = re.compile(r"[(\[](?=\w)|(?<=\w)[)\]]|[\s\u02bc]")
_FIXED = "fixed_cases.json"


def digest(prompt: Prompt) -> int:
    """The same for prompts that differ only in letter case, spacing, tools and their calls."""
    text = flatten([message._replace(more="") for message in as_chat(prompt).messages])
    return derive(" ".join(text.casefold().split()))


def twin_key(prompt: Prompt) -> int:
    """The same also if they differ in punctuation, accents or the system prompt."""
    letters = unicodedata.normalize("NFKD", request_in(prompt)).casefold()
    kept = "".join(x for x in letters if unicodedata.category(x) not in _IDLE)
    return derive(_ASIDE.sub("", kept))


def split_of(prompt: Prompt, by: By) -> Split:
    tenth = (twin_key(prompt) if by == "words" else digest(prompt)) % 10
    return "gate" if tenth == 0 else "score" if tenth == 1 else "training"


class Division:
    """A file's prompts in their splits. No prompt has a near twin in another split.

    With `tests`, those give the score, and the gate gets both of the file's held-out tenths.
    """

    def __init__(
        self,
        prompts: Iterable[Prompt],
        by: By,
        tests: Sequence[Prompt] = (),
        chosen: Mapping[Prompt, Split] = {},
    ) -> None:
        self._by = by
        self.splits: dict[Split, list[Prompt]] = {split: [] for split in SPLITS}
        self._sides: dict[int, Split] = dict.fromkeys(map(twin_key, tests), "score")
        self.left_out = 0  # for a twin elsewhere
        # By `text`, twins can fall apart. The one that may have been trained on stays.
        sided = ((SPLITS.index(chosen.get(x) or split_of(x, by)), x) for x in prompts)
        for place, prompt in sorted(sided, key=lambda each: each[0]):
            split = SPLITS[min(place, 1) if tests else place]
            if self._sides.setdefault(twin_key(prompt), split) == split:
                self.splits[split].append(prompt)
            else:
                self.left_out += 1
        self.splits["score"] += tests

    def add(self, prompt: Prompt, is_trained_on: bool) -> bool:
        """One that comes later joins its twins, and never gives the score. Says if it joined."""
        own: Split = "training"
        if not (is_trained_on or split_of(prompt, self._by) == own):
            own = "gate"
        if (split := self._sides.setdefault(twin_key(prompt), own)) != "score":
            self.splits[split].append(prompt)
        return split != "score"

    def require_enough(self, source: str) -> None:
        if min(sizes := [len(prompts) for prompts in self.splits.values()]) < 2:
            raise BadInput(
                f"{source} has too few different prompts: {sizes[0]} fall to training, "
                f"{sizes[1]} to the gate and {sizes[2]} to the score, and each needs 2. "
                "The last two get a tenth each, so give 100 or more that differ in their words."
            )

    def may_train(self, prompt: Prompt) -> bool:
        """For a prompt from another file. It too may be held out, if it joins this one later."""
        return not self.holds_out(prompt) and split_of(prompt, self._by) == "training"

    def holds_out(self, prompt: Prompt) -> bool:
        return self._sides.get(twin_key(prompt), "training") != "training"

    def fix(self, start: Path) -> None:
        """Note in round 0's folder which prompts give the score."""
        write_json(start / _FIXED, sorted(map(twin_key, self.splits["score"])))

    def fixed(self, start: Path | None) -> list[Prompt]:
        """Those that round 0 noted, unless most of them have since been removed."""
        noted: set[int] = set()
        with suppress(FileNotFoundError):
            noted = set(read_json(start / _FIXED) if start else ())
        kept = [prompt for prompt in self.splits["score"] if twin_key(prompt) in noted]
        return kept if len(kept) >= max(2, len(noted) / 2) else self.splits["score"]


def shuffled(prompts: Iterable[Prompt], seed: int) -> list[Prompt]:
    """The order that they come in has no effect."""
    return sorted(prompts, key=lambda prompt: (derive(seed, digest(prompt)), str(prompt)))
