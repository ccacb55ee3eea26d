"""Frozen dataclasses that are quicker to import.

`dataclass` compiles each method of each class anew, which for Lull's own classes was a quarter of its start-up.
Comparing, hashing and `repr` need no code of their own for each class, and leaving them out halves that cost.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from functools import partial
from operator import attrgetter
from typing import Any, TypeVar, dataclass_transform, overload

_Class = TypeVar("_Class", bound=type)


@overload
def immutable(cls: _Class, /) -> _Class: ...
@overload
def immutable(*, slots: bool) -> Callable[[_Class], _Class]: ...
@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def immutable(cls: Any = None, /, *, slots: bool = False) -> Any:
    """Do what `@dataclass(frozen=True)` does."""
    if cls is None:
        return partial(_make_immutable, slots=slots)
    return _make_immutable(cls, slots=slots)


def _make_immutable(cls: Any, *, slots: bool) -> Any:
    cls = dataclass(frozen=True, slots=slots, eq=False, repr=False)(cls)
    compared = attrgetter("__class__", *(one.name for one in fields(cls) if one.compare))

    def equals(self: object, other: object) -> Any:
        if type(other) is not type(self):
            return NotImplemented
        return compared(self) == compared(other)

    cls.__eq__ = equals
    cls.__hash__ = lambda self: hash(compared(self))
    cls.__repr__ = _describe
    return cls


def _describe(value: Any) -> str:
    shown = [f"{one.name}={getattr(value, one.name)!r}" for one in fields(value) if one.repr]
    return f"{type(value).__qualname__}({', '.join(shown)})"
