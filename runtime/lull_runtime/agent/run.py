"""One run: delivers its input, then takes steps until the model has nothing more to do."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from lull_runtime.agent import compaction
from lull_runtime.agent import model_calls as requests
from lull_runtime.agent.activity import Activity
from lull_runtime.agent.streaming_reply import Reply
from lull_runtime.agent.tool_calls import Batch
from lull_runtime.errors import AdmissionError, LullError
from lull_runtime.events import (
    AgentEnd,
    AgentStart,
    BeforeAgentStart,
    ContextEvent,
    MessageEnd,
    MessageStart,
    Notification,
    Outcome,
    TurnEnd,
    TurnStart,
)
from lull_runtime.messages import AssistantMessage, CustomMessage, Json, Message, UserMessage
from lull_runtime.models import ProviderError, Request, ToolSpec
from lull_runtime.storage.entries import encode_message
from lull_runtime.storage.history import paired
from lull_runtime.storage.inbox import Item
from lull_runtime.system.plain_json import checked_copy
from lull_runtime.system.tasks import Aborted

if TYPE_CHECKING:
    from lull_runtime.agent.runtime import Runtime

REPEATS_TO_WARN, REPEATS_TO_STOP = 10, 20


class Run:
    def __init__(self, runtime: "Runtime", start: Item) -> None:
        self.id = os.urandom(4).hex()
        self.step = 0
        self.data: dict[str, dict[object, object]] = {}  # by extension
        self.outcome: Outcome = "error"
        self._runtime = runtime
        self._start = start
        # Chosen now: what the handlers of this run's start send for the next run is not for this one.
        self._input = runtime.inbox.batch_for(start)
        self._delivered = False
        self._reply: Reply | None = None  # while it streams
        self._batch: Batch | None = None  # until each call has its result
        self._turn: AssistantMessage | None = None  # until its turn_end
        self._heartbeats: dict[str, Message] = {}  # by entry
        self._may_compact = True
        self._last_step: object = None
        self._repeats = 0

    async def perform(self) -> None:
        runtime, error = self._runtime, None
        runtime.error = None
        await runtime.bus.emit(AgentStart(self.id))
        try:
            self.outcome = await runtime.driver.abortable(self._take_steps())
        except Aborted:
            self.outcome = "aborted"
        except Exception as failure:
            error = runtime.error = runtime.describe(failure)
        runtime.driver.set_doing(Activity("ending_run"))
        await self._close(error)
        await runtime.bus.emit(AgentEnd(self.id, self.outcome, runtime.error))
        if self.outcome == "aborted":
            # What the dying run's own handlers sent must not undo Esc.
            runtime.admissions.park_after_abort(lambda item: item.from_handler)
        elif self.outcome == "error" and not self._delivered:
            runtime.inbox.park(lambda item: True)

    async def _take_steps(self) -> Outcome:
        runtime = self._runtime
        if not await self._deliver_input():
            return "done"
        while True:
            await self._step()
            steering = runtime.inbox.where(lambda item: item.deliver_as == "steer" and item.starts_run)
            if not (self._last_step or steering):
                if runtime.budget.unpriced and (limit := runtime.budget.out_of_money()):
                    runtime.bus.notify(limit.why, "warning")
                return "done"
            if limit := runtime.budget.reached():
                runtime.admissions.park_at_limit(limit)
                return limit.outcome

    async def _deliver_input(self) -> bool:
        runtime = self._runtime
        event = await runtime.bus.emit(BeforeAgentStart(tuple(item.message for item in self._input)))
        added: dict[str, list[Json]] = {"before": [], "after": []}
        for addition in event._added:
            try:
                entry = await runtime.admissions.added_text(addition.text, addition.extension, "run_context")
                added[addition.placement].append(entry)
            except AdmissionError as error:
                runtime.bus.notify(f"Text from {addition.extension} was left out of this run: {error}", "warning")
        runtime.driver.check()
        pending = {item.key for item in runtime.inbox.where(lambda item: True)}  # handlers took time
        items = [item for item in self._input if item.key in pending]
        if not any(item.wakes for item in items):
            return False
        runtime.selection.record()
        await self._deliver([*added["before"], *items, *added["after"]])
        return True

    async def _deliver(self, messages: Sequence[Item | Json]) -> None:
        runtime, before = self._runtime, len(self._runtime.log.branch)
        if any(isinstance(item, Item) and item.typed for item in messages):
            runtime.budget.steps = 0
        await runtime.admissions.deliver(messages)
        self._delivered = True
        for entry in runtime.log.branch[before:]:
            if isinstance(entry.message, CustomMessage) and entry.message.route == "heartbeat" == self._start.route:
                self._heartbeats[entry.id] = UserMessage(entry.message.content)

    async def _step(self) -> None:
        runtime = self._runtime
        self.step += 1
        await runtime.bus.emit(TurnStart(self.step))
        try:
            request, reply = await self._ask()
        except ProviderError as error:
            if error.kind != "overflow" or not runtime.settings.compaction.enabled:
                raise
            await self._discard_reply(error)
            runtime.selection.learn_window(error.context_window)
            if not await compaction.compact(runtime, "overflow"):
                raise
            request, reply = await self._ask()
        runtime.budget.take_step()
        # Its calls run as the model wrote them; what is stored may be redacted.
        self._batch = batch = Batch(runtime, reply, {tool.name for tool in request.tools})
        await self._store_reply(reply)
        await batch.run()
        await self._end_turn()
        if reply.stop_reason == "length" and not reply.calls:
            runtime.bus.post(
                Notification("The reply reached the model's output limit and was cut off.", "warning", kind="cut_off")
            )
        elif not reply.calls and not reply.text.strip():
            runtime.bus.notify("The model's reply was empty.", "warning")
        await self._watch_for_a_loop(reply, batch)

    async def _ask(self) -> tuple[Request, AssistantMessage]:
        runtime = self._runtime
        runtime.driver.check()
        runtime.log.check()
        runtime.selection.record()
        if steering := runtime.inbox.where(lambda item: item.deliver_as == "steer" and not item.parked):
            await self._deliver(steering)
        if self._may_compact and compaction.is_due(runtime):
            self._may_compact = await compaction.compact_if_possible(runtime)
        request = await self._request()

        async def try_once() -> AssistantMessage:
            runtime.driver.set_doing(Activity("request", request.model.id))
            self._reply = reply = Reply(runtime, request.model)
            await runtime.bus.emit(MessageStart(reply.so_far("stop")))
            runtime.driver.check()
            runtime.current.last_request = request
            return await requests.attempt(runtime, request, reply.add)

        async def before_retry(error: ProviderError, doing: Activity) -> None:
            runtime.driver.set_doing(doing)
            await self._discard_reply(error)

        reply = await requests.with_retries(runtime, try_once, before_retry)
        if reply.stop_reason in ("error", "aborted"):
            raise ProviderError(reply.error or f"{request.model.name} gave up on its reply")
        return request, reply

    async def _request(self) -> Request:
        runtime = self._runtime
        messages = list(runtime.history.messages)
        if self._heartbeats:
            messages = [
                self._heartbeats.get(key, old) for key, old in zip(runtime.history.sources, messages, strict=True)
            ]
        system, tools = list(runtime.system), runtime.toolbox.specs()
        if runtime.bus.handles(ContextEvent):
            copies = {tool.name: ToolSpec(tool.name, tool.description, checked_copy(tool.schema)) for tool in tools}
            event = await runtime.bus.emit(ContextEvent(system, list(messages), copies))
            system, tools = event.system, list(event.tools.values())
            messages = messages if event.messages == messages else paired(event.messages)
        model = runtime.require_model()
        return Request(model, system, messages, tools, runtime.selection.thinking, cache_key=runtime.log.id)

    async def _store_reply(self, reply: AssistantMessage) -> None:
        (entry,) = self._runtime.log.append(encode_message(reply), happened=True)
        assert isinstance(entry.message, AssistantMessage)
        assert self._reply is not None
        self._reply.end()
        self._reply, self._turn = None, entry.message
        await self._runtime.bus.emit_all([MessageEnd(entry.message, entry.id)])

    async def _discard_reply(self, error: ProviderError) -> None:
        reply, self._reply = self._reply, None
        if reply:
            reply.end()
            await self._runtime.bus.emit(MessageEnd(reply.so_far("error", self._runtime.describe(error)), None))

    async def _end_turn(self) -> None:
        turn, batch, self._turn, self._batch = self._turn, self._batch, None, None
        if turn:
            await self._runtime.bus.emit(TurnEnd(self.step, turn, batch.results if batch else ()))

    async def _close(self, error: str | None) -> None:
        if self._reply:
            await self._store_reply(self._reply.so_far("error" if error else "aborted", error))
        elif error:
            self._runtime.bus.notify(error, "error")
        if self._batch:
            await self._batch.close(error or "the user aborted the run")
        await self._end_turn()

    async def _watch_for_a_loop(self, reply: AssistantMessage, batch: Batch) -> None:
        step = [
            (replace(call, id="", signature=None), r.text) for call, r in zip(reply.calls, batch.results, strict=True)
        ]
        self._repeats = self._repeats + 1 if step == self._last_step else 1
        self._last_step = step
        if step and self._repeats == REPEATS_TO_STOP:
            raise LullError(f"stopped: the same call gave the same result {self._repeats} times; a new prompt goes on")
        if step and self._repeats == REPEATS_TO_WARN:
            warning = (
                f"That call has now given the same result {self._repeats} times. Try another way, or stop and explain."
            )
            await self._deliver([await self._runtime.admissions.added_text(warning, None, "run_context")])
