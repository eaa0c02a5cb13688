"""Refuses models, files and a reward that would fail later in a round."""

import tempfile
from pathlib import Path

from tandem.errors import BadInput
from tandem.lm.endpoint import split_endpoint
from tandem.lm.hub import is_classifier
from tandem.recipes.guided.params import GuidedParams
from tandem.text.checks import check_names, refuse_trained


def check(params: GuidedParams) -> None:
    from tandem.recipes.guided.rewards import Reward
    from tandem.recipes.guided.task import read_cases

    for key, name in params.model_names().items():
        if split_endpoint(name) and not key.startswith(("teacher", "task.panel")):
            raise BadInput(
                f"{key} must be a local model. Only the guide and the judges can be endpoints."
            )
        if key.startswith("task.reward") and not is_classifier(name, key):
            raise BadInput(
                f"{key}: '{name}' is no classifier or reward model. For a language model, write "
                "judges here and name it in task.panel.models."
            )
    check_names(params)
    refuse_trained(
        params.evaluate.perplexity_model, [params.student.model], "evaluate.perplexity_model"
    )
    (cases := read_cases(params)).tell()
    with tempfile.TemporaryDirectory() as cache:
        Reward(params.task, cases, Path(cache))
