"""Creates a session for the `lull` command, with the process-wide set-up that an embedded one does not get."""

import logging
import threading
from contextlib import suppress

from lull import __version__
from lull._process import event_loop
from lull._process.console import print_error
from lull._process.crash_note import CrashNote, take_crash_notes
from lull._process.extension_isolation import ExtensionIsolation
from lull_extensions.loading.sources import find_sources
from lull_extensions.opening import create_session
from lull_extensions.options import Options
from lull_extensions.presence import Presence
from lull_extensions.session import Session
from lull_extensions.ui import Dialogs
from lull_runtime.events import Notice
from lull_runtime.storage.store import side_folder
from lull_runtime.system import files
from lull_runtime.system.long_output import prune

_open_sessions: list[Session] = []  # the newest first; an editor may have several in one process


async def create_process_session(options: Options, dialogs: Dialogs | None = None) -> Session:
    """Create a session, not yet started, whose extensions cannot end the process or write to its terminal."""
    session = await create_session(options, dialogs)
    _open_sessions.insert(0, session)
    session.supervisor.on_close(lambda: _open_sessions.remove(session))
    notes = session.paths.data / "running" / session.supervisor.sessions_folder.name
    can_ask = options.interactive and not options.unattended
    await _tell_of_crashes(session, options, take_crash_notes(notes), dialogs if can_ask else None)
    crash_note = CrashNote(notes)
    session.supervisor.on_close(crash_note.remove)
    ExtensionIsolation(session, _open_sessions, crash_note).install()
    if not options.interactive:  # the terminal app keeps its own, with a socket to attach to
        Presence(session, __version__)
    logging.basicConfig(
        handlers=[_RedactingLogHandler(session)],
        level=logging.WARNING,
        format="%(asctime)s %(name)s %(message)s",
        force=True,
    )

    def on_first_event(event: Notice) -> None:
        # Start-up is over, so the work that it put off can begin.
        stop_listening()
        event_loop.resume_garbage_collection()
        threading.Thread(target=_remove_leftovers, args=(session,), daemon=True).start()

    stop_listening = session.listen(on_first_event)
    return session


async def _tell_of_crashes(
    session: Session, options: Options, extension_ids: list[str], dialogs: Dialogs | None
) -> None:
    """Name the extensions that were running when Lull died, and offer to go on without each."""
    for name in extension_ids:
        text = f"The extension {name} was running when Lull last died"
        if not _could_load(name, session, options):
            print_error(f"{text}; it is not loaded now")
        elif dialogs is None:
            print_error(f'{text}; to go on without it, add "{name}" to disabled_extensions, or drop its -e')
        elif await dialogs.confirm(f"Go on without {name}?", f"{text}. Without it, its guards do not apply."):
            session.supervisor.leave_out(name)


def _could_load(extension_id: str, session: Session, options: Options) -> bool:
    discover = options.discover_extensions
    sources = find_sources(session.paths, session.cwd, options.extensions, trusted=True, discover=discover)
    return any(source.id == extension_id for source in sources)


def _remove_leftovers(session: Session) -> None:
    """Remove the scratch files of killed processes, and old output of commands."""
    paths = session.paths
    sessions = session.supervisor.sessions_folder
    files.sweep(paths.config, paths.data, *paths.data.glob("*/"), sessions, side_folder(sessions), session.cwd)
    prune(paths.output)


class _RedactingLogHandler(logging.Handler):
    """Writes log records to the log file, without the secrets of any open session."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session

    def emit(self, record: logging.LogRecord) -> None:
        with suppress(Exception):  # there is nowhere left to report it
            from lull._process.log_file import append_to_log  # most runs log nothing

            text = self.format(record)
            for session in dict.fromkeys([self._session, *_open_sessions]):
                text = session.redact(text)
            append_to_log(self._session.paths.logs, text)
