"""Keeps the token of a sign-in fresh, and revokes it at the end.

A refresh spends the stored refresh token, and presenting a spent one can end the sign-in. So one process at a time
refreshes, under a lock, and nothing interrupts it between the server's answer and the write to `auth.json`.
"""

import asyncio
import json
import os
import sys
import time
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from dataclasses import replace
from pathlib import Path
from urllib.parse import quote

from lull_runtime.config.credentials import Credentials
from lull_runtime.config.keys import Grant, Key, has_passed
from lull_runtime.errors import LullError, StorageError
from lull_runtime.immutable import immutable
from lull_runtime.models import ProviderError
from lull_runtime.providers.sign_in.ways import BUILT_IN, SignIn
from lull_runtime.system.locks import file_lock
from lull_runtime.system.programs import run_program

_REFRESH_SECONDS = 60
_LOCK_SECONDS = 90
_LOCK_POLL_SECONDS = 0.05
_FINAL_CODES = {
    "invalid_grant",
    "invalid_client",
    "invalid_refresh_token",
    "refresh_token_expired",
    "refresh_token_invalidated",
    "refresh_token_reused",
}


@immutable
class SignedInKey:
    """The key of the user's sign-in to a provider."""

    provider: str
    way: SignIn
    credentials: Credentials

    async def fetch(self, refused: Key | None) -> str:
        """Return the key to use now, after a refresh if it is due or was refused. Raises ProviderError."""
        grant = self._grant()
        unusable = grant.key == refused or has_passed(grant.expires_at)
        if self.way.refresh is None or not (unusable or has_passed(grant.refresh_at)):
            return grant.key
        try:
            await self._refresh(grant.key)
        except ProviderError:
            if unusable or self.credentials.grant(self.provider) is None:
                raise
            # It was early: the token is still good, and the next request tries again.
        return self._grant().key

    async def refresh_here(self, stale_key: str) -> None:
        """Refresh in this process, unless another has replaced `stale_key` meanwhile. Raises ProviderError."""
        from lull_runtime.providers.sign_in.http import SignInError

        try:
            async with _locked(self.credentials, self.provider):
                grant = self._grant()
                if grant.key == stale_key:
                    await self._spend(grant)
        except ProviderError as error:
            raise ProviderError(self._could_not_refresh(error), error.kind) from None
        except SignInError as error:
            if error.code in _FINAL_CODES:
                raise ProviderError(f"{self._has_ended(error)}; use /login {self.provider}", "auth") from None
            is_passing = error.status is not None and (error.status >= 500 or error.status in (408, 429))
            raise ProviderError(self._could_not_refresh(error), "transient" if is_passing else "auth") from None
        except LullError as error:
            raise ProviderError(self._could_not_refresh(error), "auth") from None

    async def _spend(self, grant: Grant) -> None:
        from lull_runtime.providers.sign_in.http import SignInError, SignInHttp

        assert self.way.refresh is not None
        # If the file cannot be written, it is better to learn that while the refresh token is still good.
        self.credentials.replace_grant(self.provider, grant, grant)
        try:
            async with asyncio.timeout(_REFRESH_SECONDS):
                renewed = await self.way.refresh(grant, SignInHttp())
        except TimeoutError:
            raise ProviderError(f"it took more than {_REFRESH_SECONDS} s", "transient") from None
        except SignInError as error:
            if error.code in _FINAL_CODES:
                self.credentials.end_grant(self.provider, grant, self._has_ended(error))
            raise
        if renewed.refresh_token is None:  # not every server replaces it
            renewed = replace(renewed, refresh_token=grant.refresh_token)
        self.credentials.replace_grant(self.provider, grant, renewed)

    async def _refresh(self, stale_key: str) -> None:
        if self.way is BUILT_IN.get(self.provider):
            await asyncio.to_thread(self._refresh_in_own_process, stale_key)
            return
        # An extension's code exists only in this process. Here a refresh outlasts Esc, but not a kill.
        refreshing = asyncio.ensure_future(self.refresh_here(stale_key))
        refreshing.add_done_callback(lambda task: task.cancelled() or task.exception())
        await asyncio.shield(refreshing)

    def _refresh_in_own_process(self, stale_key: str) -> None:
        """That process stores the new tokens even if this one is killed, or its terminal closed."""
        argv = [sys.executable, "-P", "-m", f"{__package__}.refresher", str(self.credentials.path), self.provider]
        try:
            result = run_program(argv, input=stale_key.encode(), mode="detached")
        except (LullError, OSError) as error:
            raise ProviderError(self._could_not_refresh(error), "auth") from None
        if not result.ok:
            raise ProviderError(self._could_not_refresh(f"its process ended with status {result.status}"), "auth")
        if result.stdout:
            failure = json.loads(result.stdout)
            raise ProviderError(failure["message"], failure["kind"])

    def _grant(self) -> Grant:
        try:
            grant = self.credentials.grant(self.provider)
        except LullError as error:
            raise ProviderError(str(error), "auth") from None
        if grant is None:
            cause = self.credentials.why_ended(self.provider) or f"you are signed out of {self.provider}"
            raise ProviderError(f"{cause}; use /login {self.provider}", "auth")
        return grant

    def _has_ended(self, cause: object) -> str:
        return f"the sign-in to {self.provider} has ended: {cause}"

    def _could_not_refresh(self, cause: object) -> str:
        return f"could not refresh the sign-in to {self.provider}: {cause}"


async def sign_out(provider: str, way: SignIn | None, credentials: Credentials) -> str | None:
    """Forget the sign-in and revoke it. Returns why it could not be revoked, if so; it is forgotten either way."""
    from lull_runtime.providers.sign_in.http import SignInHttp

    async with _locked(credentials, provider):  # a refresh under way would leave a newer token unrevoked
        grant = credentials.grant(provider)
        credentials.remove(provider)
    if grant is None:
        return None
    if way is None or way.revoke is None:
        return "Lull has no way to revoke it"
    try:
        await way.revoke(grant, SignInHttp())
    except LullError as error:
        return str(error)
    return None


@asynccontextmanager
async def _locked(credentials: Credentials, provider: str) -> AsyncIterator[None]:
    """Hold the provider's lock. It is not that of the file, so that a slow server holds up no other change."""
    auth_file = Path(os.path.realpath(credentials.path))
    path = auth_file.with_name(f".{auth_file.name}.{quote(provider, safe='')}.lock")
    deadline = time.monotonic() + _LOCK_SECONDS
    with ExitStack() as held:
        while True:
            try:
                held.enter_context(file_lock(path, timeout=0))
                break
            except TimeoutError:
                if time.monotonic() > deadline:
                    raise ProviderError(f"another Lull has held {path} for {_LOCK_SECONDS} s", "transient") from None
                await asyncio.sleep(_LOCK_POLL_SECONDS)
            except OSError as error:
                raise StorageError(f"could not lock {path}: {error.strerror}") from None
        yield
