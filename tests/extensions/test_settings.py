"""`pi.register_settings` checks an extension's table as Lull's own settings are checked."""

from dataclasses import dataclass

import pydantic
import pytest

import lull
from lull.testing import open_agent
from support.agents import write


@dataclass
class Plain:
    retries: int = 3
    name: str = "nobody"


class Validated(pydantic.BaseModel):
    retries: int = 3
    name: str = "nobody"


@dataclass
class Required:
    url: str


def reading(model, values):
    return "mine", lambda pi: values.append(pi.register_settings(model))


@pytest.mark.parametrize("model", [Plain, Validated])
async def test_a_mistake_is_told_with_file_and_line_and_the_rest_is_used(start, tmp_path, model):
    path = write(tmp_path / "home/settings.toml", '[extensions.mine]\nname = "Ada"\nretries = "many"\nnmae = "x"\n')
    values = []

    agent = await start(reading(model, values))

    assert values == [model(retries=3, name="Ada")]
    wrong_type, misspelt = agent.notices
    assert wrong_type.startswith(f"{path}:3: ")
    assert "retries" in wrong_type
    assert misspelt.startswith(f"{path}:4: ")
    assert 'did you mean "name"' in misspelt


async def test_a_trusted_project_overrides_the_user_and_a_reload_reads_afresh(start, tmp_path):
    write(tmp_path / "home/settings.toml", '[extensions.mine]\nname = "Ada"\nretries = 1\n')
    values = []
    agent = await start(reading(Plain, values), trust=True)
    write(tmp_path / "project/.lull/settings.toml", "[extensions.mine]\nretries = 9\n")

    await agent.prompt("/reload")

    assert values == [Plain(1, "Ada"), Plain(9, "Ada")]


async def test_a_mistake_is_told_when_settings_are_registered_after_setup(start, tmp_path):
    path = write(tmp_path / "home/settings.toml", "[extensions.test]\nretries = true\n")
    agent = await start()

    assert agent.pi.register_settings(Plain) == Plain()
    assert agent.notices[0].startswith(f"{path}:2: ")


async def test_a_missing_key_without_a_default_fails_the_load(start):
    with pytest.raises(lull.SetupError, match=r"mine failed to load.*url"):
        await start(reading(Required, []))


@pytest.mark.parametrize(
    ("file", "told"),
    [
        (None, "home/settings.toml: extensions.mine needs url; add the table [extensions.mine]"),
        ("home/settings.toml", "home/settings.toml:2: extensions.mine needs url"),
        ("project/.lull/settings.toml", "project/.lull/settings.toml:2: extensions.mine needs url"),
    ],
)
async def test_a_missing_key_is_told_with_the_place_for_it(start, tmp_path, file, told):
    if file:
        write(tmp_path / file, "# A comment\n[extensions.mine]\n")

    with pytest.raises(lull.SetupError) as failure:
        await start(reading(Required, []), trust=True)

    assert str(failure.value).endswith(told)


async def test_only_a_model_is_taken(agent):
    with pytest.raises(lull.RegistrationError, match="a pydantic model or a dataclass"):
        agent.pi.register_settings(dict)


async def test_the_testing_kit_takes_settings_and_never_writes_them_into_a_given_home(tmp_path):
    settings = {"extensions": {"own": {"retries": 7}}}
    seen = []

    async with open_agent(("own", lambda pi: seen.append(pi.register_settings(Plain))), settings=settings):
        assert seen[0].retries == 7

    with pytest.raises(lull.SetupError, match="would overwrite"):
        async with open_agent(settings=settings, home=tmp_path):
            pass
