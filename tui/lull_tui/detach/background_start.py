"""`lull --detach`: lets the launcher go once the session has its prompt, and passes on what start-up had to say."""

import asyncio
from collections.abc import Awaitable

from lull_extensions.session import Session
from lull_runtime import events
from lull_tui.detach.detacher import Detacher
from lull_tui.detach.messages import Goodbye
from lull_tui.own_command import own_command


async def start_in_background(session: Session, detacher: Detacher, start_up: Awaitable[None]) -> None:
    """Run `start_up`, and detach when it has ended or is held up by a question or a long command.

    If it fails before that, its error is raised and the launcher reports it.
    """
    warnings: list[str] = []
    held_up = asyncio.Event()

    def collect_warning(event: events.Notice) -> None:
        if isinstance(event, events.Notification) and event.level != "info":
            warnings.append(event.text)
        elif isinstance(event, events.ExtensionError):
            warnings.append(f"{event.extension}: {event.error}")

    def look_for_hold_up() -> None:
        if any(activity.kind in ("dialog", "command", "shell") for activity in session.activities()):
            held_up.set()

    stop_listening = session.listen(collect_warning)
    stop_watching = session.watch(look_for_hold_up)
    starting = asyncio.ensure_future(start_up)
    starting.add_done_callback(lambda _: held_up.set())
    try:
        await held_up.wait()
        stop_listening()
        stop_watching()
        if starting.done():
            starting.result()
        if detacher.is_waiting_for_answer:
            warnings.append(f"the session waits for your answer: {own_command()} --attach {session.id}")
        detacher.detach(Goodbye(text=f"{session.id}\n", errors=warnings))
        await starting
    finally:
        starting.cancel()
