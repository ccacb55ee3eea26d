"""A sign-in's token expires, with real `lull` processes that run side by side or are killed."""

import json
import os
import time
from pathlib import Path

import pytest

from lull_runtime.config.credentials import Credentials
from lull_runtime.config.keys import Grant
from support.agents import on_disk
from support.command import launch, lull
from support.servers import call, say
from support.sign_in_server import SignInServer

pytestmark = pytest.mark.process


@pytest.fixture
def home(project, server):
    folder = Path(os.environ["LULL_HOME"])
    folder.mkdir()
    (folder / "settings.toml").write_text(
        f'model = "chatgpt/gpt-6.2-sol"\n[retry]\nattempts = 0\n[providers.chatgpt]\nbase_url = "{server.url}"\n'
        '[providers.chatgpt.models."gpt-6.2-sol"]\nmax_output = 4000\n'
    )
    return folder


@pytest.fixture
def accounts(server):
    with SignInServer() as fake:
        server.default = fake.guard(say("Done."))
        yield fake


def signed_in(home, accounts, *, expires_in):
    tokens = accounts.tokens("client-0")
    if expires_in <= 0:
        accounts.access_tokens.clear()
    expires_at = time.time() + expires_in
    data = {"client_id": "client-0", "url": accounts.url}
    grant = Grant(tokens["access_token"], tokens["refresh_token"], expires_at, expires_at - 180, data)
    Credentials(home / "auth.json").set("chatgpt", grant)


def test_two_lulls_with_an_expired_token_refresh_it_once(home, accounts):
    signed_in(home, accounts, expires_in=-1)
    accounts.answers.clear()
    with launch("-p", "one") as first, launch("-p", "two") as second:
        assert accounts.spent.wait(60)
        while len(list(home.rglob("sessions/**/*.jsonl"))) < 2:  # until both have a prompt to send
            assert first.poll() is None
            assert second.poll() is None
            time.sleep(0.01)
        accounts.answers.set()

        assert [first.stdout.read(), second.stdout.read()] == ["Done.\n", "Done.\n"]
    assert (accounts.refreshes, accounts.rejected) == (1, [])


def test_a_kill_after_the_refresh_token_was_spent_loses_no_sign_in(home, accounts):
    signed_in(home, accounts, expires_in=-1)
    accounts.answers.clear()
    with launch("-p", "one") as killed:
        assert accounts.spent.wait(60)
        killed.kill()
    accounts.answers.set()

    assert lull("-p", "two").stdout == "Done.\n"
    assert (accounts.refreshes, accounts.rejected) == (1, [])


def test_a_refused_token_is_refreshed_and_old_and_new_ones_are_redacted(home, accounts, server):
    signed_in(home, accounts, expires_in=3600)
    before = (home / "auth.json").read_text()
    accounts.access_tokens.clear()
    show = accounts.guard(call("bash", command=f"cat {home}/auth.json - <<'END'\n{before}\nEND"))
    server.script(show, show)

    done = lull("-p", "show them", "--permissions", "all")

    assert done.stdout == "Done.\n", done.stderr
    assert accounts.refreshes == 1
    assert server.requests[-1].results[0].count("[redacted key]") == 4
    (home / "auth.json").unlink()
    assert not any(secret.encode() in on_disk(home) for secret in accounts.issued)


def test_a_sign_in_that_has_ended_says_so_and_is_forgotten(home, accounts, server):
    signed_in(home, accounts, expires_in=-1)
    accounts.refresh_tokens.clear()

    done = lull("-p", "hi")

    assert done.returncode != 0
    assert "the sign-in to chatgpt has ended" in done.stderr
    assert "/login chatgpt" in done.stderr
    assert not server.requests
    assert json.loads((home / "auth.json").read_text())["providers"] == {}


@pytest.mark.parametrize(("expires_in", "output"), [(100, "Done.\n"), (-1, "")])
def test_a_sign_in_server_that_is_down_costs_no_sign_in(home, accounts, expires_in, output):
    signed_in(home, accounts, expires_in=expires_in)
    before = (home / "auth.json").read_text()
    accounts.is_down = True

    assert lull("-p", "hi").stdout == output
    assert (home / "auth.json").read_text() == before
