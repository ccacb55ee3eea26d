"""The format of OpenAI's Responses API.

A reasoning item is stored whole as the thought's signature, and a call's id as `call_id|item_id`.
"""

import json
import re
from collections.abc import Sequence

from lull_runtime.messages import AssistantMessage, Image, Json, Text, Thinking, ToolCall, ToolResultMessage, Usage
from lull_runtime.models import BlockKind, ProviderError, ToolSpec
from lull_runtime.providers import server_errors, tool_schemas
from lull_runtime.providers.request_encoder import (
    Blocks,
    RequestEncoder,
    data_url,
    has_image,
    parse_signature,
    sendable_name,
    text_of,
    to_json,
)
from lull_runtime.providers.stream_parser import PartialBlock, StreamParser, arguments_text, string, token_count

_ITEM_KINDS: dict[str, BlockKind] = {"message": "text", "reasoning": "thinking", "function_call": "tool_call"}
_DELTA_KINDS: dict[str, BlockKind] = {
    "response.output_text.delta": "text",
    "response.refusal.delta": "text",
    "response.reasoning_summary_text.delta": "thinking",
    "response.reasoning_text.delta": "thinking",
    "response.function_call_arguments.delta": "tool_call",
}


class ResponsesEncoder(RequestEncoder):
    """Writes requests for the Responses API, which is asked to store nothing."""

    history_field = "input"
    id_pattern = re.compile(r"[\w-]{1,64}", re.ASCII)

    def path(self) -> str:
        """The one address of this API."""
        return "/responses"

    def envelope(self) -> Json:
        """The model, its settings, the tools and the system prompt."""
        payload: Json = {"model": self.model.id, "stream": True, "store": False}
        if self.max_output:
            payload["max_output_tokens"] = max(self.max_output, 16)
        if self.request.cache_key:
            payload["prompt_cache_key"] = self.request.cache_key[:64]
        if self.model.thinking:
            if self.level == "off":
                payload["reasoning"] = {"effort": "none"}
            else:
                payload["reasoning"] = {"effort": self.level, "summary": "auto"}
            payload["include"] = ["reasoning.encrypted_content"]
        if self.request.tools:
            payload["tools"] = [_tool_item(tool) for tool in self.request.tools]
        if self.system:
            payload["instructions"] = self.system
        return payload

    def user(self, blocks: Blocks) -> list[Json]:
        """One message, with a part for each text and image."""
        return [{"role": "user", "content": _input_parts(blocks)}]

    def assistant(self, message: AssistantMessage, ids: Sequence[str], same_model: bool) -> list[Json]:
        """One item for each block. Reasoning items and the ids of the items after them are accepted only together."""
        reasoning_items = _reasoning_items(message) if same_model else []
        with_ids = bool(reasoning_items)
        call_ids = iter(ids)
        items: list[Json] = []
        for block in message.content:
            if isinstance(block, Thinking):
                if reasoning_items:
                    items.append(reasoning_items.pop(0))
            elif isinstance(block, Text):
                item = _message_item(block, same_model, with_ids)
                if block.text or "id" in item:
                    items.append(item)
            else:
                items.append(_call_item(block, next(call_ids), with_ids))
        while items and items[-1].get("type") == "reasoning":  # the API refuses one that nothing follows
            items.pop()
        return items

    def holds_images(self, message: ToolResultMessage) -> bool:
        """Any result may have images."""
        return True

    def result(self, message: ToolResultMessage, blocks: Blocks, call_id: str) -> Json:
        """A `function_call_output` item."""
        output = _input_parts(blocks) if has_image(blocks) else text_of(blocks)
        return {"type": "function_call_output", "call_id": call_id, "output": output}

    def sendable_id(self, call_id: str, same_model: bool) -> str | None:
        """The call's id, without that of its item."""
        return super().sendable_id(call_id.partition("|")[0], same_model)


def _tool_item(tool: ToolSpec) -> Json:
    return {
        "type": "function",
        "name": tool.name,
        "description": tool.description,
        "parameters": tool_schemas.adapted(tool, tool_schemas.for_openai),
        "strict": False,  # in strict mode the model fills in every optional argument
    }


def _input_parts(blocks: Blocks) -> list[Json]:
    parts: list[Json] = []
    for block in blocks:
        if isinstance(block, Image):
            parts.append({"type": "input_image", "detail": "auto", "image_url": data_url(block)})
        else:
            parts.append({"type": "input_text", "text": block.text})
    return parts


def _reasoning_items(message: AssistantMessage) -> list[Json]:
    """The stored item of each thought, or none at all if one of them cannot be sent back."""
    items = [parse_signature(block.signature) for block in message.content if isinstance(block, Thinking)]
    if all(isinstance(item, dict) and item.get("encrypted_content") for item in items):
        return items
    return []


def _message_item(block: Text, same_model: bool, with_id: bool) -> Json:
    item: Json = {"type": "message", "role": "assistant", "content": block.text}
    if not same_model:
        return item
    stored = parse_signature(block.signature) or {"id": block.signature}  # the signature may be the bare id
    if not isinstance(stored, dict):
        return item
    item_id = stored.get("id") if with_id else None
    if item_id:  # the full form of an output message requires its id
        item["content"] = [{"type": "output_text", "text": block.text, "annotations": []}]
        item["status"] = "completed"
    if stored.get("phase"):
        item["phase"] = stored["phase"]
    if item_id:
        item["id"] = item_id
    return item


def _call_item(call: ToolCall, call_id: str, with_id: bool) -> Json:
    item = {
        "type": "function_call",
        "call_id": call_id,
        "name": sendable_name(call.name),
        "arguments": to_json(call.arguments).decode(),
        "status": "completed",
    }
    item_id = call.id.partition("|")[2]
    if with_id and item_id:
        item["id"] = item_id
    return item


class ResponsesParser(StreamParser):
    """Reads the events of the Responses API."""

    def __init__(self) -> None:
        super().__init__()
        self._known: dict[tuple[BlockKind, object], PartialBlock] = {}  # by output index, by item id and by call id
        self._latest: dict[BlockKind, PartialBlock] = {}
        self._done_items: dict[PartialBlock, Json] = {}

    def handle(self, event: Json) -> None:
        """Take in one event, by its type."""
        event_type = event.get("type", "")
        index = event.get("output_index")
        kind = _DELTA_KINDS.get(event_type)
        if kind:
            block = self._find(kind, index, event.get("item_id")) or self._begin(kind, index, {})
            self.append(block, event["delta"])
        elif event_type == "response.output_item.added":
            kind = _ITEM_KINDS.get(event["item"]["type"])
            if kind:
                self._begin(kind, index, event["item"])
        elif event_type == "response.output_item.done":
            self._take_done_item(index, event["item"])
        elif event_type == "response.reasoning_summary_part.added":
            thought = self._find("thinking", index, event.get("item_id"))
            if thought and thought.parts:
                self.append(thought, "\n\n")
        elif event_type in ("response.completed", "response.incomplete", "response.failed"):
            self._take_end(event_type, event["response"])
        elif event_type == "error" or event.get("error"):
            raise server_errors.classify(event)

    def handle_whole(self, reply: Json) -> None:
        """Take in a whole response."""
        if reply.get("object") == "response":
            self._take_end(f"response.{reply.get('status')}", reply)

    def finish_blocks(self) -> None:
        """Take ids, signatures and the final text from the items, which outrank the deltas."""
        for block, item in self._done_items.items():
            if block.kind == "tool_call":
                block.name = string(item.get("name")) or block.name
                block.id = string(item.get("call_id")) or block.id
                item_id = string(item.get("id"))
                if block.id and item_id:
                    block.id += f"|{item_id}"
            elif block.kind == "thinking":
                block.signature = json.dumps(item)
            elif item.get("id"):
                signature = {"v": 1, "id": item["id"]}
                if item.get("phase"):
                    signature["phase"] = item["phase"]
                block.signature = json.dumps(signature)
            block.parts = [_item_text(item) or "".join(block.parts)]

    def _find(self, kind: BlockKind, index: object, item_id: object, call_id: object = None) -> PartialBlock | None:
        for name in (index, item_id, call_id):
            block = self._known.get((kind, name))
            if block:
                return block
        if index is None and call_id is None:
            return self._latest.get(kind)
        return None

    def _begin(self, kind: BlockKind, index: object, item: Json) -> PartialBlock:
        block = self.open_block(kind, item.get("call_id"), item.get("name"))
        self._latest[kind] = block
        for name in (index, item.get("id"), item.get("call_id")):
            if name is not None:
                self._known[kind, name] = block
        return block

    def _take_done_item(self, index: object, item: Json) -> None:
        kind = _ITEM_KINDS.get(item["type"])
        if kind is None:
            return
        block = self._find(kind, index, item.get("id"), item.get("call_id"))
        if block is None or block in self._done_items:
            block = self._begin(kind, index, item)
        self._done_items[block] = item
        self.count_chars(len(string(item.get("encrypted_content"))))
        if not block.parts:
            self.append(block, _item_text(item))

    def _take_end(self, event_type: str, response: Json) -> None:
        if event_type == "response.failed" or response.get("error"):
            raise server_errors.classify(response.get("error") or "the server gave up on the reply")
        details = response.get("incomplete_details") or {}
        reason = details.get("reason")
        if reason == "content_filter":
            raise ProviderError("a content filter stopped the reply; reword the request or change the model")
        if event_type == "response.incomplete" or reason:
            self.stop_reason = "length"
        output = response.get("output") or ()
        if self.blocks:
            self._take_encrypted_content(output)
        else:  # nothing was streamed
            for index, item in enumerate(output):
                self._take_done_item(index, item)
        self._take_usage(response.get("usage"))
        self.complete = True
        self.ended = True

    def _take_encrypted_content(self, output: Sequence[Json]) -> None:
        """Azure sends it only with the last event."""
        by_id = {item.get("id"): item for item in self._done_items.values()}
        for item in output:
            if not item.get("encrypted_content"):
                continue
            known = by_id.get(item.get("id"))
            if known and not known.get("encrypted_content"):
                known["encrypted_content"] = item["encrypted_content"]

    def _take_usage(self, usage: object) -> None:
        cache_read = token_count(usage, "input_tokens_details", "cached_tokens")
        cache_write = token_count(usage, "input_tokens_details", "cache_write_tokens")
        uncached = max(token_count(usage, "input_tokens") - cache_read - cache_write, 0)
        self.usage = Usage(uncached, token_count(usage, "output_tokens"), cache_read, cache_write)


def _item_text(item: Json) -> str:
    if item["type"] == "function_call":
        return arguments_text(item.get("arguments"))
    parts = item.get("summary") or item.get("content") or ()
    separator = "\n\n" if item["type"] == "reasoning" else ""
    return separator.join(string(part.get("text") or part.get("refusal")) for part in parts)
