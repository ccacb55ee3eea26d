import os
import re

import PIL.Image
import pytest

from lull_runtime.system.long_output import prune
from lull_runtime.tools.types import ToolError


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252"])
async def test_text_reads_as_its_author_saw_it(tools, encoding):
    tools.put("f", "café\r\nthé\r\n".encode(encoding))
    result = await tools.read(path="f")
    assert (result.text, result.details) == ("café\nthé\n", {"summary": "2 lines"})
    assert (await tools.read(path="f", offset=2)).text == "thé\n"


async def test_the_summary_of_a_part_says_how_much_there_is(tools):
    tools.put("f", b"line\n" * 1200)
    assert (await tools.read(path="f", offset=11, limit=25)).details == {"summary": "25 lines of 1,200"}


@pytest.mark.parametrize(("width", "count"), [(1, 5000), (900, 1500), (20_000, 7)])
async def test_following_the_notes_reads_every_line_once(tools, width, count):
    lines = [f"{number}{'é' * width}" for number in range(count)]
    tools.put("f", "\n".join(lines))
    got, offset = [], 1
    while offset:
        text = (await tools.read(path="f", offset=offset)).text
        assert tools.workspace.bound(text) == text
        body, _, note = text.partition("\n\n[")
        got += body.split("\n")
        offset = note and int(re.search(r"offset=(\d+)", note)[1])
    assert got == lines


async def test_the_start_of_a_huge_file_is_read_without_the_rest(tools):
    os.truncate(tools.put("log", "line\n" * 5000), 50 * 10**9)
    assert (await tools.read(path="log", limit=2)).text.startswith("line\nline\n\n[Lines 1-2 of")


async def test_a_giant_line_is_cut_and_the_next_can_be_reached(tools):
    tools.put("f", "x" * 3_000_000 + "\nnext\n")
    text = (await tools.read(path="f")).text
    assert text.startswith("xxx")
    assert "cut off" in text
    assert "offset=2" in text
    assert len(text) < 50_000
    assert (await tools.read(path="f", offset=2)).text == "next\n"


async def test_only_a_line_feed_ends_a_line(tools):
    tools.put("f", "a\rb\x0cc\u2028d\nsecond\n")
    assert (await tools.read(path="f", offset=2)).text == "second\n"
    assert (await tools.grep(pattern="second")).text == "f:2: second"
    with pytest.raises(ToolError, match="it has 2 lines"):
        await tools.read(path="f", offset=3)


async def test_the_content_decides_what_is_an_image(tools):
    tools.put("notes.gif", "GIF89a is a format from 1989.\n")
    PIL.Image.new("RGB", (4, 4)).save(tools.cwd / "picture.txt", "GIF")
    assert (await tools.read(path="notes.gif")).text == "GIF89a is a format from 1989.\n"
    assert (await tools.read(path="picture.txt")).images[0].mime_type == "image/gif"


@pytest.mark.parametrize("path", ["pipe", "/dev/zero"])
async def test_pipes_and_devices_are_refused_at_once(tools, path):
    os.mkfifo(tools.cwd / "pipe")
    calls = [tools.read(path=path), tools.write(path=path, content="x"), tools.swap(path, "a", "b")]
    for call in [*calls, tools.grep(pattern="a", path=path)]:
        with pytest.raises(ToolError, match="not a regular file"):
            await call


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("note.txt", 'did you mean "notes.txt"'),
        (".", "a folder"),
        ("a\0b", "not a path"),
        ("bin", "binary"),
        ("loop", "links"),
    ],
)
async def test_a_wrong_path_names_the_cause(tools, path, message):
    tools.put("notes.txt", "x")
    tools.put("bin", bytes(100))
    (tools.cwd / "loop").symlink_to("loop")
    with pytest.raises(ToolError, match=message):
        await tools.read(path=path)


async def test_paths_as_models_write_them(tools, monkeypatch):
    tools.put("a.txt", "plain")
    tools.put("@types", "at")
    monkeypatch.setenv("HOME", str(tools.cwd))
    assert [(await tools.read(path=path)).text for path in ("@a.txt", "~/a.txt", "@types")] == ["plain", "plain", "at"]


async def test_ls_marks_folders_and_keeps_each_name_on_a_line(tools):
    for name in ("b/x", "A", ".hidden", "two\nlines"):
        tools.put(name, "")
    assert (await tools.ls()).text == ".hidden\nA\nb/\ntwo\\nlines"
    assert "more than 2 entries" in (await tools.ls(limit=2)).text


def test_long_output_goes_redacted_to_a_private_file_for_a_week(tools):
    text = tools.workspace.bound("hunter2-token\n" * 10_000)
    (file,) = tools.workspace.output_dir.iterdir()
    assert str(file) in text
    assert "hunter" not in text
    assert tools.workspace.bound(text) == text
    assert (file.read_text(), file.stat().st_mode & 0o777) == ("[secret]\n" * 10_000, 0o600)
    prune(file.parent)
    assert file.exists()
    os.utime(file, (0, file.stat().st_mtime - 8 * 24 * 3600))
    prune(file.parent)
    assert not file.exists()
