from dataclasses import dataclass, field
from typing import Literal

import pydantic
import pytest

from lull import check_config
from lull_runtime.config.settings_file import SettingsFile


def even(value):
    if value % 2:
        raise ValueError("it is odd; use an even number")
    return value


@dataclass
class Route:
    host: str


@dataclass
class Plain:
    poll_seconds: float = field(default=10.0, metadata={"ge": 1, "le": 60, "aliases": ("every",)})
    level: Literal["low", "high"] = "low"
    token: str = field(default="", metadata={"secret": True})
    pairs: int = field(default=2, metadata={"parse": even})
    routes: list[Route] = field(default_factory=list)


class Modelled(pydantic.BaseModel):
    name: str
    poll_seconds: float = pydantic.Field(10.0, ge=1)


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ({"poll_second": 5}, 'unknown key poll_second; did you mean "poll_seconds"?'),
        ({"every": 61}, "every must be at most 60, not 61"),
        ({"token": ["hunter2"]}, "token must be text in quotes"),
        ({"pairs": 3}, "pairs: it is odd; use an even number"),
        ({"routes": [{}]}, "routes needs host"),
        ({"poll_seconds": 10, "every": 5}, "every is set twice; keep one"),
    ],
)
def test_a_mistake_is_named_and_costs_only_its_key(table, cause):
    checked = check_config(Plain, {"level": " High", **table})
    assert checked.value == Plain(level="high")
    assert [fault.cause for fault in checked.faults] == [cause]


def test_other_spellings_of_a_key_count_only_when_asked_for():
    table = {"Poll-Seconds": 5, "routes": [{"HOST": "a"}]}
    assert check_config(Plain, table, any_spelling=True).value == Plain(5, routes=[Route("a")])
    assert check_config(Plain, table).value == Plain()


def test_an_extensions_table_is_checked_in_each_file_with_its_line(paths, project, put):
    put(paths.settings, "[extensions.watch]\npoll_seconds = 5\nnmae = 1\n")
    projects = put(project / ".lull/settings.toml", '\n[extensions.watch]\nname = "a"\npoll_seconds = 0\n')
    settings = SettingsFile(paths, project)
    settings.load(trusted=True)
    value, problems = settings.for_extension("watch", Modelled)
    assert value == Modelled(name="a", poll_seconds=5)
    assert problems == [
        f'{paths.settings}:3: unknown key extensions.watch.nmae; did you mean "name"?',
        f"{projects}:4: extensions.watch.poll_seconds: input should be greater than or equal to 1",
    ]


def test_a_required_key_that_no_file_sets_is_named(paths, project, put):
    put(paths.settings, "\n[extensions.watch]\n")
    settings = SettingsFile(paths, project)
    settings.load()
    assert settings.for_extension("watch", Modelled) == (None, [f"{paths.settings}:2: extensions.watch needs name"])


def test_a_negative_price_is_refused(paths, project, put):
    put(paths.settings, "[providers.a.models.b]\nprice = { input = -1, output = 1 }\n")
    settings = SettingsFile(paths, project)
    assert settings.load().providers["a"].models["b"].price is None
    assert f"{paths.settings}:2: providers.a.models.b.price.input must be at least 0, not -1" in settings.problems
