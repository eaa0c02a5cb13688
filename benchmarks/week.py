"""SNIPS as a week of traffic, through `tandem serve`, MLflow and `tandem run`.

The last three of the seven tools first appear on day 3. Each morning a script corrects, from the
hidden labels, the traces that the night's round put first. The control is fine-tuned on the same
examples and as many corrections, picked at random from the same traffic. It can be resumed.
"""

import argparse
import json
import random
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from arms import RESULTS, table
from workspaces import serving, tandem

from tandem import Workspace, create_workspace
from tandem.datasets.calls import calls_in
from tandem.datasets.conversation import with_tools
from tandem.datasets.prompts import read_prompts
from tandem.datasets.records import read_json, write_json
from tandem.exports.student import Student
from tandem.learning.statistics import estimate, mean_interval
from tandem.lm.model import LanguageModel, load_frozen
from tandem.lm.sampling import Request, sample
from tandem.lm.scoring import Question
from tandem.params import Imitation, parse_assignments
from tandem.recipes.tutor import learning
from tandem.recipes.tutor.params import TutorParams
from tandem.text.checkers import right_answer, tool_call
from tandem.tracking.store import open_store
from tandem.users import working_in

# isort: split
import mlflow
from openai import OpenAI

DAYS, FIRST_NEW, OLD_TOOLS, CORRECTIONS = 7, 3, 4, 60


class Week:
    def __init__(self, folder: Path, seed: int, settings: dict[str, Any]) -> None:
        self.root, self.seed = RESULTS / f"week-{seed}", seed
        self.tools = read_json(folder / "tools.json")
        self.examples, self.hidden, self.tests = (
            {str(x.prompt): right_answer(x.row.cells) for x in read_prompts(str(folder / name))}
            for name in ("labelled.jsonl", "unlabelled-answers.jsonl", "test.jsonl")
        )
        self.examples = {x: y for x, y in self.examples.items() if not self.is_new(y)}
        if not (self.root / "workspace").exists():
            self._create(settings)
        self.workspace = Workspace(self.root / "workspace")

    def is_new(self, answer: str) -> bool:
        return calls_in(answer)[0][0] in [x["function"]["name"] for x in self.tools[OLD_TOOLS:]]

    def _create(self, settings: dict[str, Any]) -> None:
        (data := self.root / "workspace/data").mkdir(parents=True)
        rows = (json.dumps({"prompt": x, "answer": y}) + "\n" for x, y in self.examples.items())
        (data / "examples.jsonl").write_text("".join(rows))
        write_json(data / "tools.json", self.tools[:OLD_TOOLS])
        settings = {
            **dict.fromkeys(("task.prompts", "task.examples"), "data/examples.jsonl"),
            **{"task.tools": "data/tools.json", "task.reward": "tool_call", "seed": self.seed},
            **{"feedback.questions": CORRECTIONS, **settings},
        }
        create_workspace(data.parent, "tutor", settings)

    def traffic(self, day: int) -> list[str]:
        luck = random.Random(self.seed)
        days = {
            x: luck.randint(FIRST_NEW if self.is_new(y) else 1, DAYS)
            for x, y in self.hidden.items()
        }
        return [request for request, own in days.items() if own == day]

    def live(self) -> None:
        """Round 1 makes the first champion, and round N + 1 is the night after day N."""
        root = self.workspace.root
        while (day := self.workspace.last_round()) <= DAYS:
            if day == FIRST_NEW:
                self._score("before", Student(self.workspace).load())
                write_json(root / "data/tools.json", self.tools)
            if day:
                self._correct(day)
                self._ask(day)
            tandem("run", root)
            print(f"Day {day}. {self.workspace.history().rounds[-1].reason}", flush=True)
        self._score("tandem", Student(self.workspace).load())

    def _correct(self, day: int) -> None:
        with open_store(self.workspace) as store:
            first = store.client.search_traces(
                locations=[store.experiment], filter_string=f"tags.round = '{day}'"
            )[:CORRECTIONS]
            for trace in first:
                is_open = (
                    "correct" in trace.info.tags["mlflow.traceName"] and not trace.info.assessments
                )
                if is_open and (answer := self.hidden.get(trace.data.spans[0].inputs)):
                    mlflow.log_expectation(
                        trace_id=trace.info.trace_id, name="answer", value=answer
                    )

    def _ask(self, day: int) -> None:
        """For one token each, to save time: a round drops the answers that nobody rated."""

        def one(request: str) -> object:
            asked: Any = [{"role": "user", "content": request}]
            return client.chat.completions.create(model="champion", messages=asked, max_tokens=1)

        with serving(self.workspace.root) as url, ThreadPoolExecutor(32) as clients:
            client = OpenAI(base_url=url, api_key="none")
            list(clients.map(one, self.traffic(day)))

    def control(self) -> None:
        """It gets every correction that the script could make, whether it made them or not."""
        luck, params = random.Random(self.seed), self.workspace.current_params()
        assert isinstance(params, TutorParams)
        picked = [x for day in range(1, DAYS) for x in luck.sample(self.traffic(day), CORRECTIONS)]
        rows = self.examples | {x: self.hidden[x] for x in picked}
        tools = json.dumps(self.tools)
        lessons = [Question(with_tools(x, tools), (y,)) for x, y in rows.items()]
        student, warm, out = params.student, params.task.warm_start, self.root / "student"
        steps, rate = warm.epochs * len(lessons) // warm.batch_prompts, warm.learning_rate
        settings = Imitation(steps=steps, batch_prompts=warm.batch_prompts, learning_rate=rate)
        with working_in(self.root, params):
            if not (out / "adapter_config.json").exists():
                out.mkdir(exist_ok=True)
                known = tools * bool(warm.tool_calls)
                learning.warm(student, lessons, settings, self.seed, out, known)
            self._score("control", load_frozen(student.model, out, student.max_tokens))

    def _score(self, name: str, lm: LanguageModel) -> None:
        """Not through the server, which would log the test's requests."""
        if not (file := self.root / f"{name}.json").exists():
            tools = json.dumps(self.tools[: OLD_TOOLS if name == "before" else None])
            tests = {x: y for x, y in self.tests.items() if name != "before" or not self.is_new(y)}
            written = sample(lm, [Request(with_tools(x, tools)) for x in tests], 80)
            scores: dict[str, list[bool]] = {"old": [], "new": []}
            for answer, own in zip(tests.values(), written, strict=True):
                kind = "new" if self.is_new(answer) else "old"
                scores[kind].append(tool_call(own.text, {"answer": answer}))
            write_json(file, scores)

    def show(self) -> None:
        found = {x.stem: read_json(x) for x in sorted(self.root.glob("*.json"))}
        rows = []
        for name, kind in ((x, y) for x in found for y in found[x] if found[x][y]):
            own, ours = found[name][kind], found.get("tandem", found[name])[kind]
            lead = mean_interval([x - y for x, y in zip(ours, own, strict=True)])
            shown = ["{:.1%} ({:.1%} to {:.1%})".format(*x) for x in (estimate(own), lead)]
            rows.append([name, f"{kind}, {len(own)}", *shown])
        table("week", ["Student", "Tools, cases", "Exact match", "Lead of day 7, paired"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--arms", nargs="*", default=["live", "control"])
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    given = parser.parse_args()
    week = Week(given.folder.resolve(), given.seed, parse_assignments(given.set))
    for arm in given.arms:
        getattr(week, arm)()
    week.show()
