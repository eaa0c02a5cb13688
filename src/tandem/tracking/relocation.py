"""Follows a workspace that was moved or copied.

MLflow stores the absolute paths of artifacts, and has no call to change them. So the experiment and
the registered model are copied, with all that people added. A copy that is cut off goes on.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import mlflow
from mlflow import MlflowClient
from mlflow.entities import Experiment, Param, Run, Trace

MOVED = "tandem.moved"  # a tag on the old experiment, which ends among the deleted ones
_TITLE = "tandem.title"  # there too: its name, which people may have chosen
_ORIGINAL = "tandem.original"  # on the copy of a run or of a trace
_PARENT = "mlflow.parentRunId"


def every(search: Callable[..., Any]) -> list[Any]:
    """All pages of one of the client's searches."""
    found = list(page := search())
    while page.token:
        found += (page := search(page_token=page.token))
    return found


def begin(client: MlflowClient, old: Experiment, model: str) -> None:
    """Free the names."""
    if _versions(client, model):
        client.rename_registered_model(model, f"{model}.moved")
    client.set_experiment_tag(old.experiment_id, _TITLE, old.tags.get(_TITLE, old.name))
    client.rename_experiment(old.experiment_id, f"{model} (moved, {old.experiment_id})")
    client.set_experiment_tag(old.experiment_id, MOVED, model)


def finish(client: MlflowClient, new: Experiment, model: str, folder: Path) -> bool:
    """Says whether there was anything to copy."""
    waiting = client.search_experiments(filter_string=f"tags.`{MOVED}` = '{model}'")
    for old in waiting:
        client.rename_experiment(new.experiment_id, old.tags[_TITLE])
        for key in old.tags.keys() - {MOVED, _TITLE}:
            client.set_experiment_tag(new.experiment_id, key, old.tags[key])
        runs, copies = (every(partial(client.search_runs, [x.experiment_id])) for x in (old, new))
        ids = {run.data.tags.get(_ORIGINAL): run.info.run_id for run in copies}
        for run in sorted(runs, key=lambda run: _PARENT in run.data.tags):
            _copy_run(client, run, new.experiment_id, ids, folder)
        traces, copies = (
            every(partial(client.search_traces, locations=[x.experiment_id])) for x in (old, new)
        )
        done = {trace.info.tags.get(_ORIGINAL) for trace in copies}
        for trace in traces:
            if trace.info.trace_id not in done:
                _copy_trace(client, trace, new.experiment_id, ids)
        _copy_model(client, model, ids)
        client.delete_experiment(old.experiment_id)
    return bool(waiting)


def _copy_run(
    client: MlflowClient, run: Run, experiment: str, ids: dict[Any, str], folder: Path
) -> None:
    info, old = run.info, run.info.run_id
    tags = run.data.tags | {_ORIGINAL: old}
    tags |= {_PARENT: ids[tags[_PARENT]]} if tags.get(_PARENT) in ids else {}
    if old not in ids:
        ids[old] = client.create_run(experiment, info.start_time, tags, info.run_name).info.run_id
    metrics = [x for key in run.data.metrics for x in client.get_metric_history(old, key)]
    client.log_batch(ids[old], metrics, [Param(*item) for item in run.data.params.items()])
    client.log_inputs(ids[old], run.inputs.dataset_inputs if run.inputs else [])
    if (folder / old).exists():
        (folder / old).rename(folder / ids[old])
    client.set_terminated(ids[old], info.status, info.end_time)


def _copy_trace(client: MlflowClient, trace: Trace, experiment: str, ids: dict[Any, str]) -> None:
    root, *others = sorted(trace.data.spans, key=lambda x: (bool(x.parent_id), x.start_time_ns))
    tags = {key: x for key, x in trace.info.tags.items() if not key.startswith("mlflow.")}
    run = ids.get(trace.info.trace_metadata.get("mlflow.sourceRun"))
    where = dict[str, Any](tags=tags, experiment_id=experiment, run_id=run)
    top = client.start_trace(
        root.name, root.span_type, root.inputs, start_time_ns=root.start_time_ns, **where
    )
    new, spans = top.trace_id, {root.span_id: top.span_id}
    for x in others:
        parent = spans.get(x.parent_id or "", top.span_id)
        span = client.start_span(
            x.name, new, parent, x.span_type, x.inputs, start_time_ns=x.start_time_ns
        )
        spans[x.span_id] = span.span_id
        client.end_span(new, span.span_id, x.outputs, end_time_ns=x.end_time_ns)
    client.end_trace(new, root.outputs, status=trace.info.state.value, end_time_ns=root.end_time_ns)
    for assessment in trace.info.assessments:
        assessment.trace_id, assessment.assessment_id, assessment.overrides = new, None, None
        assessment.span_id = spans.get(assessment.span_id or "")
        mlflow.log_assessment(new, assessment)
    client.set_trace_tag(new, _ORIGINAL, trace.info.trace_id)


def _copy_model(client: MlflowClient, name: str, ids: dict[Any, str]) -> None:
    """Every version keeps its number."""
    if not (versions := _versions(client, f"{name}.moved")):
        return
    old = client.get_registered_model(f"{name}.moved")
    if not client.search_registered_models(f"name = '{name}'"):
        client.create_registered_model(name, old.tags, old.description)
    done = max((int(x.version) for x in _versions(client, name)), default=0)
    for x in versions:
        source, run = x.source, ids.get(x.run_id, x.run_id)
        if run != x.run_id:
            source = (
                client.get_run(run).info.artifact_uri + source.partition(f"{x.run_id}/artifacts")[2]
            )
        while done < int(x.version):
            made = client.create_model_version(name, source, run, x.tags, description=x.description)
            if (done := int(made.version)) < int(x.version):
                client.delete_model_version(name, made.version)
    for alias, version in old.aliases.items():
        client.set_registered_model_alias(name, alias, version)
    client.delete_registered_model(old.name)


def _versions(client: MlflowClient, name: str) -> list[Any]:
    found = every(partial(client.search_model_versions, f"name = '{name}'"))
    return sorted(found, key=lambda version: int(version.version))
