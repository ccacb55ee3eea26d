"""Sends a request until the server takes it: with a new key after a 401, and changed after a refusal."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

from lull_runtime.config.settings import TimeoutSettings
from lull_runtime.messages import AssistantMessage
from lull_runtime.models import Delta, ProviderError, Request
from lull_runtime.providers.adaptations import Adaptations, AdaptationStore
from lull_runtime.providers.formats import wire_format
from lull_runtime.providers.model_server import ModelServer
from lull_runtime.providers.notices import ModelNotices
from lull_runtime.providers.refusals import Remedy, remedies
from lull_runtime.providers.request_encoder import RequestEncoder
from lull_runtime.providers.streaming import stream_reply
from lull_runtime.providers.transport import Transport

_MOST_REMEDIES = 10  # for one request


class AdaptingRequest:
    """One request, and the remedies that have been tried on it."""

    def __init__(self, server: ModelServer, request: Request, store: AdaptationStore, notices: ModelNotices) -> None:
        self._server = server
        self._request = request
        self._store = store
        self._notices = notices
        self._known = store.get(server.address, request.model.id)
        self._applied: list[Remedy] = []  # each builds on the one before
        self._tried = {self._known}
        self._last_refusal = ""
        self._has_new_key = False

    async def stream(
        self, transport: Transport, timeouts: TimeoutSettings
    ) -> AsyncGenerator[Delta | AssistantMessage, None]:
        """Yield deltas and then the whole reply, or raise the ProviderError that no change could answer."""
        self._server = await self._server.authorized()
        while True:
            is_accepted = False
            try:
                async with aclosing(stream_reply(transport, self._encoder(), timeouts)) as pieces:
                    async for piece in pieces:
                        if not is_accepted:
                            is_accepted = True
                            self._keep_what_worked()
                        yield piece
                return
            except ProviderError as error:
                if is_accepted or not (await self._renew_key(error) or self._adapt(error)):
                    raise

    @property
    def _adaptations(self) -> Adaptations:
        return self._applied[-1].adaptations if self._applied else self._known

    def _encoder(self) -> RequestEncoder:
        return wire_format(self._server.api).encoder(self._server, self._request, self._adaptations)

    async def _renew_key(self, error: ProviderError) -> bool:
        """Returns whether there is another key to try. AWS answers 403 to keys that have expired."""
        is_signed = not isinstance(self._server.key, str)
        has_expired = error.status == 401 or (error.status == 403 and is_signed)
        if not has_expired or self._has_new_key:
            return False
        self._has_new_key = True
        renewed = await self._server.reauthorized()
        self._server = renewed or self._server
        return renewed is not None

    def _adapt(self, error: ProviderError) -> bool:
        """Apply the next remedy. Returns False if none is left."""
        if self._applied and str(error) == self._last_refusal:
            self._applied.pop()  # it changed nothing, and must not be remembered along with one that does
        self._last_refusal = str(error)
        if len(self._tried) > _MOST_REMEDIES:
            return False
        for remedy in remedies(error, self._encoder()):
            if remedy.adaptations not in self._tried and remedy.adaptations != self._adaptations:
                self._tried.add(remedy.adaptations)
                self._applied.append(remedy)
                return True
        return False

    def _keep_what_worked(self) -> None:
        model = self._request.model
        if self._applied:
            self._store.put(self._server.address, model.id, self._adaptations)
        for remedy in self._applied:
            self._notices.once(f"{model.name} {remedy.notice}.", (remedy.topic or remedy.notice, model.name))
        self._tell_of_losses()

    def _tell_of_losses(self) -> None:
        """What the user has supplied is never dropped without a word, even if an earlier run learnt to drop it."""
        model = self._request.model
        refused = [name for name, value in self._request.extra_body.items() if self._known.refuses(name, value)]
        if _has_new_image(self._request):
            if not model.images:
                self._notices.once(f"{model.name} cannot see images, so they are left out.", ("images", model.name))
            elif "no_images" in self._known.quirks:
                refused.append("images")
        for name in refused:
            text = f"Not sending {name}, which {model.name} refused earlier. To try again, delete {self._store.path}"
            self._notices.once(text, (name, model.name))


def _has_new_image(request: Request) -> bool:
    for message in reversed(request.messages):
        if isinstance(message, AssistantMessage):
            break
        if message.images:
            return True
    return False
