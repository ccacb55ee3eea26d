"""Lets the agent ask the user a question, when there is a user to ask."""

from collections.abc import Sequence

from lull import Context, ExtensionAPI, ToolError, ToolResult

OTHER = "Something else…"
SCHEMA = {
    "type": "object",
    "properties": {
        "question": {"type": "string"},
        "options": {"type": "array", "items": {"type": "string"}, "description": "Likely answers, best first"},
    },
    "required": ["question"],
}


async def question(ctx: Context, question: str, options: Sequence[str] = ()) -> ToolResult:
    """Ask the user and wait for the answer. Only for a decision that you cannot make yourself."""
    if not (question := question.strip()):
        raise ToolError("the question is empty")
    choices = [option for option in dict.fromkeys(map(str.strip, options)) if option and option != OTHER]
    while True:
        answer = await ctx.ui.select(question, [*choices, OTHER]) if choices else OTHER
        if answer == OTHER:
            answer = (await ctx.ui.input(question, "Your answer") or "").strip()
            if choices and not answer:
                continue  # back to the list
        if answer:
            return ToolResult(f"The user answered: {answer}", details={"summary": "answered"})
        return ToolResult("The user chose not to answer. Do not ask this again.", details={"summary": "no answer"})


def setup(pi: ExtensionAPI) -> None:
    if pi.context.has_ui:
        pi.register_tool(question, schema=SCHEMA, read_only=True, risk="low", tags=["session"])
