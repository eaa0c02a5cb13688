"""What the text recipes declare, show and accept alike."""

import textwrap
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from statistics import fmean
from typing import Any

from tandem.datasets.conversation import Prompt, request_in, with_tools
from tandem.errors import BadInput
from tandem.lm.endpoint import split_endpoint
from tandem.params import Section
from tandem.progress import say
from tandem.recipes.interface import SLOW_IMPORTS, Pair, Recipe, Result, Row
from tandem.seeds import derive
from tandem.text.cases import Case, Cases
from tandem.text.functions import Outcome
from tandem.text.prompts import prompt_of

_NO_EFFECT: Any = {"endpoints": True, "panel": {"endpoints"}}  # on the scores
_NO_EFFECT |= dict.fromkeys(
    ("system", "tools", "test", "split", "guarded"), True
)  # but through the fixed prompts
# Under another split, prompts that were trained on would give the score.
STRUCTURAL = ("teacher.lora_rank", "student.lora_rank", "task.split")


def text_recipe(package: str, **own: Any) -> Recipe:
    """The package has params.yaml and `steps`, and its schema is a `TextParams`."""
    return Recipe(
        defaults=Path(__file__).with_name(package.rpartition(".")[2]) / "params.yaml",
        steps_module=f"{package}.steps",
        shown_as="champion.txt",
        models=lambda params: tuple(
            key for key, name in params.model_names().items() if not split_endpoint(name)
        ),
        sources=lambda params: tuple(params.sources()),
        imports=lambda params: (f"{package}.steps", *SLOW_IMPORTS),
        **{"structural": ("teacher.model", "student.model", *STRUCTURAL), **own},
    )


def yardstick(task: Section, fixed_prompts: Iterable[Prompt]) -> str:
    return f"{task.model_dump(exclude=_NO_EFFECT)} {derive(*fixed_prompts)}"


def fix_cases(read: Callable[[], Cases], out: Pair) -> None:
    """Note beside round 0's pair which cases give the score."""
    with suppress(BadInput):  # an upgrade makes round 0 anew, and may have no need of lost data
        read().division.fix(out.student.parent)


def left_out(cases: Cases) -> str:
    """A note for a stage's report."""
    count = len(cases.too_long)
    return f"{count:,} prompts were left out, as too long for max_tokens. " * bool(count)


def prompt_to_answer(
    row: Row, system: str, fits: Callable[[Prompt], bool], tools: str = ""
) -> Prompt:
    if not fits(prompt := with_tools(prompt_of(row, system), tools)):
        raise BadInput("The prompt is too long for the max_tokens that the pair was trained with.")
    return prompt


def results(
    cases: Sequence[Case], texts: Iterable[str], outcomes: Iterable[Outcome]
) -> list[Result]:
    """Of a case's columns, those are kept that JSON can hold and that are no conversation."""
    found = []
    for case, text, outcome in zip(cases, texts, outcomes, strict=True):
        asked, cells = request_in(case.prompt), case.rows[0].cells if case.rows else {}
        columns = {str(name): x for name, x in cells.items() if _is_plain(x) and x != asked}
        found.append(Result(asked, text.strip(), outcome.reward, outcome.text, columns))
    return found


def _is_plain(cell: object) -> bool:
    return (
        all(map(_is_plain, cell)) if isinstance(cell, list) else isinstance(cell, str | int | float)
    )


def announce(scores: Mapping[str, Sequence[float]]) -> None:
    for name, each in scores.items():
        say(f"    {name.replace('_', ' ')}: reward {fmean(each):.3f}")


def page(lines: Iterable[tuple[str, str]]) -> str:
    """Each text beside its label."""
    return "\n".join(f"{name:<10}{textwrap.indent(x, ' ' * 10).strip()}" for name, x in lines)
