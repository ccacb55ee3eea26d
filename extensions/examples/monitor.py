"""Watches a log file, and has the agent look into new errors when it is idle. Run Lull with `--heartbeat 60`."""

from lull import Context, ExtensionAPI, Heartbeat, SessionStart


def setup(pi: ExtensionAPI) -> None:
    """Poll the log in a job, and hand new errors to the next heartbeat."""
    known: set[str] = set()
    fresh: list[str] = []

    async def poll(ctx: Context) -> None:
        tail = await pi.exec(["tail", "-n", "200", "--", pi.settings.get("file", "app.log")])
        for line in tail.output.split("\n"):
            if "ERROR" in line and line not in known:
                known.add(line)
                fresh.append(line)
        if fresh:
            ctx.ui.set_status("monitor", f"{len(fresh)} new in the log")

    async def clear_status_after_runs() -> None:
        async for _ in pi.subscribe("agent_settled"):
            if not fresh:
                pi.context.ui.set_status("monitor", None)

    @pi.on("session_start")
    def watch(event: SessionStart, ctx: Context) -> None:
        pi.schedule_job("poll", poll, after=0, every=pi.settings.get("seconds", 10))  # a job ends with its session

    @pi.on("heartbeat")
    def report(event: Heartbeat, ctx: Context) -> None:
        if fresh:
            event.append("New errors in the log. Find their cause:\n" + "\n".join(fresh))
            fresh.clear()

    pi.spawn(clear_status_after_runs())
