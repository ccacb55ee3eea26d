"""A tool with a dialog of its own, and a renderer for its result."""

from rich.text import Text
from textual.app import ComposeResult
from textual.events import Key
from textual.screen import ModalScreen
from textual.widgets import Label

from lull import Context, ExtensionAPI, ToolResult, ToolResultMessage


class Rating(ModalScreen[int | None]):
    """A dialog that returns a number from 1 to 5, or `None` after Esc."""

    DEFAULT_CSS = "Rating { align: center middle; } Rating Label { border: round $accent; padding: 1 2; }"

    def __init__(self, question: str) -> None:
        super().__init__()
        self.question = question

    def compose(self) -> ComposeResult:
        """Show the question."""
        yield Label(f"{self.question}\n\nPress 1 to 5, or Esc.", markup=False)  # the model's text is not markup

    def on_key(self, event: Key) -> None:
        """Close the dialog on a rating or on Esc."""
        if event.key in ("1", "2", "3", "4", "5"):
            event.stop()
            self.dismiss(int(event.key))
        elif event.key == "escape":
            event.stop()
            self.dismiss(None)


def draw(result: ToolResultMessage) -> Text | None:
    """Show the rating as stars. Returning `None` leaves the result to Lull's own renderer."""
    stars = (result.details or {}).get("stars")
    if not stars:
        return None
    return Text("★" * stars + "☆" * (5 - stars), style="yellow")


def setup(pi: ExtensionAPI) -> None:
    """Register the tool and its renderer."""

    @pi.register_tool(read_only=True)
    async def ask_rating(question: str, ctx: Context) -> ToolResult:
        """Ask the user for a rating from 1 to 5."""
        stars = await ctx.ui.custom(Rating(question))
        text = f"{stars} of 5" if stars else "The user gave no rating."
        return ToolResult(text, details={"stars": stars})

    pi.register_renderer("ask_rating", draw)
