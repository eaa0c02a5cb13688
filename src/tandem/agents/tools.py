"""Finds the user's tools: a list of functions, and the methods of an environment."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

from tandem import runtime
from tandem.datasets.conversation import as_json
from tandem.errors import BadInput
from tandem.users import load_attribute

RESET, REWARD = "reset", "get_reward"


class Tools(NamedTuple):
    """Each is `module:attribute`, or nothing."""

    functions: str = ""
    environment: str = ""

    def load_functions(self) -> dict[str, Callable[..., Any]]:
        root = runtime.current().root
        found = load_attribute(self.functions, root, "tools") if self.functions else []
        if not isinstance(found, list | tuple) or not all(map(inspect.isroutine, found)):
            raise BadInput(f"task.tools: '{self.functions}' must be a list of functions.")
        if len(named := {function.__name__: function for function in found}) < len(found):
            raise BadInput("task.tools: two of the functions have one name.")
        return named

    def load_environment(self) -> Any:
        if not self.environment:
            return None
        found = load_attribute(self.environment, runtime.current().root, "environment")
        if not (inspect.isclass(found) and hasattr(found, RESET)):
            raise BadInput(f"task.environment: '{self.environment}' must be a class with `reset`.")
        return found

    def methods(self) -> dict[str, Callable[..., Any]]:
        """The environment's public ones, with `reset` and perhaps `get_reward`."""
        members = inspect.getmembers(self.load_environment(), inspect.isfunction)
        return {name: method for name, method in members if not name.startswith("_")}

    def schemas(self) -> str:
        """As TRL makes them."""
        from transformers.utils import chat_template_utils as utils

        functions, methods, schemas = self.load_functions(), self.methods(), []
        for name in functions.keys() & {*methods, RESET, REWARD}:
            raise BadInput(
                f"task.tools: the name '{name}' is an environment's. Rename the function."
            )
        for name, tool in (functions | methods).items():
            try:
                schemas += [] if name in (RESET, REWARD) else [utils.get_json_schema(tool)]
            except (utils.DocstringParsingException, utils.TypeHintParsingException) as error:
                raise BadInput(
                    f"The tool '{name}' needs type hints, and a docstring whose 'Args:' describes "
                    f"each argument. {error}"
                ) from None
        for schema in schemas:
            schema["function"].pop("return", None)  # which is no part of OpenAI's
        if not schemas:
            raise BadInput("task.tools and task.environment offer no tool to call.")
        return as_json(schemas)
