"""Work depends on what is visible. These count; none measures time."""

import asyncio
import subprocess
import sys
from collections import Counter

import pytest

from lull_runtime import events
from lull_tui.transcript import blocks, markdown, tables, widget
from support.transcript import answer, begin, chat, entries, rows, say, staged

SHAPES = {
    "fence": ("```python\n", "value = compute(value, 1)  # a comment\n"),
    "table": ("| a | b |\n|-|-|\n", "| a **cell** | another cell |\n"),
    "list": ("", "- an item with `code` in it\n"),
    "nested": ("- top\n", "  > - a quoted item\n"),
    "paragraph": ("", "words with *no* line break "),
    "cjk": ("", "日本語の文章には空白がありません"),
}


@pytest.fixture
def work(monkeypatch):
    counts = Counter()

    def count(owner, name, size):
        original = getattr(owner, name)

        def counted(*args):
            result = original(*args)
            counts[name] += size(args, result)
            return result

        monkeypatch.setattr(owner, name, counted)

    for module in (blocks, tables):
        count(module, "wrap", lambda _, result: len(result))
    count(markdown._Scanner, "scan", lambda args, _: len(args[1]))
    count(widget.Transcript, "_draw", lambda *_: 1)
    return counts


@pytest.mark.parametrize("shape", SHAPES)
async def test_a_delta_lays_out_only_the_open_block_of_a_huge_reply(work, shape):
    opening, unit = SHAPES[shape]
    async with staged(120, 40) as (view, _):
        begin(view)
        say(view, opening + unit * 5000)
        rows(view)
        assert 0 < work["wrap"] < 200
        for n in range(20):
            work.clear()
            say(view, f"{n}{unit}" if shape in ("paragraph", "cjk") else unit.replace("a ", f"{n % 10} ", 1))
            rows(view)
            assert work["wrap"] <= (4 if shape in ("table", "list", "nested") else 80)
            assert 0 < work["scan"] <= (2 * blocks.MAX_BLOCK_CHARS if shape in ("paragraph", "cjk") else len(unit))


async def test_deltas_between_two_frames_are_drawn_once_and_rest_draws_nothing(work):
    async with staged() as (view, pilot):
        await pilot.pause(0.1)
        work.clear()
        for _ in range(2000):
            say(view, "word ")
            view.apply(events.MessageUpdate("tool_call", 1, "x" * 500, "write"))
        assert not work
        while not work:
            await asyncio.sleep(0.01)
        await pilot.pause(0.2)

        assert work["_draw"] == 1


async def test_only_the_changed_row_is_repainted(monkeypatch):
    async with staged() as (view, pilot):
        say(view, "one\n\ntwo\n\nthree")
        await pilot.pause(0.1)
        repainted = asyncio.Queue()
        monkeypatch.setattr("lull_tui.transcript.widget.repaint_now", lambda _, regions: repainted.put_nowait(regions))

        say(view, " more")

        assert [(region.y, region.height) for region in await repainted.get()] == [(4, 1)]
        monkeypatch.undo()


async def test_a_long_session_is_decoded_and_laid_out_only_near_the_screen(work):
    branch = chat(5000)
    async with staged(120, 40) as (view, pilot):
        view.load(branch)
        assert rows(view)[-1] == "  answer 4999"
        assert work["wrap"] <= 40
        await pilot.resize_terminal(100, 40)
        view.go_top()
        assert rows(view)[0] == "❯ question 0"
        view.search("nowhere")
        while view.search_status != "no matches":
            await asyncio.sleep(0)

    assert work["wrap"] <= 120
    assert sum("message" in vars(entry) for entry in branch) <= 50


async def test_of_a_huge_stored_reply_only_the_end_is_laid_out(work):
    async with staged(120, 40) as (view, _):
        view.load(entries(answer("".join(f"Paragraph {n}\n\n" for n in range(5000)))))

        assert rows(view)[-1] == "  Paragraph 4999"
        assert work["wrap"] <= 40


@pytest.mark.parametrize(
    ("module", "unwanted"), [("palette", ["transcript.widget"]), ("widget", ["markdown_it", "pygments", "pydantic"])]
)
def test_an_import_loads_nothing_before_it_is_needed(module, unwanted):
    name = f"lull_tui.transcript.{module}"
    code = f"import sys, textual.app; old = set(sys.modules); import {name}; print(set(sys.modules) - old)"

    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout

    assert name in loaded
    assert not any(heavy in loaded for heavy in unwanted)
