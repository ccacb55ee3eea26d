"""Checks, maps and writes plain JSON values."""

import json
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from lull_runtime import limits

# Legal inside a JSON string, but many line readers end the line there.
_LINE_BREAKS = (("\u2028", "\\u2028"), ("\u2029", "\\u2029"), ("\x85", "\\u0085"))
_encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode


def checked_copy(value: object, depth: int = 0) -> Any:
    """Return a deep copy of `value`. Raises ValueError for anything that JSON cannot hold."""
    if depth > limits.JSON_DEPTH:
        raise ValueError(f"it holds itself, or is nested more than {limits.JSON_DEPTH} deep")
    if isinstance(value, float) and not math.isfinite(value):
        raise ValueError(f"it holds {value}")
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list | tuple):
        return [checked_copy(item, depth + 1) for item in value]
    if not isinstance(value, dict):
        raise ValueError(f"it holds a {type(value).__name__}")
    if not all(isinstance(key, str) for key in value):
        raise ValueError("it has a key that is not a string")
    return {key: checked_copy(item, depth + 1) for key, item in value.items()}


def _refuse(*_: object, **__: object) -> Any:
    raise TypeError("this is read-only; change a copy, made with copy.deepcopy")


class _FrozenDict(dict[str, Any]):
    """A dict that refuses changes."""

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


class _FrozenList(list[Any]):
    """A list that refuses changes."""

    __setitem__ = __delitem__ = __iadd__ = __imul__ = append = extend = insert = _refuse
    clear = pop = remove = reverse = sort = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


def frozen(value: Any) -> Any:
    """Return a deep copy that refuses changes. Copies of it are plain again."""
    if isinstance(value, dict):
        # Most items are strings, and skipping the call for them makes a long session open faster.
        return _FrozenDict({key: item if type(item) is str else frozen(item) for key, item in value.items()})
    if isinstance(value, list):
        return _FrozenList(map(frozen, value))
    return value


def overlaid(base: Mapping[str, Any], overlay: Mapping[str, Any]) -> dict[str, Any]:
    """Return `base` with the members of `overlay` set. Where both have an object, the two are merged in turn."""
    merged = dict(base)
    for key, value in overlay.items():
        if isinstance(value, dict) and isinstance(base.get(key), dict):
            merged[key] = overlaid(base[key], value)
        else:
            merged[key] = value
    return merged


def map_strings(value: Any, change: Callable[[str], str]) -> Any:
    """Return a copy of `value` in which every string, keys too, has been through `change`."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, list | tuple):
        return [map_strings(item, change) for item in value]
    if isinstance(value, dict):
        return {map_strings(key, change): map_strings(item, change) for key, item in value.items()}
    return value


def strings(value: Any) -> Iterator[str]:
    """Yield every string in `value`, keys too."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        for member in value.items():
            yield from strings(member)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from strings(item)


def to_line(value: object) -> bytes:
    """Return one line of JSONL, whatever text `value` holds."""
    try:
        text = _encode(value)
        if not text.isascii():
            for character, escape in _LINE_BREAKS:
                text = text.replace(character, escape)
        return f"{text}\n".encode()
    except ValueError:  # half a surrogate pair, or NaN
        finite = json.loads(json.dumps(value), parse_constant=str)
        return json.dumps(finite, separators=(",", ":")).encode() + b"\n"
