"""Whatever arrives is drawn whole, as text, and the same however it was split."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from rich.cells import cell_len

from lull_runtime import events
from lull_runtime.messages import AssistantMessage, CustomMessage, ShellMessage, SummaryMessage, Thinking, UserMessage
from lull_runtime.system.safe_text import clean, reveal
from lull_themes import load_theme
from lull_tui.transcript.diffs import diff_text
from lull_tui.transcript.layout import wrap
from lull_tui.transcript.markdown import MarkdownDocument
from support.transcript import answer, begin, end, entries, play, rows, say, shown, staged, strips, used

PIECES = [
    *("\n", "\n", "\n", "\n\n", "\r\n", " ", "  ", "    ", "\t", "word", "two words ", "日本語。", "👩‍👩‍👧", "🇳🇴", "é"),
    *("# ", "- ", "1. ", "> ", "```", "```py\n", "~~~", '"""', "---", "===", "|", "| a | b |\n|-|-:|\n", "| 1 | 2 |"),
    *("*", "**", "_", "`", "\\", "[", "](http://a.b)", "![", "<", "&#27;", "\x1b[31m", "\x1b]0;", "\x07", "\u2028"),
]
markdown = st.lists(st.sampled_from([*PIECES, "long " * 500, "x" * 4001]), max_size=40).map("".join)


def drawn(document, width):
    return [(block.text, block.rows(width)) for block in document.blocks()]


@settings(max_examples=200)
@given(markdown, st.randoms(use_true_random=False), st.integers(4, 100))
def test_a_streamed_reply_equals_the_whole_one_at_every_point(text, random, width):
    streamed, start = MarkdownDocument(), 0
    for stop in sorted(random.randint(0, len(text)) for _ in range(6)):
        streamed.append(text[start:stop])
        assert drawn(streamed, width) == drawn(MarkdownDocument(text[:stop]), width)
        start = stop
    streamed.append(text[start:])

    assert drawn(streamed.finish(), width) == drawn(MarkdownDocument(text).finish(), width)


@settings(max_examples=200)
@given(markdown, st.integers(60, 100))
def test_rows_fit_hold_no_control_character_and_point_at_their_text(text, width):
    for source, block_rows in drawn(MarkdownDocument(text).finish(), width):
        for row in block_rows:
            line = "".join(fragment.text for fragment in row.fragments)
            assert cell_len(line.rstrip()) <= width
            assert not re.search("[\x00-\x1f\u2028]", line)
            for fragment in row.fragments:
                assert fragment.offset < 0 or source[fragment.offset :].replace("\t", " ").startswith(fragment.text)


@settings(max_examples=200)
@given(st.lists(st.sampled_from([piece for piece in PIECES if not re.search("[\x1b\x07\u2028]", piece)]), max_size=30))
def test_no_word_that_markdown_it_shows_is_lost(pieces):
    text = "".join(pieces)
    reference = MarkdownIt("commonmark", {"html": False}).enable("table").render(text)

    blocks = MarkdownDocument(text).finish().blocks()
    ours = "".join(fragment.text for block in blocks for row in block.rows(1000) for fragment in row.fragments)

    assert ours.count("word") >= re.sub("<[^>]*>", "", reference).count("word")


@given(
    st.lists(st.sampled_from(["a", "word", " ", "\t", "日", "。", "👩‍👩‍👧", "🇳🇴", "e\u0301", "❤️"])), st.integers(4, 20)
)
def test_wrapping_loses_nothing_and_never_splits_a_character(parts, width):
    lines = ["".join(fragment.text for fragment in row.fragments) for row in wrap([("".join(parts), "")], width)]

    assert max(map(cell_len, lines)) <= width
    assert "".join("".join(lines).split()) == "".join("".join(parts).split())
    for whole in ("👩‍👩‍👧", "🇳🇴", "e\u0301", "❤️"):
        assert sum(line.count(whole) for line in lines) == parts.count(whole)


async def test_a_reply_streamed_onto_the_screen_looks_as_it_does_after_resuming():
    text = "# Title\n\n- a **b**\n  ```py\n  x = 1\n  ```\n\n| a | b |\n|-|-|\n| 1 | a wider cell |\n| 2 | last |"
    async with staged() as (view, _):
        begin(view)
        for character in text:
            say(view, character)
            rows(view)
        end(view, answer(text))
        streamed = strips(view)

        view.load(entries(answer(text)))

        assert strips(view) == streamed
        assert "2 │ last" in shown(view)


async def test_a_string_that_spans_many_lines_is_highlighted_as_one():
    async with staged(height=60) as (view, _):
        play(view, answer('```python\n"""\n' + "if not\n\n" * 20 + '"""\n```'))

        colors = {segment.style.color.name for strip in strips(view) for segment in strip if "if" in segment.text}

    assert colors == {load_theme("dark").syntax["string"]}


@pytest.mark.parametrize("expanded", [False, True])
async def test_escapes_and_markup_stay_text_in_every_item(expanded):
    text = "[/src/x] \x1b[2J\x1b]0;title\x07\x9b\ud800\u202e\x08 [bold]end"
    async with staged(200, 80) as (view, _):
        view.tools_expanded = view.thinking_expanded = expanded
        play(view, UserMessage(text), answer(text, stop_reason="error", error=text), CustomMessage(text, text))
        play(view, AssistantMessage((Thinking(text),)), ShellMessage(text, text), SummaryMessage("branch", text))
        play(view, *used(text, {text: text}, text, summary=text), *used("edit", {"path": text}, "", diff=f"+{text}"))
        view.apply(events.Notification(text))
        view.add(text)
        screen = shown(view)

    assert not re.search("[\x00-\x09\x0b-\x1f\x9b\ud800\u202e]", screen)
    assert screen.count("[/src/x]") == screen.count("[bold]end") >= 16


def test_clean_drops_sequences_and_reveal_spells_them_out():
    assert clean("a\x1b[2J\x1b]8;;x\x1b\\b\r\nc\rd\te\x00\x1b]unended") == "ab\nc\nd\te␀␛]unended"
    assert reveal("rm\x1b]0; -rf /\x07\rls") == "rm␛]0; -rf /␇␍ls"


async def test_a_link_shows_its_address_and_only_a_web_address_is_clickable():
    async with staged(100) as (view, _):
        play(view, answer("[docs](https://a.example/x) [trap](ssh://b.example)"))

        assert shown(view) == "  docs (https://a.example/x) trap (ssh://b.example)"
        assert {segment.style.link for segment in strips(view)[0]} == {None, "https://a.example/x"}


def test_a_diff_marks_the_words_that_changed():
    text = diff_text("@@ -1 +1 @@\n--- limit = 10\n+++ limit = 25\n", load_theme("dark"))

    assert [text.plain[span.start : span.end] for span in text.spans if span.style.bold] == ["--", "10", "++", "25"]


async def test_no_color_draws_no_colour_and_still_tells_states_apart(monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    async with staged(theme="terminal") as (view, _):
        play(view, *used("bash", {"command": "a"}, "\x1b[31mred", error=True), *used("edit", {}, "", diff="-b\n+c"))

        styles = [segment.style for strip in strips(view) for segment in strip]
        assert all(color is None or color.is_default for style in styles for color in (style.color, style.bgcolor))
        assert all(text in shown(view) for text in ("✗ $ a  failed", "✓ edit", "- b", "+ c"))
