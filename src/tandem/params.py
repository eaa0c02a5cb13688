"""Reads params.yaml and validates it as a whole. Each recipe adds its own sections."""

import difflib
import io
import re
import reprlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator
from pydantic_core import ErrorDetails
from ruamel.yaml import YAML
from ruamel.yaml.constructor import DuplicateKeyError
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.events import CollectionEndEvent, CollectionStartEvent

from tandem.credentials import is_secret_setting
from tandem.errors import BadInput

MAX_BYTES = 100_000
MAX_NESTING = 20


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, allow_inf_nan=False)


Count = Annotated[int, Field(ge=1)]
CountOrZero = Annotated[int, Field(ge=0)]
Share = Annotated[float, Field(ge=0, le=1)]
Positive = Annotated[float, Field(gt=0)]
Weight = Annotated[float, Field(ge=0)]


class Promote(Section):
    confidence: float = Field(ge=0.5, le=0.999)
    max_drift_from_parent: float = Field(gt=0)
    max_drift_from_start: float = Field(gt=0)
    max_collapse: float = Field(gt=0, le=1)
    max_forgetting: Weight = 0.1  # only for a recipe whose gate has several levels


class Imitation(Section):
    steps: CountOrZero
    batch_prompts: Count
    learning_rate: Weight


class Night(Section):
    retries: int = Field(default=2, ge=0, le=20)
    retry_seconds: float = Field(default=10, ge=0, le=86_400)
    stage_minutes: float = Field(default=240, gt=0, le=30_000)
    alert_after: int = Field(default=7, ge=1)
    max_calls: Count | None = None
    max_tokens: Count | None = None


class Keep(Section):
    rounds: int | None = Field(default=None, ge=1)
    champions: int | None = Field(default=None, ge=1)


class Cluster(Section):
    address: str | None = None
    workers: int | None = Field(default=None, ge=1, le=10_000)

    @field_validator("address")
    @classmethod
    def _names_a_host(cls, address: str | None) -> str | None:
        found = re.fullmatch(r"(?:ray://)?(?:[\w.-]+|\[[\da-fA-F:]+\]):(\d{1,5})", address or "")
        if address is not None and not (found and 0 < int(found[1]) < 2**16):
            raise ValueError("write HOST:PORT or ray://HOST:PORT, as 'ray start' prints, or null.")
        return address


class InboxSettings(Section):
    log: bool = True
    filter: str | None = None


NO_EFFECT = {"cluster", "night", "keep", "inbox"}  # the sections that no result depends on


class Params(Section):
    """The parameters that every recipe has."""

    recipe: str
    seed: int = Field(ge=0)
    threads: int = Field(ge=1, le=1024)
    device: Literal["auto", "cpu", "cuda", "mps"] = "auto"
    processes: int = Field(default=1, ge=1, le=64)
    promote: Promote
    cluster: Cluster = Cluster()
    night: Night = Night()
    keep: Keep = Keep()

    @property
    def inbox_settings(self) -> InboxSettings | None:
        """Only a recipe whose steps have an `intake` has any."""
        return None


P = TypeVar("P", bound=Params)
S = TypeVar("S", bound=Section)


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence with the choice nearest to a wrong word."""
    by_lower = {choice.lower(): choice for choice in choices}
    nearest = difflib.get_close_matches(word.lower(), by_lower, n=1, cutoff=0.6)
    if nearest:
        return f"Did you mean '{by_lower[nearest[0]]}'?"
    shown = list(by_lower.values())
    return f"Choose from: {', '.join(shown[:15])}{', ...' if len(shown) > 15 else '.'}"


class ParamsFile:
    """The document as the user wrote it, with its comments and line numbers."""

    def __init__(self, text: str, name: str = "params.yaml") -> None:
        self.name = name
        self.data = _parse(text, name)
        self._overridden: set[tuple[str, ...]] = set()
        if not isinstance(self.data, dict):
            raise BadInput(f"{name} must hold keys and values, such as 'recipe: subgoals'.")

    @classmethod
    def read(cls, path: Path) -> "ParamsFile":
        try:
            if path.stat().st_size > MAX_BYTES:
                raise BadInput(f"{path} is larger than the limit of {MAX_BYTES:,} bytes.")
            return cls(path.read_text(encoding="utf-8-sig"), str(path))
        except UnicodeDecodeError:
            raise BadInput(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
        except OSError as error:
            raise BadInput(f"{path} cannot be read: {error.strerror}.") from None

    def text(self) -> str:
        out, yaml = io.StringIO(), YAML()
        yaml.width = 1000
        yaml.dump(self.data, out)
        return out.getvalue()

    def get(self, key: str) -> Any:
        """The value at a dotted key, or None. A number in the key is a place in a list."""
        value = self.data
        for part in key.split("."):
            value = _by_place(value).get(part)
        return value

    def flat(self) -> dict[str, Any]:
        """Every value, by its dotted key."""
        return dict(flatten(self.data))

    def update(self, values: Mapping[str, Any]) -> None:
        """Set dotted keys. A key that does not exist is left for `validate` to report."""
        for key, value in values.items():
            *sections, last = parts = key.split(".")
            node = self.data
            for part, following in zip(sections, parts[1:], strict=True):
                node = node[int(part)] if isinstance(node, list) else node.setdefault(part, {})
                if not isinstance(node, dict) and following not in _by_place(node):
                    raise BadInput(f"--set {key}: '{part}' is a value, not a section.")
            node[int(last) if isinstance(node, list) else last] = value
            self._overridden.add(tuple(parts))

    def refuse_secrets(self) -> None:
        """The file goes into git, MLflow, reports and exports."""
        for key, value in self.flat().items():
            if is_secret_setting(key, value):
                raise BadInput(
                    f"{self.where(key.split('.'))}: {key} holds a key or a password, which would "
                    "be recorded. Put it in an environment variable, and for an endpoint name "
                    "that in endpoints.keys."
                )

    def without_secrets(self) -> "ParamsFile":
        """A copy. A round of format 1 may have recorded some."""

        def clear(section: dict[str, Any], prefix: str) -> None:
            for key, value in list(section.items()):
                if isinstance(value, dict):
                    clear(value, f"{prefix}{key}.")
                elif is_secret_setting(f"{prefix}{key}", value):
                    section[key] = ""

        clear((copy := ParamsFile(self.text(), self.name)).data, "")
        return copy

    def validate(self, schema: type[S], retired: Iterable[str] = ()) -> S:
        """A `retired` key of a section is passed over, unless an option has just set it."""
        data = _parse(self.text(), self.name, typ="safe")
        for section, key in {tuple(x.split(".")) for x in retired} - self._overridden:
            _by_place(data.get(section)).pop(key, None)
        try:
            return schema.model_validate(data)
        except ValidationError as error:
            problems = error.errors()
        # A misspelt key is also a missing one. The misspelling says it better.
        misspelt = {p["loc"][:-1] for p in problems if p["type"] == "extra_forbidden"}
        problems = [p for p in problems if p["type"] != "missing" or p["loc"][:-1] not in misspelt]
        raise BadInput("\n".join(self._explain(p, schema) for p in problems[:10]))

    def where(self, key: Iterable[Any]) -> str:
        """The place to fix a key: its line, or the option that set it."""
        parts = tuple(key)
        for overridden in sorted(self._overridden):
            if parts and overridden[: len(parts)] == parts:
                return "--set"
        node, line = self.data, None
        for part in parts:
            if not isinstance(node, dict) or part not in node:
                break
            lines = getattr(getattr(node, "lc", None), "data", None) or {}
            line = lines[part][0] + 1 if part in lines else line
            node = node[part]
        return f"{self.name}, line {line}" if line else self.name

    def _explain(self, problem: ErrorDetails, schema: type[BaseModel]) -> str:
        place, kind = problem["loc"], problem["type"]
        key = ".".join(map(str, place))
        if kind == "extra_forbidden":
            text = f"unknown key '{key}'. {_suggest_key(place, schema)}"
        elif kind == "missing":
            text = f"the key '{key}' is missing. Copy it from a new workspace."
        elif kind == "value_error":
            text = (f"{key}: " if key else "") + str(problem["ctx"]["error"])
        else:
            wanted = _WANTED.get(kind, problem["msg"].removeprefix("Input should be "))
            found = "empty" if problem["input"] is None else reprlib.repr(problem["input"])
            text = f"{key} is {found}, but should be {wanted}."
        return f"{self.where(place)}: {text}"


_WANTED = {
    "bool_type": "true or false",
    "int_type": "a whole number in digits, without quotes",
    "float_type": "a number such as 0.5, without quotes",
    "string_type": "text",
    "model_type": "a section with indented keys",
}


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """KEY=VALUE options, with each value read as YAML."""
    values = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not equals or not key.strip():
            raise BadInput(f"--set {assignment}: write KEY=VALUE, such as --set seed=1.")
        values[key.strip()] = _parse(value, f"--set {key}", typ="safe")
    return values


def _by_place(node: Any) -> dict[str, Any]:
    if isinstance(node, list):
        return {str(place): item for place, item in enumerate(node)}
    return node if isinstance(node, dict) else {}


def flatten(section: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in section.items():
        if isinstance(value, dict):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _suggest_key(place: tuple[Any, ...], schema: type[BaseModel]) -> str:
    keys = _keys(schema)
    *section, word = map(str, place)
    siblings = [key[-1] for key in keys if list(key[:-1]) == section]
    elsewhere = [".".join(key) for key in keys if key[-1] == word]
    if elsewhere and not difflib.get_close_matches(word, siblings):
        return f"Did you mean {' or '.join(map(repr, elsewhere))}?"
    return suggest(word, siblings)


def _keys(schema: type[BaseModel]) -> list[tuple[str, ...]]:
    keys: list[tuple[str, ...]] = []
    for name, field in schema.model_fields.items():
        keys.append((name,))
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            keys += [(name, *key) for key in _keys(field.annotation)]
    return keys


def _parse(text: str, name: str, typ: str = "rt") -> Any:
    """YAML 1.2, as DVC reads it: 1e-3 is a number and `no` is a word."""
    try:
        depth = 0
        for event in YAML(typ="safe", pure=True).parse(text):
            depth += isinstance(event, CollectionStartEvent) - isinstance(event, CollectionEndEvent)
            if depth > MAX_NESTING:
                raise BadInput(f"{name} is nested deeper than the limit of {MAX_NESTING} levels.")
        return YAML(typ=typ, pure=True).load(text)
    except MarkedYAMLError as error:
        where = f"{name}, line {error.problem_mark.line + 1}"
        if isinstance(error, DuplicateKeyError):
            key = str(error.problem).split('"')[1]
            raise BadInput(f"{where}: the key '{key}' is repeated. Keep one.") from None
        raise BadInput(
            f"{where}: this is not valid YAML ({error.problem}). "
            "Indent with spaces, and put text that has special characters in quotes."
        ) from None
    except (YAMLError, ValueError) as error:
        raise BadInput(f"{name} is not valid YAML: {str(error).splitlines()[0]}") from None
