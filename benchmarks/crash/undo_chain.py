"""The crash test for `/undo`: Lull is killed while it takes back a command that changed many files.

When the model is next asked, the files and the conversation must both be as before the undo, or both as after it.
In the second case, `/redo` must bring the command's work back.
"""

import time

from model import marks
from rig import Rig, command_keys

from support.servers import call, say

FILES_OF_A_KIND = 20  # that the command changes, creates and deletes
CLEAR_LINE = "\x15"  # the prompt that the last point took back may still be in the editor
QUESTION = "WHAT IS LEFT?"


class UndoChain(Rig):
    """Each point is a new session, of one prompt and its undo."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self._server.default = self._reply
        self._number = 0  # of the point
        self._files_when_asked = None
        for name, text in files_after(0).items():
            (self._project / name).write_text(text)

    def _kill_one(self):
        self.counts["in undo"] += 1
        self._number += 1
        prompt = f"P{self._number}Z"
        before = self._files()
        after = files_after(self._number)
        app = self._start(prompt)
        if not app.until(lambda: f"A{self._number}Z" in app.text) or self._files() != after:
            self._fault("unexplained results", app)

        app.send(CLEAR_LINE + command_keys("/undo --yes"))
        self._wait_for_the_moment(app, after)
        self._kill(app)
        if self._files() not in (before, after):
            self.counts["restores cut short"] += 1

        self._age_scratch_files()
        self._command(*self._argv, "-c", "-p", QUESTION)
        is_undone = prompt not in marks(self._server.requests[-1])
        if self._files_when_asked != (before if is_undone else after):
            self.faults["half undone"].append(prompt)
        if is_undone:
            self._command(*self._argv, "-c", "-p", "/redo --yes")
            if self._files() != after:
                self.faults["lost"].append(f"the files of {prompt}")

    def _wait_for_the_moment(self, app, files):
        """Wait while the undo is being planned, or until it has reached one of the files."""
        if self._random.random() < 0.3:
            app.watch(0.2 * self._random.random())
            return
        name = self._random.choice(list(files))
        deadline = time.monotonic() + 20
        while self._read(name) == files[name] and time.monotonic() < deadline:
            app.watch(0.0005)
        if self._read(name) == files[name]:
            self._fault("hung", app)

    def _reply(self, request):
        if QUESTION in request.raw.decode():
            self._files_when_asked = self._files()
            return say("Quiet now.")
        if request.results:
            return say(f"A{self._number}Z")
        writes = [f"printf '{text}' > {name}" for name, text in files_after(self._number).items()]
        return call("bash", command="; ".join([f"rm {self._number - 1}-*.txt", *writes]))

    def _files(self):
        return {path.name: self._read(path.name) for path in self._project.glob("*.txt")}

    def _read(self, name):
        try:
            return (self._project / name).read_text()
        except FileNotFoundError:
            return None


def files_after(number):
    """The project's files after that many commands. Each changes the same ones, and replaces the rest with others."""
    names = [f"{prefix}-{index}.txt" for prefix in ("same", number) for index in range(FILES_OF_A_KIND)]
    return {name: f"{name} of command {number}\n" for name in names}
