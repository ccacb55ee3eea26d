"""The process that `load_check.py` starts: it loads the extensions, and writes its reports into its scratch home."""

import json
import logging
import os
import sys
import threading
import time
from dataclasses import asdict, replace
from pathlib import Path
from typing import NoReturn

from lull._cli.load_check import QUOTED_CHARS, REPORTS_FILE, LoadReport, LoadRequest
from lull._process import event_loop
from lull._process.sessions import create_process_session
from lull_extensions.calling import RunningCode
from lull_extensions.extension import Extension
from lull_extensions.options import Options
from lull_extensions.session import Session
from lull_runtime.config.settings_file import SettingsFile
from lull_runtime.errors import LullError
from lull_runtime.events import ExtensionError, Notice, Notification
from lull_runtime.providers.scripted import ScriptedModel, say
from lull_runtime.system import files

POLL_SECONDS = 0.02


async def main(request: LoadRequest) -> NoReturn:
    """Open a session with a scripted model, and check the extensions in it."""
    sys.path += request.package_folders
    model = ScriptedModel()
    model.otherwise = say("Done.")
    options = Options(
        model=model.info.name,
        providers={model.info.provider: (model, [model.info])},
        extensions=request.paths,
        strict=False,
        trust=False,
    )
    session = await create_process_session(options)
    logging.disable()
    await _LoadCheck(session, request).run()


class _LoadCheck:
    """Takes one session through its load, and collects what each extension did."""

    def __init__(self, session: Session, request: LoadRequest) -> None:
        self._session = session
        self._supervisor = session.supervisor
        self._request = request
        self._reports = {name: LoadReport([name]) for name in request.ids}
        # The session's settings are a scratch copy, whose path and lines would mean nothing to the user.
        users_paths = replace(session.paths, config=Path(request.config_folder))
        self._users_settings = SettingsFile(users_paths, Path(request.cwd))
        self._users_settings.load()
        self._supervisor.check_extension_tables_in(self._users_settings)

    async def run(self) -> NoReturn:
        # A thread, as an extension that hangs may never give the event loop back.
        threading.Thread(target=self._enforce_time_limit, daemon=True).start()
        self._session.listen(self._on_event)
        try:
            if self._request.start_session:
                await self._session.start()
            else:
                await self._supervisor.load_only()
        except LullError as error:
            self._add_error(self._request.ids[0], str(error))

        found = {info.id for info in self._session.extensions()}
        for name in self._reports.keys() - found:
            self._add_error(name, "it was not found")
        for extension in self._supervisor.loaded:
            if extension.id in self._reports:
                self._reports[extension.id].registered = self._supervisor.registered(extension)
                if self._request.start_session:  # a mistake in the settings must not stop an install
                    self._check_settings(extension)
        if self._supervisor.is_started:
            await self._session.wait_for_idle()
        await self._session.close()
        self._write_reports_and_exit()

    def _check_settings(self, extension: Extension) -> None:
        for schema in extension.settings_schemas:
            _, problems = self._users_settings.for_extension(extension.id, schema)
            for problem in problems:
                self._add_error(extension.id, problem)

    def _on_event(self, event: Notice) -> None:
        if isinstance(event, ExtensionError) and event.during != "load":  # those are read from `load_failures`
            self._add_error(event.extension, f"{event.error} (in {event.during})")
        elif isinstance(event, Notification) and event.extension in self._reports:
            self._reports[event.extension].notes.append(event.text[:QUOTED_CHARS])

    def _add_error(self, extension: str, error: str) -> None:
        report = self._reports.setdefault(extension, LoadReport([extension]))
        if error not in report.errors:
            report.errors.append(error)

    def _enforce_time_limit(self) -> None:
        # The time that the bundled extensions take to load does not count.
        while not self._supervisor.is_ready and not any(e.id in self._reports for e in self._supervisor.loaded):
            time.sleep(POLL_SECONDS)
        time.sleep(self._request.seconds)

        running = self._running_code()
        if running:
            culprit = running[0].extension
            busy_with = "; ".join(f"{code.what} of {code.extension}" for code in running)
        else:
            culprit = self._request.ids[0]
            busy_with = "; ".join(self._session.status()) or "its own code"
        limit = f"{self._request.seconds:g} s"
        self._add_error(culprit, f"still busy after {limit}, in {busy_with}; use pi.spawn for long work")
        self._write_reports_and_exit()

    def _running_code(self) -> list[RunningCode]:
        """The extension code that the session is held up by."""
        in_setup = self._supervisor.in_setup
        if in_setup:
            return [RunningCode(in_setup.id, "the setup")]
        blocking = self._supervisor.blocking
        if blocking:
            return [blocking]
        return self._supervisor.awaited

    def _write_reports_and_exit(self) -> NoReturn:
        for failure in self._session.load_failures():
            if failure.extension in self._request.ids:
                self._add_error(failure.extension, failure.error)
                if failure.missing_module:
                    self._reports[failure.extension].import_error = failure.cause
        reports = [asdict(report) for report in self._reports.values()]
        files.write_whole(self._session.paths.data / REPORTS_FILE, json.dumps(reports).encode())
        os._exit(0)  # without waiting for an extension's threads


if __name__ == "__main__":
    event_loop.run(main(LoadRequest(**json.loads(sys.argv[1]))))
