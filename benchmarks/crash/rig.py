"""What every chain of kills has: a repository, a way to run and kill Lull in it, and the faults found."""

import itertools
import os
import re
import signal
import subprocess
import time
from collections import Counter, defaultdict
from contextlib import suppress
from pathlib import Path
from random import Random

from processes import descendants, eventually
from running_app import PATIENCE, LullProcess

from support.servers_rules import problem

SIGNALS = (signal.SIGKILL, signal.SIGKILL, signal.SIGTERM, signal.SIGHUP)
ENTER = "\r"
READY = b"% of "  # the footer's figure for the context, which it shows once the session is open


class Rig:
    """A series of kills in one project. A subclass says what Lull is doing at each, and what must be left."""

    permissions = "auto"

    def __init__(self, lull, server, folder, seed, disk=None):
        """With `disk`, Lull's files and the project are there."""
        self.faults = defaultdict(list)
        self.counts = Counter()
        self.ages = defaultdict(list)  # seconds
        self._random = Random(seed)
        self._numbers = itertools.count(1)
        self._server = server
        self._disk = disk
        self._journal = folder / "notes/journal"
        self._project = (disk or folder) / "project"
        self._home = (disk or folder) / "home"
        for made in (self._journal.parent, self._project, self._home):
            made.mkdir(parents=True)
        self._journal.touch()
        (self._home / "settings.toml").write_text(f'extensions.sandbox.writable = ["{self._journal.parent}"]\n')
        self._lull = lull[0]
        witness = Path(__file__).with_name("witness.py")
        self._argv = [*lull, *server.flags, "--permissions", self.permissions, "-e", str(witness)]
        self._env = {name: os.environ[name] for name in os.environ if name.startswith(("PATH", "PYTHON", "LANG"))}
        self._env |= {"HOME": str(disk or folder), "LULL_HOME": str(self._home), "CRASH_JOURNAL": str(self._journal)}
        self._env |= {"TERM": "xterm-256color"}

    def run(self, points):
        """Kill Lull `points` times, then compare what is left with what must be."""
        self._command("git", "init")
        self._command("git", "add", ".")
        self._command("git", "-c", "user.name=A", "-c", "user.email=a@b.c", "commit", "--allow-empty", "-m", "First")
        for _ in range(points):
            self.counts["points"] += 1
            self._kill_one()
        self._finish()
        self._inspect_the_machine()

    def _kill_one(self):
        """Start Lull, keep it busy, and kill it."""
        raise NotImplementedError

    def _finish(self):
        """Judge what was not judged after each kill."""

    def _start(self, *arguments):
        return LullProcess([*self._argv, *arguments], self._project, self._env)

    def _kill(self, app, other_statuses=()):
        """End Lull with a random signal, and record a wrong exit and each process that outlives it."""
        ending = self._random.choice(SIGNALS)
        self.counts[ending.name] += 1
        if not app.end(ending):
            self._fault("hung", app)
        statuses = (-ending, 128 + ending, *other_statuses)
        if app.process.returncode not in statuses or re.search("Traceback|unexpected ", app.text):
            self._fault("crashed", app)
        self._end_orphans()

    def _end_orphans(self):
        if eventually(lambda: not descendants()):
            return
        for pid, command in descendants().items():
            self.faults["orphans"].append(command)
            with suppress(OSError):
                os.kill(pid, signal.SIGKILL)

    def _command(self, *argv):
        """Run a program without a terminal. Returns its output, or nothing if it failed."""
        options = {"cwd": self._project, "env": self._env, "stdin": subprocess.DEVNULL, "timeout": PATIENCE}
        done = subprocess.run(argv, capture_output=True, text=True, **options)
        if done.returncode:
            self.faults["unopenable"].append(done.stderr)
            return ""
        if "damaged" in done.stderr:
            self.faults["damaged lines"].append(done.stderr)
        return done.stdout

    def _whole_requests(self):
        """The requests whose body no kill has cut short."""
        return [one for one in self._server.requests if len(one.raw) == int(one.headers.get("content-length", -1))]

    def _scratch_files(self):
        """Those among the checkpoints' contents do not count: they are cleared with these, by age and size."""
        return [path for path in self._project.parent.rglob("*.tmp") if not path.match("rewind/contents/*")]

    def _age_scratch_files(self):
        """Make them old enough for the next Lull to remove. It leaves fresh ones, which may be another process's."""
        for path in self._scratch_files():
            for aged in (path, path.parent):  # a checkpoint tracker's folder goes as a whole
                os.utime(aged, (0, time.time() - 120))
            self.counts["scratch files left by a kill"] += 1

    def _inspect_the_machine(self):
        self._end_orphans()
        journal = self._read_journal()
        self.counts.update(journal["event"])
        self.counts["commands cut short"] += len(set(journal["ran"]) - set(journal["ended"]))
        self.faults["rejected requests"] += filter(None, (problem(one, None) for one in self._whole_requests()))
        self.faults["leftover files"] += [str(path) for path in self._scratch_files()]
        logs = [path.read_text() for path in self._home.glob("logs/*")]
        self.faults["logged errors"] += [log for log in logs if "unexpected" in log or not self._disk]

    def _read_journal(self):
        journal = defaultdict(list)
        for line in self._journal.read_text().splitlines():
            kind, _, value = line.partition(" ")
            journal[kind].append(value)
        return journal

    def _fault(self, kind, app):
        self.faults[kind].append(" ".join(app.text.split())[-1500:])


def choose(random, weights):
    """Pick one of a dict's keys, whose values are their weights."""
    return random.choices(list(weights), list(weights.values()))[0]


def command_keys(command):
    """The keys that send what is in the editor, and then paste and send a slash command."""
    return f"{ENTER}\x1b[200~{command}\x1b[201~{ENTER}"
