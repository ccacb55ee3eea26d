"""Checks a server that the user has just chosen: Ollama, llama.cpp, LM Studio, vLLM or any other URL."""

from lull_runtime.errors import SetupError
from lull_runtime.models import Api, Model, ProviderError
from lull_runtime.providers.model_server import ModelServer, checked_url

LISTING_SECONDS = 4.0
_HOW_TO_START = {
    "ollama": "start it with: ollama serve",
    "llamacpp": "start it with: llama-server --jinja -m MODEL.gguf",
    "lmstudio": "start it with: lms server start",
}


async def probe(
    base_url: str,
    *,
    provider: str = "custom",
    api: Api = "openai-chat",
    key: str | None = None,
    timeout: float = LISTING_SECONDS,
) -> list[Model]:
    """List the server's models, at least one, with their real context windows. Raises SetupError."""
    from lull_runtime.providers.discovery import ModelDiscovery
    from lull_runtime.providers.transport import Transport

    server = ModelServer(provider, api, checked_url(base_url, api, "the server's address"), key)
    transport = Transport()
    try:
        models = await ModelDiscovery(transport, server, timeout).models()
    except ProviderError as error:
        raise listing_failed(server, error) from None
    finally:
        await transport.aclose()
    if not models:
        raise no_models(server)
    return models


def listing_failed(server: ModelServer, error: ProviderError) -> SetupError:
    """Make the error, with advice, for a server that did not list its models."""
    from lull_runtime.providers.transport import UnreachableError

    cause = server.quote(str(error))
    if isinstance(error, UnreachableError):
        advice = _HOW_TO_START.get(server.name, "check the URL and that the server is running")
        return SetupError(f"{cause}; {advice}")
    advice = server.key_hint if error.kind == "auth" else "check the URL, or name a model with --model"
    return SetupError(f"could not list the models of {server.address}: {cause}; {advice}")


def no_models(server: ModelServer) -> SetupError:
    """Make the error, with advice, for a server whose list is empty."""
    advice = "get one with: ollama pull MODEL" if server.name == "ollama" else "load one, or name it with --model"
    return SetupError(f"{server.address} lists no chat model; {advice}")
