"""What a run holds beside its figures: the report, tables of samples, and episodes as traces."""

import json
import tempfile
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from tandem.datasets.records import read_json, write_json
from tandem.errors import Failure
from tandem.recipes.interface import QUESTIONS
from tandem.rounds.cases import failed
from tandem.tracking.report import render
from tandem.tracking.store import Store
from tandem.tracking.summary import HOW_TO_CORRECT, RoundSummary
from tandem.workspace.archive import Archive
from tandem.workspace.layout import EPISODES, ROUND, SHOW, STAGES

REPORT = "report.html"
_OWN = (REPORT, "model", "champion.*", "candidate.*", "cases.json", "*_samples.json")
_FAILED_TRACES, _HINT = 6, "to correct it"
_SPAN_TYPES = {"teacher": "LLM", "student": "AGENT", "tool": "TOOL"}


def log_artifacts(store: Store, run: str, summary: RoundSummary) -> bool:
    """Says whether DVC still had the round's files. Without them the report lacks its picture."""
    archive = summary.archive
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "artifacts")
        try:
            archive.fetch(SHOW, folder)
        except Failure:
            folder.mkdir(exist_ok=True)
        report = render(summary, store.workspace.name, folder)
        if found := (folder / EPISODES).exists():
            kept = _delete_traces(store, run)
            episodes = _episodes(summary, read_json(folder / EPISODES))
            for place, (title, episode) in enumerate(episodes.items()):
                if (name := f"{archive.tag}, {title}") not in kept:
                    _log_trace(store, run, summary, name, episode, place)
            (folder / EPISODES).unlink()

        tables = []
        samples = {f"{stage}_samples.json": archive.details(stage)["samples"] for stage in STAGES}
        for name, rows in {"cases.json": summary.cases, **samples}.items():
            if rows:
                table = {"columns": list(rows[0]), "data": [list(row.values()) for row in rows]}
                write_json(folder / name, table)
                tables.append({"path": name, "type": "table"})
        (folder / REPORT).write_text(report, encoding="utf-8")
        store.files(run).log_artifacts(str(folder))
    store.client.set_tag(run, "mlflow.loggedArtifacts", json.dumps(tables))
    return found


def has(store: Store, run: str, name: str) -> bool:
    return any(file.path == name for file in store.files(run).list_artifacts())


def delete_artifacts(store: Store, run: str) -> None:
    """Tandem's own. A file that someone added stays."""
    _delete_traces(store, run)
    for file in (files := store.files(run)).list_artifacts():
        if any(fnmatch(file.path, pattern) for pattern in _OWN):
            files.delete_artifacts(file.path)
    store.client.set_tag(run, "mlflow.loggedArtifacts", "[]")


def _episodes(summary: RoundSummary, played: list[dict[str, Any]]) -> dict[str, dict[str, Any]]:
    """The cases for people to correct, some that the candidate fails, and those it played."""
    episodes = {
        f"please correct {number}": {**x, "tags": {_HINT: HOW_TO_CORRECT}}
        for number, x in enumerate(_questions(summary.archive), start=1)
    }
    for number, row in enumerate(failed(summary.cases)[:_FAILED_TRACES], start=1):
        turn = {"role": "student", "given": row["input"], "response": row["candidate"]}
        outcome = {"answer": row["candidate"], "reward": row["candidate_reward"], "why": row["why"]}
        episode = {"task": row["input"], "outcome": outcome, "turns": [turn], "failed": True}
        episodes[f"{row['change']} case {number}"] = episode
    return episodes | {f"episode {number}": x for number, x in enumerate(played, start=1)}


def _questions(archive: Archive) -> list[dict[str, Any]]:
    if not archive.metrics("feedback").get("questions"):
        return []
    return list(archive.stored_json(ROUND / "feedback" / QUESTIONS))


def _log_trace(
    store: Store, run: str, summary: RoundSummary, name: str, episode: dict[str, Any], place: int
) -> None:
    """Outputs hold no clock times, so all is a millisecond apart. The UI puts the latest first."""
    client, started = store.client, summary.archive.ended * 10**9 - place * 10**6
    root = client.start_trace(
        name,
        "CHAIN",
        episode["task"],
        tags={"round": str(summary.record.round), **episode.get("tags", {})},
        experiment_id=store.experiment,
        start_time_ns=started,
        run_id=run,
    )
    now = started
    for turn in episode["turns"]:
        role, given = turn["role"], turn["given"]
        span = client.start_span(
            role, root.trace_id, root.span_id, _SPAN_TYPES[role], given, start_time_ns=now
        )
        now += 10**6
        client.end_span(root.trace_id, span.span_id, turn["response"], end_time_ns=now)
    status = "ERROR" if episode.get("failed") else "OK"
    client.end_trace(root.trace_id, episode["outcome"], status=status, end_time_ns=now)


def _delete_traces(store: Store, run: str) -> set[str]:
    """A trace that someone has assessed or tagged stays. Returns the names of those."""
    kept, unmarked = set(), []
    for trace in store.client.search_traces(
        locations=[store.experiment], run_id=run, include_spans=False
    ):
        tags = trace.info.tags
        if trace.info.assessments or any(
            not x.startswith(("mlflow.", "tandem.")) for x in tags.keys() - {"round", _HINT}
        ):
            kept.add(tags["mlflow.traceName"])
        else:
            unmarked.append(trace.info.trace_id)
    if unmarked:
        store.client.delete_traces(store.experiment, trace_ids=unmarked)
    return kept
