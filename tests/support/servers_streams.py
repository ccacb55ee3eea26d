"""The events in which each format streams a scripted turn."""

import hashlib
import json

HALFWAY = b": halfway\n\n"  # a comment, after half of the text


def signature(api, model, subject=""):
    return "sig" + hashlib.sha256(ascii((api, model, subject)).encode()).hexdigest()[:21]


def events(api, turn, model="fake", number=1):
    calls = [(name, given if isinstance(given, str) else json.dumps(given)) for name, given in turn.calls]
    for event in _FORMATS[api](turn, calls, model, number):
        yield event if isinstance(event, bytes) else frame(event)


def frame(event):
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event, ensure_ascii=False)}\n\n".encode(errors="backslashreplace")


def overloaded(api):
    return frame(
        {
            "anthropic": {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}},
            "openai-responses": {"type": "error", "code": "server_error", "message": "Overloaded"},
        }.get(api, {"error": {"code": 503, "message": "Overloaded"}})
    )


def _pieces(turn, text):
    return [text[start : start + turn.piece] for start in range(0, len(text), turn.piece)]


def _text(turn, wrap):
    deltas = [wrap(piece) for piece in _pieces(turn, turn.text)]
    half = (len(deltas) + 1) // 2
    return [*deltas[:half], HALFWAY, *deltas[half:]]


def _chat(turn, calls, model, number):
    def chunk(reason=None, **delta):
        return {"choices": [{"index": 0, "delta": delta, "finish_reason": reason}]}

    yield chunk(role="assistant", content=None)
    yield from (chunk(reasoning_content=piece) for piece in _pieces(turn, turn.thinking))
    yield from _text(turn, lambda piece: chunk(content=piece))
    for index, (name, arguments) in enumerate(calls):
        yield chunk(tool_calls=[{"index": index, "id": f"functions.{name}:{index}", "function": {"name": name}}])
        for piece in _pieces(turn, arguments):
            yield chunk(tool_calls=[{"index": index, "function": {"arguments": piece}}])
    yield chunk("length" if turn.truncated else "tool_calls" if calls else "stop")
    prompt, output, cached = turn.usage
    usage = {"prompt_tokens": prompt, "completion_tokens": output, "prompt_tokens_details": {"cached_tokens": cached}}
    yield {"choices": [], "usage": usage}
    yield b"data: [DONE]\n\n"


def _anthropic(turn, calls, model, number):
    prompt, output, cached = turn.usage
    usage = {"input_tokens": prompt - cached, "cache_read_input_tokens": cached, "output_tokens": 1}
    yield {"type": "message_start", "message": {"role": "assistant", "content": [], "usage": usage}}
    yield {"type": "ping"}
    blocks = []
    if turn.thinking:
        deltas = [{"type": "thinking_delta", "thinking": piece} for piece in _pieces(turn, turn.thinking)]
        deltas.append({"type": "signature_delta", "signature": signature("anthropic", model, turn.thinking)})
        blocks.append(({"type": "thinking", "thinking": "", "signature": ""}, deltas))
    blocks.append(({"type": "text", "text": ""}, _text(turn, lambda piece: {"type": "text_delta", "text": piece})))
    for index, (name, arguments) in enumerate(calls):
        deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in _pieces(turn, arguments)]
        blocks.append(({"type": "tool_use", "id": f"toolu_{number}_{index:040}", "name": name, "input": {}}, deltas))
    for index, (start, deltas) in enumerate(blocks):
        yield {"type": "content_block_start", "index": index, "content_block": start}
        for delta in deltas:
            yield delta if delta is HALFWAY else {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    reason = "max_tokens" if turn.truncated else "tool_use" if calls else "end_turn"
    yield {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": {"output_tokens": output}}
    yield {"type": "message_stop"}


def _responses(turn, calls, model, number):
    items, tag = [], f"{number}{'r' if turn.thinking else ''}"  # "r": these ids need their reasoning item
    if turn.thinking:
        rest = {"summary": [{"type": "summary_text", "text": turn.thinking}]}
        rest["encrypted_content"] = signature("openai-responses", model, f"rs_{tag}")
        start = {"type": "reasoning", "id": f"rs_{tag}"}
        items.append((start, "reasoning_summary_text", _pieces(turn, turn.thinking), rest))
    if turn.text:
        rest = {"content": [{"type": "output_text", "text": turn.text}], "phase": "commentary"}
        items.append(({"type": "message", "id": f"msg_{tag}"}, "output_text", _text(turn, str), rest))
    else:
        yield HALFWAY
    for index, (name, arguments) in enumerate(calls):
        start = {"type": "function_call", "id": f"fc_{tag}_{index}", "call_id": f"call_{number}_{index}", "name": name}
        items.append((start, "function_call_arguments", _pieces(turn, arguments), {"arguments": arguments}))
    for index, (start, kind, pieces, rest) in enumerate(items):
        yield {"type": "response.output_item.added", "output_index": index, "item": start}
        for piece in pieces:
            place = {"output_index": index, "item_id": start["id"]}
            yield piece if piece is HALFWAY else {"type": f"response.{kind}.delta", **place, "delta": piece}
        yield {"type": "response.output_item.done", "output_index": index, "item": start | rest}
    prompt, output, cached = turn.usage
    usage = {"input_tokens": prompt, "output_tokens": output, "input_tokens_details": {"cached_tokens": cached}}
    response = {"usage": usage, "incomplete_details": {"reason": "max_output_tokens"} if turn.truncated else None}
    yield {"type": "response.incomplete" if turn.truncated else "response.completed", "response": response}


def _gemini(turn, calls, model, number):
    def chunk(part, **candidate):
        return {"candidates": [{"content": {"role": "model", "parts": [part]}, **candidate}]}

    yield from (chunk({"text": piece, "thought": True}) for piece in _pieces(turn, turn.thinking))
    yield from _text(turn, lambda piece: chunk({"text": piece}))
    signed = {"thoughtSignature": signature("gemini", model)}
    for index, (name, arguments) in enumerate(turn.calls):
        yield chunk({"functionCall": {"name": name, "args": arguments}, **({} if index else signed)})
    prompt, output, cached = turn.usage
    usage = {"promptTokenCount": prompt, "candidatesTokenCount": output, "cachedContentTokenCount": cached}
    last = chunk({"text": "", **({} if calls else signed)}, finishReason="MAX_TOKENS" if turn.truncated else "STOP")
    yield last | {"usageMetadata": usage}


_FORMATS = {"openai-chat": _chat, "openai-responses": _responses, "anthropic": _anthropic, "gemini": _gemini}
