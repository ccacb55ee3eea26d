"""The four wire formats. Each is an encoder for requests and a reader for replies."""

from lull_runtime.models import Api
from lull_runtime.providers.formats import anthropic, gemini, openai_chat, openai_responses
from lull_runtime.providers.request_encoder import Encoder
from lull_runtime.providers.stream_parser import Reply

FORMATS: dict[Api, tuple[type[Encoder], type[Reply]]] = {
    "anthropic": (anthropic.MessagesEncoder, anthropic.MessagesReply),
    "gemini": (gemini.GeminiEncoder, gemini.GeminiReply),
    "openai-chat": (openai_chat.ChatEncoder, openai_chat.ChatReply),
    "openai-responses": (openai_responses.ResponsesEncoder, openai_responses.ResponsesReply),
}
