"""The format of OpenAI's Chat Completions, and the dialects of the servers that imitate it."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from lull_runtime.messages import AssistantMessage, Cost, Json, Text, Thinking, ToolCall, ToolResultMessage, Usage
from lull_runtime.models import BlockKind, Price, ProviderError, Request, ToolSpec
from lull_runtime.providers import server_errors, tool_schemas
from lull_runtime.providers.adaptations import Adaptations, Quirk
from lull_runtime.providers.formats.chat_turns import alternating
from lull_runtime.providers.formats.think_tags import ThinkTags, split_at_lone_close
from lull_runtime.providers.model_server import ModelServer
from lull_runtime.providers.request_encoder import (
    Blocks,
    Piece,
    RequestEncoder,
    data_url,
    has_image,
    parse_signature,
    sendable_name,
    text_of,
    to_json,
)
from lull_runtime.providers.stream_parser import PartialBlock, StreamParser, arguments_text, string, token_count

# A thought's signature is the name of the field that it came in, so that it can go back in the same one.
_REASONING_FIELDS = ("reasoning_content", "reasoning", "reasoning_text")
_DETAIL_TEXT_FIELDS = {"reasoning.text": "text", "reasoning.summary": "summary"}
_DIALECT_QUIRKS: dict[str, set[Quirk]] = {
    "mistral": {"alternating_turns", "short_call_ids"},
    "deepseek": {"reasoning_on_every_reply"},
}
_ALTERNATING_MODELS = r"stral|mixtral|gemma"  # their chat templates raise an error otherwise


class ChatEncoder(RequestEncoder):
    """Writes Chat Completions requests, in the dialect that the provider's name selects."""

    def __init__(self, server: ModelServer, request: Request, adaptations: Adaptations) -> None:
        super().__init__(server, request, adaptations)
        self._dialect = server.name
        self._quirks = adaptations.quirks | _DIALECT_QUIRKS.get(server.name, set())
        if re.search(_ALTERNATING_MODELS, self.model.id, re.IGNORECASE):
            self._quirks |= {"alternating_turns"}
        if "short_call_ids" in self._quirks:
            self.id_pattern = re.compile("[A-Za-z0-9]{9}")

    def path(self) -> str:
        """The one address of this API."""
        return "/chat/completions"

    def envelope(self) -> Json:
        """The model, its settings and the tools. The system prompt is a message here: see `join`."""
        payload: Json = {"model": self.model.id, "stream": True}
        if self._dialect != "mistral":
            payload["stream_options"] = {"include_usage": True}
        if self.max_output:
            payload[self._limit_field()] = self.max_output
        if self.model.thinking:
            payload |= self._thinking_fields()
        if self.request.cache_key and self._dialect == "openrouter" and "claude" in self.model.id:
            payload["cache_control"] = {"type": "ephemeral"}
        if self.request.tools:
            payload["tools"] = [_tool_item(tool) for tool in self.request.tools]
        return payload

    def _limit_field(self) -> str:
        is_openai = self._dialect == "openai" or re.match(r"gpt-[5-9]|o\d", self.model.id) is not None
        if "other_limit_field" in self._quirks:
            return "max_tokens" if is_openai else "max_completion_tokens"
        return "max_completion_tokens" if is_openai else "max_tokens"

    def _thinking_fields(self) -> Json:
        effort = "none" if self.level == "off" else self.level
        if self._dialect == "openrouter":
            return {"reasoning": {"effort": effort}}
        if self._dialect == "deepseek":
            if self.level == "off":
                return {"thinking": {"type": "disabled"}}
            return {"thinking": {"type": "enabled"}, "reasoning_effort": effort}
        is_local = self.model.price == Price(0, 0)
        has_switch = self.family.thinks_by_template or (is_local and not self.family.levels)
        if has_switch and not self.server.official and self._dialect != "ollama":
            return {"reasoning_effort": effort, "chat_template_kwargs": {"enable_thinking": self.level != "off"}}
        return {"reasoning_effort": effort}

    def user(self, blocks: Blocks) -> list[Json]:
        """One message, as plain text unless it has images: not every server takes a list of parts."""
        if not has_image(blocks):
            return [{"role": "user", "content": text_of(blocks)}]
        parts: list[Json] = []
        for block in blocks:
            if isinstance(block, Text):
                parts.append({"type": "text", "text": block.text})
            else:
                parts.append({"type": "image_url", "image_url": {"url": data_url(block)}})
        return [{"role": "user", "content": parts}]

    def assistant(self, message: AssistantMessage, ids: Sequence[str], same_model: bool) -> list[Json]:
        """One message, or none if the reply holds nothing but thinking."""
        text = message.text
        if not ids and not text.strip():
            return []
        item: Json = {"role": "assistant", "content": text}
        if same_model:
            for block in message.content:
                if isinstance(block, Thinking):
                    self._add_thinking(item, block)
        if "reasoning_on_every_reply" in self._quirks:
            item.setdefault("reasoning_content", "")
        if ids:
            item["tool_calls"] = [
                _call_item(call, sent, same_model) for call, sent in zip(message.calls, ids, strict=True)
            ]
        return [item]

    def _add_thinking(self, item: Json, block: Thinking) -> None:
        """Put a thought back in the form that it came in."""
        if block.signature in _REASONING_FIELDS:
            field = "reasoning" if self._dialect == "groq" else block.signature  # the only one that it accepts
            item[field] = item.get(field, "") + block.text
            return
        details = parse_signature(block.signature)
        text = item["content"]
        if isinstance(details, list):
            item.setdefault("reasoning_details", []).extend(details)
        elif self._dialect == "mistral" and isinstance(text, str):
            item["content"] = [{"type": "thinking", "thinking": [{"type": "text", "text": block.text}]}]
            if text:
                item["content"].append({"type": "text", "text": text})

    def result(self, message: ToolResultMessage, blocks: Blocks, call_id: str) -> Json:
        """A message with the role `tool`."""
        return {"role": "tool", "tool_call_id": call_id, "content": text_of(blocks)}

    def sendable_id(self, call_id: str, same_model: bool) -> str | None:
        """The model's own ids go back as they came: some read meaning from them, as in "functions.read:0"."""
        if same_model and call_id and "short_call_ids" not in self._quirks:
            return call_id
        return super().sendable_id(call_id, same_model)

    def replacement_id(self, digest: str) -> str:
        """Mistral's models take only ids of nine letters and digits."""
        if "short_call_ids" in self._quirks:
            return digest[:9]
        return super().replacement_id(digest)

    def join(self, pieces: list[Piece]) -> list[bytes]:
        """Put the system prompt first, and make the turns alternate where they must."""
        items = []
        if self.system and "no_system_role" in self._quirks:
            pieces = [Piece("user", to_json({"role": "user", "content": self.system})), *pieces]
        elif self.system:
            items.append(to_json({"role": "system", "content": self.system}))
        if self._quirks & {"alternating_turns", "no_system_role"}:
            pieces = alternating(pieces)
        return items + super().join(pieces)


def _tool_item(tool: ToolSpec) -> Json:
    schema = tool_schemas.adapted(tool, tool_schemas.for_openai)
    function = {"name": tool.name, "description": tool.description, "parameters": schema}
    return {"type": "function", "function": function}


def _call_item(call: ToolCall, call_id: str, same_model: bool) -> Json:
    function = {"name": sendable_name(call.name), "arguments": to_json(call.arguments).decode()}
    item: Json = {"id": call_id, "type": "function", "function": function}
    if same_model and call.signature and not call.signature.startswith("{"):  # pi keeps other data there, as JSON
        item["extra_content"] = {"google": {"thought_signature": call.signature}}
    return item


@dataclass
class _ReasoningDetail:
    """One entry of OpenRouter's `reasoning_details`, whose text arrives in parts."""

    fields: Json
    parts: list[str]

    def is_continued_by(self, fields: Json) -> bool:
        """Whether `fields` is another part of this entry."""
        return self.fields.get("type") == fields["type"] and self.fields.get("index") == fields.get("index")


class ChatParser(StreamParser):
    """Reads Chat Completions chunks, in every dialect."""

    def __init__(self) -> None:
        super().__init__()
        self._prose: dict[BlockKind, PartialBlock] = {}  # a reply has one text and one thought at most
        self._calls: list[PartialBlock] = []
        self._by_index: dict[object, PartialBlock] = {}
        self._by_id: dict[str, PartialBlock] = {}
        self._details: list[_ReasoningDetail] = []
        self._tags = ThinkTags()

    def handle(self, event: Json) -> None:
        """Take in one chunk, which may hold a delta, usage and the reason to stop."""
        if event.get("error") or event.get("object") == "error":
            raise server_errors.classify(event)
        usage = event.get("usage")
        if not usage and "x_groq" in event:
            usage = event["x_groq"].get("usage")
        if usage:
            self._take_usage(usage)
        choices = event.get("choices")
        if not choices:
            return
        choice = choices[0]
        delta = choice.get("delta")
        if delta:
            self._take_delta(delta)
        elif choice.get("message") and not self.blocks:
            self._take_message(choice["message"])
        if choice.get("usage"):
            self._take_usage(choice["usage"])
        if choice.get("finish_reason"):
            self._take_stop_reason(choice)

    def handle_done(self) -> None:
        """Count the reply as whole if it has content: some servers never give a finish reason."""
        self.ended = True
        if self.blocks:
            self.complete = True

    def finish_blocks(self) -> None:
        """Move thinking out of the text, undo repeated arguments, and keep the reasoning details as a signature."""
        self._take_split(self._tags.rest())
        self._move_untagged_thought()
        for call in self._calls:
            call.parts = _without_repetition(call.parts)
        for detail in self._details:
            if detail.parts:
                text_field = _DETAIL_TEXT_FIELDS[detail.fields["type"]]
                detail.fields[text_field] = "".join(detail.parts)
        if self._details:
            self._prose_block("thinking").signature = json.dumps([detail.fields for detail in self._details])

    def _move_untagged_thought(self) -> None:
        answer = self._prose.get("text")
        if answer is None or "thinking" in self._prose:
            return
        split = split_at_lone_close("".join(answer.parts))
        if split:
            thought = self._prose_block("thinking")
            thought.parts = [split[0]]
            answer.parts = [split[1]]
            self.blocks.insert(0, self.blocks.pop())

    def _take_message(self, message: Json) -> None:
        """Take in a reply that was not streamed."""
        calls = [call | {"index": index} for index, call in enumerate(message.get("tool_calls") or ())]
        self._take_delta(message | {"tool_calls": calls})
        self.complete = True

    def _take_split(self, pieces: list[tuple[BlockKind, str]]) -> None:
        for kind, text in pieces:
            if text:
                self.append(self._prose_block(kind), text)

    def _take_stop_reason(self, choice: Json) -> None:
        reason = choice["finish_reason"]
        if choice.get("error"):
            raise server_errors.classify(choice)
        if reason in ("error", "insufficient_system_resource", "network_error"):
            raise ProviderError(f"the server gave up on the reply ({reason})", "transient")
        if reason == "content_filter":
            raise ProviderError("a content filter stopped the reply; reword the request or change the model")
        if reason in ("length", "model_length"):
            self.stop_reason = "length"
        elif reason == "tool_calls":
            self.stop_reason = "toolUse"
        self.complete = True

    def _take_delta(self, delta: Json) -> None:
        for field in _REASONING_FIELDS:
            thought = delta.get(field)
            if thought:
                block = self._prose_block("thinking")
                block.signature = block.signature or field
                self.append(block, thought)
                break  # a second field repeats the first
        for fields in delta.get("reasoning_details") or ():
            self._take_detail(fields)
        content = delta.get("content") or delta.get("refusal")
        if isinstance(content, list):
            self._take_content_list(content, "text")
        elif content and self._tags.is_done:
            self.append(self._prose_block("text"), content)
        elif content:
            self._take_split(self._tags.split(string(content)))
        for fragment in delta.get("tool_calls") or ():
            self._take_call_fragment(fragment)

    def _prose_block(self, kind: BlockKind) -> PartialBlock:
        if kind not in self._prose:
            self._prose[kind] = self.open_block(kind)
        return self._prose[kind]

    def _take_content_list(self, items: list[Json], kind: BlockKind) -> None:
        for item in items:
            if item.get("type") == "thinking":
                self._take_content_list(item["thinking"], "thinking")
            elif item.get("text"):
                self.append(self._prose_block(kind), item["text"])

    def _take_detail(self, fields: Json) -> None:
        self._prose_block("thinking")  # so that it comes before the text
        text_field = _DETAIL_TEXT_FIELDS.get(fields.get("type", ""))
        if text_field is None:  # encrypted, and whole
            self._details.append(_ReasoningDetail(fields, []))
            self.count_chars(len(str(fields)))
            return
        text = string(fields.pop(text_field, None))
        if self._details and self._details[-1].is_continued_by(fields):
            last = self._details[-1]
            last.fields.update({name: value for name, value in fields.items() if value})
            last.parts.append(text)
            self.count_chars(len(text) + 1)
        else:
            self._details.append(_ReasoningDetail(fields, [text]))
            self.count_chars(len(text) + len(str(fields)))

    def _take_call_fragment(self, fragment: Json) -> None:
        function = fragment.get("function") or {}
        name = string(function.get("name"))
        call_id = string(fragment.get("id"))
        index = fragment.get("index")
        # Servers omit, reuse and change both the index and the id.
        block = self._find_unindexed_call(call_id, name) if index is None else self._find_call(index, call_id, name)
        if block is None:
            block = self.open_block("tool_call", call_id, name)
            self._calls.append(block)
        if call_id:
            block.id = block.id or call_id
            self._by_id[block.id] = block
        self._by_index[index] = block
        block.name = block.name or name
        self.append(block, arguments_text(function.get("arguments")))
        if fragment.get("extra_content"):
            signature = fragment["extra_content"].get("google", {}).get("thought_signature")
            self.set_signature(block, signature or block.signature)

    def _find_call(self, index: object, call_id: str, name: str) -> PartialBlock | None:
        """The call that a fragment continues, or None if it begins one."""
        block = self._by_index.get(index)
        if block is None or not call_id or call_id == block.id:
            return block
        if call_id in self._by_id:
            return self._by_id[call_id]
        if name and (name != block.name or not block.parts or _looks_whole(block)):
            return None
        return block

    def _find_unindexed_call(self, call_id: str, name: str) -> PartialBlock | None:
        """The same, for a fragment that has no index."""
        if call_id in self._by_id:
            return self._by_id[call_id]
        if name or not self._calls:
            return None
        if len(self._calls) > 1 and not _looks_whole(self._calls[-2]):
            raise ProviderError("the server sent a piece of a tool call without saying of which", "transient")
        return self._calls[-1]

    def _take_usage(self, usage: object) -> None:
        cache_read = token_count(usage, "prompt_tokens_details", "cached_tokens")
        cache_read = cache_read or token_count(usage, "prompt_cache_hit_tokens")
        cache_write = token_count(usage, "prompt_tokens_details", "cache_write_tokens")
        uncached = max(token_count(usage, "prompt_tokens") - cache_read - cache_write, 0)
        self.usage = Usage(uncached, token_count(usage, "completion_tokens"), cache_read, cache_write, _billed(usage))


def _billed(usage: object) -> Cost | None:
    """What the server says that the request cost, if the figure is believable."""
    if not isinstance(usage, dict):
        return None
    dollars = usage.get("cost")
    if isinstance(dollars, int | float) and 0 <= dollars < 1e6:
        return Cost(total=float(dollars))
    return None


def _without_repetition(parts: list[str]) -> list[str]:
    """Some servers send a call's arguments in pieces and then again whole, or begin with an empty object."""
    if len(parts) > 1 and parts[0] == "{}":
        parts = parts[1:]
    if len(parts) < 2 or not parts[-1].startswith("{"):
        return parts
    earlier = "".join(parts[:-1])
    with suppress(ValueError, RecursionError):
        whole = json.loads(parts[-1])
        if parts[-1].startswith(earlier) or json.loads(earlier) == whole:
            return parts[-1:]
    return parts


def _looks_whole(call: PartialBlock) -> bool:
    return bool(call.parts) and call.parts[-1].rstrip().endswith("}")
