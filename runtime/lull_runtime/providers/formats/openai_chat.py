"""Chat Completions, and the dialects of the servers that imitate it."""

import json
import re
from collections.abc import Sequence
from typing import Any

from lull_runtime.messages import AssistantMessage, Cost, Image, Json, Text, Thinking, ToolResultMessage, Usage
from lull_runtime.models import ProviderError, Request
from lull_runtime.providers import failures
from lull_runtime.providers.request_encoder import Blocks, Encoder, Piece, data_url, parsed, text_of, to_json, tool_name
from lull_runtime.providers.server import Server
from lull_runtime.providers.stream_parser import Block, Kind, Reply, as_text, count, string

_REASONING_FIELDS = ("reasoning_content", "reasoning", "reasoning_text")
_DETAIL_TEXT = {"reasoning.text": "text", "reasoning.summary": "summary"}


class ChatEncoder(Encoder):
    def __init__(self, server: Server, request: Request) -> None:
        super().__init__(server, request)
        self.dialect = server.name
        if self.dialect == "mistral":
            self.id_pattern, self.needs_user_last = re.compile("[A-Za-z0-9]{9}"), True

    def path(self) -> str:
        return "/chat/completions"

    def envelope(self) -> Json:
        payload: Json = {"model": self.model.id, "stream": True}
        if self.dialect != "mistral":
            payload["stream_options"] = {"include_usage": True}
        if self.max_output:
            at_openai = self.dialect == "openai" or re.match(r"gpt-[5-9]|o\d", self.model.id)
            payload["max_completion_tokens" if at_openai else "max_tokens"] = self.max_output
        if self.model.thinking:
            payload |= self._thinking("none" if self.level == "off" else self.level)
        if self.request.cache_key and self.dialect == "openrouter" and "claude" in self.model.id:
            payload["cache_control"] = {"type": "ephemeral"}
        if self.request.tools:
            payload["tools"] = [
                {"type": "function", "function": {"name": t.name, "description": t.description, "parameters": t.schema}}
                for t in self.request.tools
            ]
        return payload

    def _thinking(self, effort: str) -> Json:
        if self.dialect == "openrouter":
            return {"reasoning": {"effort": effort}}
        if self.dialect == "deepseek":
            enabled = {"thinking": {"type": "enabled"}, "reasoning_effort": effort}
            return {"thinking": {"type": "disabled"}} if effort == "none" else dict(enabled)
        return {"reasoning_effort": effort}

    def user(self, blocks: Blocks) -> list[Json]:
        if not any(isinstance(block, Image) for block in blocks):
            return [{"role": "user", "content": text_of(blocks)}]
        parts = [
            {"type": "text", "text": block.text}
            if isinstance(block, Text)
            else {"type": "image_url", "image_url": {"url": data_url(block)}}
            for block in blocks
        ]
        return [{"role": "user", "content": parts}]

    def assistant(self, message: AssistantMessage, ids: Sequence[str], own: bool) -> list[Json]:
        encoded: Json = {"role": "assistant", "content": message.text}
        if not ids and not encoded["content"].strip():
            return []
        for block in message.content:
            if own and isinstance(block, Thinking) and self.dialect != "groq":  # it refuses fields it does not know
                self._replay(block, encoded)
        if self.dialect == "deepseek":
            encoded.setdefault("reasoning_content", "")
        if ids:
            encoded["tool_calls"] = [
                {
                    "id": call_id,
                    "type": "function",
                    "function": {"name": tool_name(call.name), "arguments": to_json(call.arguments).decode()},
                }
                for call, call_id in zip(message.calls, ids, strict=True)
            ]
        return [encoded]

    def _replay(self, block: Thinking, encoded: Json) -> None:
        if block.signature in _REASONING_FIELDS:
            encoded[block.signature] = encoded.get(block.signature, "") + block.text
        elif isinstance(details := parsed(block.signature), list):
            encoded.setdefault("reasoning_details", []).extend(details)
        elif self.dialect == "mistral" and isinstance(text := encoded["content"], str):
            thought = {"type": "thinking", "thinking": [{"type": "text", "text": block.text}]}
            encoded["content"] = [thought, {"type": "text", "text": text}] if text else [thought]

    def result(self, message: ToolResultMessage, blocks: Blocks, call_id: str) -> Json:
        return {"role": "tool", "tool_call_id": call_id, "content": text_of(blocks)}

    def keep_id(self, call_id: str, own: bool) -> str | None:
        # Some models read meaning from their own ids, such as "functions.read:0".
        return call_id if own and call_id and self.dialect != "mistral" else super().keep_id(call_id, own)

    def stand_in(self, digest: str) -> str:
        return digest[:9] if self.dialect == "mistral" else super().stand_in(digest)

    def join(self, pieces: list[Piece]) -> list[bytes]:
        items = [to_json({"role": "system", "content": self.system})] if self.system else []
        if self.dialect != "mistral":
            return items + super().join(pieces)
        before = ""
        for role, data in pieces:
            if (before, role) == ("tool", "user"):
                items.append(b'{"role":"assistant","content":"I have the results."}')
            items.append(data)
            before = role
        return items


class ChatReply(Reply):
    def __init__(self) -> None:
        super().__init__()
        self._prose: dict[Kind, Block] = {}
        self._calls: list[Block] = []
        self._by_index: dict[object, Block] = {}
        self._by_id: dict[str, Block] = {}
        self._details: list[tuple[Json, list[str]]] = []

    def handle(self, event: Json) -> None:
        if event.get("error") or event.get("object") == "error":
            raise failures.classify(event)
        if usage := event.get("usage") or ("x_groq" in event and event["x_groq"].get("usage")):
            self._count(usage)
        if not (choices := event.get("choices")):
            return
        choice = choices[0]
        if delta := choice.get("delta"):
            self._delta(delta)
        if usage := choice.get("usage"):
            self._count(usage)
        if reason := choice.get("finish_reason"):
            if choice.get("error"):
                raise failures.classify(choice)
            if reason in ("error", "insufficient_system_resource", "network_error"):
                raise ProviderError(f"the server gave up on the reply ({reason})", "transient")
            if reason == "content_filter":
                raise ProviderError("a content filter stopped the reply; reword the request or change the model")
            self.stop = "length" if reason in ("length", "model_length") else self.stop
            self.complete = True

    def handle_done(self) -> None:
        self.ended = True
        self.complete = self.complete or bool(self.blocks)  # some servers never give a finish reason

    def seal(self) -> None:
        for detail, parts in self._details:
            if parts:
                detail[_DETAIL_TEXT[detail["type"]]] = "".join(parts)
        if self._details:
            self._block("thinking").signature = json.dumps([detail for detail, _ in self._details])

    def _delta(self, delta: Json) -> None:
        for name in _REASONING_FIELDS:
            if thought := delta.get(name):
                block = self._block("thinking")
                block.signature = block.signature or name
                self.append(block, thought)
                break  # a second field repeats the first
        for detail in delta.get("reasoning_details") or ():
            self._detail(detail)
        if content := delta.get("content") or delta.get("refusal"):
            if isinstance(content, list):
                self._chunks(content, "text")
            else:
                self.append(self._block("text"), content)
        for fragment in delta.get("tool_calls") or ():
            function = fragment.get("function") or {}
            name = string(function.get("name"))
            block = self._call(fragment.get("index"), string(fragment.get("id")), name)
            block.name = block.name or name
            self.append(block, as_text(function.get("arguments")))

    def _block(self, kind: Kind) -> Block:
        return self._prose.get(kind) or self._prose.setdefault(kind, self.open(kind))

    def _chunks(self, chunks: list[Json], kind: Kind) -> None:
        for chunk in chunks:
            if chunk.get("type") == "thinking":
                self._chunks(chunk["thinking"], "thinking")
            elif chunk.get("text"):
                self.append(self._block(kind), chunk["text"])

    def _detail(self, detail: Json) -> None:
        self._block("thinking")
        name = _DETAIL_TEXT.get(detail.get("type", ""))
        text = string(detail.pop(name, None)) if name else ""
        last = self._details[-1][0] if self._details else {}
        if name and (last.get("type"), last.get("index")) == (detail["type"], detail.get("index")):
            last.update({key: value for key, value in detail.items() if value})
            self._details[-1][1].append(text)
            self.spend(len(text) + 1)
        else:
            self._details.append((detail, [text] if name else []))
            self.spend(len(text) + len(str(detail)))

    def _call(self, index: object, call_id: str, name: str) -> Block:
        """The call that a fragment belongs to. Servers omit, reuse and change both the index and the id."""
        if index is not None:
            block = self._by_index.get(index)
            if block and call_id and call_id != block.id:
                begins = name and (name != block.name or not block.parts or _looks_whole(block))
                block = self._by_id.get(call_id) or (None if begins else block)
        elif call_id in self._by_id:
            block = self._by_id[call_id]
        elif name or not self._calls:
            block = None
        else:
            if len(self._calls) > 1 and not _looks_whole(self._calls[-2]):
                raise ProviderError("the server sent a piece of a tool call without saying of which", "transient")
            block = self._calls[-1]
        if block is None:
            block = self.open("tool_call", call_id, name)
            self._calls.append(block)
        if call_id:
            block.id = block.id or call_id
            self._by_id[block.id] = block
        self._by_index[index] = block
        return block

    def _count(self, usage: Any) -> None:
        read = count(usage, "prompt_tokens_details", "cached_tokens") or count(usage, "prompt_cache_hit_tokens")
        written = count(usage, "prompt_tokens_details", "cache_write_tokens")
        fresh = max(count(usage, "prompt_tokens") - read - written, 0)
        billed = usage.get("cost") if isinstance(usage, dict) else None
        cost = Cost(total=float(billed)) if isinstance(billed, int | float) and 0 <= billed < 1e6 else None
        self.usage = Usage(fresh, count(usage, "completion_tokens"), read, written, cost)


def _looks_whole(call: Block) -> bool:
    return bool(call.parts) and call.parts[-1].rstrip().endswith("}")
