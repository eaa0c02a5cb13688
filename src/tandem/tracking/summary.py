"""What a reviewer asks about a round, answered once for MLflow's pages and for the report."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from tandem.credentials import without_secrets
from tandem.errors import Failure
from tandem.lm import replies
from tandem.progress import number
from tandem.recipes.interface import ROLES
from tandem.rounds import cases, gate
from tandem.workspace.archive import Archive
from tandem.workspace.history import History, Record
from tandem.workspace.layout import INTAKE_STAGE, ROUND, STAGES, USERS

_SHOWN_ROUNDS, _SHOWN_ADVICE, _SHOWN_CHANGES = 7, 3, 20
_REPORT = "The full report is under Artifacts, as report.html."
_PRUNED = "This round was pruned, so its report, traces and model are gone. Its figures stay."
HOW_TO_CORRECT = "Open one, then Assessments, and add the right answer as an expectation: a String."
_DATASETS = {
    "teacher-preferences": ROUND / "preferences/teacher",
    "student-preferences": ROUND / "preferences/student",
    "rollouts": ROUND / "rollouts",
}


@dataclass(frozen=True)
class Dataset:
    name: str
    path: str
    md5: str
    size: int


class RoundSummary:
    def __init__(self, archive: Archive, record: Record) -> None:
        self.archive, self.record = archive, record
        self.advice: list[dict[str, Any]] = archive.details("evaluate")["samples"]
        self.changes = list(map(without_secrets, archive.changes()))
        if len(self.changes) > _SHOWN_CHANGES:
            self.changes[_SHOWN_CHANGES:] = [f"and {len(self.changes) - _SHOWN_CHANGES:,} more"]
        self._evaluation, self._counts = archive.metrics("evaluate"), cases.counts_of(archive)

    @cached_property
    def cases(self) -> list[dict[str, Any]]:
        """There are none if the round was pruned."""
        with suppress(Failure):
            return cases.read_table(self.archive) if self._counts else []
        return []

    def answers(self) -> dict[str, str]:
        counts = self.archive.metrics("preferences").items()
        sizes = ", ".join(f"{key} {x:,}" for key, x in counts if isinstance(x, int))
        hashes = ", ".join(f"{data.name} {data.md5[:8]}" for data in self.datasets())
        notes = [self.archive.details(stage)["note"] for stage in STAGES[:-1]]
        reason = f"{self.record.reason} The gate has cases of its own, not the fixed ones."
        found = {
            "Did it help?": self._helped(),
            "Which cases changed?": cases.in_words(self._counts) if self._counts else "",
            "What came in?": self.archive.details(INTAKE_STAGE)["note"],
            "How can you help?": self._request(),
            "Which model improved?": " ".join(filter(None, [*map(self._gain, ROLES), *notes])),
            f"Why was it {'promoted' if self.record.promoted else 'refused'}?": reason,
            "On which data?": f"{sizes and f'Counts: {sizes}. '}Hashes in DVC: {hashes}.",
            "What did endpoints do?": self._usage(),
            "What was changed?": "; ".join(self.changes),
        }
        return {question: answer for question, answer in found.items() if answer}

    def pairings(self) -> dict[str, tuple[float | None, ...]]:
        """Score, low and high on the fixed cases."""
        names = {
            name: re.sub(r"(?<=teacher)", ",", name).replace("_", " ")
            for name in reversed(gate.PAIRINGS)
        }
        return {
            label: self._estimate(f"fixed_{name}")
            for name, label in {gate.CHAMPION: "the champion before", **names}.items()
        }

    def datasets(self) -> list[Dataset]:
        entries = {name: self.archive.outputs[path] for name, path in _DATASETS.items()}
        entries["data"] = self.archive.inputs[USERS[1]]
        return [
            Dataset(name, entry["path"], entry["md5"].removesuffix(".dir"), int(entry["size"]))
            for name, entry in entries.items()
            if name in _DATASETS or int(entry["size"])
        ]

    def markdown(self, afterwards: str, is_pruned: bool) -> str:
        found = {"What came later?": afterwards} if afterwards else {}
        found |= self.answers()
        parts = [f"**{question}** {escape(answer)}" for question, answer in found.items()]
        if self.advice:
            rows = [row.values() for row in self.advice[:_SHOWN_ADVICE]]
            header = [key.replace("_", " ") for key in self.advice[0]]
            parts += ["**What did the teacher say before and after?**", table(header, rows)]
        return "\n\n".join([*parts, _PRUNED if is_pruned else _REPORT])

    def _helped(self) -> str:
        record, before = self.record, self.archive.metrics("promote").get("previous_score")
        now = with_interval(record.score, record.low, record.high)
        if record.promoted:
            change = f"On the fixed cases the score went from {number(before)} to {now}."
            text = f"Yes, this is the new champion. {change}"
        else:
            text = (
                f"No. The champion is still round {record.champion}, with {now} on the fixed cases."
            )
        if record.rescored:
            text += " The cases or the reward changed, so the old champion was scored again."
        return text

    def _request(self) -> str:
        count = self.archive.metrics("feedback").get("questions")
        lead = f"The first {count} traces are the cases most worth a correction."
        return f"{lead} {HOW_TO_CORRECT} The next round learns from it." if count else ""

    def _usage(self) -> str:
        stages = list(map(self.archive.metrics, STAGES))
        keys = replies.REPLIES.metric, replies.READ, replies.WRITTEN
        calls, read, written = (sum(stage.get(key, 0) for stage in stages) for key in keys)
        tokens = f" They read {read:,} tokens and wrote {written:,}." * bool(read)
        return f"They gave {calls:,} replies.{tokens}" if calls else ""

    def _gain(self, role: str) -> str:
        if self.archive.metrics(f"train_{role}").get("steps") == 0:
            return ""  # that stage's note says why it was not trained
        if (trials := self._evaluation.get(f"{role}_trials")) is not None:
            gained = self._evaluation[f"{role}_trial_gain"]
            return (
                f"The {role} has no part in the score. At its own job, on {trials:,} of the gate's "
                f"cases, it made {gained:+g} on its parent."
            )
        gain, low, high = self._estimate(f"{role}_gain")
        if gain is None or low is None or high is None:
            return f"The {role}'s scores are not finite."
        verdict = "improved" if low > 0 else "got worse" if high < 0 else "did not clearly change"
        return f"The {role} {verdict} on the fixed cases: {gain:+.3f} ({low:+.3f} to {high:+.3f})."

    def _estimate(self, name: str) -> tuple[float | None, ...]:
        return tuple(self._evaluation.get(name + end) for end in ("", "_low", "_high"))


def afterwards(history: History, number: int) -> str:
    """The rollbacks that set a round's work aside."""
    return " ".join(
        f"After round {x.after}, the champion was rolled back to round {x.to}."
        for x in history.rollbacks
        if number in history.undone(x)
    )


def overview(history: History, chart: str) -> str:
    """The champion and the latest rounds, in Markdown. `chart` links to the champion's scores."""
    how, last = " by a rollback" if history.restored is not None else "", history.rounds[-1]
    text = (
        f"**Round {last.round} was {'promoted' if last.promoted else 'refused'}. "
        f"The champion is round {history.champion}{how}, with {number(history.score)}.** "
        f"The untrained pair scores {number(history.baseline)}. [Chart of all rounds]({chart})."
    )
    if rescored := [str(record.round) for record in history.rounds if record.rescored]:
        text += (
            f" The cases or the reward changed in round {', '.join(rescored[-10:])}: the chart"
            " jumps there, and scores from before and after do not compare."
        )
    rows = [
        (record.round, with_interval(record.score, record.low, record.high), record.reason)
        for record in reversed(history.rounds[-_SHOWN_ROUNDS:])
    ]
    return f"{text}\n\n{table(['Round', 'Champion after it', 'Gate'], rows)}"


def with_interval(score: float | None, low: float | None, high: float | None) -> str:
    return f"{number(score)} ({number(low)} to {number(high)})"


def escape(value: object) -> str:
    """Text that stays text in Markdown, on one line."""
    text = " ".join(str(value).split())[:1500]
    special = r"[\\`*\[\]|&~#]|<(?! )|(?<![^\W_])_|_(?![^\W_])"
    return re.sub(special, lambda found: f"&#{ord(found[0])};", text)


def table(header: Sequence[str], rows: Iterable[Iterable[object]]) -> str:
    """MLflow leaves no gap between columns, so each cell ends with a wide space."""
    cells = [[f"{escape(str(cell)[:300])}&emsp;" for cell in row] for row in (header, *rows)]
    cells.insert(1, ["---"] * len(header))
    return "\n".join(f"| {' | '.join(row)} |" for row in cells)
