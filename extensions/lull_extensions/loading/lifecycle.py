"""Loads, reloads, disables and unloads extensions, together with the settings and resources that go with them."""

import asyncio
import inspect
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from lull_extensions import function_tools
from lull_extensions.api import ExtensionAPI
from lull_extensions.calling import HANDLER_GRACE, require_signature
from lull_extensions.commands import RESERVED, Command, make_command
from lull_extensions.context import CommandContext
from lull_extensions.extension import Extension, ExtensionInfo
from lull_extensions.loading.importer import Snapshot
from lull_extensions.loading.results import LoadFailure
from lull_extensions.loading.sources import POLICY, Source, find_sources
from lull_extensions.registration import check_descriptor
from lull_runtime.agent.admissions import Send
from lull_runtime.config.instructions import load_instructions
from lull_runtime.config.search_paths import load_resources, project_has_config
from lull_runtime.config.skills import Skill
from lull_runtime.config.system_prompt import system_prompt
from lull_runtime.errors import LullError, NotFoundError, RegistrationError, SetupError, suggest
from lull_runtime.events import Cleanup, ExtensionError, Origin, SessionShutdown
from lull_runtime.storage.log import FORGET, STATE, record, record_data
from lull_runtime.system import tasks
from lull_runtime.system.pacing import give_way

if TYPE_CHECKING:
    from lull_extensions.host import Host


def reference_path() -> Path:
    """The extension reference: beside the code in a wheel, under docs/ in a checkout."""
    shipped = Path(__file__).parents[1] / "docs" / "extensions.md"
    return shipped if shipped.exists() else Path(__file__).parents[3] / "docs" / "extensions.md"


class Lifecycle:
    def __init__(self, host: "Host") -> None:
        self._host = host
        self._runtime = host.runtime
        self._infos: list[ExtensionInfo] = []
        self.trust = host.options.trust  # None: as stored
        self.problems: list[str] = []  # of the latest load: settings, instructions, skills
        self.failures: list[LoadFailure] = []
        self.instructions: list[tuple[Path, str]] = []
        host.runtime.on_leave = self._leave_session
        host.runtime.on_enter = self._drop_orphaned_messages

    @property
    def trusted(self) -> bool:
        return bool(self._host.settings.trust if self.trust is None else self.trust)

    def infos(self) -> list[ExtensionInfo]:
        live = {extension.id: tuple(extension.errors) for extension in self._host.loaded}
        return [
            ExtensionInfo(i.id, i.source, i.path, i.state, live.get(i.id, ())) if i.state == "loaded" else i
            for i in self._infos
        ]

    async def load(self, working: dict[str, Extension] | None = None) -> None:
        host, runtime = self._host, self._runtime
        runtime.catalog.settings = settings = host.settings.load(self.trust)
        self._infos, self.failures, self.problems = [], [], list(host.settings.problems)
        if not self.trusted and self.trust is None and host.settings.trust is None and project_has_config(runtime.cwd):
            self.problems.append(
                "This project has its own Lull files, which are not loaded until you trust it: /trust or --trust."
            )
        discover = host.options.discover_extensions
        sources = find_sources(
            runtime.paths, runtime.cwd, host.options.extensions, trusted=self.trusted, discover=discover
        )
        if host.options.interactive and any(source.kind != "bundled" and source.path for source in sources):
            await asyncio.to_thread(function_tools.warm_up)  # `setup` runs on the loop, where it would hold up keys
        for at, source in enumerate(sources):
            # Asking for it with -e outranks the setting.
            if source.id in settings.disabled_extensions and source.kind != "given":
                self._note(source, "disabled")
            elif source.kind == "bundled" and source.id != POLICY and any(s.id == source.id for s in sources[at + 1 :]):
                self._note(source, "replaced")
                self.problems.append(f'Your extension "{source.id}" replaces the bundled one of that name.')
            else:
                await self._load_one(source, (working or {}).get(source.id))
                if host.options.interactive and source.kind != "bundled":
                    await give_way()
        self._load_resources()
        host.ready.set()
        host.merge_redactors()

    def announce_problems(self) -> None:
        for problem in self.problems:
            self._runtime.bus.notify(problem, "warning")
        for failure in self.failures:
            self._runtime.bus.post(ExtensionError(failure.extension, "load", failure.error))

    async def reload(self, continue_with: str | None, asker: Extension) -> bool:
        host, runtime = self._host, self._runtime
        if continue_with is not None:
            host.commands.refuse_command_text(continue_with)
        await runtime.bus.emit(SessionShutdown("reload", runtime.log.id))
        await runtime.bus.emit(Cleanup("restart", runtime.log.id))
        await _end_tasks(host.loaded)
        await runtime.driver.quiet()
        host.ready.clear()
        for child in list(runtime.driver.children):  # it would go on while no gate or filter is loaded
            child.abort()
        working = {extension.id: extension for extension in host.loaded}
        await self._unload(list(host.loaded), "its extension was reloaded")
        runtime.toolbox.inactive = frozenset()
        await self.load(working)
        await runtime.announce_session("reload")
        self.announce_problems()
        await host.jobs.clean_up(orphans_only=True)
        if continue_with is not None:
            errors = "".join(f"\n- {failure.extension}: {failure.error}" for failure in self.failures)
            text = continue_with + (f"\n\nThese extensions failed to load:{errors}" if errors else "")
            sent = await runtime.admissions.send(Send(text, Origin(host.name_of(asker), "continuation"), "follow_up"))
            if runtime.driver.aborted:
                runtime.inbox.park(lambda item: item.key == sent.id)
        return True

    async def set_enabled(self, extension_id: str, enabled: bool) -> None:
        host, runtime = self._host, self._runtime
        if extension_id not in (known := [info.id for info in self._infos]):
            raise NotFoundError(f'unknown extension "{extension_id}"{suggest(extension_id, known)}')
        others = [name for name in runtime.settings.disabled_extensions if name != extension_id]
        host.settings.save(["disabled_extensions"], others if enabled else [*others, extension_id])
        runtime.catalog.settings = host.settings.current
        if enabled:
            await self.reload(None, host.core)
        elif extension := host.owner(lambda extension: extension.id == extension_id):
            event = Cleanup("disable", runtime.log.id)
            runtime.bus.show(event)
            await host.dispatcher.dispatch(event, to=extension)
            await host.jobs.clean_up(extension_id)
            await _end_tasks([extension])
            await self._unload([extension], "its extension was disabled")
            host.merge_redactors()
            if any((record_data(e, STATE) or {}).get("extension") == extension_id for e in runtime.log.entries):
                runtime.log.append(record(FORGET, {"extension": extension_id}))
        if not enabled:
            self._infos = [
                ExtensionInfo(i.id, i.source, i.path, "disabled") if i.id == extension_id else i for i in self._infos
            ]
            self._drop_orphaned_messages()

    async def shut_down(self) -> None:
        host, runtime = self._host, self._runtime
        if runtime.started:
            await runtime.bus.emit(SessionShutdown("exit", runtime.log.id))
            await runtime.bus.emit(Cleanup("restart", runtime.log.id))
        await host.jobs.clean_up()
        await _end_tasks(host.loaded)
        await self._unload(list(host.loaded), "the session was closed")

    async def _load_one(self, source: Source, working: Extension | None) -> None:
        taken = self._host.owner(lambda extension: extension.id == source.id)
        if taken or source.problem or source.id == self._host.core.id:
            other = taken.source.path or taken.source.kind if taken else "Lull"
            cause = source.problem or f'{source.path}: the id "{source.id}" is taken by {other}; rename one'
            self._fail(source, LoadFailure(source.id, cause, source.path))
            return
        if (error := await self._set_up(source)) is None:
            self._note(source, "loaded")
        elif working and working.source == source and await self._set_up(source, working.importer.snapshot) is None:
            error = replace(error, fell_back=True)
            self._host.loaded[-1].errors.append(error.error)
            self.failures.append(error)
            self._note(source, "loaded")
        else:
            self._fail(source, error)

    async def _set_up(self, source: Source, snapshot: Snapshot | None = None) -> LoadFailure | None:
        host, runtime = self._host, self._runtime
        trusted = source.kind == "bundled" or source.id in runtime.settings.trusted_extensions
        extension, inactive = Extension(source, trusted=trusted, snapshot=snapshot), runtime.toolbox.inactive

        async def finish(rest: object) -> None:
            await rest  # type: ignore[misc]
            extension.in_setup = False

        def set_up() -> object:
            setup = extension.importer.load()
            require_signature(setup, "setup", "pi")
            result = setup(ExtensionAPI(host, extension))
            extension.in_setup = inspect.isawaitable(result)
            return finish(result) if extension.in_setup else None

        host.loaded.append(extension)
        extension.in_setup = True
        try:
            await host.caller.call(extension, "the setup", set_up)
            for call in extension.unapplied:
                raise RegistrationError(f"pi.{call} was given no function; pass one, or put an @ before it")
            for descriptor in extension.descriptors.values():
                check_descriptor(host, extension, descriptor)
        except Exception as error:
            await self._unload([extension], None)
            runtime.toolbox.inactive = inactive
            if isinstance(error, SetupError) and not runtime.started and source.kind == "bundled":
                raise  # a wrong value for one of its flags
            cause = runtime.redactor.lenient(extension.locate(error))
            return LoadFailure(source.id, cause, source.path, isinstance(error, ModuleNotFoundError))
        return None

    async def _unload(self, extensions: list[Extension], why: str | None) -> None:
        host, runtime = self._host, self._runtime
        # Their own `finally` blocks may still use `pi`.
        await tasks.stop([task for extension in extensions for task in extension.tasks], HANDLER_GRACE)
        for extension in extensions:
            extension.alive = False
            host.loaded.remove(extension)
            host.jobs.suspend(extension)
            host.flags.forget(extension.id)
            for name in extension.providers:
                runtime.catalog.unregister(name)
            for close in list(extension.on_unload):
                close()
            for task in extension.tasks:
                task.cancel()
            extension.importer.unload()
        ids = {extension.id for extension in extensions}
        for handle in runtime.driver.idle.withdraw(lambda handle: handle.extension in ids, "dropped"):
            if why:
                runtime.bus.notify(f"Dropped {handle.label} from the idle queue: {why}.", "warning")
        host.merge_handlers()
        host.merge_tools()

    async def _leave_session(self) -> None:
        host = self._host
        await host.jobs.clean_up()
        await _end_tasks(host.loaded, of_session_only=True)

    def _drop_orphaned_messages(self) -> None:
        # One that failed to load keeps its messages: it may be mended.
        present = {None, self._host.core.id, *(info.id for info in self._infos if info.state in ("loaded", "failed"))}
        self._runtime.admissions.remove(
            self._runtime.inbox.where(lambda item: item.extension not in present), "dropped"
        )

    def _note(self, source: Source, state: Literal["loaded", "failed", "disabled", "replaced"], *errors: str) -> None:
        self._infos.append(ExtensionInfo(source.id, source.kind, source.path, state, errors))

    def _fail(self, source: Source, error: LoadFailure) -> None:
        self._note(source, "failed", error.error)
        self.failures.append(error)

    def _load_resources(self) -> None:
        host, runtime = self._host, self._runtime
        self.instructions, problems = load_instructions(runtime.paths, runtime.cwd)
        resources = load_resources(runtime.paths, runtime.cwd, self.trusted)
        self.problems += problems + resources.problems
        extending = (
            f"To extend Lull itself, read {reference_path()} and write the extension into {runtime.paths.extensions}."
        )
        runtime.system = system_prompt(runtime.cwd, self.instructions, extending, resources.skills_prompt())
        host.commands.from_resources = {}
        taken = RESERVED | host.commands.all.keys()
        prompts = [
            (f"skill:{skill.name}", skill.description, skill.path, partial(_invoke, skill), "")
            for skill in resources.skills
        ]
        for name, description, path, expand, hint in prompts + [
            (t.name, t.description, t.path, t.expand, t.argument_hint) for t in resources.templates
        ]:
            try:
                if name in taken:
                    raise LullError(f"/{name} is a command already")
                host.commands.from_resources[name] = replace(
                    self._prompt_command(name, description, expand), argument_hint=hint
                )
            except LullError as error:
                self.problems.append(f"{path}: not loaded: {error}; rename it")

    def _prompt_command(self, name: str, description: str, expand: Callable[[str], str]) -> Command:
        async def send(args: str, context: CommandContext) -> None:
            admissions = self._runtime.admissions
            if context._turn:  # an extension queued it, so it is not something that the user typed
                await admissions.send(Send(expand(args), Origin(None, "command"), "follow_up"))
            else:
                await admissions.typed(expand(args), (), "steer")

        return make_command(self._host.core, name, send, description, ("write",), None)


async def _end_tasks(extensions: list[Extension], *, of_session_only: bool = False) -> None:
    await asyncio.sleep(0)  # a subscriber has yet to read the last notices
    owned = [pair for extension in extensions for pair in extension.tasks.items()]
    await tasks.stop([task for task, of_session in owned if of_session or not of_session_only], HANDLER_GRACE)


def _invoke(skill: Skill, args: str) -> str:
    return f'<skill name="{skill.name}" folder="{skill.path.parent}">\n{skill.body()}\n</skill>\n\n{args}'.strip()
