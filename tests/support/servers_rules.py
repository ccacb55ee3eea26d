"""The requests that the real servers answer with 400."""

import json
import re

from support.servers_streams import signature


class _Refusal(Exception):
    pass


def problem(request, dialect):
    try:
        payload = json.loads(request.raw.decode())
        json.dumps(payload, ensure_ascii=False, allow_nan=False).encode()
        _need(history(payload), "the history is empty")
        _RULES[request.api](payload, request, dialect)
    except _Refusal as refusal:
        return str(refusal)
    except (ValueError, LookupError, TypeError) as error:
        return f"malformed request: {error!r}"
    return None


def model_of(request):
    in_path = re.search("/models/(.+):", request.path)
    return in_path[1] if in_path else request.json["model"]


def history(payload):
    return payload.get("messages") or payload.get("input") or payload.get("contents") or []


def results(api, payload):
    items = history(payload)
    if api == "openai-chat":
        return [item["content"] for item in items if item["role"] == "tool"]
    if api == "openai-responses":
        found = [item["output"] for item in items if item.get("type") == "function_call_output"]
    elif api == "anthropic":
        found = [block["content"] for item in items for block in _of(item["content"], "tool_result")]
    else:
        found = [next(iter(part["response"].values())) for item in items for part in _parts(item, "functionResponse")]
    return [text if isinstance(text, str) else "".join(part.get("text", "") for part in text) for text in found]


def _need(condition, complaint):
    if not condition:
        raise _Refusal(complaint)


def _of(blocks, kind):
    return [block for block in blocks if block["type"] == kind]


def _parts(turn, kind):
    return [part[kind] for part in turn["parts"] if kind in part]


def _chat(payload, request, dialect):
    waiting, before = [], None
    _need(dialect != "mistral" or "stream_options" not in payload, "stream_options is not permitted")
    for message in payload["messages"]:
        role, calls = message["role"], message.get("tool_calls", [])
        if role == "tool":
            _need(message["tool_call_id"] in waiting, "a tool message answers no call")
            _need(isinstance(message["content"], str), "a tool message holds only text")
            waiting.remove(message["tool_call_id"])
        else:
            _need(not waiting, "a tool call has no result")
            _need(message["content"] or calls, "a message is empty")
            _need((dialect, before, role) != ("mistral", "tool", "user"), "a user message follows a tool message")
            _need(dialect != "groq" or "reasoning_content" not in message, "reasoning_content is unsupported")
            _need(dialect != "deepseek" or not calls or "reasoning_content" in message, "reasoning_content is missing")
            waiting = [call["id"] for call in calls]
        for call in calls:
            _need(re.fullmatch("[A-Za-z0-9]{9}" if dialect == "mistral" else ".{1,40}", call["id"]), "bad call id")
            json.loads(call["function"]["arguments"])
        before = role
    _need(not waiting, "a tool call has no result")


def _anthropic(payload, request, dialect):
    if request.path.endswith(":streamRawPredict"):  # Vertex
        _need("anthropic_version" in payload and "model" not in payload, "Vertex takes a version and no model")
        payload = payload | {"model": model_of(request)}
    else:
        _need("anthropic-version" in request.headers, "anthropic-version is required")
    thinking, most = payload.get("thinking", {}), payload["max_tokens"]
    _need("budget_tokens" not in thinking or 1024 <= thinking["budget_tokens"] < most, "bad thinking budget")
    _need(not re.search("opus-5-[56]", payload["model"]) or thinking.get("type") in (None, "adaptive"), "bad thinking")
    _need("block_binding" not in thinking or "binding" in request.headers.get("anthropic-beta", ""), "needs the beta")
    for tool in payload.get("tools", ()):
        _need(not {"anyOf", "oneOf", "allOf"} & set(tool["input_schema"]), "a combinator at the root of a schema")
    _need(payload["messages"][-1]["role"] == "user", "the last message is the assistant's")
    waiting, seen = [], set()
    for message in payload["messages"]:
        blocks = message["content"]
        _need(blocks and all(block["text"].strip() for block in _of(blocks, "text")), "blank content")
        answers = _of(blocks, "tool_result")
        _need(sorted(block["tool_use_id"] for block in answers) == sorted(waiting), "calls and results do not pair")
        _need(blocks[: len(answers)] == answers, "results must come first")
        for block in answers:
            _need(not (block.get("is_error") and _of(block["content"], "image")), "an image in an error result")
            _need(all(part["text"].strip() for part in _of(block["content"], "text")), "blank content")
        for block in _of(blocks, "thinking"):
            _need(block["signature"] == signature("anthropic", payload["model"], block["thinking"]), "bad signature")
        waiting = [block["id"] for block in _of(blocks, "tool_use")]
        for call_id in waiting:
            _need(re.fullmatch("[A-Za-z0-9_-]{1,64}", call_id) and call_id not in seen, "bad or repeated call id")
            seen.add(call_id)


def _responses(payload, request, dialect):
    _need(payload.get("max_output_tokens", 16) >= 16, "max_output_tokens is below 16")
    waiting, reasoned, items = [], set(), payload["input"]
    for item, following in zip(items, [*items[1:], {}], strict=True):
        kind = item.get("type", "message")
        if kind == "reasoning":
            expected = signature("openai-responses", payload["model"], item["id"])
            _need(item.get("encrypted_content") == expected, "invalid_encrypted_content")
            _need(following.get("id"), "a reasoning item lacks its following item")
            reasoned.add(item["id"].split("_")[1])
        elif "id" in item and (tag := item["id"].split("_")[1]).endswith("r"):
            _need(tag in reasoned, "an item lacks its reasoning item")
        if kind == "function_call":
            _need(len(item["call_id"]) <= 64, "bad call id")
            waiting.append(item["call_id"])
        elif kind == "function_call_output":
            _need(item["call_id"] in waiting, "an output answers no call")
            waiting.remove(item["call_id"])
    _need(not waiting, "a call has no output")


def _gemini(payload, request, dialect):
    waiting, valid = [], (signature("gemini", model_of(request)), "skip_thought_signature_validator")
    for turn in payload["contents"]:
        _need(turn["role"] in ("user", "model") and turn["parts"], "bad turn")
        answers = [(part["name"], part.get("id")) for part in _parts(turn, "functionResponse")]
        _need(answers == waiting, "calls and responses do not pair")
        _need(all(found in valid for found in _parts(turn, "thoughtSignature")), "corrupted thought signature")
        calls = [part for part in turn["parts"] if "functionCall" in part]
        _need(not calls or "thoughtSignature" in calls[0] or "gemini-2" in request.path, "missing thought signature")
        waiting = [(part["name"], part.get("id")) for part in _parts(turn, "functionCall")]
    _need(not waiting, "a call has no response")


_RULES = {"openai-chat": _chat, "openai-responses": _responses, "anthropic": _anthropic, "gemini": _gemini}
