"""The editor, or other client, at the other end of the connection."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from acp.connection import Connection

from acp import schema
from lull._acp.transport import StdioTransport


@dataclass
class Client:
    """How to reach the client, what it can show, and what it is allowed to do."""

    transport: StdioTransport  # for notifications, which must go out in order from plain functions
    connection: Connection  # for requests
    scopes: Sequence[str]
    capabilities: schema.ClientCapabilities = field(default_factory=schema.ClientCapabilities)

    def has_scope(self, scope: str) -> bool:
        """Whether `--scopes` gives the client this scope."""
        return "admin" in self.scopes or scope in self.scopes

    @property
    def has_notices(self) -> bool:
        """Whether it shows `notice` updates."""
        session = self.capabilities.session
        return session is not None and session.notices is not None

    @property
    def has_forms(self) -> bool:
        """Whether it shows forms."""
        elicitation = self.capabilities.elicitation
        return elicitation is not None and elicitation.form is not None
