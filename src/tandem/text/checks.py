"""What the text recipes refuse before any work, and how they word it."""

import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from tandem.datasets.sources import is_on_the_hub
from tandem.errors import BadInput
from tandem.judging.settings import check_seat
from tandem.lm.endpoint import split_endpoint
from tandem.lm.hub import check_model, folder_of, split_name
from tandem.progress import say
from tandem.text.params import TextParams


def check_names(params: TextParams) -> None:
    """Of the models that write or judge, and of the data."""
    trained = [x.model for x in (params.teacher, params.student) if x.trains]
    for key, name in params.model_names().items():
        if key.startswith("task.panel"):
            refuse_trained(name, trained, key)
            check_seat(name, params.task.panel, key)
        elif not (split_endpoint(name) or key.startswith("task.reward")):
            check_model(name, key)
    for key, source in params.sources().items():
        parts = Path(source).parts
        if not is_on_the_hub(source) and (parts[:1] != ("data",) or ".." in parts):
            raise BadInput(
                f"{key}: a round records only the files under the workspace's data/. "
                f"Copy '{source}' there, and name it as data/{Path(source).name}."
            )


def tell_unread(source: str, columns: Collection[str]) -> None:
    if columns:
        say(
            f"{source}: no model is shown the columns {', '.join(columns)}. If one is a part of "
            "the task, add it: 'columns: {input: NAME}'."
        )


def refuse_trained(name: str, trained: Iterable[str], key: str) -> None:
    if _base(name) in map(_base, trained):
        raise BadInput(f"{key}: '{name}' is being trained, so it cannot judge. Name another model.")


@contextmanager
def in_params() -> Iterator[None]:
    """The readers suggest options of `tandem judge`. Here, params.yaml has keys for those."""
    try:
        yield
    except BadInput as error:
        message = re.sub(r"--column (\w+)=(\w+)\.$", r"'columns: {\1: \2}'.", str(error))
        raise BadInput(message.replace("--labels 1,2,0", "'labels: [1, 2, 0]'")) from None


def _base(name: str) -> str:
    folder = folder_of(name)
    return str(folder.resolve()) if folder else split_name(name)[0].casefold()
