"""`/review`: the changes are reviewed by a child session, which starts afresh and can only read."""

from lull import CommandContext, CommandResult, ExtensionAPI


def setup(pi: ExtensionAPI) -> None:
    """Register the command. Its code is imported on first use."""

    @pi.register_command("review", required_scopes=["write"], argument_hint="[REF]")
    async def review(args: str, ctx: CommandContext) -> CommandResult:
        """Have a fresh, read-only context review the changes"""
        from .review import review_changes

        report = await ctx.when_idle(lambda idle: review_changes(pi, idle, args))
        return CommandResult(report, kind="markdown")
