"""Writes the hidden note that tells the model what has changed around it since its last request."""

from lull_runtime.agent.admissions import HOST, Admissions
from lull_runtime.agent.outside_edits import OutsideEdits
from lull_runtime.agent.session_facts import NOTE_KEY, SessionFacts
from lull_runtime.errors import AdmissionError
from lull_runtime.events import Origin
from lull_runtime.messages import CustomMessage, Json
from lull_runtime.storage.message_format import encode_message


class ChangeNotes:
    """Joins the changed facts and the changed files into one message."""

    def __init__(self, facts: SessionFacts, edits: OutsideEdits, admissions: Admissions) -> None:
        self.edits = edits
        self.facts = facts
        self._admissions = admissions

    async def before_run(self) -> list[Json]:
        """The note, if any, that goes before a run's input. Before the first, it waits for the facts instead."""
        await self.facts.prepare()
        return await self._note(self.facts.changes(with_branch=True), self.edits.take_note(look=True))

    async def before_step(self) -> list[Json]:
        """The note, if any, that goes before a request. In mid-run, a change of branch is the model's own."""
        return await self._note(self.facts.changes(with_branch=False), self.edits.take_note(look=False))

    async def _note(self, facts: dict[str, str], files: str) -> list[Json]:
        lines = [line for line in (*facts.values(), files) if line]
        if not lines:
            return []
        text = "\n".join(["[An update from Lull, which needs no answer]", *lines])
        try:
            text = await self._admissions.filter(text, Origin(None, "run_context"))
        except AdmissionError:  # the filter's own failure is reported, and the run can do without the note
            return []
        return [encode_message(CustomMessage(HOST, text, False, {NOTE_KEY: facts}, "run_context"))]
