"""Checks a server that the user has just chosen: Ollama, llama.cpp, LM Studio, vLLM or any other URL."""

from lull_runtime.errors import SetupError, suggest
from lull_runtime.messages import Usage
from lull_runtime.models import Api, Model, ProviderError, Request
from lull_runtime.providers.families import model_from_name
from lull_runtime.providers.model_server import ModelServer, checked_url
from lull_runtime.system.pacing import map_in_slices
from lull_runtime.tokens import estimate, estimate_text, estimate_tool

LISTING_SECONDS = 4.0
_HOW_TO_START = {
    "ollama": "start it with: ollama serve",
    "llamacpp": "start it with: llama-server --jinja -m MODEL.gguf",
    "lmstudio": "start it with: lms server start",
}
_HOW_TO_RAISE_WINDOW = {
    "ollama": "start Ollama with OLLAMA_CONTEXT_LENGTH=32768",
    "llamacpp": "start llama-server with -c 32768",
    "lmstudio": "load the model with a longer context length",
    "vllm": "start vLLM with a larger --max-model-len",
}
_SMALLEST_CUT_PROMPT = 2_048  # tokens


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
        listing = await ModelDiscovery(transport, server, timeout).listing()
    except ProviderError as error:
        raise listing_failed(server, error) from None
    finally:
        await transport.aclose()
    if not listing.models:
        raise no_models(server)
    return [listing.apply(model_from_name(provider, model_id, api)) for model_id in listing.models]


def how_to_raise_window(software: str) -> str:
    """One sentence of advice, for the server software if it is known."""
    how = _HOW_TO_RAISE_WINDOW.get(software, "give the server a larger context, and tell Lull with --context-window")
    return f"To raise the window, {how}."


async def tokens_if_undercounted(request: Request, usage: Usage) -> int | None:
    """About how many tokens the request has, if the server counted clearly fewer."""
    counted = usage.total - usage.output
    if not counted:
        return None
    sent = sum(await map_in_slices(estimate, request.messages)) + sum(map(estimate_text, request.system))
    sent += sum(map(estimate_tool, request.tools))
    return sent if sent > _SMALLEST_CUT_PROMPT and counted < sent * 0.9 else None


def listing_failed(server: ModelServer, error: ProviderError) -> SetupError:
    """Make the error, with advice, for a server that did not list its models."""
    from lull_runtime.providers.transport import UnreachableError

    cause = server.quote(str(error))
    if isinstance(error, UnreachableError):
        advice = _HOW_TO_START.get(server.name, "check the URL and that the server is running")
        return SetupError(f"{cause}; {advice}")
    advice = server.key_hint if error.kind == "auth" else "check the URL, or name a model with --model"
    return SetupError(f"could not list the models of {server.address}: {cause}; {advice}")


def no_such_model(provider: str, model_id: str | None, ids: list[str]) -> SetupError:
    """Make the error, with advice, for a model that is not among the provider's `ids`."""
    some = ", ".join(ids[:8]) or "none"
    advice = suggest(model_id or "", ids) or f"; it has {some}"
    return SetupError(f'{provider} has no model "{model_id or "by default"}"{advice}')


def no_tools(model_id: str) -> SetupError:
    """Make the error, with advice, for a model that Ollama will not give tools to."""
    return SetupError(
        f"{model_id} has no tool support, so it could not read or edit files; get one that has: ollama pull qwen3"
    )


def no_models(server: ModelServer) -> SetupError:
    """Make the error, with advice, for a server whose list is empty."""
    advice = "get one with: ollama pull MODEL" if server.name == "ollama" else "load one, or name it with --model"
    return SetupError(f"{server.address} lists no chat model; {advice}")
