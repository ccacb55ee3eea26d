"""The client that the MCP conformance suite runs: a real Lull session, with a scripted model and a scripted user."""

import asyncio
import json
import os
import re
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import httpx

from lull import ExtensionAPI, Notification
from lull.testing import Agent, ScriptedDialogs, call, open_agent, say

MOST_LOGINS = 2
SAMPLE_VALUES = {"number": 2, "integer": 2, "string": "text", "boolean": True}
# The suite's authorization server expects this as the client's id, and never fetches it.
CLIENT_METADATA_URL = "https://conformance-test.local/client-metadata.json"


class AgreeableUser(ScriptedDialogs):
    """Takes the default in every dialog, and leaves a login to the browser."""

    async def select(self, title: str, options: Sequence[str]) -> str:
        """Choose the preselected option."""
        return options[0]

    async def input(self, title: str, placeholder: str) -> str:
        """Press Enter, unless this is the dialog that waits for a login."""
        if title.startswith("Waiting for you to log in"):
            await asyncio.Event().wait()
        return ""


def browser(pi: ExtensionAPI) -> None:
    """Follow each login link, which the suite's authorization server redirects back at once."""

    async def visit(url: str) -> None:
        async with httpx.AsyncClient(follow_redirects=True, trust_env=False) as http:
            await http.get(url)

    def on_notification(event: Notification, ctx: object) -> None:
        link = re.search(r"open this page:\n(http://(localhost|127\.0\.0\.1):\S+)", event.text)
        if link:
            pi.spawn(visit(link[1]))

    pi.on("notification", on_notification)


def server_entry(url: str) -> dict[str, Any]:
    """What a user who was handed the scenario's credentials would write in `mcp.json`."""
    scenario = os.environ["MCP_CONFORMANCE_SCENARIO"]
    given = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))
    oauth = {}
    if "client_secret" in given:
        oauth = {"clientId": given["client_id"], "clientSecret": given["client_secret"]}
    if "client-credentials" in scenario:
        oauth["grant"] = "client_credentials"
    if "cimd" in scenario:
        oauth["clientMetadataUrl"] = CLIENT_METADATA_URL
    return {"url": url, "oauth": oauth}


async def use_every_tool(agent: Agent) -> str:
    """Show the server's state, and call each of its tools. Returns all that Lull said."""
    await agent.prompt("/mcp")
    said = [agent.notices[-1]]
    for tool in agent.pi.tools():
        if tool.name.startswith("mcp__"):
            properties = tool.schema["properties"]
            args = {name: SAMPLE_VALUES[properties[name]["type"]] for name in tool.schema.get("required", [])}
            agent.model.script(call(tool.name, **args), say("Done."))
            await agent.prompt("Use the tool.")
            said.append(agent.sent()[-1])
    return "\n".join(said)


async def main(url: str, folder: Path) -> None:
    """Use the server, and log in when Lull says to."""
    (folder / "home").mkdir()
    (folder / "home" / "mcp.json").write_text(json.dumps({"mcpServers": {"suite": server_entry(url)}}))
    (folder / "home" / "settings.toml").write_text("[extensions.mcp]\nstartup_wait = 25\n")
    async with open_agent(browser, folder=folder, discover_extensions=True, dialogs=AgreeableUser()) as agent:
        said = await use_every_tool(agent)
        for _ in range(MOST_LOGINS):
            if "/mcp login" in said:
                await agent.prompt("/mcp login suite")
                said = await use_every_tool(agent)
        sys.stdout.write("\n".join([*agent.notices, *agent.errors, said, ""]))


if __name__ == "__main__":
    os.environ["BROWSER"] = "true"  # a command that opens nothing
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(main(sys.argv[-1], Path(scratch)))
