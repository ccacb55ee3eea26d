import asyncio
import codecs
import os
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lull_runtime.tools.types import ToolError

UTF16 = codecs.BOM_UTF16_LE


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        (b"a\r\nb\r\nc\n", "a\nb", "x\ny\nz", b"x\r\ny\r\nz\r\nc\n"),
        (b"a\r\nb\r\n", "a\r\nb", "x\r\ny", b"x\r\ny\r\n"),
        (b"a\r\nb\nc\r\n", "a\nb\nc", "a\nB\nc", b"a\r\nB\nc\r\n"),
        (b"a\rb\rc\r", "a\nb", "x\ny", b"x\ry\rc\r"),
        (b"a\r\nb", "b", "b\nc", b"a\r\nb\r\nc"),
        (b"\xef\xbb\xbfone\n", "one", "two", b"\xef\xbb\xbftwo\n"),
        (b"\xef\xbb\xbfone\n", "\ufeffone", "\ufefftwo", b"\xef\xbb\xbftwo\n"),
        (b"one\ncaf\xe9 \x81\n", "one", "twö", b"tw\xf6\ncaf\xe9 \x81\n"),
        (b"caf\xe9\n", "café", "thé", b"th\xe9\n"),
        (b"\xc3\xa9\xc3\xa9 \xff\none\n", "one", "é", b"\xc3\xa9\xc3\xa9 \xff\n\xc3\xa9\n"),
        ("Größe ".encode() + b"\xff\n", "Größe", "Maße", "Maße ".encode() + b"\xff\n"),
        (b"# coding: latin-1\nx\n", "x", "é", b"# coding: latin-1\n\xe9\n"),
        (b"BM x\n", "x", "é", "BM é\n".encode()),
        (b"# coding: cp1251\n\xe4\xe0\n", "да", "нет", b"# coding: cp1251\n\xed\xe5\xf2\n"),
        (UTF16 + "a\r\nb\r\n".encode("utf-16-le"), "a\n", "日\n", UTF16 + "日\r\nb\r\n".encode("utf-16-le")),
        (b"\t\tx = 1\n", "        x = 1", "        x = 2\n        y = 3", b"\t\tx = 2\n\t\ty = 3\n"),
        (b"\t\tx = 1\n", "\tx = 1", "\tx = 2\n\ty = 3", b"\t\tx = 2\n\t\ty = 3\n"),
        (b"\t\tif a:\n\t\t\tb\n", "if a:\n\tb", "if a:\n\tc\nd", b"\t\tif a:\n\t\t\tc\n\t\td\n"),
        (b"\tif a:\n\t\tb\n", "    if a:\n        b", "    if c:\n        b", b"\tif c:\n\t\tb\n"),
        ("say(“hi”)\nx – y  \n".encode(), 'say("hi")', 'say("yo")', 'say("yo")\nx – y  \n'.encode()),
        ("a – b  \nc\n".encode(), "a - b\nc\n", "a - b\nd\n", "a – b  \nd\n".encode()),
        ("it’s\nit's\n".encode(), "it's", "ok", "it’s\nok\n".encode()),
        (b"a\nb\nc\n", "b\n", "", b"a\nc\n"),
    ],
)
async def test_an_edit_changes_only_what_it_names(tools, before, old, new, after):
    file = tools.put("f", before)
    await tools.swap("f", old, new)
    assert file.read_bytes() == after


@pytest.mark.parametrize(
    ("before", "old", "new", "message"),
    [
        (b"x\ny\x0c\rz\nx\n", "x", "q", "2 times, at lines 1, 3"),
        (b"aaa", "aa", "b", "2 times"),
        (b"a", "", "b", "empty"),
        (b"a", "a", "a", "changes nothing"),
        (b"a", "a", "\ud83d", "surrogate"),
        (b"caf\xe9 a!", "a!", "日", "cp1252"),
        ("привет a".encode("cp1251"), "a", "é", "encoding is unknown"),
        (b"\xc3\xa9 a\xff", "a\ufffd", "b\ufffd", "U\\+FFFD"),
        (b"\x7fELF\0\0\0\x01a", "a", "b", "not text"),
        (b"one\n\ttotal = price * count\n", "total = price + tax", "x", "line 2:\n\ttotal = price \\* count"),
        (b"if a:\n    b\nc\n", "if a:\n    b\n    c", "if a:\n    b\n    d", "not found"),
    ],
)
async def test_a_doubtful_edit_is_refused_and_the_file_stays(tools, before, old, new, message):
    file = tools.put("f", before)
    with pytest.raises(ToolError, match=message):
        await tools.swap("f", old, new)
    assert file.read_bytes() == before


ENCODINGS = [
    ("utf-8", b""),
    ("utf-8", codecs.BOM_UTF8),
    ("utf-16-le", UTF16),
    ("utf-16-be", codecs.BOM_UTF16_BE),
    ("utf-16-le", b""),
    ("utf-32-le", codecs.BOM_UTF32_LE),
    ("cp1252", b""),
    ("cp1251", b""),
    ("shift_jis", b""),
]
LINES = st.lists(st.tuples(st.text("ab \t\x0cé’я日\u2028", max_size=8), st.sampled_from(["\n", "\r\n", "\r"])))


@settings(max_examples=200)
@given(
    st.sampled_from(ENCODINGS),
    LINES,
    LINES,
    st.sampled_from(["\n", "\r\n"]),
    st.lists(st.text("xy ", min_size=1), min_size=1),
)
async def test_every_byte_outside_the_match_survives(tools, encoding, above, below, ending, new):
    name, mark = encoding

    def saved(middle):
        parts = ["".join(text + end for text, end in lines) for lines in (above, below)]
        return mark + middle.join(parts).encode(name, "ignore")

    before = saved(f"<START{ending}END>")
    file = tools.put("f", before)
    try:
        await tools.swap("f", "START\nEND", "\n".join(new))
    except ToolError:
        # Without its mark, a few odd characters of UTF-16 cannot be told from a binary file.
        assert name.startswith("utf-16")
        assert not mark
        assert file.read_bytes() == before
    else:
        assert file.read_bytes() == saved(f"<{ending.join(new)}>")


TEXTS = st.lists(st.sampled_from(["a\n", "b\n", "c\r\n", "\n", "d\x0ce\n", "f"]), min_size=1, max_size=40).map("".join)


@given(TEXTS, TEXTS)
async def test_the_diff_is_what_happened_on_disk(tools, before, content):
    file, copy = tools.put("f", before), tools.put("copy/f", before)
    await tools.read(path="f")
    preview = await tools.by_name["write"].preview({"path": "f", "content": content}, tools.workspace)
    assert file.read_bytes() == before.encode()

    diff = (await tools.write(path="f", content=content)).details["diff"]

    assert diff == preview
    if diff:
        subprocess.run(["git", "apply", "-p0", "--whitespace=nowarn"], input=diff.encode(), cwd=copy.parent, check=True)
    assert copy.read_bytes() == file.read_bytes()
    assert file.read_bytes().replace(b"\r", b"") == content.encode().replace(b"\r", b"")


async def test_edits_far_apart_in_a_long_file_make_a_short_diff(tools):
    tools.put("f", "top\n" + "same\n" * 50_000 + "bottom\n")
    edits = [{"oldText": "bottom", "newText": "B"}, {"oldText": "top", "newText": "T"}]
    assert (await tools.edit(path="f", edits=edits)).details["summary"] == "+2 -2"


async def test_all_edits_apply_or_none(tools):
    file = tools.put("f", "one two\n")
    for second, message in (("three", r"edits\[1\].oldText was not found"), ("e tw", "overlap")):
        with pytest.raises(ToolError, match=message):
            await tools.edit(path="f", edits=[{"oldText": "one", "newText": "1"}, {"oldText": second, "newText": "2"}])
    assert file.read_text() == "one two\n"


async def test_links_stay_links_and_parallel_edits_land_in_order(tools):
    real = tools.put("deep/real", "a\n")
    (tools.cwd / "deep/inner").mkdir()
    (tools.cwd / "deep/inner/link").symlink_to("../real")
    (tools.cwd / "door").symlink_to("deep/inner")

    await asyncio.gather(tools.swap("door/link", "a", "b"), tools.swap("deep/real", "b", "c"))

    assert real.read_text() == "c\n"
    assert (tools.cwd / "door/link").is_symlink()


@pytest.mark.parametrize("names", [["f"], ["f", "twin"]])
@pytest.mark.parametrize("new", ["x", "much longer"])
async def test_mode_owner_and_every_name_hold(tools, names, new):
    file = tools.put("f", "old\n")
    os.chown(file, *((1234, 4321) if os.getuid() == 0 else (-1, [os.getgid(), *os.getgroups()][-1])))
    file.chmod(0o755)
    for name in names[1:]:
        os.link(file, tools.cwd / name)
    before = file.stat()

    await tools.swap("f", "old", new)

    after = file.stat()
    assert (after.st_mode, after.st_uid, after.st_gid) == (before.st_mode, before.st_uid, before.st_gid)
    assert {path.name: path.read_text() for path in tools.cwd.iterdir()} == dict.fromkeys(names, f"{new}\n")


async def test_a_read_only_file_is_reported(tools):
    tools.put("f", "a").chmod(0o444)
    with pytest.raises(ToolError, match="read-only"):
        await tools.swap("f", "a", "b")


async def test_write_never_replaces_what_the_model_has_not_seen(tools):
    file = tools.put("f", "one\ntwo\n")
    with pytest.raises(ToolError, match="not read it"):
        await tools.write(path="f", content="mine")
    await tools.read(path="f")
    times = file.stat()
    file.write_text("one\nTWO\n")
    os.utime(file, ns=(times.st_atime_ns, times.st_mtime_ns))

    assert "other changes" in (await tools.swap("f", "one", "1")).text
    with pytest.raises(ToolError, match="changed since"):
        await tools.write(path="f", content="mine")
    assert file.read_text() == "1\nTWO\n"

    await tools.read(path="f")
    await tools.write(path="f", content="mine")
    await tools.write(path="f", content="mine again")
    assert file.read_text() == "mine again"


async def test_a_tolerant_match_never_undoes_the_users_change(tools):
    file = tools.put("f", 'say("hi")\n')
    await tools.read(path="f")
    file.write_text("say(“hi”)\n")
    with pytest.raises(ToolError, match="changed since"):
        await tools.swap("f", 'say("hi")', 'print("hi")')


async def test_a_redactors_placeholder_is_never_saved_over_the_secret(tools):
    file = tools.put("f", "key = hunter2-token\ndebug = 0\n")
    await tools.read(path="f")
    await tools.swap("f", "debug = 0", "debug = 1")
    with pytest.raises(ToolError, match="placeholder"):
        await tools.write(path="f", content="key = [secret]\ndebug = 2\n")
    assert file.read_text() == "key = hunter2-token\ndebug = 1\n"


async def test_a_save_by_the_user_during_ours_wins(tools, monkeypatch):
    file = tools.put("f", "old")
    monkeypatch.setattr(os, "fsync", lambda _: file.write_text("the user's"))
    with pytest.raises(ToolError, match="just now"):
        await tools.swap("f", "old", "new")
    assert [path.read_text() for path in tools.cwd.iterdir()] == ["the user's"]


async def test_write_makes_folders_and_keeps_an_existing_files_form(tools):
    await tools.write(path="a/b/new", content="x\n")
    assert (tools.cwd / "a/b/new").read_text() == "x\n"
    file = tools.put("f", UTF16 + "a\r\n".encode("utf-16-le"))
    await tools.read(path="f")
    await tools.write(path="f", content="b\nc\n")
    assert file.read_bytes() == UTF16 + "b\r\nc\r\n".encode("utf-16-le")


EDITOR = """
import asyncio, os, resource, sys
from pathlib import Path
from lull_runtime.tools.builtin import builtin_tools
from lull_runtime.tools.types import ToolUse, Workspace
edit = next(tool for tool in builtin_tools() if tool.name == "edit")
exec(sys.argv[1])
args = {"path": "f", "edits": [{"oldText": "old", "newText": "new" * 5000}]}
asyncio.run(edit.run(args, ToolUse("call", Workspace(Path.cwd(), Path.cwd(), str), print)))
"""


@pytest.mark.parametrize("linked", [False, True])
def test_a_full_disk_leaves_the_old_content(tools, linked):
    file = tools.put("f", "old\n")
    if linked:
        os.link(file, tools.cwd / "twin")
    full = "resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))"
    done = subprocess.run([sys.executable, "-Bc", EDITOR, full], cwd=tools.cwd, capture_output=True, text=True)
    assert "the file is unchanged" in done.stderr
    assert [path.read_text() for path in tools.cwd.iterdir()] == ["old\n"] * (1 + linked)


@pytest.mark.parametrize("step", ["fchmod", "fsync", "replace"])
def test_being_killed_while_saving_leaves_the_file_whole(tools, step):
    file = tools.put("f", "old\n")
    die = f"os.{step} = lambda *_: os.kill(os.getpid(), 9)"
    assert subprocess.run([sys.executable, "-c", EDITOR, die], cwd=tools.cwd).returncode == -9
    assert file.read_text() == "old\n"
