"""A footer with the folder, the model and how full the context is."""

from rich.text import Text

from lull import Context, ExtensionAPI


def setup(pi: ExtensionAPI) -> None:
    """Draw it again whenever one of those may have changed."""

    def draw(event: object, ctx: Context) -> None:
        model = ctx.model.id if ctx.model else "no model"
        ctx.ui.set_footer(
            Text.assemble((ctx.cwd.name, "bold"), f" on {model}, {ctx.context_usage().percent:.0f}% full")
        )

    pi.on("session_start", draw)
    pi.on("model_select", draw)
    pi.on("agent_settled", draw)
