"""A text task's cases: each prompt with its rows, in its split, under the system prompt."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from tandem.datasets.conversation import Message, Prompt, with_system
from tandem.datasets.sources import Row
from tandem.datasets.splits import Division, Split, shuffled
from tandem.errors import BadInput
from tandem.progress import say
from tandem.seeds import derive
from tandem.text.functions import Attempt
from tandem.text.params import TextParams, TextTask
from tandem.text.prompts import system_prompt


@dataclass
class Case:
    prompt: Prompt
    rows: list[Row]  # all different ones that have this prompt
    references: list[str] = field(default_factory=list)
    split: Split | None = None  # a built-in task's own choice; else the prompt's hash decides
    episode: list[Message] | None = None  # that is being judged, where Tandem runs tools

    def attempts(self, text: str = "") -> list[Attempt]:
        return [Attempt(self.prompt, text, row.cells, self.episode) for row in self.rows]


class Cases:
    def __init__(
        self,
        task: TextTask,
        read: Callable[[str], Iterable[Case]],
        fits: Callable[[Prompt], bool] = lambda prompt: True,
    ) -> None:
        """`read` gives a case for each row of a source. One is drawn only if its prompt `fits`."""
        self._task, self._fits, self.system = task, fits, system_prompt(task.system)
        own = _merged(case for source in task.sources().values() for case in read(source))
        tests = _merged(read(task.test) if task.test else ())
        self._own = own | tests  # by the prompt as its file has it
        chosen = {prompt: case.split for prompt, case in own.items() if case.split}
        self.division = Division(own, task.split, list(tests), chosen)
        self.division.require_enough(task.title)
        for case in self._own.values():
            case.prompt = with_system(case.prompt, self.system)
        self.by_prompt = {case.prompt: case for case in self._own.values()}
        self.too_long: set[Prompt] = set()  # of those that came up

    def add(self, case: Case, is_trained_on: bool) -> bool:
        """As `Division.add`."""
        if joins := self.division.add(prompt := case.prompt, is_trained_on):
            case.prompt = with_system(prompt, self.system)
            self._own[prompt] = self.by_prompt[case.prompt] = case
        return joins

    @property
    def attempts(self) -> list[Attempt]:
        """An empty answer for each row."""
        return [attempt for case in self.by_prompt.values() for attempt in case.attempts()]

    def whole(self, split: Split) -> list[Case]:
        """Whether they fit or not."""
        return [self._own[prompt] for prompt in self.division.splits[split]]

    def each(self, split: Split, seed: int = 0) -> Iterator[Case]:
        """Shuffled. The workspace's system prompt has no say in their order."""
        return self._fitting(self.division.splits[split], seed)

    def draw(self, split: Split, count: int | None = None, seed: int = 0) -> list[Case]:
        """At most `count`."""
        return list(islice(self.each(split, seed), count))

    def fixed(
        self, params: TextParams, start: Path | None, wanted: Callable[[Case], bool] | None = None
    ) -> list[Case]:
        """Those that give the score. They stay as data is added, but follow a test file."""
        prompts = self.division.fixed(None if self._task.test else start)
        fitting = self._fitting(prompts, derive(params.seed, "score"))
        return list(islice(filter(wanted, fitting), params.evaluate.prompts))

    def tell(self) -> None:
        """Say what became of rows that are no case of their own."""
        source = self._task.title
        if joined := sum(len(case.rows[1:]) for case in self._own.values()):
            say(
                f"{source}: {joined:,} rows have an earlier one's prompt, and join its case. If a "
                "column tells them apart, make it a part of the prompt."
            )
        if left_out := self.division.left_out:
            say(f"{source}: {left_out:,} prompts are left out, for a twin in another split.")

    def _fitting(self, prompts: list[Prompt], seed: int) -> Iterator[Case]:
        found = 0
        for case in map(self._own.__getitem__, shuffled(prompts, seed)):
            if self._fits(case.prompt):
                found += 1
                yield case
            else:
                self.too_long.add(case.prompt)
        if found < 2:
            raise BadInput(
                f"Only {found} of {len(prompts):,} prompts leave both models room for their texts. "
                "Raise student.max_tokens and teacher.max_tokens."
            )


def _merged(cases: Iterable[Case]) -> dict[Prompt, Case]:
    first: dict[Prompt, Case] = {}
    seen = set()
    for case in cases:
        known = first.setdefault(case.prompt, case)
        key = (case.prompt, repr([row.cells for row in case.rows]))
        known.references = list(dict.fromkeys([*known.references, *case.references]))
        if known is not case and key not in seen:
            known.rows += case.rows
        seen.add(key)
    return first
