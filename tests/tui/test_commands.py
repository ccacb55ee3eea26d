"""The commands that open a picker, and the first run."""

import json
import re
import stat
import tomllib
from pathlib import Path

import pytest

from lull.testing import say
from lull_runtime.models import Model
from lull_tui.keys import GROUPS, Keymap
from lull_tui.launch_options import DEMO
from support import servers
from support.stage import Stage


@pytest.fixture
def stage():
    stage = Stage()
    stage.model.otherwise = say("Done.")
    stage.paths.config.mkdir()
    return stage


def saved(stage):
    return tomllib.loads(stage.paths.settings.read_text())


async def pick(stage, command, title, query="", *keys):
    await stage.type(f"{command}\r")
    await stage.until(title)
    await stage.type(query)
    await stage.press(*keys)


async def test_the_first_run_stores_a_key_privately_and_sends_the_waiting_prompt(stage):
    with servers.FakeServer("anthropic") as server:
        server.script(servers.say("Hello there."))
        stage.paths.settings.write_text(f'[providers.anthropic]\nbase_url = "{server.url}"\n')
        async with stage.open(model=None, ready=False):
            await stage.type("hi\r")
            await stage.until("Welcome")
            await stage.answer("enter", "enter")
            await stage.until("API key for Anthropic")
            await stage.paste("sk-test-123456789\n")
            await stage.until("•••")
            assert "sk-test" not in stage.screen
            await stage.press("enter")
            await stage.until("Hello there.")
            assert server.requests[-1].headers["x-api-key"] == "sk-test-123456789"
            assert stat.S_IMODE(stage.paths.auth.stat().st_mode) == 0o600
            holders = [
                path for path in stage.paths.data.rglob("*") if path.is_file() and b"sk-test" in path.read_bytes()
            ]
            assert holders == [stage.paths.auth]
            await pick(stage, "/logout", "Remove a stored key", "", "enter")
            await stage.until("is removed")
            assert json.loads(stage.paths.auth.read_text())["providers"] == {}


async def test_the_first_run_reads_a_local_servers_models_and_remembers_it(stage):
    with servers.FakeServer("openai-chat") as server:
        server.script(servers.say("Hello there."))
        async with stage.open(model=None, ready=False):
            await stage.answer("down", "enter", "up", "enter")
            await stage.until("Address of the server")
            await stage.type("ftp://x\r")
            await stage.until("the server's address")
            await stage.press("ctrl+u")
            await stage.type(f"{server.url}\r")
            await stage.until("context")
            await stage.press("enter")
            await stage.ready()
        async with stage.open(model=None):
            await stage.say("hi")
            await stage.until("Hello there.")


async def test_a_command_does_not_wait_for_the_first_run(stage):
    async with stage.open(ready=False, model=None, providers={}):
        await stage.until("Welcome")
        await stage.type("/quit\r")
        await stage.until(lambda: stage.view.is_closing)


async def test_the_first_run_can_ask_for_the_demo_or_be_put_off(stage):
    async with stage.open(model=None, ready=False):
        await stage.type("hi\r")
        await stage.answer("escape")
        await stage.until("❯ hi\n─")
        await stage.press("ctrl+u")
    async with stage.open(model=None, ready=False):
        await stage.answer("up", "enter")
        await stage.until(lambda: stage.app.return_value == DEMO)


async def test_model_and_thinking_are_chosen_cycled_and_saved(stage):
    async with stage.open():
        stage.session.catalog.register("acme", stage.model, [Model("", "large", thinking=True), Model("", "small")])
        await stage.say("/model\rlarg")  # typed ahead of the picker
        await stage.press("shift+tab")
        await stage.say("hi")
        assert (stage.model.requests[-1].model.name, stage.model.requests[-1].thinking) == ("acme/large", "high")
        assert not stage.paths.settings.exists()
        await pick(stage, "/thinking", "Thinking", "low", "ctrl+s")
        await pick(stage, "/model", "acme/small", "", "ctrl+s")
        await stage.idle()
        assert saved(stage) == {"thinking": "low", "model": "acme/large"}
        await stage.press("ctrl+p")
        await stage.until("small ·")


async def test_a_theme_is_previewed_put_back_on_escape_and_saved_on_enter(stage):
    stage.paths.themes.mkdir()
    (stage.paths.themes / "mine.toml").write_text('[colors]\nacent = "red"\n')
    async with stage.open():
        await pick(stage, "/theme", "high-contrast", "", "down")
        assert stage.app.theme == "lull-light"
        await stage.press("escape")
        await stage.until(lambda: stage.app.theme == "lull-dark")
        await pick(stage, "/theme", "high-contrast", "mine", "enter")
        await stage.until("colors.acent;")
        await stage.say("/theme light")
        assert saved(stage) == {"theme": "light"}
    assert stage.build().theme == "lull-light"


async def test_settings_are_changed_and_a_wrong_value_is_refused(stage):
    async with stage.open(size=(100, 40)):
        await pick(stage, "/settings", "Settings", "compaction.enabled", "enter")
        await stage.until("off")
        await stage.type("retry.attempts\r")
        await stage.until("now 5")
        await stage.type("many\r")
        await stage.until('retry.attempts must be a number, such as 5, not "many"')
        await stage.type("\r2\r")
        await stage.until(lambda: saved(stage) == {"compaction": {"enabled": False}, "retry": {"attempts": 2}})


async def test_reload_takes_up_changed_keys_and_theme(stage):
    async with stage.open():
        stage.paths.settings.write_text('theme = "light"\n[keys]\nmodel = "f4"\n')
        await stage.say("/reload")
        await stage.press("f4")
        await stage.until("─ Model")
        assert stage.app.theme == "lull-light"


async def test_resume_finds_text_and_deletes_only_after_confirming(stage):
    async with stage.open():
        stage.model.script(say("The walrus operator."), say("Nothing much."))
        paths = []
        for prompt in "first", "second":
            await stage.say(prompt)
            paths.append(stage.session.path)
            await stage.say("/new")
        await pick(stage, "/resume", "Resume a session", "second", "ctrl+d")
        await stage.until("Delete this session?")
        await stage.press("enter")
        await stage.until("Resume a session")
        assert paths[1].exists()
        await stage.press("ctrl+d", "down", "enter")
        await stage.until(lambda: not paths[1].exists() and "Resume a session" in stage.screen)
        await stage.press("ctrl+u")
        await stage.type("WALRUS")
        await stage.until("→ first")
        await stage.until(lambda: not stage.view.input_area.panel.searching)
        await stage.press("enter")
        await stage.until("The walrus operator.")
        assert stage.session.path == paths[0]


async def test_the_tree_labels_an_entry_and_goes_back_to_a_prompt(stage):
    async with stage.open():
        await stage.say("first")
        await stage.say("second")
        await stage.press("escape", "escape")
        await stage.until("Session tree")
        await stage.type("L")
        await stage.until("─ Label")
        await stage.type("end\r")
        await stage.until("[end] lull Done.")
        await stage.type("second\r")
        await stage.until("Go to this point?")
        assert "Rewind" not in stage.screen
        await stage.press("enter")
        await stage.until(lambda: stage.typed == "second")
        await stage.say(" try")
        assert stage.sent() == ["first", "Done.", "second try"]


async def test_the_tree_hands_a_rewind_to_undo(stage):
    async with stage.open():
        stage.pi.register_command("undo", lambda args, ctx: f"undoing {args}")
        await stage.say("first")
        prompt = next(entry for entry in stage.session.branch() if entry.message)
        await pick(stage, "/tree", "Session tree", "first", "enter")
        await stage.until("Rewind files too")
        await stage.press("up", "enter")
        await stage.until(f"undoing {prompt.id}")


async def test_a_fork_starts_before_the_chosen_prompt_with_it_in_the_editor(stage):
    async with stage.open():
        await stage.say("first")
        await stage.say("second")
        original = stage.session.id
        await pick(stage, "/fork", "Fork before", "", "enter")
        await stage.until(lambda: stage.typed == "second")
        await stage.say("!")
        assert stage.session.id != original
        assert stage.sent() == ["first", "Done.", "second!"]


async def test_a_fork_at_a_prompts_id_is_the_same_as_picking_that_prompt(stage):
    async with stage.open():
        await stage.say("first")
        await stage.say("second")
        (second,) = [entry for entry in stage.session.branch() if entry.message and entry.message.text == "second"]
        await stage.say(f"/fork {second.id}")
        await stage.until(lambda: stage.typed == "second")
        await stage.say("!")
        assert stage.sent() == ["first", "Done.", "second!"]


async def test_context_shows_what_was_sent_with_what_handlers_added(stage):
    async with stage.open():
        stage.pi.on("context", lambda event, ctx: event.system.insert(0, "Added [/on] the way"))
        await stage.say("hello")
        await pick(stage, "/context", "Tool definitions", "", "enter")
        await stage.until("Added [/on] the way")
        await stage.press("end")
        await stage.until("  user\n  hello")


async def test_an_extension_is_disabled_from_its_list(stage):
    stage.paths.extensions.mkdir()
    (stage.paths.extensions / "zebra.py").write_text("def setup(pi):\n    pass\n")
    async with stage.open(discover_extensions=True):
        await pick(stage, "/extensions", "─ Extensions", "zebra", "enter", "down", "enter")
        await stage.until("zebra is disabled.")
        assert saved(stage) == {"disabled_extensions": ["zebra"]}


def test_the_manual_lists_every_action_with_its_default_keys():
    manual = (Path(__file__).parents[2] / "docs" / "keys.md").read_text()
    listed = {name: re.findall("`(.+?)`", keys) for name, keys in re.findall(r"^\| `(\w+)` \|(.*?)\|", manual, re.M)}
    assert listed == {name: action.keys.split() for group in GROUPS.values() for name, action in group.items()}
    assert Keymap(tomllib.loads(re.findall("```toml(.*?)```", manual, re.S)[0])["keys"]).errors == []
