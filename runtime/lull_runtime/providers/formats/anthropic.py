"""The format of Anthropic's Messages API."""

import re
from collections.abc import Sequence

from lull_runtime.messages import AssistantMessage, Image, Json, Text, Thinking, ToolCall, ToolResultMessage, Usage
from lull_runtime.models import ProviderError, Request, ToolSpec
from lull_runtime.providers import server_errors, tool_schemas
from lull_runtime.providers.adaptations import Adaptations
from lull_runtime.providers.families import THINKING_BUDGETS
from lull_runtime.providers.model_server import ModelServer
from lull_runtime.providers.request_encoder import Blocks, Piece, RequestEncoder, Role, group_into_turns, sendable_name
from lull_runtime.providers.stream_parser import PartialBlock, StreamParser, arguments_text, string, token_count

_CACHE_MARK = {"cache_control": {"type": "ephemeral"}}
_OPENINGS: dict[Role, bytes] = {"user": b'{"role":"user","content":[', "assistant": b'{"role":"assistant","content":['}
_DELTA_FIELDS = {"text_delta": "text", "thinking_delta": "thinking", "input_json_delta": "partial_json"}
_SMALLEST_BUDGET = 1_024


class AnthropicEncoder(RequestEncoder):
    """Writes requests for the Messages API."""

    id_pattern = re.compile(r"[\w-]{1,64}", re.ASCII)
    needs_user_last = True
    result_role = "user"
    required_fields = ("max_tokens",)

    def __init__(self, server: ModelServer, request: Request, adaptations: Adaptations) -> None:
        super().__init__(server, request, adaptations)
        usual_limit = min(32_000, self.model.context_window // 4)
        self._max_tokens = self.within_limits(self.model.max_output or usual_limit) or usual_limit
        self._thinking = self._thinking_setting()
        # Old blocks are safe to send only along with the setting that drops those whose history has changed.
        self.replays_thinking = "block_binding" in self._thinking or not self.family.signs_history

    def output_limit(self) -> int:
        """The most tokens that the reply may have. This API requires a limit."""
        return self._max_tokens

    def _thinking_setting(self) -> Json:
        if not self.model.thinking:
            return {}
        if self.level == "off":
            return {"type": "disabled"}
        if self.family.thinks_by_budget or not self.family.levels:
            wanted = THINKING_BUDGETS.get(self.level, THINKING_BUDGETS["high"])
            budget = min(wanted, self._max_tokens // 2)
            if budget < _SMALLEST_BUDGET:
                return {"type": "disabled"}
            return {"type": "enabled", "budget_tokens": budget}
        setting: Json = {"type": "adaptive", "display": "summarized"}
        if self.family.signs_history and not self.adaptations.refuses("block_binding"):
            setting["block_binding"] = {"prefix_mismatch_behavior": "drop_block"}
        return setting

    def path(self) -> str:
        """The one address of this API."""
        return "/messages"

    def headers(self) -> dict[str, str]:
        """Ask for the beta that `block_binding` needs."""
        if "block_binding" in self._thinking:
            return {"anthropic-beta": "thinking-binding-controls-2026-08-01"}
        return {}

    def envelope(self) -> Json:
        """The model, its settings, the tools and the system prompt."""
        # At the top level the mark applies to the last block, so no message changes as the conversation grows.
        cache_mark = _CACHE_MARK if self.request.cache_key else {}
        payload: Json = {"model": self.model.id, "stream": True, "max_tokens": self._max_tokens, **cache_mark}
        if self._thinking:
            payload["thinking"] = self._thinking
        if self._thinking.get("type") == "adaptive":
            payload["output_config"] = {"effort": self.level}
        if self.request.tools:
            payload["tools"] = [self._tool_item(tool) for tool in self.request.tools]
        if self.system:
            payload["system"] = [{"type": "text", "text": self.system, **cache_mark}]
        return payload

    def _tool_item(self, tool: ToolSpec) -> Json:
        schema = tool_schemas.adapted(tool, tool_schemas.for_anthropic)
        item: Json = {"name": tool.name, "description": tool.description, "input_schema": schema}
        if "claude" in self.model.id:
            item["eager_input_streaming"] = True  # or a large file is held back until all of it is written
        return item

    def user(self, blocks: Blocks) -> list[Json]:
        """One content block for each text and image."""
        items: list[Json] = []
        for block in blocks:
            if isinstance(block, Image):
                source = {"type": "base64", "media_type": block.mime_type, "data": block.data}
                items.append({"type": "image", "source": source})
            else:
                items.append({"type": "text", "text": block.text})
        return items

    def assistant(self, message: AssistantMessage, ids: Sequence[str], same_model: bool) -> list[Json]:
        """The reply's content blocks, or none if it holds nothing but thinking."""
        if not ids and not message.text.strip():
            return []
        items: list[Json] = []
        call_ids = iter(ids)
        for block in message.content:
            if isinstance(block, ToolCall):
                name = sendable_name(block.name)
                items.append({"type": "tool_use", "id": next(call_ids), "name": name, "input": block.arguments})
            elif isinstance(block, Text):
                if block.text.strip():
                    items.append({"type": "text", "text": block.text})
            elif same_model and self.replays_thinking and block.signature:
                items.append(_thinking_item(block))
        return items

    def holds_images(self, message: ToolResultMessage) -> bool:
        """The API refuses images in a failed result."""
        return not message.is_error

    def result(self, message: ToolResultMessage, blocks: Blocks, call_id: str) -> Json:
        """A `tool_result` block, which goes in the user's turn."""
        content = self.user(blocks)
        return {"type": "tool_result", "tool_use_id": call_id, "content": content, "is_error": message.is_error}

    def join(self, pieces: list[Piece]) -> list[bytes]:
        """Merge neighbours of one role, since turns must alternate."""
        return group_into_turns(pieces, _OPENINGS)


def _thinking_item(block: Thinking) -> Json:
    if block.redacted:
        return {"type": "redacted_thinking", "data": block.signature}
    return {"type": "thinking", "thinking": block.text, "signature": block.signature}


class AnthropicParser(StreamParser):
    """Reads the events of the Messages API."""

    def __init__(self) -> None:
        super().__init__()
        self._by_index: dict[object, PartialBlock] = {}
        self._initial_inputs: dict[PartialBlock, object] = {}  # some servers send a call whole, with no deltas
        self._signature_parts: dict[PartialBlock, list[str]] = {}

    def handle(self, event: Json) -> None:
        """Take in one event, by its type."""
        match event.get("type"):
            case "content_block_delta":
                self._take_delta(event.get("index"), event["delta"])
            case "content_block_start":
                self._start_block(event.get("index"), event["content_block"])
            case "message_start":
                self._take_usage(event["message"].get("usage"))
            case "message_delta":
                self._take_usage(event.get("usage"))
                self._take_stop_reason(event.get("delta") or {})
            case "message_stop":
                self.complete = True
                self.ended = True
            case "error":
                raise server_errors.classify(event)

    def handle_whole(self, reply: Json) -> None:
        """Take in a whole message."""
        if reply.get("type") != "message":
            return
        for index, block in enumerate(reply["content"]):
            self._start_block(index, block)
        self._take_usage(reply.get("usage"))
        self._take_stop_reason(reply)
        self.complete = True

    def finish_blocks(self) -> None:
        """Join the signatures, and fill in the calls that had no deltas."""
        for block, parts in self._signature_parts.items():
            block.signature = "".join(parts)
        for block, given in self._initial_inputs.items():
            if not block.parts:
                block.parts = [arguments_text(given)]

    def _take_delta(self, index: object, delta: Json) -> None:
        block = self._by_index.get(index)
        if block is None:
            return
        field = _DELTA_FIELDS.get(delta["type"])
        if field:
            self.append(block, delta[field])
        elif delta["type"] == "signature_delta":
            self._signature_parts.setdefault(block, []).append(string(delta["signature"]))
            self.count_chars(len(delta["signature"]) + 1)

    def _start_block(self, index: object, start: Json) -> None:
        match start["type"]:
            case "text":
                block = self.open_block("text")
                self.append(block, start.get("text"))
            case "thinking" | "redacted_thinking":
                block = self.open_block("thinking")
                block.redacted = start["type"] == "redacted_thinking"
                self.append(block, start.get("thinking"))
                self.set_signature(block, start.get("data") or start.get("signature"))
            case "tool_use":
                block = self.open_block("tool_call", start.get("id"), start.get("name"))
                self._initial_inputs[block] = start.get("input")
                self.count_chars(len(arguments_text(start.get("input"))))
            case _:
                self._by_index.pop(index, None)
                return
        self._by_index[index] = block

    def _take_stop_reason(self, delta: Json) -> None:
        reason = delta.get("stop_reason")
        match reason:
            case "max_tokens":
                self.stop_reason = "length"
            case "tool_use":
                self.stop_reason = "toolUse"
            case "model_context_window_exceeded":
                raise ProviderError("the reply ran into the end of the context window", "overflow")
            case "pause_turn" | "schema_enforcement_failed":
                raise ProviderError(f"the server gave up on the reply ({reason})", "transient")
            case "refusal":
                details = delta.get("stop_details") or {}
                why = details.get("explanation") or "reword the request or change the model"
                raise ProviderError(f"the model refused to answer: {why}")

    def _take_usage(self, usage: object) -> None:
        """An event gives only the figures that have changed."""
        self.usage = Usage(
            input=token_count(usage, "input_tokens") or self.usage.input,
            output=token_count(usage, "output_tokens") or self.usage.output,
            cache_read=token_count(usage, "cache_read_input_tokens") or self.usage.cache_read,
            cache_write=token_count(usage, "cache_creation_input_tokens") or self.usage.cache_write,
        )
