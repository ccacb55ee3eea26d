"""The base of the transcript's items. An item is what the reader sees as one thing: a prompt, an answer, a call."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple

from rich.console import RenderableType

from lull_runtime.messages import Image
from lull_runtime.system.units import size
from lull_tui.transcript.blocks import Block
from lull_tui.transcript.renderables import GuardedRenderable, RenderableBlock, failure_block
from lull_tui.widgets.rows import excerpt

if TYPE_CHECKING:
    from lull_extensions.extension import Drawn

Renderer = Callable[[str, object, "Drawn", bool], RenderableType | None]
"""Given a name, an item, its kind and whether it is expanded, returns what an extension draws for it, if any does."""

Group = Literal["tools", "thinking"]
"""A set of items that one key opens and closes together."""

MAX_LABEL_CHARS = 200


class CustomView(NamedTuple):
    """What an extension's renderer adds to an item: its drawing, a warning that it failed, or nothing."""

    blocks: list[Block]
    replaces_default: bool = False


class TranscriptItem:
    """Builds its blocks when they are first needed, and keeps them until it changes."""

    group: Group | None = None  # None if the item has nothing to hide

    def __init__(self) -> None:
        self._built: dict[bool, Sequence[Block]] = {}
        self._drawn: dict[tuple[Drawn, bool], GuardedRenderable] = {}  # by kind, and whether expanded

    @property
    def is_compact(self) -> bool:
        """Whether the closed item needs no blank row between it and another compact one."""
        return False

    def blocks(self, expanded: bool) -> Sequence[Block]:
        """Return the blocks of the open or the closed item."""
        if expanded not in self._built:
            self._built[expanded] = self.build(expanded)
        return self._built[expanded]

    def build(self, expanded: bool) -> Sequence[Block]:
        """Make the blocks. Each kind of item implements this."""
        raise NotImplementedError

    def invalidate(self) -> None:
        """Forget the blocks, so that they are built again."""
        self._built.clear()

    def fall_back_if_failed(self, block: Block) -> bool:
        """Switch to the default view if `block` is a renderable that could not be drawn. Returns whether it was."""
        if isinstance(block, RenderableBlock) and block.renderable.error is not None:
            self.invalidate()
            return True
        return False

    def _custom_view(
        self, renderer: Renderer | None, name: str, item: object, kind: "Drawn", expanded: bool
    ) -> CustomView:
        """Ask the extensions to draw `item`, unless one already has."""
        if (kind, expanded) not in self._drawn and renderer is not None:
            try:
                renderable = renderer(name, item, kind, expanded)
            except (Exception, SystemExit) as error:
                return CustomView([failure_block(error)])
            if renderable is not None:
                self._drawn[kind, expanded] = GuardedRenderable(renderable)
        return _view_of(self._drawn.get((kind, expanded)))


def _view_of(renderable: GuardedRenderable | None) -> CustomView:
    if renderable is None:
        return CustomView([])
    if renderable.error:
        return CustomView([failure_block(renderable.error)])
    return CustomView([RenderableBlock("", renderable=renderable)], replaces_default=True)


class EntryItem(TranscriptItem):
    """What an extension stored with `append_entry`. Without a renderer it shows nothing."""

    group = "tools"

    def __init__(self, custom_type: str, data: object, renderer: Renderer) -> None:
        super().__init__()
        self._type = custom_type
        self._data = data
        self._renderer = renderer

    def build(self, expanded: bool) -> Sequence[Block]:
        return self._custom_view(self._renderer, self._type, self._data, "entry", expanded).blocks


class StaticItem(TranscriptItem):
    """An item whose blocks never change."""

    def __init__(self, blocks: Sequence[Block], *, compact: bool = False) -> None:
        super().__init__()
        self._blocks = blocks
        self._compact = compact

    @property
    def is_compact(self) -> bool:
        return self._compact

    def build(self, expanded: bool) -> Sequence[Block]:
        return self._blocks


class RenderableItem(TranscriptItem):
    """A Rich renderable that the app itself shows."""

    def __init__(self, renderable: RenderableType) -> None:
        super().__init__()
        self._renderable = GuardedRenderable(renderable)

    def build(self, expanded: bool) -> Sequence[Block]:
        return _view_of(self._renderable).blocks


def image_label(image: Image) -> str:
    """Return the text that stands for an image, such as "[image/png, 30 kB]"."""
    decoded_bytes = len(image.data) * 3 // 4  # the data is base64
    return f"[{excerpt(image.mime_type, MAX_LABEL_CHARS)}, {size(decoded_bytes)}]"
