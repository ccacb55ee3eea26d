"""What a client draws around the conversation: modes, models, commands, cards and usage."""

from contextlib import suppress

from lull_extensions.session import Session
from lull_runtime.errors import NotFoundError, SetupError, suggest
from lull_runtime.messages import Json
from lull_runtime.models import THINKING_LEVELS

PLAN = "plan"
_MODES = {
    "read-only": ("Read only", "Nothing may be changed"),
    "ask": ("Ask", "Every change and command asks first"),
    "edits": ("Edits", "Changes inside the project go ahead, the rest asks"),
    "all": ("All", "Nothing asks"),
    PLAN: ("Plan", "Look and propose a plan, and change nothing until it is approved"),
}
BLANK: dict[str, Json] = {"session_info_update": {"title": None}, "plan": {"entries": []}}  # a client assumes these


def state(session: Session) -> dict[str, Json]:
    """By the kind of update that carries each part."""
    commands = [
        {"name": command.name, "description": command.description, "input": {"hint": "arguments, if any"}}
        for command in session.commands()
    ]
    parts: dict[str, Json] = {
        "available_commands_update": {"availableCommands": commands},
        "config_option_update": {"configOptions": options(session)},
        "session_info_update": {"title": session.name},
        "plan": {"entries": _todos(session)},
    }
    return parts | ({"current_mode_update": {"currentModeId": mode}} if (mode := _mode(session)) else {})


def modes(session: Session) -> Json | None:
    listed = [{"id": mode, "name": _MODES[mode][0], "description": _MODES[mode][1]} for mode in _offered(session)]
    return {"currentModeId": _mode(session), "availableModes": listed} if listed else None


def options(session: Session) -> list[Json]:
    found = []
    if mode := _mode(session):
        found.append(_option("mode", "mode", mode, {name: _MODES[name][0] for name in _offered(session)}))
    if model := session.model:
        names = [model.name for model in (*session.catalog.known(), model)]
        found.append(_option("model", "model", model.name, {name: name for name in names}))
        if model.thinking:
            found.append(_option("thinking", "thought_level", session.thinking, {x: x for x in THINKING_LEVELS}))
    return found


async def choose(session: Session, option: str, value: str) -> None:
    """Modes go through the commands, which check the client's scopes."""
    if option == "mode":
        for command in _way_to(session, value):
            if error := (await session.submit(command)).error:
                raise SetupError(error)
    elif option in ("model", "thinking"):
        session.require_scope("write", f"changing the {option}")
        if option == "model":
            await session.set_model(value)
        else:
            session.set_thinking(value)
    else:
        raise SetupError(f'unknown option "{option}"; choose from mode, model, thinking')


def cards(session: Session) -> dict[str, str]:
    """As Markdown, with the commands to type in place of buttons."""
    return {
        f"{item.extension}/{item.id}": "\n\n".join(
            [f"**{item.title or item.extension}**", item.text, *(f"{a.label}: `{a.command}`" for a in item.actions)]
        )
        for item in session.ui_items()
        if item.kind == "card" and item.visible and item.actions
    }


def usage(session: Session) -> Json:
    context, totals = session.context_usage(), session.totals()
    cost = {} if totals.unpriced else {"cost": {"amount": totals.cost, "currency": "USD"}}
    return {"used": context.tokens, "size": context.window, **cost}


def _option(option: str, category: str, current: str, names: dict[str, str]) -> Json:
    listed = [{"value": value, "name": name} for value, name in names.items()]
    fields = {"id": option, "name": option.capitalize(), "category": category}
    return fields | {"type": "select", "currentValue": current, "options": listed}


def _bundled(session: Session) -> set[str]:
    return {info.id for info in session.extensions() if info.state == "loaded" and info.source == "bundled"}


def _offered(session: Session) -> list[str]:
    bundled = _bundled(session)
    return [mode for mode in _MODES if "permissions" in bundled and (mode != PLAN or PLAN in bundled)]


def _stored(session: Session, extension: str, namespace: str) -> Json:
    with suppress(NotFoundError):  # it is being reloaded
        if extension in _bundled(session):
            return session.get_state(extension, namespace)
    return {}


def _permission_mode(session: Session) -> str:
    shown = (text.rpartition(" ")[2] for extension, text in session.statuses() if extension == "permissions")
    return next((mode for mode in shown if mode in _MODES), "edits")


def _mode(session: Session) -> str | None:
    if not _offered(session):
        return None
    return PLAN if _stored(session, PLAN, PLAN).get("active") else _permission_mode(session)


def _way_to(session: Session, mode: str) -> list[str]:
    if mode not in (offered := _offered(session)):
        choices = f"; choose from {', '.join(offered)}" if offered else "; the permissions extension is off"
        raise SetupError(f'unknown mode "{mode}"{suggest(mode, offered) or choices}')
    planning = _mode(session) == PLAN
    if mode == PLAN:
        return [] if planning else ["/plan"]
    if changes := mode != _permission_mode(session):
        session.require_scope("admin", "changing the permission mode")
    if planning:
        session.require_scope("approve", "leaving plan mode")
    return [f"/permissions {mode}"] * changes + ["/plan off"] * planning


def _todos(session: Session) -> list[Json]:
    statuses = {"in_progress": "in_progress", "done": "completed"}
    return [
        {"content": item["text"], "priority": "medium", "status": statuses.get(item["status"], "pending")}
        for item in _stored(session, "todo", "list").get("items", ())
    ]
