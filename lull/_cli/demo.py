"""`--demo`: a scripted model drives the real runtime and real tools through a bug fix in a scratch project."""

import shlex
import shutil
import sys
import tempfile
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from lull_extensions.options import Options
from lull_runtime.models import Request
from lull_runtime.providers.scripted import ScriptedModel, Turn, call, say, together

PROMPT = "The tests fail. Find the bug and fix it."
FILES = {
    "stats.py": '''\
def median(values):
    """The middle value, or the mean of the two middle values."""
    ordered = sorted(values)
    middle = len(ordered) // 2
    return ordered[middle]
''',
    "test_stats.py": """\
import unittest

from stats import median


class MedianTest(unittest.TestCase):
    def test_odd_count(self):
        self.assertEqual(median([3, 1, 2]), 2)

    def test_even_count(self):
        self.assertEqual(median([4, 1, 3, 2]), 2.5)
""",
}
FIX = """\
    if len(ordered) % 2 == 0:
        return (ordered[middle - 1] + ordered[middle]) / 2
    return ordered[middle]"""
SUMMARY = """\
The tests pass. For an even count, `median` returned the **upper** of the two middle values; it now takes their mean.

| Input | Before | After |
|---|---|---|
| `[3, 1, 2]` | 2 | 2 |
| `[4, 1, 3, 2]` | 3 | 2.5 |"""
DISCLAIMER = "I am a scripted model, so that is all I can do. For real work, quit and run `lull` in your own project."


def in_demo(options: Options, scratch: ExitStack, *, paced: bool) -> Options:
    """Write the demo's project, and return options that open it with the scripted model.

    The project is deleted when `scratch` closes. With `paced`, replies stream at a speed that can be watched.
    """
    project = Path(scratch.enter_context(tempfile.TemporaryDirectory(prefix="lull-demo-")))
    for name, text in FILES.items():
        (project / name).write_text(text, encoding="utf-8")

    arguments = list(options.arguments)
    if not any(word.startswith("--permissions") for word in arguments):
        # The script's only commands are its test runs, in a folder that is thrown away.
        arguments = ["--permissions", "all", *arguments]

    model = _scripted_model(paced=paced)
    return replace(
        options,
        cwd=project,
        model=model.info.name,
        providers={model.info.provider: (model, [model.info])},
        persist=False,
        extensions=[Path(str(path)).absolute() for path in options.extensions],
        arguments=arguments,
    )


def _scripted_model(*, paced: bool) -> ScriptedModel:
    python = "python3" if shutil.which("python3") else shlex.quote(sys.executable)
    run_tests = call("bash", command=f"{python} -B -m unittest")
    model = ScriptedModel(
        together(say("This is a demo: my replies are scripted, and the tools are real. First, the tests."), run_tests),
        together(say("The even case fails.", thinking="3 != 2.5: it picks one value."), call("read", path="stats.py")),
        together(
            say("With an even count there are two middle values, and only one is used."),
            call("edit", path="stats.py", edits=[{"oldText": "    return ordered[middle]", "newText": FIX}]),
        ),
        run_tests,
        _conclude,
        name="demo/scripted-demo",
        pace=0.03 if paced else 0,
    )
    model.otherwise = say(DISCLAIMER)
    return model


def _conclude(request: Request) -> Turn:
    """The last reply, which depends on how the tests really went."""
    if getattr(request.messages[-1], "is_error", False):
        return say(f"The tests did not pass; their output is above.\n\n{DISCLAIMER}")
    return say(f"{SUMMARY}\n\n{DISCLAIMER}")
