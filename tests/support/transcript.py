"""A bare app around the transcript, and ways to feed it and to read its screen."""

from contextlib import asynccontextmanager

from textual.app import App

from lull_runtime import events
from lull_runtime.messages import AssistantMessage, Text, Thinking, ToolCall, ToolResultMessage, UserMessage
from lull_runtime.storage.entries import Entry
from lull_runtime.storage.message_format import encode_message
from lull_themes import load_theme
from lull_tui.transcript.palette import textual_theme
from lull_tui.transcript.widget import Transcript


class Stage(App):
    def __init__(self, theme="dark", script=None):
        super().__init__()
        colors = load_theme(theme)
        self.register_theme(textual_theme(colors))
        self.theme = f"lull-{theme}"
        self.view = Transcript(colors)
        self._script = script

    def compose(self):
        yield self.view

    def on_mount(self):
        if self._script:
            self._script(self.view)


@asynccontextmanager
async def staged(width=60, height=20, theme="dark"):
    app = Stage(theme)
    async with app.run_test(size=(width, height)) as pilot:
        yield app.view, pilot


def strips(view):
    view.scroll_lines(0)  # deltas would otherwise wait for the next frame
    return view.render_lines(view.size.region)


def rows(view):
    return [strip.text.rstrip() for strip in strips(view)]


def shown(view):
    return "\n".join(rows(view)).rstrip()


def entries(*messages):
    return [Entry({"id": str(n), **encode_message(message)}) for n, message in enumerate(messages)]


def answer(text, **fields):
    return AssistantMessage((Text(text),), **fields)


def chat(turns):
    return entries(*(m for n in range(turns) for m in (UserMessage(f"question {n}"), answer(f"answer **{n}**"))))


def used(name, args, text, *, error=False, duration=0.012, **details):
    """A call and its result."""
    result = ToolResultMessage("c", name, (Text(text),), error, details, duration)
    return AssistantMessage((ToolCall("c", name, args),), stop_reason="toolUse"), result


def begin(view):
    view.apply(events.MessageStart(AssistantMessage(())))


def say(view, delta):
    view.apply(events.MessageUpdate("text", 0, delta))


def end(view, message):
    view.apply(events.MessageEnd(message, "id"))


def play(view, *messages):
    """Send the events that the runtime would."""
    calls = {}
    for message in messages:
        if isinstance(message, AssistantMessage):
            begin(view)
            calls = {call.id: call for call in message.calls}
            for index, block in enumerate(message.content):
                if isinstance(block, ToolCall):
                    view.apply(events.MessageUpdate("tool_call", index, "{", block.name))
                else:
                    kind = "thinking" if isinstance(block, Thinking) else "text"
                    view.apply(events.MessageUpdate(kind, index, block.text))
        elif isinstance(message, ToolResultMessage):
            view.apply(events.ToolExecutionStart(message.call_id, message.name, calls[message.call_id].arguments))
            view.apply(events.ToolExecutionEnd(message.call_id, message.name, message))
        end(view, message)
