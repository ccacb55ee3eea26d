"""The crash test for the sandbox: Lull is killed while it starts one, or runs commands inside."""

from chain import Chain
from rig import ENTER


class SandboxChain(Chain):
    """A chain in the default permission mode, in which the model's first answer to each prompt is a command."""

    permissions = "auto"

    def _choose_kind(self):
        return "sandbox"

    def _start_and_keep_busy(self, kind, moment):
        app = self._start("-c")
        commands = len(self._read_journal()["ran"])
        requests = len(self._server.requests)
        if not self._open(app):
            return app
        app.send(f" {self._word()}{ENTER}")
        if self._random.random() < 0.3:  # the probe runs and the sandbox starts after the first reply
            app.until(lambda: len(self._server.requests) > requests)
        elif not app.until(lambda: len(self._read_journal()["ran"]) > commands):
            self._fault("no sandbox", app)
        app.watch(moment / 2)
        return app

    def _finish(self):
        super()._finish()
        journal = self._read_journal()
        self.faults["no sandbox"] += sorted(set(journal["ran"]) - set(journal["sandboxed"]))
