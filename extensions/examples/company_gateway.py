"""A company's gateway as a provider: it speaks Chat Completions, and `/login company` signs in with OAuth.

`base_url` and `sign_in_url` under `[providers.company]` in the settings replace the two addresses.
"""

from urllib.parse import urlencode

from lull import Endpoint, ExtensionAPI, Grant, Model, SignIn, SignInFlow, SignInHttp

CLIENT_ID = "lull"


async def sign_in(flow: SignInFlow) -> Grant:
    query = {
        "client_id": CLIENT_ID,
        "response_type": "code",
        "state": flow.state,
        "code_challenge": flow.code_challenge,
        "code_challenge_method": "S256",
    }
    answer = await flow.browser(lambda back: f"{flow.url}/authorize?{urlencode(query | {'redirect_uri': back})}")
    form = {
        "grant_type": "authorization_code",
        "client_id": CLIENT_ID,
        "code": answer.parameters["code"],
        "code_verifier": flow.code_verifier,
        "redirect_uri": answer.redirect_url,
    }
    token_url = f"{flow.url}/token"
    return Grant.from_tokens(await flow.http.post(token_url, form=form), {"token_url": token_url})


async def refresh(grant: Grant, http: SignInHttp) -> Grant:
    form = {"grant_type": "refresh_token", "client_id": CLIENT_ID, "refresh_token": grant.refresh_token or ""}
    return Grant.from_tokens(await http.post(grant.data["token_url"], form=form), grant.data)


def setup(pi: ExtensionAPI) -> None:
    way = SignIn("Sign in with your company account", sign_in, refresh, url="https://login.company.example")
    gateway = Endpoint("openai-chat", "https://llm.company.example/v1", title="Company gateway", sign_in=way)
    pi.register_provider("company", gateway, [Model("company", "coder", context_window=200_000)])
