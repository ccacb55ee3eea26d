import json
import tomllib
from contextlib import AsyncExitStack

import pytest

from lull import ApprovalAnswer, Context
from lull.testing import ScriptedDialogs, call, open_agent, say
from support import servers
from support.agents import write
from support.command import lull


@pytest.fixture
async def start(tmp_path):
    async with AsyncExitStack() as stack:

        async def opened(mode, *extensions, settings=None, ui=True, **options):
            if settings is not None:
                lines = settings if isinstance(settings, str) else table(settings)
                write(tmp_path / "home/settings.toml", lines)
            dialogs = ScriptedDialogs() if ui else None
            agent = await stack.enter_async_context(
                open_agent(*extensions, folder=tmp_path, permissions=mode, dialogs=dialogs, **options)
            )
            agent.dialogs = dialogs
            return agent

        yield opened


def table(values):
    return "[extensions.permissions]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in values.items())


async def attempt(agent, turn, answer=False):
    """Whether the call "goes", "asks" or is "refused". A number answers with the choice at that place."""
    asked = len(agent.dialogs.asked)

    async def choose(request):
        agent.dialogs.asked.append(request)
        return answer if isinstance(answer, ApprovalAnswer) else ApprovalAnswer(pick(request))

    def pick(request):
        return None if answer is False else request.choices[answer]

    agent.dialogs.approve = choose
    agent.model.script(turn, say("Done."))
    await agent.prompt("go")
    assert agent.errors == []
    if len(agent.dialogs.asked) > asked:
        return "asks"
    return "refused" if agent.sent()[-1].startswith("The call was not run") else "goes"


def put(path):
    return call("write", path=str(path), content="new\n")


def bash(command):
    return call("bash", command=command)


def tools(pi):
    for risk in ("low", "medium", "high"):
        pi.register_tool(lambda: "ran", name=risk, risk=risk)
    pi.register_tool(lambda: "ran", name="look", read_only=True)


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        ("read-only", "goes goes refused refused refused refused refused refused"),
        ("ask", "goes goes goes asks asks asks asks asks"),
        ("edits", "goes goes goes goes goes asks asks asks"),
        ("all", "goes goes goes goes goes goes goes goes"),
    ],
)
async def test_each_mode_lets_through_what_it_promises(start, tmp_path, mode, expected):
    agent = await start(mode, tools)
    elsewhere = write(tmp_path / "elsewhere.txt", "text")
    turns = [call("read", path=str(elsewhere)), call("look"), call("low"), call("medium"), put("a.txt")]
    turns += [put(tmp_path / "outside.txt"), bash("true"), call("high")]

    assert [await attempt(agent, turn) for turn in turns] == expected.split()
    assert (agent.cwd / "a.txt").exists() == (mode in ("edits", "all"))
    assert (tmp_path / "outside.txt").exists() == (mode == "all")


async def test_the_question_shows_the_exact_command_or_diff_and_a_no_carries_its_reason(start):
    agent = await start("ask")
    write(agent.cwd / "a.txt", "old\n")

    await attempt(agent, bash("touch  'b c'"), ApprovalAnswer(None, "not on Fridays"))
    assert "not on Fridays" in agent.sent()[-1]
    await attempt(agent, call("edit", path="a.txt", edits=[{"oldText": "old", "newText": "new"}]), 0)

    command, edit = agent.dialogs.asked
    assert command.preview == "touch  'b c'"
    assert "-old\n+new" in edit.preview
    assert [path.name for path in agent.cwd.iterdir()] == ["a.txt"]
    assert (agent.cwd / "a.txt").read_text() == "new\n"


async def test_once_is_once_and_a_session_grant_outlasts_a_reload_but_not_the_session(start):
    agent = await start("edits")

    assert [await attempt(agent, bash("echo 1"), answer) for answer in (0, 1, 0)] == ["asks", "asks", "goes"]
    assert await attempt(agent, bash("echo 2")) == "asks"
    await agent.prompt("/reload")
    assert await attempt(agent, bash("echo 1")) == "goes"
    await agent.prompt("/new")
    assert await attempt(agent, bash("echo 1")) == "asks"
    assert not (agent.home / "settings.toml").exists()


async def test_always_saves_a_narrow_rule_and_none_of_the_projects(start, tmp_path):
    write(tmp_path / "project/.lull/settings.toml", table({"allow": ["bash(make *)"]}))
    agent = await start("ask", settings={"allow": ["bash(true)"]}, trust=True)

    for turn in (bash("ls -a"), bash("echo a && echo b"), put("[id].txt")):
        await attempt(agent, turn, 2)
    await agent.reopen()

    saved = tomllib.loads((agent.home / "settings.toml").read_text())["extensions"]["permissions"]["allow"]
    assert saved == ["bash(true)", "bash(ls *)", "bash(echo a && echo b)", f"edit({agent.cwd}/[[]id].txt)"]
    turns = [bash("ls -l"), bash("echo a && echo b"), put("[id].txt"), bash("echo a"), put("i.txt")]
    assert [await attempt(agent, turn) for turn in turns] == ["goes"] * 3 + ["asks"] * 2


async def test_a_command_that_ends_in_a_star_never_becomes_a_prefix(start):
    agent = await start("edits")

    await attempt(agent, bash("echo *"), 1)

    assert not any(choice.startswith("Always") for choice in agent.dialogs.asked[0].choices)
    assert [await attempt(agent, bash(command)) for command in ("echo *", "echo other")] == ["goes", "asks"]


async def test_a_prefix_covers_one_plain_command(start):
    agent = await start("edits", settings={"allow": ["bash(echo hi *)"]})
    plain = ["echo hi", "echo  hi there", "echo hi 'a;b|c $(d)'", 'echo hi "a > b"', r"echo hi a\;b"]
    tails = ["; id", " && id", " || id", " | cat", " & id", "\nid", " > f", " < f", " $(id)", " `id`", ' "$(id)"']
    tails += [" <(id)", " $HOME", "gh", " 'open", " # '\nid #'", " .env", " .git/config"]

    assert {await attempt(agent, bash(command)) for command in plain} == {"goes"}
    assert [tail for tail in tails if await attempt(agent, bash(f"echo hi{tail}")) != "asks"] == []


async def test_deny_rules_hold_in_mode_all(start):
    deny = ["bash(git push *)", "Read(private/**)", "edit(*.lock)", "hi*"]
    agent = await start("all", tools, settings={"deny": deny, "allow": ["bash"], "ask": ["edit"]})
    write(agent.cwd / "private/a.txt", "hidden")
    (agent.cwd / "link").symlink_to("private/a.txt")
    commands = ["git push", "true && git push x", "echo $(git push)", "A=1 /usr/bin/git -C . push", "sh -c 'git push'"]
    turns = [*map(bash, commands), bash("cat private/a.txt"), call("high"), put("sub/uv.lock"), put("private/b")]
    turns += [call("read", path=path) for path in ("private/a.txt", "link", "PRIVATE/a.txt", "x/../private/a.txt")]

    assert [turn for turn in turns if await attempt(agent, turn) != "refused"] == []
    assert {await attempt(agent, turn) for turn in (bash("echo git push"), put("a"), put(".git/x"))} == {"goes"}


async def test_an_ask_rule_outranks_an_allow_rule_and_the_mode(start):
    agent = await start("edits", settings={"ask": ["edit(db/**)", "bash(echo no)"], "allow": ["bash(echo *)"]})
    turns = [put("db/1.sql"), bash("echo no"), put("dbx"), bash("echo yes")]

    assert [await attempt(agent, turn) for turn in turns] == ["asks", "asks", "goes", "goes"]


async def test_guarded_places_ask_first_whatever_the_spelling_or_link(start, tmp_path):
    agent = await start("edits", settings={"allow": ["edit", "read(**)", "edit(.lull/notes/**)"]})
    write(agent.cwd / ".env", "KEY=1")
    write(agent.cwd / ".git/config", "")
    (agent.cwd / "innocent").symlink_to(".env")
    (agent.cwd / "meta").symlink_to(".git")
    changes = [".git/hooks/x", ".GIT/x", "meta/x", "sub/.git/x", ".lull/settings.toml", agent.home / "extensions/x.py"]
    reads = [".env", "innocent", "@.env", ".ENV.local", "tls.pem", "~/.ssh/config", str(agent.home / "auth.json")]
    turns = [*map(put, changes), *(call("read", path=path) for path in reads), call("grep", pattern=".", path=".env")]

    assert [turn for turn in turns if await attempt(agent, turn) != "asks"] == []
    free = [
        put(".gitignore"),
        put(".lull/notes/a"),
        call("read", path=".env.example"),
        call("read", path="meta/config"),
    ]
    assert {await attempt(agent, turn) for turn in free} == {"goes"}


async def test_a_path_that_cannot_be_one_is_refused_as_the_models_mistake(start):
    agent = await start("edits")

    assert await attempt(agent, put("a\0b")) == "refused"
    assert "is not a path" in agent.sent()[-1]


async def test_a_link_out_of_the_project_is_outside_it(start, tmp_path):
    agent = await start("edits")
    (agent.cwd / "out").symlink_to(tmp_path)
    (agent.cwd / "dangling").symlink_to(tmp_path / "new.txt")

    assert {await attempt(agent, put(path)) for path in ("out/x", "dangling", "../project2/x")} == {"asks"}


@pytest.mark.parametrize(("mode", "secret_shows"), [("edits", False), ("all", True)])
async def test_grep_on_a_folder_withholds_secret_and_denied_files(start, mode, secret_shows):
    agent = await start(mode, settings={"deny": ["read(private)"]})
    write(agent.cwd / "a-1- b/.env", "near=s3cret\nKEY=s3cret-2- x\n")
    write(agent.cwd / "private/a.txt", "KEY=denied\n")
    write(agent.cwd / "main.py", "KEY = load()\n")

    assert await attempt(agent, call("grep", pattern="KEY", context=1)) == "goes"

    assert "main.py:1: KEY = load()" in agent.sent()[-1]
    assert "private/a.txt are withheld" in agent.sent()[-1]
    assert "KEY=denied" not in agent.stored()
    assert ("s3cret" in agent.stored()) == secret_shows


@pytest.mark.parametrize("name", ["a\nb.py:1: c", "main.py:7: x", "tab\there", "caf\udce9"])
async def test_no_file_name_gets_a_denied_file_into_a_grep_or_another_file_out(start, name):
    agent = await start("edits", settings={"deny": ["read(private)", "read(**/*.key)"]})
    write(agent.cwd / "private" / name, "KEY=denied\n")
    write(agent.cwd / f"{name}.key", "KEY=denied\n")
    write(agent.cwd / "a.key:1: b.txt", "KEY=shown\n")

    assert await attempt(agent, call("grep", pattern="KEY", limit=1)) == "goes"

    assert agent.sent()[-1].startswith("a.key:1: b.txt:1: KEY=shown\n")
    assert agent.sent()[-1].count("are withheld") == 2
    assert "KEY=denied" not in agent.stored()


async def test_a_grep_with_only_withheld_matches_accounts_for_every_file(start):
    agent = await start("edits", settings={"deny": ["read(private)"]})
    for number in range(12):
        write(agent.cwd / f"private/{number}.txt", "KEY=denied\n")

    assert await attempt(agent, call("grep", pattern="KEY")) == "goes"

    first, *named, last = agent.sent()[-1].split("\n")
    assert first == "(no matches that may be shown)"
    assert len(named) == 10
    assert last == "[So are those in 2 more files.]"


@pytest.mark.parametrize("way", ["delegates", "asks", "knows nothing"])
async def test_a_tool_that_replaces_grep_withholds_the_same_files(start, way):
    def searcher(pi):
        @pi.register_tool(read_only=True, replace=True)
        async def grep(pattern: str, ctx: Context):
            if way == "delegates":
                return await ctx.call_tool("grep", {"pattern": pattern})
            if way == "asks":
                return "".join(ctx.why_withheld(path.name) or path.read_text() for path in ctx.cwd.iterdir())
            return "".join(f"{path.name}:1: {path.read_text()}" for path in ctx.cwd.iterdir())

    agent = await start("edits", searcher)
    write(agent.cwd / ".env", "KEY=s3cret\n")
    write(agent.cwd / "main.py", "KEY = load()\n")

    assert await attempt(agent, call("grep", pattern="KEY")) == "goes"

    assert "KEY = load()" in agent.sent()[-1]
    assert agent.sent()[-1].count("grep or read that file itself") == 1
    assert "s3cret" not in agent.stored()


async def test_a_file_filter_that_fails_lets_nothing_through(start):
    agent = await start("edits")
    agent.pi.on("tool_call", lambda event, ctx: event.withhold_files(lambda path: 1 / 0))
    write(agent.cwd / "main.py", "KEY = load()\n")
    agent.model.script(call("grep", pattern="KEY"), say("Done."))

    await agent.prompt("go")

    assert agent.sent()[-1].startswith("The output was withheld, because a file filter failed")
    assert "ZeroDivisionError" in str(agent.errors)


async def test_an_approved_grep_of_a_secret_gives_its_lines(start):
    agent = await start("edits")
    write(agent.cwd / ".env", "KEY=1\n")
    write(agent.cwd / ".aws/config", "KEY=2\n")

    for path, line in ((".env", "KEY=1"), (".aws", "KEY=2")):
        assert await attempt(agent, call("grep", pattern="KEY", path=path), 0) == "asks"
        assert line in agent.sent()[-1]


@pytest.mark.parametrize(
    ("settings", "told", "outcomes"),
    [
        ({"deny": ["bash(rm"]}, "'bash(rm'", "asks goes"),
        ({"deny": ["bsh"]}, 'did you mean "bash"', "asks goes"),
        ({"deny": [7]}, "rule 7", "asks goes"),
        ({"deny": ["read(*.{a,b})"]}, "one rule for each", "asks asks"),
        ({"denny": ["bash"]}, "Denny", "asks goes"),
        ({"allow": ["fetch(x)"]}, "allows nothing", "goes goes"),
        ("[extensions.permissions]\ndeny = [", "cannot be read", "asks goes"),
    ],
)
async def test_a_mistake_in_the_rules_is_told_and_fails_safe(start, settings, told, outcomes):
    agent = await start("all", settings=settings)

    assert [await attempt(agent, turn) for turn in (bash("true"), call("ls"))] == outcomes.split()
    assert told.lower() in "\n".join(agent.notices).lower()


@pytest.mark.parametrize(("mode", "outcome"), [("read-only", "refused"), ("everything", "asks"), (["all"], "asks")])
async def test_the_settings_give_the_mode_when_no_flag_does(start, mode, outcome):
    agent = await start(None, settings={"mode": mode})

    assert await attempt(agent, put("a")) == outcome
    assert any("must be one of" in notice for notice in agent.notices) == (outcome == "asks")


@pytest.mark.parametrize(("trust", "outcome"), [(True, "goes"), (False, "asks")])
async def test_a_project_adds_rules_only_if_trusted_and_cannot_drop_the_users(start, tmp_path, trust, outcome):
    write(tmp_path / "project/.lull/settings.toml", table({"allow": ["bash"], "deny": []}))
    agent = await start("edits", settings={"deny": ["bash(id)"]}, trust=trust)

    assert [await attempt(agent, bash(command)) for command in ("true", "id")] == [outcome, "refused"]


async def test_the_command_changes_the_mode_until_exit(start):
    agent = await start("all")

    assert "no permission mode" in (await agent.prompt("/permissions never")).error
    await agent.prompt("/permissions read-only")
    await agent.prompt("/reload")

    assert await attempt(agent, put("a")) == "refused"
    assert "● read-only" in (await agent.prompt("/permissions")).text
    assert agent.session.statuses() == [("permissions", "permissions: read-only")]


async def test_only_an_admin_changes_the_mode(start):
    agent = await start("ask", scopes=["read", "write", "approve"])

    assert "admin scope" in (await agent.prompt("/permissions all")).error
    assert await attempt(agent, put("a")) == "asks"


async def test_a_child_session_and_another_shell_tool_pass_the_same_policy(start):
    def setup(pi):
        @pi.register_tool(read_only=True)
        async def delegate(ctx: Context) -> str:
            async with ctx.child_session() as child:
                return (await child.prompt("work")).text

        @pi.register_tool(tags=["shell"], risk="low")
        async def later(command: str) -> str:
            return "started"

    agent = await start("edits", setup, settings={"allow": ["bash(echo *)"]})
    agent.model.script(call("delegate"), bash("touch x"), say("Refused."), say("Done."))
    await agent.prompt("go")

    assert [request.preview for request in agent.dialogs.asked] == ["touch x"]
    assert not (agent.cwd / "x").exists()
    assert [await attempt(agent, call("later", command=one)) for one in ("echo a", "id")] == ["goes", "asks"]


@pytest.mark.process
def test_with_nobody_to_ask_the_model_and_the_user_are_told_the_flag(tmp_path):
    with servers.FakeServer() as server:
        server.script(servers.call("bash", command="touch x"), servers.say("I could not."))
        done = lull(*server.flags, "--no-extensions", "-p", "go", cwd=tmp_path)

        assert "--permissions all" in json.dumps(server.requests[1].json)
    assert "Refused bash (touch x)" in done.stderr
    assert "--permissions all" in done.stderr
    assert not (tmp_path / "x").exists()


def hook(event, command):
    return json.dumps({"hooks": {event: [{"matcher": "Bash", "hooks": [{"type": "command", "command": command}]}]}})


ASKING_HOOK = {"hookSpecificOutput": {"permissionDecision": "ask", "permissionDecisionReason": "Sure?"}}


@pytest.mark.process
@pytest.mark.parametrize(
    ("name", "text", "why"),
    [
        ("settings.toml", table({"deny": ["bash(touch *)"]}), "the rule bash(touch *) denies it."),
        ("hooks.json", hook("PreToolUse", "printf 'Not\\nnow' >&2; exit 2"), "a hook blocked it. Not now"),
        ("hooks.json", hook("PreToolUse", f"echo '{json.dumps(ASKING_HOOK)}'"), "there is nobody to ask. Sure?"),
    ],
    ids=["rule", "hook", "asking hook"],
)
def test_with_nobody_watching_a_blocked_call_prints_one_line(tmp_path, monkeypatch, name, text, why):
    monkeypatch.setenv("LULL_HOME", str(write(tmp_path / "home" / name, text).parent))
    project = write(tmp_path / "project/a.txt", "").parent
    with servers.FakeServer() as server:
        server.script(servers.call("bash", command="touch x"), servers.say("I could not."))
        done = lull(*server.flags, "--permissions", "all", "-p", "go", cwd=project)

    (line,) = done.stderr.splitlines()
    assert "Refused bash (touch x): " in line
    assert line.endswith(why)
    assert not (project / "x").exists()


@pytest.mark.parametrize(
    ("pattern", "denied", "free"),
    [
        ("src/**.py", "src/a/b.py", "src/a/b.txt"),
        ("src/a**/b", "src/ab", "src/b"),
        ("src/*/b", "src/.hidden/b/below", "src/a/c/b"),
        ("a\\*", "a\\b", "a*"),
        ("@(a|b)*", "@(a|b)c", "a"),
        ("v[!0-9]", "sub/vx", "v1"),
    ],
)
async def test_a_path_pattern_is_no_standard_glob(start, pattern, denied, free):
    agent = await start("all", settings={"deny": [f"edit({pattern})"]})

    assert await attempt(agent, put(agent.cwd / denied)) == "refused"
    assert await attempt(agent, put(agent.cwd / free)) == "goes"


async def test_a_range_that_can_match_nothing_is_a_mistake(start):
    agent = await start("all", settings={"deny": ["edit([z-a].txt)"]})

    assert await attempt(agent, put("a")) == "asks"
    assert "bad character range" in agent.notices[0]


async def test_front_ends_can_read_the_mode(start):
    agent = await start("edits")
    assert agent.session.permission_mode == "edits"

    await agent.prompt("/permissions ask")
    assert agent.session.permission_mode == "ask"
    await agent.prompt("/reload")
    assert agent.session.permission_mode == "ask"


async def test_a_projects_misspelt_mode_does_not_fall_back_to_the_users_wider_one(start, tmp_path):
    write(tmp_path / "project/.lull/settings.toml", table({"mode": "readonly"}))
    agent = await start(None, settings={"mode": "all"}, trust=True)

    assert await attempt(agent, put("a")) == "asks"
    assert ".lull/settings.toml:2: extensions.permissions.mode must be one of" in agent.notices[0]
