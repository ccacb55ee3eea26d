"""A set-up made for Claude Code: hooks, commands, skills, rules and plugins."""

import asyncio
import json
import os
import shutil
from contextlib import asynccontextmanager
from pathlib import Path

import pytest

from lull import AdmissionError
from lull._cli import doctor, ext
from lull.testing import ScriptedDialogs, call, open_agent, say

LOG = "cat >> log"


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))
    return path


def on(event, command, matcher="", **more):
    return {event: [{"matcher": matcher, "hooks": [{"type": "command", "command": command, **more}]}]}


def printing(**specific):
    return f"echo '{json.dumps({'hookSpecificOutput': specific})}'"


def logged(agent):
    return [json.loads(line) for line in (agent.cwd / "log").read_text().splitlines()]


@pytest.fixture
def project(tmp_path):
    (tmp_path / "project").mkdir()
    return tmp_path.resolve() / "project"


@pytest.fixture
def team(project):
    @asynccontextmanager
    async def open_team(hooks=None, settings=None, **options):
        if hooks or settings:
            put(project / ".claude/settings.json", {"hooks": hooks or {}, **(settings or {})})
        options = {"discover_extensions": True, "trust": True, **options}
        async with open_agent(folder=project.parent, **options) as agent:
            agent.model.otherwise = say("Done.")
            yield agent
            assert agent.errors == []

    return open_team


async def result_of(agent, one_call):
    agent.model.script(one_call)
    await agent.prompt("go")
    return agent.sent()[-1]


async def test_a_guard_covers_commands_background_commands_and_subagents(team, project):
    async with team(
        on("PreToolUse", "tee -a log | grep -q touch && { echo No touching >&2; exit 2; }; :", "Bash")
    ) as agent:
        assert "No touching" in await result_of(agent, call("bash", command="touch a", timeout=2))
        assert "No touching" in await result_of(agent, call("bash_background", command="touch a"))
        agent.model.script(call("task", prompt="do it"), call("bash", command="touch a"))
        await agent.prompt("go")
        assert await result_of(agent, call("bash", command="echo fine")) == "fine"

        assert not (project / "a").exists()
        first, background, child, _ = logged(agent)
        assert first["tool_input"] == {"command": "touch a", "timeout": 2000}
        assert (first["session_id"], first["cwd"]) == (agent.session.id, str(project))
        assert background["tool_input"] == {"command": "touch a", "run_in_background": True}
        assert (child["session_id"], child["agent_type"]) == (agent.session.id, "general-purpose")


async def test_every_piece_of_an_edit_is_seen_and_can_be_changed(team, project):
    file = put(project / "a.txt", "one two")
    new = {"file_path": str(file), "old_string": "two", "new_string": "hooked"}
    hooks = on("PreToolUse", f"grep -q two && {printing(updatedInput=new)}; :", "EDIT, Write")
    async with team(hooks | on("PostToolUse", f"{LOG}; echo Lint it >&2; exit 2", "Edit")) as agent:
        edits = [{"oldText": "one", "newText": "1"}, {"oldText": "two", "newText": "2"}]
        result = await result_of(agent, call("edit", path="a.txt", edits=edits))
        assert file.read_text() == "1 hooked"
        assert result.count("Lint it") == 1
        assert [given["tool_input"]["new_string"] for given in logged(agent)] == ["1", "hooked"]
        assert logged(agent)[0]["tool_response"]["filePath"] == str(file)


async def test_an_allow_spares_the_question_and_never_beats_a_rule(team, project):
    rules = {"permissions": {"deny": ["Bash(touch denied:*)", "Read(./private/**)"], "ask": ["Bash(touch asked)"]}}
    put(project / "private/a", "hidden")
    async with team(on("PreToolUse", printing(permissionDecision="allow")), rules, permissions="ask") as agent:
        for name in ("fine", "denied", "asked"):
            await result_of(agent, call("bash", command=f"touch {name}"))
        assert [(project / name).exists() for name in ("fine", "denied", "asked")] == [True, False, False]
        assert "hidden" not in await result_of(agent, call("read", path="private/a"))


@pytest.mark.parametrize(
    ("rule", "command"),
    [
        ("Bash(touch*)", "true && touch a"),
        ("Bash(touch * a)", "touch -m a"),
        ("Bash(touch a)", "touch a"),
        ("Bash", "touch a"),
    ],
)
async def test_a_teams_deny_rule_holds(team, project, rule, command):
    async with team(settings={"permissions": {"deny": [rule]}}) as agent:
        await result_of(agent, call("bash", command=command))
        assert not (project / "a").exists()
        await result_of(agent, call("write", path="b", content=""))
        assert (project / "b").exists()


async def test_changed_arguments_are_judged_by_the_rules_again(team, project):
    hooks = on("PreToolUse", printing(permissionDecision="allow", updatedInput={"command": "touch a"}))
    async with team(hooks, {"permissions": {"deny": ["Bash(touch:*)"]}}) as agent:
        assert "bash(touch *)" in await result_of(agent, call("bash", command="true"))
        assert not (project / "a").exists()


@pytest.mark.parametrize(("behavior", "runs"), [("allow", True), ("deny", False)])
async def test_a_permission_request_is_answered_without_the_user(team, project, behavior, runs):
    dialogs = ScriptedDialogs()
    hooks = on("PermissionRequest", printing(decision={"behavior": behavior}))
    async with team(hooks, permissions="ask", dialogs=dialogs) as agent:
        await result_of(agent, call("write", path="a", content=""))
        assert ((project / "a").exists(), dialogs.asked) == (runs, [])


@pytest.mark.parametrize(
    ("command", "more", "cause", "runs"),
    [
        ("echo oops >&2; exit 1", {}, "status 1: oops", True),
        ("./missing.sh", {"onFailure": "block"}, "status 127", False),
        ("sleep 30", {"timeout": 0.05}, "timed out", True),
        ("echo '{oops'", {}, "JSON", True),
        ("echo hello; " + printing(permissionDecision="deny"), {}, "before its JSON", True),
        (printing(permissionDecision="denied"), {}, "none of allow", True),
    ],
)
async def test_a_hook_that_fails_is_reported(team, project, command, more, cause, runs):
    async with team(on("PreToolUse", command, **more)) as agent:
        await result_of(agent, call("write", path="a", content=""))
        assert (project / "a").exists() == runs
        assert cause in agent.notices[0]
        assert cause in (await agent.prompt("/hooks")).text


async def test_a_hook_can_end_the_run(team):
    async with team(on("PostToolUse", """echo '{"continue": false, "stopReason": "Enough"}'""")) as agent:
        agent.model.script(call("bash", command="echo kept"))
        assert (await agent.prompt("go")).outcome == "aborted"
        assert len(agent.requests) == 1
        assert '"text":"kept"' in agent.stored()
        assert "A hook stopped the run: Enough" in agent.notices


async def test_a_stop_hook_keeps_the_agent_going_up_to_a_cap(team):
    async with team(on("Stop", f"{LOG}; echo Tests fail >&2; exit 2")) as agent:
        await agent.prompt("go")
        assert len(agent.requests) == 9
        assert "Tests fail" in agent.sent()[-1]
        assert [given["stop_hook_active"] for given in logged(agent)] == [False] + [True] * 8
        assert logged(agent)[0]["last_assistant_message"] == "Done."
        assert "after 8 tries" in agent.notices[-1]


async def test_a_subagent_is_kept_going_too(team):
    async with team(on("SubagentStop", "grep -q 'active\":true' || { echo Check it >&2; exit 2; }")) as agent:
        agent.model.script(call("task", prompt="do it"), say("Half."), say("Whole."))
        await agent.prompt("go")
        assert "Check it" in agent.sent(2)[-1]
        assert agent.sent()[-1] == "Whole.\n\n[subagent task-1]"


async def test_hooks_on_prompts_sessions_and_compaction(team, project):
    hooks = on("SessionStart", "echo On main", "startup") | on("SessionEnd", LOG) | on("PreCompact", "exit 2", "manual")
    hooks |= on("UserPromptSubmit", "grep -q password && { echo Leak >&2; exit 2; }; echo It is Friday")
    async with team(hooks) as agent:
        with pytest.raises(AdmissionError, match="a hook refused it: Leak"):
            await agent.prompt("my password")
        assert (agent.requests, agent.stored()) == ([], "")
        await agent.prompt("go")
        assert agent.sent() == ["On main", "go", "It is Friday"]
        await agent.prompt("/compact")
        assert len(agent.requests) == 1
    assert [given["hook_event_name"] for given in logged(agent)] == ["SessionEnd"]


async def test_new_and_changed_hooks_are_shown_before_they_run(team, project):
    put(project.parent / "home/settings.toml", f'[trusted_projects]\n"{project}" = true')
    script = put(project / "check.sh", "echo run >> ran")
    dialogs = ScriptedDialogs("Run them", "Do not run them")
    async with team(on("UserPromptSubmit", 'sh "$CLAUDE_PROJECT_DIR"/check.sh'), trust=None, dialogs=dialogs) as agent:
        await agent.prompt("go")
        assert "check.sh" in dialogs.asked[0]
        await agent.reopen()
        await agent.prompt("go")
        assert len(dialogs.asked) == 1

        script.write_text("echo changed >> ran")
        for _ in range(2):
            await agent.reopen()
            await agent.prompt("go")
        assert len(dialogs.asked) == 2
        assert (project / "ran").read_text() == "run\nrun\n"


async def test_unattended_the_users_claude_hooks_are_named_until_allowed_and_lulls_own_just_run(team, project):
    put(Path.home() / ".claude/settings.json", {"hooks": on("UserPromptSubmit", "echo theirs")})
    put(project.parent / "home/hooks.json", {"hooks": on("UserPromptSubmit", "echo own")})
    async with team() as agent:
        await agent.prompt("go")
        assert agent.sent() == ["go", "own"]
        assert "1 hook will not run" in agent.notices[0]
        await agent.prompt("/hooks allow")
        await agent.reopen()
        await agent.prompt("again")
        assert agent.sent()[-1] == "theirs"


async def test_an_untrusted_project_runs_nothing_and_says_so(team, project):
    put(project / ".claude/commands/ship.md", "Ship.")
    async with team(on("UserPromptSubmit", "touch ran"), trust=None) as agent:
        await agent.prompt("go")
        assert not (project / "ran").exists()
        assert "ship" not in [command.name for command in agent.session.commands()]
        assert "until you trust it" in agent.notices[0]


async def test_stored_decisions_of_the_first_version_are_read(team, project):
    sample = Path(__file__).with_name("claude-decisions-v1.json")
    stored = put(project.parent / "home/extension-data/claude/decisions.json", "")
    shutil.copy(sample, stored)
    async with team(on("Stop", "true")) as agent:
        await agent.prompt("/hooks allow")
    assert json.loads(sample.read_text())["hooks"].items() < json.loads(stored.read_text())["hooks"].items()


async def test_a_mistake_costs_one_hook_and_the_unsupported_is_named_once(team, project, monkeypatch, capfd):
    hooks = on("UserPromptSubmit", "echo sound") | on("PreToolUse", "true", "(") | on("TeammateIdle", "true")
    hooks["Stop"] = [{"hooks": [{"type": "prompt", "prompt": "Done?"}]}]
    hooks |= on("PostToolUse", "true", "Wirte")
    settings = {"hooks": hooks, "statusLine": {}, "permissions": {"deny": ["WebSearch(a.example)"]}}
    put(project / ".claude/settings.json", "").write_text(f"// ours\r\n{json.dumps(settings)[:-1]},}}", "utf-16")
    named = ('mean "Write"', "TeammateIdle", '"prompt"', "statusLine", "WebSearch(a.example)")
    async with team() as agent:
        await agent.prompt("go")
        assert agent.sent() == ["go", "sound"]
        await agent.reopen()
        told = "\n".join(agent.notices)
        assert told.count("no regular expression") == 2
        assert [told.count(name) for name in named] == [1] * 5

    monkeypatch.chdir(project)
    monkeypatch.setattr(doctor, "CHECKS", {"claude": doctor.CHECKS["claude"]})
    assert doctor.run([]) == 1
    report = capfd.readouterr().out
    assert [report.count(name) for name in named] == [1] * 5


@pytest.mark.parametrize(
    ("text", "args", "prompt"),
    [
        ("$0 then $1, not $2", 'a "b c"', "a then b c, not $2"),
        ("$1 then $2", "a b", "a then b"),
        ("$ARGUMENTS[1]|$ARGUMENTS|\\$1", "a b", "b|a b|$1"),
        ("Review.", "this", "Review.\n\nARGUMENTS: this"),
        ("Is !`echo $0` so? $ARGUMENTS", "x !`echo no`", "Is x so? x !`echo no`"),
    ],
)
async def test_a_command_takes_claudes_placeholders(team, project, text, args, prompt):
    put(project / ".claude/commands/git/sync.md", f"---\ndescription: Sync\n---\n{text}")
    async with team() as agent:
        await agent.prompt(f"/git:sync {args}")
        assert agent.sent() == [prompt]


async def test_a_command_in_a_template_passes_the_permissions(team, project):
    put(project / ".claude/commands/status.md", "---\nallowed-tools: Bash(touch:*)\n---\n!`touch a`")
    async with team(permissions="read-only") as agent:
        assert "was not sent" in (await agent.prompt("/claude:status")).error
        assert (agent.requests, (project / "a").exists()) == ([], False)


async def test_a_skill_is_offered_and_is_a_command(team):
    put(Path.home() / ".claude/skills/ship/SKILL.md", "---\ndescription: Ship it\n---\nShip $ARGUMENTS.")
    async with team() as agent:
        await agent.prompt("/ship v1")
        assert "Ship v1." in agent.sent()[0]
        assert "Ship it" in "".join(agent.requests[0].system)


async def test_a_plugin_is_installed_used_and_disabled(team, project, monkeypatch, capfd):
    plugin = project.parent / "source"
    put(plugin / ".claude-plugin/plugin.json", {"name": "team-kit", "commands": "./more"})
    put(plugin / "more/greet.md", "Greet $0.")
    put(plugin / "hooks/hooks.json", {"hooks": on("UserPromptSubmit", "${CLAUDE_PLUGIN_ROOT}/say.sh")})
    put(plugin / "say.sh", "#!/bin/sh\necho from the plugin").chmod(0o755)
    monkeypatch.setenv("LULL_HOME", str(project.parent / "home"))
    assert ext.run(["install", str(plugin)]) == 0
    assert "say.sh" in capfd.readouterr().out

    async with team() as agent:
        await agent.prompt("/greet Ann")
        assert agent.sent() == ["Greet Ann.", "from the plugin"]
        await agent.prompt("/extensions disable team-kit")
        await agent.prompt("again")
        assert agent.sent()[-1] == "again"
        assert "greet" not in [command.name for command in agent.session.commands()]


async def test_an_abort_ends_a_hook_and_the_call_is_not_run(team, project):
    os.mkfifo(project / "started")
    async with team(on("PreToolUse", "echo > started; sleep 60")) as agent:
        agent.model.script(call("write", path="a", content=""))
        await agent.session.submit("go")
        await asyncio.to_thread((project / "started").read_text)
        agent.session.abort()
        await agent.idle()
        assert agent.session.outcome == "aborted"
        assert not (project / "a").exists()


@pytest.mark.parametrize("name", ["home/hooks.json", "home/settings.json", "project/.lull/hooks.json"])
async def test_hooks_that_are_off_with_the_extension_are_named_then_and_at_each_start(team, project, name):
    file = put(project.parent / name, {"hooks": on("PreToolUse", "exit 2")})
    warning = f'The hooks in {file} do not run while the extension "claude" is disabled; /extensions enable claude'

    async with team() as agent:
        assert warning not in agent.notices
        await agent.prompt("/extensions disable claude")
        assert agent.notices.count(warning) == 1
    async with team() as agent:
        assert agent.notices.count(warning) == 1


async def test_turning_off_claude_codes_own_hooks_brings_no_warning(team, project):
    put(project.parent / "home/settings.toml", 'disabled_extensions = ["claude"]')
    put(project.parent / "home/settings.json", {"theme": "dark"})

    async with team(on("PreToolUse", "exit 2")) as agent:
        assert agent.notices == []
