"""Opens the workspace's experiment in MLflow's store."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

import mlflow
from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities import Run, ViewType
from mlflow.store.artifact.artifact_repo import ArtifactRepository
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from tandem.tracking import relocation
from tandem.tracking.relocation import every
from tandem.workspace.history import tag_name
from tandem.workspace.layout import PRIVATE
from tandem.workspace.workspace import Workspace

_URI = "MLFLOW_TRACKING_URI"
_DATABASE, _ARTIFACTS = "mlflow.db", "mlruns"
_SETTINGS = {
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",
    "MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "30",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_ENABLE_ASYNC_TRACE_LOGGING": "false",
    "MLFLOW_RECORD_ENV_VARS_IN_MODEL_LOGGING": "false",
}
VIEW = "tandem"  # of the list of runs, which by default shows no metric and no tag
NAME = "tandem.name"  # a tag on the experiment and on each run, which renaming them leaves alone


@dataclass(frozen=True)
class Store:
    workspace: Workspace
    client: MlflowClient
    experiment: str
    tags: dict[str, str]  # the experiment's, when it was opened
    lost_artifacts: bool

    def runs(self, condition: str = "", view: int = ViewType.ACTIVE_ONLY) -> list[Run]:
        return every(partial(self.client.search_runs, [self.experiment], condition, view))

    def files(self, run: str) -> ArtifactRepository:
        """The client has no call that deletes an artifact."""
        return get_artifact_repository(self.client.get_run(run).info.artifact_uri)

    def named(self, name: str) -> list[Run]:
        """The runs that Tandem gave this name, also if someone has deleted them."""
        return self.runs(f"tags.`{NAME}` = '{name}'", ViewType.ALL)

    def revive(self, run: Run) -> str:
        if run.info.lifecycle_stage != "active":
            self.client.restore_run(run.info.run_id)
        return str(run.info.run_id)


def tracking_uri(workspace: Workspace) -> str:
    return os.environ.get(_URI) or f"sqlite:///{workspace.root / _DATABASE}"


def artifact_root(workspace: Workspace) -> Path:
    return workspace.root / _ARTIFACTS


def is_server(uri: str) -> bool:
    return uri.startswith(("http://", "https://", "databricks"))


def page(experiment: str, path: str) -> str:
    """A link within the UI. Without workflowType a fresh browser gets a view that shows no runs."""
    view = f"&viewStateShareKey={VIEW}" * (path == "runs")
    return f"#/experiments/{experiment}/{path}?workflowType=machine_learning{view}"


@contextmanager
def open_store(workspace: Workspace) -> Iterator[Store]:
    """It has a lock of its own, so that looking at the rounds never holds one up."""
    for key, value in _SETTINGS.items():
        os.environ.setdefault(key, value)
    (workspace.root / PRIVATE).mkdir(exist_ok=True)
    with FileLock(workspace.root / PRIVATE / "tracking.lock", timeout=600):
        # Only now, since MLflow sets the variable while another thread has the store open.
        uri, named = tracking_uri(workspace), os.environ.get(_URI)
        if not named and not (workspace.root / _DATABASE).exists():
            _create_database(workspace)
        mlflow.set_tracking_uri(uri)  # traces go there, whichever client makes them
        try:
            yield _open(workspace, uri, is_own=not named)
        finally:
            mlflow.set_tracking_uri(None)  # type: ignore[arg-type]
            os.environ.update({_URI: named} if named else {})  # which that call has unset


def _open(workspace: Workspace, uri: str, is_own: bool) -> Store:
    client, folder, name = MlflowClient(uri), artifact_root(workspace), workspace.name
    here, found = None if is_server(uri) else folder.as_uri(), _find(client, workspace)
    if found and found.lifecycle_stage != "active":
        client.restore_experiment(found.experiment_id)
    if found and NAME not in found.tags:
        _tag_names(Store(workspace, client, found.experiment_id, {}, False))
    if found and here not in (None, found.artifact_location):
        old = url2pathname(urlsplit(found.artifact_location).path)
        is_gone = found.artifact_location.startswith("file:") and not Path(old).exists()
        if is_own or (is_gone and folder.exists()):
            relocation.begin(client, found, workspace.slug)
            found = None
    if found is None:
        found = client.get_experiment(client.create_experiment(name, here, {NAME: workspace.slug}))
    if here and relocation.finish(client, found, workspace.slug, folder):
        found = client.get_experiment(found.experiment_id)
    lost = found.artifact_location == here and not folder.exists()
    return Store(workspace, client, found.experiment_id, found.tags, lost)


def _find(client: MlflowClient, workspace: Workspace) -> Any:
    tagged = client.search_experiments(
        ViewType.ALL, filter_string=f"tags.`{NAME}` = '{workspace.slug}'"
    )
    current = (x for x in tagged if relocation.MOVED not in x.tags)
    return next(current, None) or client.get_experiment_by_name(workspace.name)


def _tag_names(store: Store) -> None:
    """A store of format 1 knew its runs by the names that they show."""
    for run in store.runs("tags.mlflow.source.name = 'tandem'"):
        name = "champion" if "champion_score" in run.data.metrics else run.info.run_name
        number = run.data.tags.get("round")
        store.client.set_tag(run.info.run_id, NAME, tag_name(int(number)) if number else name)
    store.client.set_experiment_tag(store.experiment, NAME, store.workspace.slug)


def _create_database(workspace: Workspace) -> None:
    """MLflow cannot open a database whose making was cut off, so it is made aside."""
    for leftover in (workspace.root / PRIVATE).glob(f"{_DATABASE}*"):
        leftover.unlink()
    aside = workspace.root / PRIVATE / f"{_DATABASE}.{os.urandom(4).hex()}"
    MlflowClient(f"sqlite:///{aside}").search_experiments()
    for journal in workspace.root.glob(f"{_DATABASE}-*"):
        journal.unlink()
    aside.rename(workspace.root / _DATABASE)
