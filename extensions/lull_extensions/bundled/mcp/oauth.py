"""One server's OAuth tokens, which the SDK gets, stores and refreshes. Only `/mcp login` involves the user."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from mcp.client.oauth import (
    AuthContext,
    Discovery,
    FileOAuthStore,
    OAuthApp,
    OAuthError,
    OAuthSteps,
    PreRegistrationRequiredError,
    RegisteredClient,
    ServerSettings,
    StepContext,
    StoredTokens,
    StoreKey,
    UserAuth,
    client_credentials,
)

from lull import LullError

from .config import ServerConfig


class _WatchedStore:
    """The SDK's private file of tokens. Each secret that goes in or out is passed to `hide`."""

    def __init__(self, folder: Path, hide: Callable[[str], None]) -> None:
        self._folder = folder
        self._store = FileOAuthStore(folder, encryption_key=None)
        self._hide = hide

    async def get(self, key: StoreKey, /) -> str | None:
        if not self._folder.exists():  # nobody has ever logged in
            return None
        value = await self._store.get(key)
        self._watch(key, value)
        return value

    async def compare_and_set(self, key: StoreKey, expected: str | None, value: str | None, ttl: int | None, /) -> bool:
        self._watch(key, value)
        return await self._store.compare_and_set(key, expected, value, ttl)

    def _watch(self, key: StoreKey, value: str | None) -> None:
        if value is None or key.kind not in ("tokens", "grant_tokens"):
            return
        tokens = StoredTokens.model_validate_json(value).tokens
        if tokens is None:
            return
        client_secret = tokens.client.client_secret if tokens.client else None
        for secret in (tokens.access_token, tokens.refresh_token, client_secret):
            if secret:
                self._hide(secret)


class _Steps(OAuthSteps):
    """The SDK's steps, with room for servers of protocol 2025-03-26, which are their own authorization server."""

    async def discover(self, ctx: StepContext, /) -> Discovery:
        """Accept metadata whose issuer is spelled differently, if all of it stays within the MCP server's origin."""
        try:
            return await super().discover(ctx)
        except OAuthError as error:
            if error.reason != "issuer_mismatch":
                raise
            lenient = replace(ctx.settings, skip_issuer_metadata_validation=True)
            found = await super().discover(replace(ctx, settings=lenient))
            server = found.authorization_server
            urls = [ctx.server_url, server.issuer, server.token_endpoint, server.authorization_endpoint]
            urls += [server.registration_endpoint, server.revocation_endpoint]
            origins = {urlsplit(url)[:2] for url in urls if url}
            if len(origins) > 1:
                raise
            return found


class ServerAuth:
    """Authorizes the requests to one server. Without tokens, a request that needs them fails and opens nothing."""

    def __init__(self, config: ServerConfig, folder: Path, hide: Callable[[str], None]) -> None:
        assert config.oauth is not None
        self._options = config.oauth
        self._url = config.url
        self._store = _WatchedStore(folder, hide)
        self._issuer = self._options.issuer
        self.user = self._user(server_settings=self._settings, client_metadata_url=self._options.clientMetadataUrl)

    async def find_issuer(self) -> None:
        """Ask the server who issues its tokens, if a configured client needs that and does not say."""
        if self._options.clientId and not self._issuer:
            discovery = await self._user().discover()
            self._issuer = discovery.authorization_server.issuer

    def _user(self, **options: Any) -> UserAuth:
        try:
            return OAuthApp("Lull", store=self._store, steps=_Steps(), **options).auth(self._url, user_id="local")
        except ValueError as error:
            raise LullError(f'"oauth" cannot be used: {error}') from None

    async def _settings(self, context: AuthContext) -> ServerSettings:
        options = self._options
        if options.clientId and not self._issuer:
            # After a login, the client's secret goes only to the issuer of that login.
            tokens = await self._user().get_tokens()
            if tokens:
                self._issuer = tokens.authorization_server.issuer
        if options.grant:
            await self.find_issuer()

        client = None
        if options.clientId and self._issuer:
            client = RegisteredClient(
                issuer=self._issuer, client_id=options.clientId, client_secret=options.clientSecret
            )
        if options.grant:
            return ServerSettings(client=client, grant=client_credentials, scopes=options.scopes or [])
        # A client that was registered beforehand has a redirect address that is the same for every issuer.
        is_registered = bool(options.clientId or options.clientMetadataUrl or options.callbackPort)
        return ServerSettings(
            client=client,
            issuer=self._issuer,
            scopes=options.scopes,
            redirect_uri=f"http://localhost:{options.callbackPort}/callback" if is_registered else None,
            allow_fixed_redirect_uri=is_registered,
        )


def describe_oauth_error(error: OAuthError) -> str:
    """Why authorizing failed, in words for the user."""
    if isinstance(error, PreRegistrationRequiredError):
        return (
            f"{error.issuer} does not register clients itself; register one there, "
            'and give its "clientId" and "callbackPort" under "oauth"'
        )
    # The SDK's advice about its own classes is of no use to the user.
    text = ". ".join(sentence for sentence in str(error).split(". ") if "ServerSettings" not in sentence)
    if error.description:
        return f"{text}: {error.description}"
    return text
