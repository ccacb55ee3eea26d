"""What the released Lull offered to programs, extensions, scripts and editors is still there."""

import copy
import json
from pathlib import Path

import pytest

from acp import RequestError
from support import surface
from support.editor import open_editor

RELEASED = json.loads(Path(__file__).with_name("surface-v1.json").read_text("utf-8"))

METHOD_NOT_FOUND = -32601
ACP_METHODS = [
    *("initialize", "authenticate", "session/new", "session/load", "session/resume", "session/list"),
    *("session/close", "session/prompt", "session/cancel", "session/set_mode", "session/set_config_option"),
]
COUNT = {"extension": "counter", "namespace": "count"}
MESSAGE = {"text": "hi", "deliverAs": "next_run", "wake": False, "id": "m", "metadata": {}, "placement": "after"}
# Each with every parameter that it took, besides the session's id.
LULL_METHODS = {
    "session/status": {},
    "state/get": COUNT,
    "state/patch": COUNT | {"changes": {"n": 1}},
    "ui/list": {},
    "extensions/list": {},
    "tools/list": {},
    "messages/send": MESSAGE | {"ttl": 60.0, "ifIdle": True, "display": True},
    "messages/cancel": {"id": "m"},
    "context/get": {},
    "events/subscribe": {"events": ["agent_end"]},
}
COUNTER = """
from dataclasses import dataclass

@dataclass
class Count:
    n: int = 0

def setup(pi):
    pi.register_session_state("count", Count)
"""


def test_every_name_and_signature_still_serves_its_callers():
    assert surface.breaks(RELEASED["python"], surface.python_names()) == []


def test_every_event_keeps_its_name_and_its_fields():
    current = surface.events()
    for name, fields in RELEASED["events"].items():
        assert set(fields) <= set(current[name]), name


@pytest.mark.process
@pytest.mark.parametrize("command", RELEASED["flags"])
def test_every_flag_keeps_its_name_and_its_choices(command):
    assert set(RELEASED["flags"][command]) - set(surface.flags(command)) == set()


async def test_every_slash_command_and_tool_keeps_its_name_and_its_arguments():
    assert set(RELEASED["session"]) - set(await surface.commands_and_tools()) == set()


@pytest.mark.process
async def test_every_acp_method_is_served(server, project):
    (project / "counter.py").write_text(COUNTER)
    async with open_editor(project, *server.flags, "-e", "counter.py") as editor:
        session = await editor.new()
        await editor.lull("sessions/list", cwd=str(project), cursor=None)
        for method, params in LULL_METHODS.items():
            await editor.lull(method, session, **params)
        unknown = [method for method in (*ACP_METHODS, "session/unheard_of") if await is_unknown(editor, method)]
    assert unknown == ["session/unheard_of"]


async def is_unknown(editor, method):
    try:
        await editor.agent._conn.send_request(method, {})
    except RequestError as error:
        return error.code == METHOD_NOT_FOUND
    return False


SEND = "lull.ExtensionAPI.send_message"


@pytest.mark.parametrize(
    ("plant", "problem"),
    [
        (lambda names: names.pop("lull.Session.prompt"), "lull.Session.prompt is gone"),
        (lambda names: names[SEND]["parameters"].pop(), "display is gone"),
        (lambda names: names[SEND]["parameters"][2].update(default="'steer'"), "default of deliver_as has changed"),
        (lambda names: names[SEND]["parameters"][1].update(kind="KEYWORD_ONLY"), "text has moved"),
        (lambda names: names[SEND]["parameters"].append({"name": "x", "kind": "KEYWORD_ONLY"}), "x is new"),
        (lambda names: names[SEND].update(kind="a function"), "was async and is a function"),
        (lambda names: names["lull.NotFoundError"]["bases"].remove("LullError"), "has lost LullError"),
    ],
)
def test_the_comparison_notices_a_planted_break(plant, problem):
    changed = copy.deepcopy(RELEASED["python"])
    plant(changed)
    (found,) = surface.breaks(RELEASED["python"], changed)
    assert problem in found
