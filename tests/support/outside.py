"""Waits for what happens in other processes, which sends no event."""

import asyncio
import subprocess
from contextlib import suppress

from lull_runtime.storage.live_sessions import live_sessions
from lull_runtime.system.paths import Paths


async def eventually(check):
    async with asyncio.timeout(30):
        while not (found := check()):
            await asyncio.sleep(0.02)
    return found


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout.strip()
    return bool(state) and not state.startswith("Z")


def drafts():
    """The text of each saved draft. A running app may delete one at any moment."""
    texts = []
    for path in Paths.locate().data.glob("drafts/*.txt"):
        with suppress(FileNotFoundError):
            texts.append(path.read_text())
    return texts


def is_stored(text):
    """Whether a session's file holds the text. A reply is on the screen while it streams, which is sooner."""
    return any(text.encode() in path.read_bytes() for path in Paths.locate().sessions.glob("*/*.jsonl"))


def has_settled(reply):
    """Whether that reply is stored, and every open session is at rest."""
    return is_stored(reply) and {session.status for session in live_sessions(Paths.locate().live)} == {"idle"}
