"""Keeps the servers' tools registered, and decides which of them requests describe and which are deferred."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from typing import Any

from lull import Context, ExtensionAPI, RegistrationError, ToolError, ToolResult, match_name

from .deferral import CALL, SEARCH, Deferral
from .offers import Offer, server_offers
from .server import McpServer

DEFER_ABOVE_BYTES = 10_000


class RegisteredTools:
    """The MCP tools that are registered with Lull.

    Once a request has been sent with deferred tools, what requests describe stays as it is for the rest of the
    session, so that the prompt cache holds. Whatever changes after that is reached through `mcp_search`.
    """

    def __init__(self, pi: ExtensionAPI, absent_servers: Callable[[], Awaitable[list[str]]]) -> None:
        self.offers: dict[str, Offer] = {}  # what the servers offer now
        self._pi = pi
        self._deferral = Deferral(pi, self.offers, absent_servers)
        self._direct: dict[str, Offer] = {}  # as requests describe them
        self._search_and_call: list[Offer] = []
        self._is_deferring = False
        self._was_sent = False
        self._registered: list[tuple[Offer, str | None]] = []  # each with the tool that it is behind
        self._names: set[str] = set()

    def note_request(self) -> None:
        """Note that the model has seen the present list."""
        self._was_sent = True

    def start_session(self) -> None:
        """Let the next update choose the list afresh."""
        self._was_sent = False

    def has_deferred(self, server: McpServer) -> bool:
        """Whether the model has to search for some of the server's tools."""
        return any(offer.server is server and name not in self._direct for name, offer in self.offers.items())

    def update(self, servers: Sequence[McpServer], shared: Sequence[Offer]) -> None:
        """Offer the tools of these servers, and the `shared` ones that belong to no single server."""
        taken = {tool.name for tool in self._pi.tools()} - self._names
        self.offers.clear()
        self.offers.update({offer.name: offer for offer in [*server_offers(servers, taken), *shared]})
        if not (self._was_sent and self._is_deferring):
            self._choose_list([server for server in servers if not server.config.disabled])
        self._register_all()

    def _choose_list(self, servers: list[McpServer]) -> None:
        kept = {name: offer for name, offer in self.offers.items() if self._is_kept_direct(offer)}
        size = sum(len(offer.definition().encode()) for name, offer in self.offers.items() if name not in kept)
        is_asked_for = CALL in self._pi.tool_patterns or SEARCH in self._pi.tool_patterns
        self._is_deferring = size > DEFER_ABOVE_BYTES or is_asked_for
        if not self._is_deferring:
            self._direct = dict(self.offers)
        elif not self._was_sent:
            self._direct = kept

        searched = [server for server in servers if not server.config.direct]
        if not self._was_sent:
            # A server that is still starting may bring many tools, and the list must not change for them.
            is_needed = self._is_deferring or any(server.state == "starting" for server in searched)
            self._search_and_call = self._deferral.tools(searched) if is_needed else []
        elif self._is_deferring and not self._search_and_call:
            self._search_and_call = self._deferral.tools(searched)

    def _is_kept_direct(self, offer: Offer) -> bool:
        if offer.server and offer.server.config.direct:
            return True
        return any(pattern != "*" and match_name(offer.name, pattern) for pattern in self._pi.tool_patterns)

    def _register_all(self) -> None:
        wanted: list[tuple[Offer, str | None]] = []
        for name, described in self._direct.items():
            current = self.offers.get(name, described)
            wanted.append((replace(described, read_only=current.read_only), None))
        wanted += [(offer, None) for offer in self._search_and_call]
        wanted += [(offer, CALL) for name, offer in self.offers.items() if name not in self._direct]
        if wanted == self._registered:
            return
        for name in self._names:
            self._pi.unregister_tool(name)
        self._registered = wanted
        self._names = set()
        for offer, behind in wanted:
            self._register(offer, behind)

    def _register(self, offer: Offer, behind: str | None) -> None:
        async def run(ctx: Context, /, **args: Any) -> ToolResult:
            # The server may have been replaced, or have dropped the tool, since this was described.
            current = self.offers.get(offer.name)
            if offer.name in (SEARCH, CALL):
                current = offer
            if current is None:
                raise ToolError(f"{offer.name} is not offered by its server now; {SEARCH} finds the tools that are.")
            return await current.run(args, ctx)

        try:
            self._pi.register_tool(
                run,
                name=offer.name,
                description=offer.description,
                schema=offer.schema,
                read_only=offer.read_only,
                risk="low" if offer.read_only else "high",
                tags=["mcp"],
                behind=behind,
            )
        except RegistrationError as error:
            self._pi.context.ui.notify(f"The MCP tool {offer.name} is left out: {error}", "warning")
        else:
            self._names.add(offer.name)
