"""Anthropic Messages."""

import re
from collections.abc import Sequence

from lull_runtime.messages import AssistantMessage, Image, Json, Text, ToolCall, ToolResultMessage, Usage
from lull_runtime.models import ProviderError, Request
from lull_runtime.providers import failures
from lull_runtime.providers.presets import BUDGETS
from lull_runtime.providers.request_encoder import Blocks, Encoder, Piece, tool_name, turns
from lull_runtime.providers.server import Server
from lull_runtime.providers.stream_parser import Block, Reply, as_text, count, string

_CACHE = {"cache_control": {"type": "ephemeral"}}
_OPENINGS = {"user": b'{"role":"user","content":[', "assistant": b'{"role":"assistant","content":['}
_DELTA_TEXT = {"text_delta": "text", "thinking_delta": "thinking", "input_json_delta": "partial_json"}
_COUNTS = ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
_COMBINATORS = ("anyOf", "oneOf", "allOf")


class MessagesEncoder(Encoder):
    id_pattern = re.compile(r"[\w-]{1,64}", re.ASCII)
    needs_user_last = True

    def __init__(self, server: Server, request: Request) -> None:
        super().__init__(server, request)
        self.max_tokens = self.max_output or min(32_000, self.model.context_window // 4)
        self.thinking = self._thinking() if self.model.thinking else {}
        # Old blocks are safe to send only along with the setting that drops those whose history has changed.
        self.replays_thinking = "block_binding" in self.thinking or not self.family.bound

    def _thinking(self) -> Json:
        if self.level == "off":
            return {"type": "disabled"}
        if self.family.budget or not self.family.levels:
            budget = min(BUDGETS.get(self.level, BUDGETS["high"]), self.max_tokens // 2)
            return {"type": "enabled", "budget_tokens": budget} if budget >= 1_024 else {"type": "disabled"}
        binding = {"block_binding": {"prefix_mismatch_behavior": "drop_block"}} if self.family.bound else {}
        return {"type": "adaptive", "display": "summarized", **binding}

    def path(self) -> str:
        return "/messages"

    def headers(self) -> dict[str, str]:
        return {"anthropic-beta": "thinking-binding-controls-2026-08-01"} if "block_binding" in self.thinking else {}

    def envelope(self) -> Json:
        # At the top level the mark applies to the last block, so no message changes as the conversation grows.
        cache = _CACHE if self.request.cache_key else {}
        payload: Json = {"model": self.model.id, "stream": True, "max_tokens": self.max_tokens, **cache}
        if self.thinking:
            payload["thinking"] = self.thinking
        if self.thinking.get("type") == "adaptive":
            payload["output_config"] = {"effort": self.level}
        if self.request.tools:
            payload["tools"] = [
                {"name": tool.name, "description": tool.description, "input_schema": _object_schema(tool.schema)}
                for tool in self.request.tools
            ]
        if self.system:
            payload["system"] = [{"type": "text", "text": self.system, **cache}]
        return payload

    def user(self, blocks: Blocks) -> list[Json]:
        return [
            {"type": "image", "source": {"type": "base64", "media_type": block.mime_type, "data": block.data}}
            if isinstance(block, Image)
            else {"type": "text", "text": block.text}
            for block in blocks
        ]

    def assistant(self, message: AssistantMessage, ids: Sequence[str], own: bool) -> list[Json]:
        blocks: list[Json] = []
        call_ids = iter(ids)
        for block in message.content:
            if isinstance(block, ToolCall):
                name = tool_name(block.name)
                blocks.append({"type": "tool_use", "id": next(call_ids), "name": name, "input": block.arguments})
            elif isinstance(block, Text):
                blocks += [{"type": "text", "text": block.text}] if block.text.strip() else []
            elif own and self.replays_thinking and block.signature:
                signed = {"type": "thinking", "thinking": block.text, "signature": block.signature}
                blocks.append({"type": "redacted_thinking", "data": block.signature} if block.redacted else signed)
        return blocks if ids or message.text.strip() else []

    def holds_images(self, message: ToolResultMessage) -> bool:
        return not message.is_error

    def result(self, message: ToolResultMessage, blocks: Blocks, call_id: str) -> Json:
        content = self.user(blocks)
        return {"type": "tool_result", "tool_use_id": call_id, "content": content, "is_error": message.is_error}

    def join(self, pieces: list[Piece]) -> list[bytes]:
        return turns([("user", piece[1]) if piece[0] == "tool" else piece for piece in pieces], _OPENINGS)


def _object_schema(schema: Json) -> Json:
    """The root must be a plain object, so the properties of its alternatives move up to it."""
    root = {name: value for name, value in schema.items() if name not in _COMBINATORS} | {"type": "object"}
    for option in (option for name in _COMBINATORS for option in schema.get(name, ()) if isinstance(option, dict)):
        named = schema.get("$defs", {}).get(str(option.get("$ref")).rpartition("/")[2], option)
        root["properties"] = named.get("properties", {}) | root.get("properties", {})
    return root


class MessagesReply(Reply):
    def __init__(self) -> None:
        super().__init__()
        self._open: dict[object, Block] = {}
        self._inputs: dict[Block, object] = {}
        self._signatures: dict[Block, list[str]] = {}
        self._counts = [0, 0, 0, 0]

    def handle(self, event: Json) -> None:
        match event.get("type"):
            case "content_block_delta":
                delta, block = event["delta"], self._open.get(event.get("index"))
                if block and (name := _DELTA_TEXT.get(delta["type"])):
                    self.append(block, delta[name])
                elif block and delta["type"] == "signature_delta":
                    self._signatures.setdefault(block, []).append(string(delta["signature"]))
                    self.spend(len(delta["signature"]) + 1)
            case "content_block_start":
                self._start(event.get("index"), event["content_block"])
            case "message_start":
                self._count(event["message"].get("usage"))
            case "message_delta":
                self._count(event.get("usage"))
                self._stop(event.get("delta") or {})
            case "message_stop":
                self.complete = self.ended = True
            case "error":
                raise failures.classify(event)

    def seal(self) -> None:
        for block, parts in self._signatures.items():
            block.signature = "".join(parts)
        for block, given in self._inputs.items():
            block.parts = block.parts or [as_text(given)]

    def _start(self, index: object, start: Json) -> None:
        match start["type"]:
            case "text":
                block = self.open("text")
                self.append(block, start.get("text"))
            case "thinking" | "redacted_thinking":
                block = self.open("thinking")
                block.redacted = start["type"] == "redacted_thinking"
                self.append(block, start.get("thinking"))
                self.sign(block, start.get("data") or start.get("signature"))
            case "tool_use":
                block = self.open("tool_call", start.get("id"), start.get("name"))
                self._inputs[block] = start.get("input")
                self.spend(len(as_text(start.get("input"))))
            case _:
                self._open.pop(index, None)
                return
        self._open[index] = block

    def _stop(self, delta: Json) -> None:
        match reason := delta.get("stop_reason"):
            case "max_tokens":
                self.stop = "length"
            case "model_context_window_exceeded":
                raise ProviderError("the reply ran into the end of the context window", "overflow")
            case "pause_turn" | "schema_enforcement_failed":
                raise ProviderError(f"the server gave up on the reply ({reason})", "transient")
            case "refusal":
                why = (delta.get("stop_details") or {}).get("explanation") or "reword the request or change the model"
                raise ProviderError(f"the model refused to answer: {why}")

    def _count(self, usage: object) -> None:
        self._counts = [count(usage, name) or known for name, known in zip(_COUNTS, self._counts, strict=True)]
        fresh, output, read, written = self._counts
        self.usage = Usage(fresh, output, read, written)
