"""Items: what the reader sees as one thing, such as a prompt, an answer or a notice."""

from collections.abc import Callable, Sequence

from rich.console import RenderableType

from lull_runtime.events import Level
from lull_runtime.messages import AssistantMessage, CustomMessage, Image, SummaryMessage, UserMessage
from lull_runtime.system.safe_text import clean
from lull_tui.transcript.blocks import Block, Header, Hint, Prompt, Rule, plain
from lull_tui.transcript.diffs import diff_blocks
from lull_tui.transcript.foreign import Drawing, Foreign, failure
from lull_tui.transcript.markdown import Document
from lull_tui.transcript.rows import Margin

Renderer = Callable[[str, object], RenderableType | None]

BAR = Margin("  │ ", "  │ ", "border")
CUT_OFF = "The reply reached the model's output limit and was cut off."
_LEVELS = {"info": ("· ", "muted"), "warning": ("! ", "warning"), "error": ("✗ ", "error")}
_PROMPT_LINES = 30


class Item:
    group: str | None = None  # the switch that opens all items of this kind; None if it has nothing to hide
    compact = False  # when closed, it needs no blank row between it and another like it
    drawing: Drawing | None = None

    def __init__(self) -> None:
        self._built: dict[bool, Sequence[Block]] = {}

    def blocks(self, expanded: bool) -> Sequence[Block]:
        if expanded not in self._built:
            self._built[expanded] = self.build(expanded)
        return self._built[expanded]

    def build(self, expanded: bool) -> Sequence[Block]:
        raise NotImplementedError

    def changed(self) -> None:
        self._built.clear()

    def recover(self, block: Block) -> bool:
        """If `block` is a renderable that could not be drawn, go over to the default view."""
        failed = isinstance(block, Foreign) and block.drawing.error is not None
        if failed:
            self.changed()
        return failed

    def custom(self, renderer: Renderer | None, name: str, message: object) -> tuple[list[Block], bool]:
        """The blocks that an extension draws for `message`, and whether they replace the default ones."""
        if self.drawing is None and renderer is not None:
            try:
                renderable = renderer(name, message)
            except (Exception, SystemExit) as error:
                return [failure(error)], False
            self.drawing = None if renderable is None else Drawing(renderable)
        if self.drawing is None:
            return [], False
        if self.drawing.error:
            return [failure(self.drawing.error)], False
        return [Foreign("", drawing=self.drawing)], True


class Fixed(Item):
    def __init__(self, blocks: Sequence[Block]) -> None:
        super().__init__()
        self._blocks = blocks

    def build(self, expanded: bool) -> Sequence[Block]:
        return self._blocks


class Drawn(Item):
    """A renderable of the app's own."""

    def __init__(self, renderable: RenderableType) -> None:
        super().__init__()
        self.drawing = Drawing(renderable)

    def build(self, expanded: bool) -> Sequence[Block]:
        return self.custom(None, "", None)[0]


class Question(Item):
    """The user's prompt. Only a long one, such as a paste, has something to hide."""

    def __init__(self, message: UserMessage) -> None:
        super().__init__()
        self._text, self._images = message.text.strip("\n"), message.images
        self.group = "tools" if self._text.count("\n") > _PROMPT_LINES + 5 else None

    def build(self, expanded: bool) -> Sequence[Block]:
        margin, text = Margin("❯ ", "  ", "accent bold"), self._text
        hidden: list[Block] = []
        if self.group and not expanded:
            *head, rest = text.split("\n", _PROMPT_LINES)
            text, hidden = "\n".join(head), [Hint(more(rest.count("\n") + 1), style="muted")]
        labels = [Prompt(image_label(image), style="muted") for image in self._images]
        return [*plain(Prompt, text, margin), *labels, *hidden]


class Answer(Item):
    def __init__(self, document: Document | None = None) -> None:
        super().__init__()
        self._document = document or Document()
        self._deltas: list[str] = []

    def append(self, delta: str) -> None:
        self._deltas.append(delta)
        self._document.append(delta)
        self.changed()

    def finish(self, text: str) -> bool:
        """End the stream, unless `text` is something else than what was streamed."""
        streamed = "".join(self._deltas)
        if not text.startswith(streamed):
            return False
        self.append(text[len(streamed) :])
        self._deltas = []
        self._document.finish()
        return True

    def build(self, expanded: bool) -> Sequence[Block]:
        return self._document.blocks()


class Thought(Answer):
    group = "thinking"

    def __init__(self, redacted: bool = False) -> None:
        super().__init__(Document("", BAR, "muted italic"))
        self._redacted = redacted
        self._live = True
        self._opening = self._latest = ""

    def append(self, delta: str) -> None:
        super().append(delta)
        if len(self._opening) < 300:
            self._opening = (self._opening + delta[:1000]).lstrip()[:300]
        self._latest = (self._latest + delta)[-1000:]

    def finish(self, text: str) -> bool:
        self._live = False
        return super().finish(text)

    def build(self, expanded: bool) -> Sequence[Block]:
        if self._redacted:
            return [Block("Thinking (hidden by the provider)", Margin("· "), "muted italic")]
        if not self._opening:
            return []
        if expanded:
            return [Header("", Margin("▾ "), "muted italic", label="Thinking"), *self._document.blocks()]
        line = self._latest.rstrip().rpartition("\n")[2] if self._live else self._opening.partition("\n")[0]
        gist = " ".join(clean(line).replace("**", "").split())
        return [Header(f"Thinking{'…' if self._live else ':'} {gist}", Margin("▸ "), "muted italic", max_rows=1)]


class Note(Item):
    """A message from an extension or the host."""

    def __init__(self, message: CustomMessage, renderer: Renderer | None) -> None:
        super().__init__()
        self._message, self._renderer = message, renderer

    def build(self, expanded: bool) -> Sequence[Block]:
        message = self._message
        custom, replaces = self.custom(self._renderer, message.source, message)
        if replaces:
            return custom
        header = Header("", Margin("◆ ", "  ", "accent"), "accent", label=one_line(message.source))
        images = [Block(image_label(image), style="muted") for image in message.images]
        return [header, *Document(message.text).finish().blocks(), *images, *custom]


class Summary(Item):
    group = "tools"

    def __init__(self, message: SummaryMessage) -> None:
        super().__init__()
        self._message = message

    def build(self, expanded: bool) -> Sequence[Block]:
        message = self._message
        label = "Earlier history, summarised" if message.kind == "compaction" else "Summary of the branch left"
        label += f" from {message.tokens_before:,} tokens" if message.tokens_before else ""
        header = Rule(label, Margin("▾ " if expanded else "▸ "), "muted")
        return [header, *(Document(message.content, BAR).finish().blocks() if expanded else ())]


def notice(text: str, level: Level = "info") -> Item:
    mark, style = _LEVELS.get(level, _LEVELS["info"])
    item = Fixed(plain(Block, text.strip("\n"), Margin(mark, "  ", style), style))
    item.compact = "\n" not in text
    return item


def patch(text: str) -> Item:
    """A git diff of one or more files, and any remarks after a blank line."""
    diff, _, remarks = text.partition("\n\n")
    blocks: list[Block] = []
    for file in f"\n{diff}".split("\ndiff --git ")[1:]:
        head, mark, hunks = file.partition("\n@@ ")
        names, *about = head.split("\n")
        name = names[len(names) // 2 + 1 :].replace("b/", "", 1)  # the same name, twice
        notes = (line.split(" mode")[0] for line in about if line.startswith(("new file", "deleted file")))
        status = next(notes, "" if hunks else "binary" if about[-1:] and "Binary" in about[-1] else "mode changed")
        blocks.append(Header(one_line(name), Margin("± ", "  ", "accent"), "bold", status=status))
        blocks += diff_blocks(mark[1:] + hunks) if hunks else []
    return Fixed([*blocks, *(plain(Block, remarks, Margin("  "), "muted") if remarks else ())])


def ending(message: AssistantMessage) -> list[Item]:
    """Says why a reply stopped short."""
    if message.stop_reason == "error":
        return [notice(message.error or "The request failed.", "error")]
    if message.stop_reason == "aborted":
        return [notice(f"Interrupted: {message.error}" if message.error else "Interrupted.", "warning")]
    if message.stop_reason == "length":
        return [notice(CUT_OFF, "warning")]
    return []


def image_label(image: Image) -> str:
    return f"[{one_line(image.mime_type)}, {size(len(image.data) * 3 // 4)}]"


def one_line(text: str) -> str:
    return " ".join(clean(text[:200]).split())


def more(count: int, which: str = "more") -> str:
    return f"… {count:,} {which} line{'s' * (count != 1)}"


def size(count: int) -> str:
    return f"{count} B" if count < 1000 else f"{count / 1000:.0f} kB" if count < 999_500 else f"{count / 1e6:.1f} MB"
