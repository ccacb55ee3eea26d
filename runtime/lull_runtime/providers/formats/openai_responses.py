"""OpenAI Responses. A reasoning item is stored whole as a signature, and a call's id as `call_id|item_id`."""

import json
import re
from collections.abc import Sequence

from lull_runtime.messages import AssistantMessage, Image, Json, Text, Thinking, ToolResultMessage, Usage
from lull_runtime.models import ProviderError
from lull_runtime.providers import failures
from lull_runtime.providers.request_encoder import Blocks, Encoder, data_url, parsed, text_of, to_json, tool_name
from lull_runtime.providers.stream_parser import Block, Kind, Reply, as_text, count, string

_ITEMS: dict[str, Kind] = {"message": "text", "reasoning": "thinking", "function_call": "tool_call"}
_DELTAS: dict[str, Kind] = {
    "response.output_text.delta": "text",
    "response.refusal.delta": "text",
    "response.reasoning_summary_text.delta": "thinking",
    "response.reasoning_text.delta": "thinking",
    "response.function_call_arguments.delta": "tool_call",
}


class ResponsesEncoder(Encoder):
    history_field = "input"
    id_pattern = re.compile(r"[\w-]{1,64}", re.ASCII)

    def path(self) -> str:
        return "/responses"

    def envelope(self) -> Json:
        payload: Json = {"model": self.model.id, "stream": True, "store": False}
        if self.max_output:
            payload["max_output_tokens"] = max(self.max_output, 16)
        if self.request.cache_key:
            payload["prompt_cache_key"] = self.request.cache_key[:64]
        if self.model.thinking:
            payload["reasoning"] = (
                {"effort": "none"} if self.level == "off" else {"effort": self.level, "summary": "auto"}
            )
            payload["include"] = ["reasoning.encrypted_content"]
        if self.request.tools:
            # In strict mode the model fills in every optional argument.
            payload["tools"] = [
                {
                    "type": "function",
                    "name": t.name,
                    "description": t.description,
                    "parameters": t.schema,
                    "strict": False,
                }
                for t in self.request.tools
            ]
        if self.system:
            payload["instructions"] = self.system
        return payload

    def user(self, blocks: Blocks) -> list[Json]:
        return [{"role": "user", "content": _parts(blocks)}]

    def assistant(self, message: AssistantMessage, ids: Sequence[str], own: bool) -> list[Json]:
        # Reasoning items and the ids of the items after them are accepted only together.
        thoughts = [parsed(block.signature) for block in message.content if own and isinstance(block, Thinking)]
        linked = bool(thoughts) and all(isinstance(item, dict) and item.get("encrypted_content") for item in thoughts)
        items: list[Json] = []
        call_ids, reasoning = iter(ids), iter(thoughts)
        for block in message.content:
            if isinstance(block, Thinking):
                items += [next(reasoning)] if linked else []
                continue
            if isinstance(block, Text):
                stored = (parsed(block.signature) or {"id": block.signature}) if own else {}
                stored = stored if isinstance(stored, dict) else {}
                item_id = stored.get("id")
                if not block.text and not (linked and item_id):
                    continue
                item: Json = {"type": "message", "role": "assistant", "content": block.text}
                if linked and item_id:  # the full form of an output message requires its id
                    item["content"] = [{"type": "output_text", "text": block.text, "annotations": []}]
                    item["status"] = "completed"
                if stored.get("phase"):
                    item["phase"] = stored["phase"]
            else:
                item_id = block.id.partition("|")[2]
                item = {"type": "function_call", "call_id": next(call_ids), "name": tool_name(block.name)}
                item |= {"arguments": to_json(block.arguments).decode(), "status": "completed"}
            items.append(item | {"id": item_id} if linked and item_id else item)
        while items and items[-1].get("type") == "reasoning":
            items.pop()
        return items

    def holds_images(self, message: ToolResultMessage) -> bool:
        return True

    def result(self, message: ToolResultMessage, blocks: Blocks, call_id: str) -> Json:
        output = _parts(blocks) if any(isinstance(block, Image) for block in blocks) else text_of(blocks)
        return {"type": "function_call_output", "call_id": call_id, "output": output}

    def keep_id(self, call_id: str, own: bool) -> str | None:
        return super().keep_id(call_id.partition("|")[0], own)


def _parts(blocks: Blocks) -> list[Json]:
    return [
        {"type": "input_image", "detail": "auto", "image_url": data_url(block)}
        if isinstance(block, Image)
        else {"type": "input_text", "text": block.text}
        for block in blocks
    ]


class ResponsesReply(Reply):
    def __init__(self) -> None:
        super().__init__()
        self._known: dict[tuple[Kind, object], Block] = {}  # by output index, by id, and under None the latest
        self._items: dict[Block, Json] = {}

    def handle(self, event: Json) -> None:
        name = event.get("type", "")
        if kind := _DELTAS.get(name):
            block = self._find(kind, event.get("output_index"), event.get("item_id"), None)
            self.append(block or self._begin(kind, event.get("output_index"), {}), event["delta"])
        elif name == "response.output_item.added":
            if kind := _ITEMS.get(event["item"]["type"]):
                self._begin(kind, event.get("output_index"), event["item"])
        elif name == "response.output_item.done":
            self._done(event.get("output_index"), event["item"])
        elif name == "response.reasoning_summary_part.added":
            block = self._find("thinking", event.get("output_index"), event.get("item_id"), None)
            if block and block.parts:
                self.append(block, "\n\n")
        elif name in ("response.completed", "response.incomplete", "response.failed"):
            self._end(name, event["response"])
        elif name == "error" or event.get("error"):
            raise failures.classify(event)

    def seal(self) -> None:
        for block, item in self._items.items():
            if block.kind == "tool_call":
                block.name = string(item.get("name")) or block.name
                call_id, item_id = string(item.get("call_id")) or block.id, string(item.get("id"))
                block.id = f"{call_id}|{item_id}" if call_id and item_id else call_id
            elif block.kind == "thinking":
                block.signature = json.dumps(item)
            elif item.get("id"):
                phase = {"phase": item["phase"]} if item.get("phase") else {}
                block.signature = json.dumps({"v": 1, "id": item["id"], **phase})
            block.parts = [_item_text(item) or "".join(block.parts)]

    def _find(self, kind: Kind, *names: object) -> Block | None:
        for name in names:
            if name is not None and (block := self._known.get((kind, name))):
                return block
        return self._known.get((kind, None)) if names[-1] is None and names[0] is None else None

    def _begin(self, kind: Kind, index: object, item: Json) -> Block:
        block = self.open(kind, item.get("call_id"), item.get("name"))
        for name in (index, item.get("id"), item.get("call_id"), None):
            self._known[kind, name] = block
        return block

    def _done(self, index: object, item: Json) -> None:
        if not (kind := _ITEMS.get(item["type"])):
            return
        block = self._find(kind, index, item.get("id"), item.get("call_id"))
        if block is None or block in self._items:
            block = self._begin(kind, index, item)
        self._items[block] = item
        self.spend(len(string(item.get("encrypted_content"))))
        if not block.parts:
            self.append(block, _item_text(item))

    def _end(self, name: str, response: Json) -> None:
        if name == "response.failed" or response.get("error"):
            raise failures.classify(response.get("error") or "the server gave up on the reply")
        reason = (response.get("incomplete_details") or {}).get("reason")
        if reason == "content_filter":
            raise ProviderError("a content filter stopped the reply; reword the request or change the model")
        if name == "response.incomplete" or reason:
            self.stop = "length"
        streamed, by_id = bool(self.blocks), {item.get("id"): item for item in self._items.values()}
        for index, item in enumerate(response.get("output") or ()):
            if not streamed:
                self._done(index, item)
            elif item.get("encrypted_content") and (known := by_id.get(item.get("id"))):  # Azure sends it only here
                known["encrypted_content"] = known.get("encrypted_content") or item["encrypted_content"]
        usage = response.get("usage")
        read = count(usage, "input_tokens_details", "cached_tokens")
        written = count(usage, "input_tokens_details", "cache_write_tokens")
        fresh = max(count(usage, "input_tokens") - read - written, 0)
        self.usage = Usage(fresh, count(usage, "output_tokens"), read, written)
        self.complete = self.ended = True


def _item_text(item: Json) -> str:
    if item["type"] == "function_call":
        return as_text(item.get("arguments"))
    parts = item.get("summary") or item.get("content") or ()
    between = "\n\n" if item["type"] == "reasoning" else ""
    return between.join(string(part.get("text") or part.get("refusal")) for part in parts)
