"""Finds out what a server that users run themselves really does with a model, which can change from run to run."""

import asyncio

from lull_runtime.messages import AssistantMessage
from lull_runtime.models import ProviderError, Request
from lull_runtime.providers import local_servers
from lull_runtime.providers.client import ModelClient
from lull_runtime.providers.knowledge import ModelKnowledge
from lull_runtime.providers.listings import Listing
from lull_runtime.providers.model_server import ModelServer
from lull_runtime.providers.notices import ModelNotices

_START_UP_SECONDS = 1.0  # that a server at an address of the user's own has to describe a model that is named


class OwnServers:
    """Asks such a server when its model is chosen, and watches it for prompts that it cuts without a word."""

    def __init__(self, client: ModelClient, knowledge: ModelKnowledge, notices: ModelNotices) -> None:
        self._client = client
        self._knowledge = knowledge
        self._notices = notices
        self._checked_for_cuts: set[str] = set()  # models' names

    async def ask_about(self, server: ModelServer, model_id: str | None, *, is_local: bool) -> str:
        """Learn what the server says of the model, or of its first one, and return the id. Raises SetupError."""
        await self._client.ready(server)
        from lull_runtime.providers.transport import UnreachableError

        fetch = self._knowledge.fetch(server.name)
        if model_id and not is_local:
            await asyncio.wait([fetch], timeout=_START_UP_SECONDS)
            if not fetch.done():
                return model_id  # the first request takes in what has arrived by then
        try:
            listing = await asyncio.shield(fetch)
        except ProviderError as error:
            if model_id is None or isinstance(error, UnreachableError):
                raise local_servers.listing_failed(server, error) from None
            return model_id
        model_id = model_id or next(iter(listing.models), None)
        if model_id is None:
            raise local_servers.no_models(server)
        facts = listing.find(model_id)
        if facts is None and listing.software:  # gateways, though, often serve more than they list
            raise local_servers.no_such_model(server.name, model_id, list(listing.models))
        if facts and facts.tools is False:
            raise local_servers.no_tools(model_id)
        if facts and listing.software == "ollama":
            if facts.window_is_guess:
                await self._knowledge.measure_ollama_window(server.name, model_id, load=True)
            elif facts.context_window:
                self._knowledge.loaded_windows[f"{server.name}/{model_id}"] = facts.context_window
        return model_id

    async def silent_cut(self, request: Request, reply: AssistantMessage) -> ProviderError | None:
        """Ollama cuts a prompt that is too long, and only its count shows that. Returns the error if it did."""
        model = request.model
        if model.name in self._checked_for_cuts or model.name in self._knowledge.loaded_windows:
            return None
        sent = await local_servers.tokens_if_undercounted(request, reply.usage)
        if sent is None:
            return None
        self._checked_for_cuts.add(model.name)
        window = await self._knowledge.measure_ollama_window(model.provider, model.id, load=False)
        counted = reply.usage.total - reply.usage.output
        if window and window < min(sent, model.context_window):
            message = f"Ollama cut the prompt to {counted:,} tokens, to fit its window of {window:,}"
            return ProviderError(message, "overflow", context_window=window)
        listing = self._knowledge.listing(model.provider) or Listing()
        if window is None and "ollama" in (model.provider, listing.software):
            cut = f"Ollama counted {counted:,} tokens of about {sent:,}, so it seems to have cut the prompt."
            self._notices.once(f"{cut} {local_servers.how_to_raise_window('ollama')}")
        return None
