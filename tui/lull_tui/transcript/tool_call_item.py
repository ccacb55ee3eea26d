"""The item for a tool call or a `!command`, from its first argument to its result."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import Literal

from lull_runtime.messages import Json, ShellMessage, Text, ToolResultMessage
from lull_runtime.system.safe_text import reveal
from lull_runtime.system.units import counted, duration, size
from lull_tui.transcript.blocks import (
    MAX_BLOCK_CHARS,
    Block,
    HeaderBlock,
    OutputBlock,
    as_last_drawn,
    hidden_lines_hint,
    text_blocks,
)
from lull_tui.transcript.cut_output import HiddenLines, hidden_lines
from lull_tui.transcript.diffs import diff_blocks
from lull_tui.transcript.item import MAX_LABEL_CHARS, Renderer, TranscriptItem, image_label
from lull_tui.transcript.layout import BAR_MARGIN, BLANK_MARGIN, Margin
from lull_tui.transcript.tool_labels import FindTool, ToolLabel, no_tool
from lull_tui.widgets.rows import excerpt

CallState = Literal["writing", "waiting", "needs approval", "running", "done", "not run", "no result"]

USER_SHELL = "!"
"""The tool name under which the runtime reports a `!command`."""

_SHELLS = ("bash", USER_SHELL)
_HEADER_ONLY_TOOLS = ("read", "grep", "find", "ls")  # closed, they show no output
_STALLED_STATES = ("not run", "no result", "needs approval")

# How much a closed call shows.
_PREVIEW_LINES = 5
_USER_SHELL_PREVIEW_LINES = 15  # the user ran it to see its output; with its header, this fits in 24 rows
_PREVIEW_DIFF_LINES = 19  # counting the diff's three header lines
_PREVIEW_LINE_CHARS = 600

_LIVE_CHARS = 100_000
_GAP = "…\n"
_UNREAD_WAS_DROPPED = "[Earlier output was left out.]"  # of a background command; its shown text lacks this note
_LONGEST_ESCAPE = 40
_UNFINISHED_ESCAPE = re.compile(r"\x1b(\[[0-?]*)?\Z")
_EARLY_ARGUMENT = re.compile(r'"(path|command|pattern)"\s*:\s*"((?:[^"\\]|\\u[0-9a-fA-F]{4}|\\[^u])*)')


class _LiveOutput:
    """The end of what a running call has printed."""

    def __init__(self) -> None:
        self.dropped_lines = 0
        self.has_gaps = False  # a command printed too fast for all of it to be passed on
        self._parts: list[str] = []
        self._size = 0

    def append(self, delta: str) -> None:
        if delta.startswith(_GAP):
            self.has_gaps = True
        self._parts.append(delta)
        self._size += len(delta)
        if self._size <= 2 * _LIVE_CHARS:
            return
        text = "".join(self._parts)
        newline = text.find("\n", -_LIVE_CHARS, -_LIVE_CHARS // 2)
        start = newline + 1 if newline >= 0 else len(text) - _LIVE_CHARS
        self.dropped_lines += text.count("\n", 0, start)
        self._parts = [text[start:]]
        self._size = len(text) - start

    def text(self) -> str:
        """Return the output, less an escape sequence of which only the start has arrived."""
        text = "".join(self._parts)
        self._parts = [text]
        return text[:-_LONGEST_ESCAPE] + _UNFINISHED_ESCAPE.sub("", text[-_LONGEST_ESCAPE:])


class ToolCallItem(TranscriptItem):
    """A header that names the call and says how it went, above its output or its diff."""

    group = "tools"

    def __init__(
        self,
        name: str,
        args: Json,
        state: CallState,
        call_id: str = "",
        renderer: Renderer | None = None,
        find_tool: FindTool = no_tool,
    ) -> None:
        super().__init__()
        self.name = name
        self.args = args
        self.state = state
        self.id = call_id
        self.result: ToolResultMessage | None = None
        self._renderer = renderer
        self._find_tool = find_tool
        self._is_private = False
        self._arguments_opening = ""  # of their JSON, while it streams
        self._arguments_size = 0
        self._live = _LiveOutput()

    @property
    def is_compact(self) -> bool:
        return len(self.blocks(expanded=False)) == 1

    def append(self, delta: str) -> None:
        """Take more of the streamed arguments. Only their opening is kept, so huge ones cost no more per delta."""
        if self._arguments_size < MAX_BLOCK_CHARS:
            self._arguments_opening += delta[:MAX_BLOCK_CHARS]
        self._arguments_size += len(delta)
        self.invalidate()

    def set_state(self, state: CallState) -> None:
        """Change what the header says of a call that has no result."""
        self.state = state
        self.invalidate()

    def add_output(self, delta: str) -> None:
        """Take more of what the running call prints."""
        self._live.append(delta)
        self.invalidate()

    def finish(self, result: ToolResultMessage) -> None:
        """Show the result in place of the live output."""
        self.result = result
        self._drawn.clear()
        self._live = _LiveOutput()
        self.set_state("done")

    def finish_shell(self, message: ShellMessage) -> None:
        """Show the stored outcome of a `!command`."""
        summary = []
        if message.cancelled:
            summary.append("cancelled")
        elif message.exit_code is not None:
            summary.append(f"exit {message.exit_code}")
        if message.private:
            summary.append("kept from the model")

        text = message.content
        if message.full_output_path and str(message.full_output_path) not in text:
            text = f"{text.rstrip()}\n[Full output: {message.full_output_path}]"
        failed = message.cancelled or bool(message.exit_code)
        details = {"summary": " · ".join(summary)}
        seconds = self.result.duration if self.result else None
        self.args = {"command": message.command}
        self._is_private = message.private
        self.finish(ToolResultMessage(self.id, USER_SHELL, (Text(text),), failed, details, seconds))

    def build(self, expanded: bool) -> Sequence[Block]:
        args = self._early_arguments() if self.state == "writing" else self.args
        subject = self._tool.subject(args)
        blocks: list[Block] = [self._header(subject[:MAX_BLOCK_CHARS], expanded)]
        renderer = None if self.state == "writing" else self._renderer
        custom = self._custom_view(renderer, self.name, args, "call", expanded)
        if custom.replaces_default:
            if not self._needs_attention:  # a call renderer is not told how the call went
                blocks.clear()
        elif expanded:
            blocks += self._argument_blocks(subject)
        blocks += custom.blocks
        if self.result is None:
            blocks += self._output_blocks(self._live.text(), expanded, show_end=True)
        else:
            blocks += self._result_blocks(self.result, expanded)
        return blocks

    @property
    def _needs_attention(self) -> bool:
        """Whether the call failed, was not carried out, or waits for approval."""
        if self.result is None:
            return self.state in _STALLED_STATES
        return self.result.is_error

    @cached_property
    def _tool(self) -> ToolLabel:
        return ToolLabel(self.name, self._find_tool)

    @property
    def _details(self) -> Json:
        if self.result and isinstance(self.result.details, dict):
            return self.result.details
        return {}

    def _early_arguments(self) -> Json:
        """Pick the arguments that make a subject out of JSON that is still incomplete."""
        args: Json = {}
        for name, value in _EARLY_ARGUMENT.findall(self._arguments_opening):
            with suppress(ValueError):
                args.setdefault(name, json.loads(f'"{value}"', strict=False))
        return args

    def _header(self, subject: str, expanded: bool) -> HeaderBlock:
        status_style = "muted"
        if self.result is None and self.state in _STALLED_STATES:
            margin = Margin("○ ", "  ", "warning")
        elif self.result is None:
            margin = Margin("● ", "  ", "accent")
        elif self.result.is_error:
            margin = Margin("✗ ", "  ", "error")
            status_style = "error"
        else:
            margin = Margin("✓ ", "  ", "success")

        max_rows = None
        if not expanded:
            max_rows = 3 if self.name in _SHELLS else 2
        return HeaderBlock(
            subject, margin, label=self._label(), status=self._status(), status_style=status_style, max_rows=max_rows
        )

    def _label(self) -> str:
        """Commands get a prompt sign, and other calls their tool's label."""
        if self.name == "bash":
            return "$"
        if self._is_private:
            return "!!"
        return excerpt(str(self._details.get("label") or self._tool.label), MAX_LABEL_CHARS)

    def _status(self) -> str:
        if self.result is not None:
            summary = excerpt(str(self._details.get("summary") or ""), MAX_LABEL_CHARS)
            summary = summary or _default_summary(self.result)
            seconds = self.result.duration
            if seconds is None:
                return summary
            is_plausible = 0 <= seconds < 1e9  # a session file can hold any number
            return f"{summary} · {duration(seconds) if is_plausible else '?'}"
        if self.state == "writing":
            return f"{size(self._arguments_size)}…"
        if self.state == "running":
            return "running…"
        return self.state

    def _argument_blocks(self, subject: str) -> list[Block]:
        """Return the arguments of an open call, unless its header or its diff already shows them."""
        if len(subject) > MAX_BLOCK_CHARS:
            return text_blocks(Block, subject, BLANK_MARGIN)
        if self.name in _SHELLS or self.name in _HEADER_ONLY_TOOLS or "diff" in self._details:
            return []
        if not self.args or list(self.args.values()) == [subject]:
            return []
        lines = []
        for name, value in self.args.items():
            if not isinstance(value, str):
                value = json.dumps(value, ensure_ascii=False, default=str)
            lines.append(f"{name}: {value}")
        return text_blocks(Block, reveal("\n".join(lines)), Margin("    ", "    "), "muted")

    def _result_blocks(self, result: ToolResultMessage, expanded: bool) -> list[Block]:
        custom = self._custom_view(self._renderer, self.name, result, "result", expanded)
        if custom.replaces_default:
            return custom.blocks

        blocks: list[Block] = []
        diff = self._details.get("diff")
        if isinstance(diff, str) and diff:
            blocks = diff_blocks(diff) if expanded else _diff_preview(diff)
        says_enough = bool(blocks) or self.name in _HEADER_ONLY_TOOLS
        if expanded or result.is_error or not says_enough:
            text = result.text
            if not expanded:  # a result may end by telling the model what the header already shows
                text = result.shown_text.removesuffix(f"[{self._details.get('summary')}]")
            was_refused = result.duration is None and "shown" in self._details  # it never started
            is_command_output = self.name in _SHELLS and not was_refused
            show_end = is_command_output or self._details.get("show_end") is True
            blocks += self._output_blocks(text, expanded, show_end=show_end)
        elif "routine" in self._details:  # what follows that part of the text is a warning, such as a syntax error
            warnings = result.text.removeprefix(str(self._details["routine"]))
            blocks += self._output_blocks(warnings, expanded, show_end=False)
        blocks += [Block(image_label(image), BAR_MARGIN, "muted") for image in result.images]
        return blocks + custom.blocks

    def _output_blocks(self, text: str, expanded: bool, *, show_end: bool) -> list[Block]:
        """Return all of the output or, for a closed call, its first lines (with `show_end`, its last)."""
        text = text.rstrip().lstrip("\n")
        if not text:
            return []
        is_error_message = self.result is not None and self.result.is_error and not show_end
        is_prominent = self.name == USER_SHELL or is_error_message or "routine" in self._details
        style = "" if is_prominent else "muted"
        hidden = self._live.dropped_lines

        if expanded:
            blocks = text_blocks(OutputBlock, text, BAR_MARGIN, style)
            if hidden:
                blocks.insert(0, hidden_lines_hint(hidden, "earlier", BAR_MARGIN, is_minimum=self._live.has_gaps))
            return blocks

        total = text.count("\n") + 1
        count = _USER_SHELL_PREVIEW_LINES if self.name == USER_SHELL else _PREVIEW_LINES
        if total <= count + 1:  # a hint would take the row of the one line that it hides
            count = total
        hidden += total - count
        if show_end:
            lines = text.rsplit("\n", count)[-count:]
        else:
            lines = text.split("\n", count)[:count]
        shown = _join_shortened([as_last_drawn(line) for line in lines])
        preview = OutputBlock(shown, BAR_MARGIN, style, clip=not is_prominent)
        if not hidden:
            return [preview]
        number, is_minimum = self._real_count(hidden, text)
        if show_end:
            return [hidden_lines_hint(number, "earlier", BAR_MARGIN, is_minimum=is_minimum), preview]
        return [preview, hidden_lines_hint(number, "more", BAR_MARGIN, is_minimum=is_minimum)]

    def _real_count(self, hidden: int, text: str) -> HiddenLines:
        """Turn the number of hidden lines of `text`, which may have been cut, into that of the whole output."""
        if self.result is None:
            return HiddenLines(hidden, self._live.has_gaps)
        if self.result.text.startswith(_UNREAD_WAS_DROPPED):
            return HiddenLines(hidden, is_minimum=True)
        return hidden_lines(text, hidden)


def _diff_preview(diff: str) -> list[Block]:
    if diff.count("\n") <= _PREVIEW_DIFF_LINES + 2:  # hiding just two lines is not worth a hint
        return diff_blocks(_join_shortened(diff.split("\n")))
    *head, rest = diff.rstrip("\n").split("\n", _PREVIEW_DIFF_LINES)
    return [*diff_blocks(_join_shortened(head)), hidden_lines_hint(rest.count("\n") + 1)]


def _join_shortened(lines: list[str]) -> str:
    shortened = []
    for line in lines:
        if len(line) > _PREVIEW_LINE_CHARS:
            line = f"{line[:_PREVIEW_LINE_CHARS]} …"
        shortened.append(line)
    return "\n".join(shortened)


def _default_summary(result: ToolResultMessage) -> str:
    if result.is_error:
        return "failed"
    lines = result.text.rstrip("\n").count("\n") + 1
    return counted(lines, "line") if lines > 1 else "done"
