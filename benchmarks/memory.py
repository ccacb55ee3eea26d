"""Peak memory and CPU time of going on with long sessions: python benchmarks/memory.py [FOLDER]

LULL names the command to measure. The sessions take 0.9 GB; given a FOLDER, they are kept there for the next run.
"""

import json
import os
import resource
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import fixtures
from fixtures import Json
from mock_server import Mock

MB = 1_000_000
KEPT_MESSAGES = 8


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
    yield from talk(KEPT_MESSAGES)


SESSIONS: dict[str, Callable[[], Iterator[Json]]] = {
    "1,000 messages": partial(talk, 1000),
    "100,000 messages": partial(talk, 100_000),
    "long results": partial(talk, 32_000, 50_000),
    "120 screenshots": partial(screenshots, 120),
}


def write_compacted(path: Path, messages: Iterator[Json]) -> None:
    """Write a session of Lull's whose one compaction replaces all but the last messages."""
    header = {"type": "session", "version": 3, "lull": 1, "id": "long", "cwd": str(path.parent)}
    ids = []
    with path.open("w") as file:
        print(json.dumps(header), file=file)
        for row in fixtures.chain(messages):
            ids.append(row["id"])
            print(json.dumps(row), file=file)
        compaction = {"type": "compaction", "id": "summary", "parentId": ids[-1], "summary": "Much was done."}
        print(json.dumps(compaction | {"firstKeptEntryId": ids[-KEPT_MESSAGES]}), file=file)


def go_on(session: Path, url: str) -> resource.struct_rusage:
    """Send one prompt in the session, and return what the process used."""
    command = [os.environ.get("LULL", "lull"), "--base-url", url, "--api", "openai-chat", "--model", "mock"]
    command += ["--context-window", "200000", "--session", str(session), "-p", "go on"]
    environment = os.environ | {"LULL_HOME": str(session.parent / "home")}
    nothing = subprocess.DEVNULL
    with subprocess.Popen(command, cwd=session.parent, env=environment, stdin=nothing, stdout=nothing) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"Lull failed on {session}")
    return usage


def main() -> None:
    """Print a row for each session."""
    keep = len(sys.argv) > 1
    folder = Path(sys.argv[1] if keep else tempfile.mkdtemp()).resolve()
    url = Mock().url
    peak_unit = 1 if sys.platform == "darwin" else 1024
    print("| Compacted session | File, MB | Opening | Peak memory, MB | CPU, s |\n|---|--:|---|--:|--:|")
    try:
        for number, (name, messages) in enumerate(SESSIONS.items()):
            session = folder / f"{number}.jsonl"
            if not session.exists():
                write_compacted(session, messages())
            shutil.rmtree(folder / ".side", ignore_errors=True)
            for opening in ("first", "with the index"):
                usage = go_on(session, url)
                size = session.stat().st_size / MB
                peak = usage.ru_maxrss * peak_unit / MB
                cpu = usage.ru_utime + usage.ru_stime
                print(f"| {name} | {size:.0f} | {opening} | {peak:.0f} | {cpu:.2f} |", flush=True)
    finally:
        if not keep:
            shutil.rmtree(folder)


if __name__ == "__main__":
    main()
