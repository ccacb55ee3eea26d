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
from pathlib import Path
from random import Random

from life import PATIENCE, Life
from model import FILES, FILLER, MARK, Model, marks

from support.servers_rules import problem

SIGNALS = (signal.SIGKILL, signal.SIGKILL, signal.SIGTERM, signal.SIGHUP)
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
        self._model.busy = False
        self._send_the_draft()
        self._judge(self._ask_every_session())
        self._inspect_the_machine()

    def _kill_one(self):
        """Start Lull, keep it busy in a random way, and end it with a random signal."""
        random = self._random
        kind = random.choices(["tool work", "short runs", "long reply", "start", "print"], [40, 30, 12, 9, 9])[0]
        number = random.choice(SIGNALS)
        share = random.random()
        self.counts.update(["points", number.name, f"in {kind}"])
        self._model.slow = kind == "long reply"
        self._model.last = None
        self._model.brief = kind == "short runs"
        requests = len(self._server.requests)
        life = Life([*self._argv, "-c", *(["-p", self._word()] * (kind == "print"))], self._project, self._env)
        if kind == "start":
            life.watch(share * self._start_seconds)
        elif kind == "print":
            self._streaming = {}  # it would no longer be the last thing on the screen
            if not life.until(lambda: len(self._server.requests) > requests):
                self._fault("unopenable", life)
            self._fill_the_disk()
            life.watch(share / 3)
        elif self._open(life):
            life.send(f" {self._word()}{ENTER}")
            self._type(life, 0.6 * self._model.slow + 1.2 * share)
            if self._fill_the_disk():
                self._type(life, 0.8 * random.random())
        killed = time.monotonic()
        if not life.end(number):
            self._fault("hung", life)
        statuses = [-number, 128 + number]
        if kind == "print":
            statuses.append(0)  # it may have finished first
            if self._filler:
                statuses.append(1)  # or failed on the full disk
        if life.process.returncode not in statuses or re.search("Traceback|unexpected ", life.text):
            self._fault("crashed", life)
        self._note_screen(life, killed)
        if self._filler:
            self.counts["full disks that the screen told of"] += "No space left" in life.text
            self._filler.unlink(missing_ok=True)
        for name in FILES:
            if not self._settle(lambda name=name: self._is_whole(name)):
                self.faults["torn files"].append(name)

    def _fill_the_disk(self):
        if self._filler:
            self.counts["full disks"] += 1
            with suppress(OSError), self._filler.open("wb", buffering=0) as file:
                while True:
                    file.write(bytes(1 << 20))
        return self._filler

    def _open(self, life):
        began = time.monotonic()
        requests = len(self._server.requests)
        if not life.until(lambda: READY in life.output):
            return self._fault("unopenable", life)
        self._start_seconds = time.monotonic() - began
        life.watch(self._random.choice([0.04, 0.04, 0.04, 0.25]))
        if any(request.port not in self._ports(requests) for request in self._server.requests[requests:]):
            self._fault("unasked requests", life)
        if self._streaming:
            oldest = max(self._streaming.values())
            if oldest > 0.5:  # some of it must be there, so give a slow machine the time to draw it
                deadline = time.monotonic() + 2
                life.until(lambda: self._streaming.keys() & life.shown.keys() or time.monotonic() > deadline)
            missing = [age for word, age in self._streaming.items() if word not in life.shown]
            self.ages["partial reply"].append(max(missing, default=0))
            self._streaming = {}
        life.send(ENTER)  # whatever came back to the editor
        return True

    def _ports(self, requests):
        """The connections of earlier processes, on which a last request may still arrive."""
        return {request.port for request in self._server.requests[:requests]}

    def _type(self, life, seconds):
        random = Random(self._random.random())
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0:
            life.watch(min(left, random.expovariate(1 / 0.07)))
            if self._model.slow:
                keys = random.choices(["", ENTER, ALT_ENTER], [18, 1, 1])[0]
            else:
                commands = ["/compact", f"/roll {next(self._numbers)}", "/reload"]
                choices = [
                    "",
                    ENTER,
                    ALT_ENTER,
                    ESCAPE,
                    *(f"{ENTER}\x1b[200~{one}\x1b[201~{ENTER}" for one in commands),
                ]
                keys = random.choices(choices, [40, 25, 15, 6, 6, 25 if self._model.brief else 5, 2])[0]
            life.send(f" {self._word()}{keys}")
            life.watch(random.expovariate(1 / 0.005))  # so that some kills fall just after a key

    def _word(self):
        return f"p{next(self._numbers)}z"

    def _note_screen(self, life, killed):
        ages = {word: max(killed - when, 0) for word, when in life.shown.items()}
        self._acknowledged |= {word for word in ages if word[0] == "P"}
        self._typed.append({word.upper(): age for word, age in ages.items() if word[0] == "p"})
        if self._model.slow:
            self._streaming = {word: age for word, age in ages.items() if word.startswith(f"w{self._model.last}n")}

    def _send_the_draft(self):
        for path in self._project.parent.rglob("*.tmp"):  # Lull leaves fresh ones, which may be another process's
            os.utime(path, (0, time.time() - 120))
            self.counts["scratch files left by a kill"] += 1
        life = Life([*self._argv, "-c"], self._project, self._env)
        last = self._word()
        if self._open(life):
            life.send(f" {last}{ENTER}")
            if not life.until(lambda: last.upper() in life.shown):
                self._fault("unopenable", life)
        life.end(signal.SIGTERM)

    def _ask_every_session(self):
        found = Counter()
        server = self._server
        for session in json.loads(self._command(self._lull, "sessions", "--json") or "[]"):
            self.counts["sessions"] += 1
            if self._command(*self._argv, "--session", session["path"], "-p", "What is left?"):
                found.update(marks(server.requests[-1]))
        return found

    def _command(self, *argv):
        options = {"cwd": self._project, "env": self._env, "stdin": subprocess.DEVNULL, "timeout": PATIENCE}
        done = subprocess.run(argv, capture_output=True, text=True, **options)
        if done.returncode or "damaged" in done.stderr:
            self.faults["unopenable" if done.returncode else "damaged lines"].append(done.stderr)
        return "" if done.returncode else done.stdout

    def _judge(self, found):
        """Record what was lost, duplicated or run again, given the marks `found` in the sessions."""
        journal = self._read_journal()
        requests = [one for one in self._server.requests if len(one.raw) == int(one.headers.get("content-length", -1))]
        ran = Counter(journal["ran"] + [m for name in FILES for m in MARK.findall((self._project / name).read_text())])
        owed = {*self._acknowledged, *journal["accepted"], *ran, *(mark for one in requests for mark in marks(one))}
        self.faults["lost"] += sorted(owed - found.keys())
        self.faults["duplicated"] += sorted(mark for mark, times in found.items() if times > 1)
        self.faults["calls run again"] += [mark for mark, times in ran.items() if times > 1]
        self.faults["rejected requests"] += filter(None, (problem(request, None) for request in requests))
        results = {result for request in requests for result in request.results if not MARK.search(result)}
        self.faults["unexplained results"] += [
            text for text in results if not re.search("unknown|not run|withheld", text)
        ]
        names = {"P": "prompts", "M": "extension messages", "C": "calls", "R": "results", "A": "replies"}
        self.counts.update([names[mark[0]] for mark in owed] + journal["event"])
        for typed in filter(None, self._typed):
            self.ages["draft"].append(max((age for word, age in typed.items() if word not in found), default=0))

    def _inspect_the_machine(self):
        pids = self._read_journal()["pid"]
        self._settle(lambda: not _sleeping(pids))
        self.faults["surviving commands"] += (survivors := _sleeping(pids))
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

    def _settle(self, condition):
        """Lull's helper processes finish a save, and end the commands, just after it has died."""
        deadline = time.monotonic() + 5
        while not condition() and time.monotonic() < deadline:
            time.sleep(0.05)
        return condition()

    def _fault(self, kind, life):
        self.faults[kind].append(" ".join(life.text.split())[-1500:])


def _sleeping(pids):
    listed = subprocess.run(["ps", "-axo", "pid=,stat=,args="], capture_output=True, text=True).stdout
    rows = (line.split(None, 2) for line in listed.splitlines())
    return [pid for pid, state, command in rows if pid in pids and "Z" not in state and "sleep 60" in command]
