"""Has the model finish with a checked verdict, which is saved as verdict.json. No request follows it."""

import json
from typing import Literal

from lull import Context, ExtensionAPI, ToolResult, save_file


def setup(pi: ExtensionAPI) -> None:
    """Register the tool. Arguments that do not fit its signature go back to the model as an error."""

    @pi.register_tool(risk="low", writes=lambda args: ["verdict.json"])
    def give_verdict(verdict: Literal["approve", "reject"], reasons: list[str], ctx: Context) -> ToolResult:
        """Give your final answer."""
        text = json.dumps({"verdict": verdict, "reasons": reasons})
        save_file(ctx.cwd / "verdict.json", text.encode())
        return ToolResult(text, terminate=True)
