"""`/mcp login` and `/mcp logout`."""

import asyncio
from urllib.parse import urljoin, urlsplit

import httpx2
from mcp.client.oauth import OAuthError, authorize_in_browser

from lull import Context, LullError, one_line, open_browser

from .oauth import ServerAuth, describe_oauth_error
from .server import McpServer


async def log_in(server: McpServer, ctx: Context) -> None:
    """Have the user authorize Lull in a browser, on this machine or another, and store the tokens."""
    auth = _require_auth(server)
    await server.not_starting.wait()  # the server's refusal says which scopes to ask for
    was_cancelled = False

    async def guide_user(start_url: str) -> None:
        nonlocal was_cancelled
        # The SDK's loopback address redirects to the real page, which is the one that works from another machine.
        page = (await _ask_listener(start_url)).headers["location"]
        ctx.ui.notify(f'To log in to "{server.name}", open this page:\n{page}')
        open_browser(start_url)
        if ctx.has_ui and not await _take_pasted_redirect(ctx, server.name, start_url):
            was_cancelled = True
            raise OAuthError

    try:
        await auth.find_issuer()
        await authorize_in_browser(auth.user, server.challenge, open_url=guide_user)
    except OAuthError as error:
        cause = "it was cancelled" if was_cancelled else _explain(server, error)
        raise LullError(f'not logged in to "{server.name}": {cause}') from None
    server.challenge = None


async def log_out(server: McpServer) -> str:
    """Delete the server's tokens, and have them revoked where that is possible. Returns what to tell the user."""
    auth = _require_auth(server)
    try:
        if await auth.user.get_tokens() is None:
            return f'You are not logged in to "{server.name}".'
        was_revoked = await auth.user.delete_tokens()
    except OAuthError as error:
        raise LullError(f'not logged out of "{server.name}": {_explain(server, error)}') from None
    if was_revoked:
        return f'Logged out of "{server.name}".'
    return f'Logged out of "{server.name}". Its tokens are deleted here, but their issuer did not revoke them.'


def _require_auth(server: McpServer) -> ServerAuth:
    config = server.config
    if config.problem or config.disabled:
        raise LullError(f'MCP server "{server.name}": {config.problem or "it is disabled"}')
    auth = server.auth()
    if auth is None:
        needs = 'a "url", no Authorization header and no "oauth": false'
        raise LullError(f'MCP server "{server.name}" has no login: that takes {needs}')
    if config.oauth and config.oauth.grant:
        raise LullError(f'MCP server "{server.name}" has no login: it gets its tokens with its "clientSecret"')
    return auth


async def _take_pasted_redirect(ctx: Context, server: str, start_url: str) -> bool:
    """Pass a pasted redirect on to the SDK's listener. Returns `False` if the user gives up.

    The SDK cancels this as soon as its listener has the redirect, from the browser or from here.
    """
    title = (
        f'Waiting for you to log in to "{server}"\n'
        "If your browser is on another machine, paste the address of the page that fails to load at the end."
    )
    problem = ""
    while True:
        pasted = await ctx.ui.input(title + problem, "http://127.0.0.1:.../callback?code=...")
        if pasted is None:
            return False
        if await _is_accepted("".join(pasted.split()).strip("\"'<>"), start_url):
            await asyncio.Event().wait()
        problem = "\nThat is not the address for this login. Paste all of it."


async def _is_accepted(pasted: str, start_url: str) -> bool:
    """Whether the listener accepts a pasted address. Only its path and query are used, so no other host is reached."""
    try:
        parts = urlsplit(pasted if "://" in pasted else f"http://{pasted}")
        listener = urljoin(start_url, "/")
        response = await _ask_listener(f"{listener}{parts.path.lstrip('/')}?{parts.query}")
    except (ValueError, httpx2.InvalidURL, httpx2.HTTPError):
        return False
    return response.is_success


async def _ask_listener(url: str) -> httpx2.Response:
    async with httpx2.AsyncClient(trust_env=False) as http:  # no proxy is meant for loopback
        return await http.get(url)


def _explain(server: McpServer, error: OAuthError) -> str:
    return one_line(server.config.hide_secrets(describe_oauth_error(error)), 1_000)
