"""The extension of the crash test: it sends messages, rolls over, and notes in a journal what Lull called finished."""

import os
import re
from contextlib import suppress

from lull import AdmissionError

RESULT = re.compile(r"\b[AR]\d+Z")
DELIVERIES = ("steer", "follow_up", "next_run")


def setup(pi):
    def note(kind, mark):
        with open(os.environ["CRASH_JOURNAL"], "a") as journal:
            journal.write(f"{kind} {mark}\n")

    async def send(mark, **options):
        with suppress(AdmissionError):  # a session that is closing refuses it, and says so
            await pi.send_message(mark, **options)
            note("accepted", mark)

    @pi.on("session_start")
    def started(event, ctx):
        note("process", os.getpid())

    @pi.on("input")
    def shout(event, ctx):
        event.text = event.text.upper()  # which tells an accepted prompt from the editor's echo

    @pi.on("tool_result")
    def mark_result(event, ctx):
        event.text += "".join(f"\nR{number}Z" for number in set(re.findall(r"\bC(\d+)Z", str(event.args))))

    @pi.on("message_end")
    async def finished(event, ctx):
        if event.message.role == "toolResult" or getattr(event.message, "stop_reason", None) == "stop":
            for mark in RESULT.findall(event.message.text):
                note("accepted", mark)
                number = int(mark[1:-1])
                if mark.startswith("R") and number % 3 == 0:
                    await send(f"M{number}Z", deliver_as=DELIVERIES[number // 3 % len(DELIVERIES)])

    def subagent_finished(stop):
        for mark in RESULT.findall(stop["report"]):
            note("accepted", mark)

    pi.events.on("subagent:stop", subagent_finished)

    @pi.on("session_compact")
    def compacted(event, ctx):
        note("event", "compactions")

    @pi.register_command("roll")
    def roll(args, ctx):
        async def roll_over(ctx):
            await ctx.complete("Hand over.")
            if await ctx.new_session():
                note("event", "rollovers")
                await send(f"M{args.strip()}Z")

        pi.run_when_idle(roll_over, key="rollover")
