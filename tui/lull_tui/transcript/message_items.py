"""The items that show messages: prompts, answers, thinking, extensions' messages and summaries."""

import re
from collections.abc import Sequence

from lull_runtime.messages import CustomMessage, SummaryMessage, UserMessage
from lull_tui.transcript.blocks import (
    Block,
    HeaderBlock,
    OutputBlock,
    PromptBlock,
    RuleBlock,
    hidden_lines_hint,
    text_blocks,
)
from lull_tui.transcript.item import MAX_LABEL_CHARS, Renderer, TranscriptItem, image_label
from lull_tui.transcript.layout import BAR_MARGIN, BLANK_MARGIN, Margin
from lull_tui.transcript.markdown import MarkdownDocument
from lull_tui.widgets.rows import excerpt

_CLOSED_PROMPT_LINES = 30
_CLOSED_PROMPT_END_LINES = 10  # of those; what was typed after a paste stands there
_CLOSED_MESSAGE_LINES = 12
_CLOSED_OUTPUT_LINES = 5
_CLOSED_OUTPUT_LINE_CHARS = 600
_FEWEST_HIDDEN_LINES = 6  # hiding just a few lines is not worth a hint
_THINKING_STYLE = "muted italic"
_THINKING_OPENING_CHARS = 300
_THINKING_LATEST_CHARS = 1000
# A sentence, then a code block without a language, and at most a line after it.
_REPORT_OF_OUTPUT = re.compile(r"(?P<opening>.+)\n\n(?P<fence>`{3,})\n(?P<output>(?s:.*))\n(?P=fence)(?P<remark>\n.*)?")


def _is_long(text: str, lines: int) -> bool:
    return text.count("\n") >= lines + _FEWEST_HIDDEN_LINES


def _closed(text: str, lines: int) -> tuple[str, list[Block]]:
    """Return the first lines of a long text and the hint that it goes on, or else all of it and no hint."""
    if not _is_long(text, lines):
        return text, []
    *head, rest = text.split("\n", lines)
    return "\n".join(head), [hidden_lines_hint(rest.count("\n") + 1)]


def _closed_message(text: str) -> list[Block]:
    """Return the start of a message or, if it reports a command's output, the end of that, where the verdict is."""
    report = _REPORT_OF_OUTPUT.fullmatch(text)
    if report is None or not _is_long(report["output"], _CLOSED_OUTPUT_LINES):
        start, hints = _closed(text, _CLOSED_MESSAGE_LINES)
        return [*MarkdownDocument(start).finish().blocks(), *hints]
    earlier, *last_lines = report["output"].rsplit("\n", _CLOSED_OUTPUT_LINES)
    end = "\n".join(line[:_CLOSED_OUTPUT_LINE_CHARS] for line in last_lines)
    was_cut = "This is the end of the output." in (report["remark"] or "")
    return [
        *MarkdownDocument(report["opening"]).finish().blocks(),
        hidden_lines_hint(earlier.count("\n") + 1, "earlier", BAR_MARGIN, is_minimum=was_cut),
        OutputBlock(end, BAR_MARGIN, "muted", clip=True),
    ]


class PromptItem(TranscriptItem):
    """The user's prompt. Only a long one, such as a paste, can be closed."""

    def __init__(self, message: UserMessage) -> None:
        super().__init__()
        self._text = message.text.strip("\n")
        self._images = message.images
        if _is_long(self._text, _CLOSED_PROMPT_LINES):
            self.group = "tools"

    def build(self, expanded: bool) -> Sequence[Block]:
        mark = Margin("❯ ", "  ", "accent bold")
        images = [PromptBlock(image_label(image), style="muted") for image in self._images]
        if expanded or not _is_long(self._text, _CLOSED_PROMPT_LINES):
            return [*text_blocks(PromptBlock, self._text, mark), *images]
        earlier, *last_lines = self._text.rsplit("\n", _CLOSED_PROMPT_END_LINES)
        *first_lines, hidden = earlier.split("\n", _CLOSED_PROMPT_LINES - _CLOSED_PROMPT_END_LINES)
        return [
            *text_blocks(PromptBlock, "\n".join(first_lines), mark),
            hidden_lines_hint(hidden.count("\n") + 1),
            *text_blocks(PromptBlock, "\n".join(last_lines), BLANK_MARGIN),
            *images,
        ]


class AnswerItem(TranscriptItem):
    """The text of a reply, as Markdown. It grows while the reply streams."""

    def __init__(self, document: MarkdownDocument | None = None) -> None:
        super().__init__()
        self._document = document or MarkdownDocument()
        self._deltas: list[str] = []

    def append(self, delta: str) -> None:
        """Add streamed text."""
        self._deltas.append(delta)
        self._document.append(delta)
        self.invalidate()

    def finish(self, text: str) -> bool:
        """End the stream with the whole text. Returns False, and adds nothing, if it differs from what streamed."""
        streamed = "".join(self._deltas)
        if not text.startswith(streamed):
            return False
        self.append(text[len(streamed) :])
        self._deltas = []
        self._document.finish()
        return True

    def build(self, expanded: bool) -> Sequence[Block]:
        return self._document.blocks()


class ThinkingItem(AnswerItem):
    """The model's reasoning. Closed, it shows its latest line while it streams and its first line afterwards."""

    group = "thinking"
    renderer: Renderer | None = None

    def __init__(self, redacted: bool = False) -> None:
        super().__init__(MarkdownDocument("", BAR_MARGIN, _THINKING_STYLE))
        self._redacted = redacted
        self._streaming = True
        self._opening = ""
        self._latest = ""

    def append(self, delta: str) -> None:
        super().append(delta)
        self._drawn.clear()
        if len(self._opening) < _THINKING_OPENING_CHARS:
            opening = self._opening + delta[:_THINKING_LATEST_CHARS]
            self._opening = opening.lstrip()[:_THINKING_OPENING_CHARS]
        self._latest = (self._latest + delta)[-_THINKING_LATEST_CHARS:]

    def finish(self, text: str) -> bool:
        self._streaming = False
        self._drawn.clear()
        return super().finish(text)

    def build(self, expanded: bool) -> Sequence[Block]:
        if self._redacted:
            return [Block("Thinking (hidden by the provider)", Margin("· "), _THINKING_STYLE)]
        if not self._opening:
            return []
        if self._streaming:
            label = "Thinking…"
            _, _, line = self._latest.rstrip().rpartition("\n")
        else:
            label = "Thinking:"
            line, _, _ = self._opening.partition("\n")
        gist = excerpt(line.replace("**", ""), _THINKING_LATEST_CHARS)
        custom = self._custom_view(self.renderer, "thinking", gist, "thinking", expanded)
        if custom.replaces_default:
            return custom.blocks
        if expanded:
            header = HeaderBlock("", Margin("▾ "), _THINKING_STYLE, label="Thinking")
            return [header, *self._document.blocks(), *custom.blocks]
        return [HeaderBlock(f"{label} {gist}", Margin("▸ "), _THINKING_STYLE, max_rows=1), *custom.blocks]


class CustomMessageItem(TranscriptItem):
    """A message from an extension or from Lull itself. Closed, a long one shows only a part."""

    group = "tools"

    def __init__(self, message: CustomMessage, renderer: Renderer | None) -> None:
        super().__init__()
        self._message = message
        self._renderer = renderer

    def build(self, expanded: bool) -> Sequence[Block]:
        message = self._message
        custom = self._custom_view(self._renderer, message.source, message, "message", expanded)
        if custom.replaces_default:
            return custom.blocks
        label = excerpt(message.source, MAX_LABEL_CHARS)
        header = HeaderBlock("", Margin("◆ ", "  ", "accent"), "accent", label=label)
        body = MarkdownDocument(message.text).finish().blocks() if expanded else _closed_message(message.text)
        images = [Block(image_label(image), style="muted") for image in message.images]
        return [header, *body, *images, *custom.blocks]


class SummaryItem(TranscriptItem):
    """The summary that a compaction wrote, or that of a branch which was left."""

    group = "tools"

    def __init__(self, message: SummaryMessage) -> None:
        super().__init__()
        self._message = message

    def build(self, expanded: bool) -> Sequence[Block]:
        message = self._message
        if message.kind == "compaction":
            label = "Earlier history, summarised"
        else:
            label = "Summary of the branch left"
        if message.tokens_before:
            label += f" from {message.tokens_before:,} tokens"
        if not expanded:
            return [RuleBlock(label, Margin("▸ "), "muted")]
        body = MarkdownDocument(message.content, BAR_MARGIN).finish().blocks()
        return [RuleBlock(label, Margin("▾ "), "muted"), *body]
