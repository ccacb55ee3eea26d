"""Kills and reopens Lull several times in one project, and then asks what is left.

The judge reads no session file or draft. What must be there is what the screen acknowledged, the server was sent, the
extension was told or a tool did. What is there is what the server gets once the editor and every session are sent on.
"""

import itertools
import json
import os
import re
import signal
import subprocess
import time
from collections import Counter, defaultdict
from contextlib import suppress
from functools import partial
from pathlib import Path
from random import Random

from model import FILES, FILLER, MARK, Model, marks
from running_app import PATIENCE, LullProcess

from support.servers_rules import problem

SIGNALS = (signal.SIGKILL, signal.SIGKILL, signal.SIGTERM, signal.SIGHUP)
KINDS_OF_WORK = {"tool work": 40, "short runs": 30, "long reply": 12, "start": 9, "print": 9}  # with their weights
MARK_NAMES = {"P": "prompts", "M": "extension messages", "C": "calls", "R": "results", "A": "replies"}
ENTER = "\r"
ALT_ENTER = "\x1b[13;3u"
ESCAPE = "\x1b[27u"
READY = b"% of "  # the footer's figure for the context, which it shows once the session is open


class Chain:
    """A series of kills in one project, and the faults found after it."""

    def __init__(self, lull, server, folder, seed, disk=None):
        """With `disk`, Lull's files and the project are there, and it fills up some time before each kill."""
        self.faults = defaultdict(list)
        self.counts = Counter()
        self.ages = defaultdict(list)  # seconds
        self._random = Random(seed)
        self._numbers = itertools.count(1)
        self._server = server
        self._model = Model(Random(f"model {seed}"), self._numbers)
        server.default = self._model
        self._filler = disk / "filler" if disk else None
        self._journal = folder / "journal"
        folder = disk or folder
        self._project = folder / "project"
        self._home = folder / "home"
        self._project.mkdir(parents=True)
        self._journal.touch()
        for name in FILES:
            (self._project / name).write_text(f"{FILLER}END\n{FILLER}")
        os.link(self._project / FILES[1], folder / "other-name")
        self._lull = lull[0]
        self._argv = [*lull, *server.flags, "--permissions", "all", "-e", str(Path(__file__).with_name("witness.py"))]
        self._env = {name: os.environ[name] for name in os.environ if name.startswith(("PATH", "PYTHON", "LANG"))}
        self._env |= {"HOME": str(folder), "LULL_HOME": str(self._home), "CRASH_JOURNAL": str(self._journal)}
        self._env |= {"TERM": "xterm-256color"}
        self._acknowledged = set()
        self._typed = []  # for each kill: how long before it each word was echoed
        self._streaming = {}  # the same for the words of the reply that the last kill cut off
        self._start_seconds = 0.5

    def run(self, points):
        """Kill Lull `points` times, then compare what is left with what must be."""
        for _ in range(points):
            self._kill_one()
        self._stop_what_runs()
        self._model.busy = False
        self._send_the_draft()
        self._judge(self._ask_every_session())
        self._inspect_the_machine()

    def _stop_what_runs(self):
        """End any session that outlived its kill. Here, none does."""

    def _kill_one(self):
        """Start Lull, keep it busy in a random way, and end it with a random signal."""
        kind = choose(self._random, KINDS_OF_WORK)
        ending = self._random.choice(SIGNALS)
        moment = self._random.random()  # how far into the work the kill falls
        self.counts.update(["points", ending.name, f"in {kind}"])
        self._model.slow = kind == "long reply"
        self._model.last = None
        self._model.brief = kind == "short runs"

        app = self._start_and_keep_busy(kind, moment)
        killed = time.monotonic()
        if not app.end(ending):
            self._fault("hung", app)

        self._check_exit(app, kind, ending)
        self._note_screen(app, killed)
        if self._filler:
            if "No space left" in app.text:
                self.counts["full disks that the screen told of"] += 1
            self._filler.unlink(missing_ok=True)
        for name in FILES:
            if not eventually(partial(self._is_whole, name)):
                self.faults["torn files"].append(name)

    def _start_and_keep_busy(self, kind, moment):
        """Start Lull, and return it at the moment for the kill."""
        requests = len(self._server.requests)
        argv = [*self._argv, "-c"]
        if kind == "print":
            argv += ["-p", self._word()]
        app = LullProcess(argv, self._project, self._env)
        if kind == "start":
            app.watch(moment * self._start_seconds)
        elif kind == "print":
            self._streaming = {}  # it would no longer be the last thing on the screen
            if not app.until(lambda: len(self._server.requests) > requests):
                self._fault("unopenable", app)
            self._fill_the_disk()
            app.watch(moment / 3)
        elif self._open(app):
            app.send(f" {self._word()}{ENTER}")
            head_start = 0.6 if self._model.slow else 0
            self._type(app, head_start + 1.2 * moment)
            if self._filler:
                self._fill_the_disk()
                self._type(app, 0.8 * self._random.random())
        return app

    def _check_exit(self, app, kind, ending):
        statuses = [-ending, 128 + ending]
        if kind == "print":
            statuses.append(0)  # it may have finished first
            if self._filler:
                statuses.append(1)  # or failed on the full disk
        if app.process.returncode not in statuses or re.search("Traceback|unexpected ", app.text):
            self._fault("crashed", app)

    def _fill_the_disk(self):
        if not self._filler:
            return
        self.counts["full disks"] += 1
        with suppress(OSError), self._filler.open("wb", buffering=0) as file:
            while True:
                file.write(bytes(1 << 20))

    def _open(self, app):
        """Wait for the session, and check what came back after the last kill. Returns whether it opened."""
        began = time.monotonic()
        requests = len(self._server.requests)
        if not app.until(lambda: READY in app.output):
            self._fault("unopenable", app)
            return False
        self._start_seconds = time.monotonic() - began
        app.watch(self._random.choice([0.04, 0.04, 0.04, 0.25]))
        if any(request.port not in self._ports(requests) for request in self._server.requests[requests:]):
            self._fault("unasked requests", app)
        if self._streaming:
            oldest = max(self._streaming.values())
            if oldest > 0.5:  # some of it must be there, so give a slow machine the time to draw it
                deadline = time.monotonic() + 2
                app.until(lambda: self._streaming.keys() & app.shown.keys() or time.monotonic() > deadline)
            missing = [age for word, age in self._streaming.items() if word not in app.shown]
            self.ages["partial reply"].append(max(missing, default=0))
            self._streaming = {}
        app.send(ENTER)  # whatever came back to the editor
        return True

    def _ports(self, requests):
        """The connections of earlier processes, on which a last request may still arrive."""
        return {request.port for request in self._server.requests[:requests]}

    def _type(self, app, seconds):
        """Type marked words for this long, each followed by a random key or command."""
        random = Random(self._random.random())
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            app.watch(min(deadline - time.monotonic(), random.expovariate(1 / 0.07)))
            keys = choose(random, self._keys_after_a_word())
            app.send(f" {self._word()}{keys}")
            app.watch(random.expovariate(1 / 0.005))  # so that some kills fall just after a key

    def _keys_after_a_word(self):
        """What may be typed next, each with its weight."""
        if self._model.slow:
            return {"": 18, ENTER: 1, ALT_ENTER: 1}
        return {
            "": 40,
            ENTER: 25,
            ALT_ENTER: 15,
            ESCAPE: 6,
            command_keys("/compact"): 6,
            command_keys(f"/roll {next(self._numbers)}"): 25 if self._model.brief else 5,
            command_keys("/reload"): 2,
        }

    def _word(self):
        return f"p{next(self._numbers)}z"

    def _note_screen(self, app, killed):
        ages = {word: max(killed - when, 0) for word, when in app.shown.items()}
        self._acknowledged |= {word for word in ages if word[0] == "P"}
        self._typed.append({word.upper(): age for word, age in ages.items() if word[0] == "p"})
        if self._model.slow:
            self._streaming = {word: age for word, age in ages.items() if word.startswith(f"w{self._model.last}n")}

    def _send_the_draft(self):
        for path in self._project.parent.rglob("*.tmp"):  # Lull leaves fresh ones, which may be another process's
            os.utime(path, (0, time.time() - 120))
            self.counts["scratch files left by a kill"] += 1
        app = LullProcess([*self._argv, "-c"], self._project, self._env)
        last = self._word()
        if self._open(app):
            app.send(f" {last}{ENTER}")
            if not app.until(lambda: last.upper() in app.shown):
                self._fault("unopenable", app)
        app.end(signal.SIGTERM)

    def _ask_every_session(self):
        found = Counter()
        server = self._server
        for session in json.loads(self._command(self._lull, "sessions", "--json") or "[]"):
            self.counts["sessions"] += 1
            if self._command(*self._argv, "--session", session["path"], "-p", "What is left?"):
                found.update(marks(server.requests[-1]))
        return found

    def _command(self, *argv):
        """Run Lull without a terminal. Returns its output, or nothing if it failed."""
        options = {"cwd": self._project, "env": self._env, "stdin": subprocess.DEVNULL, "timeout": PATIENCE}
        done = subprocess.run(argv, capture_output=True, text=True, **options)
        if done.returncode:
            self.faults["unopenable"].append(done.stderr)
            return ""
        if "damaged" in done.stderr:
            self.faults["damaged lines"].append(done.stderr)
        return done.stdout

    def _judge(self, found):
        """Record what was lost, duplicated or run again, given the marks `found` in the sessions."""
        journal = self._read_journal()
        requests = [request for request in self._server.requests if arrived_whole(request)]
        ran = Counter(journal["ran"])
        for name in FILES:
            ran.update(MARK.findall((self._project / name).read_text()))
        owed = {*self._acknowledged, *journal["accepted"], *ran}
        for request in requests:
            owed.update(marks(request))

        self.faults["lost"] += sorted(owed - found.keys())
        self.faults["duplicated"] += sorted(mark for mark, times in found.items() if times > 1)
        self.faults["calls run again"] += [mark for mark, times in ran.items() if times > 1]
        self._judge_requests(requests)

        self.counts.update(MARK_NAMES[mark[0]] for mark in owed)
        self.counts.update(journal["event"])
        for typed in self._typed:
            if typed:
                missing = [age for word, age in typed.items() if word not in found]
                self.ages["draft"].append(max(missing, default=0))

    def _judge_requests(self, requests):
        """Record requests that a real server would reject, and results that neither a tool nor a kill explains."""
        results = set()
        for request in requests:
            results.update(request.results)
            rejection = problem(request, None)
            if rejection:
                self.faults["rejected requests"].append(rejection)
        for text in results:
            if not MARK.search(text) and not re.search("unknown|not run|withheld", text):
                self.faults["unexplained results"].append(text)

    def _inspect_the_machine(self):
        pids = self._read_journal()["pid"]
        eventually(lambda: not sleeping(pids))
        survivors = sleeping(pids)
        self.faults["surviving commands"] += survivors
        for pid in survivors:
            with suppress(OSError):
                os.kill(int(pid), signal.SIGKILL)
        self.faults["leftover files"] += [str(path) for path in self._project.parent.rglob("*.tmp")]
        logs = [path.read_text() for path in self._home.glob("logs/*")]
        self.faults["logged errors"] += [log for log in logs if "unexpected" in log or not self._filler]

    def _read_journal(self):
        journal = defaultdict(list)
        for line in self._journal.read_text().splitlines():
            kind, _, value = line.partition(" ")
            journal[kind].append(value)
        return journal

    def _is_whole(self, name):
        return re.sub(r"C\d+Z ", "", (self._project / name).read_text()) == f"{FILLER}END\n{FILLER}"

    def _fault(self, kind, app):
        self.faults[kind].append(" ".join(app.text.split())[-1500:])


def choose(random, weights):
    """Pick one of a dict's keys, whose values are their weights."""
    return random.choices(list(weights), list(weights.values()))[0]


def command_keys(command):
    """The keys that send what is in the editor, and then paste and send a slash command."""
    return f"{ENTER}\x1b[200~{command}\x1b[201~{ENTER}"


def arrived_whole(request):
    """Whether the kill left a request's body complete."""
    return len(request.raw) == int(request.headers.get("content-length", -1))


def eventually(condition):
    """Whether `condition()` comes true soon. Lull's helpers finish a save, and end commands, just after it has died."""
    deadline = time.monotonic() + 5
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
    return condition()


def sleeping(pids):
    """Those of the model's background commands that still run."""
    listed = subprocess.run(["ps", "-axo", "pid=,stat=,args="], capture_output=True, text=True).stdout
    rows = (line.split(None, 2) for line in listed.splitlines())
    return [pid for pid, state, command in rows if pid in pids and "Z" not in state and "sleep 60" in command]
