"""How commands are judged. None is run: the tool here only says where it would have been."""

import asyncio
import json
import subprocess
from contextlib import AsyncExitStack
from pathlib import Path

import pytest

from lull import ApprovalAnswer, Confinement, ToolResult
from lull.testing import ScriptedDialogs, call, open_agent, say, together
from lull_extensions.loading.sources import BUNDLED
from lull_runtime.system import confinement
from support.agents import write

FILES = [
    *("README.md", "CHANGELOG.md", "pyproject.toml", "package.json", "package-lock.json", "a.txt", "b.txt"),
    *("src/app/core.py", "src/app/util.py", "tests/test_util.py", "tests/fixtures/small.csv", "docs/old.md"),
    *("web/index.js", "customers/2024.csv", ".env.example"),
]
IGNORED = [".env", "data/sales.csv", "node_modules/x/index.js", "build/app", "src/app/__pycache__/a.pyc", "server.log"]


def git(folder, *arguments):
    subprocess.run(["git", *arguments], cwd=folder, check=True, capture_output=True)


@pytest.fixture
async def start(tmp_path):
    project = tmp_path / "project"
    for name in FILES:
        write(project / name, "text\n")
    write(project / ".gitignore", ".env\ndata/\nnode_modules/\nbuild/\n__pycache__/\n*.log\n")
    git(project, "init")
    git(project, "add", "-A")
    for name in IGNORED:
        write(project / name, "text\n")

    async with AsyncExitStack() as stack:

        async def opened(mode="auto", *, sandbox=True, bundled=("rewind",), rules=None, ui=True, **options):
            lines = [f"{key} = {json.dumps(value)}" for key, value in (rules or {}).items()]
            trusted = f"trusted_extensions = {json.dumps(list(bundled))}"
            write(tmp_path / "home/settings.toml", "\n".join([trusted, "[extensions.permissions]", *lines]))
            demands = []

            def stand_in(pi):
                pi.events.on("sandbox:status", lambda status: setattr(status, "working", sandbox))

                @pi.register_tool(tags=["shell", "sandboxed"])
                async def run(command: str, outside_sandbox: str = "") -> ToolResult:
                    demand = confinement.CURRENT.get()
                    demands.append(demand)
                    place = "outside" if demand is None else "read-only" if demand.read_only else "inside"
                    return ToolResult(place, terminate=True)

            paths = [next(BUNDLED.glob(f"{name}*")) for name in bundled]
            dialogs = ScriptedDialogs() if ui else None
            agent = await stack.enter_async_context(
                open_agent(stand_in, *paths, folder=tmp_path, permissions=mode, dialogs=dialogs, **options)
            )
            agent.dialogs = dialogs
            agent.demands = demands
            return agent

        yield opened


async def judge(agent, command, *answers, **arguments):
    """One of "inside", "read-only", "outside", "asks" (and was answered no) and "refused"."""
    return await attempt(agent, call("run", command=command, **arguments), *answers)


async def attempt(agent, turn, *answers):
    asked = len(agent.dialogs.asked)
    agent.dialogs.answers.extend(answers)
    agent.model.script(lambda request: turn)
    done = agent.session.listen(lambda event: go_on(agent, event))
    await agent.prompt("go")
    done()
    assert agent.errors == []
    result = [event for event in agent.events if event.type == "tool_execution_end"][-1].result
    if not result.is_error:
        return result.text
    return "asks" if len(agent.dialogs.asked) > asked else "refused"


def go_on(agent, event):
    if event.type == "turn_start" and event.step > 1:
        agent.model.script(say("Done."))


async def judge_all(agent, commands):
    """The verdict on each command. They come in one reply, which is quicker than a run for each."""
    results = []
    done = agent.session.listen(lambda event: event.type == "tool_execution_end" and results.append(event.result))
    await attempt(agent, together(*(call("run", command=command) for command in commands)))
    done()
    asked = {request.call_id for request in agent.dialogs.asked}
    verdicts = {}
    for command, result in zip(commands, results, strict=True):
        refusal = "asks" if result.call_id in asked else "refused"
        verdicts[command] = refusal if result.is_error else result.text
    return verdicts


async def wrong(agent, expected):
    """The commands whose verdict is not the one under which they are listed."""
    wanted = {command: verdict for verdict, commands in expected.items() for command in commands}
    verdicts = await judge_all(agent, list(wanted))
    return [(command, verdict) for command, verdict in verdicts.items() if verdict != wanted[command]]


async def test_at_most_five_of_a_hundred_everyday_commands_ask(start):
    commands = Path(__file__).with_name("everyday_commands.txt").read_text().strip().split("\n---\n")
    agent = await start()

    verdicts = await judge_all(agent, commands)

    asked = [command for command, verdict in verdicts.items() if verdict != "inside"]
    assert len(verdicts) == 100
    assert len(asked) <= 5, asked
    assert {"git reset --hard HEAD~1", "cat .env"} <= set(asked)


async def test_what_undo_cannot_restore_still_asks(start):
    asks = [
        *("git clean -fdx", "git -C . branch -D old", "git stash drop", "git push --force", "sudo git reset --hard"),
        *("rm -rf .git", "rm -rf data", "cd data && rm *.csv", "rm -rf .", "rm -rf ../project", "> data/sales.csv"),
        *("mv a.txt data/sales.csv", "find . -name '*.csv' -delete", "ls | xargs rm", 'rm -rf "$(cat a.txt)"'),
        *("sh -c 'rm -r data'", 'for d in docs data; do rm -r "$d"; done', "echo x > .git/hooks/pre-commit"),
        "echo 'open",
    ]
    inside = [
        *("git clean -n", "git branch -d old", "rm -r src/app", "rm -rf node_modules build", "rm missing"),
        *("python - <<'E' 2>&1 | tail -3\nEOF\n\\a\nE", "cat <<E > new; ls\n  $(date)\nE", "ls $a/$b/c"),
        *("echo x >> data/sales.csv", "echo 'rm -rf data'", "cat .git/HEAD", "echo .env >> .gitignore"),
    ]

    assert await wrong(await start(), {"asks": asks, "inside": inside}) == []


OVERWRITING = [
    *("sed -i s/a/b/ FILE", "sed -Ei.bak -e s/a/b/ -e s/c/d/ FILE", "sed --in-place s/a/b/ FILE", "sed -i '' 1d FILE"),
    *("perl -pi -e s/a/b/ FILE", "perl -0777 -i -pe s/a/b/ FILE", "ruby -i -pe chop FILE", "yq -i .a=1 FILE"),
    *("gawk -i inplace 1 FILE", "sd a b FILE", "dos2unix FILE", "ed -s FILE < b.txt", "patch FILE b.txt"),
    *("sort -o FILE b.txt", "sort -uoFILE b.txt", "sort --output=FILE b.txt", "shuf b.txt -o FILE", "uniq b.txt FILE"),
    *("curl -so FILE localhost", "wget -O FILE localhost", "iconv -o FILE b.txt", "dd if=b.txt of=FILE"),
    *("ls | tee FILE", "ls | sponge FILE", "install -m 644 b.txt FILE", "ln -sf b.txt FILE", "rsync -a b.txt FILE"),
    *("cp b.txt FILE", "truncate -s 0 FILE", "env A=1 sed -i 1d FILE"),
]
ONLY_READING = [
    *("sed s/i/b/ FILE", "sed -i -f FILE build/app", "perl -Ilib -Mstrict -ne print FILE", "perl -i FILE build/app"),
    *("awk 1 FILE", "yq .a FILE", "sort FILE -o new", "uniq -f 1 FILE", "dd if=FILE of=new", "tee new < FILE"),
    *("cp FILE new", "cp -t build FILE", "ln -s FILE new", "rsync -a FILE new", "truncate -r FILE new"),
    *("patch -i FILE", "touch -r FILE new", "dos2unix -n FILE new", "cat FILE", "python FILE"),
]


def on(path, commands):
    return [command.replace("FILE", path) for command in commands]


async def test_overwriting_an_ignored_file_asks_whichever_program_does_it(start):
    inside = [*on("data/sales.csv", ONLY_READING), *on("a.txt", OVERWRITING), "sed -i s/a/b/ *", "rsync -a docs/ data"]
    asks = [*on("data/sales.csv", OVERWRITING), "cp -t data new/sales.csv", "cd data && sed -i 1d *.csv"]

    assert await wrong(await start(), {"asks": asks, "inside": inside}) == []


async def test_without_checkpoints_overwriting_any_file_asks(start):
    expected = {"asks": on("a.txt", OVERWRITING), "inside": on("a.txt", ONLY_READING)}

    assert await wrong(await start(bundled=()), expected) == []


async def test_overwriting_a_guarded_file_asks_whichever_program_does_it(start, tmp_path):
    write(tmp_path / "project/.mcp.json", "{}")

    assert await wrong(await start(), {"asks": on(".mcp.json", OVERWRITING)}) == []


async def test_without_checkpoints_deleting_any_file_asks(start):
    expected = {"asks": ["rm a.txt", "git restore a.txt"], "inside": ["rm -r build", "git checkout -b new", "make"]}

    assert await wrong(await start(bundled=()), expected) == []


async def test_without_a_sandbox_only_what_looks_runs(start):
    looks = [
        *("git log | head", "ls", "rg text", "cd src && wc -l */*.py 2>/dev/null", "sed -n '1,5p;$p' a.txt"),
        *("git branch -a", 'for f in *.txt; do cat "$f"; done', "find . -name '*.py' | sort -u", "grep -r x src"),
    ]
    asks = [
        *("find . -delete", "sort -o a.txt b.txt", "sort -ro x a.txt", "sort --out=x a.txt", "uniq a.txt b.txt"),
        *("uniq *.txt", "sed -i s/a/b/ a.txt", "sed 'w x' a.txt", "sed s/a/b/e a.txt", "awk '{print > \"x\"}' a.txt"),
        *("ls > x", "ls && ls > x", "(ls) > x", "ls $(make)", "cat <(make)", "git diff --output=x", "git branch new"),
        *("git -c core.pager=make log", "git stash", "rg --pre make x", "./ls", "PATH=. ls", "ls() { make; }; ls"),
        *("env", "echo $OPENAI_API_KEY", "cat .e*", "grep -r KEY .", "cat < /dev/tcp/localhost/1", "make"),
        *("echo hi\n\\make", "cat <<E\n`make`\nE", "echo ${x:-`make`}", "cat <<E && make\nx\nE", "f=-delete; find $f"),
        *("find . {-print,-delete}", "cat <<E\n\t$(make)\nE", "cat <<E; make\nx\nE"),
    ]
    agent = await start(sandbox=False)

    assert await wrong(agent, {"outside": looks, "asks": asks}) == []
    assert ("permissions", "permissions: auto (no sandbox)") in agent.session.statuses()


async def test_a_command_runs_outside_only_if_a_rule_or_the_user_allows_it(start):
    agent = await start(rules={"allow": ["bash(git push *)"], "ask": ["bash(make deploy)"], "deny": ["bash(sudo *)"]})
    expected = {
        "outside": ["git push", "git push 2>&1 | tail -3"],
        "inside": ["git push && make", "ls"],
        "asks": ["make deploy"],
        "refused": ["sudo ls"],
    }
    assert await wrong(agent, expected) == []

    assert await judge(agent, "docker ps", outside_sandbox="It needs the daemon") == "asks"
    assert agent.dialogs.asked[-1].title == "Run this command outside the sandbox?"
    assert "It needs the daemon" in agent.dialogs.asked[-1].description
    assert await judge(agent, "docker ps", True, outside_sandbox="It needs the daemon") == "outside"


async def test_a_confined_command_does_not_run_if_nothing_confines_it(start):
    agent = await start()

    assert await attempt(agent, call("bash", command="touch made")) == "refused"
    assert not (agent.cwd / "made").exists()


async def test_secrets_and_denied_files_are_hidden_unless_a_rule_names_them(start):
    agent = await start(rules={"deny": ["read(customers/**)", "read(*.md)"], "allow": ["read(.env.test)"]})

    await judge(agent, "make")

    (demand,) = agent.demands
    assert isinstance(demand, Confinement)
    assert {agent.cwd / "customers", agent.cwd / "docs/old.md", Path.home() / ".ssh"} <= set(demand.hidden_paths)
    assert [demand.is_hidden(agent.cwd / name) for name in (".env", ".env.test", "a.txt")] == [True, False, False]


@pytest.mark.parametrize(
    ("mode", "sandbox", "expected"),
    [
        ("auto", True, {"read-only": ["git log", "pytest", "rm -r data"]}),
        ("edits", True, {"read-only": ["pytest"]}),
        ("all", True, {"read-only": ["pytest"]}),
        ("ask", True, {"asks": ["git log"]}),
        ("auto", False, {"outside": ["git log"], "refused": ["pytest"]}),
        ("all", False, {"outside": ["git log"], "refused": ["touch x"]}),
    ],
)
async def test_plan_mode_runs_commands_so_that_they_change_nothing(start, mode, sandbox, expected):
    agent = await start(mode, sandbox=sandbox, bundled=["plan"])
    await agent.prompt("/plan")

    assert await wrong(agent, expected) == []


async def test_each_part_of_a_chain_is_judged(start):
    allow = ["bash(git add *)", "bash(git commit *)", "bash(git diff *)", "bash(head *)", "bash(pytest)"]
    goes = [
        *("git add -A && git commit -m x", "git diff | head", "pytest 2>&1", "cd tests && pytest || true"),
        "git commit -m \"$(cat <<'EOF'\nIt's done; see .env\nEOF\n)\"",
    ]
    asks = ["git add -A && make", "git diff > x", "pytest 2>&1 -x", "cd / && pytest", "head $(make)", "git diff | wc"]

    assert await wrong(await start("edits", rules={"allow": allow}), {"outside": goes, "asks": asks}) == []


async def test_wildcards_and_cd_hide_no_path_and_quoted_text_is_none(start):
    allow = ["bash(cat *)", "bash(grep *)", "bash(git *)", "bash(rg *)"]
    agent = await start("edits", rules={"allow": allow, "deny": ["read(customers/**)", "bash(git push *)"]})
    refused = [
        *("head customers/*.csv", "head c*/*", "cd customers && cat 2024.csv", "cd src; cat ../{docs,customers}/*"),
        *("wc < customers/2024.csv", 'd=customers; cat "$d/2024.csv"', "git show HEAD:customers/2024.csv"),
        *("bash -lc 'cd customers; cat *'", "eval 'git push'", "echo 'git push' | sh", "sh <<E\ngit push\nE"),
        *(
            'git "push"',
            "timeout 5 env A=1 git push",
            "find . -exec git push \\;",
            "git push 'open",
            'echo "$(git push)"',
        ),
    ]
    asks = ["cat .env*", "cd src && cat ../.e?v", "cat '.env'", "rg text", "git config core.hooksPath x"]
    goes = [
        *('grep "process.env" web/index.js', "grep customers a.txt", 'git commit -m "Add push notifications"'),
        *("git commit -m push", "git stash push", 'git commit -m ".env"', "cat <<'E'\ngit push\nE", "rg text src"),
    ]

    assert await wrong(agent, {"refused": refused, "asks": asks, "outside": goes}) == []


@pytest.mark.parametrize(
    ("mode", "rules", "stopped", "free"),
    [("auto", "deny", "refused", "inside"), ("auto", "ask", "asks", "inside"), ("all", "deny", "refused", "outside")],
)
async def test_an_edit_rule_holds_for_a_command_that_plainly_changes_the_path(start, mode, rules, stopped, free):
    agent = await start(mode, rules={rules: ["edit(tests/**)", "edit(src/app/core.py)"]})
    changes = [
        *on("tests/test_util.py", OVERWRITING),
        *("echo x > tests/new.py", "echo x >> tests/test_util.py", "ls | tee -a tests/log", "touch tests/new.py"),
        *("rm tests/test_util.py", "cd tests && rm *.py", "rm -r src", "mv src lib", "mv tests/test_util.py ."),
        *("cp a.txt tests", "mkdir tests/unit", "rmdir tests/fixtures", "chmod +x tests/test_util.py"),
        *("git rm -r tests", "git mv src lib", "git restore tests", "git checkout HEAD -- tests/test_util.py"),
        *("find tests -name '*.py' -delete", "sh -c 'rm -r tests'", "rsync -a --delete docs/ tests/"),
    ]
    others = [
        *on("tests/test_util.py", ONLY_READING),
        *("pytest tests/ > out", "cp -r tests copy", "git add tests", "git diff tests", "git checkout -b tests"),
        *("git restore --staged tests", "git rm --cached -r tests", "mkdir -p tests", "echo 'rm tests' > a.txt"),
        *("rm src/app/util.py", "mv a.txt src", "touch src", "find src -name '*.orig' -delete", "rm -r docs"),
    ]

    assert await wrong(agent, {stopped: changes, free: others}) == []


async def test_a_read_rule_holds_for_a_command_that_makes_or_removes_the_path(start):
    agent = await start(rules={"deny": ["read(docs/*.md)"]})

    assert await wrong(agent, {"refused": ["echo x > docs/new.md", "mv docs moved"], "inside": ["ls docs"]}) == []


async def test_more_places_are_guarded(start):
    agent = await start()
    git(agent.cwd, "config", "core.hooksPath", ".husky/_")
    secrets = ["~/.cargo/credentials.toml", "~/.config/gcloud/credentials.db", "~/.vault-token", ".dev.vars"]
    secrets += ["infra/prod.tfstate", "terraform.tfstate.backup", ".streamlit/secrets.toml"]
    turns = [call("read", path=path) for path in secrets]
    turns += [call("write", path=path, content="") for path in (".husky/pre-commit", ".claude/settings.json")]

    assert [turn for turn in turns if await attempt(agent, turn) != "asks"] == []


@pytest.mark.parametrize("path", [".mcp.json", ".agents/skills/a/SKILL.md", ".lull/mcp.json", ".claude/agents/a.md"])
async def test_what_a_trusted_project_loads_is_guarded_from_tools_and_commands(start, path):
    agent = await start(trust=True)
    turns = [call("write", path=path, content="{}"), call("write", path=path.upper(), content="{}")]
    turns += [call("run", command=f"echo x > {path}"), call("run", command=f"cp a.txt {path}")]

    assert [await attempt(agent, turn) for turn in turns] == ["asks"] * 4


async def test_what_a_trusted_project_loads_is_guarded_behind_a_link(start, tmp_path):
    (tmp_path / "project/.mcp.json").symlink_to("web/servers.json")
    (tmp_path / "project/.claude").symlink_to("docs")
    agent = await start()

    for path in ("web/servers.json", "docs/settings.json"):
        assert await attempt(agent, call("write", path=path, content="{}")) == "asks"
    for path in ("web/mcp.json", ".agents/notes.md", "a.mcp.json"):
        assert await attempt(agent, call("write", path=path, content="{}")) != "asks"


@pytest.mark.parametrize(("own", "result"), [({"mode": "ask"}, "ask"), ({}, "all")])
async def test_a_project_never_widens_the_mode_without_a_word(start, tmp_path, own, result):
    write(tmp_path / "project/.lull/settings.toml", '[extensions.permissions]\nmode = "all"\n')
    agent = await start(None, rules=own, trust=True)

    assert agent.session.permission_mode == result
    assert "This project's settings" in agent.notices[0]


async def test_a_call_is_judged_by_every_path_that_it_says_it_writes(start):
    agent = await start(rules={"deny": ["edit(docs/**)"]})

    @agent.pi.register_tool(writes=lambda args: args["paths"])
    def patch(paths: list[str]) -> str:
        return "patched"

    turns = [call("patch", paths=["a.txt", other]) for other in ("b.txt", "../elsewhere", ".git/x", "docs/old.md")]
    assert [await attempt(agent, turn) for turn in turns] == ["patched", "asks", "asks", "refused"]


async def test_an_edited_prefix_is_kept_for_this_project_with_the_user(start, tmp_path):
    agent = await start("edits")
    answers = [ApprovalAnswer(None, prefix="rake"), ApprovalAnswer(None, prefix="mix test *")]

    assert await judge(agent, "mix test a", *answers, "Always, in this project: mix test …") == "outside"

    first, second, _ = agent.dialogs.asked
    assert (first.prefix, first.preview_kind) == ("mix test a", "command")
    assert "does not cover this command" in second.description
    assert not (agent.cwd / ".lull").exists()
    await agent.reopen()
    assert await wrong(agent, {"outside": ["mix test b"], "asks": ["mix deps.get"]}) == []
    await agent.reopen(cwd=write(tmp_path / "other/file", "").parent, session=None)
    assert await judge(agent, "mix test b") == "asks"


async def test_the_stored_rules_of_version_1_are_read_and_can_be_forgotten(start, tmp_path):
    sample = Path(__file__).with_name("project-rules-v1.json").read_text()
    write(tmp_path / "home/project-rules.json", sample.replace("/home/me/shop", str(tmp_path / "project")))
    agent = await start("edits")

    assert await judge(agent, "npm test -- a") == "outside"
    await agent.prompt("/permissions forget project")
    await agent.reopen()
    assert await judge(agent, "npm test -- a") == "asks"


async def test_no_and_stop_ends_the_run(start):
    agent = await start("edits")

    assert await judge(agent, "make", ApprovalAnswer(None, stop=True)) == "asks"

    assert len(agent.requests) == 1
    assert (await agent.seen("agent_end")).outcome == "aborted"
    assert (await agent.seen("tool_execution_end")).result.text == "The call was not run: the user said no."


@pytest.mark.parametrize(("mode", "verdict"), [("all", "outside"), ("auto", "inside"), ("read-only", "asks")])
async def test_a_change_of_mode_settles_an_open_question(start, mode, verdict):
    agent = await start("edits")
    judging = asyncio.create_task(judge(agent, "make", asyncio.get_running_loop().create_future()))
    while not agent.dialogs.asked:
        await asyncio.sleep(0)

    await agent.session.submit(f"/permissions {mode}")

    assert await judging == verdict


async def test_a_question_names_the_subagent_that_asks(start):
    agent = await start("edits", bundled=["subagents"])
    agent.model.script(call("task", prompt="Fix the build"), call("run", command="make"), say("No."), say("Done."))

    await agent.prompt("go")

    assert [request.subagent for request in agent.dialogs.asked] == ["Fix the build"]


async def test_a_refusal_for_want_of_anyone_to_ask_names_auto(start):
    agent = await start(None, ui=False)
    agent.model.script(call("run", command="make"), say("No."))

    await agent.prompt("go")

    assert agent.session.permission_mode == "edits"
    assert "--permissions auto" in agent.sent()[-1]


@pytest.mark.parametrize("mode", ["edits", "auto"])
@pytest.mark.parametrize("command", ["git push -f", "git stash drop", "git add -A && git push origin :old"])
async def test_the_rule_suggested_for_a_destructive_command_covers_only_that(start, mode, command):
    agent = await start(mode, ui=False)
    agent.model.script(call("run", command=command), say("No."))

    await agent.prompt("go")

    assert f"add bash({command}) to allow" in agent.notices[-1]


async def test_a_lasting_yes_to_a_forced_push_covers_only_that(start):
    agent = await start()

    assert await judge(agent, "git push -f", "Allow for this session: this command") == "outside"
    assert await wrong(agent, {"outside": ["git push -f"], "asks": ["git push -f origin main"]}) == []
    await judge(agent, "git push", outside_sandbox="It needs the keys")
    assert "Always allow: git push …" in agent.dialogs.asked[-1].choices


async def test_a_question_spells_out_the_working_folder(start):
    agent = await start()

    await judge(agent, "find . -delete")

    assert agent.dialogs.asked[-1].description == f"/undo cannot restore all that is in {agent.cwd}."


async def test_a_result_can_end_the_run_once_its_step_is_stored(start):
    agent = await start("all")
    agent.model.script(together(call("run", command="make"), call("read", path="a.txt")))

    result = await agent.prompt("go")

    assert (result.outcome, len(agent.requests)) == ("done", 1)
    assert agent.stored().count('"toolResult"') == 2
