"""Status items, badges and cards that are described as JSON, so that any client can draw them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from lull_runtime.errors import RegistrationError, suggest
from lull_runtime.messages import Json
from lull_runtime.system.plain_json import checked_copy

Kind = Literal["status", "badge", "card"]
_TEXT_FIELDS = ("id", "kind", "text", "title", "state", "when")
_PLACEHOLDER = re.compile(r"\{(\w+)\}")


@dataclass(frozen=True)
class Action:
    label: str
    command: str  # such as "/plan approve"


@dataclass(frozen=True)
class UiItem:
    """A descriptor with the current state filled in."""

    extension: str
    id: str
    kind: Kind
    title: str
    text: str
    actions: tuple[Action, ...]
    visible: bool
    descriptor: Json


class Descriptor:
    def __init__(self, given: Mapping[str, Any]) -> None:
        try:
            self.json: Json = checked_copy(dict(given))
        except (TypeError, ValueError) as error:
            raise RegistrationError(f"a UI descriptor must be a plain JSON object: {error}") from error
        for name, value in self.json.items():
            if name not in (*_TEXT_FIELDS, "actions"):
                raise RegistrationError(
                    f'a UI descriptor has no field "{name}"{suggest(name, (*_TEXT_FIELDS, "actions"))}'
                )
            if name in _TEXT_FIELDS and not isinstance(value, str):
                raise RegistrationError(f'"{name}" of a UI descriptor must be a string')
        if (
            not self.json.get("id")
            or self.json.get("kind") not in ("status", "badge", "card")
            or "text" not in self.json
        ):
            raise RegistrationError('a UI descriptor needs an "id", a "text", and a "kind" of status, badge or card')
        self.id: str = self.json["id"]
        self.state: str | None = self.json.get("state")
        self.actions = _actions(self.json.get("actions", []))
        texts = self.json["text"] + self.json.get("title", "")
        self.fields = {*_PLACEHOLDER.findall(texts), *filter(None, [self.json.get("when")])}
        if self.fields and self.state is None:
            raise RegistrationError(f'the UI descriptor "{self.id}" uses {min(self.fields)}, so it needs a "state"')

    def resolve(self, extension: str, values: Json) -> UiItem:
        def fill(name: str) -> str:
            return _PLACEHOLDER.sub(lambda found: str(values.get(found[1], found[0])), self.json.get(name, ""))

        visible = "when" not in self.json or bool(values.get(self.json["when"]))
        return UiItem(
            extension, self.id, self.json["kind"], fill("title"), fill("text"), self.actions, visible, self.json
        )


def _actions(given: Any) -> tuple[Action, ...]:
    try:
        actions = tuple(Action(**action) for action in given)
        if isinstance(given, list) and all(a.label.strip() and a.command.startswith("/") for a in actions):
            return actions
    except (TypeError, AttributeError):
        pass
    raise RegistrationError('"actions" of a UI descriptor must be a list of {"label": "...", "command": "/name args"}')
