"""Puts a server's questions to the user, one dialog for each field of its form."""

import json
import math
from typing import Any

from mcp_types import ElicitRequestFormParams, ElicitRequestParams, ElicitRequestURLParams, ElicitResult

from lull import UI, Context, clean_text, one_line, open_browser

_ANSWER = "Answer"
_DECLINE = "Decline"
_SEND = "Send"
_CHANGE = "Change the answers"
_SKIP = "(leave it out)"
_DONE = "(done)"

Field = dict[str, Any]  # the JSON Schema of one answer


class _Dismissed(Exception):
    """The user closed a dialog."""


async def elicit(ctx: Context, server: str, params: ElicitRequestParams) -> ElicitResult:
    """Ask the user, and return what the server is told. With nobody to ask, the question is cancelled."""
    question = f'MCP server "{server}" asks: {clean_text(params.message)}'
    if not ctx.has_ui:
        ctx.ui.notify(f"{question} (There is nobody to answer.)", "warning")
        return ElicitResult(action="cancel")
    try:
        if isinstance(params, ElicitRequestURLParams):
            return await _visit(ctx.ui, question, params.url)
        return await _fill_in(ctx.ui, question, params)
    except _Dismissed:
        return ElicitResult(action="cancel")


async def _visit(ui: UI, question: str, url: str) -> ElicitResult:
    if not url.lower().startswith(("https://", "http://")):
        ui.notify(f"{question} (Declined, as its address is no web page.)", "warning")
        return ElicitResult(action="decline")
    if not await ui.confirm(question, f"Open this page?\n{clean_text(url)}"):
        return ElicitResult(action="decline")
    ui.notify(f"If no browser opens, go to {url}")
    open_browser(url)
    return ElicitResult(action="accept")


async def _fill_in(ui: UI, question: str, params: ElicitRequestFormParams) -> ElicitResult:
    fields: dict[str, Field] = params.requested_schema.get("properties") or {}
    required = params.requested_schema.get("required") or []
    if fields and await _select(ui, question, [_ANSWER, _DECLINE]) == _DECLINE:
        return ElicitResult(action="decline")
    answers = {name: field.get("default") for name, field in fields.items()}
    while True:
        for name, field in fields.items():
            answers[name] = await _ask(ui, name, field | {"default": answers[name]}, name in required)
        content = {name: value for name, value in answers.items() if value is not None}
        lines = [one_line(f"{name}: {_shown(value)}", 200) for name, value in content.items()]
        options = [_SEND, _CHANGE, _DECLINE] if fields else [_SEND, _DECLINE]
        choice = await _select(ui, "\n".join([question, *lines]), options)
        if choice == _SEND:
            return ElicitResult(action="accept", content=content)
        if choice == _DECLINE:
            return ElicitResult(action="decline")


async def _ask(ui: UI, name: str, field: Field, is_required: bool) -> Any:
    """The answer to one field, or `None` if it is left out."""
    title = one_line(str(field.get("title") or name), 100)
    if field.get("description"):
        title += "\n" + one_line(str(field["description"]), 300)
    if field.get("type") == "array":
        return await _choose_several(ui, title, field, is_required)
    choices = _choices(field)
    if not choices:
        return await _type_in(ui, title, field, is_required)
    labels = list(choices)
    if not is_required:
        labels.append(_SKIP)
    labels.sort(key=lambda label: choices.get(label) != field["default"])  # the first is preselected
    return choices.get(await _select(ui, title, labels))


def _choices(field: Field) -> dict[str, Any]:
    """The values that the field allows, by label; empty if it is free."""
    if field.get("type") == "boolean":
        return {"No": False, "Yes": True}
    titled = field.get("oneOf") or field.get("anyOf") or []
    values = field.get("enum") or [option.get("const") for option in titled]
    titles = field.get("enumNames") or [option.get("title") for option in titled]
    labels = [one_line(str(title), 200) for title in titles if title]
    if len(set(labels)) != len(values):
        labels = [clean_text(str(value)) for value in values]
    return dict(zip(labels, values, strict=True))


async def _choose_several(ui: UI, title: str, field: Field, is_required: bool) -> list[str] | None:
    choices = _choices(field.get("items") or {})
    chosen = list(field["default"] or [])
    problem = ""
    while True:
        options = {f"[{'x' if value in chosen else ' '}] {label}": value for label, value in choices.items()}
        picked = await _select(ui, title + problem, [_DONE, *options])
        if picked != _DONE:
            value = options[picked]
            if value in chosen:
                chosen.remove(value)
            else:
                chosen.append(value)
        elif not chosen and not is_required:
            return None
        else:
            try:
                _check_range(len(chosen), field.get("minItems"), field.get("maxItems"), "Choose {}.")
            except ValueError as error:
                problem = f"\n{error}"
            else:
                return chosen


async def _type_in(ui: UI, title: str, field: Field, is_required: bool) -> Any:
    default = field["default"]
    placeholder = str(field.get("format") or "")
    if default is not None:
        placeholder = f"Enter keeps {_shown(default)}"
    elif not is_required:
        placeholder = f"optional {placeholder}"
    problem = ""
    while True:
        typed = await ui.input(title + problem, one_line(placeholder, 200))
        if typed is None:
            raise _Dismissed
        if not typed.strip() and (default is not None or not is_required):
            return default
        try:
            return _parse(typed.strip(), field)
        except ValueError as error:
            problem = f"\n{error}"


def _parse(typed: str, field: Field) -> str | float:
    """The value that was typed. Raises `ValueError` with what to tell the user."""
    if not typed:
        raise ValueError("This one is required.")
    kind = field.get("type")
    if kind not in ("integer", "number"):
        _check_range(len(typed), field.get("minLength"), field.get("maxLength"), "The number of characters must be {}.")
        return typed
    try:
        number = float(typed)
    except ValueError:
        number = math.nan
    if not math.isfinite(number) or (kind == "integer" and not number.is_integer()):
        raise ValueError("Type a whole number." if kind == "integer" else "Type a number.")
    _check_range(number, field.get("minimum"), field.get("maximum"), "Type a number of {}.")
    if typed.removeprefix("-").isdecimal():
        return int(typed)  # a float would round a long id
    return int(number) if number.is_integer() else number


def _check_range(amount: float, least: float | None, most: float | None, message: str) -> None:
    if least is not None and amount < least:
        raise ValueError(message.format(f"at least {least:g}"))
    if most is not None and amount > most:
        raise ValueError(message.format(f"at most {most:g}"))


def _shown(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


async def _select(ui: UI, title: str, options: list[str]) -> str:
    choice = await ui.select(title, options)
    if choice is None:
        raise _Dismissed
    return choice
