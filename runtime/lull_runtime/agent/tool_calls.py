"""Runs the tool calls of one step, and sees that each gets exactly one result."""

import asyncio
import copy
import time
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import reduce
from itertools import groupby

from lull_runtime.agent.activity import Activity
from lull_runtime.agent.bus import Bus, HookError, logger
from lull_runtime.agent.current_session import CurrentSession
from lull_runtime.agent.work import Work
from lull_runtime.errors import LullError, ToolError, suggest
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
from lull_runtime.storage.message_format import encode_message
from lull_runtime.system import confinement, tasks
from lull_runtime.tools.near_misses import meant_call
from lull_runtime.tools.rewrites import accept_rewrites, files_as_written
from lull_runtime.tools.toolbox import Toolbox
from lull_runtime.tools.types import Tool, ToolResult, ToolUse

KEPT_OF_LIVE_OUTPUT = 20_000  # characters, for the result of a call that is aborted
CLEAN_UP_SECONDS = 3.0  # that an aborted tool has to end


async def filter_result(bus: Bus, call_id: str, name: str, args: Json, result: ToolResult) -> ToolResult:
    """Pass a result through the `tool_result` handlers. If one fails, the output is withheld."""
    if not bus.handles(ToolResultEvent):
        return result
    try:
        event = await bus.emit(ToolResultEvent(call_id, name, copy.deepcopy(args), result.text, result.is_error))
    except HookError as error:
        return ToolResult(f"The output was withheld, because {error}", is_error=True)
    # Details may repeat what the handler took out.
    details = result.details if result.text in event.text else None
    return replace(result, text=event.text, is_error=event.is_error, details=details)


def confinement_of(gate: ToolCallEvent) -> confinement.Confinement | None:
    """The limits that the policies have put on a call's commands, all together."""
    demands = gate._confinements
    return reduce(confinement.Confinement.combined_with, demands) if demands else None


def _not_run(why: str, *, shown: str) -> ToolResult:
    return ToolResult(f"The call was not run: {why}", is_error=True, details={"summary": "not run", "shown": shown})


def _blocked(gate: ToolCallEvent) -> ToolResult:
    return _not_run(" ".join(gate._blocks), shown=" ".join(gate._shown_blocks))


class CallExecution:
    """One tool call on its way through the gates, the tool and the filters into the session."""

    def __init__(
        self, call: ToolCall, tool: Tool | None, refusal: str | None, *, bus: Bus, work: Work, current: CurrentSession
    ) -> None:
        self._call = call
        self._tool = tool
        self._refusal = refusal  # why it must not run, which becomes its result
        self._bus = bus
        self._work = work
        self._current = current
        self._args = call.arguments
        self._live_output = ""
        # How far it got, in order, for `close`.
        self._announced = False
        self._gate: ToolCallEvent | None = None
        self._started_at: float | None = None
        self._unfiltered: ToolResult | None = None
        self._filtering = False
        self.stored: ToolResultMessage | None = None

    @property
    def as_made(self) -> ToolCall:
        """The call as the model made it."""
        return self._call

    @property
    def name(self) -> str:
        """The name of the tool that is called."""
        return self._call.name

    @property
    def read_only(self) -> bool:
        """Whether the tool changes nothing."""
        return self._tool is not None and self._tool.read_only

    @property
    def ends_run(self) -> bool:
        """Whether the tool's result asked for the run to end."""
        return self._unfiltered is not None and self._unfiltered.terminate

    async def run(self) -> None:
        """Run the call and store its result. A failure of the tool becomes an error result."""
        await self._announce()
        try:
            self._unfiltered = await self._execute()
        except LullError as error:
            self._unfiltered = ToolResult(str(error), is_error=True)
        except tasks.Aborted:
            raise
        except Exception as error:
            logger.exception("the %s tool failed", self.name)
            self._unfiltered = ToolResult(f"{type(error).__name__}: {error}", is_error=True)
        await self._store(await self._filter(self._unfiltered))

    async def close(self, why: str) -> None:
        """Give a call that was interrupted, or never reached, its result.

        Only the model is told `why`. The user has stopped the run, or is shown the error that ended it.
        """
        if self.stored:
            return
        await self._announce()
        if self._filtering:
            result = ToolResult(f"The call ended, but its output was withheld: {why}.", is_error=True)
        elif self._unfiltered:
            result = await self._filter(self._unfiltered)
        elif self._gate and self._gate._blocks:  # as after "No, and stop": the model must not take it for a mere pause
            result = _blocked(self._gate)
        elif self._started_at is None:
            result = _not_run(f"{why}.", shown="")
        else:
            text = f"{self._live_output.rstrip()}\n\nThe call was stopped before it finished: {why}.".lstrip()
            details = {"summary": "aborted", "shown": self._live_output}
            result = await self._filter(ToolResult(text, is_error=True, details=details))
        await self._store(result)

    async def _announce(self) -> None:
        if not self._announced:
            self._announced = True
            await self._bus.emit(ToolExecutionStart(self._call.id, self.name, copy.deepcopy(self._args)))

    async def _execute(self) -> ToolResult:
        tool = self._tool
        if self._refusal or tool is None:
            raise ToolError(self._refusal)
        self._args = tool.prepare(copy.deepcopy(self._args))
        self._gate = ToolCallEvent(self._call.id, tool.name, self._args)
        try:
            gate = await self._bus.emit(self._gate)
        except HookError as error:
            self._work.raise_if_stopping()
            raise ToolError(f"The call was not run, because {error}") from error
        self._work.raise_if_stopping()
        if gate._blocks:
            return _blocked(gate)
        self._args = gate.args
        self._current.log.check()  # a result that could not be stored would be lost
        self._started_at = time.monotonic()
        # Each call runs in a task of its own, so this reaches no other call. Nor does a subagent inherit its parent's.
        confinement.CURRENT.set(confinement_of(gate))
        use = ToolUse(self._call.id, self._current.workspace, self._progress, file_filters=tuple(gate._file_filters))
        return await tool.run(self._args, use)

    def _progress(self, text: str) -> None:
        if self._unfiltered is None and self.stored is None:
            self._live_output = (self._live_output + text)[-KEPT_OF_LIVE_OUTPUT:]
            self._bus.post(ToolExecutionUpdate(self._call.id, text))

    async def _filter(self, result: ToolResult) -> ToolResult:
        self._filtering = True
        if not self._bus.handles(ToolResultEvent):
            return result
        workspace = self._current.workspace
        paths = None
        if self._tool and self._tool.writes and not result.is_error:
            paths = self._tool.writes(self._args)
        written = files_as_written(list(paths or ()), workspace)
        result = await filter_result(self._bus, self._call.id, self.name, self._args, result)
        notes = accept_rewrites(written, workspace)  # a handler may have run a formatter
        return replace(result, text="\n".join([result.text, *notes]))

    async def _store(self, result: ToolResult) -> None:
        if self.stored:  # the tool outlasted its abort, and `close` has given the call a result
            return
        text = self._current.workspace.bound(result.text) or "(no output)"
        content: tuple[Text | Image, ...] = (Text(text), *result.images)
        duration = None if self._started_at is None else time.monotonic() - self._started_at
        message = ToolResultMessage(self._call.id, self.name, content, result.is_error, result.details, duration)
        body = encode_message(message)
        if self.ends_run:
            body["endsRun"] = True  # so that a reopened session does not take the run for one that was cut off
        (entry,) = self._current.log.append(body, happened=True)
        stored = entry.message
        assert isinstance(stored, ToolResultMessage)
        self.stored = stored
        ended = ToolExecutionEnd(self._call.id, self.name, stored, self.ends_run)
        await self._bus.emit_all([ended, MessageStart(stored), MessageEnd(stored, entry.id)])


class CallBatch:
    """The calls of one reply. Neighbouring read-only calls run together; any other runs alone, in the order given."""

    def __init__(self, calls: Sequence[CallExecution], work: Work) -> None:
        self._calls = calls
        self._work = work
        self._tasks: list[asyncio.Task[None]] = []

    @property
    def results(self) -> tuple[ToolResultMessage, ...]:
        """The results stored so far, in the order of the calls."""
        return tuple(call.stored for call in self._calls if call.stored)

    @property
    def read_only(self) -> bool:
        """Whether none of the calls changes anything."""
        return all(call.read_only for call in self._calls)

    @property
    def ends_run(self) -> bool:
        """Whether one of the results asked for the run to end."""
        return any(call.ends_run for call in self._calls)

    async def run(self) -> None:
        """Run all the calls."""
        for group in self._groups():
            await self._run_together(group)

    async def close(self, why: str) -> None:
        """Stop the running calls, and give each call without a result one that says `why`."""
        await tasks.stop(self._tasks, CLEAN_UP_SECONDS)
        for call in self._calls:
            await call.close(why)

    def _groups(self) -> Iterator[list[CallExecution]]:
        for read_only, neighbours in groupby(self._calls, lambda call: call.read_only):
            if read_only:
                yield list(neighbours)
            else:
                for call in neighbours:
                    yield [call]

    async def _run_together(self, calls: Sequence[CallExecution]) -> None:
        self._work.raise_if_stopping()
        distinct_names = dict.fromkeys(call.name for call in calls)
        as_made = tuple(call.as_made for call in calls)
        self._work.set_activity(Activity("tools", ", ".join(distinct_names), calls=as_made))
        self._tasks = [asyncio.create_task(call.run()) for call in calls]
        await asyncio.wait(self._tasks)
        # All are fetched before one is raised, or asyncio would report the others as never retrieved.
        errors = [tasks.Aborted() if task.cancelled() else task.exception() for task in self._tasks]
        for error in errors:
            if error:
                raise error


class ToolRunner:
    """Matches the calls of a reply with the session's tools."""

    def __init__(self, *, bus: Bus, work: Work, current: CurrentSession, toolbox: Toolbox) -> None:
        self._bus = bus
        self._work = work
        self._current = current
        self._toolbox = toolbox

    def resolve(self, reply: AssistantMessage) -> AssistantMessage:
        """The reply, with each call that stands for another replaced by that one."""
        content = tuple(self._resolve(block) if isinstance(block, ToolCall) else block for block in reply.content)
        if content == reply.content:
            return reply
        return replace(reply, content=content)

    def _resolve(self, written: ToolCall) -> ToolCall:
        if written.malformed:
            return written
        call = written
        for resolver in [*self._toolbox.resolvers, self._correct]:
            meant = resolver(call)
            if meant is not None:
                call = replace(written, name=meant.name, arguments=meant.arguments, written=written)
        return call

    def _correct(self, call: ToolCall) -> ToolCall | None:
        return meant_call(call, self._toolbox.all)

    def batch(self, reply: AssistantMessage, offered: Collection[str]) -> CallBatch:
        """The reply's calls, ready to run. Only the tools that its request `offered` can be called."""
        offered = self._toolbox.callable_with(offered)
        executions = []
        for call in reply.calls:
            tool = self._toolbox.all.get(call.name) if call.name in offered else None
            refusal = None
            if reply.stop_reason == "length":
                refusal = "The call was not run: the reply reached its length limit. Try again in smaller pieces."
            elif call.malformed:
                refusal = f"The call was not run: {call.malformed}"
            elif tool is None:
                refusal = f'There is no tool "{call.name}"' + (suggest(call.name, offered) or ".")
            executions.append(CallExecution(call, tool, refusal, bus=self._bus, work=self._work, current=self._current))
        return CallBatch(executions, self._work)
