"""The parts of the screen. They work before there is a session, and know nothing of one."""

from typing import TYPE_CHECKING, Any, TypeVar

from textual.app import App

from lull_runtime.system.units import short_path
from lull_themes import Theme, load_theme
from lull_tui.early_settings import read_theme_and_keys
from lull_tui.editor.draft import Draft
from lull_tui.editor.editor import Editor
from lull_tui.editor.history import PromptHistory
from lull_tui.editor.outbox import Outbox
from lull_tui.jobs import Jobs
from lull_tui.keys import Keymap
from lull_tui.launch_options import LaunchOptions, Move
from lull_tui.notices import Notices
from lull_tui.panels.input_area import InputArea
from lull_tui.panels.panel import Panel
from lull_tui.textual_adapter import QuietApp, is_exiting
from lull_tui.transcript.palette import Palette, textual_theme
from lull_tui.widgets.above_editor import AboveEditor
from lull_tui.widgets.footer import Footer, FooterInfo
from lull_tui.widgets.header import ScreenHeader

if TYPE_CHECKING:
    from lull_tui.detach.detacher import Detacher
    from lull_tui.transcript.widget import Transcript

T = TypeVar("T")


class View:
    """From the top: a header, the transcript, what stands above the editor, the editor (or a dialog), the footer."""

    def __init__(self, app: QuietApp, options: LaunchOptions) -> None:
        self.app = app
        self.paths = options.paths
        self.transcript: Transcript | None = None  # too slow to import before the first paint
        self.header = ScreenHeader()
        self.above_editor = AboveEditor()
        self.editor = Editor(options.cwd, PromptHistory(options.paths.data))
        self.input_area = InputArea(self.editor)
        self.footer = Footer(FooterInfo(place=[(short_path(options.cwd), "muted")]))
        self.widgets = (self.header, self.above_editor, self.input_area, self.footer)
        self.above_editor.is_hidden = lambda: self.input_area.panel is not None
        self.input_area.on_panels = self.above_editor.redraw

        self.notices = Notices(self.footer, options.paths.logs)
        self.jobs = Jobs(app, self.notices.report)
        self.outbox = Outbox(self.editor, Draft(options.paths.data, options.cwd), self.notices.warn)
        self.welcome_dialog: Panel[Any] | None = None  # the question of the first run, which a command may dismiss
        self.detacher: Detacher | None = None  # once there is a session, if it can leave its terminal
        self.move: Move | None = None  # where to start again, once the app has ended
        self.terminal_has_focus: bool | None = None  # `None` until the terminal says
        self.last_input_at = 0.0  # of the last key or paste, on the monotonic clock

        theme, keys = read_theme_and_keys(options.paths, options.theme)
        self.input_area.keys = keys
        self.apply_theme(theme)
        self.outbox.recover()
        for notice in options.notices:
            self.notices.warn(notice)

    @property
    def keys(self) -> Keymap:
        """The key bindings in force."""
        return self.input_area.keys

    @property
    def is_closing(self) -> bool:
        """Whether the app has ended or has been told to."""
        return is_exiting(self.app) or not self.app.is_running

    @property
    def shows_custom_screen(self) -> bool:
        """Whether an extension's own screen covers the main one."""
        return len(self.app.screen_stack) > 1

    async def ask(self, panel: Panel[T]) -> T | None:
        """Show a dialog that the user opened. Returns its answer, or `None` if it was closed."""
        return await self.input_area.ask(panel)

    def apply_theme(self, theme: Theme) -> None:
        """Colour everything with `theme`. Under NO_COLOR, the terminal's own colours are used whatever is given."""
        app = self.app
        if app.no_color:
            theme = load_theme("terminal")
        self.theme = theme
        for_textual = textual_theme(theme)
        app.register_theme(for_textual)
        if app.theme == for_textual.name:  # its file may have changed
            app.mutate_reactive(App.theme)
        app.theme = for_textual.name
        palette = Palette(theme, color=not app.no_color)
        for widget in self.widgets:
            widget.set_palette(palette)
        if self.transcript:
            self.transcript.set_theme(theme)
