"""Commands that show something: the commands, the keys, the model's context."""

from typing import TYPE_CHECKING

from lull_extensions.context import CommandContext
from lull_runtime.storage.history import estimate_text
from lull_runtime.system import units as figures
from lull_tui.keys import GROUPS, show_key
from lull_tui.panels import context_usage as window
from lull_tui.panels.pager import Pager
from lull_tui.panels.picker import Picker
from lull_tui.widgets.rows import GUTTER, Row, fit, one_line, spread, wrapped

if TYPE_CHECKING:
    from lull_tui.link import Link


async def list_commands(link: "Link", context: CommandContext) -> None:
    commands = link.session.commands()
    rows = [(f"/{one.name}", one.description + (f" ({one.extension})" if one.extension else "")) for one in commands]
    texts = [f"{name[1:]} {description}" for name, description in rows]
    if picked := await link.ask(Picker("Commands", texts, Picker.columns(rows), actions={"confirm": "to use"})):
        link.app.editor.buffer.replace(0, 0, f"{rows[picked.item][0]} ")


async def list_keys(link: "Link", context: CommandContext) -> None:
    keys, commands = link.app.dock.keys, link.session.shortcuts()
    groups = {
        group: [(", ".join(keys.keys(name)) or "(none)", action.description, name) for name, action in actions.items()]
        for group, actions in GROUPS.items()
    }
    if shortcuts := link.shortcuts():
        own = [(key, commands[spelling]) for key, spelling in shortcuts.items()]
        groups["Extensions"] = [(show_key(key), one_line(one.description), one.extension or "") for key, one in own]

    def make(width: int) -> list[Row]:
        rows = wrapped(
            'To change one, put a line such as new_line = "ctrl+j" under [keys] in the settings.', width, "muted"
        )
        for group, lines in groups.items():
            rows += [[], [GUTTER, (group, "bold")]]
            for bound, description, name in lines:
                left = [GUTTER, (f"{bound:<22} ", "accent"), (description, "")]
                rows.append(spread(left, [(name, "muted")], min(width, 110)) if width >= 100 else fit(left, width))
        return rows

    await link.ask(Pager("Keys", make))


async def show_context(link: "Link", context: CommandContext) -> None:
    session = link.session
    request, usage, last = session.model_context(), session.context_usage(), session.last_request
    system = sum(map(estimate_text, request.system))
    tools = sum(estimate_text(f"{tool.name}{tool.description}{tool.schema}") for tool in request.tools)
    sizes = window.shares(system, tools, request.messages, usage.tokens, usage.window)
    title = f"Context · {usage.tokens:,} of {figures.tokens(usage.window)} tokens · {request.model.id}"
    onward = "for what was last sent" if last else "for what would be sent"
    if await link.ask(Pager(title, lambda width: window.window_rows(sizes, session.totals(), width), onward)):

        def make(width: int) -> list[Row]:
            rows: list[Row] = []
            for heading, text in window.request_sections(last or request):
                rows += [[], [GUTTER, (heading, "accent bold")], *wrapped(text, width)]
            return rows[1:]

        await link.ask(Pager(f"Last sent to {last.model.name}" if last else "Nothing sent yet; the next request", make))


async def copy_answer(link: "Link", context: CommandContext) -> None:
    link.app.controls.copy_answer()


async def leave(link: "Link", context: CommandContext) -> None:
    link.app.exit(0)
