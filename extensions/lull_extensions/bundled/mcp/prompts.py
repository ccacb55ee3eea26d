"""The servers' prompts, as slash commands."""

import shlex
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from lull import CommandContext, ExtensionAPI, LullError, RegistrationError, one_line, suggest

from .offers import plain_name
from .server import McpServer

if TYPE_CHECKING:
    from mcp_types import Prompt


class PromptCommands:
    """Registers `/mcp__SERVER__PROMPT` for each prompt. `find_server` raises `LullError` for a server that is gone."""

    def __init__(self, pi: ExtensionAPI, find_server: Callable[[str], McpServer]) -> None:
        self._pi = pi
        self._find_server = find_server
        self._registered: set[tuple[str, str]] = set()  # by server and prompt

    def update(self, servers: Iterable[McpServer]) -> None:
        """Add a command for each prompt that has none yet."""
        for server in servers:
            for prompt in server.prompts:
                if (server.name, prompt.name) not in self._registered:
                    self._registered.add((server.name, prompt.name))
                    self._register(server.name, prompt)

    async def send(self, server_name: str, prompt_name: str, args: str) -> None:
        """Fetch the prompt with the typed arguments, and send it as the user's message. Raises `LullError`."""
        server = self._find_server(server_name)
        await server.not_starting.wait()
        prompts = {prompt.name: prompt for prompt in server.prompts}
        if prompt_name not in prompts:
            raise LullError(f'MCP server "{server_name}" has no prompt "{prompt_name}"{suggest(prompt_name, prompts)}')
        values = _parse_arguments(prompts[prompt_name], args)
        result = await server.ask(lambda connection: connection.get_prompt(prompt_name, values))
        if not result.text.strip():
            raise LullError(f'the prompt "{prompt_name}" of MCP server "{server_name}" is empty')
        if result.images:
            self._pi.context.ui.notify(f'The images of the prompt "{prompt_name}" are left out.', "warning")
        await self._pi.send_user_message(result.text, deliver_as="steer", literal=True)

    def _register(self, server_name: str, prompt: "Prompt") -> None:
        async def run(args: str, ctx: CommandContext) -> None:
            await self.send(server_name, prompt.name, args)

        try:
            self._pi.register_command(
                plain_name(server_name, prompt.name),
                run,
                description=one_line(prompt.description or prompt.title or f"A prompt of {server_name}", 200),
                required_scopes=["write"],
                argument_hint=usage(prompt),
            )
        except RegistrationError as error:
            way_out = f"use /mcp prompt {server_name} {prompt.name}"
            self._pi.context.ui.notify(f'MCP server "{server_name}": {error}; {way_out}', "warning")


def usage(prompt: "Prompt") -> str:
    """The prompt's arguments, the optional ones in brackets."""
    words = [argument.name if argument.required else f"[{argument.name}]" for argument in prompt.arguments or []]
    return one_line(" ".join(words), 200)


def _parse_arguments(prompt: "Prompt", typed: str) -> dict[str, str]:
    """Take `NAME=VALUE` by name and other words in order. The last argument takes all the words that are left."""
    arguments = prompt.arguments or []
    names = [argument.name for argument in arguments]
    values = {}
    words = []
    for word in _split(typed):
        name, equals, value = word.partition("=")
        if equals and name in names:
            values[name] = value
        else:
            words.append(word)

    open_names = [name for name in names if name not in values]
    if words and not open_names:
        raise LullError(f'the prompt "{prompt.name}" has no argument for "{words[0]}"')
    last = len(open_names) - 1
    if len(words) > len(open_names):
        words[last:] = [" ".join(words[last:])]
    values.update(zip(open_names, words, strict=False))

    for argument in arguments:
        if argument.required and argument.name not in values:
            raise LullError(f'the prompt "{prompt.name}" needs "{argument.name}"; it takes {usage(prompt)}')
    return values


def _split(typed: str) -> list[str]:
    """Split into words. Only double quotes group them, since people type apostrophes and backslashes as text."""
    lexer = shlex.shlex(typed, posix=True)
    lexer.whitespace_split = True
    lexer.commenters = ""
    lexer.escape = ""
    lexer.quotes = '"'
    try:
        return list(lexer)
    except ValueError:
        raise LullError("a double quote is not closed") from None
