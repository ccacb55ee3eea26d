"""The part of `Session` through which a front end reads what extensions show and publish."""

from typing import Any, cast

from lull_extensions.descriptors import UiItem
from lull_extensions.extension import Drawn, Extension, Function, Placement, Slot
from lull_extensions.front_end import EditorBuffer
from lull_extensions.host import Host
from lull_extensions.loading.sources import POLICY
from lull_extensions.state import SessionState
from lull_runtime.errors import NotFoundError, suggest
from lull_runtime.messages import Json


class ShownByExtensions:
    """Extensions' renderers, key handlers, statuses, widgets, cards and state, as a front end needs them."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._registry = host.registry

    def render(self, name: str, message: object, kind: Drawn = "result", expanded: bool = False) -> Any:
        """What an extension's renderer makes of an item of the transcript; `None` for the default."""
        for extension in reversed(self._registry.all):
            if (kind, name) in extension.item_renderers:
                return self._ask(
                    extension, "a renderer", "rendering", extension.item_renderers[kind, name], message, expanded
                )
            if name in extension.renderers and kind in ("result", "message"):
                return self._ask(extension, "a renderer", "rendering", extension.renderers[name], message)
        return None

    def offer_key(self, key: str, editor: EditorBuffer) -> bool:
        """Offer a key that was pressed in the prompt editor to extensions. Returns whether one used it."""
        for extension in reversed(self._registry.all):
            for handler in extension.key_handlers:
                if self._ask(extension, "a key handler", "editor keys", handler, key, editor):
                    return True
        return False

    def _ask(self, extension: Extension, what: str, during: str, function: Function, *arguments: object) -> Any:
        """Call a function that the screen is waiting for. A failure is reported once, and gives `None`."""
        try:
            return self._host.caller.now(extension, what, function, *arguments)
        except Exception as error:
            self._host.caller.report_once(extension, during, extension.locate(error))
            return None

    def statuses(self) -> list[tuple[str, str]]:
        """Footer texts, each after the id of its extension."""
        return [(extension, str(text)) for extension, text in self.styled_statuses()]

    def styled_statuses(self) -> list[tuple[str, Any]]:
        """The same, with Rich's `Text` where an extension gave one."""
        return [(extension.id, text) for extension in self._registry.all for text in extension.statuses.values()]

    def widgets(self, placement: Placement = "above") -> list[tuple[str, Any]]:
        """Text or Rich renderables for next to the editor, each after its extension's id. Drawing one may raise."""
        shown = self._switched_on()
        return [(extension.id, widget) for extension in shown for widget in extension.widgets[placement].values()]

    def slot(self, name: Slot) -> tuple[str, Any] | None:
        """The header, footer, title or working message of the last extension that has one, after that one's id."""
        for extension in reversed(self._switched_on()):
            if name in extension.slots:
                return extension.id, extension.slots[name]
        return None

    def _switched_on(self) -> list[Extension]:
        """The extensions whose content may be drawn. Drawing runs their code, so one that had to be stopped is out."""
        return [extension for extension in self._registry.all if extension.id not in self._host.caller.switched_off]

    def ui_items(self) -> list[UiItem]:
        """Status items, badges and cards. To take an action, submit its command."""
        return [item for extension in self._registry.all for item in self._host.states.ui_items(extension)]

    def published(self, extension: str, name: str) -> Any:
        """The value that a loaded extension gave to `pi.publish`, or `None`."""
        owner = self._registry.get(extension)
        return owner.published.get(name) if owner else None

    @property
    def permission_mode(self) -> str | None:
        """One of read-only, ask, edits, auto and all; `None` while the permissions extension is not loaded."""
        return cast(str | None, self.published(POLICY, "mode"))

    def get_state(self, extension: str, namespace: str) -> Json:
        """An extension's session state, with the fields of its projection. Raises `NotFoundError`."""
        return self._state(extension, namespace)._shown()

    def patch_state(self, extension: str, namespace: str, changes: Json) -> Json:
        """Set some fields of an extension's session state. Returns the whole value."""
        state = self._state(extension, namespace)
        self._host.scopes.require(state.patch_scope, f'changing the state "{namespace}"')
        return state._patch(changes)

    def _state(self, extension: str, namespace: str) -> SessionState[Any]:
        owner = self._registry.get(extension)
        if owner is None:
            known = [other.id for other in self._registry.loaded]
            raise NotFoundError(f'unknown extension "{extension}"{suggest(extension, known)}')
        states = self._host.states.of(owner)
        if namespace not in states:
            raise NotFoundError(f'{extension} has no state "{namespace}"{suggest(namespace, states)}')
        return states[namespace]
