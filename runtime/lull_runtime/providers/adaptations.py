"""How requests to one model are changed because its server refused them. The stored history never changes."""

import json
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from lull_runtime.immutable import immutable
from lull_runtime.messages import AssistantMessage, Image, Json, Message, Text, Thinking, ToolCall
from lull_runtime.providers.cache_files import read_cache, write_cache

Quirk = Literal[
    "no_images",
    "png_or_jpeg_only",
    "no_earlier_reasoning",
    "no_call_signatures",
    "reasoning_on_every_reply",
    "alternating_turns",
    "no_system_role",
    "short_call_ids",
    "other_limit_field",  # `max_completion_tokens` in place of `max_tokens`, or the reverse
]
ANY_VALUE = ""

_VERSION = "1"
_REMEMBER_SECONDS = 7 * 24 * 3600  # a server can be upgraded, and an organisation verified
_SCHEMA_FIELDS = ("parameters", "input_schema", "parametersJsonSchema")
_ADAPTED = "adapted"  # a key in a message's memo


@immutable
class Adaptations:
    """Everything that is done differently for one model."""

    quirks: frozenset[Quirk] = frozenset()
    refused_fields: frozenset[tuple[str, str]] = frozenset()  # a name, and its value as JSON or `ANY_VALUE`
    most_images: int | None = None
    most_output: int | None = None
    # These are about one conversation or one moment, so they are not saved.
    affordable_output: int | None = None
    refused_images: frozenset[int] = frozenset()  # the hashes of their data
    thinking_void_until: int = 0  # the thinking and signatures of replies up to this timestamp are left out

    def with_quirk(self, quirk: Quirk) -> "Adaptations":
        """Return these adaptations and one more."""
        return replace(self, quirks=self.quirks | {quirk})

    def refuses(self, name: str, value: object = None) -> bool:
        """Whether a field of this name, with this value, is left out."""
        refused = self.refused_fields
        return (name, ANY_VALUE) in refused or (name, json.dumps(value)) in refused

    def fields(self, payload: Json) -> Json:
        """Return the payload without the refused fields, at any depth but inside a tool's schema."""
        if not self.refused_fields:
            return payload
        kept = {}
        for name, value in payload.items():
            if name in _SCHEMA_FIELDS:
                kept[name] = value
            elif isinstance(value, list) and not self.refuses(name):
                kept[name] = [self.fields(item) if isinstance(item, dict) else item for item in value]
            elif self.refuses(name, value):
                continue
            elif not isinstance(value, dict):
                kept[name] = value
            elif rest := self.fields(value):
                kept[name] = rest
        return kept

    def messages(self, messages: Sequence[Message]) -> Sequence[Message]:
        """Return the history without the images and the thinking that the server refuses."""
        if self.thinking_void_until or self.quirks & {"no_earlier_reasoning", "no_call_signatures"}:
            messages = [self._reply(message) for message in messages]
        if self.most_images or self.refused_images or self.quirks & {"no_images", "png_or_jpeg_only"}:
            messages = self._with_fewer_images(messages)
        return messages

    def _reply(self, message: Message) -> Message:
        if not isinstance(message, AssistantMessage):
            return message
        is_void = message.timestamp <= self.thinking_void_until
        drops_thinking = is_void or "no_earlier_reasoning" in self.quirks
        drops_signatures = is_void or "no_call_signatures" in self.quirks
        if not drops_thinking and not drops_signatures:
            return message
        key = (_ADAPTED, drops_thinking, drops_signatures)
        if key not in message.memo:
            blocks: list[Text | Thinking | ToolCall] = []
            for block in message.content:
                if not isinstance(block, Thinking):
                    blocks.append(replace(block, signature=None) if drops_signatures else block)
                elif not drops_thinking:
                    blocks.append(block)
            message.memo[key] = replace(message, content=tuple(blocks))
        adapted: Message = message.memo[key]
        return adapted

    def _with_fewer_images(self, messages: Sequence[Message]) -> list[Message]:
        """The newest images are the ones that stay."""
        adapted = list(messages)
        kept = 0
        for index in reversed(range(len(adapted))):
            message = adapted[index]
            if isinstance(message, AssistantMessage) or isinstance(message.content, str):
                continue
            reasons: list[str | None] = []
            for image in reversed(message.images):
                reason = self._why_left_out(image, kept)
                reasons.insert(0, reason)
                if reason is None:
                    kept += 1
            if reasons:
                adapted[index] = _with_images_changed(message, reasons, "png_or_jpeg_only" in self.quirks)
        return adapted

    def _why_left_out(self, image: Image, newer_images: int) -> str | None:
        if "no_images" in self.quirks:
            return "this model cannot see images"
        if hash(image.data) in self.refused_images:
            return "the server refused it"
        if self.most_images and newer_images >= self.most_images:
            return f"the server takes only the last {self.most_images}"
        return None


def is_png_or_jpeg(image: Image) -> bool:
    """Whether the image is of a kind that every server with vision takes."""
    return image.mime_type in ("image/png", "image/jpeg")


def named_fields(payload: Json, parent: str = "") -> Iterator[tuple[str, str, object]]:
    """Yield each field of a payload as its parent's name, its own and its value. Tools' schemas are skipped."""
    for name, value in payload.items():
        if name in _SCHEMA_FIELDS:
            continue
        yield parent, name, value
        for item in value if isinstance(value, list) else [value]:
            if isinstance(item, dict):
                yield from named_fields(item, name)


def _with_images_changed(message: Message, reasons: list[str | None], converts: bool) -> Message:
    """Return the message with images left out or converted. `reasons` has for each why it goes, or None if it stays."""
    key = (_ADAPTED, *reasons, converts)
    if key not in message.memo:
        remaining = iter(reasons)
        blocks = []
        for block in message.blocks:
            if isinstance(block, Image):
                block = _changed_image(block, next(remaining), converts)
            blocks.append(block)
        content: Any = tuple(blocks)
        message.memo[key] = replace(message, content=content)
    adapted: Message = message.memo[key]
    return adapted


def _changed_image(image: Image, reason: str | None, converts: bool) -> Text | Image:
    from lull_runtime.system import images

    if reason:
        return Text(f"[Image left out: {reason}]")
    if converts and not is_png_or_jpeg(image):
        return images.as_png_or_jpeg(image) or Text("[Image left out: the server refuses its format]")
    return image


class AdaptationStore:
    """The adaptations of each model, by its server's address and its id. They are kept on disk for a week."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._known: dict[str, Adaptations] = {}

    def get(self, address: str, model_id: str) -> Adaptations:
        """What this run or an earlier one has learnt."""
        key = f"{address} {model_id}"
        if key not in self._known:
            self._known[key] = _decode(read_cache(self.path, _VERSION).get(key))
        return self._known[key]

    def put(self, address: str, model_id: str, adaptations: Adaptations) -> None:
        """Remember adaptations with which a request got through."""
        key = f"{address} {model_id}"
        self._known[key] = adaptations
        saved = read_cache(self.path, _VERSION)
        saved[key] = {
            "time": time.time(),
            "quirks": sorted(adaptations.quirks),
            "fields": sorted(adaptations.refused_fields),
            "images": adaptations.most_images or 0,
            "output": adaptations.most_output or 0,
        }
        write_cache(self.path, _VERSION, saved)


def _decode(saved: Json | None) -> Adaptations:
    with suppress(LookupError, TypeError, ValueError, OverflowError):
        if saved and time.time() - saved["time"] < _REMEMBER_SECONDS:
            fields = frozenset((name, value) for name, value in saved["fields"])
            most_images = int(saved["images"]) or None
            return Adaptations(frozenset(saved["quirks"]), fields, most_images, int(saved["output"]) or None)
    return Adaptations()
