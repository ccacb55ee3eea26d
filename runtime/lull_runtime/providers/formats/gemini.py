"""The format of Gemini's streamGenerateContent."""

from collections.abc import Sequence
from urllib.parse import quote

from lull_runtime.messages import AssistantMessage, Image, Json, Text, Thinking, ToolCall, ToolResultMessage, Usage
from lull_runtime.models import BlockKind, ProviderError, ToolSpec
from lull_runtime.providers import server_errors, tool_schemas
from lull_runtime.providers.families import THINKING_BUDGETS
from lull_runtime.providers.request_encoder import (
    OWN_ID_PREFIX,
    Blocks,
    Piece,
    RequestEncoder,
    Role,
    group_into_turns,
    sendable_name,
    text_of,
)
from lull_runtime.providers.stream_parser import PartialBlock, StreamParser, arguments_text, token_count

_USER = b'{"role":"user","parts":['
_OPENINGS: dict[Role, bytes] = {"user": _USER, "tool": _USER, "assistant": b'{"role":"model","parts":['}
_NO_SIGNATURE = "skip_thought_signature_validator"


class GeminiEncoder(RequestEncoder):
    """Writes requests for Gemini."""

    history_field = "contents"
    needs_user_last = True

    def path(self) -> str:
        """The address, which names the model."""
        model_id = quote(self.model.id.removeprefix("models/"), safe="")
        return f"/models/{model_id}:streamGenerateContent?alt=sse"

    def envelope(self) -> Json:
        """The settings, the tools and the system prompt."""
        config: Json = {}
        if self.max_output:
            config["maxOutputTokens"] = self.max_output
        if self.model.thinking:
            config["thinkingConfig"] = self._thinking_config()
        payload: Json = {"generationConfig": config}
        if self.request.tools:
            payload["tools"] = [{"functionDeclarations": [_declaration(tool) for tool in self.request.tools]}]
        if self.system:
            payload["systemInstruction"] = {"parts": [{"text": self.system}]}
        return payload

    def _thinking_config(self) -> Json:
        config: Json = {"includeThoughts": self.level != "off"}
        if self.family.thinks_by_budget or self.level == "off":
            config["thinkingBudget"] = THINKING_BUDGETS[self.level]
        else:
            config["thinkingLevel"] = self.level.upper()
        return config

    def user(self, blocks: Blocks) -> list[Json]:
        """One part for each text and image."""
        parts: list[Json] = []
        for block in blocks:
            if isinstance(block, Image):
                parts.append({"inlineData": {"mimeType": block.mime_type, "data": block.data}})
            else:
                parts.append({"text": block.text})
        return parts

    def assistant(self, message: AssistantMessage, ids: Sequence[str], same_model: bool) -> list[Json]:
        """The reply's parts, or none if it holds nothing but thinking."""
        if not ids and not message.text.strip():
            return []
        parts: list[Json] = []
        calls = 0
        for block in message.content:
            signature = block.signature if same_model else None
            part: Json
            if isinstance(block, ToolCall):
                call = {"name": sendable_name(block.name), "args": block.arguments, **_id_field(ids[calls])}
                part = {"functionCall": call}
                # Newer models refuse a reply whose first call has no signature.
                if calls == 0 and not signature and not self.family.thinks_by_budget:
                    signature = _NO_SIGNATURE
                calls += 1
            elif isinstance(block, Text) and (signature or block.text.strip()):
                part = {"text": block.text}
            elif isinstance(block, Thinking) and signature:
                part = {"text": block.text, "thought": True}
            else:
                continue
            if signature:
                part["thoughtSignature"] = signature
            parts.append(part)
        return parts

    def result(self, message: ToolResultMessage, blocks: Blocks, call_id: str) -> Json:
        """A `functionResponse` part."""
        field = "error" if message.is_error else "output"
        response = {"name": sendable_name(message.name), "response": {field: text_of(blocks)}, **_id_field(call_id)}
        return {"functionResponse": response}

    def sendable_id(self, call_id: str, same_model: bool) -> str | None:
        """The model's own ids go back as they came."""
        if same_model and call_id:
            return call_id
        return super().sendable_id(call_id, same_model)

    def join(self, pieces: list[Piece]) -> list[bytes]:
        """Merge neighbours of one role, so that a step's results are one turn."""
        return group_into_turns(pieces, _OPENINGS)


def _declaration(tool: ToolSpec) -> Json:
    schema = tool_schemas.adapted(tool, tool_schemas.for_gemini)
    return {"name": tool.name, "description": tool.description, "parametersJsonSchema": schema}


def _id_field(call_id: str) -> Json:
    """A call that came without an id goes back without one."""
    if call_id.startswith(OWN_ID_PREFIX):
        return {}
    return {"id": call_id}


class GeminiParser(StreamParser):
    """Reads Gemini's events."""

    def __init__(self) -> None:
        super().__init__()
        self._prose: PartialBlock | None = None  # the text or thought that the next part may continue

    def handle(self, event: Json) -> None:
        """Take in one event, which may hold parts, usage and the reason to stop."""
        if event.get("error"):
            raise server_errors.classify(event)
        feedback = event.get("promptFeedback")
        if feedback and feedback.get("blockReason"):
            raise ProviderError(f"the prompt was blocked ({feedback['blockReason']}); reword it or change the model")
        usage = event.get("usageMetadata")
        if usage:
            self._take_usage(usage)
        candidates = event.get("candidates")
        if not candidates:
            return
        candidate = candidates[0]
        content = candidate.get("content") or {}
        for part in content.get("parts") or ():
            self._take_part(part)
        reason = candidate.get("finishReason")
        if reason:
            self._take_stop_reason(reason, candidate.get("finishMessage"))

    def _take_usage(self, usage: object) -> None:
        prompt = token_count(usage, "promptTokenCount")
        if prompt:
            cached = token_count(usage, "cachedContentTokenCount")
            output = token_count(usage, "candidatesTokenCount") + token_count(usage, "thoughtsTokenCount")
            self.usage = Usage(input=max(prompt - cached, 0), output=output, cache_read=cached)

    def _take_part(self, part: Json) -> None:
        signature = part.get("thoughtSignature")
        call = part.get("functionCall")
        if call:
            block = self.open_block("tool_call", call.get("id"), call.get("name"))
            self.append(block, arguments_text(call.get("args")))
            self.set_signature(block, signature)
            self._prose = None
            return
        kind: BlockKind = "thinking" if part.get("thought") else "text"
        text = part.get("text")
        if text:
            if self._prose is None or self._prose.kind != kind:
                self._prose = self.open_block(kind)
            self.append(self._prose, text)
        if not signature:
            return
        if text and self._prose and not self._prose.signature:
            self.set_signature(self._prose, signature)
        else:
            self.set_signature(self.open_block(kind), signature)

    def _take_stop_reason(self, reason: str, explanation: object) -> None:
        if reason in ("MAX_TOKENS", "CONTINUATION"):
            self.stop_reason = "length"
        elif reason not in ("STOP", "FUNCTION_CALL"):
            message = f"the model stopped with {reason}"
            if explanation:
                message += f": {explanation}"
            raise ProviderError(message, "transient" if reason.startswith("MALFORMED_") else "invalid")
        self.complete = True
