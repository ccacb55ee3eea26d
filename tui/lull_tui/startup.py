"""What happens between the first paint and a session that takes what the user types."""

import asyncio
import gc
from collections.abc import Awaitable
from typing import TYPE_CHECKING

from lull_runtime.errors import LullError, SetupError
from lull_tui import commands
from lull_tui.dialogs import TerminalDialogs
from lull_tui.link import Link
from lull_tui.transcript.widget import Transcript

if TYPE_CHECKING:
    from lull_tui.app import LullApp


async def start_session(app: "LullApp") -> None:
    app.transcript = transcript = Transcript(app.look)
    app.screen.mount(transcript, before=0)
    start, dialogs = app.start, TerminalDialogs(app, transcript)
    session = await start.connect(dialogs)
    app.link = link = Link(app, transcript, session, dialogs)
    link.attach()
    link.changed()
    await session.start()
    if not gc.isenabled():
        gc.freeze()
        gc.enable()
    app.outbox.redact = session.redact
    app.outbox.save()
    link.refresh()
    if session.model is None:
        await commands.load("models").first_run(link)
    if start.pick_session and not app.leaving:
        await _reporting(app, link.run("/resume"))
    if start.first_input and not app.leaving:
        # It may be a command that runs for long; its first step puts it ahead of what was typed since.
        app.spawn(_reporting(app, start.first_input(session)), vital=True)
        await asyncio.sleep(0)
    if app.leaving:
        return
    link.ready = True
    for outgoing in list(app.outbox.unsent):
        app.spawn(link.send(outgoing))
    link.changed()
    if session.model and session.is_idle and not app.outbox.unsent:
        link.warm_up()


async def _reporting(app: "LullApp", work: Awaitable[None]) -> None:
    try:
        await work
    except SetupError:  # a mistake on the command line ends the app, as it would end -p
        raise
    except LullError as error:
        app.report(error)
