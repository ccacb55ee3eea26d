"""Interleaves everything that can happen to a session, on a clock that jumps ahead whenever nothing can run.

LULL_TEST_SCHEDULES=10000 runs more schedules, with a fresh seed.
"""

import asyncio
import itertools
import json
import os
import selectors
import tempfile
from collections import Counter, deque
from contextlib import AsyncExitStack, suppress
from pathlib import Path

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

import lull
from lull.testing import ScriptedModel, call, fail, open_agent, overflow, overloaded, say, together
from lull_runtime.agent.driver import Driver
from support.agents import TASKS

SCHEDULES = int(os.environ.get("LULL_TEST_SCHEDULES", 0))
REPLIES = {
    "text": say("ok"),
    "retry": overloaded(retry_after=2),
    "overflow": overflow(),
    "failure": fail(),
    "tools": together(call("slow"), call("slow"), call("sends")),
    "asks for a callback": call("asks"),
}
CHANGES = ["nothing", "new", "fork", "tree", "switch", "compact", "reload", "send", "send and wait", "fail", "linger"]
SENDS = ["next_run", "steer", "wake", "follow_up", "user", "continuation"]
pauses = st.sampled_from([0, 0, 1, 2, 3, 5, 8, 13, 40])  # turns of the event loop


class JumpingLoop(asyncio.SelectorEventLoop):
    seconds_a_turn = 0

    def __init__(self):
        self.now, loop = 1.0, self

        class Selector(selectors.DefaultSelector):
            def select(self, timeout=None):
                assert timeout is not None, "nothing can ever happen again, yet something is waiting"
                loop.now += timeout + loop.seconds_a_turn
                return super().select(0)

        super().__init__(Selector())

    def time(self):
        return self.now


class Schedules(RuleBasedStateMachine):
    """What is pending is worked out here from the calls made and the events seen, never by asking the driver."""

    def __init__(self):
        super().__init__()
        self.loop, self.stack, self.agent = JumpingLoop(), AsyncExitStack(), None
        self.folder = tempfile.TemporaryDirectory(dir="/dev/shm" if os.path.isdir("/dev/shm") else None)
        self.numbers, self.replies, self.wrong = itertools.count(), deque(), []
        self.admitted, self.due, self.removed, self.session_of = set(), set(), set(), {}
        self.open_runs = self.open_requests = 0
        self.handles, self.ran, self.in_callback, self.may_run = [], [], None, False
        self.loop.set_exception_handler(lambda _, context: self.wrong.append(f"the loop reported {context}"))

    def do(self, work, pause=0):
        async def both():
            await work
            for _ in range(pause):
                await asyncio.sleep(0)

        self.loop.run_until_complete(both())

    @initialize(tasks=st.sampled_from(TASKS), slow_handlers=st.booleans())
    def start(self, tasks, slow_handlers):
        if tasks == "eager":
            self.loop.set_task_factory(asyncio.eager_task_factory)
        self.slow_handlers, model = slow_handlers, ScriptedModel()
        model.otherwise = self.answer

        async def opened():
            opening = open_agent(("world", self.setup), model=model, folder=Path(self.folder.name))
            self.agent = await self.stack.enter_async_context(opening)
            self.agent.session.listen(self.hear)

        self.do(opened())

    def setup(self, pi):
        async def slow() -> str:
            await asyncio.sleep(1)
            return "slept"

        async def sends() -> str:
            await self.send_one("steer")
            return "sent"

        async def asks() -> str:
            self.ask("new", last=False, cancel_on_abort=True)
            return "asked"

        self.pi = pi
        for tool in (slow, sends, asks):
            pi.register_tool(tool, schema={}, read_only=tool is slow)
        if self.slow_handlers:
            for name in ("input", "synthetic", "before_agent_start", "tool_call", "agent_end", "session_shutdown"):
                pi.on(name, lambda *_: asyncio.sleep(0))
            pi.on("agent_settled", lambda *_: asyncio.sleep(0.5))

    async def answer(self, request):
        roles = "".join(
            "r" if m.role == "toolResult" else "u" if m.role == "user" else "a" + "c" * len(m.calls)
            for m in request.messages
        )
        calls = [call.id for m in request.messages for call in getattr(m, "calls", ())]
        paired = all(part.count("c") * "r" == part.lstrip("c")[: part.count("c")] for part in roles.split("a"))
        if not paired or calls != [m.call_id for m in request.messages if m.role == "toolResult"]:
            self.wrong.append(f"a request is not well paired: {roles}")
        if repeated := [text for text, n in Counter(m.text for m in request.messages).items() if n > 1 and "#" in text]:
            self.wrong.append(f"a request holds {repeated} twice")
        self.open_requests += 1
        try:
            await asyncio.sleep(0.3)
        finally:
            self.open_requests -= 1
        return REPLIES[self.replies.popleft() if self.replies and request.tools else "text"]

    def hear(self, event):
        if event.type == "agent_start":
            self.open_runs += 1
            if self.open_runs > 1 or (self.in_callback is not None and not self.may_run):
                self.wrong.append("a run started during another, or during a callback")
        elif event.type == "agent_end":
            self.open_runs -= 1
        elif event.type == "session_start" and event.reason != "reload":
            self.due = {text for text in self.due if self.session_of[text] == event.session_id}
        elif event.type == "inbox_enqueued" and "#" in event.message.text:
            self.admitted.add(text := event.message.text)
            self.session_of[text] = self.agent.session.id
            if not text.startswith(("next_run", "steer")):
                self.due.add(text)
        elif event.type == "inbox_removed":
            self.due.discard(event.message.text)
            self.removed |= set() if event.reason in ("delivered", "moved") else {event.message.text}
        elif event.type == "notification" and "unexpected" in event.text:
            self.wrong.append(event.text)
        elif event.type == "extension_error" and "on purpose" not in event.error and "was stopped" not in event.error:
            self.wrong.append(event.error)

    async def send_one(self, kind):
        text, pi = f"{kind} #{next(self.numbers)}", self.pi
        with suppress(lull.AdmissionError, lull.StaleContextError):  # by an abort or a reload
            if kind in ("prompt", "queued"):
                await self.agent.session.submit(text, deliver_as="steer" if kind == "prompt" else "follow_up")
            elif kind == "continuation":
                await pi.schedule_continuation(text, delay=3)
            elif kind == "user":
                await pi.send_user_message(text)
            else:
                await pi.send_message(text, deliver_as=kind.replace("wake", "steer"), wake=kind == "wake")
            if text not in self.admitted:
                self.wrong.append(f"{text} was accepted without a trace")

    def ask(self, change, **options):
        number = len(self.handles)

        async def callback(ctx):
            if self.open_runs or self.open_requests or self.due or self.in_callback is not None:
                pending = f"runs {self.open_runs}, requests {self.open_requests}, messages {sorted(self.due)}"
                self.wrong.append(f"a callback ran while work was pending: {pending}")
            self.ran.append(number)
            self.in_callback = number
            try:
                await self.change(change, ctx)
            finally:
                self.in_callback, self.may_run = None, False

        with suppress(lull.StaleContextError):
            self.handles.append((self.pi.run_when_idle(callback, **options), options["last"]))

    async def change(self, change, ctx):
        entries, others = ctx.session.entries(), [path for path in self.files() if path != ctx.session.path]
        if change.startswith("send"):
            await self.send_one("user")
        if change == "send and wait":
            self.may_run = True
            await ctx.wait_for_idle()
        elif change == "fail":
            raise ValueError("on purpose")
        elif change == "linger":
            await asyncio.sleep(2)
        elif change == "tree" and entries:
            await ctx.navigate_tree(entries[len(entries) // 2].id, summarize=len(entries) % 2 == 0)
        elif change == "switch" and others:
            await ctx.switch_session(others[0])
        elif change in ("new", "fork", "compact", "reload"):
            await getattr(ctx, change.replace("new", "new_session"))()

    def files(self):
        return sorted(self.agent.home.glob("sessions/*/*.jsonl"))

    @rule(
        replies=st.lists(st.sampled_from(list(REPLIES)), max_size=3),
        kind=st.sampled_from(["prompt", "queued"]),
        pause=pauses,
    )
    def type_in(self, replies, kind, pause):
        self.replies += replies
        self.do(self.send_one(kind), pause)

    @rule(kinds=st.lists(st.sampled_from(SENDS), min_size=1, max_size=2), pause=pauses)
    def send(self, kinds, pause):
        async def at_once():
            await asyncio.gather(*map(self.send_one, kinds))

        self.do(at_once(), pause)

    @rule(change=st.sampled_from(CHANGES), last=st.booleans(), cancel_on_abort=st.booleans(), pause=pauses)
    def callback(self, change, last, cancel_on_abort, pause):
        async def ask():
            self.ask(change, last=last, cancel_on_abort=cancel_on_abort)

        self.do(ask(), pause)

    @rule(pause=pauses)
    def abort(self, pause):
        async def abort():
            self.due.clear()
            self.agent.session.abort()

        self.do(abort(), pause)

    @rule(seconds=st.sampled_from([0.1, 0.3, 1, 2.5, 10]), pause=pauses)
    def wait(self, seconds, pause):
        self.do(asyncio.sleep(seconds), pause)

    @rule()
    def reopen(self):
        self.open_again()

    def open_again(self, **options):
        self.do(self.agent.reopen(**options))
        self.due = set()
        self.agent.session.listen(self.hear)

    @invariant()
    def nothing_went_wrong(self):
        assert not self.wrong

    def teardown(self):
        try:
            if self.agent and not self.wrong:
                self.check_the_end()
        finally:
            self.do(self.stack.aclose())
            self.loop.close()
            self.folder.cleanup()

    def check_the_end(self):
        self.do(asyncio.wait_for(self.agent.session.wait_for_idle(), 3600))
        assert self.agent.session.status() == []
        assert not self.due
        assert not self.open_runs
        assert all(handle.state not in ("waiting", "running") for handle, _ in self.handles)
        assert {n for n, (handle, _) in enumerate(self.handles) if handle.state == "done"} <= set(self.ran)
        assert len(set(self.ran)) == len(self.ran)
        ordinary = [number for number in self.ran if not self.handles[number][1]]
        assert ordinary == sorted(ordinary)

        self.replies.clear()
        for path in self.files():  # whatever is parked, or waits in another session, goes with that one's next run
            self.open_again(session=path)
            self.do(self.agent.prompt("flush"))
        lines = [json.loads(line) for path in self.files() for line in path.read_text().splitlines()]
        deliveries = {
            row["id"]: lull.Entry(row).message.text for row in lines if "inboxKey" in row
        }  # forks copy entries
        fates = Counter([*deliveries.values(), *self.removed])
        assert {text: fates[text] for text in self.admitted} == dict.fromkeys(self.admitted, 1)
        assert not self.wrong


@pytest.mark.timeout(0 if SCHEDULES else 120)
def test_every_schedule_keeps_the_promises():
    options = settings(
        max_examples=SCHEDULES or 80, stateful_step_count=30, derandomize=not SCHEDULES, phases=[Phase.generate]
    )
    run_state_machine_as_test(Schedules, settings=options)


def test_the_schedules_notice_a_driver_that_overlooks_continuations(monkeypatch):
    def only_what_can_start_now(driver):
        return driver._current.inbox.next_input(driver._loop.time()) is not None

    monkeypatch.setattr(Driver, "run_is_due", property(only_what_can_start_now))
    # The broken driver can spin until a continuation is due, so time must pass while the loop is busy too.
    monkeypatch.setattr(JumpingLoop, "seconds_a_turn", 0.001)
    options = settings(max_examples=300, stateful_step_count=30, phases=[Phase.generate], report_multiple_bugs=False)

    with pytest.raises(AssertionError, match="continuation"):
        run_state_machine_as_test(Schedules, settings=options)
