"""Loads, reloads, disables and unloads extensions, together with the settings and resources that go with them."""

import asyncio
import inspect
from collections.abc import Awaitable
from dataclasses import replace

from lull_extensions import tool_schemas
from lull_extensions.api import ExtensionAPI
from lull_extensions.calling import HANDLER_GRACE, require_signature
from lull_extensions.extension import Extension
from lull_extensions.host import Host
from lull_extensions.load_results import LoadFailure
from lull_extensions.loading.importer import Snapshot
from lull_extensions.loading.sources import POLICY, Source, find_sources, reference_path
from lull_extensions.options import Options
from lull_extensions.prompt_commands import set_prompt_commands
from lull_extensions.registration import check_descriptor
from lull_extensions.resource_folders import resource_folders
from lull_extensions.screen_registration import unmatched_renderers
from lull_extensions.trust import ProjectTrust
from lull_extensions.ui import Dialogs
from lull_runtime.agent.admissions import Send
from lull_runtime.agent.context_files import KnownFiles
from lull_runtime.agent.runtime import Runtime
from lull_runtime.config.instructions import load_instructions
from lull_runtime.config.search_paths import load_resources
from lull_runtime.config.settings_file import SettingsFile
from lull_runtime.config.system_prompt import HOW_TO_WORK, ROLE, Guidance, system_prompt
from lull_runtime.errors import NotFoundError, RegistrationError, SetupError, suggest
from lull_runtime.events import Cleanup, ExtensionError, Origin, SessionShutdown
from lull_runtime.storage import voided
from lull_runtime.system import tasks
from lull_runtime.system.pacing import give_way

UNTRUSTED = "This project has its own Lull files, which are not loaded until you trust it: /trust or --trust."


class Lifecycle:
    """Attaches extensions to a runtime, and takes them through their generations."""

    def __init__(
        self, runtime: Runtime, options: Options, settings: SettingsFile, trust: ProjectTrust, dialogs: Dialogs | None
    ) -> None:
        self.host = Host(runtime, options, settings, trust, dialogs, reloader=self)
        self._runtime = runtime
        self._registry = self.host.registry
        self._results = self.host.results
        self.left_out: set[str] = set()  # the ids of the extensions that the user chose to go on without
        runtime.on_leave = self._leave_session
        runtime.on_enter = self._enter_session
        if options.system_prompt is None:
            runtime.facts.turn_on(self._facts_of_extensions)
        self._set_up_core()

    async def load(self, previous: dict[str, Extension] | None = None) -> None:
        """Read the settings, and load a generation. One whose source fails falls back to its `previous` version."""
        host = self.host
        options = host.options
        host.settings.load(host.trust.override)
        self._results.clear()
        self._results.problems += host.settings.problems
        if host.trust.needs_decision:
            self._results.problems.append(UNTRUSTED)
        sources = find_sources(
            self._runtime.paths,
            self._runtime.cwd,
            options.extensions,
            trusted=host.trust.is_trusted,
            discover=options.discover_extensions,
            warnings=self._results.problems,
        )
        if options.interactive and any(source.kind != "bundled" and source.path for source in sources):
            await asyncio.to_thread(tool_schemas.warm_up)  # `setup` runs on the loop, where it would hold up keys
        for index, source in enumerate(sources):
            # Asking for it with -e outranks the setting.
            if source.id in host.settings.current.disabled_extensions and source.kind != "given":
                self._results.note(source, "disabled")
                self._results.problems += self._warnings_without(source)
            elif _is_replaced(source, sources[index + 1 :]):
                self._results.note(source, "replaced")
                self._results.problems.append(f'Your extension "{source.id}" replaces the bundled one of that name.')
            else:
                await self._load_one(source, (previous or {}).get(source.id))
                if options.interactive and source.kind != "bundled":
                    await give_way()
        self._void_disabled()
        self._results.problems += self._load_resources()
        self._registry.ready.set()
        self._registry.merge_redactors()

    def announce_problems(self) -> None:
        """Tell the user what went wrong in the latest load."""
        unmatched = unmatched_renderers(self._registry, set(self._runtime.toolbox.all))
        for problem in [*self._results.problems, *unmatched]:
            self._runtime.notify(problem, "warning")
        for failure in self._results.failures:
            self._runtime.post(ExtensionError(failure.extension, "load", failure.error))

    async def reload(self, continue_with: str | None, asker: Extension) -> bool:
        """Replace the generation with a new one, and then start a run with `continue_with`, if given."""
        runtime = self._runtime
        self.host.commands.refuse_command_text(continue_with)
        await runtime.emit(SessionShutdown("reload", runtime.session.id))
        await runtime.emit(Cleanup("restart", runtime.session.id))
        await _end_tasks(self._registry.loaded)
        await runtime.wait_until_quiet()
        self._registry.ready.clear()
        for child in self.host.binding.open_children:
            child.runtime.abort()  # it would go on while no gate or filter is loaded
        previous = {extension.id: extension for extension in self._registry.loaded}
        await self._unload(list(self._registry.loaded), "its extension was reloaded")
        runtime.toolbox.inactive = frozenset()
        await self.load(previous)
        await runtime.announce_session("reload")
        self.announce_problems()
        await self.host.jobs.clean_up(orphans_only=True)
        if continue_with is not None:
            await self._continue(continue_with, asker)
        return True

    async def set_enabled(self, extension_id: str, enabled: bool) -> bool:
        """Save the choice, and act on it. Enabling reloads; disabling unloads just that extension."""
        known = [info.id for info in self._results.infos()]
        if extension_id not in known:
            raise NotFoundError(f'unknown extension "{extension_id}"{suggest(extension_id, known)}')
        disabled = [name for name in self.host.settings.disabled_by_user if name != extension_id]
        if not enabled:
            disabled.append(extension_id)
        self.host.settings.save(["disabled_extensions"], disabled)
        if enabled:
            return await self.reload(None, self._registry.core)
        for extension in list(self._registry.loaded):
            if extension.id == extension_id:
                await self._disable(extension)
                for warning in self._warnings_without(extension.source):
                    self._runtime.notify(warning, "warning")
        voided.void(self._runtime.paths.sessions, extension_id)
        self._results.note_disabled(extension_id)
        self._drop_orphaned_messages()
        return True

    async def shut_down(self) -> None:
        """Send the last events, and unload every extension."""
        runtime = self._runtime
        if runtime.started:
            await runtime.emit(SessionShutdown("exit", runtime.session.id))
            await runtime.emit(Cleanup("restart", runtime.session.id))
        await self.host.jobs.clean_up()
        await _end_tasks(self._registry.all)
        await self._unload(list(self._registry.loaded), "the session was closed")

    def _warnings_without(self, disabled: Source) -> list[str]:
        """What the user may not know to have turned off with this extension."""
        if disabled.kind != "bundled" or disabled.id != "claude":
            return []
        from lull_extensions.unread_hooks import unread_hooks

        return unread_hooks(self._runtime.paths.config, self._runtime.cwd, trusted=self.host.trust.is_trusted)

    def _void_disabled(self) -> None:
        """Void what the user's settings disable, unless -e or the project's settings have loaded it after all."""
        in_use = {extension.id for extension in self._registry.loaded}
        listed = self.host.settings.disabled_by_user
        if voided.void_newly_listed(self._runtime.paths.sessions, listed, in_use) and self._runtime.started:
            self._enter_session()

    def _set_up_core(self) -> None:
        """The core commands are there before the session starts, so that a front end can put its own in front."""
        core = self._registry.core
        core.in_setup = True
        setup = core.importer.load()
        setup(ExtensionAPI(self.host, core))
        core.in_setup = False

    async def _load_one(self, source: Source, previous: Extension | None) -> None:
        problem = source.problem or self._id_clash(source)
        if source.id in self.left_out:
            problem = "it is left out until Lull is restarted, as you chose"
        if problem:
            self._results.note(source, "failed", LoadFailure(source.id, problem, source.path))
            return
        failure = await self._set_up(source)
        if failure is None:
            self._results.note(source, "loaded")
        elif previous and previous.source == source and await self._set_up(source, previous.importer.snapshot) is None:
            failure = replace(failure, fell_back=True)
            self._registry.loaded[-1].note_error(failure.error)
            self._results.note(source, "loaded", failure)
        else:
            self._results.note(source, "failed", failure)

    def _id_clash(self, source: Source) -> str | None:
        other = self._registry.get(source.id)
        if other is None:
            return None
        owner = "Lull" if other is self._registry.core else other.source.path or other.source.kind
        return f'{source.path}: the id "{source.id}" is taken by {owner}; rename one'

    async def _set_up(self, source: Source, snapshot: Snapshot | None = None) -> LoadFailure | None:
        """Import an extension and run its `setup`. If that fails, nothing that it registered remains."""
        runtime = self._runtime
        trusted = source.kind == "bundled" or source.id in runtime.settings.trusted_extensions
        extension = Extension(source, trusted=trusted, snapshot=snapshot)
        inactive_before = runtime.toolbox.inactive
        self._registry.loaded.append(extension)
        extension.in_setup = True
        try:
            await self.host.caller.call(extension, "the setup", self._call_setup, extension)
            if extension.unapplied:
                call = extension.unapplied[0]
                raise RegistrationError(f"pi.{call} was given no function; pass one, or put an @ before it")
            for descriptor in extension.descriptors.values():
                check_descriptor(descriptor, self.host.states.of(extension), self.host.commands)
        except Exception as error:
            await self._unload([extension], None)
            runtime.toolbox.inactive = inactive_before
            if isinstance(error, SetupError) and not runtime.started and source.kind == "bundled":
                raise  # a wrong value for one of its flags
            cause = runtime.redactor.lenient(extension.locate(error))
            return LoadFailure(source.id, cause, source.path, missing_module=isinstance(error, ModuleNotFoundError))
        return None

    def _call_setup(self, extension: Extension) -> Awaitable[None] | None:
        """Clears `in_setup` the moment that `setup` ends, before any task that it spawned takes its first step."""
        setup = extension.importer.load()
        require_signature(setup, "setup", "pi")
        result = setup(ExtensionAPI(self.host, extension))
        if not inspect.isawaitable(result):
            extension.in_setup = False
            return None

        async def finish() -> None:
            await result
            extension.in_setup = False

        return finish()

    def _load_resources(self) -> list[str]:
        """Read instructions, skills and templates, and build the system prompt from them. Returns the problems."""
        runtime = self._runtime
        options = self.host.options
        trusted = self.host.trust.is_trusted
        extensions = self._registry.loaded
        instructions, problems = load_instructions(runtime.paths, runtime.cwd, trusted)
        resources = load_resources(runtime.paths, runtime.cwd, trusted, resource_folders(extensions))
        runtime.context_files.known = KnownFiles(tuple(file.path for file in instructions), resources.skills, trusted)

        role = options.system_prompt
        sections = [resources.skills_prompt(), *(file.for_model() for file in instructions)]
        if role is None:
            role = ROLE
            folder = runtime.paths.extensions
            extending = f"To extend Lull itself, read {reference_path()} and write the extension into {folder}."
            sections = [HOW_TO_WORK, Guidance(extending), *sections]
        runtime.system = system_prompt(role, runtime.cwd, [*sections, options.append_system_prompt or ""])
        problems += resources.problems
        commands = self.host.commands
        return problems + set_prompt_commands(commands, self._registry.core, runtime.admissions, resources, extensions)

    def _facts_of_extensions(self) -> dict[str, str]:
        """The text that each extension has published as "fact"."""
        published = {extension.id: extension.published.get("fact") for extension in self._registry.loaded}
        return {f"extension {name}": text for name, text in published.items() if isinstance(text, str)}

    async def _continue(self, text: str, asker: Extension) -> None:
        """Start the run that follows a reload, and tell the model of any load errors."""
        if self._results.failures:
            text += "\n\nThese extensions failed to load:"
            text += "".join(f"\n- {failure.extension}: {failure.error}" for failure in self._results.failures)
        sent = await self._runtime.admissions.send(Send(text, Origin(asker.shown_id, "continuation"), "follow_up"))
        if self._runtime.aborted:
            self._runtime.admissions.park(sent.id)

    async def _disable(self, extension: Extension) -> None:
        event = Cleanup("disable", self._runtime.session.id)
        self._runtime.show(event)
        await self.host.dispatcher.dispatch(event, to=extension)
        await self.host.jobs.clean_up(extension.id)
        await _end_tasks([extension])
        await self._unload([extension], "its extension was disabled")
        self._registry.merge_redactors()
        self.host.states.erase_stored(extension.id)
        if resource_folders([extension]):
            self._load_resources()  # what is wrong with the other files has been told

    async def _unload(self, extensions: list[Extension], why: str | None) -> None:
        """Take back all that the extensions registered. `why` is told for each idle callback that is dropped."""
        host = self.host
        runtime = self._runtime
        # First, since the `finally` blocks of their tasks may still use `pi`.
        await tasks.stop([task for extension in extensions for task in extension.tasks], HANDLER_GRACE)
        for extension in extensions:
            extension.alive = False
            self._registry.loaded.remove(extension)
            host.jobs.suspend(extension)
            host.flags.forget(extension.id)
            host.commands.forget(extension)
            host.states.forget(extension)
            for name in extension.providers:
                runtime.catalog.unregister(name)
            for close in list(extension.on_unload):
                close()
            for task in extension.tasks:
                task.cancel()
            extension.importer.unload()
        ids = {extension.id for extension in extensions}
        for handle in runtime.idle.withdraw(lambda handle: handle.extension in ids, "dropped"):
            if why:
                runtime.notify(f"Dropped {handle.label} from the idle queue: {why}.", "warning")
        self._registry.merge_handlers()
        self._registry.merge_tools()

    async def _leave_session(self) -> None:
        await self.host.jobs.clean_up()
        await _end_tasks(self._registry.loaded, of_session_only=True)

    def _enter_session(self) -> None:
        """Clear the session of what extensions left in it before they were disabled, or went."""
        times = voided.voided_times(self._runtime.paths.sessions)
        if times:
            for extension_id in voided.with_void_state(self._runtime.session.entries(), times):
                self.host.states.erase_stored(extension_id)
            admissions = self._runtime.admissions
            void = admissions.pending(lambda item: item.data.get("sentAt", 0) < times.get(item.extension or "", 0))
            admissions.remove(void, "dropped")
        self._drop_orphaned_messages()

    def _drop_orphaned_messages(self) -> None:
        """Drop the messages of extensions that are gone. One that failed to load keeps them, as it may be fixed."""
        present = {None, self._registry.core.id}
        present.update(info.id for info in self._results.infos() if info.state in ("loaded", "failed"))
        admissions = self._runtime.admissions
        admissions.remove(admissions.pending(lambda item: item.extension not in present), "dropped")


def _is_replaced(source: Source, later: list[Source]) -> bool:
    """Whether a bundled extension gives way to a later one with the same id."""
    if source.kind != "bundled" or source.id == POLICY:
        return False
    return any(other.id == source.id for other in later)


async def _end_tasks(extensions: list[Extension], *, of_session_only: bool = False) -> None:
    await asyncio.sleep(0)  # a subscriber has yet to read the last notices
    ending = []
    for extension in extensions:
        for task, ends_with_session in extension.tasks.items():
            if ends_with_session or not of_session_only:
                ending.append(task)
    await tasks.stop(ending, HANDLER_GRACE)
