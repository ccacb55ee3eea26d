"""Status items, badges and cards that are described as JSON, so that any client can draw them."""

import re
from collections.abc import Mapping
from typing import Any, Literal, get_args

from lull_runtime.errors import RegistrationError, suggest
from lull_runtime.immutable import immutable
from lull_runtime.messages import Json
from lull_runtime.system.plain_json import checked_copy

Kind = Literal["status", "badge", "card"]
_TEXT_FIELDS = ("id", "kind", "text", "title", "state", "when")
_PLACEHOLDER = re.compile(r"\{(\w+)\}")


@immutable
class CardAction:
    """A button of a card: its label, and the command that it runs."""

    label: str
    command: str  # such as "/plan approve"


@immutable
class UiItem:
    """A descriptor with the current state filled in."""

    extension: str
    id: str
    kind: Kind
    title: str
    text: str
    actions: tuple[CardAction, ...]
    visible: bool
    descriptor: Json

    @property
    def opens(self) -> bool:
        """Whether it is a card that asks for its answer by itself, once the agent has settled."""
        return bool(self.descriptor.get("opens"))


class Descriptor:
    """The JSON given to `pi.register_ui`, checked. Raises `RegistrationError` if it is malformed."""

    def __init__(self, given: Mapping[str, Any]) -> None:
        self.json = _checked_json(given)
        self.id: str = self.json["id"]
        self.state: str | None = self.json.get("state")
        self.actions = _checked_actions(self.json.get("actions", []))
        # The fields of the state that it uses.
        self.fields: set[str] = set(_PLACEHOLDER.findall(self.json["text"] + self.json.get("title", "")))
        if self.json.get("when"):
            self.fields.add(self.json["when"])
        if self.fields and self.state is None:
            raise RegistrationError(f'the UI descriptor "{self.id}" uses {min(self.fields)}, so it needs a "state"')

    def resolve(self, extension: str, values: Json) -> UiItem:
        """Fill in each `{name}` from the values of the state."""

        def fill(name: str) -> str:
            return _PLACEHOLDER.sub(lambda found: str(values.get(found[1], found[0])), self.json.get(name, ""))

        visible = "when" not in self.json or bool(values.get(self.json["when"]))
        return UiItem(
            extension, self.id, self.json["kind"], fill("title"), fill("text"), self.actions, visible, self.json
        )


def _checked_json(given: Mapping[str, Any]) -> Json:
    try:
        json: Json = checked_copy(dict(given))
    except (TypeError, ValueError) as error:
        raise RegistrationError(f"a UI descriptor must be a plain JSON object: {error}") from error
    known = (*_TEXT_FIELDS, "actions", "opens")
    for name, value in json.items():
        if name not in known:
            raise RegistrationError(f'a UI descriptor has no field "{name}"{suggest(name, known)}')
        if name in _TEXT_FIELDS and not isinstance(value, str):
            raise RegistrationError(f'"{name}" of a UI descriptor must be a string')
    if not isinstance(json.get("opens", False), bool):
        raise RegistrationError('"opens" of a UI descriptor must be true or false')
    if not json.get("id") or json.get("kind") not in get_args(Kind) or "text" not in json:
        raise RegistrationError('a UI descriptor needs an "id", a "text", and a "kind" of status, badge or card')
    return json


def _checked_actions(given: object) -> tuple[CardAction, ...]:
    if isinstance(given, list) and all(_is_action(action) for action in given):
        return tuple(CardAction(**action) for action in given)
    raise RegistrationError('"actions" of a UI descriptor must be a list of {"label": "...", "command": "/name args"}')


def _is_action(action: object) -> bool:
    if not isinstance(action, dict) or action.keys() != {"label", "command"}:
        return False
    if not all(isinstance(value, str) for value in action.values()):
        return False
    return bool(action["label"].strip() and action["command"].startswith("/"))
