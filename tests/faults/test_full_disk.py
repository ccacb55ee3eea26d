"""Each kind of file meets a disk that is really full. It takes the right to mount one."""

import os
import shutil
import subprocess
from contextlib import contextmanager, suppress

import pytest

from lull import LullError
from lull.testing import call, say
from lull_runtime.config.credentials import Credentials
from support.agents import write
from support.stage import Stage


@pytest.fixture(scope="module")
def mounted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("disk")
    argv = ["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", folder]
    if os.getuid() or not shutil.which("mount") or subprocess.run(argv, capture_output=True).returncode:
        pytest.skip("cannot mount a tmpfs here")
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


@pytest.fixture
def tmp_path(mounted):
    (folder := mounted / "test").mkdir()
    yield folder
    shutil.rmtree(folder)


def fill(folder):
    with suppress(OSError), open(folder / "filler", "ab", buffering=0) as file:
        while True:
            file.write(bytes(1 << 20))


@contextmanager
def full(folder):
    fill(folder)
    yield
    (folder / "filler").unlink()


async def test_a_result_is_on_disk_each_time_that_the_disk_fills(agent, tmp_path):
    def setup(pi):
        pi.register_tool(lambda: fill(tmp_path) or "x" * 20_000, name="fill")

    for times in 1, 2:
        await agent.reopen(extensions=[setup])
        agent.model.script(call("fill"))

        result = await agent.prompt("go")

        assert "No space left" in result.error
        assert agent.stored().count("x" * 20_000) == times
        (tmp_path / "filler").unlink()


async def test_settings_and_keys_stay_as_they_were(agent, tmp_path):
    settings, keys = write(agent.home / "settings.toml", 'theme = "light"\n'), Credentials(agent.home / "auth.json")
    keys.set("openai", "first")

    with full(tmp_path):
        for save in lambda: agent.session.save_setting(["theme"], "dark"), lambda: keys.set("openai", "second"):
            with pytest.raises(LullError, match="No space left"):
                save()

    assert settings.read_text() == 'theme = "light"\n'
    assert keys.stored() == {"openai": "first"}
    assert not list(agent.home.glob("*.tmp"))


async def test_edits_output_and_checkpoints_fail_aloud_and_leave_files_whole(start, tmp_path):
    agent = await start(discover_extensions=True, persist=False)
    files = [write(agent.cwd / name, "old\n") for name in ("plain.txt", "linked.txt")]
    os.link(files[1], tmp_path / "other-name")
    edits = [call("edit", path=file.name, edits=[{"oldText": "old", "newText": "new" * 9_000}]) for file in files]
    agent.model.script(*edits, call("bash", command="seq 50000"), say("done"), edits[0], say("done"))

    with full(tmp_path):
        await agent.prompt("go")

    assert ["No space left" in text for text in agent.sent()[2::2]] == [True] * 3
    assert "50000" in agent.sent()[-1]
    assert {file.name: file.read_text() for file in agent.cwd.iterdir()} == {file.name: "old\n" for file in files}
    assert any("checkpoint" in notice.lower() for notice in agent.notices)
    await agent.prompt("again")
    await agent.prompt("/undo --yes")
    assert files[0].read_text() == "old\n"
    assert not agent.errors


async def test_an_undo_without_room_leaves_the_file_whole(start, tmp_path):
    (project := tmp_path / "project").mkdir()
    agent = await start(discover_extensions=True, home=os.environ["LULL_HOME"])
    file = write(project / "a.txt", "old\n" * 9_000)
    agent.model.script(call("bash", command="echo new > a.txt"), say("done"))
    await agent.prompt("go")

    with full(tmp_path):
        result = await agent.prompt("/undo --yes")

    assert file.read_text() == "new\n"
    assert "No space left" in f"{result} {agent.notices}"


async def test_a_draft_is_kept_up_to_date_while_it_fits_and_the_user_is_told_when_not(tmp_path, monkeypatch):
    monkeypatch.setenv("LULL_HOME", str(tmp_path))
    async with Stage().open() as stage:
        await stage.type("one")
        await stage.until(lambda: stage.draft == "one")

        with full(tmp_path):
            await stage.type(" two\r")
            await stage.until("the message was not admitted")
            assert stage.typed == stage.draft == "one two"
            await stage.paste("x" * 50_000)
            await stage.until("The draft is not saved")
            assert stage.draft.startswith("one two")
