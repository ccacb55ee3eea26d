"""What happens between the first paint and a session that takes what the user types."""

import asyncio
from collections.abc import Awaitable
from functools import partial

from lull_runtime.errors import LullError, SetupError
from lull_tui.collector import start_collecting
from lull_tui.connection import Connection
from lull_tui.detach.detacher import Detacher
from lull_tui.detach.messages import Goodbye
from lull_tui.dialogs import TerminalDialogs
from lull_tui.launch_options import LaunchOptions
from lull_tui.terminal.alerts import Alerts
from lull_tui.terminal.driver import terminal_of, write_sequence
from lull_tui.transcript.widget import Transcript
from lull_tui.view import View


async def connect(view: View, options: LaunchOptions) -> Connection:
    """Add the transcript to the screen, create the session and join the two. The session is not yet started."""
    transcript = Transcript(view.theme)
    view.transcript = transcript
    view.app.screen.mount(transcript, before=0)
    alerts = Alerts(partial(write_sequence, view.app), lambda: view.terminal_has_focus)
    view.app.app_resume_signal.subscribe(view.app, lambda _: alerts.write_title())
    dialogs = TerminalDialogs(view, transcript, alerts)
    session = await options.connect(dialogs)
    if options.lender:
        view.detacher = Detacher(view.app, view.jobs, view.notices, session, options.lender, options.version)
    return Connection(view, session, transcript, dialogs, alerts, theme_flag=options.theme)


async def pick_running_session(view: View, options: LaunchOptions) -> None:
    """`lull --attach`: list the running sessions, hand the terminal to the chosen one, and end the app."""
    from lull_tui.panels.sessions import SessionPicker

    picker = SessionPicker.of_running(options.paths.live)
    picked = await view.ask(picker)
    if picked and options.lender:
        terminal_of(view.app).disconnect()
        options.lender.leave(Goodbye(attach_next=picker.session(picked.item).id))
    view.app.exit(0)


async def start(view: View, connection: Connection, options: LaunchOptions) -> None:
    """Start the session in the terminal or, for `--detach`, in the background."""
    start_up = _start_session(view, connection, options)
    if options.start_detached and view.detacher:
        from lull_tui.detach.background_start import start_in_background

        await start_in_background(connection.session, view.detacher, start_up)
    else:
        await start_up


async def _start_session(view: View, connection: Connection, options: LaunchOptions) -> None:
    """Start the session, do what the command line asked for, and then send what the user typed meanwhile."""
    session = connection.session
    await session.start()
    start_collecting()
    view.outbox.redact = session.redact
    view.outbox.save()
    connection.status.repaint()
    if options.start_detached:
        session.require_model()
    elif session.model is None:
        from lull_tui.commands.login import first_run

        await first_run(view, session)
    if options.pick_session and not view.is_closing:
        await _reporting_errors(view, session.submit("/resume"))
    if options.first_input and options.start_detached:
        await options.first_input(session)  # the launcher waits until the prompt is on disk
    elif options.first_input and not view.is_closing:
        # It may be a command that runs for long; its first step puts it ahead of what was typed since.
        view.jobs.spawn(_reporting_errors(view, options.first_input(session)), vital=True)
        await asyncio.sleep(0)
    if not view.is_closing:
        connection.accept_input()


async def _reporting_errors(view: View, work: Awaitable[object]) -> None:
    try:
        await work
    except SetupError:  # a mistake on the command line ends the app, as it would end -p
        raise
    except LullError as error:
        view.notices.report(error)
