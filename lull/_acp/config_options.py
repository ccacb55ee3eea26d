"""The options that a client shows as drop-down lists: the mode, the model and the thinking level."""

from lull._acp import modes
from lull_extensions.session import Session
from lull_runtime.errors import SetupError
from lull_runtime.messages import Json
from lull_runtime.models import THINKING_LEVELS


def describe_options(session: Session) -> list[Json]:
    """Each option that applies to the session, with its choices and its current value."""
    options = []
    mode = modes.current_mode(session)
    if mode:
        names = {available.id: available.name for available in modes.available_modes(session)}
        options.append(_select("mode", "mode", mode, names))
    model = session.model
    if model:
        names = {known.name: known.name for known in (*session.catalog.known(), model)}
        options.append(_select("model", "model", model.name, names))
    if model and model.thinking:
        names = {level: level for level in THINKING_LEVELS}
        options.append(_select("thinking", "thought_level", session.thinking, names))
    return options


async def set_option(session: Session, option: str, value: str) -> None:
    """Set one option, if the client has the scope for it."""
    if option == "mode":
        await modes.set_mode(session, value)
    elif option == "model":
        session.require_scope("write", "changing the model")
        await session.set_model(value)
    elif option == "thinking":
        session.require_scope("write", "changing the thinking")
        session.set_thinking(value)
    else:
        raise SetupError(f'unknown option "{option}"; choose from mode, model, thinking')


def _select(option: str, category: str, current: str, names_by_value: dict[str, str]) -> Json:
    return {
        "id": option,
        "name": option.capitalize(),
        "category": category,
        "type": "select",
        "currentValue": current,
        "options": [{"value": value, "name": name} for value, name in names_by_value.items()],
    }
