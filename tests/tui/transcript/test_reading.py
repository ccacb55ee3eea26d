"""Scrolling, searching and selecting."""

import asyncio

from textual import events as ui

from lull_runtime import events
from lull_runtime.messages import UserMessage
from support.transcript import answer, begin, chat, entries, play, rows, say, shown, staged, strips, used

NUMBERED = " ".join(f"w{n}" for n in range(3000))


async def found(view, query):
    view.search(query)
    while view.search_status.endswith(("…", "+")):
        await asyncio.sleep(0)
    return view.search_status


async def drag(pilot, start, stop):
    await pilot.mouse_down(pilot.app.view, offset=start)
    await pilot.hover(pilot.app.view, offset=stop)
    await pilot.mouse_up(pilot.app.view, offset=stop)
    return pilot.app.screen.get_selected_text()


async def test_scrolling_row_by_row_visits_every_row_in_both_directions():
    branch = entries(UserMessage("go"), *used("bash", {"command": "x"}, "a\nb"), answer("- a\n\n" + NUMBERED[:900]))
    async with staged(height=100) as (view, _):
        view.load(branch)
        whole = shown(view).split("\n")
    async with staged(height=5) as (view, _):
        view.load(branch)
        for top in reversed(range(len(whole) - 5)):
            view.scroll_lines(-1)
            assert rows(view)[:4] == whole[top : top + 4]
        for top in range(1, len(whole) - 4):
            assert not view.is_following
            view.scroll_lines(1)
            assert rows(view)[:4] == whole[top : top + 4]
        assert view.is_following


async def test_the_reading_position_holds_while_a_reply_streams_and_the_window_is_resized():
    async with staged() as (view, pilot):
        begin(view)
        say(view, NUMBERED)
        view.post_message(ui.MouseScrollUp(view, 0, 0, 0, 0, 0, False, False, False))
        await pilot.pause()
        view.scroll_pages(-3)
        before = rows(view)
        say(view, "\n\nmore\n" * 50)
        view.apply(events.Notification("news"))
        assert rows(view) == before
        assert before[-1].strip() == "↓ more below"

        for width in (33, 110, 47):
            await pilot.resize_terminal(width, 20)
            assert before[0].split()[0] in rows(view)[0].split()
        await pilot.resize_terminal(60, 20)
        assert rows(view) == before

        view.go_bottom()
        assert rows(view)[-1] == "· news"


async def test_keys_jump_between_prompts():
    async with staged(height=10) as (view, _):
        view.load(chat(20))
        view.go_top()
        tops = []
        for jump in (view.next_prompt, view.next_prompt, view.previous_prompt):
            jump()
            tops.append(rows(view)[0])
        assert tops == ["❯ question 1", "❯ question 2", "❯ question 1"]

        for _ in range(20):
            view.next_prompt()
        assert view.is_following


async def test_search_goes_from_the_newest_match_back_and_marks_the_current_one():
    def current():
        return [strip.text.strip() for strip in strips(view) if any(segment.style.reverse for segment in strip)]

    async with staged() as (view, _):
        view.load(chat(200))

        assert await found(view, "answer 19") == "1 of 11"  # across the ** of its Markdown
        assert current() == ["answer 199"]
        view.search_previous()
        assert (view.search_status, current()) == ("11 of 11", ["answer 19"])
        view.search_next()
        view.search_next()
        assert (view.search_status, current()) == ("2 of 11", ["answer 198"])
        view.clear_search()
        assert (view.search_status, current()) == ("", [])
        assert await found(view, "Answer") == await found(view, "a.*(") == "no matches"


async def test_search_opens_the_item_with_the_match_and_closes_it_on_leaving():
    async with staged() as (view, _):
        view.load(entries(*used("read", {"path": "a"}, "NEEDLE one"), *used("read", {"path": "b"}, "needle two")))

        assert await found(view, "needle") == "1 of 2"
        assert "needle two" in shown(view)
        view.search_next()
        assert "NEEDLE one" in shown(view)
        assert "needle two" not in shown(view)


async def test_search_reaches_every_match_of_a_common_word_and_across_the_pieces_of_a_long_line():
    async with staged() as (view, _):
        play(view, answer("ab cd " * 1500))
        view.search("cd ab")
        for _ in range(1498):
            await asyncio.sleep(0)
            view.search_next()

        assert view.search_status == "1499 of 1499"


async def test_copying_wrapped_code_gives_its_source():
    code = "if ready:\n\trun('日本語', --flag=" + "x" * 30 + " and some more words)"
    async with staged(30) as (view, pilot):
        play(view, answer(f"1. Do:\n   ```\n   {code.replace(chr(10), chr(10) + '   ')}\n   ```"))
        last = len(shown(view).split("\n")) - 1

        assert await drag(pilot, (0, 1), (29, last)) == code


async def test_copying_across_items_keeps_lists_and_tables_and_leaves_out_the_frame():
    text = "## Plan\n\n- one\n  - two\n\n| a | b |\n| - | -: |\n| 1 | 2 |"
    async with staged() as (view, pilot):
        play(view, UserMessage("my question"), answer(text))

        assert await drag(pilot, (5, 0), (50, 15)) == f"question\n\n{text}"


async def test_a_selection_is_highlighted_and_stays_on_its_text_as_more_arrives():
    async with staged() as (view, pilot):
        play(view, answer("日本 pick this out"))
        assert await drag(pilot, (7, 0), (15, 0)) == "pick this"
        assert "pick this" in [segment.text for segment in strips(view)[0]]

        play(view, answer("more\n\n" * 30))

        assert pilot.app.screen.get_selected_text() == "pick this"


async def test_a_double_click_selects_a_path():
    async with staged() as (view, pilot):
        play(view, answer("See src/app.py:12, please."))
        await pilot.double_click(view, offset=(9, 0))

        assert pilot.app.screen.get_selected_text() == "src/app.py:12"
