"""A model with 8,192 tokens can do real work. The fake counts a token for every three bytes, which is pessimistic."""

import json
from dataclasses import replace

import pytest

from lull_runtime.agent.model_window import fit_to_window
from lull_runtime.tools.builtin import builtin_tools
from support.agents import write
from support.command import lull
from support.servers import APIS, Turn, call, fail, say

WINDOW = 8_192
SOURCE = "".join(f"value_{number} = compute({number}, factor=2)\n" for number in range(1_300))


def tokens(payload):
    return len(json.dumps(payload)) // 3


@pytest.mark.parametrize("api", APIS)
def test_lulls_own_prompt_and_tools_take_a_thousand_tokens_at_most(api, server, tmp_path):
    server.default = say("ok")
    done = lull(*server.flags, "--api", api, "--context-window", WINDOW, "-p", "hi", cwd=tmp_path)
    assert tokens(server.requests[0].json) <= 1_000
    assert "only these tools are offered: read, write, edit, bash" in done.stderr


def test_with_a_large_window_the_prompt_and_the_default_tools_stay_under_2500_tokens(server, tmp_path):
    server.default = say("ok")
    flags = ["--model", "gpt-5", "--context-window", 200_000, "--permissions", "auto"]  # GPT is offered the most
    lull(*server.flags, *flags, "-p", "hi", cwd=tmp_path)
    request = server.requests[0].json
    assert {"task", "apply_patch"} <= {tool["function"]["name"] for tool in request["tools"]}
    # Four bytes a token, as Lull estimates. The rest is for `question`, which the app adds, and a git status.
    assert len(json.dumps(request, separators=(",", ":"))) // 4 < 2_400


def test_that_holds_however_many_tools_lull_gains_and_however_long_they_are():
    wordy = [replace(tool, description="Does it. " + "And more. " * 100) for tool in builtin_tools()]
    more = [replace(wordy[0], name=f"tool{number}") for number in range(50)]
    offer = fit_to_window(WINDOW, ["role " * 200], [*more, *wordy], tools_are_chosen=False)
    assert tokens([offer.system, [vars(tool) for tool in offer.tools]]) <= 1_000
    assert {"read", "write", "edit", "bash"} <= {tool.name for tool in offer.tools}


async def test_the_users_own_tools_and_choice_are_kept(server, connect):
    def setup(pi):
        pi.register_tool(lambda: "", name="mine")

    server.default = say("ok")
    await (await connect(context_window=WINDOW, extensions=[setup])).prompt("hi")
    await (await connect(context_window=WINDOW, tools=["grep", "find", "ls", "read", "edit", "bash"])).prompt("hi")
    first, second = ([tool["function"]["name"] for tool in request.json["tools"]] for request in server.requests)
    assert "mine" in first
    assert len(second) == 6


async def test_a_long_file_comes_in_parts_and_a_command_keeps_its_end(server, connect, tmp_path):
    write(tmp_path / "work/big.py", SOURCE)
    server.script(call("read", path="big.py"), call("bash", command="cat big.py; exit 3"), say("ok"))
    session = await connect(context_window=WINDOW)
    await session.prompt("go")
    part, output = server.requests[2].results
    last = part.count("value_")
    assert part.endswith(f"Lines 1-{last} of 1,300 lines. Continue with offset={last + 1}.]")
    assert "value_1299" in output
    assert "Full output: " in output
    (warning,) = session.warnings
    assert "To raise the window" in warning


async def test_a_large_window_is_not_blamed_when_many_results_share_a_step(server, connect, tmp_path):
    write(tmp_path / "work/big.py", SOURCE)
    server.script(Turn(calls=[("read", {"path": "big.py"})] * 5), say("ok"))
    session = await connect(context_window=128_000)
    await session.prompt("go")
    assert "Continue with offset" in server.requests[1].results[0]
    assert session.warnings == []


async def test_a_task_of_thirty_steps_gets_through(server, connect, tmp_path):
    write(tmp_path / "work/big.py", SOURCE)
    kinds = [
        lambda step: [("read", {"path": "big.py", "offset": step})],
        lambda step: [("bash", {"command": f"tail -n +{step} big.py"})],
        lambda step: [("read", {"path": "big.py", "offset": step + more}) for more in (0, 100, 200)],
    ]
    steps = [Turn(calls=kinds[step % 3](step + 1)) for step in range(30)] + [say("done")]
    seen = []

    def answer(request):
        size = tokens(request.json)
        if size > WINDOW:
            return fail(400, "too long", type="exceed_context_size_error", n_ctx=WINDOW)
        if "tools" not in request.json:
            return say("notes " * 300)
        seen.append(request.history[-1]["content"])
        return replace(steps.pop(0), usage=(size, 30, 0))

    server.default = answer
    assert (await (await connect(context_window=WINDOW)).prompt("go")).text == "done"
    assert len(seen) == 31
    assert all("value_" in result for result in seen[1:])
