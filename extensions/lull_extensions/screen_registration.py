"""The part of `ExtensionAPI` that changes how the terminal app draws the transcript and reads keys."""

from collections.abc import Callable
from typing import Any

from lull_extensions.calling import require_signature
from lull_extensions.extension import Drawn, Function
from lull_extensions.front_end import EditorBuffer
from lull_extensions.registration import Registration
from lull_extensions.registry import Registry
from lull_extensions.threads import live
from lull_runtime.errors import RegistrationError, suggest
from lull_runtime.messages import CustomMessage, Json, ToolResultMessage


class ScreenRegistration(Registration):
    """Renderers and editor keys. A renderer returns a Rich renderable, or `None` for Lull's own view."""

    def register_call_renderer(self, tool: str, renderer: Callable[[Json, bool], object]) -> None:
        """Let `renderer(args, expanded)` draw the line that announces each call of a tool."""
        self._add_renderer("call", tool, renderer)

    def register_result_renderer(self, tool: str, renderer: Callable[[ToolResultMessage, bool], object]) -> None:
        """Let `renderer(result, expanded)` draw each result of a tool."""
        self._add_renderer("result", tool, renderer)

    def register_message_renderer(self, renderer: Callable[[CustomMessage, bool], object]) -> None:
        """Let `renderer(message, expanded)` draw what this extension sends with `send_message`."""
        self._add_renderer("message", self._extension.id, renderer)

    def register_entry_renderer(self, custom_type: str, renderer: Callable[[Any, bool], object]) -> None:
        """Let `renderer(data, expanded)` draw what `append_entry` stores under that type."""
        if str(custom_type).startswith("lull."):
            raise RegistrationError(f'no entry of an extension has the type "{custom_type}"')
        self._add_renderer("entry", custom_type, renderer)

    def register_thinking_renderer(self, renderer: Callable[[str, bool], object]) -> None:
        """Let `renderer(line, expanded)` draw the model's thinking, given the line that Lull shows of it."""
        self._add_renderer("thinking", "thinking", renderer)

    @live
    def register_editor_keys(self, handler: Callable[[str, EditorBuffer], bool]) -> None:
        """Offer each key to `handler(key, editor)` before the prompt editor. It returns whether it used the key."""
        require_signature(handler, "a handler of editor keys", "key", "editor", sync=True)
        self._extension.key_handlers.append(handler)

    @live
    def _add_renderer(self, kind: Drawn, name: str, renderer: Function) -> None:
        if not (isinstance(name, str) and name):
            raise RegistrationError(f"a {kind} renderer needs the name of what it draws, not {name!r}")
        what = f'the {kind} renderer of "{name}"'
        require_signature(renderer, what, kind, "expanded", sync=True)
        owner = self._registry.last_that(lambda other: (kind, name) in other.item_renderers)
        if owner:
            raise RegistrationError(f"{what} is taken by {owner.id}")
        self._extension.item_renderers[kind, name] = renderer


def unmatched_renderers(registry: Registry, tools: set[str]) -> list[str]:
    """A warning for each renderer that names no tool. Those of MCP servers are spared, as they connect later."""
    senders = {extension.id for extension in registry.all}
    warnings = []
    for extension in registry.loaded:
        names = {name for kind, name in extension.item_renderers if kind in ("call", "result")}
        names |= extension.renderers.keys() - senders
        for name in sorted(names - tools):
            if not name.startswith("mcp_"):
                warnings.append(f'The renderer of {extension.id} for "{name}" matches no tool{suggest(name, tools)}')
    return warnings
