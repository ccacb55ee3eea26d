"""Replacing everywhere, syntax errors, patches, documents and near misses."""

import base64
import io
import json
from dataclasses import replace

import pytest
from PIL import Image

from lull import ToolError
from lull.testing import ScriptedModel, call, open_agent, say
from support.agents import write

PATCH = "*** Begin Patch\n{}\n*** End Patch"


async def test_replace_all_names_its_lines_far_into_a_file(tools):
    path = tools.put("a", "pad\n" * 50_000 + "x\ny\nx x\n" + "pad\n" * 50_000)
    result = await tools.edit(path="a", oldText="x", newText="z", replaceAll=True)
    assert result.text == "Changed a (+2 -2) at lines 50001, 50003."
    assert "@@ -49998,9 +49998,9 @@" in result.details["diff"]
    assert "z\ny\nz z\n" in path.read_text()


@pytest.mark.parametrize("suffix", ["py", "js", "ts", "rb", "toml"])
async def test_only_a_new_syntax_error_is_reported(tools, suffix):
    name = f"a.{suffix}"
    tools.put(name, "a = 1\nb = 2\n")
    assert "New syntax error" in (await tools.swap(name, "2", "[2")).text
    assert "syntax" not in (await tools.swap(name, "a = 1", "c = 0\na = 1")).text


@pytest.mark.parametrize("suffix", ["c", "cpp", "h", "cs", "php", "go", "rs", "java"])
async def test_a_bracket_that_is_left_open_is_reported(tools, suffix):
    function = {"php": "<?php function f()", "go": "package p\nfunc f()", "rs": "fn f()"}.get(suffix, "void f()")
    name = f"a.{suffix}"
    assert "syntax" not in (await tools.write(path=name, content=f"{function} {{ g(1); }}\n")).text
    assert "New syntax error" in (await tools.swap(name, "1)", "1")).text


async def test_c_whose_macros_mislead_the_parser_is_not_judged(tools):
    tools.put("a.c", "int f(void) NOTHROW WUR((1)) { EACH(x, struct s) g(); }\n")
    assert "syntax" not in (await tools.swap("a.c", "g(); }", "g(); }\nint h(void) { EACH(x, struct s) g(); }")).text


async def test_a_patch_applies_whole_or_not_at_all(tools):
    old = tools.put("a", "one\r\ntwo\r\n")
    gone = tools.put("gone", "x")
    body = "*** Add File: n\n+new\n*** Delete File: gone\n*** Update File: a\n*** Move to: b\n@@\n one\n-{}\n+2"
    with pytest.raises(ToolError, match="not found"):
        await tools.apply_patch(input=PATCH.format(body.format("three")))
    with pytest.raises(ToolError, match="No file is changed"):
        await tools.apply_patch(input=PATCH.format(body.format("two") + "\n*** Add File: n/inside\n+x"))
    assert sorted(tools.cwd.iterdir()) == [old, gone]
    await tools.apply_patch(input=PATCH.format(body.format("two")))
    assert {path.name: path.read_bytes() for path in tools.cwd.iterdir()} == {"n": b"new\n", "b": b"one\r\n2\r\n"}


async def test_a_notebook_is_read_and_edited_by_cell(tools):
    cell = {"cell_type": "code", "source": ['x = "a"'], "outputs": [{"data": {"image/png": "AAAA"}}]}
    tools.put("n.ipynb", json.dumps({"cells": [cell]}, indent=1))
    assert (await tools.read(path="n.ipynb")).text.endswith(
        '"a"\n[output of cell 1]\n(image/png, read with cell=1 to see it)'
    )
    edits = [{"oldText": '"a"', "newText": "1"}, {"cell": 1, "action": "insert_markdown", "newText": "# T"}]
    await tools.edit(path="n.ipynb", edits=edits)
    assert (await tools.read(path="n.ipynb")).text == "[cell 1: markdown]\n# T\n[cell 2: code]\nx = 1"


async def test_a_notebooks_diff_and_syntax_errors_are_those_of_its_cells(tools):
    cells = [{"cell_type": "code", "source": text, "outputs": [{"data": {"image/png": "AAAA"}}]} for text in "ab"]
    tools.put("n.ipynb", json.dumps({"cells": cells, "metadata": {"kernelspec": {"language": "python"}}}, indent=1))
    result = await tools.swap("n.ipynb", "b", "f(b")
    assert "\n [cell 2: code]\n-b\n" in result.details["diff"]
    assert "in cell 2; the output of 1 cell is cleared" in result.text
    assert "AAAA" not in result.details["diff"]
    assert result.text.endswith("New syntax error in cell 2, line 1: '(' was never closed")
    assert "syntax" not in (await tools.swap("n.ipynb", "f(b", "g(b")).text
    assert "syntax" not in (await tools.swap("n.ipynb", "a", "%time a")).text


async def test_one_cell_comes_with_its_pictures(tools):
    picture = io.BytesIO()
    Image.new("RGB", (2, 2)).save(picture, "PNG")
    outputs = [{"data": {"image/png": base64.encodebytes(data).decode()}} for data in (picture.getvalue(), b"damaged")]
    tools.put("n.ipynb", json.dumps({"cells": [{"source": "a"}, {"source": "b", "outputs": outputs}]}))
    result = await tools.read(path="n.ipynb", cell=2)
    assert len(result.images) == 1
    assert result.text.startswith("[cell 2")
    assert result.text.endswith("[1 of its 2 pictures are attached.]")
    with pytest.raises(ToolError, match="no cell 3"):
        await tools.read(path="n.ipynb", cell=3)


async def test_a_shell_script_is_wrong_only_if_bash_agrees(tools):
    assert "syntax" not in (await tools.write(path="a.sh", content="for file do touch ran; done\n")).text
    assert "New syntax error" in (await tools.write(path="b.sh", content="touch ran\nif true; then\n")).text
    assert not (tools.cwd / "ran").exists()


async def test_a_moves_diff_holds_only_what_changes(tools):
    tools.put("a", "one\ntwo\n")
    result = await tools.apply_patch(input=PATCH.format("*** Update File: a\n*** Move to: b\n-two\n+2"))
    assert result.details["diff"] == "--- a\n+++ b\n@@ -1,2 +1,2 @@\n one\n-two\n+2\n"


async def test_a_pdf_is_read_by_page_under_its_plain_name(tools):
    tools.put(
        "Jo\u2019s 4\u202fpm.pdf",
        "%PDF-1.4\n1 0 obj<</Type/Catalog/Pages 2 0 R>>endobj\n2 0 obj<</Type/Pages/Kids[3 0 R]/Count 1>>endobj\n"
        "3 0 obj<</Type/Page/Contents 4 0 R/Resources<</Font<</F<</Subtype/Type1/BaseFont/Helvetica>>>>>>>>endobj\n"
        "4 0 obj<</Length 23>>stream\nBT /F 9 Tf (Hello)Tj ET\nendstream\nendobj\n"
        "trailer<</Root 1 0 R>>\nstartxref\n1\n%%EOF",
    )
    assert (await tools.read(path="Jo's 4 pm.pdf")).text == "[page 1 of 1]\nHello\n"


async def test_a_pdf_with_bytes_before_its_header_is_not_dumped_raw(tools):
    from pypdf import PdfWriter

    writer = PdfWriter()
    writer.add_blank_page(9, 9)
    data = io.BytesIO()
    writer.write(data)
    (tools.cwd / "a.pdf").write_bytes(b"\r\n" + data.getvalue())
    assert (await tools.read(path="a.pdf")).text.startswith("[page 1 of 1]")


async def test_near_misses_run_under_their_real_names():
    async with open_agent() as agent:
        agent.model.script(
            call("Write", file_path="p.json", content={"a": 1}),
            call("Edit", file_path="p.json", old_string="1", new_string="2", replace_all=True),
            call("bash<|channel|>commentary", command="cat p.json", description="Look"),
            say("Done."),
        )
        await agent.prompt("go")
        assert json.loads(agent.sent()[-1]) == {"a": 2}
        assert "apply_patch" not in [tool.name for tool in agent.requests[0].tools]


async def test_other_agents_forms_of_a_command_run_and_are_judged_as_what_they_mean(tmp_path):
    write(tmp_path / "project/a b/here", "")
    write(tmp_path / "home/settings.toml", '[extensions.permissions]\ndeny = ["bash(touch *)"]')
    async with open_agent(folder=tmp_path, discover_extensions=True, permissions="all") as agent:
        agent.model.script(
            call("shell", command=["bash", "-lc", "true; ls # all"], workdir="a b", timeout_ms=60_000, reason="x"),
            call("shell", command=["touch", "made"], cwd="a b"),
            call("Bash", command="touch made", run_in_background=True),
            call("Bash", command="echo 1; sleep 60", run_in_background=True),
            call("Grep", pattern="x", include="here", output_mode="content"),
            call("Grep", pattern="x", output_mode="count"),
            say("Done."),
        )
        await agent.prompt("go")
        listed, denied, denied_too, started, searched, unclear = agent.sent()[2::2]
    assert listed == "here"
    assert "denies it" in denied
    assert "denies it" in denied_too
    assert started.endswith("[background command 1: running]")
    assert searched == "(no matches)"
    assert unclear.startswith('unknown argument "output_mode"')


async def test_a_patch_that_is_sent_through_the_shell_is_applied():
    async with open_agent(tools=["bash", "apply_patch"]) as agent:
        patch = PATCH.format("*** Add File: a\n+$x")
        agent.model.script(call("bash", command=f"apply_patch <<'EOF'\n{patch}\nEOF\n"), say("Done."))
        await agent.prompt("go")
        assert (agent.cwd / "a").read_text() == "$x\n"


async def test_a_folders_plain_name_finds_it_and_makes_no_twin(tools):
    tools.put("Bob\u2019s\u00a0notes/a", "")
    await tools.write(path="Bob's notes/new/b", content="x")
    assert len(list(tools.cwd.iterdir())) == 1
    assert (await tools.find(pattern="*'s notes/new/*")).text.endswith("notes/new/b")


@pytest.mark.parametrize("guarded", [False, True])
async def test_patches_are_not_offered_past_a_guard_that_may_know_only_edit_and_write(guarded):
    model = ScriptedModel()
    model.info = replace(model.info, id="gpt-5")
    model.otherwise = say("Done.")
    async with open_agent(model=model) as agent:
        if guarded:
            agent.pi.on("tool_call", lambda event, ctx: None)
        await agent.prompt("go")
        assert ("apply_patch" in [tool.name for tool in agent.requests[0].tools]) is not guarded
