"""Runs the tool calls of one step, and sees that each gets exactly one result."""

import asyncio
import copy
import time
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import groupby
from typing import TYPE_CHECKING

from lull_runtime.agent.activity import Activity
from lull_runtime.agent.bus import HookError, logger
from lull_runtime.errors import LullError, suggest
from lull_runtime.events import (
    MessageEnd,
    MessageStart,
    ToolCallEvent,
    ToolExecutionEnd,
    ToolExecutionStart,
    ToolExecutionUpdate,
    ToolResultEvent,
)
from lull_runtime.messages import AssistantMessage, Image, Json, Text, ToolCall, ToolResultMessage
from lull_runtime.storage.entries import encode_message
from lull_runtime.system import tasks
from lull_runtime.system.long_output import bound
from lull_runtime.tools.types import Tool, ToolError, ToolResult, ToolUse

if TYPE_CHECKING:
    from lull_runtime.agent.runtime import Runtime

KEPT_OF_LIVE_OUTPUT = 20_000  # characters, for the result of a call that is aborted
CLEAN_UP_SECONDS = 3.0


async def filter_result(runtime: "Runtime", call_id: str, name: str, args: Json, result: ToolResult) -> ToolResult:
    if not runtime.bus.handles(ToolResultEvent):
        return result
    try:
        event = await runtime.bus.emit(
            ToolResultEvent(call_id, name, copy.deepcopy(args), result.text, result.is_error)
        )
    except HookError as error:
        return ToolResult(f"The output was withheld, because {error}", is_error=True)
    # Details may repeat what the handler took out.
    details = result.details if result.text in event.text else None
    return replace(result, text=event.text, is_error=event.is_error, details=details)


class Call:
    def __init__(self, runtime: "Runtime", call: ToolCall, tool: Tool | None, refusal: str | None) -> None:
        self._runtime = runtime
        self._call = call
        self._args = call.arguments
        self._refusal = refusal
        self.tool = tool
        self._announced = False
        self._started: float | None = None
        self._live = ""
        self._unfiltered: ToolResult | None = None
        self._filtering = False
        self.stored: ToolResultMessage | None = None

    async def run(self) -> None:
        await self._announce()
        try:
            self._unfiltered = await self._execute()
        except LullError as error:
            self._unfiltered = ToolResult(str(error), is_error=True)
        except tasks.Aborted:
            raise
        except Exception as error:
            logger.exception("the %s tool failed", self._call.name)
            self._unfiltered = ToolResult(f"{type(error).__name__}: {error}", is_error=True)
        await self._store(await self._filter(self._unfiltered))

    async def close(self, why: str) -> None:
        """Give a call that was interrupted, or never reached, its result."""
        if self.stored:
            return
        await self._announce()
        if self._filtering:
            result = ToolResult(f"The call ended, but its output was withheld: {why}.", is_error=True)
        elif self._unfiltered:
            result = await self._filter(self._unfiltered)
        elif self._started is None:
            result = ToolResult(f"The call was not run: {why}.", is_error=True)
        else:
            text = f"{self._live.rstrip()}\n\nThe call was stopped before it finished: {why}.".lstrip()
            result = await self._filter(ToolResult(text, is_error=True, details={"summary": "aborted"}))
        await self._store(result)

    async def _announce(self) -> None:
        if not self._announced:
            self._announced = True
            await self._runtime.bus.emit(ToolExecutionStart(self._call.id, self._call.name, copy.deepcopy(self._args)))

    async def _execute(self) -> ToolResult:
        runtime, tool = self._runtime, self.tool
        if self._refusal or tool is None:
            raise ToolError(self._refusal)
        self._args = tool.prepare(copy.deepcopy(self._args))
        try:
            event = await runtime.bus.emit(ToolCallEvent(self._call.id, tool.name, self._args))
        except HookError as error:
            runtime.driver.check()
            raise ToolError(f"The call was not run, because {error}") from error
        runtime.driver.check()
        if event._blocks:
            raise ToolError(f"The call was not run: {' '.join(event._blocks)}")
        self._args = event.args
        runtime.log.check()  # a result that could not be stored would be lost
        self._started = time.monotonic()
        return await tool.run(self._args, ToolUse(self._call.id, runtime.workspace, self._progress))

    def _progress(self, text: str) -> None:
        if self._unfiltered is None and self.stored is None:
            self._live = (self._live + text)[-KEPT_OF_LIVE_OUTPUT:]
            self._runtime.bus.post(ToolExecutionUpdate(self._call.id, text))

    async def _filter(self, result: ToolResult) -> ToolResult:
        self._filtering = True
        return await filter_result(self._runtime, self._call.id, self._call.name, self._args, result)

    async def _store(self, result: ToolResult) -> None:
        if self.stored:  # it outlasted its abort
            return
        runtime, call = self._runtime, self._call
        content: tuple[Text | Image, ...] = (
            Text(bound(result.text, runtime.workspace) or "(no output)"),
            *result.images,
        )
        duration = None if self._started is None else time.monotonic() - self._started
        message = ToolResultMessage(call.id, call.name, content, result.is_error, result.details, duration)
        (entry,) = runtime.log.append(encode_message(message), happened=True)
        assert isinstance(entry.message, ToolResultMessage)
        self.stored = stored = entry.message
        events = ToolExecutionEnd(call.id, call.name, stored), MessageStart(stored), MessageEnd(stored, entry.id)
        await runtime.bus.emit_all(events)


class Batch:
    """Neighbouring read-only calls run together; any other runs alone, in the order given."""

    def __init__(self, runtime: "Runtime", reply: AssistantMessage, offered: Collection[str]) -> None:
        self._runtime = runtime
        self._calls = []
        for call in reply.calls:
            tool = runtime.toolbox.all.get(call.name) if call.name in offered else None
            refusal: str | None
            if reply.stop_reason == "length":
                refusal = "The call was not run: the reply reached its length limit. Try again in smaller pieces."
            elif call.malformed:
                refusal = f"The call was not run: {call.malformed}"
            else:
                refusal = None if tool else f'There is no tool "{call.name}"{suggest(call.name, offered) or "."}'
            self._calls.append(Call(runtime, call, tool, refusal))
        self._tasks: list[asyncio.Task[None]] = []

    @property
    def results(self) -> tuple[ToolResultMessage, ...]:
        return tuple(call.stored for call in self._calls if call.stored)

    async def run(self) -> None:
        for read_only, neighbours in groupby(self._calls, lambda call: bool(call.tool and call.tool.read_only)):
            for together in [list(neighbours)] if read_only else [[call] for call in neighbours]:
                await self._run_together(together)

    async def _run_together(self, calls: Sequence[Call]) -> None:
        self._runtime.driver.check()
        self._runtime.driver.set_doing(Activity("tools", ", ".join(dict.fromkeys(call._call.name for call in calls))))
        self._tasks = [asyncio.create_task(call.run()) for call in calls]
        await asyncio.wait(self._tasks)
        errors = [tasks.Aborted() if task.cancelled() else task.exception() for task in self._tasks]
        if error := next(filter(None, errors), None):
            raise error

    async def close(self, why: str) -> None:
        await tasks.stop(self._tasks, CLEAN_UP_SECONDS)
        for call in self._calls:
            await call.close(why)
