"""Tells a real answer from a reply that only looks like the end of the work, and says how to ask again."""

import json
import re
from collections.abc import Collection

from lull_runtime.errors import LullError
from lull_runtime.immutable import immutable
from lull_runtime.messages import AssistantMessage

TIMES_TO_ASK_AGAIN = 2

_CALL_OPENING = re.compile(
    r"<tool_calls?>\s*([{<\[]|[\w-]+\s*<arg_key>)|<function=[\w.-]+>|<function_calls>|<invoke name="
    r"|\[TOOL_CALLS\]\s*[\w\[]|<\|python_tag\|>|<.tool.calls?.(section.)?begin.>"
)
_CALL_ENDING = re.compile(r"(</(tool_calls?|function|function_calls|invoke|parameter)>|end.>|[}\]])\Z")
_CODE = re.compile(r"^[ \t]*(```|~~~).*?(^[ \t]*\1|\Z)|`[^`\n]+`|^>[^\n]*", re.DOTALL | re.MULTILINE)
_ONE_FENCE = re.compile(r"```\w*\n((?:(?!```).)*)```", re.DOTALL)
_JSON_START = re.compile(r"^[{\[]", re.MULTILINE)
_ARGUMENT_KEYS = {"arguments", "parameters", "input", "args"}


@immutable
class Shortfall:
    """Why a reply is no answer."""

    cause: str  # for the user
    request: str | None  # for the model; None if the results of its calls have told it


_EMPTY = Shortfall("the reply was empty", "Your reply was empty. Go on with the task, or give your answer.")
_ONLY_THINKING = Shortfall(
    "the reply held only thinking", "You wrote only your reasoning. Go on with the task, or give your answer."
)
_LOST_CALL = Shortfall(
    "the reply announced a tool call and held none", "Your tool call did not arrive, so nothing ran. Make it again."
)
_CUT_OFF = "the reply reached the output limit"
_CUT_TEXT = Shortfall(_CUT_OFF, "Your reply was cut off at the output limit. Go on from exactly where it stopped.")
_CUT_THINKING = Shortfall(_CUT_OFF, "You reached the output limit before you answered. Think less, and go on.")
_CUT_CALL = Shortfall(_CUT_OFF, None)
_CALL_AS_TEXT = Shortfall(
    "the model wrote a tool call as text",
    "You wrote a tool call as text, so nothing ran. Make it as a real tool call. If it was an example, say so.",
)


class AnswerCheck:
    """Counts the replies in a row that fell short."""

    def __init__(self) -> None:
        self._in_a_row = 0

    def add(self, reply: AssistantMessage, tools: Collection[str]) -> Shortfall | None:
        """Return how the reply falls short, if it does. Raises `LullError` once asking again has not helped."""
        found = shortfall(reply, tools)
        self._in_a_row = self._in_a_row + 1 if found else 0
        if found and self._in_a_row > TIMES_TO_ASK_AGAIN:
            advice = "raise max_output for this model" if found.cause == _CUT_OFF else "try again, or change the model"
            raise LullError(f"no answer after {self._in_a_row} tries: {found.cause}; {advice}")
        return found


def shortfall(reply: AssistantMessage, tools: Collection[str]) -> Shortfall | None:
    """Why the reply is neither an answer nor a step of work, or None if it is one."""
    text = reply.text.strip()
    if reply.stop_reason == "length":
        if reply.calls:
            return _CUT_CALL
        return _CUT_TEXT if text else _CUT_THINKING
    if reply.calls:
        return None
    if reply.stop_reason == "toolUse":
        return _LOST_CALL
    if not text:
        return _ONLY_THINKING if any(block.text.strip() for block in reply.blocks) else _EMPTY
    if tools and is_call_as_text(text, tools):
        return _CALL_AS_TEXT
    return None


def is_call_as_text(text: str, tools: Collection[str]) -> bool:
    """Whether the text ends in a call that was meant to run. One in code marks or inside a sentence is quoted."""
    whole_fence = _ONE_FENCE.fullmatch(text)
    prose = whole_fence[1].strip() if whole_fence else _CODE.sub("(code)", text).strip()
    if _CALL_OPENING.match(prose) and (not whole_fence or any(name in prose for name in tools)):
        return not _is_explained(prose)
    if not _CALL_ENDING.search(prose[-40:]):
        return False
    if _CALL_OPENING.search(prose):
        return True
    starts = [match.start() for match in _JSON_START.finditer(prose)]
    return any(_is_json_call(prose[start:], tools) for start in {*starts[:1], *starts[-1:]})


def _is_explained(prose: str) -> bool:
    """Whether a sentence goes on in the line in which the call ends, as in `<tool_call>…</tool_call> is the form`."""
    return re.search(r"</(tool_call|function)> +\w", prose) is not None


def _is_json_call(text: str, tools: Collection[str]) -> bool:
    try:
        value = json.loads(text, strict=False)
    except (ValueError, RecursionError):
        return False
    if isinstance(value, dict):
        value = value.get("tool_calls") or value.get("tool_call") or value
    call = value[0] if isinstance(value, list) and value else value
    if isinstance(call, dict) and isinstance(call.get("function"), dict):
        call = call["function"]
    if not isinstance(call, dict) or "description" in call:  # with one, it is a tool's definition
        return False
    name = call.get("name") or call.get("tool") or call.get("function")
    return isinstance(name, str) and name in tools and not _ARGUMENT_KEYS.isdisjoint(call)
