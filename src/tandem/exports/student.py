"""A text recipe's student alone, as `serve`, `eval` and the whole-model exports have it."""

import tempfile
from pathlib import Path

from tandem import runtime
from tandem.datasets.conversation import Prompt, with_system, with_tools
from tandem.datasets.records import read_json
from tandem.errors import BadInput
from tandem.exports.champion import ABOUT, open_export, unpack
from tandem.lm.model import LanguageModel, if_filled, load_frozen
from tandem.text.params import TextParams
from tandem.text.prompts import system_prompt
from tandem.workspace.workspace import Workspace


class Student:
    """The champion's, or that of a round's candidate. Its files last as long as this object."""

    def __init__(self, workspace: Workspace, number: int | None = None) -> None:
        self._files = tempfile.TemporaryDirectory()
        self.folder = Path(self._files.name)
        unpack(workspace, self.folder, number)
        self.recipe, params = open_export(self.folder)
        if not isinstance(params, TextParams):
            raise BadInput(
                f"The student of the recipe {params.recipe} is no language model. Use "
                "'tandem play', or a plain 'tandem export'."
            )
        self.params, self.round = params, int(read_json(self.folder / ABOUT)["round"])
        self.adapter = if_filled(self.folder / "student")
        self.runtime = runtime.Runtime(self.folder, params.device)
        with runtime.using(self.runtime):
            self.system, self.tools = system_prompt(params.task.system), params.schemas()
            self.base = params.base("student", self.adapter)

    def load(self, bare: bool = False) -> LanguageModel:
        """A `bare` one is its base model, which has not had even the warm start."""
        adapter, limit = None if bare else self.adapter, self.params.student.max_tokens
        with runtime.using(self.runtime):
            return load_frozen(self.base, adapter, limit)

    def framed(self, prompt: Prompt) -> Prompt:
        """With the workspace's system prompt and tools, where it has none of its own."""
        return with_tools(with_system(prompt, self.system), self.tools)
