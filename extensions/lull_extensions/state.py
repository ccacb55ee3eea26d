"""An extension's state: stored in the session, and following the branch."""

import dataclasses
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any, Generic, TypeVar, cast

from lull_extensions.calling import Caller
from lull_extensions.descriptors import UiItem
from lull_extensions.extension import Extension
from lull_extensions.threads import ExtensionHandle, on_loop
from lull_runtime.agent.runtime import Runtime
from lull_runtime.errors import LullError, RegistrationError, suggest
from lull_runtime.messages import Json
from lull_runtime.storage.entries import Entry
from lull_runtime.storage.log import FORGET, STATE, record, record_data
from lull_runtime.system.plain_json import checked_copy, to_line

if TYPE_CHECKING:
    from pydantic import TypeAdapter, ValidationError

M = TypeVar("M")


def explain(error: "ValidationError") -> str:
    """The first few of pydantic's complaints, on one line."""
    lines = []
    for fault in error.errors()[:5]:
        place = ".".join(str(key) for key in fault["loc"]) or "value"
        lines.append(f"{place}: {fault['msg']}")
    return "; ".join(lines)


def is_model(model: object) -> bool:
    """Whether it is a dataclass or a pydantic model, without importing pydantic."""
    return isinstance(model, type) and (dataclasses.is_dataclass(model) or hasattr(model, "model_fields"))


class SessionState(ExtensionHandle, Generic[M]):
    """A value of an extension's that is stored in the session. A subagent reads and sets the top session's."""

    def __init__(
        self,
        runtime: Runtime,
        caller: Caller,
        extension: Extension,
        namespace: str,
        model: type[M],
        project: Callable[[M], Any] | None,
        patch_scope: str,
    ) -> None:
        if not is_model(model):
            raise RegistrationError(f'the state "{namespace}" needs a pydantic model or a dataclass, not {model!r}')
        super().__init__(extension, runtime.loop)
        self._runtime = runtime
        self._caller = caller
        self._model = model
        self._project = project
        self._rejected: Json | None = None
        self.namespace = namespace
        self.patch_scope = patch_scope

    def get(self) -> M:
        """A copy of the value on this branch. Before any `set`: the model's defaults, or `None` if it has none."""
        self._extension.check()
        stored = self._stored
        if stored is not None and stored is not self._rejected:
            try:
                return self._validate(stored.get("value"))
            except LullError as error:  # the model has changed since it was stored
                self._rejected = stored
                self._caller.report(self._extension, "state", LullError(f"{error}; the defaults are used"))
        try:
            return self._model()
        except (TypeError, ValueError):
            return cast(M, None)

    @on_loop
    async def set(self, value: M) -> None:
        """Store a value. It is on disk when this returns. Raises `LullError` for a value that the model rejects."""
        self._extension.check()
        plain = self._dump(value) if isinstance(value, self._model) else value
        validated = self._validate(plain)
        self._refuse_unknown_fields(value, validated)
        self._refuse_changed_values(value, validated)
        self._store(validated)

    def changed_in(self, entry: Entry) -> bool:
        """Whether this entry of the session is one that stored a new value of this state."""
        data = record_data(entry, STATE)
        if data is None:
            return False
        return data.get("extension") == self._extension.id and data.get("namespace") == self.namespace

    def _refuse_unknown_fields(self, given: object, validated: M) -> None:
        names = given if isinstance(given, dict) else getattr(given, "__dict__", {})
        unknown = {str(name) for name in names} - self._fields - set(self._dump(validated))
        for name in sorted(unknown):
            if not name.startswith("_") and not hasattr(validated, name):
                raise LullError(f'the state "{self.namespace}" has no field "{name}"{suggest(name, self._fields)}')

    def _refuse_changed_values(self, given: M, validated: M) -> None:
        """What is not plain JSON may be stored only where the model's types bring it back as it was."""
        before = self._adapter.dump_python(given, warnings=False) if isinstance(given, self._model) else given
        try:
            checked_copy(before)
        except ValueError as error:
            if before != self._adapter.dump_python(validated, warnings=False):
                raise LullError(f'the state "{self.namespace}" must be plain JSON, but {error}') from None

    def _patch(self, changes: Json) -> Json:
        current = self.get()
        unknown = changes.keys() - self._fields
        if unknown:
            raise LullError(f'the state "{self.namespace}" has no field "{min(unknown)}"')
        before = {} if current is None else self._dump(current)
        return self._store(self._validate(before | changes))

    @property
    def _fields(self) -> frozenset[str]:
        model: Any = self._model
        return frozenset(getattr(model, "model_fields", None) or model.__dataclass_fields__)

    @property
    def _stored(self) -> Json | None:
        return self._runtime.state_record(self._extension.id, self.namespace)

    def _shown(self) -> Json:
        """What a UI descriptor can name: the fields, and those of the projection."""
        stored = self._stored
        if stored is None:
            default = self.get()
            stored = {} if default is None else {"value": self._plain(default), **self._projected(default)}
        shown: Json = {}
        for part in (stored.get("value"), stored.get("projection")):
            if isinstance(part, dict):
                shown |= part
        return shown

    def _plain(self, value: Any) -> Any:
        """Like `_dump`, but a dataclass costs no import of pydantic at start-up."""
        return dataclasses.asdict(value) if dataclasses.is_dataclass(self._model) else self._dump(value)

    def _projected(self, value: M) -> Json:
        if self._project is None:
            return {}
        projection = self._caller.now(self._extension, "a projection", self._project, value)
        try:
            return {"projection": checked_copy(projection)}
        except ValueError as error:
            raise LullError(f'the projection of "{self.namespace}" must be plain JSON: {error}') from error

    def _store(self, value: M) -> Json:
        data = {"extension": self._extension.id, "namespace": self.namespace, "value": self._dump(value)}
        # The projection is stored too, so that listing sessions needs no extension loaded.
        data |= self._projected(value)
        if data != self._stored:
            self._runtime.append(record(STATE, data))
            self._runtime.changed()
        return cast(Json, data["value"])

    @cached_property
    def _adapter(self) -> "TypeAdapter[M]":
        from pydantic import TypeAdapter

        return TypeAdapter(self._model)

    def _dump(self, value: M) -> Any:
        try:
            return self._adapter.dump_python(value, mode="json", by_alias=True, warnings=False)
        except ValueError as error:
            raise LullError(f'the state "{self.namespace}" cannot be stored as JSON: {error}') from error

    def _validate(self, value: object) -> M:
        from pydantic import ValidationError

        try:
            return self._adapter.validate_json(to_line(value))
        except ValidationError as error:
            raise LullError(f'the state "{self.namespace}" does not take that value: {explain(error)}') from error
        except TypeError as error:
            raise LullError(f'the state "{self.namespace}" takes a {self._model.__name__}') from error


class States:
    """The session states of every extension, and the UI descriptors that show them."""

    def __init__(self, runtime: Runtime, caller: Caller) -> None:
        self._runtime = runtime
        self._caller = caller
        self._states: dict[Extension, dict[str, SessionState[Any]]] = {}

    def of(self, extension: Extension) -> dict[str, SessionState[Any]]:
        """An extension's states, by namespace."""
        return self._states.get(extension, {})

    def add(
        self, extension: Extension, namespace: str, model: type[M], project: Callable[[M], Any] | None, patch_scope: str
    ) -> SessionState[M]:
        """Make a state for the extension."""
        state = SessionState(self._runtime, self._caller, extension, namespace, model, project, patch_scope)
        self._states.setdefault(extension, {})[namespace] = state
        return state

    def forget(self, extension: Extension) -> None:
        """Remove the states of an extension that is being unloaded. What they stored stays."""
        self._states.pop(extension, None)

    def erase_stored(self, extension_id: str) -> None:
        """Void what an extension has stored in this session, on every branch."""
        for entry in self._runtime.session.entries():
            data = record_data(entry, STATE)
            if data and data.get("extension") == extension_id:
                self._runtime.append(record(FORGET, {"extension": extension_id}))
                return

    def ui_items(self, extension: Extension) -> list[UiItem]:
        """The extension's UI descriptors, filled in from its states."""
        items = []
        for descriptor in list(extension.descriptors.values()):
            try:
                values = self.of(extension)[descriptor.state]._shown() if descriptor.state else {}
                items.append(descriptor.resolve(extension.id, values))
            except Exception as error:
                del extension.descriptors[descriptor.id]  # or it would fail again at every repaint
                self._caller.report(extension, f'drawing "{descriptor.id}"', error)
        return items
