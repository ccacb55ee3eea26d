"""The four wire formats. Each is an encoder for requests and a parser for replies."""

from functools import cache
from importlib import import_module
from typing import NamedTuple

from lull_runtime.models import Api
from lull_runtime.providers.request_encoder import RequestEncoder
from lull_runtime.providers.stream_parser import StreamParser


class WireFormat(NamedTuple):
    """The two classes that speak one API."""

    encoder: type[RequestEncoder]
    parser: type[StreamParser]


# The module of each, and its two classes. A session mostly uses one, so each is imported on first use.
_FORMATS: dict[Api, tuple[str, str, str]] = {
    "anthropic": ("anthropic", "AnthropicEncoder", "AnthropicParser"),
    "gemini": ("gemini", "GeminiEncoder", "GeminiParser"),
    "openai-chat": ("openai_chat", "ChatEncoder", "ChatParser"),
    "openai-responses": ("openai_responses", "ResponsesEncoder", "ResponsesParser"),
}


@cache
def wire_format(api: Api) -> WireFormat:
    """The encoder and the parser of an API."""
    module_name, encoder, parser = _FORMATS[api]
    module = import_module(f"{__name__}.{module_name}")
    return WireFormat(getattr(module, encoder), getattr(module, parser))
