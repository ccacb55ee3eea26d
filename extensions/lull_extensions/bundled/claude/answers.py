"""Reads what a hook answered, from its exit status and its output."""

import json
from dataclasses import dataclass, field
from typing import Any

from lull import ProgramResult, clean_text, format_duration

from .hook_config import Hook

BLOCKING_STATUS = 2
MAX_CHARS = 10_000  # of each text that a hook gives the model or the user
_DECIDING_KEYS = ("hookSpecificOutput", "permissionDecision", "decision")
_PLAIN_OUTPUT_IS_CONTEXT = ("SessionStart", "UserPromptSubmit")


@dataclass
class Answer:
    """What one hook, or all the hooks of one event, asked for."""

    blocks: list[str] = field(default_factory=list)  # the reasons
    asks: list[str] = field(default_factory=list)  # the reasons to ask the user
    allows: bool = False
    stops: list[str] = field(default_factory=list)  # the reasons to end the run
    context: list[str] = field(default_factory=list)  # for the model
    messages: list[str] = field(default_factory=list)  # for the user
    failure: str | None = None
    new_input: dict[str, Any] | None = None
    new_output: str | None = None

    def add(self, other: "Answer") -> None:
        """Take in the answer of a later hook."""
        self.blocks += [reason for reason in other.blocks if reason not in self.blocks]
        self.asks += [reason for reason in other.asks if reason not in self.asks]
        self.context += [text for text in other.context if text not in self.context]
        self.stops += other.stops
        self.allows = self.allows or other.allows
        if other.new_input is not None:
            self.new_input = other.new_input
        if other.new_output is not None:
            self.new_output = other.new_output

    def summary(self) -> str:
        """The answer in a few words, for `/hooks`."""
        if self.failure:
            return self.failure
        for verb, reasons in (("stopped", self.stops), ("blocked", self.blocks), ("asked", self.asks)):
            if reasons:
                return f"{verb}: {reasons[0]}"
        if self.new_input is not None or self.new_output is not None:
            return "changed the call"
        return "allowed" if self.allows else "ok"


def failed(hook: Hook, cause: str) -> Answer:
    """The answer of a hook that gave none. The action goes on, unless the hook says otherwise."""
    if hook.failure_blocks:
        return Answer(failure=cause, blocks=[f"{hook.label} {cause}"])
    return Answer(failure=cause)


def read_answer(hook: Hook, result: ProgramResult) -> Answer:
    """What the hook's process answered."""
    output = result.stdout.decode("utf-8-sig", "replace").strip()
    errors = _text(result.stderr.decode("utf-8", "replace"))
    if result.timed_out:
        return failed(hook, f"timed out after {format_duration(hook.timeout)}")
    if result.status == BLOCKING_STATUS:
        return Answer(blocks=[errors or _reason_in(hook, output)])
    if result.status != 0:
        return failed(hook, f"failed with status {result.status}: {errors or _text(output)}".removesuffix(": "))

    is_context = hook.event in _PLAIN_OUTPUT_IS_CONTEXT
    has_decision = any(f'"{key}"' in output for key in _DECIDING_KEYS)
    if has_decision and not output.startswith("{"):
        return failed(hook, "printed other text before its JSON; send that to standard error")
    if output.startswith("{"):
        try:
            return _from_json(hook, json.loads(output))
        except (ValueError, RecursionError) as error:
            if has_decision or not is_context:
                return failed(hook, f"printed JSON that cannot be used: {error}")
    return Answer(context=[_text(output)] if is_context and output else [])


def _reason_in(hook: Hook, output: str) -> str:
    """Many scripts print their reason to the wrong stream."""
    return _text(output) or f"{hook.label} gave no reason."


def _from_json(hook: Hook, output: dict[str, Any]) -> Answer:
    specific = output.get("hookSpecificOutput") or output  # scripts often leave that level out
    if not isinstance(specific, dict):
        raise ValueError("hookSpecificOutput must be an object")
    answer = Answer()
    if output.get("continue") is False:
        answer.stops.append(_text(output.get("stopReason")) or f"{hook.label} gave no reason.")
    if output.get("systemMessage"):
        answer.messages.append(_text(output["systemMessage"]))
    context = _text(specific.get("additionalContext"))
    if context:
        answer.context.append(context)

    if not isinstance(output.get("decision"), dict):
        _decide(answer, hook, output.get("decision"), output.get("reason"))
    _decide(answer, hook, specific.get("permissionDecision"), specific.get("permissionDecisionReason"))
    request = specific.get("decision")
    if isinstance(request, dict):
        _decide(answer, hook, request.get("behavior"), request.get("message"))
        if request.get("updatedInput") is not None:  # its yes is for other arguments than those that would run
            answer.allows = False
            answer.messages.append(f"{hook.label} gave updatedInput, which works only in PreToolUse hooks.")

    answer.new_input = specific.get("updatedInput")
    if not isinstance(answer.new_input, dict | None):
        raise ValueError("updatedInput must be an object")
    new_output = specific.get("updatedToolOutput", specific.get("updatedMCPToolOutput"))
    if new_output is not None:
        answer.new_output = _tool_output(new_output)
    return answer


def _decide(answer: Answer, hook: Hook, decision: object, reason: object) -> None:
    why = _text(reason) or f"{hook.label} gave no reason."
    match str(decision or "").strip().lower():
        case "block" | "deny":
            answer.blocks.append(why)
        case "ask":
            answer.asks.append(why)
        case "allow" | "approve":
            answer.allows = True
        case "":
            pass
        case other:
            raise ValueError(f'the decision "{other}" is none of allow, deny, ask and block')


def _tool_output(value: object) -> str:
    """A new `tool_response` as text. A hook gives it back in the shape that it got."""
    if isinstance(value, dict) and isinstance(value.get("stdout"), str):
        return f"{value['stdout']}\n{value.get('stderr') or ''}".strip()
    if isinstance(value, dict) and isinstance(value.get("output"), str):
        return str(value["output"])
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _text(value: object) -> str:
    text = str(value or "").strip()
    if len(text) > MAX_CHARS:
        text = f"{text[:MAX_CHARS]}\n[cut after {MAX_CHARS:,} characters]"
    return clean_text(text)
