"""Observations and states to and from JSON's values, for a pair that acts outside Tandem."""

from contextlib import suppress
from typing import Any

import numpy as np
from gymnasium import spaces

from tandem.errors import BadInput
from tandem.recipes.subgoals.rules import Rules, brief

_COLLECTIONS: dict[str, Any] = {"list": list, "tuple": tuple, "set": set, "frozenset": frozenset}


def plain(value: Any) -> Any:
    """An observation or an action, as a caller would send it."""
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


def observation(space: Any, value: Any, name: str) -> Any:
    """What the environment would have given. Texts pass, and so does a missing key."""
    with suppress(OverflowError, TypeError, ValueError):
        if isinstance(space, spaces.Dict):
            keys = [key for key in dict(value) if key in space.spaces]
            return {key: observation(space[key], value[key], f"{name}[{key!r}]") for key in keys}
        if isinstance(space, spaces.Tuple):
            parts = enumerate(zip(space.spaces, value, strict=True))
            return tuple(observation(*part, f"{name}[{n}]") for n, part in parts)
        if space.shape is None or (isinstance(value, str) and name.endswith("]")):
            return value
        array = np.array(_lists(value), space.dtype)
        if array.shape == space.shape and (isinstance(space, spaces.Box) or array in space):
            return int(array) if isinstance(space, spaces.Discrete) else array
    raise BadInput(f"{name} must fit {brief(space)}, and is {brief(value)}.")


def pack(state: Any, rules: Rules) -> Any:
    """A state with its types, which `unpack` gives back."""
    if isinstance(state, np.ndarray | np.generic):
        return ["array", state.tolist(), state.dtype.str]
    if isinstance(state, bytes):
        return ["bytes", state.hex()]
    if type(state) is dict:
        return ["dict", [[pack(x, rules) for x in item] for item in state.items()]]
    if type(state) in _COLLECTIONS.values():
        return [type(state).__name__, [pack(item, rules) for item in state]]
    if state is None or isinstance(state, str | int | float):
        return state
    raise rules.fault(
        f"track() gave a {type(state).__name__}, which an exported champion cannot carry from step "
        "to step. Build states from dicts, lists, tuples, sets, texts, numbers and arrays."
    )


def unpack(packed: Any) -> Any:
    match packed:
        case ["array", items, dtype]:
            return np.array(items, dtype)[()]
        case ["bytes", digits]:
            return bytes.fromhex(digits)
        case ["dict", items]:
            return {unpack(key): unpack(item) for key, item in items}
        case [kind, items]:
            return _COLLECTIONS[kind](map(unpack, items))
    return packed


def _lists(value: Any) -> Any:
    """A data frame holds arrays of arrays, which numpy does not stack."""
    nested = isinstance(value, list | tuple) or getattr(value, "dtype", None) == np.dtype(object)
    return [_lists(item) for item in value] if nested else value
