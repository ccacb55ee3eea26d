"""Subagents stored in version 1 still open. The sample was copied while its second child was at work."""

import tarfile
from pathlib import Path

from lull.testing import call, open_agent, say


async def test_one_child_takes_a_follow_up_and_the_other_reports(tmp_path):
    with tarfile.open(Path(__file__).with_name("subagents-v1.tar.gz")) as archive:
        archive.extractall(tmp_path / "home", filter="data")
    (stored,) = tmp_path.glob("home/sessions/*/*.jsonl")

    async with open_agent(folder=tmp_path, session=stored, discover_extensions=True) as agent:
        agent.model.script(call("task", prompt="Sure?", agent="explore-1"), say("Yes."), say("Done."))
        await agent.prompt("go on")

        parent, child, _ = agent.requests
        assert [message.text for message in child.messages] == ["Find the size", "Größe: 3", "Sure?"]
        (report,) = [message.text for message in parent.messages if "Report of subagent task-2" in message.text]
        assert "bash touch began; sleep 60" in report
