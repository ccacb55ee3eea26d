"""The commands that need a screen. Each is imported when it is first used."""

from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

from lull_extensions.commands import Command, Completer
from lull_extensions.context import CommandContext
from lull_runtime.errors import LullError
from lull_themes import theme_names

if TYPE_CHECKING:
    from lull_tui.link import Link

# Each name with its module, function and description. The function takes the link and the command's context, and,
# if it is named in `register`'s completers, the argument. Otherwise an argument goes to the session's own command.
_COMMANDS = {
    "help": ("about", "list_commands", "List the commands"),
    "hotkeys": ("about", "list_keys", "List the keys"),
    "context": ("about", "show_context", "Show what fills the model's window, and what it was last sent"),
    "copy": ("about", "copy_answer", "Copy the last answer"),
    "quit": ("about", "leave", "Quit"),
    "model": ("models", "choose_model", "Choose a model"),
    "thinking": ("models", "choose_thinking", "Choose how much the model thinks"),
    "login": ("models", "login", "Add an API key or a local server"),
    "logout": ("models", "logout", "Remove a stored API key"),
    "settings": ("preferences", "change_settings", "Change the settings"),
    "theme": ("preferences", "choose_theme", "Choose the colours"),
    "extensions": ("extensions", "manage", "List, enable and disable extensions"),
    "resume": ("sessions", "resume", "Open another session"),
    "tree": ("sessions", "navigate", "Go to another point of this session"),
    "fork": ("sessions", "fork", "Start a new session from an earlier prompt"),
}


def load(module: str) -> ModuleType:
    return import_module(f"{__name__}.{module}")


def register(link: "Link") -> None:
    session = link.session
    built_in = {command.name: command for command in session.commands()}
    completers: dict[str, Completer] = {
        "login": lambda _: [info.name for info in session.catalog.providers()],
        "logout": lambda _: list(session.catalog.credentials.stored()),
        "theme": lambda _: theme_names(session.paths.themes),
    }
    for name in _COMMANDS:
        _register(link, name, built_in.get(name), completers.get(name))


def _register(link: "Link", name: str, built_in: Command | None, complete: Completer | None) -> None:
    module, function, description = _COMMANDS[name]

    async def run(args: str, context: CommandContext) -> object:
        if complete or not args:
            return await getattr(load(module), function)(link, context, *filter(None, [args]))
        if built_in is None:
            raise LullError(f"/{name} takes no arguments")
        result = built_in.handler(args, context)
        return result if result is None or isinstance(result, str) else await result

    scopes = built_in.required_scopes if built_in else ()
    link.session.register_command(name, run, description, scopes, built_in.complete if built_in else complete)
