"""What each event leaves on the screen."""

import sys

import pytest
from rich.text import Text as RichText

from lull.testing import open_agent
from lull_runtime import events
from lull_runtime.messages import (
    AssistantMessage,
    CustomMessage,
    ShellMessage,
    Text,
    ToolCall,
    ToolResultMessage,
    UserMessage,
)
from support.transcript import answer, begin, end, entries, play, rows, say, shown, staged, used

TWO_CALLS = AssistantMessage((ToolCall("a", "read", {"path": "one"}), ToolCall("b", "read", {"path": "two"})))


def result(call_id, summary):
    return ToolResultMessage(call_id, "read", (Text("contents"),), details={"summary": summary})


async def test_a_failed_attempt_leaves_only_the_notice_of_its_retry():
    async with staged(80) as (view, _):
        begin(view)
        say(view, "half an ans")
        assert shown(view) == "  half an ans"
        view.apply(events.MessageEnd(answer("half an ans", stop_reason="error", error="Overloaded"), None))
        view.apply(events.Retry(2, 5, 1.5, "Overloaded"))
        play(view, answer("whole"))

        assert shown(view) == "! Overloaded. Retrying in 1.5 s (2 of 5).\n\n  whole"
        assert view.last_answer() == "whole"


async def test_a_reply_that_hit_the_output_limit_says_so_once():
    async with staged(80) as (view, _):
        play(view, answer("and th", stop_reason="length"))
        view.apply(events.Notification("It hit the output limit.", "warning", kind="cut_off"))

        assert shown(view).count("output limit") == 1


async def test_a_notification_is_drawn_as_a_diff_only_if_its_kind_says_so():
    diff = "diff --git a/my cart.py b/my cart.py\nnew file mode 100644\n@@ -0,0 +1 @@\n+total = 0\n\n1 file changed"
    async with staged() as (view, _):
        view.apply(events.Notification(diff, kind="diff"))
        assert shown(view) == "± my cart.py  new file\n  1 + total = 0\n  1 file changed"

        view.load([])
        view.apply(events.Notification(diff))
        assert shown(view).startswith("· diff --git a/my cart.py")


@pytest.mark.parametrize("text", ["--- a\n+++ b\n@@ -1 +1 @@\n-old\n+new", "Before:\n\n-old\n+new"])
async def test_a_diff_without_gits_headers_loses_no_line(text):
    async with staged() as (view, _):
        view.apply(events.Notification(text, kind="diff"))

        assert "old" in shown(view)
        assert "new" in shown(view)


async def test_the_stored_reply_replaces_what_was_streamed():
    async with staged() as (view, _):
        begin(view)
        say(view, "the key is hunter2")
        end(view, answer("the key is hidden"))

        assert shown(view) == "  the key is hidden"


async def test_parallel_calls_keep_their_order_live_and_after_resuming():
    async with staged() as (view, _):
        play(view, TWO_CALLS)
        for call in TWO_CALLS.calls:
            view.apply(events.ToolExecutionStart(call.id, call.name, call.arguments))
        view.apply(events.ToolExecutionEnd("b", "read", result("b", "2 lines")))
        assert shown(view) == "● read one  running…\n✓ read two  2 lines"
        view.apply(events.ToolExecutionEnd("a", "read", result("a", "1 line")))
        end(view, result("a", "1 line"))
        end(view, result("b", "2 lines"))
        live = shown(view)

        view.load(entries(TWO_CALLS, result("b", "2 lines"), result("a", "1 line")))

        assert shown(view) == live == "✓ read one  1 line\n✓ read two  2 lines"


async def test_a_branch_loaded_in_the_middle_of_a_step_takes_up_its_calls():
    async with staged() as (view, _):
        view.load(entries(TWO_CALLS, result("a", "1 line")))
        assert shown(view) == "✓ read one  1 line\n○ read two  no result"

        end(view, result("b", "2 lines"))

        assert shown(view) == "✓ read one  1 line\n✓ read two  2 lines"


async def test_no_call_looks_busy_once_the_run_has_ended():
    async with staged() as (view, _):
        play(view, TWO_CALLS)
        view.apply(events.ToolExecutionStart("a", "read", {"path": "one"}))
        view.apply(events.AgentEnd("run", "aborted"))

        assert shown(view) == "○ read one  no result\n○ read two  not run"


async def test_a_shell_command_during_a_reply_is_shown_once():
    async with staged() as (view, _):
        begin(view)
        say(view, "one")
        view.apply(events.ToolExecutionStart("s", "!", {"command": "make"}))
        view.apply(events.ToolExecutionUpdate("s", "10%\r90%"))
        say(view, " two")
        assert shown(view) == "  one two\n\n● ! make  running…\n  │ 90%"
        view.apply(events.ToolExecutionEnd("s", "!", ToolResultMessage("s", "!", (Text("built"),), duration=2)))
        end(view, answer("one two"))
        end(view, ShellMessage("make", "built", 0))

        assert shown(view) == "  one two\n\n✓ ! make  exit 0 · 2.0 s\n  │ built"


async def test_endless_live_output_shows_its_tail_and_counts_the_rest():
    async with staged() as (view, _):
        view.apply(events.ToolExecutionStart("c", "bash", {"command": "seq"}))
        for n in range(100):
            view.apply(events.ToolExecutionUpdate("c", "".join(f"{n * 1000 + k}\n" for k in range(1000))))

        assert rows(view)[1:7] == ["  │ … 99,995 earlier lines", *(f"  │ {n}" for n in range(99_995, 100_000))]


async def test_hidden_messages_are_not_drawn_and_a_damaged_entry_is():
    branch = entries(CustomMessage("x", "secret", display=False), answer("kept"), answer("lost"))
    branch[2].data["message"]["content"] = 5
    async with staged(80) as (view, _):
        view.load(branch)
        end(view, CustomMessage("x", "secret", display=False))

        assert shown(view).startswith("  kept\n")
        assert "damaged" in shown(view)
        assert "secret" not in shown(view)
        assert view.last_answer() == "kept"


async def test_a_click_opens_one_call_and_the_toggle_all():
    async with staged() as (view, pilot):
        play(view, *used("read", {"path": "a"}, "first body"), *used("read", {"path": "b"}, "second body"))
        await pilot.click(view, offset=(4, 1))
        assert [body in shown(view) for body in ("first body", "second body")] == [False, True]

        assert view.toggle_tools()
        assert shown(view).count("body") == 2
        assert not view.toggle_tools()
        assert "body" not in shown(view)


async def test_a_closed_call_shows_its_command_the_end_of_its_output_and_its_result_once():
    output = "".join(f"line {n}\n" for n in range(50)) + "\n[exit 2]"
    async with staged() as (view, _):
        play(view, *used("bash", {"command": "make"}, output, error=True, duration=3, summary="exit 2"))

        tail = [f"  │ line {n}" for n in range(45, 50)]
        assert shown(view).split("\n") == ["✗ $ make  exit 2 · 3.0 s", "  │ … 45 earlier lines", *tail]


async def test_a_long_prompt_folds():
    async with staged(height=120) as (view, _):
        play(view, UserMessage("\n".join(f"line {n}" for n in range(100))))
        assert shown(view).endswith("line 19\n  … 70 more lines" + "".join(f"\n  line {n}" for n in range(90, 100)))

        view.toggle_tools()

        assert shown(view).endswith("line 99")


async def test_a_renderer_draws_results_and_messages():
    async with staged() as (view, _):
        view.renderer = lambda name, message, kind, expanded: (
            RichText(f"{name} says {message.text}\x1b[2J") if name != "ls" and kind != "call" else None
        )
        play(view, *used("echo", {}, "hi"), CustomMessage("card", "ho"), *used("ls", {}, "x"))

        assert shown(view) == "✓ echo  done · 12 ms\n  echo says hi\n\n  card says ho\n\n✓ ls .  done · 12 ms"


class Broken:
    def __rich_console__(self, console, options):
        yield "half"
        raise KeyError("oops")


class Endless:
    def __rich_console__(self, console, options):
        while True:
            yield from RichText("x\n" * 1000).render(console)


@pytest.mark.parametrize(
    "renderer", [lambda *_: Broken(), lambda *_: Endless(), lambda *_: 5, lambda *_: 1 / 0, lambda *_: sys.exit()]
)
async def test_a_failing_renderer_gives_way_to_the_default_and_says_so(renderer):
    async with staged(120) as (view, _):
        view.renderer = lambda name, message, kind, expanded: renderer() if kind == "result" else None
        play(view, *used("echo", {}, "the result"))

        assert "│ the result" in shown(view)
        assert "The custom renderer failed" in shown(view)


async def test_a_call_is_named_by_its_tools_label_and_subject():
    def setup(pi):
        @pi.register_tool(label="Forecast", subject=lambda args: args["city"])
        def get_forecast(city: str, days: int) -> str:
            """Look up the weather."""
            return ""

    async with open_agent(setup) as agent, staged() as (view, _):
        view.find_tool = agent.session.tool
        play(view, *used("get_forecast", {"city": "Oslo", "days": 2}, ""), *used("get_forecast", {"days": 2}, ""))
        play(view, *used("removed_tool", {"city": "Oslo", "days": 2}, ""))

        assert shown(view).split("\n") == [
            "✓ Forecast Oslo  done · 12 ms",
            "✓ Forecast days=2  done · 12 ms",
            '✓ removed_tool city="Oslo" days=2  done · 12 ms',
        ]
