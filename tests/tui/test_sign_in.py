"""Signing in and out, and setting up a cloud, in the real app against fake servers."""

import asyncio
import json
import socket
import stat
from pathlib import Path

import httpx
import pytest

from support.agents import on_disk
from support.servers import FakeServer, say
from support.sign_in_server import SCOPES, SignInServer
from support.stage import Stage

EXAMPLE = Path(__file__).parents[2] / "extensions/examples/company_gateway.py"
PLAN_MODELS = {"models": [{"slug": "hidden", "visibility": "hide"}, {"slug": "gpt-6.2-sol", "visibility": "list"}]}


@pytest.fixture
def stage():
    return Stage()


@pytest.fixture
def models():
    with FakeServer() as server:
        server.pages["/v1/models"] = PLAN_MODELS
        yield server


@pytest.fixture
def accounts(stage, models):
    with SignInServer() as server:
        table = f'base_url = "{models.url}"\nsign_in_url = "{server.url}"\n'
        stage.paths.config.mkdir(parents=True, exist_ok=True)
        stage.paths.settings.write_text("".join(f"[providers.{name}]\n{table}" for name in ("chatgpt", "openrouter")))
        yield server
        assert not server.rejected


async def link(stage):
    """The link as a user would select it on the screen."""
    await stage.until("to copy the link")
    return "http://" + stage.screen.rpartition("\nhttp://")[2].partition("\n\n")[0].replace("\n", "")


async def browse(address):
    assert address.startswith("http://127.0.0.1:")
    return await asyncio.to_thread(httpx.get, address, trust_env=False, verify=False)


async def sign_in(stage, accounts, name="chatgpt"):
    await stage.type(f"/login {name}\r")
    await browse(accounts.approve(await link(stage)))


def stored(stage):
    return json.loads(stage.paths.auth.read_text())["providers"]


async def test_the_first_screen_signs_in_to_chatgpt_and_logout_revokes_the_token(stage, accounts, models):
    models.script(accounts.guard(say("Hello there.")))
    async with stage.open(model=None, ready=False):
        await stage.type("hi\r")
        await stage.until("Continue with ChatGPT")
        await stage.answer("down", "down", "enter")
        page = await browse(accounts.approve(await link(stage)))
        await stage.until("Hello there.")

        assert page.status_code == 200
        assert models.requests[0].json["model"] == "gpt-6.2-sol"
        assert stat.S_IMODE(stage.paths.auth.stat().st_mode) == 0o600
        refresh_token = stored(stage)["chatgpt"]["sign_in"]["refresh_token"]

        await stage.type("/logout chatgpt\r")
        await stage.until("its token is revoked")
        assert accounts.revoked == [refresh_token]
        assert not any(secret.encode() in on_disk(stage.paths.data) for secret in accounts.issued)

        await sign_in(stage, accounts)
        await stage.until(lambda: stored(stage))
    first, second = accounts.authorizations
    assert (first["client_id"], second["client_id"]) == ("dynamic_agent_client", "client-0")
    assert first["ext_agent_host_id"] == second["ext_agent_host_id"]


async def test_a_redirect_can_be_pasted_and_a_wrong_one_is_turned_away(stage, accounts, models):
    async with stage.open():
        await stage.type("/login openrouter\r")
        await stage.until("Sign in with OpenRouter")
        await stage.press("enter")
        address = accounts.approve(await link(stage))
        foreign = address.replace("/callback/", "/callback/x")

        assert (await browse(foreign)).status_code == 400
        await stage.type("nonsense\r")
        await stage.until("holds no code")
        await stage.paste(foreign)
        await stage.press("enter")
        await stage.until("from another sign-in")
        await stage.paste(f" {address[:50]}\n{address[50:]}\n")
        await stage.press("enter")
        await stage.until("/model openrouter switches to it")

        assert stored(stage)["openrouter"]["key"] in accounts.access_tokens
        await stage.type("/logout openrouter\r")
        await stage.until("End its access in your account too")
        assert stored(stage) == {}


async def test_a_refused_scope_stores_nothing_and_the_next_sign_in_asks_for_consent(stage, accounts, models):
    accounts.scopes = "openid offline_access"
    async with stage.open():
        await sign_in(stage, accounts)
        await stage.until("did not allow Lull to use your plan")
        assert stored(stage) == {}
        assert not models.lookups

        accounts.scopes = SCOPES
        await sign_in(stage, accounts)
        await stage.until("You are signed in to ChatGPT")
    assert [query.get("prompt") for query in accounts.authorizations] == [None, "consent"]


@pytest.mark.parametrize("claims", [{"nonce": "other"}, {"aud": "other"}, {"iss": "other"}, {"exp": 1}], ids=str)
async def test_an_id_token_that_is_not_for_this_sign_in_is_refused(stage, accounts, claims):
    accounts.claims = claims
    async with stage.open():
        await sign_in(stage, accounts)
        await stage.until("ChatGPT's ID token is")
        assert stored(stage) == {}


async def test_saying_no_or_giving_up_ends_the_sign_in_and_frees_the_port(stage, accounts):
    accounts.denies = True
    async with stage.open():
        await sign_in(stage, accounts)
        await stage.until("the sign-in was refused: access_denied")

        await stage.type("/login chatgpt\r")
        address = httpx.URL(accounts.approve(await link(stage)))
        await stage.press("escape")
        await stage.until(lambda: stage.view.input_area.panel is None)
        socket.create_server((address.host, address.port)).close()
        assert stored(stage) == {}


async def test_an_extensions_sign_in_is_offered_and_refreshed(stage, accounts, models):
    with stage.paths.settings.open("a") as settings:
        settings.write(f'[providers.company]\nbase_url = "{models.url}"\nsign_in_url = "{accounts.url}"\n')
    models.default = accounts.guard(say("From the gateway."))
    async with stage.open(EXAMPLE):
        await stage.type("/login\r")
        await stage.until("Sign in with your company account")
        await stage.type("company account\r")
        await browse(accounts.approve(await link(stage)))
        await stage.until("You are signed in to Company gateway")

        accounts.access_tokens.clear()
        await stage.say("/model company")
        await stage.say("hi")
        await stage.until("From the gateway.")
        assert accounts.refreshes == 1
        assert stage.session.model.context_window == 200_000


async def test_login_asks_for_a_clouds_address_and_command(stage, models):
    stage.paths.config.mkdir(parents=True, exist_ok=True)
    stage.paths.settings.write_text(f'[providers.vertex]\nbase_url = "{models.url.removesuffix("/v1")}"\n')
    models.script(say("From the cloud."))
    async with stage.open():
        await stage.type("/login vertex\r")
        await stage.until("Project for")
        await stage.type("my/project\r")
        await stage.until("cannot be a project")
        await stage.press("ctrl+u")
        await stage.type("my-project\r")
        await stage.until("Location for")
        await stage.press("enter")
        await stage.until("Run a command")
        await stage.press("enter")
        await stage.until("gcloud auth print-access-token")
        await stage.press("ctrl+u")
        await stage.type("echo token-12345\r")
        await stage.until("it printed a token")
        await stage.say("/model vertex")
        await stage.say("hi")
        await stage.until("From the cloud.")
    assert models.requests[0].path.startswith("/v1/projects/my-project/locations/global/publishers/google/models/")
    assert models.requests[0].headers["authorization"] == "Bearer token-12345"
