"""Refuses models, files and a reward that would fail later in a round."""

from pathlib import Path

from tandem.agents.toolbox import Toolbox
from tandem.agents.tools import REWARD
from tandem.datasets.calls import as_lines, tool_names
from tandem.datasets.conversation import with_tools
from tandem.errors import BadInput
from tandem.progress import say
from tandem.recipes.tutor.params import ENVIRONMENT, TutorParams
from tandem.text.checks import check_names, tell_unread
from tandem.text.room import framing


def check(params: TutorParams) -> None:
    from tandem.recipes.tutor.material import KEY
    from tandem.recipes.tutor.task import Course

    check_names(params)
    task = params.task
    (cases := (course := Course(params, Path())).cases).tell()
    if course.function:
        course.function.require_rows(cases.attempts)
    if not task.environment:  # which gets all columns
        tell_unread(task.title, [name for name in course.unread if name.lower() != "answer"])
    if course.toolbox:
        _check_tools(params, course.toolbox)
    _ = course.notes, course.examples, course.guarded  # they are read, or refused
    if bare := sum(not case.rows for case in cases.by_prompt.values()):
        say(f"{task.title}: {bare:,} prompts have no answer, so the teacher's stand in for theirs.")
    counts = [sum(map(course.can_tell, cases.whole(split))) for split in ("gate", "score")]
    if min(counts) < 2:
        raise BadInput(
            f"{KEY} can check only {counts[0]} of the gate's cases and {counts[1]} of the score's, "
            "and each needs 2. Add rows with a column 'answer' to task.prompts."
        )


def _check_tools(params: TutorParams, toolbox: Toolbox) -> None:
    if params.task.reward == ENVIRONMENT and REWARD not in toolbox.methods:
        raise BadInput(f"task.environment has no `{REWARD}`. Add one, or name a task.reward.")
    call = as_lines([(tool_names(toolbox.schemas)[0], {"to": "go"})])
    for model in (x for x in (params.teacher, params.student) if x.trains):
        lm = framing(model.model, model.max_tokens)
        if lm.has_call_format and not lm.own_calls(with_tools("Go.", toolbox.schemas), call):
            raise BadInput(
                f"The chat template of {model.model} has tool calls in a form that is no JSON, and "
                "that Tandem cannot read. Name another model."
            )
