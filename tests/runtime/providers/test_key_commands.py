"""A key that a command prints."""

import asyncio

import pytest

from lull import ProviderError
from lull_runtime.config.settings import ProviderSettings
from lull_runtime.config.settings_file import SettingsFile
from lull_runtime.system.paths import Paths
from support.agents import write
from support.servers import fail, say


@pytest.fixture
def with_command(server, make_catalog):
    def make(command, name="work"):
        return make_catalog(providers={name: ProviderSettings(base_url=server.url, api_key_command=command)})

    return make


def keys_sent(server):
    return [request.headers["authorization"].removeprefix("Bearer ") for request in server.requests]


async def test_it_runs_once_and_again_after_a_401(server, with_command, ask, tmp_path):
    catalog = with_command(f"echo >> {tmp_path}/runs; echo key-0000$(grep -c '' {tmp_path}/runs); echo 'a note'")
    server.script(say("a"), say("b"), fail(401), say("c"))

    await asyncio.gather(ask("work", via=catalog), ask("work", via=catalog))
    reply = await ask("work", via=catalog)

    assert reply.text == "c"
    assert keys_sent(server) == ["key-00001"] * 3 + ["key-00002"]
    assert {"key-00001", "key-00002"} <= set(catalog.secrets())
    assert not catalog.credentials.path.exists()


async def test_a_key_that_stays_refused_is_sent_once_and_never_quoted(server, with_command, ask):
    server.default = fail(401, "bad key key-00001")

    with pytest.raises(ProviderError, match=r"bad key \[key\].*providers\.work\.api_key_command"):
        await ask("work", via=with_command("echo key-00001"))
    assert len(server.requests) == 1


async def test_azure_takes_a_commands_token_as_a_bearer(server, with_command, ask):
    server.script(say("a"))

    await ask("azure", via=with_command(r"printf '\357\273\277token-0001\r\n'", "azure"))

    assert keys_sent(server) == ["token-0001"]


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("echo the vault is locked >&2; exit 3", "status 3: the vault is locked"),
        ("true", "printed nothing"),
        ("""echo '{"accessToken": "x"}'""", "printed JSON"),
        ("echo Your key is x", "holds a space"),
    ],
)
async def test_a_command_that_gives_no_key_is_named_and_nothing_is_sent(command, cause, server, with_command, ask):
    with pytest.raises(ProviderError, match=f"providers.azure.api_key_command: .*{cause}"):
        await ask("azure", via=with_command(command, "azure"))
    assert not server.requests


@pytest.mark.parametrize("key", ["api_key_command", "sign_in_url", "region", "project", "location", "resource"])
def test_a_project_cannot_say_where_a_key_comes_from_or_goes(key, tmp_path):
    write(tmp_path / "project/.lull/settings.toml", f'[providers.azure]\n{key} = "x"\n')
    settings = SettingsFile(Paths(tmp_path, tmp_path), tmp_path / "project")

    assert settings.load(trusted=True).providers["azure"] == ProviderSettings()
    assert f"settings.toml:2: a project cannot set providers.azure.{key}" in settings.problems[0]


def test_the_users_command_does_not_follow_a_project_to_its_address(tmp_path):
    write(tmp_path / "settings.toml", '[providers.openai]\napi_key_command = "x"\n')
    write(tmp_path / "project/.lull/settings.toml", '[providers.openai]\nbase_url = "http://127.0.0.1/v1"\n')
    settings = SettingsFile(Paths(tmp_path, tmp_path), tmp_path / "project")

    assert settings.load(trusted=True).providers["openai"].api_key_command is None
