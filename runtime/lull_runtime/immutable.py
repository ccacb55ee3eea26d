"""Dataclasses that are quicker to import.

`dataclass` compiles each method of each class anew, which for Lull's own classes was a quarter of its start-up.
Here all classes share their methods, but for `__init__`, which is compiled when the first instance is made.
"""

from collections.abc import Callable
from copy import copy
from dataclasses import FrozenInstanceError, dataclass, field, fields, is_dataclass, make_dataclass
from functools import partial, wraps
from operator import attrgetter
from typing import Any, TypeVar, dataclass_transform, overload

_Class = TypeVar("_Class", bound=type)


@overload
def immutable(cls: _Class, /) -> _Class: ...
@overload
def immutable(*, slots: bool) -> Callable[[_Class], _Class]: ...
@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def immutable(cls: Any = None, /, *, slots: bool = False) -> Any:
    """Do what `@dataclass(frozen=True)` does. With `slots`, instances are smaller and the class is slower to make."""
    if cls is None:
        return partial(immutable, slots=slots)
    if slots or is_dataclass(cls):  # the quick way knows neither slots nor inheritance
        cls = dataclass(frozen=True, slots=slots, eq=False, repr=False)(cls)
    else:
        add_fields(cls)
        _freeze(cls)
    _compare_by_fields(cls)
    cls.__repr__ = _describe
    return cls


def add_fields(cls: Any) -> None:
    """Do what `@dataclass(eq=False, repr=False)` does, save that `__init__` does not go through `__setattr__`."""
    dataclass(init=False, eq=False, repr=False)(cls)
    if "__init__" not in vars(cls):
        cls.__init__ = _InitOnFirstUse(cls)


class _InitOnFirstUse:
    """Stands in for a class's `__init__`, and puts the real one in its place when it is first wanted."""

    def __init__(self, cls: Any) -> None:
        self._cls = cls

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        init = _make_init(self._cls)
        self._cls.__init__ = init
        return init.__get__(instance, owner)


def _make_init(cls: Any) -> Callable[..., None]:
    """Let a plain dataclass with the same fields sort out the arguments, and take over its attributes."""
    same_fields = [(one.name, one.type, copy(one)) for one in fields(cls)]
    namespace = {"__doc__": cls.__name__}  # or `dataclass` would take long to write one
    plain = make_dataclass(cls.__name__, same_fields, namespace=namespace, eq=False, repr=False)
    has_post_init = hasattr(cls, "__post_init__")

    @wraps(vars(plain)["__init__"])
    def init(self: Any, /, *args: Any, **options: Any) -> None:
        self.__dict__.update(plain(*args, **options).__dict__)
        if has_post_init:
            self.__post_init__()

    return init


@dataclass(frozen=True, eq=False, repr=False)
class _Frozen:
    """Lends the mark by which `dataclass` and other libraries know a frozen class."""


def _freeze(cls: Any) -> None:
    cls.__dataclass_params__ = vars(_Frozen)["__dataclass_params__"]

    def assign(self: Any, name: str, value: object) -> None:
        if type(self) is cls or name in cls.__dataclass_fields__:  # a subclass may have attributes of its own
            raise FrozenInstanceError(f"cannot assign to field {name!r}")
        super(cls, self).__setattr__(name, value)

    def delete(self: Any, name: str) -> None:
        if type(self) is cls or name in cls.__dataclass_fields__:
            raise FrozenInstanceError(f"cannot delete field {name!r}")
        super(cls, self).__delattr__(name)

    cls.__setattr__ = assign
    cls.__delattr__ = delete


def _compare_by_fields(cls: Any) -> None:
    compared = attrgetter("__class__", *(one.name for one in fields(cls) if one.compare))

    def equals(self: object, other: object) -> Any:
        if type(other) is not type(self):
            return NotImplemented
        return compared(self) == compared(other)

    cls.__eq__ = equals
    cls.__hash__ = lambda self: hash(compared(self))


def _describe(value: Any) -> str:
    shown = [f"{one.name}={getattr(value, one.name)!r}" for one in fields(value) if one.repr]
    return f"{type(value).__qualname__}({', '.join(shown)})"
