"""The real app on a real session with a scripted model, and a user to work it."""

import asyncio
import time
from contextlib import asynccontextmanager
from pathlib import Path

from textual import events

from lull.testing import ScriptedModel
from lull_extensions.opening import create_session
from lull_extensions.options import Options
from lull_runtime.system.paths import Paths
from lull_tui.app import LullApp
from lull_tui.keys import key_name, parse_key
from lull_tui.launch_options import LaunchOptions


class _App(LullApp):
    async def on_unmount(self):
        await self.close_session()


class Stage:
    """The project is `~/project`, so that no path of this machine shows."""

    def __init__(self, model=None):
        self.cwd = Path.home() / "project"
        self.cwd.mkdir(exist_ok=True)
        self.paths = Paths.locate()
        self.model = model or ScriptedModel(context_window=1_000_000)
        self.gate = None  # an event that holds the session back
        self.app = None

    def write(self, name, text):
        path = self.cwd / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def build(self, *extensions, theme=None, pick_session=False, **options):
        def test(pi):
            self.pi = pi

        async def connect(dialogs):
            if self.gate:
                await self.gate.wait()
            info = self.model.info
            given = {"model": info.name, "providers": {info.provider: (self.model, [info])}, "strict": False}
            given["interactive"] = True
            given |= {"discover_extensions": False, "arguments": ["--permissions", "all"]}
            return await create_session(Options(self.cwd, extensions=[*extensions, test], **given | options), dialogs)

        self.app = _App(LaunchOptions(connect, self.paths, self.cwd, theme, pick_session))
        self.view.footer.clock = lambda: 0
        return self.app

    @asynccontextmanager
    async def open(self, *extensions, size=(80, 24), ready=True, **options):
        async with self.build(*extensions, **options).run_test(size=size) as self.pilot:
            if ready:
                await self.ready()
            yield self
        assert self.app.failure is None

    @property
    def view(self):
        return self.app.view

    @property
    def session(self):
        return self.app.connection.session

    @property
    def typed(self):
        return self.view.editor.buffer.value

    @property
    def screen(self):
        return "\n".join(strip.text.rstrip() for strip in self.app.screen._compositor.render_strips())

    @property
    def draft(self):
        return "".join(path.read_text() for path in self.paths.data.glob("drafts/*"))

    def sent(self, request=-1):
        return [message.text for message in self.model.requests[request].messages]

    def repaint(self):
        """Show the session's state now, without the usual short delay."""
        self.app.connection.status.repaint()

    async def ready(self):
        await self.until(lambda: self.app.connection and self.app.connection.ready)

    async def until(self, wanted):
        """Wait for a text on the screen, or for a condition."""
        deadline = time.monotonic() + 20
        while not (self._shows(wanted) if isinstance(wanted, str) else wanted()):
            if self.app.failure:
                raise self.app.failure
            assert time.monotonic() < deadline, f"never saw {wanted!r}:\n{self.screen}"
            await asyncio.sleep(0.005)

    async def idle(self):
        await self.until(lambda: not self.view.outbox.unsent and not self.session.status())

    async def press(self, *keys):
        await self._post(events.Key(parse_key(key), key if len(key) == 1 else None) for key in keys)

    async def type(self, text):
        await self._post(events.Key("enter" if c == "\r" else key_name(c), c) for c in text)

    async def paste(self, text):
        await self._post([events.Paste(text)])

    async def say(self, text):
        """Send a prompt or a command, and wait for the session to come to rest."""
        await self.type(f"{text}\r")
        await self.idle()

    async def answer(self, *keys):
        """Press keys in a dialog that opened by itself, as someone would who has read it first."""
        await self.until(lambda: self.view.input_area.panel)
        await self.press("f24", *keys)

    def _shows(self, text):
        """A widget's first rows are on the screen before the layout has given it its height."""
        view = self.view
        below = () if view.shows_custom_screen else (view.above_editor, view.input_area, view.footer)
        return all(widget.size.height == len(widget._rows) for widget in below) and text in self.screen

    async def _post(self, messages):
        for message in messages:
            self.app.post_message(message)
        handled = asyncio.Event()
        self.app.call_later(handled.set)
        await self.until(lambda: handled.is_set() or self.view.is_closing)
