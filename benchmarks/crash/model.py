"""The model of the crash test: it keeps Lull busy, and its summaries keep every mark."""

import re

from support.servers import Turn, say

# P a prompt, M an extension's message, C a call, R its result, A the end of a reply
MARK = re.compile(r"\b[PMCRA]\d+Z")
FILES = ("plain.txt", "linked.txt")  # the second has two names, so it cannot be replaced by renaming
FILLER = "a line that no edit touches\n" * 4_000


def marks(request):
    """The marks in a request, in order."""
    return MARK.findall(request.raw.decode().replace("\\n", " "))


class Model:
    """Answers each request at random, with marked words or marked calls."""

    def __init__(self, random, numbers):
        self._random = random
        self._numbers = numbers
        self.busy = True
        self.slow = False  # replies outlast the process
        self.brief = False  # runs end soon, so that the session is often idle
        self.commands_only = False  # runs never end, and every call is a command
        self.last = None  # the number of the last reply in words

    def __call__(self, request):
        random = self._random
        number = next(self._numbers)
        if not request.json.get("tools"):
            return say(" ".join(["Notes:", *marks(request)]), piece=200, delay=0.02 if self.busy else 0)
        if not self.busy:
            return say("Quiet now.")
        if self.commands_only:
            return Turn(calls=[marked_command(f"C{number}Z", random)], piece=100)
        usage = (random.choice([100] * 9 + [127_000]), 20, 0)  # the large one brings a compaction
        if self.slow or random.random() < (0.9 if self.brief else 0.45):
            self.last = number
            words = [f"w{number}n{at}z" for at in range(self._reply_length())]
            return say(f"{' '.join(words)} A{number}Z", delay=0.02 if self.slow else 0.005, usage=usage)
        return Turn(calls=[self._call() for _ in range(random.randint(1, 3))], piece=100, usage=usage)

    def _reply_length(self):
        if self.slow:
            return 200
        return self._random.randint(1, 2 if self.brief else 12)

    def _call(self):
        random = self._random
        mark = f"C{next(self._numbers)}Z"
        if random.random() < 0.5:
            return "edit", {"path": random.choice(FILES), "edits": [{"oldText": "END", "newText": f"{mark} END"}]}
        return marked_command(mark, random)


def marked_command(mark, random):
    """A call of `bash` that leaves a process behind, and notes in the journal where it ran and how far it came."""
    stubborn = "trap '' TERM HUP; " if random.random() < 0.1 else ""
    # The mark stands in it once, as the judge counts marks.
    begin = f'mark={mark}; printf "ran $mark\\n${{LULL_SANDBOX:+sandboxed $mark}}\\n" >> "$CRASH_JOURNAL"'
    end = 'echo ended $mark >> "$CRASH_JOURNAL"'
    command = f"{stubborn}sleep 60 >/dev/null 2>&1 & {begin}; sleep {random.random() / 10:.3f}; {end}"
    return "bash", {"command": command}
