"""Peak memory and CPU time of going on with long sessions, and of exporting them: python benchmarks/memory.py

LULL names the command to measure. Each session is written to a temporary folder, and the largest takes 0.7 GB there.
Exit status: 1 if Lull fails where it should not, or with anything but one line where it must.
"""

import os
import resource
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from typing import NamedTuple

import fixtures
import long_sessions
from fixtures import Json
from mock_server import Mock

MB = 1_000_000
CAP_BYTES = 500 * MB  # of address space, which every run gets


def talk(count: int, result_bytes: int = 0) -> Iterator[Json]:
    """Ordinary turns. `result_bytes` makes each tool's result that long."""
    content = [{"type": "text", "text": fixtures.code(result_bytes)}]
    for message in islice(cycle(fixtures.history(1000)), count):
        if result_bytes and message["role"] == "toolResult":
            yield message | {"content": content}
        else:
            yield message


def screenshots(count: int) -> Iterator[Json]:
    """Prompts with an image of 3 MB each, and then some ordinary turns."""
    image = {"type": "image", "mimeType": "image/png", "data": "A" * 3 * MB}
    for _ in range(count):
        yield {"role": "user", "content": [image]}
    yield from talk(long_sessions.KEPT_MESSAGES)


SESSIONS: dict[str, Callable[[], Iterator[Json]]] = {
    "1,000 messages": partial(talk, 1000),
    "100,000 messages": partial(talk, 100_000),
    "long results": partial(talk, 32_000, 50_000),
    "more long results": partial(talk, 46_000, 50_000),
    "120 screenshots": partial(screenshots, 120),
}
EXPORTED = ("long results", "120 screenshots")


class Ending(NamedTuple):
    """How one run of Lull ended, and what it used."""

    status: int
    errors: str
    usage: resource.struct_rusage


def run_lull(folder: Path, *arguments: str) -> Ending:
    """Run Lull under the cap."""
    command = ["sh", "-c", f'ulimit -v {CAP_BYTES // 1024} && exec "$@"', "sh", os.environ.get("LULL", "lull")]
    environment = os.environ | {"LULL_HOME": str(folder / "home")}
    nothing = subprocess.DEVNULL
    with subprocess.Popen(
        [*command, *arguments], cwd=folder, env=environment, stdin=nothing, stdout=nothing, stderr=subprocess.PIPE
    ) as process:
        assert process.stderr is not None
        errors = process.stderr.read().decode()
        _, status, usage = os.wait4(process.pid, 0)
    return Ending(status, errors, usage)


def go_on(session: Path, url: str, window: int) -> Ending:
    """Send one prompt in the session."""
    model = ["--base-url", url, "--api", "openai-chat", "--model", "mock", "--context-window", str(window)]
    return run_lull(session.parent, *model, "--session", str(session), "-p", "go on")


def print_row(name: str, session: Path, work: str, ending: Ending) -> None:
    """Print what a run used, or exit if it failed."""
    if ending.status:
        sys.exit(f"Lull failed to {work} with {name}: {ending.errors}")
    peak = ending.usage.ru_maxrss * 1024 / MB
    cpu = ending.usage.ru_utime + ending.usage.ru_stime
    print(f"| {name} | {session.stat().st_size / MB:.0f} | {work} | {peak:.0f} | {cpu:.2f} |", flush=True)


def main() -> None:
    """Print the rows for each session, and then how one ends that cannot fit."""
    url = Mock().url
    print("| Compacted session | File, MB | Work | Peak memory, MB | CPU, s |\n|---|--:|---|--:|--:|")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch).resolve()
        session = folder / "long.jsonl"
        for name, messages in SESSIONS.items():
            long_sessions.write(session, folder, messages())
            print_row(name, session, "go on", go_on(session, url, 200_000))
            if name in EXPORTED:
                print_row(name, session, "export", run_lull(folder, "export", str(session)))
        long_sessions.write(session, folder, SESSIONS["more long results"](), compacted=False)
        ending = go_on(session, url, 1000 * MB)
    print(f"\nNever compacted, and larger than the cap: {ending.errors}", end="")
    if not ending.status or len(ending.errors.splitlines()) != 1:
        sys.exit(1)


if __name__ == "__main__":
    main()
