"""One run: delivers its input, then takes steps until the model has nothing more to do."""

from collections.abc import Sequence

from lull_runtime.agent.activity import Activity
from lull_runtime.agent.admissions import Admissions
from lull_runtime.agent.budget import Budget
from lull_runtime.agent.bus import Bus
from lull_runtime.agent.change_notes import ChangeNotes
from lull_runtime.agent.compaction import Compactor
from lull_runtime.agent.context_files import ContextFiles
from lull_runtime.agent.error_reporter import ErrorReporter
from lull_runtime.agent.model_answers import AnswerCheck
from lull_runtime.agent.model_context import ModelContext
from lull_runtime.agent.model_selection import ModelSelection
from lull_runtime.agent.repeats import RepeatDetector
from lull_runtime.agent.streaming_reply import ReplyStreamer
from lull_runtime.agent.tool_calls import CallBatch, ToolRunner
from lull_runtime.agent.warm_up import WarmUp
from lull_runtime.agent.work import Work
from lull_runtime.errors import AdmissionError, LullError
from lull_runtime.events import AgentEnd, AgentStart, BeforeAgentStart, Notification, Outcome, TurnEnd, TurnStart
from lull_runtime.messages import AssistantMessage, CustomMessage, Json, Message, UserMessage
from lull_runtime.models import ProviderError, Request
from lull_runtime.storage.inbox import InboxItem
from lull_runtime.storage.log import SessionLog
from lull_runtime.system.ids import short_id
from lull_runtime.system.pacing import in_slices
from lull_runtime.system.tasks import Aborted


class Run:
    """The agent loop. A step is one request and the tool calls of its reply; in events it is called a turn."""

    def __init__(
        self,
        start: InboxItem,
        inputs: list[InboxItem],
        *,
        log: SessionLog,
        bus: Bus,
        work: Work,
        admissions: Admissions,
        budget: Budget,
        selection: ModelSelection,
        context: ModelContext,
        context_files: ContextFiles,
        notes: ChangeNotes,
        warm_up: WarmUp,
        compactor: Compactor,
        replies: ReplyStreamer,
        tools: ToolRunner,
        errors: ErrorReporter,
    ) -> None:
        self._start = start  # the message that started the run
        self._inputs = inputs  # `start`, and the messages that were waiting for the next run
        self._log = log
        self._bus = bus
        self._work = work
        self._admissions = admissions
        self._budget = budget
        self._selection = selection
        self._context = context
        self._context_files = context_files
        self._notes = notes
        self._warm_up = warm_up
        self._compactor = compactor
        self._replies = replies
        self._tools = tools
        self._errors = errors

        self.id = short_id()
        self.step = 0
        self.data: dict[str, dict[object, object]] = {}  # `ctx.run.data`, by extension
        self.outcome: Outcome = "error"
        self.error: str | None = None  # why it failed or was stopped at a limit

        self._delivered = False
        self._stored_reply: AssistantMessage | None = None  # until its turn_end
        self._batch: CallBatch | None = None  # until that too
        self._heartbeat_texts: dict[str, Message] = {}  # by entry id; later runs do not see them
        self._may_compact = True
        self._ended_by_tool = False
        self._repeats = RepeatDetector()
        self._answers = AnswerCheck()
        self._asks_again = False  # the last reply was no answer

    async def perform(self) -> None:
        """Do the run. However it ends, the reply so far is stored and each call gets a result."""
        await self._bus.emit(AgentStart(self.id))
        failure = None
        try:
            self.outcome = await self._work.abortable(self._take_steps())
        except Aborted:
            self.outcome = "aborted"
        except Exception as error:
            failure = self._errors.describe(error)
            self.error = failure
        self._work.set_activity(Activity("ending_run"))
        await self._close_step(failure)
        self._selection.end_fallback()
        await self._bus.emit(AgentEnd(self.id, self.outcome, self.error))
        if self.outcome == "aborted":
            # What the run's own handlers sent as it ended must not undo Esc.
            self._admissions.park_after_abort(lambda item: item.from_handler)
        elif self.outcome == "error" and not self._delivered:
            self._admissions.park_all()  # the same input would start the same failing run again

    async def _take_steps(self) -> Outcome:
        if not await self._deliver_inputs():
            return "done"
        while True:
            reply = await self._take_step()
            steering = self._admissions.pending(lambda item: item.deliver_as == "steer" and item.starts_run)
            if self._ended_by_tool or (not reply.calls and not steering and not self._asks_again):
                self._warn_of_unknown_price()
                return "done"
            limit = self._budget.reached()
            if limit:
                self.error = limit.why
                self._admissions.park_at_limit(limit)
                return limit.outcome

    async def _deliver_inputs(self) -> bool:
        """Deliver the inputs and what handlers add to them. Returns False if nothing is left to answer."""
        event = await self._bus.emit(BeforeAgentStart(tuple(item.message for item in self._inputs)))
        added: dict[str, list[Json]] = {"before": [], "after": []}
        for addition in event._added:
            try:
                entry = await self._admissions.added_text(addition.text, addition.extension, "run_context")
                added[addition.placement].append(entry)
            except AdmissionError as error:
                self._bus.notify(f"Text from {addition.extension} was left out of this run: {error}", "warning")
        await in_slices(self._warm_up.steps())  # if the prompt came before that was done
        notes = await self._notes.before_run()
        self._work.raise_if_stopping()
        # The handlers took time, in which an input may have been cancelled or have expired.
        still_pending = {item.key for item in self._admissions.pending(lambda item: True)}
        inputs = [item for item in self._inputs if item.key in still_pending]
        if not any(item.wakes for item in inputs):
            return False
        self._selection.record()
        self._notes.facts.store()
        await self._deliver([*notes, *added["before"], *inputs, *added["after"]])
        return True

    async def _deliver(self, messages: Sequence[InboxItem | Json]) -> None:
        first_new = len(self._log.branch)
        if any(isinstance(message, InboxItem) and message.typed for message in messages):
            self._budget.reset_steps()
        await self._admissions.deliver(messages)
        self._delivered = True
        if self._start.route == "heartbeat":
            for entry in self._log.branch[first_new:]:
                if isinstance(entry.message, CustomMessage) and entry.message.route == "heartbeat":
                    self._heartbeat_texts[entry.id] = UserMessage(entry.message.content)

    async def _take_step(self) -> AssistantMessage:
        self.step += 1
        await self._bus.emit(TurnStart(self.step))
        request, reply = await self._get_reply()
        self._budget.take_step()
        reply = self._tools.resolve(reply)
        # The calls run with the model's own values; what is stored may be redacted.
        batch = self._tools.batch(reply, {tool.name for tool in request.tools})
        self._batch = batch
        await self._store_reply(reply)
        with self._context.results_fitted(len(reply.calls)), self._notes.edits.own_changes(read_only=batch.read_only):
            await batch.run()
        self._ended_by_tool = batch.ends_run
        await self._end_step()
        await self._ask_again_if_due(request, reply)
        warning = self._repeats.add_step(reply.calls, batch.results)
        if warning and not self._ended_by_tool:
            await self._deliver([await self._admissions.added_text(warning, None, "run_context")])
        return reply

    async def _get_reply(self) -> tuple[Request, AssistantMessage]:
        """Send the step's request. Compact once if it is too large, and turn to the fallback if the model is down."""
        has_compacted = False
        while True:
            try:
                request = await self._prepare_request()
                return request, await self._replies.stream(request)
            except ProviderError as error:
                if not has_compacted and await self._recover_from_overflow(error):
                    has_compacted = True
                elif await self._selection.fall_back(error, self._errors.describe(error)):
                    await self._replies.discard(error)
                else:
                    raise

    async def _prepare_request(self) -> Request:
        """Deliver steering, compact if that is due, and build the request."""
        self._work.raise_if_stopping()
        self._log.check()  # a reply that could not be stored is not worth asking for
        await self._selection.refresh()
        self._selection.record()
        await self._deliver_steering()
        if self._may_compact and self._compactor.is_due():
            try:
                self._may_compact = await self._compactor.compact("threshold")
            except LullError as error:
                # There is still some room, so the run goes on, and does not try again at each step.
                self._bus.notify(self._errors.describe(error), "warning")
                self._may_compact = False
            await self._deliver_steering()  # a summary takes long, and what came meanwhile must not wait a step more
        files = await self._context_files.due(self._selection.require_model().context_window)
        hidden = [*files, *await self._notes.before_step()]
        if hidden:
            await self._deliver(hidden)
        return await self._context.request(self._heartbeat_texts)

    async def _deliver_steering(self) -> None:
        steering = self._admissions.pending(lambda item: item.deliver_as == "steer" and not item.parked)
        if steering:
            await self._deliver(steering)

    async def _recover_from_overflow(self, error: ProviderError) -> bool:
        """Compact if the request was too large. Returns whether it is worth sending again."""
        may_be_overflow = error.kind == "invalid" and error.status == 400 and self._context.is_nearly_full()
        if not (error.kind == "overflow" or may_be_overflow) or not self._compactor.is_automatic:
            return False
        await self._replies.discard(error)
        self._selection.learn_window(error.context_window)
        return await self._compactor.compact("overflow")

    async def _store_reply(self, reply: AssistantMessage) -> None:
        event = self._replies.store(reply)
        assert isinstance(event.message, AssistantMessage)
        self._stored_reply = event.message  # before the handlers, so that an abort among them still ends the step
        await self._bus.emit_all([event])

    async def _end_step(self) -> None:
        reply = self._stored_reply
        results = self._batch.results if self._batch else ()
        self._stored_reply = None
        self._batch = None
        if reply:
            await self._bus.emit(TurnEnd(self.step, reply, results))

    async def _close_step(self, failure: str | None) -> None:
        """Finish whatever an abort or a failure left open."""
        partial = self._replies.partial
        if partial:
            await self._store_reply(partial.as_message("error" if failure else "aborted", failure))
        elif failure:
            self._bus.notify(failure, "error")
        if self._batch:
            await self._batch.close(failure or "the user aborted the run")
        await self._end_step()

    async def _ask_again_if_due(self, request: Request, reply: AssistantMessage) -> None:
        """If the reply is no answer, tell the model why. Raises `LullError` once that has not helped."""
        if reply.stop_reason == "length" and not reply.calls:
            text = "The reply reached the model's output limit and was cut off."
            self._bus.post(Notification(text, "warning", kind="cut_off"))
        shortfall = self._answers.add(reply, {tool.name for tool in request.tools})
        self._asks_again = shortfall is not None
        if shortfall and shortfall.request:
            if reply.stop_reason != "length":
                self._bus.notify(f"Asking again, because {shortfall.cause}.", "warning")
            await self._deliver([await self._admissions.added_text(shortfall.request, None, "run_context")])

    def _warn_of_unknown_price(self) -> None:
        limit = self._budget.out_of_money()
        if limit and self._budget.unpriced:
            self._bus.notify(limit.why, "warning")
