"""Kills and reopens Lull several times in one project, and then asks what is left.

The judge reads no session file or draft. What must be there is what the screen acknowledged, the server was sent, the
extension was told or a tool did. What is there is what the server gets once the editor and every session are sent on.
"""

import json
import os
import re
import signal
import time
from collections import Counter
from contextlib import suppress
from functools import partial
from random import Random

from model import FILES, FILLER, MARK, Model, marks
from processes import eventually
from rig import ENTER, READY, Rig, choose, command_keys
from running_app import ESCAPE

KINDS_OF_WORK = {"tool work": 40, "short runs": 30, "long reply": 12, "start": 9, "print": 9}  # with their weights
MARK_NAMES = {"P": "prompts", "M": "extension messages", "C": "calls", "R": "results", "A": "replies"}
ALT_ENTER = "\x1b[13;3u"


class Chain(Rig):
    """Kills in the midst of everyday work, each followed by a start that goes on with the last session."""

    permissions = "all"

    def __init__(self, lull, server, folder, seed, disk=None):
        """With `disk`, Lull's files and the project are there, and it fills up some time before each kill."""
        super().__init__(lull, server, folder, seed, disk)
        self._model = Model(Random(f"model {seed}"), self._numbers)
        server.default = self._model
        self._filler = disk / "filler" if disk else None
        for name in FILES:
            (self._project / name).write_text(f"{FILLER}END\n{FILLER}")
        os.link(self._project / FILES[1], self._project.with_name("other-name"))
        self._acknowledged = set()
        self._typed = []  # for each kill: how long before it each word was echoed
        self._streaming = {}  # the same for the words of the reply that the last kill cut off
        self._start_seconds = 0.5

    def _finish(self):
        self._model.busy = False
        self._send_the_draft()
        self._judge(self._ask_every_session())

    def _choose_kind(self):
        return choose(self._random, KINDS_OF_WORK)

    def _kill_one(self):
        kind = self._choose_kind()
        moment = self._random.random()  # how far into the work the kill falls
        self.counts[f"in {kind}"] += 1
        self._model.slow = kind == "long reply"
        self._model.last = None
        self._model.brief = kind == "short runs"
        self._model.commands_only = kind == "sandbox"

        app = self._start_and_keep_busy(kind, moment)
        killed = time.monotonic()
        self._kill(app, self._statuses_without_a_kill(kind))

        self._note_screen(app, killed)
        if self._filler:
            if "No space left" in app.text:
                self.counts["full disks that the screen told of"] += 1
            self._filler.unlink(missing_ok=True)
        self._check_files()

    def _check_files(self):
        for name in FILES:
            if not eventually(partial(self._is_whole, name)):
                self.faults["torn files"].append(name)

    def _start_and_keep_busy(self, kind, moment):
        """Start Lull, and return it at the moment for the kill."""
        requests = len(self._server.requests)
        app = self._start("-c", "-p", self._word()) if kind == "print" else self._start("-c")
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

    def _statuses_without_a_kill(self, kind):
        """`-p` may have finished first, or failed on the full disk."""
        if kind != "print":
            return ()
        return (0, 1) if self._filler else (0,)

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
        self._age_scratch_files()
        app = self._start("-c")
        if self._open(app):
            self._send_a_word(app)
            self._send_a_word(app)  # on a slow machine, a parked message returns to the editor after the first Enter
        app.end(signal.SIGTERM)

    def _send_a_word(self, app):
        """Send what the editor holds with one more word, and wait for the answer."""
        word = self._word()
        app.send(f" {word}{ENTER}")
        if not app.until(lambda: word.upper() in app.shown):
            self._fault("unopenable", app)

    def _ask_every_session(self):
        found = Counter()
        server = self._server
        for session in json.loads(self._command(self._lull, "sessions", "--json") or "[]"):
            self.counts["sessions"] += 1
            if self._command(*self._argv, "--session", session["path"], "-p", "What is left?"):
                found.update(marks(server.requests[-1]))
        return found

    def _judge(self, found):
        """Record what was lost, duplicated or run again, given the marks `found` in the sessions."""
        journal = self._read_journal()
        requests = self._whole_requests()
        ran = Counter(journal["ran"])
        for name in FILES:
            ran.update(MARK.findall((self._project / name).read_text()))
        owed = {*self._acknowledged, *journal["accepted"], *ran}
        for request in requests:
            owed.update(marks(request))

        self.faults["lost"] += sorted(owed - found.keys())
        self.faults["duplicated"] += sorted(mark for mark, times in found.items() if times > 1)
        self.faults["calls run again"] += [mark for mark, times in ran.items() if times > 1]
        self._judge_results(requests)

        self.counts.update(MARK_NAMES[mark[0]] for mark in owed)
        for typed in self._typed:
            if typed:
                missing = [age for word, age in typed.items() if word not in found]
                self.ages["draft"].append(max(missing, default=0))

    def _judge_results(self, requests):
        """Record the results that neither a tool nor a kill explains."""
        for text in {result for request in requests for result in request.results}:
            if not MARK.search(text) and not re.search("unknown|not run|withheld", text):
                self.faults["unexplained results"].append(text)

    def _is_whole(self, name):
        return re.sub(r"C\d+Z ", "", (self._project / name).read_text()) == f"{FILLER}END\n{FILLER}"
