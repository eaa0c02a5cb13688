"""The tutor's two public tasks. Each fills a folder's data/ and task/, and gives the settings."""

import json
import shutil
from pathlib import Path

SYSTEM = """Answer with one SQLite query.
state(state_name, population, area, capital, density)
city(city_name, population, state_name)
river(river_name, length, traverse)
border_info(state_name, border)
highlow(state_name, highest_point, highest_elevation, lowest_point, lowest_elevation)
mountain(mountain_name, mountain_altitude, state_name)
lake(lake_name, area, state_name)"""
NOTES = (
    "All names are in lower case. The size of a state is its area, and that of a city is its "
    "population. river has a row for each state that it runs through, and traverse is that state. "
    "border_info has a row for each neighbour of a state. A major city has a population over "
    "150000, and a major river a length over 750. Select only the column that is asked for."
)
EXAMPLES = {  # model-written, and none is a question of the data
    "name the least populous city of ohio": (
        "SELECT city_name FROM city WHERE state_name = 'ohio' ORDER BY population LIMIT 1"
    ),
    "count the rivers that cross utah": (
        "SELECT COUNT(river_name) FROM river WHERE traverse = 'utah'"
    ),
    "list the capitals of the states bordering idaho": (
        "SELECT capital FROM state WHERE state_name IN "
        "(SELECT border FROM border_info WHERE state_name = 'idaho')"
    ),
    "tell me the highest point of maine": (
        "SELECT highest_point FROM highlow WHERE state_name = 'maine'"
    ),
    "tell me the length of the pecos river": "SELECT length FROM river WHERE river_name = 'pecos'",
}


def geoquery(folder: Path, root: Path) -> dict[str, object]:
    """Questions and their answers' values, but no SQL. Every arm has the same five queries."""
    _copy(folder, root, "train.jsonl", "test.jsonl", "geography.sqlite")
    example = Path(__file__).parents[1] / "examples/sql/task"
    shutil.copytree(example, root / "task", dirs_exist_ok=True)
    rows = (json.dumps({"question": x, "answer": query}) + "\n" for x, query in EXAMPLES.items())
    (root / "data/examples.jsonl").write_text("".join(rows))
    return {
        "task.prompts": "data/train.jsonl",
        "task.test": "data/test.jsonl",
        "task.examples": "data/examples.jsonl",
        "task.system": SYSTEM,
        "task.reward": "sql:reward",
        "teacher.notes": NOTES,
    }


def snips(folder: Path, root: Path) -> dict[str, object]:
    """A few requests with their tool calls, and many without."""
    _copy(folder, root, "labelled.jsonl", "unlabelled.jsonl", "test.jsonl", "tools.json")
    return {
        "task.prompts": "data/unlabelled.jsonl",
        "task.test": "data/test.jsonl",
        "task.examples": "data/labelled.jsonl",
        "task.tools": "data/tools.json",
        "task.reward": "tool_call",
        "evaluate.prompts": 348,
    }


def _copy(folder: Path, root: Path, *names: str) -> None:
    (root / "data").mkdir(parents=True, exist_ok=True)
    for name in names:
        shutil.copyfile(folder / name, root / "data" / name)


TASKS = {"geoquery": geoquery, "snips": snips}
# The default warm start is short, since rounds follow it. The arm `sft` has none.
TUNED = {"snips": {"task.warm_start.epochs": 30}}
