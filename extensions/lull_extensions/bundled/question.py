"""The `question` tool: the agent asks the user something and waits for the answer."""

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
    question = question.strip()
    if not question:
        raise ToolError("the question is empty")
    choices = []
    for option in options:
        choice = option.strip()
        if choice and choice != OTHER and choice not in choices:
            choices.append(choice)

    if choices:
        answer = await _ask_with_choices(ctx, question, choices)
    else:
        answer = await _ask_for_text(ctx, question)
    if not answer:
        details = {"summary": "no answer", "shown": ""}
        return ToolResult("The user chose not to answer. Do not ask this again.", details=details)
    return ToolResult(f"The user answered: {answer}", details={"summary": "answered", "shown": answer})


async def _ask_with_choices(ctx: Context, question: str, choices: list[str]) -> str | None:
    """Let the user pick an answer or type another. Typing nothing leads back to the list."""
    while True:
        picked = await ctx.ui.select(question, [*choices, OTHER])
        if picked != OTHER:
            return picked
        typed = await _ask_for_text(ctx, question)
        if typed:
            return typed


async def _ask_for_text(ctx: Context, question: str) -> str:
    typed = await ctx.ui.input(question, "Your answer")
    return (typed or "").strip()


def setup(pi: ExtensionAPI) -> None:
    """Register the tool, unless there is nobody to answer."""
    if pi.context.has_ui:
        pi.register_tool(
            question,
            schema=SCHEMA,
            read_only=True,
            risk="low",
            tags=["session"],
            label="Question",
            subject=lambda args: args.get("question"),
        )
