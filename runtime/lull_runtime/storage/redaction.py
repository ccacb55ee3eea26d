"""Removes keys, and whatever extensions' rules hide, from all text on its way to the disk or the wire."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, cast

from lull_runtime import limits
from lull_runtime.errors import LullError
from lull_runtime.immutable import immutable
from lull_runtime.messages import Json, Message
from lull_runtime.models import Request, ToolSpec
from lull_runtime.storage.message_format import decode_message, encode_message
from lull_runtime.system.pacing import map_in_slices
from lull_runtime.system.plain_json import map_strings, to_line

WITHHELD = "[withheld: a redactor failed]"
Rule = Callable[[str], str]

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


@immutable(slots=True)
class _Redacted:
    """What a message's memo keeps of its redaction."""

    rules: Sequence[Rule]
    message: Message | None  # None: the rules changed nothing


class Redactor:
    """Hides the keys that `keys` returns, and then applies `rules`. A rule that fails raises RedactionError."""

    def __init__(self, keys: Callable[[], Iterable[str]] = tuple) -> None:
        self._keys = keys
        self.rules: Sequence[Rule] = ()  # replace it, never change it: each message's memo goes by its identity

    def text(self, text: str, keys: Iterable[str] | None = None) -> str:
        """Redact a text. Give `keys` to spare looking them up again for each of many texts."""
        if keys is None:
            keys = self._keys()
        for key in keys:
            if key in text and _is_no_ordinary_word(key):
                text = text.replace(key, "[redacted key]")
        for rule in self.rules:
            text = rule(text)
        return text

    def lenient(self, text: str, keys: Iterable[str] | None = None) -> str:
        """Redact a text that cannot be refused, because it reports what has happened. If a rule fails, withhold it."""
        try:
            return self.text(text, keys)
        except RedactionError:
            return WITHHELD

    def entry(self, body: Json, *, lenient: bool = False) -> Json:
        """Redact the texts in an entry, and leave its ids, images and signed thinking as they are."""
        redact = self.lenient if lenient else self.text
        return cast(Json, _redact_node(body, partial(redact, keys=tuple(self._keys()))))

    def leaves_unchanged(self, lines: bytes) -> bool:
        """Whether it is certain that `entry` would change nothing in these lines, which `Entry.line` wrote."""
        if self.rules:
            return False
        for key in self._keys():
            if not (key.isascii() and key.isprintable()):
                return False
            as_stored = to_line(key).removeprefix(b'"').removesuffix(b'"\n')
            if as_stored in lines:
                return False
        return True

    def request(self, request: Request) -> Request:
        """Redact a request. Its history may be older than a rule, or added to by handlers, so rules apply again."""
        request = replace(request, system=[self.text(part) for part in request.system])
        if not self.rules:
            return request
        tools = [self._tool(tool) for tool in request.tools]
        return replace(request, messages=self.messages(request.messages), tools=tools)

    async def request_in_slices(self, request: Request) -> Request:
        """Do what `request` does, and give way to keys while a long history is gone through."""
        while self.rules and len(request.messages) > limits.MANY_MESSAGES:
            rules = self.rules
            messages = await map_in_slices(self._message, request.messages)
            if rules is self.rules:  # else a rule was added meanwhile, which the first messages have not passed
                return replace(self.request(replace(request, messages=[])), messages=messages)
        return self.request(request)

    def messages(self, messages: Iterable[Message]) -> list[Message]:
        """Apply the rules to messages, once for each: the result is cached on the message."""
        if not self.rules:
            return list(messages)
        return [self._message(message) for message in messages]

    def _tool(self, tool: ToolSpec) -> ToolSpec:
        return ToolSpec(tool.name, self.text(tool.description), map_strings(tool.schema, self.text))

    def _message(self, message: Message) -> Message:
        cached: _Redacted | None = message.memo.get(Redactor)
        if cached is None or cached.rules is not self.rules:
            stored = encode_message(message)
            redacted = self.entry(stored)
            changed = None if redacted == stored else cast(Message, decode_message(redacted))
            cached = _Redacted(self.rules, changed)
            message.memo[Redactor] = cached
        return cached.message or message


def _is_no_ordinary_word(key: str) -> bool:
    """Local servers take any word as a key, and words must not vanish from the conversation."""
    has_digit = any(character.isdigit() for character in key)
    shortest = 8 if has_digit else 16
    return len(key) >= shortest


def _redact_node(node: Any, redact: Rule) -> Any:
    """Redact an entry, a message, a block or a list of blocks."""
    if isinstance(node, list):
        return [_redact_node(item, redact) for item in node]
    if not isinstance(node, dict):
        return map_strings(node, redact)
    kind = node.get("type")
    is_signed = kind == "thinking" and node.get("thinkingSignature") not in _UNSIGNED
    if kind == "image" or is_signed:  # any change would make the provider refuse it
        return node
    if kind == "toolCall":
        call = _redact_fields(node, ("arguments", "malformed"), redact)
        if isinstance(call.get("written"), dict):
            call["written"] = _redact_fields(call["written"], ("arguments",), redact)
        return call
    if kind == "custom" and str(node.get("customType")).startswith("lull.") and isinstance(node.get("data"), dict):
        # In Lull's own records, only these fields carry other people's text.
        data = _redact_fields(node["data"], ("id", "value", "projection"), redact)
        if "entry" in data:
            data["entry"] = _redact_node(data["entry"], redact)
        return node | {"data": data}
    result = {}
    for name, value in node.items():
        if name in _STRUCTURE:
            result[name] = value
        elif name in ("message", "content"):
            result[name] = _redact_node(value, redact)
        else:
            result[name] = map_strings(value, redact)
    return result


def _redact_fields(node: Json, names: tuple[str, ...], redact: Rule) -> Json:
    return node | {name: map_strings(node[name], redact) for name in names if name in node}
