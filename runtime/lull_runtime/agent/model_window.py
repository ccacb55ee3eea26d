"""Keeps Lull's own prompt, its tools and their results in proportion to a small context window."""

import json
from collections.abc import Sequence
from typing import Any

from lull_runtime import limits
from lull_runtime.config.system_prompt import Guidance
from lull_runtime.immutable import immutable
from lull_runtime.models import ToolSpec
from lull_runtime.tools.types import Tool

SMALL_WINDOW = 32_768  # tokens; from here on, everything is offered
OWN_TOKENS_AT_8K = 1_000

_BYTES_PER_TOKEN = 3  # schemas and code take more tokens than prose does
_BYTES_AROUND_A_TOOL = 90
_BYTES_OF_FACTS = 300  # the date, the system and the branch, which follow Lull's role in the prompt
_ESSENTIAL_TOOLS = ("read", "write", "edit", "bash")  # bash can do the work of the others
_LEAST_RESULT_BYTES = 1_000


@immutable
class PromptAndTools:
    """The system prompt and the tools that a model is given."""

    system: Sequence[str]
    tools: Sequence[ToolSpec]
    left_out: Sequence[str] = ()  # tools' names


def fit_to_window(
    window: int, system: Sequence[str], tools: Sequence[Tool], *, tools_are_chosen: bool
) -> PromptAndTools:
    """Leave out what a small window has no room for.

    Lull's role and its own tools get an eighth of the window, and the tools that the user added a quarter.
    The user's instructions always stay, and so do tools that the user has chosen by name.
    """
    parts = [part for part in system if not isinstance(part, Guidance)]
    specs = {tool.name: ToolSpec(tool.name, tool.description, tool.schema) for tool in tools}
    if tools_are_chosen:
        return PromptAndTools(parts, list(specs.values()))
    added = {tool.name for tool in tools if tool.from_user or "mcp" in tool.tags}
    own = [tool for tool in tools if tool.name not in added]
    # Without the tool that presents a plan, plan mode could not end.
    essential = [tool.name for tool in own if tool.name in _ESSENTIAL_TOOLS or "plan" in tool.tags]
    own_tokens = max(OWN_TOKENS_AT_8K, window * OWN_TOKENS_AT_8K // 8_192)
    room = own_tokens * _BYTES_PER_TOKEN - len("".join(parts[:1]).encode(errors="replace"))
    room -= _BYTES_OF_FACTS
    if sum(_size(specs[name]) for name in essential) > room:
        specs |= {name: _brief(specs[name]) for name in essential}
    room -= sum(_size(specs[name]) for name in essential)

    kept = set(essential)
    kept.update(_first_that_fit([specs[tool.name] for tool in own if tool.name not in kept], room))
    kept.update(
        _first_that_fit([spec for spec in specs.values() if spec.name in added], window // 4 * _BYTES_PER_TOKEN)
    )
    offered = [spec for spec in specs.values() if spec.name in kept]
    return PromptAndTools(parts, offered, [name for name in specs if name not in kept])


def result_bytes(window: int, calls: int) -> int:
    """The most that each of a step's results may take: a quarter of the window, and less if there are many."""
    alone = window // 4 * _BYTES_PER_TOKEN
    shared = window * 2 // 5 * _BYTES_PER_TOKEN // max(calls, 1)
    return max(min(alone, shared, limits.TOOL_OUTPUT_BYTES), _LEAST_RESULT_BYTES)


def _first_that_fit(specs: list[ToolSpec], room: int) -> list[str]:
    """The names of the first tools that fit. None is skipped, as a later one may be useless without it."""
    names = []
    for spec in specs:
        room -= _size(spec)
        if room < 0:
            break
        names.append(spec.name)
    return names


def _size(spec: ToolSpec) -> int:
    return len(json.dumps([spec.name, spec.description, spec.schema])) + _BYTES_AROUND_A_TOOL


def _brief(spec: ToolSpec) -> ToolSpec:
    """The tool with the first sentence of its description, and none for its arguments."""
    first_sentence = spec.description.partition(". ")[0]
    return ToolSpec(spec.name, first_sentence, _without_descriptions(spec.schema))


def _without_descriptions(schema: Any) -> Any:
    if not isinstance(schema, dict):
        return schema
    return {
        key: _without_descriptions(value)
        for key, value in schema.items()
        if key != "description" or not isinstance(value, str)
    }
