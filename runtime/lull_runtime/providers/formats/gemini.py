"""Gemini's streamGenerateContent."""

from collections.abc import Sequence
from urllib.parse import quote

from lull_runtime.messages import AssistantMessage, Image, Json, Text, ToolCall, ToolResultMessage, Usage
from lull_runtime.models import ProviderError
from lull_runtime.providers import failures
from lull_runtime.providers.presets import BUDGETS
from lull_runtime.providers.request_encoder import OWN_ID_PREFIX, Blocks, Encoder, Piece, text_of, tool_name, turns
from lull_runtime.providers.stream_parser import Block, Kind, Reply, as_text, count

_USER = b'{"role":"user","parts":['
_OPENINGS = {"user": _USER, "tool": _USER, "assistant": b'{"role":"model","parts":['}
_UNSIGNED = "skip_thought_signature_validator"


class GeminiEncoder(Encoder):
    history_field = "contents"
    needs_user_last = True

    def path(self) -> str:
        return f"/models/{quote(self.model.id.removeprefix('models/'), safe='')}:streamGenerateContent?alt=sse"

    def envelope(self) -> Json:
        config: Json = {"maxOutputTokens": self.max_output} if self.max_output else {}
        if self.model.thinking:
            budget = self.family.budget or self.level == "off"
            amount = {"thinkingBudget": BUDGETS[self.level]} if budget else {"thinkingLevel": self.level.upper()}
            config["thinkingConfig"] = {"includeThoughts": self.level != "off", **amount}
        payload: Json = {"generationConfig": config}
        if self.request.tools:
            declarations = [
                {"name": tool.name, "description": tool.description, "parametersJsonSchema": tool.schema}
                for tool in self.request.tools
            ]
            payload["tools"] = [{"functionDeclarations": declarations}]
        if self.system:
            payload["systemInstruction"] = {"parts": [{"text": self.system}]}
        return payload

    def user(self, blocks: Blocks) -> list[Json]:
        return [
            {"inlineData": {"mimeType": block.mime_type, "data": block.data}}
            if isinstance(block, Image)
            else {"text": block.text}
            for block in blocks
        ]

    def assistant(self, message: AssistantMessage, ids: Sequence[str], own: bool) -> list[Json]:
        parts: list[Json] = []
        calls = 0
        for block in message.content:
            signature = block.signature if own else None
            if isinstance(block, ToolCall):
                call = {"name": tool_name(block.name), "args": block.arguments, **_id(ids[calls])}
                part: Json = {"functionCall": call}
                if not calls and not self.family.budget:
                    signature = signature or _UNSIGNED
                calls += 1
            elif signature or (isinstance(block, Text) and block.text.strip()):
                part = {"text": block.text} if isinstance(block, Text) else {"text": block.text, "thought": True}
            else:
                continue
            parts.append(part | {"thoughtSignature": signature} if signature else part)
        return parts if ids or message.text.strip() else []

    def result(self, message: ToolResultMessage, blocks: Blocks, call_id: str) -> Json:
        response = {"error" if message.is_error else "output": text_of(blocks)}
        return {"functionResponse": {"name": tool_name(message.name), "response": response, **_id(call_id)}}

    def keep_id(self, call_id: str, own: bool) -> str | None:
        return call_id if own and call_id else super().keep_id(call_id, own)

    def join(self, pieces: list[Piece]) -> list[bytes]:
        return turns(pieces, _OPENINGS)


def _id(call_id: str) -> Json:
    return {} if call_id.startswith(OWN_ID_PREFIX) else {"id": call_id}


class GeminiReply(Reply):
    def __init__(self) -> None:
        super().__init__()
        self._prose: Block | None = None

    def handle(self, event: Json) -> None:
        if event.get("error"):
            raise failures.classify(event)
        if blocked := (event.get("promptFeedback") or {}).get("blockReason"):
            raise ProviderError(f"the prompt was blocked ({blocked}); reword it or change the model")
        if (usage := event.get("usageMetadata")) and (prompt := count(usage, "promptTokenCount")):
            read = count(usage, "cachedContentTokenCount")
            output = count(usage, "candidatesTokenCount") + count(usage, "thoughtsTokenCount")
            self.usage = Usage(max(prompt - read, 0), output, read)
        for candidate in (event.get("candidates") or ())[:1]:
            for part in (candidate.get("content") or {}).get("parts") or ():
                self._part(part)
            if reason := candidate.get("finishReason"):
                self._stop(reason, candidate.get("finishMessage"))

    def _part(self, part: Json) -> None:
        text, signature = part.get("text"), part.get("thoughtSignature")
        if call := part.get("functionCall"):
            block, self._prose = self.open("tool_call", call.get("id"), call.get("name")), None
            self.append(block, as_text(call.get("args")))
            self.sign(block, signature)
            return
        kind: Kind = "thinking" if part.get("thought") else "text"
        if text:
            if self._prose is None or self._prose.kind != kind:
                self._prose = self.open(kind)
            self.append(self._prose, text)
        if signature:
            self.sign(self._prose if text and self._prose and not self._prose.signature else self.open(kind), signature)

    def _stop(self, reason: str, words: object) -> None:
        if reason in ("MAX_TOKENS", "CONTINUATION"):
            self.stop = "length"
        elif reason not in ("STOP", "FUNCTION_CALL"):
            message = f"the model stopped with {reason}" + (f": {words}" if words else "")
            raise ProviderError(message, "transient" if reason.startswith("MALFORMED_") else "invalid")
        self.complete = True
