"""Searches that must not come back empty or cut short, with ripgrep and without."""

import pytest


@pytest.fixture(autouse=True, params=["as installed", "no ripgrep"])
def searcher(request, monkeypatch):
    if request.param == "no ripgrep":
        monkeypatch.setattr("shutil.which", lambda name: None)


async def test_a_match_far_along_a_line_is_shown(tools):
    tools.put("a", "é" * 32_000 + "needle" + "y" * 9000)
    assert "éneedley" in (await tools.grep(pattern="needle")).text


async def test_brackets_match_themselves(tools):
    tools.put("app/[id]/a.ts", "")
    assert (await tools.find(pattern="app/[id]/*.ts")).text == "app/[id]/a.ts"


async def test_an_ignored_folder_is_searched_only_by_name(tools):
    tools.put(".gitignore", "build/**\n")
    tools.put("build/a.js", "needle\n")
    assert (await tools.grep(pattern="needle")).text == "(no matches)"
    assert (await tools.grep(pattern="needle", path="build")).text == "build/a.js:1: needle"
    assert (await tools.find(pattern="build/*.js")).text == "build/a.js"


async def test_a_glob_that_only_ignored_files_match_says_so(tools):
    tools.put(".gitignore", "build\n")
    tools.put("src/build/a.js", "needle\n")
    assert "Only ignored files match, such as src/build/a.js." in (await tools.find(pattern="**/build/*.js")).text
    assert "Only ignored files match" in (await tools.grep(pattern="needle", glob="*.js")).text
    tools.put("b.js", "hay\n")
    assert (await tools.grep(pattern="needle", glob="*.js")).text == "(no matches)"


async def test_a_carriage_return_alone_ends_a_line(tools):
    tools.put("a", "one\rtwo\r")
    assert "one" in (await tools.grep(pattern="one$", path="a")).text


@pytest.mark.parametrize("pattern", ["two$", "^two", "^two$"])
async def test_anchors_match_once_at_every_kind_of_line_end_in_a_folder(tools, pattern):
    for name, end in {"cr": "\r", "crlf": "\r\n", "lf": "\n", "ignored": "\r"}.items():
        tools.put(name, f"one{end}two{end}three{end}")
    tools.put("both", "two\rtwo\r")
    tools.put("other", "one\rnetwork\r")
    tools.put(".gitignore", "ignored\n")
    rows = (await tools.grep(pattern=pattern)).text.split("\n")
    assert sorted(row.partition(":")[0] for row in rows) == ["both", "cr", "crlf", "lf"]
