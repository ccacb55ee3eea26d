"""Waits for what happens in other processes, which sends no event."""

import asyncio
import subprocess


async def eventually(check):
    async with asyncio.timeout(30):
        while not (found := check()):
            await asyncio.sleep(0.02)
    return found


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout.strip()
    return bool(state) and not state.startswith("Z")
