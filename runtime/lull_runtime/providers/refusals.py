"""Reads a server's refusal, and proposes changes to the request that may get it through.

Each remedy is a guess. It is announced and remembered only if the changed request is accepted.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import replace

from lull_runtime.immutable import immutable
from lull_runtime.messages import AssistantMessage, Image, Json, Thinking, now_ms
from lull_runtime.models import ProviderError
from lull_runtime.providers.adaptations import ANY_VALUE, Adaptations, Quirk, is_png_or_jpeg, named_fields
from lull_runtime.providers.request_encoder import RequestEncoder

_REFUSES = (
    r"unsupported|not support|n't support|only support|unknown|unrecogni[sz]ed|unexpected|not (permitted|allowed)"
    r"|extra (input|field)|additional propert|invalid|deprecated|must|verified|only one|cannot|can't"
)
_OUTPUT_LIMIT = r"max_?(completion_?|output_?|new_?)?tokens"
_LEAST_OUTPUT = 256  # tokens; a lower limit would only trade the refusal for a cut reply

# Without these there is no request.
_ESSENTIAL_FIELDS = {
    *("model", "stream", "system", "instructions", "systemInstruction", "generationConfig", "anthropic_version"),
    *("tools", "functionDeclarations", "function", "type", "name", "description", "text", "parts", "budget_tokens"),
}
_THINKING_FIELDS = ("reasoning_effort", "reasoning", "thinking", "thinkingConfig", "chat_template_kwargs")
# What servers call a field when they do not use its name.
_FIELD_WORDINGS = {"summary": r"reasoning summar", "block_binding": r"anthropic-beta", "include": r"encrypted content"}


@immutable
class Remedy:
    """A change to try."""

    adaptations: Adaptations  # all of them, with the change made
    notice: str  # completes a sentence that begins with the model's name
    topic: str | None = None  # shared with other notices that say the same


@immutable
class _ChatRule:
    """A refusal that a quirk of the Chat Completions encoder answers."""

    wording: str
    quirk: Quirk
    notice: str


_CHAT_RULES = (
    _ChatRule(
        r"must alternate|alternat\w+ (between|user)|role 'user' after role 'tool'|(successive|consecutive) user",
        "alternating_turns",
        "needs turns to alternate, so neighbouring messages are sent as one",
    ),
    _ChatRule(
        r"system (role|messages?|prompts?).{0,20}not (supported|allowed)|developer instruction is not enabled",
        "no_system_role",
        "takes no system prompt, so that is sent with the first message",
    ),
    _ChatRule(
        r"call id.{0,80}length (of )?9",
        "short_call_ids",
        "takes only call ids of nine characters, so they are shortened",
    ),
    _ChatRule(
        r"reasoning_content.{0,60}(missing|required|must be passed)|missing.{0,20}reasoning_content",
        "reasoning_on_every_reply",
        "needs reasoning_content on every reply, so it is always sent",
    ),
    _ChatRule(
        r"extra_content",
        "no_call_signatures",
        "refuses extra_content, so it is no longer sent",
    ),
    _ChatRule(
        r"max_tokens.{0,120}max_completion_tokens|max_completion_tokens.{0,60}(not (permitted|supported)|unsupported)"
        r"|(unknown|unsupported|unrecognized).{0,40}max_completion_tokens",
        "other_limit_field",
        "has another name for the output limit, which is now used",
    ),
)


def remedies(error: ProviderError, sent: RequestEncoder) -> Iterator[Remedy]:
    """Yield the changes that could answer this error, the most likely first."""
    words = error._servers_words
    yield from _for_output_limit(words, error.context_window, sent)
    # Local servers report what their chat template refuses as an error of their own.
    is_template_error = error.kind == "transient" and error.status in (500, None) and _says(words, _REFUSES)
    if error.kind != "invalid" and not is_template_error:
        return
    if sent.server.api == "openai-chat":
        for rule in _CHAT_RULES:
            if _says(words, rule.wording):
                yield Remedy(sent.adaptations.with_quirk(rule.quirk), rule.notice)
    images: list[Image] = []
    if sent.model.images:
        images = [image for message in sent.request.messages for image in message.images]
    if images:
        yield from _for_images(words, sent.adaptations, images)
    yield from _for_earlier_thinking(words, sent)
    yield from _for_fields(words, sent)
    if images and error.status in (400, 415, 422):  # in unknown words; but one image must not end a session
        yield _without_these(images, sent.adaptations)


def _says(words: str, wording: str) -> bool:
    return re.search(wording, words, re.IGNORECASE | re.DOTALL) is not None


def _numbers(words: str) -> list[int]:
    """The whole numbers in a message, without the indexes of a path such as `messages.3`."""
    words = re.sub(r"(?<=\d),(?=\d{3})", "", words)
    return [int(number) for number in re.findall(r"(?<![\w.\[-])\d{1,9}(?![\w-]|\.\d)", words)]


def _for_output_limit(words: str, window: int | None, sent: RequestEncoder) -> Iterator[Remedy]:
    asked = sent.output_limit()
    if not asked:
        return
    affordable = _affordable_output(words, asked)
    if affordable is not None:
        # Half of it, so that the next steps, whose prompts are longer, get through too.
        if affordable // 2 in range(_LEAST_OUTPUT, asked):
            notice = "counts the output limit against your allowance, so a lower one is sent"
            yield Remedy(replace(sent.adaptations, affordable_output=affordable // 2), notice)
    elif window and asked > window // 4 and _says(words, rf"{_OUTPUT_LIMIT}|in the (output|completion)"):
        notice = "counts the output limit against its window, so a lower one is sent"
        yield Remedy(replace(sent.adaptations, affordable_output=window // 4), notice)
    elif _says(words, _OUTPUT_LIMIT) and not _says(words, r"context|input"):
        lower = [number for number in _numbers(words) if number in range(_LEAST_OUTPUT, asked)]
        if lower:
            most = max(lower) - 1 if _says(words, r"\(exclusive\)") else max(lower)
            yield Remedy(replace(sent.adaptations, most_output=most), f"writes at most {most:,} tokens in a reply")


def _affordable_output(words: str, asked: int) -> int | None:
    """The output tokens that an allowance for the minute, or the account's credit, leaves room for."""
    allowance = re.search(r"Limit:? (\d{1,9}), Requested:? (\d{1,9})", words)
    if allowance:
        excess = int(allowance[2]) - int(allowance[1])
        return asked - excess if excess > 0 else None
    credit = re.search(r"can only afford (\d{1,9})", words)
    return int(credit[1]) if credit else None


def _for_images(words: str, adaptations: Adaptations, images: list[Image]) -> Iterator[Remedy]:
    if not _says(words, r"image|vision|multi-?modal|webp|media.?type|mime|content.{0,20}must be a string"):
        return
    if _says(words, r"webp|gif|format|media.?type|mime|decode|load") and not all(map(is_png_or_jpeg, images)):
        yield Remedy(adaptations.with_quirk("png_or_jpeg_only"), "refuses WebP or GIF, so images are sent as PNG")
    if _says(words, r"too many|at most|up to|more than|max(imum)? (number )?(of|allowed)|number of image|only (one|1)"):
        named = [number for number in _numbers(words) if number in range(1, len(images))]
        for most in (max(named, default=len(images) // 2), 1):
            if most in range(1, len(images)):
                notice = f"refuses this many images, so only the last {most} are sent"
                yield Remedy(replace(adaptations, most_images=most), notice)
    if _says(words, r"process|corrupt|decode|load|valid image|invalid image|exceed|large|small|dimension|size|policy"):
        yield _without_these(images[-1:], adaptations)
        yield _without_these(images, adaptations)
    else:
        yield Remedy(adaptations.with_quirk("no_images"), "refuses images, so they are left out", "images")


def _without_these(images: list[Image], adaptations: Adaptations) -> Remedy:
    refused = adaptations.refused_images | {hash(image.data) for image in images}
    notice = "refused an image, so it is left out" if len(images) == 1 else "refused these images, so they are left out"
    return Remedy(replace(adaptations, refused_images=refused), notice)


def _for_earlier_thinking(words: str, sent: RequestEncoder) -> Iterator[Remedy]:
    replies = [message for message in sent.request.messages if isinstance(message, AssistantMessage)]
    blocks = [block for reply in replies for block in reply.content]
    if _says(words, r"signature|encrypted.content|different conversation|thinking.{0,30}block|item.{0,20}'rs_"):
        if any(block.signature for block in blocks):
            notice = "no longer accepts its earlier thinking, so that is left out"
            yield Remedy(replace(sent.adaptations, thinking_void_until=now_ms()), notice)
    elif _says(words, r"reasoning_(content|details|text)|\breasoning\b(?!\.)"):
        # A bare "reasoning" is also a field of the request, which is the likelier meaning outside of a message.
        is_about_request = "reasoning" in sent.payload() and not _says(words, r"reasoning_|message")
        if not is_about_request and any(isinstance(block, Thinking) for block in blocks):
            named = re.search(r"reasoning_(content|details|text)", words)
            notice = f"refuses {named[0] if named else 'reasoning'} in the history, so earlier thinking is left out"
            yield Remedy(sent.adaptations.with_quirk("no_earlier_reasoning"), notice)


def _for_fields(words: str, sent: RequestEncoder) -> Iterator[Remedy]:
    payload = sent.payload()
    found: list[Remedy] = []
    for parent, name, value in named_fields(payload):
        if name in _ESSENTIAL_FIELDS or name in sent.required_fields:
            continue
        is_named_by_path = bool(parent) and f"{parent}.{name}" in words
        is_described = name in _FIELD_WORDINGS and _says(words, _FIELD_WORDINGS[name])
        if is_named_by_path or is_described:
            found.insert(0, _without_field(words, sent.adaptations, parent, name, value))
        elif _names_field(words, name):
            found.append(_without_field(words, sent.adaptations, parent, name, value))
    yield from found
    if _says(words, r"think|reasoning") and _says(words, _REFUSES):
        yield from _without_thinking(payload, sent.adaptations)


def _names_field(words: str, name: str) -> bool:
    """A name that is also an ordinary word, such as "include", counts only in a sentence that refuses something."""
    either_case = re.sub(r"(?=[A-Z])", "_?", re.escape(name))  # Gemini takes topK, and complains of top_k
    if not _says(words, rf"\b{either_case}\b"):
        return False
    is_ordinary_word = name.isalpha() and name.islower()
    return not is_ordinary_word or _says(words, rf"{_REFUSES}|['\"`]{name}")


def _without_field(words: str, adaptations: Adaptations, parent: str, name: str, value: object) -> Remedy:
    """Propose to drop a field. If the server quotes its value, only that value is dropped: another may be fine."""
    shown = f"{parent}.{name}" if parent else name
    refused = ANY_VALUE
    is_plain = isinstance(value, str | int | float) and not isinstance(value, bool)
    if is_plain and name != "prompt_cache_key" and _says(words, rf"(?<![\w.]){re.escape(str(value))}(?!\w)"):
        refused = json.dumps(value)
        shown += f" = {refused}"
    changed = replace(adaptations, refused_fields=adaptations.refused_fields | {(name, refused)})
    return Remedy(changed, f"refuses {shown}, so it is no longer sent", name)


def _without_thinking(payload: Json, adaptations: Adaptations) -> Iterator[Remedy]:
    present = {(name, ANY_VALUE) for _, name, _ in named_fields(payload) if name in _THINKING_FIELDS}
    if present:
        changed = replace(adaptations, refused_fields=adaptations.refused_fields | present)
        yield Remedy(changed, "refuses a thinking level, so none is sent")
