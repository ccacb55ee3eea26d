"""Sign in with ChatGPT, by the route that OpenAI offers to open-source programs that run on the user's machine.

Lull has no client id of its own and borrows none: OpenAI issues one to each installation at its first sign-in.
"""

import secrets
import uuid
from contextlib import suppress
from urllib.parse import urlencode

from lull_runtime.config.keys import Grant
from lull_runtime.errors import LullError
from lull_runtime.messages import Json
from lull_runtime.providers.sign_in.flow import SignInFlow
from lull_runtime.providers.sign_in.http import SignInError, SignInHttp

_NEW_CLIENT = "dynamic_agent_client"
_RESOURCE = "https://api.openai.com/v1"
_PLAN_SCOPE = "chatgpt.tokens.use.direct"
_SCOPES = f"openid profile email offline_access resource.invoke {_PLAN_SCOPE}"
_TOKEN_PATH = "/api/accounts/oauth/token"
_DISCOVERY_PATH = "/.well-known/openid-configuration"
_PORT = 1455
_CLOCK_SKEW = 300  # seconds
_PLAN_REFUSED = "ChatGPT did not allow Lull to use your plan; /login chatgpt asks again, /login openai takes a key"


async def sign_in(flow: SignInFlow) -> Grant:
    """Have the user sign in and allow the use of their plan."""
    # An id that one server issued means nothing to another.
    client_entry = f"client_id {flow.url}"
    known_client = flow.remembered(client_entry)
    nonce = secrets.token_urlsafe(16)
    query = _authorization_query(flow, known_client, nonce)

    def link(redirect_url: str) -> str:
        return f"{flow.url}/api/accounts/authorize?{urlencode(query | {'redirect_uri': redirect_url})}"

    try:
        answer = await flow.browser(link, path="/auth/callback", port=_PORT)
        client_id = answer.parameters.get("client_id") or known_client
        if not client_id:
            raise SignInError("ChatGPT issued no client id; try again, and paste the whole address if you paste it")
        flow.remember(client_entry, client_id)
        form = {
            "grant_type": "authorization_code",
            "client_id": client_id,
            "code": answer.parameters["code"],
            "code_verifier": flow.code_verifier,
            "redirect_uri": answer.redirect_url,
            "resource": _RESOURCE,
        }
        tokens = await flow.http.post(flow.url + _TOKEN_PATH, form=form)
    except SignInError as error:
        if error.code in ("invalid_client", "unauthorized_client"):
            flow.remember(client_entry, None)  # so that the next attempt is issued a new one
        raise

    await _check_identity(flow, str(tokens.get("id_token")), client_id, nonce)
    grant = Grant.from_tokens(tokens, {"client_id": client_id, "url": flow.url})
    if not _allows_plan(tokens):
        flow.remember("ask_for_consent", "yes")
        with suppress(LullError):  # the tokens are of no use, and are dropped either way
            await revoke(grant, flow.http)
        raise SignInError(_PLAN_REFUSED)
    flow.remember("ask_for_consent", None)
    return grant


async def refresh(grant: Grant, http: SignInHttp) -> Grant:
    """Trade the refresh token for new tokens, at the server that issued it. It is spent afterwards."""
    if not (grant.refresh_token and grant.data.keys() >= {"client_id", "url"}):
        raise SignInError("there is no refresh token", "invalid_grant")
    form = {
        "grant_type": "refresh_token",
        "client_id": grant.data["client_id"],
        "refresh_token": grant.refresh_token,
        "resource": _RESOURCE,
    }
    tokens = await http.post(grant.data["url"] + _TOKEN_PATH, form=form)
    if "scope" in tokens and not _allows_plan(tokens):
        raise SignInError("Lull may no longer use your plan", "invalid_grant")
    return Grant.from_tokens(tokens, grant.data)


async def revoke(grant: Grant, http: SignInHttp) -> None:
    """Make the refresh token worthless."""
    if not (grant.refresh_token and grant.data.keys() >= {"client_id", "url"}):
        raise SignInError("there is no refresh token to revoke")
    discovery = await http.get(grant.data["url"] + _DISCOVERY_PATH)
    form = {"token": grant.refresh_token, "token_type_hint": "refresh_token", "client_id": grant.data["client_id"]}
    await http.post(_discovered(discovery, "revocation_endpoint"), form=form)


def _authorization_query(flow: SignInFlow, known_client: str | None, nonce: str) -> dict[str, str]:
    host_id = flow.remembered("host_id")
    if host_id is None:
        host_id = uuid.uuid4().urn
        flow.remember("host_id", host_id)
    query = {
        "client_id": known_client or _NEW_CLIENT,
        "ext_agent_host_id": host_id,
        "response_type": "code",
        "resource": _RESOURCE,
        "scope": _SCOPES,
        "state": flow.state,
        "nonce": nonce,
        "code_challenge": flow.code_challenge,
        "code_challenge_method": "S256",
    }
    if known_client is None:
        query["agent_name_hint"] = "Lull"
    if flow.remembered("ask_for_consent"):
        query["prompt"] = "consent"
    return query


def _allows_plan(tokens: Json) -> bool:
    return _PLAN_SCOPE in str(tokens.get("scope")).split()


async def _check_identity(flow: SignInFlow, id_token: str, client_id: str, nonce: str) -> None:
    """Raise SignInError unless the server signed the ID token, for this client and this attempt."""
    import jwt

    discovery = await flow.http.get(flow.url + _DISCOVERY_PATH)
    published = await flow.http.get(_discovered(discovery, "jwks_uri"))
    try:
        keys = jwt.PyJWKSet.from_dict(published)
        key_id = jwt.get_unverified_header(id_token).get("kid")
        claims = jwt.decode(
            id_token,
            keys[key_id] if key_id else keys.keys[0],
            algorithms=["RS256"],
            audience=client_id,
            issuer=str(discovery.get("issuer", flow.url)),
            leeway=_CLOCK_SKEW,
            options={"require": ["exp"]},
        )
    except (jwt.PyJWTError, KeyError) as error:
        raise SignInError(f"ChatGPT's ID token is not valid ({error}); check the clock, and try again") from None
    if claims.get("nonce") != nonce:
        raise SignInError("ChatGPT's ID token is from another sign-in; try again")


def _discovered(discovery: Json, name: str) -> str:
    url = discovery.get(name)
    if not isinstance(url, str):
        raise SignInError(f"the sign-in server names no {name}")
    return url
