"""What the sandbox adds to a command: `python benchmarks/sandbox.py REPOSITORY`. Nothing in it is changed.

A scripted model runs `true` many times in one run. In the mode `edits` an allow rule lets it run outside; in `auto` it
runs in the sandbox. The two take turns, so that load hits both alike. Exit status: 1 if the target is missed.
"""

import argparse
import asyncio
import statistics
import sys
import tempfile
import time
from pathlib import Path

from lull import Notice, ToolExecutionEnd, ToolExecutionStart
from lull.testing import call, open_agent, say

TARGET_MS = 20
WHERE = 'echo "inside=$LULL_SANDBOX"'
SETTINGS = {"edits": '[extensions.permissions]\nallow = ["bash"]\n', "auto": ""}


async def time_commands(repository: Path, mode: str, count: int) -> list[float]:
    """Return the milliseconds from each call's start, before it is judged, to its result."""
    times: list[float] = []
    started = 0.0

    def hear(event: Notice) -> None:
        nonlocal started
        if isinstance(event, ToolExecutionStart):
            started = time.perf_counter()
        elif isinstance(event, ToolExecutionEnd):
            times.append((time.perf_counter() - started) * 1000)

    with tempfile.TemporaryDirectory() as home:
        Path(home, "settings.toml").write_text(SETTINGS[mode])
        async with open_agent(
            cwd=repository, home=home, permissions=mode, discover_extensions=True, on_event=hear, max_steps=count + 2
        ) as agent:
            calls = [call("bash", command=f"true {number}") for number in range(count)]
            agent.model.script(*calls, call("bash", command=WHERE), say("Done."))
            await agent.prompt("go")
            if agent.sent()[-1] != {"edits": "inside=", "auto": "inside=1"}[mode]:
                sys.exit(f"in the mode {mode}, the command did not run where it should: {agent.sent()[-1]}")
    return times[:count]


async def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("repository", type=Path)
    parser.add_argument("--commands", type=int, default=30)
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()

    samples: dict[str, list[list[float]]] = {mode: [] for mode in SETTINGS}
    for _ in range(args.runs):
        for mode, runs in samples.items():
            runs.append(await time_commands(args.repository.resolve(), mode, args.commands))

    medians = {}
    print("| Mode | First command, ms | Later ones: median, ms | fastest, ms |\n|---|--:|--:|--:|")
    for mode, runs in samples.items():
        later = [taken for run in runs for taken in run[1:]]
        medians[mode] = statistics.median(later)
        first = statistics.median(run[0] for run in runs)
        print(f"| {mode} | {first:.0f} | {medians[mode]:.1f} | {min(later):.1f} |")
    added = medians["auto"] - medians["edits"]
    print(f"\nThe sandbox adds {added:.1f} ms to a command; the target is {TARGET_MS}.")
    return int(added > TARGET_MS)


if __name__ == "__main__":
    sys.exit(asyncio.run(main()))
