"""The items that are not messages: notifications, errors, retries and diffs that a command shows."""

from lull_runtime import events
from lull_runtime.messages import AssistantMessage
from lull_tui.transcript.blocks import Block, HeaderBlock, text_blocks
from lull_tui.transcript.diffs import diff_blocks
from lull_tui.transcript.item import MAX_LABEL_CHARS, StaticItem, TranscriptItem
from lull_tui.transcript.layout import BLANK_MARGIN, Margin
from lull_tui.transcript.markdown import MarkdownDocument
from lull_tui.widgets.rows import excerpt

_MARGINS = {
    "info": Margin("· ", "  ", "muted"),
    "warning": Margin("! ", "  ", "warning"),
    "error": Margin("✗ ", "  ", "error"),
}


def notice(text: str, level: events.Level = "info") -> TranscriptItem:
    """Return plain text with the mark and the colour of its level."""
    margin = _MARGINS.get(level, _MARGINS["info"])
    blocks = text_blocks(Block, text.strip("\n"), margin, margin.style)
    return StaticItem(blocks, compact="\n" not in text)


def notification_item(event: events.Notification) -> TranscriptItem:
    """Return the item for a notification: a diff, Markdown, or a notice that names its extension."""
    if event.kind == "diff":
        return _git_diff_item(event.text)
    if event.kind == "markdown":
        return StaticItem(list(MarkdownDocument(event.text).finish().blocks()))
    if event.extension:
        return notice(f"{event.extension}: {event.text}", event.level)
    return notice(event.text, event.level)


def retry_notice(event: events.Retry) -> TranscriptItem:
    """Return the notice that a failed request will be sent again."""
    error = event.error.rstrip(". ")
    attempt = f"{event.attempt} of {event.max_attempts}"
    return notice(f"{error}. Retrying in {round(event.delay, 1):g} s ({attempt}).", "warning")


def extension_error_notice(event: events.ExtensionError) -> TranscriptItem:
    """Return the notice that an extension failed."""
    when = "to load" if event.during == "load" else f"in {event.during}"
    return notice(f"Extension {event.extension} failed {when}: {event.error}", "error")


def stop_notice(message: AssistantMessage) -> TranscriptItem | None:
    """Return the notice that says why a reply stopped short, if it did."""
    if message.stop_reason == "error":
        return notice(message.error or "The request failed.", "error")
    if message.stop_reason == "aborted":
        text = f"Interrupted: {message.error}" if message.error else "Interrupted."
        return notice(text, "warning")
    if message.stop_reason == "length":
        return notice("The reply reached the model's output limit and was cut off.", "warning")
    return None


def _git_diff_item(text: str) -> TranscriptItem:
    """Show a diff of one or more files in git's format, and any remarks that follow a blank line."""
    diff, _, remarks = text.partition("\n\n")
    before_first_file, *files = f"\n{diff}".split("\ndiff --git ")
    blocks: list[Block] = []
    if before_first_file.strip():  # a plain unified diff has no "diff --git" lines
        blocks += diff_blocks(before_first_file.removeprefix("\n"))
    for file in files:
        blocks += _file_blocks(file)
    if remarks:
        blocks += text_blocks(Block, remarks, BLANK_MARGIN, "muted")
    return StaticItem(blocks)


def _file_blocks(file: str) -> list[Block]:
    """Return a header and the changed lines for one file's part of a git diff, from "a/NAME b/NAME" on."""
    head, _, hunks = file.partition("\n@@ ")
    names, *attributes = head.split("\n")
    second_name = names[len(names) // 2 + 1 :]  # a name may hold spaces, but both are equally long
    renamed_to = _attribute(attributes, "rename to ")
    name = excerpt(renamed_to or second_name.replace("b/", "", 1), MAX_LABEL_CHARS)
    status = _file_status(attributes, has_hunks=bool(hunks))
    header = HeaderBlock(name, Margin("± ", "  ", "accent"), "bold", status=status)
    if not hunks:
        return [header]
    return [header, *diff_blocks(f"@@ {hunks}")]


def _attribute(attributes: list[str], opening: str) -> str:
    """Return the rest of the line that begins with `opening`, or nothing."""
    return next((line.removeprefix(opening) for line in attributes if line.startswith(opening)), "")


def _file_status(attributes: list[str], *, has_hunks: bool) -> str:
    for line in attributes:
        for status in ("new file", "deleted file"):
            if line.startswith(status):
                return status
    changes = []
    old_name = _attribute(attributes, "rename from ")
    if old_name:
        changes.append(f"renamed from {excerpt(old_name, MAX_LABEL_CHARS)}")
    if _attribute(attributes, "old mode "):
        changes.append("mode changed")
    if changes:
        return ", ".join(changes)
    if has_hunks:
        return ""
    if attributes and "Binary" in attributes[-1]:
        return "binary"
    return "mode changed"
