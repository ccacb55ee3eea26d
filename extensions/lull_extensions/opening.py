"""Puts a session together from its options."""

import asyncio
import os
from contextlib import suppress
from pathlib import Path

from lull_extensions.commands import check_scopes
from lull_extensions.host import Host
from lull_extensions.options import Options
from lull_extensions.session import Session
from lull_extensions.ui import Dialogs
from lull_runtime.agent.budget import Budget
from lull_runtime.agent.model_selection import last_change
from lull_runtime.agent.runtime import Runtime
from lull_runtime.config.search_paths import project_has_config
from lull_runtime.config.settings_file import SettingsFile
from lull_runtime.errors import LullError, NotFoundError, SessionLockedError, SetupError
from lull_runtime.providers.catalog import Catalog, Endpoint
from lull_runtime.storage.log import SessionLog
from lull_runtime.storage.redaction import Redactor
from lull_runtime.storage.store import Store
from lull_runtime.system.paths import Paths, project_root


async def create_session(options: Options, dialogs: Dialogs | None = None) -> Session:
    """A session that is not started yet, so that a front end can listen from the first event on."""
    cwd, paths = Path(options.cwd or os.getcwd()).expanduser().resolve(), Paths.locate(options.home)
    if not cwd.is_dir():
        raise SetupError(f"{cwd} is not a folder")
    try:
        check_scopes(options.scopes)
    except LullError as error:
        raise SetupError(f"--scopes: {error}") from None
    settings = SettingsFile(paths, cwd)
    settings.load(options.trust)
    redactor = Redactor(lambda: catalog.secrets())
    catalog = Catalog(settings.current, paths)
    store = Store(paths.sessions, cwd, redactor, persist=options.persist)
    log = await _open_log(store, options, dialogs, cwd)
    try:
        endpoint = _endpoint(options, log, store)
        catalog = Catalog(settings.current, paths, endpoint)
        for name, (provider, models) in options.providers.items():
            catalog.register(name, provider, models)
        budget = Budget(options.max_steps, options.max_cost)
        runtime = Runtime(cwd, paths, catalog, redactor, store, log, budget, options.heartbeat)
        if endpoint.base_url and not any(mark in endpoint.base_url for mark in "@?"):  # these may hide a password
            stored = {"baseUrl": endpoint.base_url, "api": endpoint.api, "contextWindow": endpoint.context_window}
            runtime.selection.endpoint = stored
        if log.entries and options.interactive:
            await asyncio.to_thread(runtime.totals)  # the footer's first figures
        host = Host(runtime, options, settings, dialogs)
        if (
            dialogs
            and not options.strict
            and options.trust is None
            and settings.trust is None
            and project_has_config(cwd)
        ):
            host.lifecycle.trust = await _ask_for_trust(dialogs, settings, cwd)
    except BaseException:
        if log.writer:
            log.writer.close()
        raise
    return Session(host)


async def _open_log(store: Store, options: Options, dialogs: Dialogs | None, cwd: Path) -> SessionLog:
    try:
        if options.fork:
            return store.fork(store.find(options.fork))
        path = store.find(options.session) if options.session else None
    except NotFoundError as error:
        raise SetupError(str(error)) from None
    if path is None and options.continue_last:
        path = next(iter(store.files()), None)
    if path is None:
        log = store.create()
        log.problems += ["This folder has no earlier session, so this is a new one."] * options.continue_last
        return log
    try:
        log = await _open_aside(store, path) if options.interactive else store.open(path)
    except SessionLockedError:
        if dialogs and await dialogs.confirm("This session is open in another process", "Go on in a fork of it?"):
            return store.fork(path)
        raise
    home = str(log.header.get("cwd", cwd))
    if (
        dialogs
        and not os.path.isdir(home)
        and not await dialogs.confirm(f"{home} is gone", f"Go on with its session in {cwd}?")
    ):
        if log.writer:
            log.writer.close()
        raise SetupError(f"the session's folder {home} is gone; open the session from the folder to go on in")
    return log


async def _open_aside(store: Store, path: Path) -> SessionLog:
    """In a thread, so that keys are echoed while a long session is read."""

    def release(opened: asyncio.Future[SessionLog]) -> None:
        if not opened.exception() and (writer := opened.result().writer):
            writer.close()

    opening = asyncio.get_running_loop().run_in_executor(None, store.open, path)
    try:
        return await asyncio.shield(opening)
    except asyncio.CancelledError:
        opening.add_done_callback(release)
        raise


def _endpoint(options: Options, log: SessionLog, store: Store) -> Endpoint:
    """The flags' endpoint, else the one that the session was using."""
    stored = store.endpoint(last_change(log), log.id, log.path)
    if options.base_url or options.model or stored is None:
        return Endpoint(options.base_url, options.api, options.context_window)
    window = options.context_window or stored.get("contextWindow")
    return Endpoint(stored.get("baseUrl"), options.api or stored.get("api"), window)


async def _ask_for_trust(dialogs: Dialogs, settings: SettingsFile, cwd: Path) -> bool | None:
    always, once, never = "Trust this project", "Trust it this time only", "Do not trust it"
    why = f"{project_root(cwd)} has its own settings, skills or extensions, which can run any code."
    answer = await dialogs.select(f"Load this project's own files?\n{why}", [never, once, always])
    if answer in (always, never):
        with suppress(LullError):  # broken settings are reported when the session starts
            settings.set_trust(answer == always)
            return None
    return answer in (always, once)
