import asyncio
import io
import os
import stat
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from rich.cells import cell_len

from lull.testing import say
from lull_runtime import limits
from lull_tui.editor.field import Field
from lull_tui.widgets.fuzzy_search import FuzzySearch
from support.stage import Stage

LONG = "".join(f"\tline {number}  \n" for number in range(40))


@pytest.fixture
def stage():
    stage = Stage()
    stage.model.otherwise = say("Done.")
    return stage


async def test_emacs_keys_move_cut_and_put_back(stage):
    async with stage.open():
        await stage.type("one two three")
        await stage.press("ctrl+w", "ctrl+w", "ctrl+a", "ctrl+y")
        assert stage.typed == "two threeone "
        await stage.press("ctrl+k", "alt+b", "ctrl+y", "alt+y")
        assert stage.typed == "two two threethree"
        await stage.press("ctrl+-", "ctrl+-", "ctrl+-")
        assert stage.typed == "two threeone "
        await stage.press("alt+-", "ctrl+a", "ctrl+]")
        await stage.type("h")
        await stage.press("ctrl+d", "alt+d")
        assert stage.typed == "two t"


async def test_a_line_can_be_broken_in_any_terminal(stage):
    async with stage.open():
        await stage.type("a")
        await stage.press("shift+enter")
        await stage.type("b")
        await stage.press("ctrl+j")
        await stage.say("c\\\rd")
        assert stage.sent() == ["a\nb\nc\nd"]


async def test_backspace_takes_a_whole_flag_family_or_accented_letter(stage):
    async with stage.open():
        await stage.type("x🇸🇪🇳🇴👨‍👩‍👧e\u0301")
        for left in ("x🇸🇪🇳🇴👨‍👩‍👧", "x🇸🇪🇳🇴", "x🇸🇪", "x"):
            await stage.press("backspace")
            assert stage.typed == left


@given(st.lists(st.sampled_from(["a", "word ", " ", "中", "🇸🇪", "👨‍👩‍👧", "e\u0301", "\n"])), st.integers(8, 30))
def test_wrapping_loses_nothing_and_stays_inside_the_screen(pieces, width):
    text = "".join(pieces)
    rows = ["".join(part for part, _ in row[1:]) for row in Field(text).draw(width, 10_000, focused=False)]
    assert "".join(rows) == text.replace("\n", "")
    assert all(cell_len(row) <= width - 3 for row in rows)
    assert not any(row.startswith(("\u0301", "\u200d", "🇪")) for row in rows)


EDITS = st.tuples(st.integers(0, 200), st.integers(0, 12), st.text("ab \n\t中", max_size=25))


@given(st.lists(EDITS, max_size=15))
def test_rows_after_many_edits_equal_those_of_the_text_wrapped_whole(edits):
    field = Field("some words that run over\nseveral rows " * 4)
    for start, length, text in edits:
        start = min(start, len(field.buffer.text))
        field.buffer.replace(start, start + length, text)
        assert field.draw(14, 10_000, focused=False) == Field(field.buffer.text).draw(14, 10_000, focused=False)


async def test_large_pastes_collapse_survive_undo_and_are_sent_as_pasted(stage):
    async with stage.open():
        await stage.paste(LONG.replace("\n", "\r"))
        await stage.type(" [pasted 40 lines] ")
        await stage.paste("x" * 2000)
        await stage.until("[pasted 40 lines] [pasted 40 lines] [pasted 2,000 characters]")
        await stage.press("backspace")
        assert "x" not in stage.typed
        await stage.press("ctrl+-")
        await stage.say("")
        assert stage.sent() == [f"{LONG} [pasted 40 lines] {'x' * 2000}"]


async def test_a_paste_can_be_expanded_and_one_past_the_limit_is_refused(stage):
    async with stage.open():
        await stage.paste(LONG)
        await stage.press("alt+e")
        await stage.until("line 39")
        await stage.paste("x" * limits.PROMPT_CHARS)
        await stage.until("a prompt holds at most")
        assert stage.typed == LONG


async def test_markup_and_escapes_in_the_editor_stay_text(stage):
    async with stage.open():
        await stage.paste("[/src/x] \x1b[2J")
        await stage.until("[/src/x] ␛[2J")


async def test_history_outlives_the_process_and_can_be_searched(stage):
    async with stage.open():
        await stage.say("mend the parser")
        await stage.say("write the docs")
    async with stage.open():
        await stage.type("half a thought")
        await stage.press("up", "up")
        assert stage.typed == "mend the parser"
        await stage.press("down", "down")
        assert stage.typed == "half a thought"
        await stage.press("ctrl+r")
        await stage.until("Earlier prompts")
        await stage.type("pars\r")
        await stage.until(lambda: stage.typed == "mend the parser")


async def test_draft_and_history_are_private_and_redacted(stage):
    def secrets(pi):
        pi.register_redactor(lambda text: text.replace("hunter2", "***"))

    async with stage.open(secrets):
        await stage.say("log in with hunter2")
        await stage.type("again with hunter2")
        await stage.until(lambda: stage.draft == "again with ***")
        for path in [*stage.paths.data.glob("drafts/*"), stage.paths.data / "history.jsonl"]:
            assert "***" in path.read_text()
            assert "hunter2" not in path.read_text()
            assert stat.S_IMODE(path.stat().st_mode) == 0o600
    async with stage.open():
        assert stage.typed == "again with ***"
        await stage.say("")
        assert stage.draft == ""


async def test_the_draft_of_a_running_app_is_left_to_it(stage):
    async with stage.open():
        await stage.type("theirs")
        await stage.until(lambda: stage.draft == "theirs")
        async with Stage().open() as second:
            assert second.typed == ""
    async with stage.open():
        assert stage.typed == "theirs"


async def test_a_draft_comes_back_although_another_program_now_has_its_pid(stage):
    async with stage.open():
        await stage.type("mine")
    (path,) = stage.paths.data.glob("drafts/*")
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as other:
        folder, _ = path.stem.split("-")
        path.rename(path.with_stem(f"{folder}-{other.pid}"))  # as the first release named its drafts
        async with stage.open():
            assert stage.typed == "mine"
        other.communicate(b"\n")


async def test_a_draft_that_was_left_goes_to_only_one_of_two_apps(stage):
    async with stage.open():
        await stage.type("left behind")
    stage.gate = asyncio.Event()  # so that the first has not yet saved it as its own
    async with stage.open(ready=False), Stage().open() as second:
        assert (stage.typed, second.typed) == ("left behind", "")


async def test_a_templates_argument_hint_shows_in_the_menu_while_typing_and_in_the_help(stage):
    template = stage.paths.config / "prompts" / "audit.md"
    template.parent.mkdir(parents=True)
    template.write_text("---\ndescription: Audit the code\nargument-hint: [focus]\n---\nAudit $1\n")
    async with stage.open():
        await stage.type("/audi")
        await stage.until("[focus]  Audit the code")
        await stage.press("tab")
        await stage.until("─ /audit [focus] ─")
        await stage.press("ctrl+u")
        await stage.type("/help\r")
        await stage.until("Commands")
        await stage.type("audit")
        await stage.until("─ /audit [focus] ─")


async def test_enter_before_the_session_is_ready_is_honoured_once_it_is(stage):
    stage.gate = asyncio.Event()
    async with stage.open(ready=False):
        await stage.type("first\rsec")
        await stage.until("starting   first")
        stage.gate.set()
        await stage.until("Done.")
        assert (stage.sent(), stage.typed) == (["first"], "sec")


async def test_commands_arguments_files_and_paths_complete(stage):
    stage.write("src/deep/parser_rules.py", "")
    stage.write("my notes.txt", "")
    stage.write("build/parser.o", "")
    stage.write(".gitignore", "build/\n")
    subprocess.run(["git", "init", "-q"], cwd=stage.cwd, check=True)
    async with stage.open():
        await stage.type("/thnk")
        await stage.press("tab")
        await stage.type("hi")
        await stage.until("→ high")
        await stage.press("tab")
        assert stage.typed == "/thinking high"
        await stage.press("ctrl+u")
        await stage.type("see @prsr")
        await stage.until("→ src/deep/parser_rules.py")
        assert "parser.o" not in stage.screen
        await stage.type("\r@notes\r./bu")
        await stage.press("tab", "tab")
        assert stage.typed == 'see @src/deep/parser_rules.py @"my notes.txt" ./build/parser.o '
        assert stage.model.requests == []


async def test_a_search_of_many_rows_lets_the_loop_turn_and_ranks_names_first():
    texts = [f"lib/part{number}/module{number}.py" for number in range(100_000)] + ["maintain/x.py", "src/main.py"]
    done = asyncio.Event()
    search = FuzzySearch(texts, done.set)
    search.start("Main.py")
    assert search.running
    await done.wait()
    assert [texts[index] for index in search.found] == ["src/main.py", "maintain/x.py"]


async def test_an_unknown_command_is_not_sent_but_a_path_is(stage):
    async with stage.open():
        await stage.say("/modle")
        await stage.until('did you mean "/model"?')
        assert (stage.typed, stage.model.requests) == ("/modle", [])
        await stage.press("ctrl+u")
        await stage.say("/src/app.py is slow")
        assert stage.sent() == ["/src/app.py is slow"]


def png():
    Image.new("RGB", (4, 4), "red").save(data := io.BytesIO(), "PNG")
    return data.getvalue()


async def test_images_are_attached_by_mention_or_dropped_path_only(stage):
    for name in "a.png", "b c.png", "logo.png":
        (stage.cwd / name).write_bytes(png())
    (stage.cwd / "cut.png").write_bytes(png()[:40])
    async with stage.open():
        await stage.paste(f"@a.png, {stage.cwd}/b\\ c.png and the file logo.png")
        await stage.say("")
        assert len(stage.model.requests[0].messages[0].images) == 2
        await stage.paste("@cut.png")
        await stage.say("")
        await stage.until("damaged")
        assert (stage.typed, len(stage.model.requests)) == ("@cut.png", 1)


@pytest.fixture
def clipboard(tmp_path, monkeypatch):
    """Stands in for a desktop's clipboard programs; returns the file that holds the content."""
    for name, script in ("wl-copy", "cat > '{}'"), ("wl-paste", "cat '{}'"):
        (tmp_path / name).write_text(f"#!/bin/sh\n{script.format(tmp_path / 'held')}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setenv("WAYLAND_DISPLAY", "test")
    return tmp_path / "held"


async def test_the_clipboard_gives_images_and_takes_the_last_answer(stage, clipboard):
    clipboard.write_bytes(png())
    async with stage.open():
        await stage.type("what is")
        await stage.press("ctrl+v")
        await stage.until("what is [image]")
        await stage.say("")
        assert len(stage.model.requests[0].messages[0].images) == 1
        await stage.say("/copy")
        await stage.until("Copied the last answer")
        assert clipboard.read_text() == "Done."


async def test_without_a_clipboard_program_nothing_is_claimed_to_be_copied(stage):
    async with stage.open():
        await stage.say("hello")
        await stage.press("ctrl+x")
        await stage.until("Asked the terminal to copy the last answer")
        assert stage.app.clipboard == "Done."


async def test_keys_come_from_the_settings_and_mistakes_are_named(stage):
    stage.paths.config.mkdir()
    stage.paths.settings.write_text('[keys]\nnew_line = "enter"\nsubmit = "f2"\nundu = "f3"\n')
    async with stage.open():
        await stage.until('settings.toml: keys.undu: no such action; did you mean "undo"?')
        await stage.type("a\rb")
        await stage.press("f2")
        await stage.until("Done.")
        assert stage.sent() == ["a\nb"]
