"""The samples in the docs run and pass a type checker, and what is derived from the code is up to date."""

import asyncio
import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest

import lull
from lull import testing
from lull.testing import call, open_agent, say
from support import servers
from support.agents import write

pytestmark = pytest.mark.process
ROOT = Path(__file__).parents[2]


def samples(page):
    return re.findall(r"^```python\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)


REFERENCE = [ROOT / "docs/extensions.md", *sorted(ROOT.glob("docs/extensions/*.md"))]
SETUPS = [
    text for page in ("README.md", *REFERENCE, "docs/tutorial.md") for text in samples(page) if "def setup" in text
]


@pytest.mark.parametrize("source", SETUPS, ids=range(len(SETUPS)))
async def test_a_sample_loads_and_lives_through_a_run(source, tmp_path):
    async with open_agent(write(tmp_path / "sample.py", source)) as agent:
        agent.model.script(call("bash", command="true"), say("ok"))

        assert (await agent.prompt("go")).text == "ok"
        assert not agent.errors


@pytest.mark.parametrize(
    ("page", "tested", "test_page"),
    [("docs/extensions.md", 0, "docs/extensions/testing.md"), ("docs/tutorial.md", -2, "docs/tutorial.md")],
)
def test_the_sample_test_passes(page, tested, test_page):
    names = {}
    exec(samples(page)[tested] + samples(test_page)[-1], names)
    (test,) = [value for name, value in names.items() if name.startswith("test_")]

    asyncio.run(test()) if inspect.iscoroutinefunction(test) else test()


async def test_the_embedding_sample_runs(server, project, capsys):
    names = {}
    exec(samples("docs/embedding.md")[0], names)
    server.script(servers.say("It adds."))

    assert await names["explain"](server.url) == "It adds." == capsys.readouterr().out


def test_a_type_checker_passes_the_samples_and_flags_wrong_handlers(tmp_path):
    wrong = """
        from lull import AgentEnd, Context, ExtensionAPI, ToolCallEvent

        def ended(event: AgentEnd, ctx: Context) -> None: ...
        def rename(event: ToolCallEvent, ctx: Context) -> None:
            event.name = "other"

        def setup(pi: ExtensionAPI) -> None:
            pi.on("agent_end", lambda event, ctx: print(event.outcome))
            pi.on("agent_end", lambda event, ctx: print(event.outcom))
            pi.on("agent_ends", ended)
            pi.on("tool_call", ended)
    """
    files = [write(tmp_path / f"sample{number}.py", text) for number, text in enumerate(SETUPS)]
    command = [sys.executable, "-m", "mypy", "--strict", *files, write(tmp_path / "wrong.py", wrong)]

    report = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout

    assert set(re.findall(r"(\w+\.py:\d+): error", report)) == {f"wrong.py:{line}" for line in (5, 9, 10, 11)}, report


def test_what_is_generated_from_the_code_is_up_to_date():
    assert subprocess.run([sys.executable, ROOT / "scripts/generate.py", "--check"]).returncode == 0


OWNERS = {"pi": lull.ExtensionAPI, "ctx": lull.CommandContext, "ctx.ui": lull.UI, "ctx.session": lull.SessionView}


def public_members():
    members = {f"{owner}.{name}" for owner, kind in OWNERS.items() for name in dir(kind) if name[0] != "_"}
    functions = {f"lull.{name}" for name in lull.__all__ if inspect.isfunction(getattr(lull, name))}
    return members | kit_members() | functions - {"lull.open_session"}  # which has a page of its own


def kit_members():
    agent = testing.Agent(Path(), (), testing.ScriptedModel(), {})
    names = {
        "lull.testing": testing.__all__,
        "agent": [*dir(agent), *testing.Agent.__annotations__],
        "agent.model": dir(agent.model),
    }
    return {f"{owner}.{name}" for owner in names for name in names[owner] if name[0] != "_"}


def reference_rows():
    """The members that each row defines. A table's first heading names their owner; a mention elsewhere is no row.

    A paragraph that opens with a member of `pi` counts as its row.
    """
    rows = []
    for page in REFERENCE:
        for block in page.read_text().split("\n\n"):
            paragraph = re.match(r"(?:\*\*.*?\*\* )?`(pi\.\w+)", block)
            table = re.match(r"\| `(pi|ctx|ctx\.ui|ctx\.session|lull|lull\.testing|agent|agent\.model)`", block)
            if paragraph:
                rows.append({paragraph[1]})
            elif table:
                for cell in re.findall(r"(?m)^\| (.*?) \|", block)[1:]:
                    names = re.findall(r"`(?:await |async with )?(?:(pi|lull)\.)?(\w+)[^`]*`", cell)
                    rows.append({f"{owner or table[1]}.{name}" for owner, name in names})
    return rows


def undocumented(rows):
    return public_members() - set().union(*rows)


def test_every_public_member_has_a_row_in_the_reference():
    assert undocumented(reference_rows()) == set()


def test_deleting_any_row_of_the_reference_is_noticed():
    rows = reference_rows()

    assert [
        row for row in rows if undocumented([other for other in rows if other is not row]) <= undocumented(rows)
    ] == []


async def test_the_sample_provider_answers(tmp_path):
    async with open_agent(write(tmp_path / "echo.py", samples("docs/extensions/providers.md")[0])) as agent:
        await agent.session.set_model("echo/parrot")

        assert (await agent.prompt("hello there")).text == "hello there"


async def test_the_embedding_page_lists_exactly_the_public_members_of_a_session(agent):
    table = (ROOT / "docs/embedding.md").read_text().partition("\n## Session")[2]
    first_cells = " ".join(re.findall(r"(?m)^\| (.*?) \|", table))

    listed = set(re.findall(r"`(?:await )?(\w+)", first_cells))

    assert listed == {name for name in dir(agent.session) if not name.startswith("_")}


async def test_every_public_member_of_a_session_has_a_docstring(agent):
    members = [name for name in dir(lull.Session) if not name.startswith("_")]
    attributes = [name for name in vars(agent.session) if not name.startswith("_")]

    assert [name for name in members if not getattr(lull.Session, name).__doc__] == []
    assert [name for name in attributes if f" {name}: " not in lull.Session.__doc__] == []


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def links(page):
    """Each link to a file of the repository, as the file and the heading's anchor, which may be empty."""
    found = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text())
    return [(page.parent / path if path else page, anchor) for path, anchor in found]


def test_links_between_the_pages_lead_somewhere():
    pages = [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]
    broken = [
        (page.name, target.name, anchor)
        for page in pages
        for target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]

    assert broken == []


def test_the_readme_and_the_reference_lead_to_every_page():
    listed = {target for page in (ROOT / "README.md", ROOT / "docs/extensions.md") for target, _ in links(page)}

    assert set(ROOT.glob("docs/**/*.md")) - listed == set()
