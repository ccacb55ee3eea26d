"""Talks to model servers over HTTP. It imports httpx only when first needed, which keeps start-up fast."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

from lull_runtime.config.settings import TimeoutSettings
from lull_runtime.errors import LullError
from lull_runtime.messages import AssistantMessage
from lull_runtime.models import Delta, Model, ProviderError, Request
from lull_runtime.providers import prices
from lull_runtime.providers.adaptations import AdaptationStore
from lull_runtime.providers.listings import Listing
from lull_runtime.providers.model_server import ModelServer
from lull_runtime.providers.notices import ModelNotices

if TYPE_CHECKING:
    from lull_runtime.providers.discovery import ModelDiscovery
    from lull_runtime.providers.transport import Transport


class ModelClient:
    """Owns a session's connections to model servers, and puts the list price on their replies."""

    def __init__(self, cache: Path, notices: ModelNotices) -> None:
        self._price_list = prices.PriceList(cache / "prices.json")
        self._adaptations = AdaptationStore(cache / "refusals.json")
        self._notices = notices
        self._price_lookups: dict[str, asyncio.Future[prices.Schedule]] = {}  # by the model's name
        self._transport: Transport | None = None
        self._is_warm = False

    async def stream(
        self, server: ModelServer, request: Request, timeouts: TimeoutSettings
    ) -> AsyncGenerator[Delta | AssistantMessage, None]:
        """Make one attempt: yield deltas and then the whole reply, or raise ProviderError."""
        await self.ready(server)
        from lull_runtime.providers.adapting import AdaptingRequest

        price_lookup = None
        if server.official and request.model.price is None:
            price_lookup = self._look_up_price(request.model)
        adapting = AdaptingRequest(server, request, self._adaptations, self._notices)
        async with aclosing(adapting.stream(self._open_transport(), timeouts)) as pieces:
            async for piece in pieces:
                # What the provider says that it billed outranks the list price.
                if price_lookup and isinstance(piece, AssistantMessage) and piece.usage.cost is None:
                    schedule = await asyncio.shield(price_lookup)
                    price = prices.price_at(schedule, piece.usage, datetime.now(UTC))
                    piece = replace(piece, usage=prices.with_cost(piece.usage, price))
                yield piece

    async def listing(self, server: ModelServer, seconds: float) -> Listing:
        """Ask the server for its models. Raises ProviderError or SetupError."""
        await self.ready(server)
        server = await server.authorized()
        try:
            return await self.discovery(server, seconds).listing()
        except ProviderError as error:
            renewed = await server.reauthorized() if error.status == 401 else None
            if renewed is None:
                error.args = (server.quote(str(error)),)  # the caller does not know the key that was sent
                raise
        return await self.discovery(renewed, seconds).listing()

    async def ready(self, server: ModelServer) -> None:
        """Do `warm_up` off the event loop, unless it is done."""
        if not self._is_warm:
            await asyncio.to_thread(self.warm_up, server)

    def discovery(self, server: ModelServer, seconds: float) -> "ModelDiscovery":
        """Make the object that asks `server` about its models, and waits `seconds` for each answer."""
        from lull_runtime.providers.discovery import ModelDiscovery

        return ModelDiscovery(self._open_transport(), server, seconds)

    def prepare(self, server: ModelServer, request: Request) -> None:
        """Encode the request's messages, and send nothing."""
        from lull_runtime.providers.formats import wire_format

        adaptations = self._adaptations.get(server.address, request.model.id)
        wire_format(server.api).encoder(server, request, adaptations).pieces()

    def warm_up(self, server: ModelServer | None) -> None:
        """Import the HTTP libraries and, if `server` needs them, load the certificates. Blocks."""
        import anyio
        import httpcore  # noqa: F401

        from lull_runtime.providers import adapting, network  # noqa: F401

        anyio.get_available_backends()  # imports the backend, which the first connection would do on the event loop
        if server and server.base_url.startswith("https:"):
            with suppress(LullError):  # the request itself will report it
                network.certificates()
        self._is_warm = True

    async def aclose(self) -> None:
        """Close the connections. A later request opens new ones."""
        if self._transport:
            await self._transport.aclose()

    def _open_transport(self) -> "Transport":
        if self._transport is None:
            from lull_runtime.providers.transport import Transport

            self._transport = Transport()
        return self._transport

    def _look_up_price(self, model: Model) -> "asyncio.Future[prices.Schedule]":
        """The look-up is slow, so it runs in a thread while the model is answering."""
        if model.name not in self._price_lookups:
            loop = asyncio.get_running_loop()
            self._price_lookups[model.name] = loop.run_in_executor(None, self._price_list.schedule, model)
        return self._price_lookups[model.name]
