"""What the user reads is worded for them, and not for the model or in the code's names."""

import asyncio
import re
import subprocess

import pytest

from lull.testing import call, say
from lull_tui.own_command import own_command
from support.stage import Stage

AUTO = {"discover_extensions": True, "arguments": []}
LONG_ANSWER = "As a change of behaviour, since the help of existing programs will differ after the upgrade"


@pytest.fixture
def stage():
    return Stage()


async def test_a_result_for_the_model_shows_only_when_the_call_is_expanded(stage):
    items = [{"text": "Find it", "status": "done"}, {"text": "Fix it", "status": "in_progress"}]
    async with stage.open(**AUTO):
        stage.model.script(call("todo", items=items), say("Next."))
        await stage.say("go")
        await stage.until("✓ To do Fix it  1 of 2 done")
        assert "Saved." not in stage.screen
        assert stage.sent()[-1] == "Saved."
        await stage.press("ctrl+o")
        await stage.until("Saved.")


async def test_a_long_answer_to_a_question_can_be_read_whole(stage):
    async with stage.open(**AUTO):
        stage.model.script(call("question", question="How?", options=["As a fix", LONG_ANSWER]), say("Next."))
        await stage.type("go\r")
        await stage.answer("down")
        await stage.until("the upgrade")
        await stage.press("enter")
        await stage.until("✓ Question How?  answered")
        await stage.idle()
        assert "The user" not in stage.screen
        assert stage.sent()[-1] == f"The user answered: {LONG_ANSWER}"


@pytest.mark.parametrize(
    ("setting", "keys", "shown"),
    [
        ("/permissions ask", ["escape"], "You said no."),
        ("/permissions ask", ["up", "up", "enter"], "not run"),
        ("/permissions read-only", [], "The mode is read-only; /permissions changes it."),
        ("/plan", [], "Plan mode is on, so only tools that read are allowed."),
    ],
)
async def test_a_refused_call_says_why_without_the_advice_for_the_model(stage, setting, keys, shown):
    async with stage.open(**AUTO):
        await stage.say(setting)
        stage.model.script(call("write", path="a.txt", content="a"), say("Next."))
        await stage.type("go\r")
        if keys:
            await stage.answer(*keys)
        await stage.until("✗ write a.txt  not run")
        await stage.until(shown)
        await stage.idle()
        assert "The call was not run" not in stage.screen


async def test_a_bundled_commands_answer_does_not_name_its_extension(stage):
    async with stage.open(**AUTO):
        await stage.say("/todo")
        await stage.until("· The to-do list is empty.")


@pytest.mark.parametrize(("command", "name"), [("/handoff write the docs", "write the docs"), ("/handoff", "fix it")])
async def test_a_session_that_was_handed_off_can_be_told_from_others(stage, command, name):
    async with stage.open(**AUTO):
        stage.model.script(say("Fixed."), say("The summary."), say("Going on."))
        await stage.say("fix it")
        await stage.say(command)
        await stage.until("Going on.")
        assert stage.session.name == name


async def test_a_handoff_that_fails_says_why_without_the_names_of_its_code(stage):
    async with stage.open(**AUTO):
        stage.model.script(say("Fixed."), say(" "))
        stage.model.otherwise = say(" ")
        await stage.say("fix it")
        await stage.say("/handoff")
        await stage.until("✗ handoff: the ")


@pytest.mark.parametrize("options", [[], ["78", "80"]])
async def test_the_transcript_can_be_read_while_a_question_about_it_is_open(stage, options):
    async with stage.open(**AUTO):
        stage.model.script(say("\n\n".join(f"Finding {n}." for n in range(14))))
        await stage.say("look")
        stage.model.script(call("question", question="Which width?\nThe docs assume 78.", options=options))
        await stage.type("go\r")
        await stage.until("─ Which width? ─")
        await stage.until("● Question")  # the transcript has made room, so a page is what is left of it
        assert "Finding 4." not in stage.screen
        await stage.press("pageup")
        await stage.until("Finding 4.")
        await stage.press("ctrl+home")
        await stage.until("❯ look")
        stage.repaint()  # until then, the footer may still name the call
        assert stage.screen.count("Which width?") == 1


async def test_a_note_for_the_model_takes_no_room_but_can_be_cancelled(stage):
    async with stage.open():
        await stage.pi.send_message("The user rejected that.", display=False)
        stage.repaint()
        await stage.press("f24")
        assert "next run" not in stage.screen
        await stage.press("alt+w")
        await stage.until("next run   The user rejected that.")


@pytest.mark.parametrize(
    ("program", "command"), [("/my venv/bin/lull", "'/my venv/bin/lull'"), ("/src/lull/__main__.py", "/py -m lull")]
)
def test_the_way_to_resume_works_where_lull_is_not_on_the_path(monkeypatch, tmp_path, program, command):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr("sys.argv", [program])
    monkeypatch.setattr("sys.executable", "/py")
    assert own_command() == command


async def test_another_agents_command_leads_to_the_one_that_does_the_same(stage):
    async with stage.open():
        await stage.type("/clear\r")
        await stage.until('unknown command "/clear"; did you mean "/new"?')


async def test_a_long_message_for_the_model_does_not_flood_the_screen(stage):
    async with stage.open():
        stage.model.script(say("I see."))
        output = "".join(f"line {number}\n" for number in range(60))
        await stage.pi.send_message(f"The check failed.\n```\n{output}```", deliver_as="follow_up")
        await stage.until("I see.")
        assert "The check failed." in stage.screen
        assert "… 51 more lines" in stage.screen
        await stage.press("ctrl+o", "ctrl+end")
        await stage.until("line 59")


async def test_the_new_session_for_a_plan_is_named_after_it(stage):
    async with stage.open(**AUTO):
        stage.model.script(call("present_plan", plan="# Add a type\n\n1. Write it."), say("Going on."))
        await stage.say("/plan a type")
        await stage.until("✓ Plan Add a type  presented")
        await stage.answer("down", "enter")
        await stage.until("Going on.")
        assert stage.session.name == "Add a type"


async def test_an_open_to_do_list_goes_along_with_a_handoff(stage):
    items = [{"text": "Check the links", "status": "in_progress"}]
    async with stage.open(**AUTO):
        stage.model.script(call("todo", items=items), say("Next."), say("The summary."), say("Going on."))
        await stage.say("go")
        await stage.say("/handoff")
        await stage.until("Going on.")
        await stage.until("● Check the links")
        assert "Your to-do list:\n- [in_progress] Check the links" in stage.sent()


async def test_the_footer_names_the_work_and_not_the_bundled_handler_that_it_waits_for(stage):
    async def slow_status(status):
        await go_on.wait()

    go_on = asyncio.Event()
    async with stage.open(discover_extensions=True, arguments=["--permissions", "auto"]):
        stage.pi.events.on("sandbox:status", slow_status)
        stage.model.script(call("bash", command="touch a"), say("Done."))
        await stage.type("go\r")
        await stage.until(lambda: "the tool_call handler of permissions" in stage.session.status())
        stage.repaint()
        await stage.until("● running bash")
        go_on.set()
        stage.session.abort()
        await stage.idle()


async def test_a_plan_that_is_shown_again_is_drawn_as_markdown(stage):
    async with stage.open(**AUTO):
        stage.model.script(call("present_plan", plan="Add a type.\n\n- Write `Duration`."))
        await stage.say("/plan a type")
        await stage.answer("escape")
        await stage.until("alt+a to answer")
        await stage.say("/plan show")
        await stage.until("• Write Duration.")


async def test_the_background_key_is_offered_only_once_the_command_runs(stage):
    async with stage.open(discover_extensions=True, arguments=["--permissions", "edits"]):
        stage.model.script(call("bash", command="touch started; sleep 60"))
        await stage.type("go\r")
        await stage.until(lambda: "waiting for your approval" in stage.screen and "esc to stop" not in stage.screen)
        await stage.type("x")
        await stage.until("❯ x")
        await stage.press("backspace")
        await stage.until("enter to steer")
        assert "to background" not in stage.screen

        await stage.press("down", "enter")
        await stage.until("ctrl+b to background")
        await stage.press("escape")


async def test_a_long_line_of_output_is_shown_up_to_the_edge(stage):
    async with stage.open():
        stage.model.script(call("bash", command="echo FAILED $(seq -s/ 100 140)"), say("Done."))
        await stage.say("go")
        await stage.until("│ FAILED 100/101/102/")


async def test_a_question_that_fits_its_title_is_not_repeated_below(stage):
    question = "Should " + "x" * 68 + "?"
    async with stage.open():
        asking = asyncio.create_task(stage.pi.context.ui.select(question, ["Yes"]))
        await stage.until("→ Yes")
        assert stage.screen.count(question) == 1
        await stage.answer("escape")
        await asking


async def test_a_failed_check_shows_the_end_of_its_output(stage):
    async with stage.open(discover_extensions=True):
        stage.model.script(call("write", path="done", content=""), say("Done."))
        await stage.say("/until test -e done || { seq 1001 1090; false; }")
        await stage.until("│ … 85 earlier lines\n  │ 1086")
        assert "1001\n1002" in stage.sent(0)[-1]


async def test_a_command_that_only_changes_its_shell_is_said_not_to_last(stage):
    async with stage.open():
        await stage.say("!cd .. && seq 100")
        await stage.until("│ 100")
        assert "! cd .. && seq 100  exit 0" in stage.screen
        assert "does not last" not in stage.screen
        await stage.say("!export DEBUG=1")
        await stage.until("That does not last")


async def test_the_list_of_keys_is_whole_at_80_columns_with_the_names_for_the_settings(stage):
    async with stage.open():
        await stage.type("/hotkeys\r")
        await stage.until("follow_up")
        assert "editor is empty" in " ".join(stage.screen.split())


async def test_an_approval_does_not_repeat_its_files_name_above_the_change(stage):
    async with stage.open(discover_extensions=True, arguments=["--permissions", "ask"]):
        stage.model.script(call("write", path="a.txt", content="one\n"))
        await stage.type("go\r")
        await stage.until("+one")
        assert "Create a.txt?" in stage.screen
        assert "+++" not in stage.screen
        await stage.answer("escape")


async def test_the_user_is_told_of_a_subagents_worktree_and_can_complete_its_name(stage):
    commit = ["-c", "user.name=T", "-c", "user.email=t@example.com", "commit", "-qm", "Start", "--allow-empty"]
    for arguments in (["init", "-q"], commit):
        subprocess.run(["git", *arguments], cwd=stage.cwd, check=True)
    async with stage.open(discover_extensions=True):
        task = call("task", prompt="Add notes", worktree=True)
        stage.model.script(task, call("write", path="notes.txt", content="one\n"), say("Written."), say("Done."))
        await stage.say("go")
        await stage.until("add-notes holds the subagent's work")
        await stage.type("/worktree diff ")
        await stage.until("→ diff add-notes")
        await stage.press("tab")
        await stage.until(lambda: stage.typed.strip() == "/worktree diff add-notes")


async def test_a_background_command_that_ends_shows_the_end_of_its_output(stage):
    async with stage.open(discover_extensions=True):
        command = "until test -e go; do sleep 0.05; done; seq 1001 1090"
        stage.model.script(call("bash_background", command=command), say("Started."), say("Seen."))
        await stage.say("go")
        stage.write("go", "")
        await stage.until("│ 1089\n  │ 1090")


async def test_the_plan_can_be_read_while_saying_what_should_change(stage):
    async with stage.open(**AUTO):
        stage.model.script(call("present_plan", plan="Add a type.\n\n- Write `Duration`."))
        await stage.say("/plan a type")
        await stage.answer("down", "down", "enter")
        await stage.until("What should change")
        await stage.until("• Write Duration.")
        await stage.answer("escape")


async def test_a_reload_by_the_agent_is_named_in_words(stage):
    async with stage.open(**AUTO):
        stage.model.script(call("reload_runtime", next_step="Try it"), say("Tried."))
        await stage.say("go")
        await stage.until("Tried.")
        await stage.until("✓ Reload the extensions  done")
        assert "reload_runtime" not in stage.screen


async def test_an_approval_and_the_footer_call_a_tool_by_its_label(stage):
    async def ship_it(target: str):
        started.set()
        await go_on.wait()

    started = asyncio.Event()
    go_on = asyncio.Event()
    async with stage.open(discover_extensions=True, arguments=["--permissions", "ask"]):
        stage.pi.register_tool(ship_it, label="Deploy to", subject=lambda args: args["target"])
        stage.model.script(call("ship_it", target="staging"), say("Done."))
        await stage.type("go\r")
        await stage.until('Allow "Deploy to staging"?')
        await stage.until('Allow for this session: "Deploy to"')
        await stage.answer("enter")
        await stage.until(started.is_set)
        stage.repaint()
        await stage.until("● running Deploy to staging")
        assert [one.name for one in stage.session.activities() if one.kind == "tools"] == ["ship_it"]
        go_on.set()
        await stage.until("Done.")


async def test_a_long_diff_in_an_approval_says_which_key_shows_the_rest(stage):
    content = "".join(f"row {number}\n" for number in range(12))
    async with stage.open(discover_extensions=True, arguments=["--permissions", "ask"]):
        stage.model.script(call("write", path="rows.txt", content=content), say("Done."))
        await stage.type("go\r")
        await stage.until("lines 1-8 of 13 · pgdn for more")
        await stage.press("pagedown")
        await stage.until("+row 11\n  lines 6-13 of 13 · pgup to go back")
        await stage.answer("escape")
        await stage.idle()


async def test_what_is_typed_after_a_long_paste_stays_in_sight(stage):
    async with stage.open():
        stage.model.script(say("I see."))
        await stage.paste("a line of a log\n" * 100)
        await stage.type("Why does it fail?")
        await stage.until("❯ [pasted 100 lines]Why does it fail?")
        await stage.press("enter")
        await stage.until("  Why does it fail?\n\n  I see.")
        assert "… 71 more lines" in stage.screen


@pytest.mark.parametrize("lines", [3_000, 100_000])
async def test_the_earlier_lines_of_a_cut_output_are_all_counted(stage, lines):
    async with stage.open():
        stage.model.script(call("bash", command=f"seq {lines}"), say("Done."))
        await stage.say("go")
        await stage.until(f"│ … {lines - 5:,} earlier lines\n  │ {lines - 4}")
        note, first_kept = stage.sent()[-1].split("\n")[:2]
        assert f"from line {int(first_kept):,}." in note

        await stage.say(f"!seq {lines}")
        await stage.until(f"│ … {lines - 15:,} earlier lines\n  │ {lines - 14}")


async def test_a_count_of_lines_says_when_it_is_only_a_minimum(stage):
    async with stage.open(discover_extensions=True):
        stage.pi.register_tool(lambda: "a row\n" * 50_000, name="rows")
        stage.model.script(call("rows"), say("Done."))
        await stage.say("go")
        await stage.until("│ … at least 1,986 more lines")

        stage.model.script(call("write", path="done", content=""), say("Done."))
        await stage.say("/until test -e done || { seq 5000; false; }")
        await stage.until(lambda: re.search(r"│ … at least \d+ earlier lines\n  │ 4996", stage.screen))


@pytest.mark.parametrize(("width", "is_described"), [(80, False), (120, True)])
async def test_a_long_model_name_is_whole_in_the_settings_and_moves_no_description(stage, width, is_described):
    name = "anthropic/claude-sonnet-4-5"
    async with stage.open(size=(width, 24)):
        stage.session.save_setting(["model"], name)
        await stage.type("/settings\r")
        await stage.until("The colours")
        assert name in stage.screen
        assert ("What new" in stage.screen) == is_described
        columns = {row.find(text) for row in stage.screen.split("\n") for text in ("What new", "The colours")}
        assert len(columns - {-1}) == 1
        await stage.press("escape")
