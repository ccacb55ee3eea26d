"""Keeps up to date what a client draws around the conversation: commands, options, title, to-dos, cards and usage."""

from lull._acp.bundled_extensions import bundled_state
from lull._acp.config_options import describe_options
from lull._acp.modes import current_mode, describe_modes
from lull._acp.updates import UpdateSender
from lull_extensions.session import Session
from lull_runtime.messages import Json

_TODO_STATUSES = {"in_progress": "in_progress", "done": "completed"}


class StateSender:
    """Remembers what the client has been told of a session's state, and sends it the parts that have changed."""

    def __init__(self, session: Session, updates: UpdateSender) -> None:
        self._session = session
        self._updates = updates
        self._sent: dict[str, Json] = {}  # by the kind of update
        self._sent_cards: dict[str, str] = {}

    def opening_fields(self) -> Json:
        """The options and modes for the response that opens the session. The client knows nothing else as yet."""
        options = {"configOptions": describe_options(self._session)}
        self._sent_cards = {}
        self._sent = {
            "config_option_update": options,
            # A client assumes these.
            "session_info_update": {"title": None},
            "plan": {"entries": []},
        }
        modes = describe_modes(self._session)
        if modes is None:
            return options
        self._sent["current_mode_update"] = {"currentModeId": modes["currentModeId"]}
        return {**options, "modes": modes}

    def send_changes(self) -> None:
        """Send each part of the state that differs from what the client has."""
        for kind, fields in _state_by_update(self._session).items():
            if self._sent.get(kind) != fields:
                self._sent[kind] = fields
                self._updates.send(kind, **fields)
        cards = _cards(self._session)
        for key, text in cards.items():
            if self._sent_cards.get(key) != text:
                self._updates.send_text(text)
        self._sent_cards = cards

    def send_usage(self) -> None:
        """Send how full the context is and, if every price is known, the cost so far."""
        context = self._session.context_usage()
        totals = self._session.totals()
        fields: Json = {"used": context.tokens, "size": context.window}
        if not totals.unpriced:
            fields["cost"] = {"amount": totals.cost, "currency": "USD"}
        self._updates.send("usage_update", **fields)


def _state_by_update(session: Session) -> dict[str, Json]:
    """Each part of the state, under the kind of update that carries it."""
    state: dict[str, Json] = {
        "available_commands_update": {"availableCommands": _commands(session)},
        "config_option_update": {"configOptions": describe_options(session)},
        "session_info_update": {"title": session.name},
        "plan": {"entries": _todos(session)},
    }
    mode = current_mode(session)
    if mode:
        state["current_mode_update"] = {"currentModeId": mode}
    return state


def _commands(session: Session) -> list[Json]:
    commands = []
    for command in session.commands():
        hint = command.argument_hint or "arguments, if any"
        commands.append({"name": command.name, "description": command.description, "input": {"hint": hint}})
    return commands


def _todos(session: Session) -> list[Json]:
    entries = []
    for item in bundled_state(session, "todo", "list").get("items", ()):
        status = _TODO_STATUSES.get(item["status"], "pending")
        entries.append({"content": item["text"], "priority": "medium", "status": status})
    return entries


def _cards(session: Session) -> dict[str, str]:
    """Each card that has actions, as Markdown with the commands to type in place of its buttons."""
    cards = {}
    for item in session.ui_items():
        if item.kind == "card" and item.visible and item.actions:
            actions = [f"{action.label}: `{action.command}`" for action in item.actions]
            paragraphs = [f"**{item.title or item.extension}**", item.text, *actions]
            cards[f"{item.extension}/{item.id}"] = "\n\n".join(paragraphs)
    return cards
