"""The crash test for a detached session: its terminal is dropped, its client is killed, or its process is."""

import os
import signal
import time

from chain import Chain
from processes import descendants
from rig import ENTER, READY, choose
from running_app import LullProcess

KINDS_OF_WORK = {"tool work": 45, "short runs": 30, "long reply": 15, "attaching": 10}  # with their weights
ENDINGS = ("terminal dropped", "client killed", "process killed")


class DetachedChain(Chain):
    """A series of mishaps to one detached session, which is started again only when its process was killed."""

    _pid = None  # of the session's process, while it runs
    _id = ""  # as `--detach` printed it

    def _kill_one(self):
        kind = choose(self._random, KINDS_OF_WORK)
        ending = self._random.choice(ENDINGS)
        moment = self._random.random()
        self.counts.update([ending, f"in {kind}"])
        self._model.slow = kind == "long reply"
        self._model.brief = kind == "short runs"
        if self._pid is None and not self._start_detached():
            return

        app = self._attach_and_keep_busy(kind, moment)
        if ending == "terminal dropped":
            ended = app.drop_terminal()
        elif ending == "client killed":
            ended = app.end(signal.SIGKILL)
        else:
            self._end_session(lambda: os.kill(self._pid, signal.SIGKILL))
            # A client that had not connected yet opens the stored session, and stays.
            ended = app.end(None if READY in app.output else signal.SIGKILL)
            self._end_orphans()
        if not ended:
            self._fault("hung", app)
        if "Traceback" in app.text:
            self._fault("crashed", app)
        self._acknowledged |= {word for word in app.shown if word[0] == "P"}
        self._check_files()

    def _start_detached(self):
        """Go on with the last session, detached. Returns whether it started."""
        word = self._word()
        self._id = self._command(*self._argv, "--detach", "-c", word).strip()
        if not self._id:
            return False
        self._acknowledged.add(word.upper())
        self._pid = int(self._read_journal()["process"][-1])
        return True

    def _attach_and_keep_busy(self, kind, moment):
        began = time.monotonic()
        app = LullProcess([self._lull, "--attach", self._id], self._project, self._env)
        if kind == "attaching":
            app.watch(moment * self._start_seconds)
        elif app.until(lambda: READY in app.output):
            self._start_seconds = time.monotonic() - began
            if self._pid not in descendants():
                self._fault("ended with the terminal", app)
            app.send(f" {self._word()}{ENTER}")
            self._type(app, 1.2 * moment)
        else:
            self._fault("unopenable", app)
        return app

    def _finish(self):
        if self._pid:
            self._end_session(lambda: self._command(self._lull, "--stop", self._id))
            self._end_orphans()
        super()._finish()

    def _end_session(self, end):
        """Call `end`, unless the session has ended when it should not have."""
        if self._pid in descendants():
            end()
        else:
            self.faults["ended with the terminal"].append(self._pid)
        self._pid = None
