"""An extension's state: stored in the session, and following the branch."""

import dataclasses
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any, Generic, TypeVar, cast

from lull_extensions.extension import Extension
from lull_extensions.threads import on_loop
from lull_runtime.errors import LullError, RegistrationError
from lull_runtime.messages import Json
from lull_runtime.storage.entries import Entry
from lull_runtime.storage.log import STATE, record, record_data
from lull_runtime.system.plain_json import checked_copy, to_line

if TYPE_CHECKING:
    from pydantic import TypeAdapter, ValidationError

    from lull_extensions.host import Host

M = TypeVar("M")


def explain(error: "ValidationError") -> str:
    return "; ".join(f"{'.'.join(map(str, e['loc'])) or 'value'}: {e['msg']}" for e in error.errors()[:5])


class SessionState(Generic[M]):
    def __init__(
        self,
        host: "Host",
        extension: Extension,
        namespace: str,
        model: type[M],
        project: Callable[[M], Any] | None,
        patch_scope: str,
    ) -> None:
        if not (isinstance(model, type) and (dataclasses.is_dataclass(model) or hasattr(model, "model_fields"))):
            raise RegistrationError(f'the state "{namespace}" needs a pydantic model or a dataclass, not {model!r}')
        self._host = host
        self._extension = extension
        self._model = model
        self._project = project
        self._rejected: Json | None = None
        self.namespace = namespace
        self.patch_scope = patch_scope

    def get(self) -> M:
        """A copy of the value on this branch. Before any `set`: the model's defaults, or `None` if it has none."""
        self._extension.check()
        if (stored := self._stored) is not None and stored is not self._rejected:
            try:
                return self._validate(stored.get("value"))
            except LullError as error:  # the model has changed since it was stored
                self._rejected = stored
                self._host.caller.report(self._extension, "state", LullError(f"{error}; the defaults are used"))
        try:
            return self._model()
        except (TypeError, ValueError):
            return cast(M, None)

    @on_loop
    async def set(self, value: M) -> None:
        """It is on disk when this returns. Raises `LullError` for a value that the model rejects."""
        self._extension.check()
        self._store(self._validate(self._dump(value) if isinstance(value, self._model) else value))

    def changed_in(self, entry: Entry) -> bool:
        """Whether this entry of the session is one that stored a new value of this state."""
        data = record_data(entry, STATE)
        if data is None:
            return False
        return data.get("extension") == self._extension.id and data.get("namespace") == self.namespace

    def _patch(self, changes: Json) -> Json:
        current = self.get()
        if unknown := sorted(changes.keys() - self._fields):
            raise LullError(f'the state "{self.namespace}" has no field "{unknown[0]}"')
        return self._store(self._validate((self._dump(current) if current is not None else {}) | changes))

    @property
    def _fields(self) -> frozenset[str]:
        model: Any = self._model
        return frozenset(getattr(model, "model_fields", None) or model.__dataclass_fields__)

    @property
    def _stored(self) -> Json | None:
        return self._host.runtime.log.states.get((self._extension.id, self.namespace))

    def _shown(self) -> Json:
        """What a UI descriptor can name: the fields, and those of the projection."""
        if (stored := self._stored) is None:
            value = self.get()
            stored = {} if value is None else {"value": self._plain(value), **self._projected(value)}
        parts = [part for part in (stored.get("value"), stored.get("projection")) if isinstance(part, dict)]
        return {name: value for part in parts for name, value in part.items()}

    def _plain(self, value: Any) -> Any:
        return dataclasses.asdict(value) if dataclasses.is_dataclass(self._model) else self._dump(value)

    def _projected(self, value: M) -> Json:
        if self._project is None:
            return {}
        projection = self._host.caller.now(self._extension, "a projection", self._project, value)
        try:
            return {"projection": checked_copy(projection)}
        except ValueError as error:
            raise LullError(f'the projection of "{self.namespace}" must be plain JSON: {error}') from error

    def _store(self, value: M) -> Json:
        data = {"extension": self._extension.id, "namespace": self.namespace, "value": self._dump(value)}
        # The projection is stored too, so that listing sessions needs no extension loaded.
        data |= self._projected(value)
        runtime = self._host.runtime
        if data != self._stored:
            runtime.log.append(record(STATE, data))
            runtime.bus.changed()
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
