"""The extension of the soak: whenever Lull is idle it changes something, takes a sample and sends the next prompt."""

import asyncio
import json
import os
import subprocess
import threading

CHANGES = ("reload", "compact", "new session", "fork", "go back", "new session", "switch back", "abort", "new session")


def sample():
    """Count what this process holds now."""
    ps = subprocess.Popen(["ps", "-axo", "pid=,ppid=,rss="], stdout=subprocess.PIPE, text=True)
    rows = [tuple(map(int, line.split())) for line in ps.communicate()[0].splitlines()]
    children = [pid for pid, parent, _ in rows if parent == os.getpid() and pid != ps.pid]
    return {
        "tasks": len(asyncio.tasks.all_tasks()),  # `asyncio.all_tasks` shows an extension only its own
        "child processes": len(children),
        "open files": len(os.listdir("/dev/fd")),
        "threads": threading.active_count(),
        "megabytes": next(size for pid, _, size in rows if pid == os.getpid()) // 1000,
    }


def setup(pi):
    memory = pi.memory

    def note(**record):
        with open(os.environ["SOAK_JOURNAL"], "a") as journal:
            journal.write(json.dumps(record) + "\n")

    async def go_on(ctx):
        memory["round"] = memory.get("round", -1) + 1
        change = CHANGES[memory["round"] % len(CHANGES)]
        memory["change"] = change
        note(change=change)
        if change == "reload":
            await ctx.reload(continue_with="Go on.")
            return
        try:
            if change == "compact":
                await ctx.compact()
            elif change == "fork":
                await ctx.fork()
            elif change == "go back":
                await ctx.navigate_tree(ctx.session.branch()[0].id)
            elif change == "switch back":
                await ctx.switch_session(memory["left"])
            elif change == "new session":
                memory["left"] = ctx.session.path
                await ctx.new_session()
                await asyncio.sleep(0.1)  # for the screen to be drawn
                note(sample=sample())  # always at this point, where a session holds nothing
        finally:
            await pi.send_user_message("Go on.")

    @pi.on("agent_settled")
    def settled(event, ctx):
        pi.run_when_idle(go_on, key="soak")

    @pi.on("turn_end")
    def count(event, ctx):
        note(step=1)

    @pi.on("tool_execution_update")
    def interrupt(event, ctx):
        if memory.get("change") == "abort":
            ctx.abort()
