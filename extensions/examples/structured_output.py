"""Has the model finish with a checked verdict, which `lull -p` prints as JSON. No request follows it."""

import json
from typing import Literal

from lull import ExtensionAPI, ToolResult


def setup(pi: ExtensionAPI) -> None:
    """Register the tool. Arguments that do not fit its signature go back to the model as an error."""

    @pi.register_tool(read_only=True)
    def give_verdict(verdict: Literal["approve", "reject"], reasons: list[str]) -> ToolResult:
        """Give your final answer."""
        return ToolResult(json.dumps({"verdict": verdict, "reasons": reasons}), terminate=True)
