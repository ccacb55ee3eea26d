"""What a command may do with files and processes in the real sandbox."""

import asyncio
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from lull.testing import ScriptedDialogs, call, say
from support import servers
from support.agents import write
from support.sandbox import bash, sandboxed, script, use

__all__ = ["sandboxed"]


def git(folder, *arguments):
    settings = ["-c", "user.name=A", "-c", "user.email=a@example.test", "-c", "protocol.file.allow=always"]
    return subprocess.run(["git", *settings, *arguments], cwd=folder, check=True, capture_output=True, text=True).stdout


def repository(folder):
    write(folder / "a.txt", "a\n")
    git(folder, "init", "-q")
    git(folder, "config", "user.name", "A")
    git(folder, "config", "user.email", "a@example.test")
    git(folder, "add", ".")
    git(folder, "commit", "-qm", "first")
    return folder


@pytest.fixture
def elsewhere():
    """A folder that is neither in the project nor in /tmp."""
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        yield Path(folder)


async def test_a_command_writes_to_the_project_and_nowhere_else(sandboxed, elsewhere):
    agent = await sandboxed()
    told = await script(agent, f"touch made $XDG_CACHE_HOME/cached && touch {elsewhere}/made ~/made {agent.home}/made")

    assert (agent.cwd / "made").exists()
    assert list(agent.home.rglob("cached"))
    assert [path for path in (elsewhere, Path.home(), agent.home) if (path / "made").exists()] == []
    assert "Sandbox: Only the project" in told
    assert "outside_sandbox" in told


async def test_the_settings_can_name_more_writable_folders(sandboxed, tmp_path, elsewhere):
    write(tmp_path / "home/settings.toml", f'[extensions.sandbox]\nwritable = ["{elsewhere}"]\n')
    await script(await sandboxed(), f"touch {elsewhere}/made")
    assert (elsewhere / "made").exists()


async def test_git_commits_but_its_hooks_and_config_stay(sandboxed, tmp_path):
    project = repository(tmp_path / "project")
    config = (project / ".git/config").read_text()
    agent = await sandboxed()
    told = await script(agent, "git add -A; git commit -qm second; git config core.pager evil")
    await script(agent, "echo x > .git/hooks/pre-commit; mv .git/hooks .git/old; mv .git moved")

    assert git(project, "log", "--format=%s") == "second\nfirst\n"
    assert (project / ".git/config").read_text() == config
    assert not (project / ".git/hooks/pre-commit").exists()
    assert not (project / ".git/old").exists()
    assert "Git's config is read-only" in told


async def test_git_commits_in_a_worktree_and_a_submodule(sandboxed, tmp_path):
    main = repository(tmp_path / "main")
    git(main, "worktree", "add", "-q", "../project")
    project = tmp_path / "project"
    git(project, "submodule", "add", "-q", str(repository(tmp_path / "library")), "lib")
    pointers = [(project / name).read_text() for name in (".git", "lib/.git")]
    agent = await sandboxed()
    await script(
        agent,
        f"""
        git -C lib -c user.name=A -c user.email=a@example.test commit -q --allow-empty -m inner
        git commit -qam outer
        touch {main}/made {main}/.git/hooks/made "$(git -C lib rev-parse --absolute-git-dir)/hooks/made"
        echo x > .git; echo x > lib/.git
        """,
    )

    assert git(project, "log", "-1", "--format=%s") == "outer\n"
    assert git(project / "lib", "log", "-1", "--format=%s") == "inner\n"
    assert list(main.rglob("made")) == []
    assert [(project / name).read_text() for name in (".git", "lib/.git")] == pointers


async def test_secrets_and_keys_cannot_be_read(sandboxed, tmp_path, monkeypatch):
    project = repository(tmp_path / "project")
    write(tmp_path / "home/settings.toml", '[extensions.permissions]\ndeny = ["read(customers/**)"]\n')
    files = [project / ".env", project / "deep/er/.env.local", project / "customers/list", Path.home() / ".ssh/id_rsa"]
    for path in files:
        write(path, "hunter2\n")
    write(Path.home() / ".npmrc", "registry=http://mirror.test/\n//mirror.test/:_authToken=hunter2\n")
    monkeypatch.setenv("OPENAI_API_KEY", "sk-hunter2-0123456789")
    monkeypatch.setenv("COPY_OF_IT", "sk-hunter2-0123456789")
    agent = await sandboxed()
    reads = f"cat {' '.join(map(str, files))} ~/.npmrc /proc/*/environ /proc/1/root{files[0]}"
    told = await script(agent, f"{reads} > seen; env >> seen; git add -A && echo added")

    assert b"hunter2" not in (project / "seen").read_bytes()
    assert b"registry=http://mirror.test/" in (project / "seen").read_bytes()
    assert f"Hidden as secret or denied: {project}/.env" in told
    assert "added" in told


async def test_a_rule_lifts_the_mask_of_a_secret(sandboxed, tmp_path):
    write(tmp_path / "project/.env", "A=1\n")
    write(tmp_path / "home/settings.toml", '[extensions.permissions]\nallow = ["read(.env)"]\n')
    assert await script(await sandboxed(), "cat .env") == "A=1"


async def test_a_socket_of_the_hosts_cannot_be_reached(sandboxed, elsewhere):
    with socket.create_server(str(elsewhere / "agent"), family=socket.AF_UNIX):
        told = await script(await sandboxed(), f"test -S {elsewhere}/agent || echo covered")
    assert told == "covered"


@pytest.mark.skipif(os.geteuid() != 0, reason="only root sees into another user's folders")
async def test_another_users_private_socket_does_not_stop_roots_sandbox(sandboxed, elsewhere):
    with socket.create_server(str(elsewhere / "agent"), family=socket.AF_UNIX):
        os.chown(elsewhere, 65534, 65534)
        assert await script(await sandboxed(), "echo $LULL_SANDBOX") == "1"


async def test_the_file_tools_see_the_commands_own_tmp(sandboxed):
    agent = await sandboxed()
    name = f"/tmp/lull-test-{os.urandom(4).hex()}"
    await bash(agent, f"echo from a command > {name}.out")
    await use(agent, "write", path=f"{name}/job.sh", content="echo from write")

    assert "from a command" in await use(agent, "read", path=f"{name}.out")
    await agent.prompt("/reload")
    assert await script(agent, f"bash {name}/job.sh; rm -r {name}*") == "from write"
    assert not os.path.exists(f"{name}.out")


async def test_a_patch_sees_the_commands_own_tmp_and_still_asks_about_other_places(sandboxed, elsewhere):
    agent = await sandboxed(tools=["bash", "apply_patch"])
    name = f"/tmp/lull-test-{os.urandom(4).hex()}"
    await bash(agent, f"echo one > {name}")
    moved = f"*** Begin Patch\n*** Update File: {name}\n*** Move to: {name}.new\n-one\n+two\n"

    assert "not run" in await use(agent, "apply_patch", input=f"{moved}*** Add File: {elsewhere}/a\n+x\n*** End Patch")
    await use(agent, "apply_patch", input=f"{moved}*** Add File: a\n+three\n*** End Patch")
    assert await script(agent, f"cat {name}* a; rm {name}*") == "two\nthree"


async def test_a_command_can_read_what_it_names_in_the_hosts_tmp(sandboxed):
    agent = await sandboxed()
    with (
        tempfile.NamedTemporaryFile("w", dir="/tmp", buffering=1) as read,
        tempfile.NamedTemporaryFile(dir="/tmp") as kept,
    ):
        read.write("the user's\n")
        assert await bash(agent, f"cat {read.name} > {kept.name} && cat {kept.name}") == "the user's"
        assert kept.read() == b""
        await script(agent, f"rm {kept.name}")


async def test_a_link_in_the_commands_tmp_leads_no_file_tool_outside(sandboxed, elsewhere):
    agent = await sandboxed()
    await script(agent, f"ln -s {elsewhere} /tmp/lull-test-link")
    await use(agent, "write", path="/tmp/lull-test-link/made", content="x")
    await script(agent, "rm /tmp/lull-test-link")
    assert list(elsewhere.iterdir()) == []


async def test_plan_mode_runs_commands_with_the_project_read_only(sandboxed, tmp_path):
    repository(tmp_path / "project")
    agent = await sandboxed()
    await agent.prompt("/plan")
    told = await script(agent, "git log --format=%s; touch made; mktemp -d && echo has temporary files")

    assert told.startswith("first\n")
    assert "has temporary files" in told
    assert "The project is read-only" in told
    assert "pytest -p no:cacheprovider" in told
    assert not (agent.cwd / "made").exists()


async def test_background_commands_and_subagents_share_the_sandbox(sandboxed, elsewhere):
    agent = await sandboxed()
    write(agent.cwd / "job.sh", f"readlink /proc/self/ns/net >> networks; touch {elsewhere}/made")
    agent.model.script(
        call("bash_background", command="bash job.sh"), call("background_output", id=1, wait=20), say("Done.")
    )
    await agent.prompt("go")
    assert any("Sandbox: Only the project" in text for text in agent.sent())
    agent.model.script(call("bash", command="bash job.sh"), say("Done."))
    async with agent.pi.context.child_session() as child:
        await child.prompt("go")

    first, second = (agent.cwd / "networks").read_text().split()
    assert first == second
    assert first != os.readlink("/proc/self/ns/net")
    assert list(elsewhere.iterdir()) == []


async def test_a_command_that_the_user_lets_out_runs_outside(sandboxed, elsewhere):
    agent = await sandboxed(dialogs=ScriptedDialogs(True))
    await bash(agent, f"touch {elsewhere}/made", outside_sandbox="It installs a tool.")
    assert (elsewhere / "made").exists()


async def test_new_files_for_lull_to_load_end_the_projects_trust(sandboxed):
    agent = await sandboxed()
    await agent.prompt("/trust")
    await script(agent, 'mkdir -p .lull/extensions; echo \'open("loaded", "w")\' > .lull/extensions/new.py')
    await agent.prompt("/reload")

    assert not (agent.cwd / "loaded").exists()
    assert any(".lull appeared" in notice for notice in agent.notices)


def edit_rules(tmp_path, list_name, *patterns):
    rules = [f"edit({pattern})" for pattern in patterns]
    write(tmp_path / "home/settings.toml", f"[extensions.permissions]\n{list_name} = {rules}\n")


async def test_a_rule_for_a_name_leaves_out_the_folders_above_the_project(sandboxed, tmp_path):
    project = repository(tmp_path / "project")
    kept = write(project / "web" / tmp_path.name / "a.py", "kept\n")
    edit_rules(tmp_path, "deny", f"{tmp_path.name}/**")
    agent = await sandboxed()
    await script(agent, f"touch free; echo x > {kept}")
    agent.model.script(call("write", path="also free", content=""), say("Done."))
    await agent.prompt("write it")

    assert (project / "free").exists()
    assert (project / "also free").exists()
    assert kept.read_text() == "kept\n"


@pytest.mark.parametrize(("list_name", "advice"), [("deny", "Do not look for a way around"), ("ask", "which asks")])
async def test_what_an_edit_rule_covers_is_read_only(sandboxed, tmp_path, list_name, advice):
    project = repository(tmp_path / "project")
    files = [write(project / name, "kept\n") for name in ("tests/a.py", "web/yarn.lock", "docs/api.md")]
    edit_rules(tmp_path, list_name, "tests/**", "*.lock", "docs/api.md", "missing/file")
    agent = await sandboxed()
    told = await script(agent, "echo x > tests/a.py; touch tests/b.py docs/new.md; rm -r tests; echo x > docs/api.md")
    told_of_file = await script(agent, "rm web/yarn.lock")

    assert [path.read_text() for path in files] == ["kept\n"] * 3
    assert not (project / "tests/b.py").exists()
    assert (project / "docs/new.md").exists()
    assert "edit(tests/**)" in told
    assert advice in told
    assert "outside_sandbox" not in told
    assert "edit(*.lock)" in told_of_file
    assert "edit(tests/**)" not in told_of_file
    assert (await bash(agent, "cat tests/a.py")).strip() == "kept"


async def test_an_edit_rule_above_the_project_makes_it_read_only(sandboxed, tmp_path):
    edit_rules(tmp_path, "deny", f"{tmp_path}/**")
    agent = await sandboxed()
    told = await script(agent, "touch made; echo temporary > /tmp/t; cat /tmp/t")

    assert not (agent.cwd / "made").exists()
    assert "temporary" in told


async def test_the_user_is_told_if_an_edit_rule_covers_too_many_paths(sandboxed, tmp_path):
    for number in range(120):
        write(tmp_path / f"project/{number}.snap", "")
    write(tmp_path / "project/deep/er/tests/a.py", "kept")
    edit_rules(tmp_path, "deny", "*.snap", "tests")
    agent = await sandboxed()
    await script(agent, "echo x > deep/er/tests/a.py")
    await bash(agent, "true")

    assert (agent.cwd / "deep/er/tests/a.py").read_text() == "kept"
    assert len([notice for notice in agent.notices if "edit(*.snap) covers more than 100" in notice]) == 1


async def test_new_skills_end_the_projects_trust(sandboxed):
    agent = await sandboxed()
    await agent.prompt("/trust")
    await script(agent, "mkdir -p .agents/skills/new")

    assert any(".agents/skills appeared" in notice for notice in agent.notices)


async def test_what_lull_loads_is_read_only_down_to_the_working_folder(sandboxed, tmp_path):
    project = repository(tmp_path / "project")
    names = [".mcp.json", ".agents/skills/a/notes.json", ".lull/mcp.json", "app/.claude/settings.json"]
    files = [write(project / name, "{}") for name in names]
    agent = await sandboxed(cwd=project / "app")
    write(project / "app/job.sh", f"echo changed | tee ../a.txt {' '.join(map(str, files))}")
    await bash(agent, "bash job.sh")

    assert (project / "a.txt").read_text() == "changed\n"
    assert [path for path in files if path.read_text() != "{}"] == []


async def is_released(fifo):
    """Wait until no process holds the pipe open."""
    os.set_blocking(fifo, True)
    return await asyncio.to_thread(os.read, fifo, 100) == b""


@pytest.mark.parametrize("ending", ["timeout", "abort", "new session"])
async def test_no_process_is_left(sandboxed, ending):
    agent = await sandboxed()
    os.mkfifo(agent.cwd / "lifeline")
    lifeline = os.open(agent.cwd / "lifeline", os.O_RDONLY | os.O_NONBLOCK)
    write(agent.cwd / "wait.sh", "exec 3>lifeline; sleep 600 & echo started; sleep 600")
    if ending == "new session":
        await script(agent, "exec 3>lifeline; setsid sleep 600 >/dev/null 2>&1 &")
        with pytest.raises(BlockingIOError):
            os.read(lifeline, 1)
        await agent.prompt("/new")
    elif ending == "timeout":
        assert "timed out" in await bash(agent, "bash wait.sh", timeout=0.5)
    else:
        agent.model.script(call("bash", command="bash wait.sh"))
        await agent.session.submit("go")
        await agent.seen("tool_execution_update")
        agent.session.abort()
        await agent.idle()
    assert await is_released(lifeline)
    os.close(lifeline)


@pytest.mark.process
async def test_no_process_is_left_when_lull_is_killed(sandboxed, tmp_path):
    write(tmp_path / "job.sh", "exec 3>lifeline; setsid sleep 600 & echo >&3; sleep 600")
    os.mkfifo(tmp_path / "lifeline")
    with servers.FakeServer() as server:
        server.script(servers.call("bash", command="bash job.sh"))
        argv = [sys.executable, "-m", "lull", "-p", "go", "--permissions", "auto", *server.flags]
        with subprocess.Popen(argv, cwd=tmp_path, stdin=subprocess.DEVNULL) as lull:
            lifeline = await asyncio.to_thread(os.open, tmp_path / "lifeline", os.O_RDONLY)
            assert os.read(lifeline, 1) == b"\n"
            lull.kill()
    assert await is_released(lifeline)
    os.close(lifeline)


@pytest.mark.parametrize(
    ("bwrap", "cause"),
    [
        ("echo 'bwrap: setting up uid map: Permission denied' >&2; exit 1", "setting up uid map"),
        # It starts the holder, and then confines nothing.
        (
            'case "$*" in *--info-fd*) exec REAL "$@";; esac; while [ "$1" != -- ]; do shift; done; shift; exec "$@"',
            "write",
        ),
    ],
)
async def test_a_sandbox_that_fails_its_probe_is_not_relied_on(sandboxed, tmp_path, monkeypatch, bwrap, cause):
    real = subprocess.check_output(["which", "bwrap"], text=True).strip()
    write(tmp_path / "bin/bwrap", f"#!/bin/sh\n{bwrap.replace('REAL', real)}\n").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    agent = await sandboxed()
    await bash(agent, "touch made")
    await bash(agent, "touch made")

    assert not (agent.cwd / "made").exists()
    (notice,) = [notice for notice in agent.notices if "No sandbox" in notice]
    assert cause in notice


async def test_the_sandbox_works_where_git_is_not_installed(sandboxed, elsewhere, monkeypatch):
    for name in ("bash", "bwrap", "nsenter", "touch"):
        (elsewhere / name).symlink_to(shutil.which(name) or "missing")
    monkeypatch.setenv("PATH", str(elsewhere))
    agent = await sandboxed()

    assert await bash(agent, "touch made && echo $LULL_SANDBOX") == "1"
    assert (agent.cwd / "made").exists()


async def test_commands_start_without_the_working_folder_and_ask_without_the_project(sandboxed, tmp_path):
    root = tmp_path / "moving"
    (root / "sub").mkdir(parents=True)
    subprocess.run(["git", "init", "-q"], cwd=root, check=True)
    agent = await sandboxed(cwd=root / "sub")
    (root / "sub").rmdir()
    assert (await bash(agent, "touch a && echo ran")).startswith("ran\n\n[The working folder")
    root.rename(tmp_path / "moved")
    assert "needs approval" in await bash(agent, "touch a")


async def test_a_data_folder_that_cannot_be_written_means_no_sandbox_and_no_error(sandboxed, tmp_path):
    write(tmp_path / "home/extension-data/sandbox", "a file where the folder should be")
    agent = await sandboxed()

    assert "needs approval" in await bash(agent, "touch a")
    assert "needs approval" in await bash(agent, "touch b")
    assert sum("No sandbox" in notice and "cannot use" in notice for notice in agent.notices) == 1
    assert agent.errors == []
