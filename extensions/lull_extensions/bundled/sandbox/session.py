"""The sandbox of the current session: it starts with the first confined command, and ends with the session."""

import asyncio
import os
import socket
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from lull import (
    CommandContext,
    CommandOutput,
    Confinement,
    Context,
    ExtensionAPI,
    Launch,
    LullError,
    RunLaunch,
    SessionShutdown,
    ToolError,
    in_main_checkout,
    path_key,
)

from .access import FOR_PROJECT, Access, ProjectHosts
from .backend import TMP, Backend, SandboxError
from .connections import Listeners
from .destinations import name_of
from .environment import sandbox_environment
from .files import ProjectFiles
from .folder import SessionFolder
from .notes import FinishedCommand, note_for
from .probe import open_backend
from .proxy import Proxy


@dataclass(frozen=True)
class _Started:
    """A sandbox that runs, and has passed its probe."""

    backend: Backend
    files: ProjectFiles
    proxy_port: int


class SessionSandbox:
    """Runs the confined commands of a session and of its subagents."""

    def __init__(self, pi: ExtensionAPI, allow: Sequence[str], writable: Sequence[str]) -> None:
        self._pi = pi
        self._writable = writable
        self._root = pi.context.work_root
        project = in_main_checkout(self._root)
        self._project_key = path_key(project)
        hosts = ProjectHosts(lambda: pi.data_dir / "hosts" / f"{self._project_key}.json", project)
        self._access = Access(pi, allow, hosts)
        self._task: asyncio.Task[None] | None = None  # holds the sandbox open
        self._outcome: asyncio.Future[_Started | SandboxError] | None = None
        for text in writable:
            if not os.path.exists(self._root / os.path.expanduser(text)):
                pi.context.ui.notify(f"In writable under [extensions.sandbox], {text} does not exist.", "warning")
        pi.on("session_shutdown", self._on_session_shutdown)
        pi.events.on("permissions:mode", self._access.follow_mode)

    @property
    def _cache(self) -> Path:
        """The folder of the project's caches. Raises OSError if Lull's data folder cannot be written."""
        return self._pi.data_dir / "caches" / self._project_key

    async def problem(self) -> str | None:
        """Why there is no working sandbox, with the cure; `None` if there is one."""
        started = await self._start()
        return str(started) if isinstance(started, SandboxError) else None

    async def run(self, launch: Launch, confinement: Confinement, run: RunLaunch) -> CommandOutput:
        """Run a command inside. Raises ToolError, and runs nothing, if there is no working sandbox."""
        started = await self._start()
        if isinstance(started, SandboxError):
            raise ToolError(f"The command was not run, because the sandbox does not work: {started}")
        backend = started.backend
        files = started.files
        command = " ".join(launch.argv)
        if confinement.root not in (None, self._root):
            files, confinement = await asyncio.to_thread(self._for_subagent, files, confinement, launch)
        if backend.has_own_tmp:
            files.show_what_is_named(command, launch.env)
        current_run = self._pi.context.run
        layout = await asyncio.to_thread(files.layout, confinement, launch.env, current_run and current_run.id)
        temp = TMP if backend.has_own_tmp else files.temp
        env = sandbox_environment(launch.env, cache=files.cache, temp=temp, proxy_port=started.proxy_port)
        cwd = launch.cwd
        if not os.path.isdir(self._pi.context.cwd) and not layout.shows(cwd):
            cwd = files.temp  # the stand-in for the working folder lies in the host's /tmp
        argv = backend.wrap(launch.argv, cwd, layout)

        missing = [path for path in started.files.loaded_by_lull if not os.path.lexists(path)]
        try:
            async with self._access.watching() as attempts, backend.running():
                result = await run(replace(launch, argv=tuple(argv), env=env, confinement=None))
        finally:
            self._distrust_if_created(missing, started.files.root)
        finished = FinishedCommand(
            command=command,
            result=result,
            layout=layout,
            read_only=confinement.read_only,
            has_own_tmp=backend.has_own_tmp,
            attempts=attempts,
            closed_ports=backend.closed_ports(),
            refusal=self._access.refusal,
        )
        note = note_for(finished)
        return result.with_note(note) if note else result

    async def locate(self, path: Path, *, create: bool) -> Path | None:
        """Where the file really is that commands know by this path, if it is one of their own /tmp."""
        started = await self._start()
        if isinstance(started, SandboxError) or not started.backend.has_own_tmp:
            return None
        return started.files.locate(path, create=create)

    async def run_slash_command(self, args: str, ctx: CommandContext) -> str:
        """Carry out `/sandbox`, and return the text to show."""
        match args.split():
            case []:
                return await self._describe()
            case ["allow", address]:
                ctx.require_scope("approve", "/sandbox allow")
                name = name_of(address)
                self._access.allow(name, FOR_PROJECT)
                self._access.withdraw_question(name)
                return f"Commands in this project may reach {name}."
            case ["forget"]:
                ctx.require_scope("approve", "/sandbox forget")
                self._access.forget_all()
                return "Every host and local port asks again in this project."
        raise LullError("use /sandbox, /sandbox allow HOST[:PORT] or /sandbox forget")

    def _for_subagent(
        self, project: ProjectFiles, confinement: Confinement, launch: Launch
    ) -> tuple[ProjectFiles, Confinement]:
        """The folders of a subagent that works elsewhere. The project is read-only to it, and its secrets hidden."""
        assert confinement.root is not None
        files = ProjectFiles(
            confinement.root, launch.cwd, self._folder(), self._cache, self._pi.lull_dirs, self._writable
        )
        hidden = project.layout(confinement, launch.env, launch.call_id).hidden
        return files, replace(confinement, hidden_paths=(*confinement.hidden_paths, *hidden))

    async def _describe(self) -> str:
        started = await self._start()
        if isinstance(started, SandboxError):
            return f"There is no working sandbox: {started}."
        lines = [
            f"The sandbox is {started.backend.name}, and it has passed its probe.",
            f"Temporary files: {started.files.temp}",
            f"Caches: {started.files.cache}",
        ]
        return "\n".join([*lines, *self._access.describe()])

    async def _start(self) -> _Started | SandboxError:
        """Start the sandbox unless it runs, or has failed to start. One that has died is replaced."""
        if not os.path.isdir(self._root):
            return SandboxError(f"the project's folder {self._root} was renamed or removed")
        if self._task and self._outcome and self._outcome.done():
            started = self._outcome.result()
            if isinstance(started, _Started) and (self._task.done() or not started.backend.is_alive):
                self._task.cancel()
                self._outcome = None
        if self._outcome is None:
            outcome = self._outcome = asyncio.get_running_loop().create_future()
            self._task = self._pi.spawn(self._hold_open(outcome))
            self._task.add_done_callback(lambda _: _settle(outcome, SandboxError("it was stopped as it started")))
        return await asyncio.shield(self._outcome)

    async def _hold_open(self, outcome: "asyncio.Future[_Started | SandboxError]") -> None:
        pi = self._pi
        try:
            _check_project(self._root)
            folder = self._folder()
            open_process = partial(pi.open_process, cwd=self._root)  # the working folder may be gone
            with closing(Listeners()) as listeners:
                async with open_backend(open_process, folder, listeners, self._access) as backend:
                    files = await asyncio.to_thread(
                        ProjectFiles, self._root, pi.context.cwd, folder, self._cache, pi.lull_dirs, self._writable
                    )
                    proxy_socket = backend.new_socket(socket.AF_INET)
                    await listeners.listen(proxy_socket, ("127.0.0.1", 0), Proxy(backend, self._access).serve)
                    proxy_port = proxy_socket.getsockname()[1]
                    backend.keep_private(proxy_port)
                    outcome.set_result(_Started(backend, files, proxy_port))
                    await asyncio.Event().wait()
        except (SandboxError, OSError) as error:
            why = str(error)
            if isinstance(error, OSError) and error.filename:
                why = f"cannot use {error.filename}: {error.strerror}"
            _settle(outcome, SandboxError(why))
            if pi.memory.get("told") != why:
                pi.memory["told"] = why
                pi.context.ui.notify(f"No sandbox, so commands that change things ask first: {why}.", "warning")

    def _folder(self) -> SessionFolder:
        """The session's private folder, which a reload keeps."""
        folder: SessionFolder | None = self._pi.memory.get("folder")
        if folder is None or not folder.path.is_dir():
            folder = self._pi.memory["folder"] = SessionFolder()
        return folder

    def _distrust_if_created(self, missing: Sequence[Path], root: Path) -> None:
        """What does not exist cannot be guarded, so a command may have made something that Lull would load."""
        created = [path.relative_to(root) for path in missing if os.path.lexists(path)]
        if created and self._pi.context.project_trusted:
            self._pi.set_project_trust(False)
            text = f"{created[0]} appeared while a command ran. Check it, then /trust the project again."
            self._pi.context.ui.notify(text, "warning")

    async def _on_session_shutdown(self, event: SessionShutdown, ctx: Context) -> None:
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])
        self._task = self._outcome = None
        if event.reason == "reload":
            return
        self._access.forget_session()
        folder = self._pi.memory.pop("folder", None)
        if folder:
            await asyncio.to_thread(folder.close)


def _check_project(root: Path) -> None:
    """Raise SandboxError for a project that a sandbox cannot serve."""
    if root == Path("/"):
        raise SandboxError("the project is the whole file system; start Lull in the project's folder")
    if os.geteuid() == 0 and root.stat().st_uid != 0:
        raise SandboxError("root has no rights over another user's files in a sandbox; run Lull as the project's owner")


def _settle(outcome: "asyncio.Future[_Started | SandboxError]", error: SandboxError) -> None:
    if not outcome.done():
        outcome.set_result(error)
