"""Reads the feedback and the expectations that people have left on traces."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from tandem.datasets.logs import TRACES, Heard, answer_text, as_score
from tandem.progress import say
from tandem.tracking.relocation import every
from tandem.tracking.store import Store
from tandem.workspace.inbox import Arrival


def assessed(store: Store) -> Iterator[Arrival]:
    """An expectation is a correction, and feedback a score. A model's opinion is neither."""
    search = partial(store.client.search_traces, locations=[store.experiment], include_spans=False)
    for info in (x.info for x in every(search) if x.info.assessments and "round" in x.info.tags):
        spans = store.client.get_trace(info.trace_id, display=False).data.spans
        answer = next((x.outputs for x in reversed(spans) if x.name == "student"), "")
        asked = next(x.inputs for x in spans if x.parent_id is None)
        for each in info.assessments:
            is_note, is_a_models = (
                each.name.startswith("mlflow."),
                each.source.source_type == "LLM_JUDGE",
            )
            if not (each.valid is False or is_note or is_a_models):
                try:
                    heard = Heard(asked, answer, *_said(each), source=TRACES)
                    yield Arrival(heard, each.last_update_time_ms / 1000)
                except ValueError as error:
                    say(f"Warning: '{each.name}' on the trace {info.trace_id} is not used: {error}")


def _said(assessment: Any) -> tuple[float | None, str]:
    if assessment.expectation:
        if isinstance(assessment.expectation.value, bool):  # which the UI's form begins with
            raise ValueError("its data type is Boolean. Give the right answer as a String.")
        return None, answer_text(assessment.expectation.value)
    try:
        return as_score(assessment.feedback and assessment.feedback.value), ""
    except ValueError as error:
        raise ValueError(f"{error} A correction is an expectation.") from None
