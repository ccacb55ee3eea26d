"""An extension's provider that speaks one of Lull's wire formats, and may have a sign-in of its own."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import field, replace
from typing import Any, get_args

from lull_extensions.calling import Caller, require_signature
from lull_extensions.extension import Extension
from lull_runtime.config.keys import Grant
from lull_runtime.config.settings import ModelSettings
from lull_runtime.errors import LullError, RegistrationError, SetupError
from lull_runtime.immutable import immutable
from lull_runtime.models import Api, Model
from lull_runtime.providers.model_server import plain_url
from lull_runtime.providers.presets import Preset
from lull_runtime.providers.sign_in.ways import SignIn


@immutable
class Endpoint:
    """A server that Lull itself can talk to, for `pi.register_provider`. The user's settings can change it."""

    api: Api
    base_url: str
    title: str | None = None  # in /login; by default the provider's name
    key_variable: str | None = None  # the environment variable that may hold a key
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    sign_in: SignIn | None = None
    key_header: str | None = None  # in place of the format's own; "authorization" sends a bearer token


def as_preset(name: str, endpoint: Endpoint, models: Sequence[Model], caller: Caller, extension: Extension) -> Preset:
    """Check an extension's endpoint, and describe it as a built-in provider is. Raises RegistrationError."""
    what = f'the provider "{name}"'
    if endpoint.api not in get_args(Api):
        raise RegistrationError(f"{what}: api must be one of {', '.join(get_args(Api))}, not {endpoint.api!r}")
    if not all(isinstance(text, str) for header in endpoint.headers.items() for text in header):
        raise RegistrationError(f"{what}: headers must be a dict of strings")
    try:
        plain_url(str(endpoint.base_url), what)
    except SetupError as error:
        raise RegistrationError(str(error)) from None
    sign_in = None
    if endpoint.sign_in is not None:
        sign_in = _guarded_sign_in(what, endpoint.sign_in, caller, extension)
    return Preset(
        endpoint.title or name,
        endpoint.api,
        endpoint.base_url,
        key_variables=[endpoint.key_variable] if endpoint.key_variable else [],
        models=[model.id for model in models],
        lists_models=not models,
        sign_in=sign_in,
        key_header=endpoint.key_header and endpoint.key_header.lower(),
        headers=dict(endpoint.headers),
        facts={model.id: _facts(model) for model in models},
    )


def _facts(model: Model) -> ModelSettings:
    return ModelSettings(model.context_window, model.max_output, model.thinking, model.images, model.price)


def _guarded_sign_in(what: str, way: SignIn, caller: Caller, extension: Extension) -> SignIn:
    """Wrap each function of a sign-in, so that its every failure is a `LullError` and a bug names its line."""
    if not isinstance(way, SignIn):
        raise RegistrationError(f"{what}: sign_in must be a lull.SignIn")

    def guarded(function: Callable[..., Any], *parameters: str, gives_grant: bool) -> Callable[..., Awaitable[Any]]:
        require_signature(function, f"a function of the sign-in of {what}", *parameters)

        async def call(*arguments: object) -> Any:
            try:
                result = await caller.inline(extension, "the sign-in", function, *arguments)
            except LullError:
                raise
            except Exception as error:
                raise LullError(f"the sign-in of {extension.id} failed: {extension.locate(error)}") from error
            if gives_grant and not (isinstance(result, Grant) and isinstance(result.key, str)):
                raise LullError(f"the sign-in of {extension.id} must return a lull.Grant whose key is a string")
            return result

        return call

    way = replace(way, run=guarded(way.run, "flow", gives_grant=True))
    if way.refresh:
        way = replace(way, refresh=guarded(way.refresh, "grant", "http", gives_grant=True))
    if way.revoke:
        way = replace(way, revoke=guarded(way.revoke, "grant", "http", gives_grant=False))
    return way
