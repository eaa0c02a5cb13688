"""The steps of `tandem judge`."""

import json
import random
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

from tandem.datasets.comparisons import Comparison
from tandem.datasets.records import file_to_write
from tandem.errors import BadInput, Failure
from tandem.judging import report
from tandem.judging.agreement import summarise
from tandem.judging.panels import by_default, judge_pairs
from tandem.judging.settings import Panel, read_panel
from tandem.progress import say


def parse_columns(options: Sequence[str]) -> dict[str, str]:
    columns = {}
    for field, _, name in (option.partition("=") for option in options):
        if not name.strip():
            raise BadInput(f"--column {field}: write FIELD=NAME, such as --column prompt=Task.")
        columns[field.strip()] = name
    return columns


def draw(pairs: list[Comparison], count: int | None) -> list[Comparison]:
    """In the file's order. A larger sample holds every smaller one, whose replies are stored."""
    places = list(range(len(pairs)))
    random.Random(0).shuffle(places)
    return [pairs[place] for place in sorted(places[:count])]


def verdicts_file(source: str, out: Path | None) -> Path:
    name = re.sub(r"[^\w-]+", "-", Path(source).stem)
    target = file_to_write(out or Path(f"{name}.verdicts.jsonl"))
    if target.resolve() == Path(source).resolve():
        raise BadInput(f"--out {out} would overwrite the pairs. Name another file.")
    return target


def read_panels(paths: Sequence[Path], overrides: Mapping[str, Any]) -> dict[str, Panel]:
    """Each is named after its file."""
    if not paths:
        return {"panel": read_panel(None, overrides)}
    short = len({path.stem for path in paths}) == len(paths)
    return {path.stem if short else str(path): read_panel(path, overrides) for path in paths}


def judge(
    pairs: Sequence[Comparison],
    panels: Mapping[str, Panel],
    out: Path,
    cache: Path | None,
    as_json: bool,
) -> None:
    verdicts, summaries = {}, {}
    for name, panel in panels.items():
        say(f"Judging {len(pairs):,} pairs with {', '.join(panel.models)}")
        verdicts[name] = judge_pairs(pairs, panel, cache or user_cache_path("tandem"))
        summaries[name] = summarise(pairs, verdicts[name])
        report.warn(name, summaries[name])
    report.write_verdicts(out, pairs, verdicts)
    if as_json:
        first, *others = summaries.values()
        print(json.dumps(first | ({"panels": summaries} if others else {}), indent=2))
    else:
        report.print_summaries(summaries)
    say(f"The verdicts are in {out}")
    asked = sum(not by_default(pair) for pair in pairs)
    for name, summary in summaries.items():
        if summary["abstained"] == asked > 0:
            raise Failure(f"'{name}' abstained on every pair that it was asked about.")
