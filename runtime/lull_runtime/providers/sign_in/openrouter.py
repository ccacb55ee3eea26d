"""OpenRouter's sign-in, which ends in an API key that does not expire."""

from urllib.parse import urlencode

from lull_runtime.config.keys import Grant
from lull_runtime.providers.sign_in.flow import SignInFlow
from lull_runtime.providers.sign_in.http import SignInError


async def sign_in(flow: SignInFlow) -> Grant:
    """Have the user approve a new key in the browser, and fetch it."""

    def link(redirect_url: str) -> str:
        query = {"callback_url": redirect_url, "code_challenge": flow.code_challenge, "code_challenge_method": "S256"}
        return f"{flow.url}/auth?{urlencode(query)}"

    answer = await flow.browser(link, path=f"/callback/{flow.state}", check_state=False)
    proof = {"code": answer.parameters["code"], "code_verifier": flow.code_verifier, "code_challenge_method": "S256"}
    created = await flow.http.post(f"{flow.url}/api/v1/auth/keys", json=proof)
    key = created.get("key")
    if not isinstance(key, str):
        raise SignInError("OpenRouter sent no key; try again")
    return Grant(key)
