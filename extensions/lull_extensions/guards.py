"""Wraps an extension's provider and redactor, which the runtime calls itself, so that their failures name it."""

from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from dataclasses import replace

from lull_extensions.calling import Caller
from lull_extensions.extension import Extension
from lull_runtime.errors import LullError
from lull_runtime.messages import AssistantMessage, ToolCall
from lull_runtime.models import Delta, Provider, ProviderError, Request
from lull_runtime.storage.redaction import RedactionError
from lull_runtime.system.plain_json import checked_copy
from lull_runtime.tools.toolbox import CallResolver


class GuardedProvider:
    """An extension's provider, whose every failure becomes a `ProviderError`."""

    def __init__(self, caller: Caller, extension: Extension, provider: Provider) -> None:
        self._caller = caller
        self._extension = extension
        self._provider = provider

    async def stream(self, request: Request) -> AsyncGenerator[Delta | AssistantMessage, None]:
        """Pass on what the provider yields, checked."""
        extension = self._extension
        try:
            pieces = self._caller.now(extension, "the provider", self._provider.stream, request)
            async with aclosing(pieces):
                while True:
                    piece = await self._caller.guarded(extension, "the provider", anext(pieces, None))
                    if piece is None:
                        return
                    if not isinstance(piece, Delta | AssistantMessage):
                        raise LullError(f"it yielded {piece.__class__.__name__} in place of Delta or AssistantMessage")
                    yield piece
        except ProviderError:
            raise
        except Exception as error:
            raise ProviderError(f"the provider of {extension.id} failed: {extension.locate(error)}") from error


def guarded_redactor(caller: Caller, extension: Extension, redactor: Callable[[str], str]) -> Callable[[str], str]:
    """Wrap a redactor so that it returns text or raises `RedactionError`."""

    def rule(text: str) -> str:
        try:
            caller.require_on(extension)
            result = redactor(text)
            if not isinstance(result, str):
                raise TypeError
        except BaseException as error:
            # Only the kind of error is told: its message may quote the text.
            line = f"the redactor of {extension.id} failed ({extension.locate(error, quote=False)})"
            caller.report_once(extension, "redacting", line)
            raise RedactionError(line) from None
        return result

    return rule


def guarded_resolver(caller: Caller, extension: Extension, resolver: CallResolver) -> CallResolver:
    """Wrap a call resolver so that its failure is reported, and leaves the call as it is."""

    def resolve(call: ToolCall) -> ToolCall | None:
        try:
            given = replace(call, arguments=checked_copy(call.arguments))
            meant: object = caller.now(extension, "a call resolver", resolver, given)
            if meant is None:
                return None
            if not (isinstance(meant, ToolCall) and isinstance(meant.name, str) and isinstance(meant.arguments, dict)):
                raise TypeError("it must return None, or a lull.ToolCall with a name and a dict of arguments")
            return replace(meant, arguments=checked_copy(meant.arguments))
        except Exception as error:
            caller.report_once(extension, "a call resolver", extension.locate(error))
            return None

    return resolve
