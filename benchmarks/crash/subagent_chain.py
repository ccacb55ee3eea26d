"""The crash test for subagents: Lull is killed while some are at work, in the foreground or in the background.

The parent then asks each a follow-up, in which the child must still know all that it had sent the server or been seen
to finish. A background child's report must reach the parent exactly once, the parent must learn the id of a
foreground child that was cut short, and no child may go on by itself.
"""

import re
from collections import Counter
from random import Random

from model import marked_command, marks
from rig import READY, Rig

from support.servers import Turn, say

IS_CHILD = b"You are a subagent"
QUESTION = "WHAT IS LEFT?"
FOLLOW_UP = "What do you know?"


class SubagentChain(Rig):
    """Each point is a new session, whose first reply starts up to three children."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self._server.default = self._reply
        self._tasks = []  # the marked prompts of this point's children
        self._in_background = False
        self._commands = {}  # by task: how many its child runs before it reports
        self._replies = 0  # to children, in this point
        self._said = {}  # by task: the marks in the replies that its child was given

    def _kill_one(self):
        self._in_background = self._random.random() < 0.5
        self.counts["in background subagents" if self._in_background else "in foreground subagents"] += 1
        self._tasks = [f"P{next(self._numbers)}Z" for _ in range(self._random.randint(1, 3))]
        self._said = {task: [] for task in self._tasks}
        self._commands = {task: self._random.randint(0, 2) for task in self._tasks}
        self._replies = 0
        replies_before_kill = self._random.randint(1, sum(self._commands.values()) + len(self._tasks))
        start = len(self._whole_requests())
        app = self._start("Go.")
        if not app.until(lambda: self._replies >= replies_before_kill):
            self._fault("hung", app)
        app.watch(0.3 * self._random.random() ** 2)
        self._kill(app)
        before_kill = self._whole_requests()[start:]

        if self._random.random() < 0.3:  # a second kill, at about the time when owed reports are sent
            starts = len(self._read_journal()["process"])
            app = self._start("-c")
            app.until(lambda: len(self._read_journal()["process"]) > starts or READY in app.output)
            self._kill(app)
        self._age_scratch_files()
        self._command(*self._argv, "-c", "-p", QUESTION)
        self._judge(before_kill, self._whole_requests()[start + len(before_kill) :])

    def _judge(self, before_kill, after_kill):
        journal = self._read_journal()
        finished = {*journal["accepted"], *journal["ran"]}
        follow_ups = [request for request in after_kill if IS_CHILD in request.raw]
        self.faults["unasked requests"] += [marks(one) for one in follow_ups if FOLLOW_UP not in one.raw.decode()]
        parent = next((one.raw.decode() for one in after_kill if QUESTION in one.raw.decode()), "")
        for number, task in enumerate(self._tasks, 1):
            owed = finished.intersection(self._said[task])
            owed.update(*(marks(request) for request in of_child(task, before_kill)))
            found = Counter(mark for request in of_child(task, follow_ups)[-1:] for mark in marks(request))
            self.counts["subagents"] += bool(owed)
            self.faults["lost"] += sorted(owed - found.keys())
            self.faults["duplicated"] += sorted(mark for mark, times in found.items() if times > 1)
            last_words = [mark for mark in owed if mark[0] == "A"]
            if owed and self._in_background:
                self._judge_report(task, last_words, parent)
            elif owed and not last_words and f"task-{number}" not in parent:
                self.faults["lost"].append(f"the id of {task}")

    def _judge_report(self, task, last_words, parent):
        reports = len(re.findall(rf"Report of subagent \S+ \({task}\)", parent))
        self.counts["reports of finished work" if last_words else "reports of work cut short"] += 1
        if reports == 0 or any(mark not in parent for mark in last_words):
            self.faults["lost"].append(f"the report of {task}")
        elif reports > 1:
            self.faults["duplicated"].append(f"the report of {task}")

    def _finish(self):
        ran = Counter(self._read_journal()["ran"])
        self.faults["calls run again"] += [mark for mark, times in ran.items() if times > 1]

    def _reply(self, request):
        text = request.raw.decode()
        if IS_CHILD in request.raw:
            return say("All of it.") if FOLLOW_UP in text else self._reply_to_child(request)
        if QUESTION in text and FOLLOW_UP not in text:
            ids = [f"task-{number + 1}" for number in range(len(self._tasks))]
            return Turn(calls=[("task", {"prompt": FOLLOW_UP, "agent": one}) for one in ids])
        if not request.results:
            return Turn(calls=[("task", {"prompt": task, "background": self._in_background}) for task in self._tasks])
        return say("Noted.")

    def _reply_to_child(self, request):
        task = marks(request)[0]
        number = next(self._numbers)
        self._replies += 1
        if len(request.results) == self._commands[task]:
            self._said[task].append(f"A{number}Z")
            return say(f"This is my report: A{number}Z")
        self._said[task] += [f"C{number}Z", f"R{number}Z"]
        return Turn(calls=[marked_command(f"C{number}Z", Random(number))], piece=100)


def of_child(task, requests):
    """The requests of the child that was given this task."""
    return [request for request in requests if IS_CHILD in request.raw and marks(request)[:1] == [task]]
