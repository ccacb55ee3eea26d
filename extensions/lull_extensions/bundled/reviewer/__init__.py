"""`/review` has a fresh context that can only read review the changes."""

from lull import CommandContext, ExtensionAPI


def setup(pi: ExtensionAPI) -> None:
    """Register the command. Its code is imported on first use."""

    @pi.register_command("review", required_scopes=["write"], argument_hint="[REF]")
    async def review(args: str, ctx: CommandContext) -> str:
        """Have a fresh, read-only context review the changes"""
        from .review import review_changes

        return await ctx.when_idle(lambda idle: review_changes(pi, idle, args))
