"""Copies finished rounds from git into MLflow. Git stays the source of truth."""

import csv
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag

from tandem.params import ParamsFile
from tandem.progress import say
from tandem.rounds.history import Record, read_history
from tandem.rounds.layout import (
    CURVE,
    DETAILS,
    FINGERPRINT,
    LOCK,
    METRICS,
    PARAMS,
    REPORTS,
    ROUND,
    STAGES,
)
from tandem.rounds.workspace import Workspace

CHAMPION_RUN = "champion"
_COMMIT = "mlflow.source.git.commit"


def tracking_uri(workspace: Workspace) -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{workspace.root / 'mlflow.db'}"


def is_server(uri: str) -> bool:
    return uri.startswith(("http://", "https://", "databricks"))


def without_secrets(text: str) -> str:
    return re.sub(r"(?<=://)[^/\s]*@", "", text)


def catch_up(workspace: Workspace) -> str | None:
    """Log each round that MLflow lacks, and return the experiment's id.

    A store that is down costs no round: this warns and returns None, and the next call catches up.
    """
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "2")
    os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
    try:
        tracker = _Tracker(workspace)
        for record in read_history(workspace.git):
            tracker.log(record)
    except Exception as error:  # each store has errors of its own
        cause = without_secrets(str(error)).partition("\n")[0][:300]
        say(f"Warning: MLflow is not up to date, and will be tried again next time: {cause}")
        return None
    return tracker.experiment


def experiment_id(workspace: Workspace) -> str | None:
    found = MlflowClient(tracking_uri(workspace)).get_experiment_by_name(workspace.name)
    return found.experiment_id if found else None


class _Tracker:
    """Every entry bears its commit's time, so logging a round twice adds nothing."""

    def __init__(self, workspace: Workspace) -> None:
        uri = tracking_uri(workspace)
        self._git, self._client = workspace.git, MlflowClient(uri)
        if found := self._client.get_experiment_by_name(workspace.name):
            self.experiment: str = found.experiment_id
        else:
            artifacts = None if is_server(uri) else (workspace.root / "mlruns").as_uri()
            self.experiment = self._client.create_experiment(workspace.name, artifacts)
        self._runs: dict[str, Any] = {}
        token = None
        while token != "":
            page = self._client.search_runs([self.experiment], page_token=token)
            self._runs |= {run.info.run_name: run.info for run in page}
            token = page.token or ""

    def log(self, record: Record) -> None:
        if record.tag in self._runs and self._runs[record.tag].status == "FINISHED":
            return
        commit, seconds = self._git("log", "-1", "--format=%H %ct", record.tag).split()
        ended = int(seconds) * 1000
        run = self._run(record.tag, ended - int(record.seconds * 1000))

        def read(path: object) -> str:
            return self._git.read([f"{commit}:{path}"])[0] or ""

        metrics = [Metric("seconds", record.seconds, ended, 0)]
        notes = []
        for stage in STAGES:
            prefix = "" if stage == "promote" else f"{stage}/"
            for key, value in json.loads(read(REPORTS / stage / METRICS)).items():
                metrics.append(Metric(prefix + key, value, ended, 0))
            if stage != "promote":
                metrics += _curve(f"{stage}/curve/", read(REPORTS / stage / CURVE), ended)
            details = json.loads(read(REPORTS / stage / DETAILS))
            notes.append(details["note"])
            self._table(run, f"{stage}_samples.json", details["samples"])

        lock = ParamsFile(read(LOCK), str(LOCK)).data["stages"]
        outs = {Path(out["path"]): out["md5"] for stage in STAGES for out in lock[stage]["outs"]}
        tags = {
            _COMMIT: commit,
            "mlflow.note.content": "\n\n".join(filter(None, reversed(notes))),
            "reason": record.reason,
            "promoted": str(record.promoted).lower(),
            **{f"md5/{p.relative_to(ROUND)}": md5 for p, md5 in outs.items() if ROUND in p.parents},
            **{f"version/{name}": v for name, v in json.loads(read(FINGERPRINT)).items()},
        }
        self._client.log_batch(
            run,
            metrics,
            [Param(key, value) for key, value in _flatten(ParamsFile(read(PARAMS)).data)],
            [RunTag(key, value) for key, value in tags.items()],
        )
        self._chart(record, read(REPORTS / "promote" / CURVE), ended)
        self._client.set_terminated(run, end_time=ended)

    def _chart(self, record: Record, scores: str, time: int) -> None:
        """One run holds the champion's score, with the round as its step."""
        run = self._run(CHAMPION_RUN, time)
        first = 0 if record.round == 1 else record.round
        points = [point for point in _curve("champion_", scores, time) if point.step >= first]
        note = RunTag("mlflow.note.content", "The champion's score. Each step is a round.")
        self._client.log_batch(run, points, tags=[note])
        self._client.set_terminated(run, end_time=time)

    def _run(self, name: str, started: int) -> str:
        if name not in self._runs:
            self._runs[name] = self._client.create_run(self.experiment, started, run_name=name).info
        return str(self._runs[name].run_id)

    def _table(self, run: str, name: str, rows: list[dict[str, Any]]) -> None:
        if rows and name not in [artifact.path for artifact in self._client.list_artifacts(run)]:
            self._client.log_table(run, {key: [row[key] for row in rows] for key in rows[0]}, name)


def _curve(prefix: str, text: str, time: int) -> list[Metric]:
    return [
        Metric(prefix + key, float(value), time, int(row["step"]))
        for row in csv.DictReader(text.splitlines())
        for key, value in row.items()
        if key != "step" and value
    ]


def _flatten(section: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in section.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value if isinstance(value, str) else json.dumps(value)
