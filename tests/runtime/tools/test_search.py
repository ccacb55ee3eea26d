import asyncio
import os
import shutil
from pathlib import Path

import pytest

from lull_runtime.tools.types import ToolError


@pytest.fixture(params=["ripgrep", "python"])
def tools(tools, request, monkeypatch):
    """Every promise here holds with ripgrep and without."""
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    if request.param == "python":
        monkeypatch.setenv("PATH", "")
    elif not shutil.which("rg"):
        pytest.skip("ripgrep is not installed")
    return tools


async def lines(call):
    return (await call).text.split("\n")


@pytest.mark.parametrize("repository", [True, False])
async def test_ignore_files_are_respected(tools, repository):
    kept = [".hidden", "a/b/top", "a/keep.log", "build", "kept/in/x.txt", "z.py"]
    ignored = ["x.log", "a/x.log", "a/b/secret.py", "top", "a/build/x", "a/local", "kept/in/x.c", "note.md"]
    if repository:
        tools.put(".git/info/exclude", "private\n")
        ignored += ["private", ".git/config"]
    for name in kept + ignored:
        tools.put(name, "needle\n")
    tools.put(".gitignore", "*.log\r\n/top\r\nbuild/\r\n/a/b/secret.py\r\n")
    tools.put("a/.gitignore", "!keep.log\nlocal \n")
    tools.put("kept/.gitignore", "*\n!*/\n!*.txt\n")
    tools.put(".ignore", "*.md\n")

    assert await lines(tools.grep(pattern="needle")) == [f"{name}:1: needle" for name in kept]
    assert await lines(tools.grep(pattern="needle", path="a")) == ["a/b/top:1: needle", "a/keep.log:1: needle"]
    assert await lines(tools.grep(pattern="needle", glob="*.log")) == ["a/keep.log:1: needle"]
    assert await lines(tools.grep(pattern="needle", path="x.log")) == ["x.log:1: needle"]
    assert await lines(tools.find(pattern="*.py")) == ["z.py"]


async def test_a_folder_that_is_let_back_in_does_not_free_its_ignored_files(tools):
    for name in ("keep/a.log", "keep/a.txt", "out/a.txt", "out/kept.txt"):
        tools.put(name, "")
    tools.put(".gitignore", "*.log\n!keep\nout/**\n!out/kept.txt\n")
    assert await lines(tools.find(pattern="*/*")) == ["keep/a.txt", "out/kept.txt"]


async def test_gits_global_ignore_file_counts(tools):
    tools.put(Path.home() / ".config/git/ignore", "*.swp\n")
    for name in (".git/HEAD", "a", "a.swp"):
        tools.put(name, "")
    assert await lines(tools.find(pattern="*")) == ["a"]


async def test_a_file_that_turns_binary_is_searched_up_to_there(tools):
    tools.put("a", "needle\n" + "text\n" * 100_000 + "\0needle\n")
    tools.put("b", "needle\n")
    assert await lines(tools.grep(pattern="needle")) == ["a:1: needle", "b:1: needle"]


async def test_an_outer_gitignore_stops_at_the_repository(tools):
    tools.put("../.gitignore", "*\n")
    tools.put(".git/HEAD", "")
    tools.put("a", "")
    assert await lines(tools.find(pattern="*")) == ["a"]


async def test_find_takes_globs_as_models_write_them(tools):
    for name in ("a.py", "src/b.py", "src/deep/c.ts", "src/deep/test_d.py"):
        tools.put(name, "")
    assert await lines(tools.find(pattern="**/*.py")) == ["a.py", "src/b.py", "src/deep/test_d.py"]
    assert await lines(tools.find(pattern="src/*.{py,ts}")) == ["src/b.py"]
    assert await lines(tools.find(pattern="src/**/*.ts", path="src")) == ["src/deep/c.ts"]
    assert await lines(tools.find(pattern="de*")) == ["src/deep/"]
    assert await lines(tools.find(pattern="!src")) == ["a.py"]
    assert await lines(tools.find(pattern="./*.py")) == ["a.py"]
    with pytest.raises(ToolError, match="too many alternatives"):
        await tools.find(pattern="{a,b}" * 30)
    assert await lines(tools.find(pattern="*.rs")) == ["(no results)"]


async def test_grep_options(tools):
    tools.put("f", "one\r\nA.c\r\nthree\r\n-abc 7\r\n")
    assert await lines(tools.grep(pattern="a.c", ignoreCase=True, literal=True, context=1)) == [
        "f-1- one",
        "f:2: A.c",
        "f-3- three",
    ]
    for pattern in ("-abc", "[[:digit:]]$", "abc(?= 7)"):
        assert await lines(tools.grep(pattern=pattern)) == ["f:4: -abc 7"]
    with pytest.raises(ToolError, match="not a valid regular expression"):
        await tools.grep(pattern="call(")


async def test_odd_files_neither_hang_nor_garble_a_search(tools):
    tools.put("binary", b"\0\x01needle\n")
    tools.put("json.py", "raise SystemExit('imported')")
    tools.put("legacy", b"needle caf\xe9\n")
    tools.put("odd\nname", "needle\n")
    tools.put("wide", "needle é\n".encode("utf-16"))
    os.mkfifo(tools.cwd / "pipe")
    (tools.cwd / "loop").symlink_to(".")
    assert await lines(tools.grep(pattern="needle")) == [
        "legacy:1: needle café",
        "odd\\nname:1: needle",
        "wide:1: needle é",
    ]


async def test_results_are_bounded_and_say_so(tools):
    tools.put("f", ("needle " + "x" * 20_000 + "\n") * 300)
    assert (await lines(tools.grep(pattern="needle", limit=2)))[2:] == [
        "",
        "[There are more than 2 matches; raise limit or narrow it.]",
    ]
    text = (await tools.grep(pattern="needle", limit=1000)).text
    assert "[cut]" in text
    assert "than fit" in text
    assert tools.workspace.bound(text) == text


async def test_a_catastrophic_pattern_can_be_aborted(tools):
    tools.put("f", "a" * 100 + "!\n")
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(tools.grep(pattern="(?=(a+)+$)"), 0.5)
