"""The four wire formats. Each is an encoder for requests and a parser for replies."""

from dataclasses import dataclass

from lull_runtime.models import Api
from lull_runtime.providers.formats import anthropic, gemini, openai_chat, openai_responses
from lull_runtime.providers.request_encoder import RequestEncoder
from lull_runtime.providers.stream_parser import StreamParser


@dataclass(frozen=True)
class WireFormat:
    """The two classes that speak one API."""

    encoder: type[RequestEncoder]
    parser: type[StreamParser]


FORMATS: dict[Api, WireFormat] = {
    "anthropic": WireFormat(anthropic.AnthropicEncoder, anthropic.AnthropicParser),
    "gemini": WireFormat(gemini.GeminiEncoder, gemini.GeminiParser),
    "openai-chat": WireFormat(openai_chat.ChatEncoder, openai_chat.ChatParser),
    "openai-responses": WireFormat(openai_responses.ResponsesEncoder, openai_responses.ResponsesParser),
}
