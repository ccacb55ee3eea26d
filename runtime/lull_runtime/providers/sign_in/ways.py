"""What a way of signing in consists of, and the two that are built in. Their code is imported on first use."""

from collections.abc import Awaitable, Callable
from importlib import import_module
from typing import TYPE_CHECKING, Any

from lull_runtime.config.keys import Grant
from lull_runtime.immutable import immutable

if TYPE_CHECKING:
    from lull_runtime.providers.sign_in.flow import SignInFlow
    from lull_runtime.providers.sign_in.http import SignInHttp


@immutable
class SignIn:
    """A way of signing in to a provider, which `/login` offers under `label`."""

    label: str
    run: Callable[["SignInFlow"], Awaitable[Grant]]
    # Trades a grant that is due or was refused for the next. Only one Lull at a time calls it.
    refresh: Callable[[Grant, "SignInHttp"], Awaitable[Grant]] | None = None
    revoke: Callable[[Grant, "SignInHttp"], Awaitable[None]] | None = None  # called by /logout
    url: str = ""  # of the sign-in server, as `flow.url`; the setting `sign_in_url` replaces it


def _on_first_use(module: str, function: str) -> Callable[..., Any]:
    def call(*arguments: object) -> Any:
        return getattr(import_module(f"{__package__}.{module}"), function)(*arguments)

    return call


BUILT_IN = {
    "chatgpt": SignIn(
        "Continue with ChatGPT",
        run=_on_first_use("chatgpt", "sign_in"),
        refresh=_on_first_use("chatgpt", "refresh"),
        revoke=_on_first_use("chatgpt", "revoke"),
        url="https://auth.openai.com",
    ),
    "openrouter": SignIn(
        "Sign in with OpenRouter", run=_on_first_use("openrouter", "sign_in"), url="https://openrouter.ai"
    ),
}
