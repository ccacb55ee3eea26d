"""Puts a session together from its options."""

import asyncio
import os
from pathlib import Path

from lull_extensions.lifecycle import Lifecycle
from lull_extensions.options import Options
from lull_extensions.scopes import check_scopes
from lull_extensions.session import Session
from lull_extensions.trust import ProjectTrust
from lull_extensions.ui import Dialogs
from lull_runtime.agent.budget import Budget
from lull_runtime.agent.model_selection import last_change
from lull_runtime.agent.runtime import Runtime
from lull_runtime.config.settings_file import SettingsFile
from lull_runtime.errors import LullError, NotFoundError, SessionLockedError, SetupError
from lull_runtime.providers.catalog import Catalog
from lull_runtime.providers.endpoints import EndpointFlags
from lull_runtime.storage.live_sessions import live_sessions
from lull_runtime.storage.log import SessionLog
from lull_runtime.storage.redaction import Redactor
from lull_runtime.storage.store import Store
from lull_runtime.system.paths import Paths


async def create_session(options: Options, dialogs: Dialogs | None = None) -> Session:
    """Make a session that is not started yet, so that a front end can listen from the first event on."""
    cwd = Path(options.cwd or os.getcwd()).expanduser().resolve()
    if not cwd.is_dir():
        raise SetupError(f"{cwd} is not a folder")
    try:
        check_scopes(options.scopes)
    except LullError as error:
        raise SetupError(f"--scopes: {error}") from None
    paths = Paths.locate(options.home)
    settings = SettingsFile(paths, cwd)
    settings.load(options.trust)
    # Opening the log needs the keys to redact, and the final catalog needs the endpoint that the log names.
    catalog = Catalog(settings, paths)
    redactor = Redactor(lambda: catalog.secrets())
    store = Store(paths.sessions, cwd, redactor, persist=options.persist)
    opening_dialogs = None if options.unattended else dialogs
    log = await _open_log(store, options, opening_dialogs, cwd)
    try:
        endpoint = _endpoint(options, log, store)
        catalog = Catalog(settings, paths, endpoint)
        for name, (provider, models) in options.providers.items():
            catalog.register(name, provider, models)
        budget = Budget(options.max_steps, options.max_cost)
        runtime = Runtime(cwd, paths, catalog, redactor, store, log, budget, options.heartbeat)
        catalog.notices.show = lambda text: runtime.notify(redactor.lenient(text), "warning")
        if endpoint.base_url and not any(mark in endpoint.base_url for mark in "@?"):  # these may hide a password
            stored = {"baseUrl": endpoint.base_url, "api": endpoint.api, "contextWindow": endpoint.context_window}
            runtime.selection.endpoint = stored
        if log.entries and options.interactive:
            await asyncio.to_thread(runtime.current.folds.catch_up)
        trust = ProjectTrust(settings, cwd, options.trust)
        if opening_dialogs and options.interactive and trust.needs_decision:
            await trust.ask(opening_dialogs)
        return Session(Lifecycle(runtime, options, settings, trust, dialogs))
    except BaseException:
        log.close()
        raise


async def _open_log(store: Store, options: Options, dialogs: Dialogs | None, cwd: Path) -> SessionLog:
    """Fork, open or create the session that the options ask for."""
    try:
        if options.fork:
            return store.fork(store.find(options.fork))
        path = store.find(options.session) if options.session else None
    except NotFoundError as error:
        raise SetupError(str(error)) from None
    if path is None and options.continue_last:
        path = store.last()
    if path is None:
        log = store.create()
        if options.continue_last:
            log.problems.append("This folder has no earlier session, so this is a new one.")
        return log
    try:
        log = await store.open_in_thread(path) if options.interactive else store.open(path)
    except SessionLockedError:
        question = f"{_describe_holder(path, options)}Go on in a fork of it?"
        if dialogs and await dialogs.confirm("This session is open in another process", question):
            return store.fork(path)
        raise
    folder = str(log.header.get("cwd", cwd))
    if dialogs and not os.path.isdir(folder):
        go_on = await dialogs.confirm(f"{folder} is gone", f"Go on with its session in {cwd}?")
        if not go_on:
            log.close()
            raise SetupError(f"the session's folder {folder} is gone; open the session from the folder to go on in")
    return log


def _describe_holder(path: Path, options: Options) -> str:
    """A line on the detached process that has the session open, which could not be attached to; else nothing."""
    for live in live_sessions(Paths.locate(options.home).live):
        if live.path == str(path) and live.detached:
            return f"It runs detached, in Lull {live.version}. To end it there: lull --stop {live.id[:8]}\n"
    return ""


def _endpoint(options: Options, log: SessionLog, store: Store) -> EndpointFlags:
    """The flags' endpoint, else the one that the session was using."""
    stored = store.endpoint(last_change(log), log.id, log.path)
    if options.base_url or options.model or stored is None:
        return EndpointFlags(options.base_url, options.api, options.context_window)
    window = options.context_window or stored.get("contextWindow")
    return EndpointFlags(stored.get("baseUrl"), options.api or stored.get("api"), window)
