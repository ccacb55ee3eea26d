"""What a way of signing in is given to work with: the browser, the user, and HTTP."""

import asyncio
import base64
import hashlib
import secrets
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol

from lull_runtime.config.credentials import Credentials
from lull_runtime.errors import LullError
from lull_runtime.immutable import immutable
from lull_runtime.providers.sign_in.http import SignInError, SignInHttp
from lull_runtime.system.browser import open_browser
from lull_runtime.system.safe_text import one_line

if TYPE_CHECKING:
    from lull_runtime.providers.sign_in.redirects import Redirect

_REASON_CHARS = 300


class SignInCancelledError(LullError):
    """The user closed a dialog of the sign-in."""

    def __init__(self) -> None:
        super().__init__("the sign-in was cancelled")


class SignInScreen(Protocol):
    """What a front end shows during a sign-in. Cancelling a call must close its dialog."""

    def show(self, text: str) -> None:
        """Tell the user something."""

    async def ask(self, question: str, secret: bool) -> str | None:
        """Ask for a line of text; None if the user declines."""

    async def ask_for_redirect(self, link: str, opened: bool, problem: str) -> str | None:
        """Show the link, and ask for the address that the browser ends at; None if the user declines."""


@immutable
class BrowserAnswer:
    """What the browser brought back."""

    redirect_url: str  # where it was asked to come, without the query
    parameters: dict[str, str]  # "code" is among them


class SignInFlow:
    """One attempt to sign in to a provider."""

    def __init__(self, provider: str, url: str, screen: SignInScreen, credentials: Credentials) -> None:
        self.url = url  # of the sign-in server
        self.http = SignInHttp()
        self.state = secrets.token_urlsafe(16)
        self.code_verifier = secrets.token_urlsafe(48)
        digest = hashlib.sha256(self.code_verifier.encode()).digest()
        self.code_challenge = base64.urlsafe_b64encode(digest).decode().rstrip("=")  # PKCE's method S256
        self._provider = provider
        self._screen = screen
        self._credentials = credentials

    def remembered(self, name: str) -> str | None:
        """What `remember` stored, in this sign-in or an earlier one."""
        return self._credentials.installation(self._provider).get(name)

    def remember(self, name: str, value: str | None) -> None:
        """Store a value that is no secret and outlasts signing out, such as an id. None removes it."""
        values = self._credentials.installation(self._provider)
        values.pop(name, None)
        if value is not None:
            values[name] = str(value)
        self._credentials.set_installation(self._provider, values)

    def show(self, text: str) -> None:
        """Tell the user something, such as a code to type on another device."""
        self._screen.show(str(text))

    async def ask(self, question: str, *, secret: bool = False) -> str:
        """Ask the user for a line of text. If they decline, the sign-in ends."""
        answer = await self._screen.ask(str(question), secret)
        if answer is None:
            raise SignInCancelledError
        return answer.strip()

    async def browser(
        self, link: Callable[[str], str], *, path: str = "/callback", port: int = 0, check_state: bool = True
    ) -> BrowserAnswer:
        """Send the user to `link(redirect_url)`, and wait until the browser comes back or they paste where it went.

        The redirect must carry `state`. For a server that returns none, put it in `path` and turn off `check_state`.
        Raises SignInError if the redirect carries an error.
        """
        from lull_runtime.providers.sign_in.redirects import listen

        async with listen(path, port, self.state if check_state else None) as redirect:
            address = link(redirect.url)
            pasting = asyncio.ensure_future(self._take_pasted(redirect, address, open_browser(address)))
            either: list[asyncio.Future[Any]] = [pasting, redirect.parameters]
            try:
                await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            finally:
                pasting.cancel()
            if not redirect.parameters.done():
                pasting.result()
                raise SignInCancelledError
        parameters = redirect.parameters.result()
        if "error" in parameters:
            reason = one_line(parameters.get("error_description") or parameters["error"], _REASON_CHARS)
            raise SignInError(f"the sign-in was refused: {reason}", parameters["error"])
        return BrowserAnswer(redirect.url, parameters)

    async def _take_pasted(self, redirect: "Redirect", link: str, opened: bool) -> None:
        """Ask until the user pastes the right address or gives up."""
        problem = ""
        while not redirect.parameters.done():
            pasted = await self._screen.ask_for_redirect(link, opened, problem)
            if pasted is None:
                return
            try:
                redirect.accept(pasted)
            except SignInError as error:
                problem = str(error)
