"""Keeps the terminal app working against a failing server, and reports what grew: python benchmarks/soak"""

import argparse
import json
import os
import signal
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from random import Random

HERE = Path(__file__).resolve().parent
sys.path[:0] = [str(HERE.parent), str(HERE.parents[1] / "tests")]

from crash.running_app import LullProcess  # noqa: E402

from support.servers import APIS, FakeServer, Turn, call, fail, say  # noqa: E402

MUST_NOT_GROW = ("tasks", "child processes", "open files")
MEMORY_GROWTH = 1.3  # caches fill, so some is allowed
SETTINGS = "[retry]\nbase_delay = 0.001\n[timeouts]\nidle = 0.2\nheaders = 0.3\n"
FAULTS = {
    "rate limit": fail(429, "slow down", headers={"retry-after": "0"}),
    "server error": fail(503),
    "refusal": fail(400, "no"),
    "overflow": fail(400, "prompt is too long: the maximum context length is exceeded", code="context_length_exceeded"),
    "junk": Turn(body=b"data: {]\n\n"),
    "broken arguments": Turn(calls=[("write", '{"path": "a.txt", "content": "cut')]),
    **{f"stream {fault}": say("Half of this arrives.", fault=fault) for fault in ("cut", "end", "error", "stall")},
    "silence": say("Nothing arrives.", fault="silence"),
}


class Model:
    """Answers each request at random, with a call, some words or a fault."""

    def __init__(self, seed):
        self._random = Random(seed)
        self.counts = Counter()

    def __call__(self, request):
        random = self._random
        self.counts["requests"] += 1
        if self.counts["requests"] == 1:  # the first command starts the one process that watches them all
            return call("bash", command="true")
        if random.random() < 0.2:
            self.counts["faults"] += 1
            return FAULTS[random.choice(list(FAULTS))]
        if not request.json.get("tools") or random.random() < 0.1:
            return say("That is **all**.\n\n```python\nprint(1)\n```")
        number = random.randrange(10**6)
        turns = [
            call("read", path="notes.txt"),
            call("read", path=f"missing-{number}"),
            call("grep", pattern=str(number)),
            call("edit", path="notes.txt", edits=[{"oldText": "END", "newText": f"{number}\nEND"}]),
            call("bash", command=f"echo {number}; sleep 0.02"),
            call("bash", command="seq 30000"),
            call("bash", command="sleep 60", timeout=0.05),
            call("bash_background", command="sleep 60"),
            call("task", prompt="Look around."),
        ]
        return random.choices(turns, [30, 10, 5, 5, 8, 1, 1, 1, 1])[0]


def soak(options, folder):
    """Run Lull for the given steps. Returns the counts, the samples and the errors."""
    for name in "home", "project":
        (folder / name).mkdir()
    (folder / "home" / "settings.toml").write_text(SETTINGS)
    (folder / "project" / "notes.txt").write_text("END\n")
    journal = folder / "journal"
    journal.touch()
    env = {name: os.environ[name] for name in os.environ if name.startswith(("PATH", "PYTHON", "LANG"))}
    env |= {"HOME": str(folder), "LULL_HOME": str(folder / "home"), "SOAK_JOURNAL": str(journal), "TERM": "xterm"}
    with FakeServer(options.api) as server:
        model = Model(options.seed)
        server.default = model
        flags = [*server.flags, "--permissions", "all", "-e", str(HERE / "pacer.py"), *options.flags]
        app = LullProcess([options.lull, *flags, "Start."], folder / "project", env)
        steps = 0
        while steps < options.steps or journal.read_text().count('"sample"') < 4:
            app.watch(0.2)
            if not app.until(lambda steps=steps: journal.read_text().count('"step"') > steps):
                app.end(signal.SIGKILL)
                sys.exit(f"Lull ended or hung after {steps} steps: {' '.join(app.text.split())[-2000:]}")
            steps = journal.read_text().count('"step"')
            app.output = app.output[-20_000:]
            del server.requests[:-10]
        app.end(signal.SIGTERM)
    records = [json.loads(line) for line in journal.read_text().splitlines()]
    counts = model.counts + Counter(record["change"] for record in records if "change" in record)
    logs = [path.read_text() for path in folder.glob("home/logs/*")]
    errors = server.rejected + [log for log in logs if "unexpected" in log or "never retrieved" in log]
    return {"steps": steps, **counts}, [record["sample"] for record in records if "sample" in record], errors


def main():
    """Run the soak, print the report, and return the exit status."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=5_000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--api", choices=APIS, default=APIS[0])
    parser.add_argument("--lull", default=str(Path(sys.executable).with_name("lull")))
    parser.add_argument("flags", nargs="*", help="for Lull, after --")
    options = parser.parse_args()
    began = time.monotonic()
    with tempfile.TemporaryDirectory(prefix="lull-soak-") as folder:
        counts, samples, errors = soak(options, Path(folder).resolve())
    quarter = max(len(samples) // 4, 2)
    ranges = {}
    for what in samples[0]:
        first = [sample[what] for sample in samples[:quarter]]
        last = [sample[what] for sample in samples[-quarter:]]
        ranges[what] = {"first quarter": [min(first), max(first)], "last quarter": [min(last), max(last)]}
    grew = [what for what in MUST_NOT_GROW if ranges[what]["last quarter"][0] > ranges[what]["first quarter"][1]]
    if ranges["megabytes"]["last quarter"][0] > ranges["megabytes"]["first quarter"][1] * MEMORY_GROWTH:
        grew.append("megabytes")
    seconds = round(time.monotonic() - began)
    print(json.dumps({"grew": grew, "errors": errors, **ranges, "covered": counts, "seconds": seconds}, indent=2))
    return 1 if grew or errors else 0


if __name__ == "__main__":
    sys.exit(main())
