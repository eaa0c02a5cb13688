"""What people asked, corrected and rated. It outranks the reward and both models."""

from collections.abc import Container, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean

from more_itertools import map_reduce

from tandem.datasets.conversation import Prompt, with_system
from tandem.datasets.logs import Heard
from tandem.datasets.records import read_records
from tandem.text.checkers import Checker, agree

FILE = "heard.parquet"


class People:
    """All is by the prompt as a case has it, under the system prompt."""

    def __init__(self, heard: Sequence[Heard], system: str) -> None:
        self.requests = {with_system(x.prompt, system): x.prompt for x in heard}
        heard = [replace(x, prompt=with_system(x.prompt, system)) for x in heard]
        self.corrections = {x.prompt: x for x in heard if x.correction}  # the latest counts
        scored = (x for x in heard if x.score is not None)
        # For each answer, the latest row with the mean score. An even split says nothing.
        self.thumbs: dict[Prompt, list[Heard]] = {}
        for (prompt, _), each in map_reduce(scored, lambda x: (x.prompt, x.answer)).items():
            if (score := fmean(x.score or 0 for x in each)) != 0.5:
                self.thumbs.setdefault(prompt, []).append(replace(each[-1], score=round(score)))

    @classmethod
    def read(cls, folder: Path | None, system: str) -> "People":
        is_there = folder and (folder / FILE).exists()
        return cls(read_records(folder / FILE, Heard) if folder and is_there else [], system)

    def verdict(
        self, prompt: Prompt, text: str, check: Checker | None, mended: Container[Prompt]
    ) -> bool | None:
        """Whether they hold it right, if they say. In a `mended` case only the correction is."""
        if said := self.corrections.get(prompt):
            right = said.correction
            is_same = check(text, {"answer": right}) if check else agree(text, right)
            if is_same or prompt in mended:
                return is_same
        return next(
            (bool(x.score) for x in self.thumbs.get(prompt, ()) if agree(text, x.answer)), None
        )

    def rated(self, score: int) -> list[Heard]:
        return [x for each in self.thumbs.values() for x in each if x.score == score]
