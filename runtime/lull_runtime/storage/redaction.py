"""The one place that text passes on its way to the disk or the wire."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, cast

from lull_runtime.errors import LullError
from lull_runtime.messages import Json, Message
from lull_runtime.models import Request, ToolSpec
from lull_runtime.storage.entries import decode_message, encode_message
from lull_runtime.system.plain_json import map_strings, to_line

WITHHELD = "[withheld: a redactor failed]"

# Where Chat Completions servers put their reasoning: stored as its signature, though it signs nothing.
_UNSIGNED = (None, "", "reasoning", "reasoning_content", "reasoning_text")
# Fields of entries, messages and blocks that say what a thing is. Every other field is text, known to us or not.
_STRUCTURE = frozenset(
    {"type", "id", "parentId", "timestamp", "role", "api", "provider", "model", "modelId", "usage", "stopReason"}
    | {"toolCallId", "toolName", "customType", "route", "inboxKey", "firstKeptEntryId", "fromId", "targetId"}
    | {"thinkingLevel", "textSignature", "thinkingSignature", "thoughtSignature", "endpoint"}
)


class RedactionError(LullError):
    """A redactor failed, so the text must go nowhere."""


class Redactor:
    def __init__(self, keys: Callable[[], Iterable[str]] = tuple) -> None:
        self._keys = keys
        self.rules: Sequence[Callable[[str], str]] = ()  # replaced, never changed: it keys the memo of each message

    def text(self, text: str, keys: Iterable[str] | None = None) -> str:
        for key in self._keys() if keys is None else keys:
            # Local servers take any word as a key, and words must not vanish from the conversation.
            if key in text and len(key) >= (8 if any(map(str.isdigit, key)) else 16):
                text = text.replace(key, "[redacted key]")
        for rule in self.rules:
            text = rule(text)
        return text

    def lenient(self, text: str, keys: Iterable[str] | None = None) -> str:
        """For text that cannot be refused, because it tells of something that has happened."""
        try:
            return self.text(text, keys)
        except RedactionError:
            return WITHHELD

    def entry(self, body: Json, *, lenient: bool = False) -> Json:
        return cast(Json, _walk(body, partial(self.lenient if lenient else self.text, keys=tuple(self._keys()))))

    def spares(self, lines: bytes) -> bool:
        """Whether it is certain that `entry` would change nothing in these lines, which `to_line` wrote."""
        absent = (key.isascii() and key.isprintable() and to_line(key)[1:-2] not in lines for key in self._keys())
        return not self.rules and all(absent)

    def request(self, request: Request) -> Request:
        """History may predate a rule, and handlers may have added to it, so rules apply again here."""
        request = replace(request, system=[self.text(part) for part in request.system])
        if not self.rules:
            return request
        tools = [ToolSpec(t.name, self.text(t.description), map_strings(t.schema, self.text)) for t in request.tools]
        return replace(request, messages=self.messages(request.messages), tools=tools)

    def messages(self, messages: Iterable[Message]) -> list[Message]:
        return [self._message(message) for message in messages] if self.rules else list(messages)

    def _message(self, message: Message) -> Message:
        rules, clean = message.memo.get(Redactor, (None, None))
        if rules is not self.rules:
            stored = encode_message(message)
            redacted = self.entry(stored)
            clean = None if redacted == stored else decode_message(redacted)
            message.memo[Redactor] = self.rules, clean
        return cast(Message, clean or message)


def _walk(node: Any, change: Callable[[str], str]) -> Any:
    if isinstance(node, list):
        return [_walk(item, change) for item in node]
    if not isinstance(node, dict):
        return map_strings(node, change)
    kind = node.get("type")
    if kind == "image" or (kind == "thinking" and node.get("thinkingSignature") not in _UNSIGNED):
        return node
    if kind == "toolCall":
        return node | {name: map_strings(node[name], change) for name in ("arguments", "malformed") if name in node}
    if kind == "custom" and str(node.get("customType")).startswith("lull.") and isinstance(node.get("data"), dict):
        data = dict(node["data"])  # our own records: only these fields carry other people's text
        data |= {name: map_strings(data[name], change) for name in ("id", "value", "projection") if name in data}
        return node | {"data": data | ({"entry": _walk(data["entry"], change)} if "entry" in data else {})}
    return {
        name: value if name in _STRUCTURE else (_walk if name in ("message", "content") else map_strings)(value, change)
        for name, value in node.items()
    }
