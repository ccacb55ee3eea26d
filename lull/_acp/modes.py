"""The modes that a client can choose from: the permission modes, and plan mode."""

from typing import NamedTuple

from lull._acp.bundled_extensions import bundled_state, is_bundled_loaded
from lull_extensions.session import Session
from lull_runtime.errors import SetupError, suggest
from lull_runtime.messages import Json


class Mode(NamedTuple):
    """A mode, with the words that the client shows for it."""

    id: str
    name: str
    description: str


PERMISSION_MODES = [
    Mode("read-only", "Read only", "Nothing may be changed"),
    Mode("ask", "Ask", "Every change and command asks first"),
    Mode("edits", "Edits", "Changes inside the project go ahead, the rest asks"),
    Mode("auto", "Auto", "Changes inside the project go ahead, commands run in a sandbox"),
    Mode("all", "All", "Nothing asks"),
]
PLAN_MODE = Mode("plan", "Plan", "Look and propose a plan, and change nothing until it is approved")


def available_modes(session: Session) -> list[Mode]:
    """The modes whose extensions are loaded."""
    if session.permission_mode is None:
        return []
    if is_bundled_loaded(session, "plan"):
        return [*PERMISSION_MODES, PLAN_MODE]
    return PERMISSION_MODES


def current_mode(session: Session) -> str | None:
    """The id of the mode that the session is in; `None` if it has no modes."""
    if session.permission_mode is None:
        return None
    if bundled_state(session, "plan", "plan").get("active"):
        return PLAN_MODE.id
    return session.permission_mode


def describe_modes(session: Session) -> Json | None:
    """The `modes` field of the response that opens a session."""
    modes = available_modes(session)
    if not modes:
        return None
    return {"currentModeId": current_mode(session), "availableModes": [mode._asdict() for mode in modes]}


async def set_mode(session: Session, mode: str) -> None:
    """Change the mode, by running the commands that a user would type."""
    for command in _commands_to_reach(session, mode):
        receipt = await session.submit(command)
        if receipt.error:
            raise SetupError(receipt.error)


def _commands_to_reach(session: Session, mode: str) -> list[str]:
    ids = [available.id for available in available_modes(session)]
    if not ids:
        raise SetupError(f'unknown mode "{mode}"; the permissions extension is off')
    if mode not in ids:
        hint = suggest(mode, ids) or f"; choose from {', '.join(ids)}"
        raise SetupError(f'unknown mode "{mode}"{hint}')

    is_planning = current_mode(session) == PLAN_MODE.id
    if mode == PLAN_MODE.id:
        return [] if is_planning else ["/plan"]
    # Each command checks its scope too. Checking both first keeps a refusal from leaving half a change.
    commands = []
    if mode != session.permission_mode:
        session.require_scope("admin", "changing the permission mode")
        commands.append(f"/permissions {mode}")
    if is_planning:
        session.require_scope("approve", "leaving plan mode")
        commands.append("/plan off")
    return commands
