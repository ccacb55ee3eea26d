"""Lists the app's slash commands and registers them with the session. Each is imported when it is first used."""

from importlib import import_module
from typing import NamedTuple

from lull_extensions.commands import Command, Completer
from lull_extensions.context import CommandContext
from lull_extensions.session import Session
from lull_runtime.errors import LullError
from lull_themes import theme_names
from lull_tui.view import View


class _AppCommand(NamedTuple):
    """Where a command's function is. It is called as `function(view, session, context)`.

    One that `takes_argument` also gets the argument, if one was typed. For any other, an argument goes to the
    session's own command of that name: `/model` opens the list, and `/model NAME` needs no screen.
    """

    module: str
    function: str
    description: str
    takes_argument: bool = False


_COMMANDS = {
    "help": _AppCommand("help", "list_commands", "List the commands"),
    "hotkeys": _AppCommand("help", "list_keys", "List the keys"),
    "context": _AppCommand("context", "show_context", "Show what fills the model's window, and what it was last sent"),
    "copy": _AppCommand("basics", "copy_answer", "Copy the last answer"),
    "detach": _AppCommand("basics", "detach", "Leave the session running, and go back to the shell"),
    "quit": _AppCommand("basics", "quit_app", "Quit"),
    "model": _AppCommand("models", "choose_model", "Choose a model"),
    "thinking": _AppCommand("models", "choose_thinking", "Choose how much the model thinks"),
    "login": _AppCommand("login", "login", "Sign in, or add an API key or a local server", takes_argument=True),
    "logout": _AppCommand("login", "logout", "Sign out, or remove a stored API key", takes_argument=True),
    "settings": _AppCommand("settings", "change_settings", "Change the settings"),
    "theme": _AppCommand("settings", "choose_theme", "Choose the colours", takes_argument=True),
    "extensions": _AppCommand("extensions", "manage_extensions", "List, enable and disable extensions"),
    "resume": _AppCommand("sessions", "resume", "Open another session"),
    "fork": _AppCommand("sessions", "fork", "Start a new session from an earlier prompt", takes_argument=True),
    "tree": _AppCommand("tree", "navigate_tree", "Go to another point of this session"),
}


def register_commands(view: View, session: Session) -> None:
    """Add the app's commands to the session, in place of its own of the same name."""
    built_in = {command.name: command for command in session.commands()}
    completers: dict[str, Completer] = {
        "login": lambda _: [provider.name for provider in session.catalog.providers()],
        "logout": lambda _: list(session.catalog.credentials.stored()),
        "theme": lambda _: theme_names(*session.theme_folders),
    }
    for name in _COMMANDS:
        _register(view, session, name, built_in.get(name), completers.get(name))


def _register(view: View, session: Session, name: str, built_in: Command | None, complete: Completer | None) -> None:
    command = _COMMANDS[name]

    async def run(argument: str, context: CommandContext) -> object:
        if argument and not command.takes_argument:
            if built_in is None:
                raise LullError(f"/{name} takes no arguments")
            return await _run_built_in(built_in, argument, context)
        function = getattr(import_module(f"lull_tui.commands.{command.module}"), command.function)
        if argument:
            return await function(view, session, context, argument)
        return await function(view, session, context)

    if built_in:
        session.register_command(name, run, command.description, built_in.required_scopes, built_in.complete)
    else:
        session.register_command(name, run, command.description, complete=complete)


async def _run_built_in(command: Command, argument: str, context: CommandContext) -> object:
    result = command.handler(argument, context)
    if result is None or isinstance(result, str):
        return result
    return await result
