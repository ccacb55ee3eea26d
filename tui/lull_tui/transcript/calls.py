"""The item for a tool call or a `!command`, from its first argument to its result."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Literal

from lull_runtime.messages import Json, ShellMessage, ToolResultMessage
from lull_runtime.messages import Text as TextBlock
from lull_runtime.system.safe_text import reveal
from lull_tui.transcript.blocks import PIECE, Block, Header, Hint, Output, plain
from lull_tui.transcript.diffs import diff_blocks
from lull_tui.transcript.items import BAR, Item, Renderer, image_label, more, one_line, size
from lull_tui.transcript.rows import Margin

State = Literal["writing", "waiting", "needs approval", "running", "done", "not run", "no result"]

_SHELLS = ("bash", "!")
_LOOKS = ("read", "grep", "find", "ls")  # their header says enough
_PREVIEW_LINES = 5
_PREVIEW_DIFF_LINES = 16
_PREVIEW_CHARS = 600  # of one line
_LIVE_CHARS = 100_000
_EARLY_ARGUMENT = re.compile(r'"(path|command|pattern)"\s*:\s*"((?:[^"\\]|\\u[0-9a-fA-F]{4}|\\[^u])*)')


class Call(Item):
    group = "tools"

    def __init__(self, name: str, args: Json, state: State, renderer: Renderer | None, call_id: str = "") -> None:
        super().__init__()
        self.name, self.args, self.state, self.id = name, args, state, call_id
        self.result: ToolResultMessage | None = None
        self._renderer = renderer
        self._label = one_line(name)
        self._opening = ""  # of the arguments, while they stream
        self._received = 0
        self._live: list[str] = []
        self._live_size = self._dropped_lines = 0

    @property
    def compact(self) -> bool:  # type: ignore[override]
        return len(self.blocks(False)) == 1

    def append(self, delta: str) -> None:
        """More of the arguments arrived. Only their opening is read, so a huge one costs no more per delta."""
        if self._received < PIECE:
            self._opening += delta[:PIECE]
        self._received += len(delta)
        self.changed()

    def advance(self, state: State) -> None:
        self.state = state
        self.changed()

    def output(self, delta: str) -> None:
        self._live.append(delta)
        self._live_size += len(delta)
        if self._live_size > 2 * _LIVE_CHARS:
            text = "".join(self._live)
            start = text.find("\n", -_LIVE_CHARS, -_LIVE_CHARS // 2) + 1 or len(text) - _LIVE_CHARS
            self._dropped_lines += text.count("\n", 0, start)
            self._live, self._live_size = [text[start:]], len(text) - start
        self.changed()

    def end(self, result: ToolResultMessage) -> None:
        self.result, self.drawing, self._live, self._dropped_lines = result, None, [], 0
        self.advance("done")

    def end_shell(self, message: ShellMessage) -> None:
        status = "cancelled" if message.cancelled else "" if message.exit_code is None else f"exit {message.exit_code}"
        text = message.content
        if message.full_output_path and str(message.full_output_path) not in text:
            text = f"{text.rstrip()}\n[Full output: {message.full_output_path}]"
        details = {"summary": " · ".join(filter(None, [status, "kept from the model" * message.private]))}
        failed, duration = message.cancelled or bool(message.exit_code), self.result.duration if self.result else None
        self._label = "!!" if message.private else "!"
        self.end(ToolResultMessage(self.id, "!", (TextBlock(text),), failed, details, duration))

    def build(self, expanded: bool) -> Sequence[Block]:
        result, subject = self.result, self._subject()
        details = result.details if result and isinstance(result.details, dict) else {}
        head: list[Block] = [self._header(subject[:PIECE], details, expanded)]
        if expanded and len(subject) > PIECE:
            head += plain(Block, subject, Margin())
        elif expanded and self.name not in (*_SHELLS, *_LOOKS) and "diff" not in details and self.args:
            head += self._arguments(subject)
        if result is None:
            self._live = ["".join(self._live)]
            return head + self._body(_without_half_escape(self._live[0]), expanded, tail=True)
        custom, replaces = self.custom(self._renderer, self.name, result)
        if replaces:
            return head + custom
        diff, body = details.get("diff"), []
        if isinstance(diff, str) and diff:
            body = self._diff(diff, expanded)
        if expanded or result.is_error or not (body or self.name in _LOOKS):
            # A result may end by telling the model what the header already shows.
            text = result.text if expanded else result.text.removesuffix(f"[{details.get('summary')}]")
            body += self._body(text, expanded, tail=self.name in _SHELLS)
        return head + body + [Block(image_label(image), BAR, "muted") for image in result.images] + custom

    def _header(self, subject: str, details: Json, expanded: bool) -> Header:
        result = self.result
        if result is None:
            mark, ink = (
                ("○ ", "warning") if self.state in ("not run", "no result", "needs approval") else ("● ", "accent")
            )
            status = f"{size(self._received)}…" if self.state == "writing" else self.state
            status += "…" if self.state == "running" else ""
        else:
            mark, ink = ("✗ ", "error") if result.is_error else ("✓ ", "success")
            summary = one_line(str(details.get("summary") or "")) or _default_summary(result)
            status = summary if result.duration is None else f"{summary} · {_duration(result.duration)}"
        return Header(
            subject,
            Margin(mark, "  ", ink),
            label="$" if self.name == "bash" else self._label,
            status=status,
            status_style="error" if ink == "error" else "muted",
            max_rows=None if expanded else 3 if self.name in _SHELLS else 2,
        )

    def _subject(self) -> str:
        args = self.args
        if self.state == "writing":
            args = {}
            for name, value in _EARLY_ARGUMENT.findall(self._opening):
                with suppress(ValueError):
                    args.setdefault(name, json.loads(f'"{value}"', strict=False))
        if self.name in _SHELLS:
            return reveal(str(args.get("command", "")).strip())
        if self.name in ("grep", "find") and "pattern" in args:
            text = f"{args['pattern']}" + (f" in {args['path']}" if args.get("path") else "")
            return reveal(text + (f" ({args['glob']})" if args.get("glob") else ""))
        if self.name in ("read", "write", "edit", "ls") and (self.name == "ls" or "path" in args):
            first, count = args.get("offset") or 1, args.get("limit")
            lines = ""
            if self.name == "read" and isinstance(first, int):
                lines = f":{first}-{first + count - 1}" if isinstance(count, int) else f":{first}" * (first > 1)
            return reveal(f"{args.get('path') or '.'}{lines}")
        # Lists are only counted here; expanding the call shows them.
        counts = [f"({name}: {len(value)})" for name, value in args.items() if isinstance(value, list)]
        rest = {name: value for name, value in args.items() if not isinstance(value, list)}
        if len(rest) == 1 and isinstance(only := next(iter(rest.values())), str):
            first, *more_lines = only[:300].strip().split("\n")
            parts = [first + " …" * bool(more_lines)]
        else:
            parts = [f"{name}={_short(value)}" for name, value in rest.items()]
        return " ".join(reveal(" ".join(parts + counts)[:300]).split())

    def _arguments(self, subject: str) -> list[Block]:
        if list(self.args.values()) == [subject]:
            return []
        lines = (f"{name}: {value if isinstance(value, str) else _json(value)}" for name, value in self.args.items())
        return plain(Block, reveal("\n".join(lines)), Margin("    ", "    "), "muted")

    def _diff(self, diff: str, expanded: bool) -> list[Block]:
        if expanded:
            return diff_blocks(diff)
        if diff.count("\n") <= _PREVIEW_DIFF_LINES + 5:
            return diff_blocks(_clipped(diff.split("\n")))
        *head, rest = diff.rstrip("\n").split("\n", _PREVIEW_DIFF_LINES + 3)
        return [*diff_blocks(_clipped(head)), Hint(more(rest.count("\n") + 1), style="muted")]

    def _body(self, text: str, expanded: bool, *, tail: bool) -> list[Block]:
        text = text.rstrip().lstrip("\n")
        if not text:
            return []
        failed = self.result is not None and self.result.is_error
        style = "" if self.name == "!" or (failed and not tail) else "muted"
        if expanded:
            dropped = [Hint(more(self._dropped_lines, "earlier"), BAR, "muted")] if self._dropped_lines else []
            return [*dropped, *plain(Output, text, BAR, style)]
        # The user ran a `!command` to see its output.
        count = 20 if self.name == "!" else _PREVIEW_LINES
        hidden = text.count("\n") + 1 - count
        count, hidden = (count, hidden) if hidden > 1 else (count + 1, 0)
        lines = text.rsplit("\n", count)[-count:] if tail else text.split("\n", count)[:count]
        shown = _clipped([line.rstrip("\r").rpartition("\r")[2] for line in lines])
        preview = Output(shown, BAR, style, clip=self.name != "!" and (tail or not failed))
        hidden += self._dropped_lines
        hint = [Hint(more(hidden, "earlier" if tail else "more"), BAR, "muted")] if hidden else []
        return [*hint, preview] if tail else [preview, *hint]


def _without_half_escape(text: str) -> str:
    return text[:-40] + re.sub(r"\x1b(\[[0-?]*)?\Z", "", text[-40:])


def _clipped(lines: list[str]) -> str:
    return "\n".join(line if len(line) <= _PREVIEW_CHARS else f"{line[:_PREVIEW_CHARS]} …" for line in lines)


def _default_summary(result: ToolResultMessage) -> str:
    if result.is_error:
        return "failed"
    lines = result.text.rstrip("\n").count("\n") + 1
    return f"{lines:,} lines" if lines > 1 else "done"


def _duration(seconds: float) -> str:
    if not 0 <= seconds < 1e9:
        return "?"
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f} ms"
    return f"{seconds:.1f} s" if seconds < 60 else f"{int(seconds // 60)} min {int(seconds % 60)} s"


def _short(value: object) -> str:
    text = _json(value[:100] if isinstance(value, str) else value)
    return text if len(text) <= 60 else f"{text[:59]}…"


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)
