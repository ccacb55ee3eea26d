"""/model and /thinking, and the keys that step through models and thinking levels."""

import asyncio
from collections.abc import Sequence

from lull_extensions.context import CommandContext
from lull_extensions.session import Session
from lull_runtime.errors import LullError
from lull_runtime.models import Model
from lull_runtime.providers.families import nearest_level, thinking_levels
from lull_runtime.system import units
from lull_tui.panels.picker import Picker
from lull_tui.view import View

_SESSION_OR_DEFAULT = {"confirm": "for this session", "save_default": "as the default"}
_KEY_GROUP = "In /model and /thinking"


async def choose_model(view: View, session: Session, context: CommandContext, *, save: bool = False) -> None:
    """/model: list the known models at once, and add those that the providers report. `save` makes it the default."""
    models: list[Model] = []
    actions = None if save else _SESSION_OR_DEFAULT
    picker = Picker("Model", [], group=_KEY_GROUP, actions=actions, empty="No model. /login adds some.")

    def add(found: Sequence[Model]) -> None:
        # Later arrivals go to the end, so that nothing moves under the selection.
        listed = {model.name for model in models}
        models.extend(model for model in found if model.name not in listed)
        picker.draw_row = Picker.columns([(model.name, _describe(model, session.model)) for model in models])
        picker.show([model.name for model in models], picker.listing.at)

    async def discover() -> None:
        found, problems = await session.catalog.discover()
        add(found)
        for problem in problems:
            view.notices.warn(problem)

    if session.model:
        add([session.model])
    add(session.catalog.known())
    discovery = asyncio.ensure_future(discover())
    try:
        picked = await view.ask(picker)
    finally:
        discovery.cancel()
    if picked and picked.item >= 0:
        await use_model(view, session, models[picked.item].name, save=save or picked.action == "save_default")


def _describe(model: Model, current: Model | None) -> str:
    facts = [f"{units.tokens(model.context_window)} context"]
    if model.thinking:
        facts.append("thinks")
    if current and current.name == model.name:
        facts.append("current")
    return " · ".join(facts)


async def use_model(view: View, session: Session, name: str, *, save: bool) -> None:
    """Switch the session to a model. With `save`, new sessions start with it too."""
    await session.set_model(name)
    if save and session.model:
        session.save_setting(["model"], session.model.name)
        view.notices.show(f"{session.model.name} is now the default model.")


async def cycle_model(view: View, session: Session, step: int) -> None:
    """Switch to the next known model, or with a `step` of -1 to the one before."""
    names = [model.name for model in session.catalog.known()]
    current = session.model.name if session.model else ""
    if all(name == current for name in names):
        view.footer.flash("There is no other model; /login adds some")
        return
    index = 0
    if current in names:
        index = (names.index(current) + step) % len(names)
    await session.set_model(names[index])


async def choose_thinking(view: View, session: Session, context: CommandContext, *, save: bool = False) -> None:
    """/thinking: list the model's thinking levels. `save` makes the choice the default."""
    model = session.model
    if model is None or not model.thinking:
        name = model.name if model else "the model"
        raise LullError(f"{name} has no thinking levels; choose another with /model")
    levels = thinking_levels(model)
    current = nearest_level(model, session.thinking)
    rows = Picker.columns([(level, "current" if level == current else "") for level in levels])
    actions = None if save else _SESSION_OR_DEFAULT
    picked = await view.ask(
        Picker("Thinking", levels, rows, at=levels.index(current), group=_KEY_GROUP, actions=actions)
    )
    if not picked or picked.item < 0:
        return
    level = levels[picked.item]
    session.set_thinking(level)
    if save or picked.action == "save_default":
        session.save_setting(["thinking"], level)
        view.notices.show(f"{level} is now the default thinking level.")


def cycle_thinking(view: View, session: Session) -> None:
    """Switch to the model's next thinking level, and from the last to the first."""
    model = session.model
    if model is None or not model.thinking:
        view.footer.flash("This model has no thinking levels")
        return
    levels = thinking_levels(model)
    index = levels.index(nearest_level(model, session.thinking))
    session.set_thinking(levels[(index + 1) % len(levels)])
