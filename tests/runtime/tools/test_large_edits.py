"""A large file is changed through an excerpt, to the same effect as if all of it had been decoded."""

import codecs
import random
import tracemalloc

import pytest

from lull_runtime.tools import excerpts, file_change
from lull_runtime.tools.types import ToolError


def record(number):
    return f"record {number}:\n\tname = “it’s {number % 7}” 😀\n\n\tsize = {number}  \n"


def edit(*pairs, **more):
    return "edit", {"path": "f", "edits": [{"oldText": old, "newText": new, **more} for old, new in pairs]}


def patch(rows):
    return "apply_patch", {"input": f"*** Begin Patch\n*** Update File: f\n{rows}\n*** End Patch"}


def calls(first, second):
    """Changes to two records, which succeed or fail in every way."""
    loosely = f'record {first}:\n    name = "it\'s {first % 7}" 😀\n\n    size = {first}\n'
    return [
        edit((f"record {first}:", "é\nnew")),
        edit((record(first), ""), (f"size = {second}  \n", record(first))),
        edit((loosely, loosely.replace("size", "width"))),
        edit(("".join(map(record, range(first, first + 9))), "short\n")),
        edit((f"size = {first}", "x")),
        edit((f"size = {first}", "x"), replaceAll=True),
        edit((f"record {first}:\n\tname = misremembered", "x")),
        edit((f"record {first}:", "\0\n\0\n")),
        edit(("\n\n", "x")),
        patch(f"@@ record {first}:\n-\n+filled\n@@\n-size = {second}\n+last"),
        patch(f"@@ record {first}:\n+added\n@@\n+at the end"),
        patch(f'@@\n record {first}:\n-name = "it\'s {first % 7}" 😀'),
    ]


async def outcome(tools, data, name, args):
    file = tools.put("f", data)
    tools.workspace.seen.clear()
    try:
        result = await getattr(tools, name)(**args)
    except ToolError as error:
        return str(error), file.read_bytes()
    return result, file.read_bytes()


@pytest.mark.parametrize(
    "saved",
    [
        lambda data: data,
        lambda data: codecs.BOM_UTF8 + data.replace(b"\n", b"\r\n").rstrip(),
        lambda data: data.replace(b"0:\n", b"0:\r\n").replace(b"5  \n", b"5\xff\n"),
    ],
    ids=["plain", "windows", "mixed and stray"],
)
async def test_an_excerpt_gives_the_same_bytes_diff_and_errors_as_the_whole_file(tools, monkeypatch, saved):
    data = saved("".join(map(record, range(150))).encode())
    rng = random.Random(1)
    monkeypatch.setattr(excerpts, "_BLOCK_LINES", 1)
    for first, second in [(0, 149), *(sorted(rng.sample(range(140), 2)) for _ in range(8))]:
        for call in calls(first, second):
            whole = await outcome(tools, data, *call)
            with monkeypatch.context() as patched:
                patched.setattr(file_change, "_WHOLE_BYTES", 0)
                assert await outcome(tools, data, *call) == whole


@pytest.mark.parametrize("index", [1, 2, 6, 11], ids=["far apart", "tolerant", "not found", "patch"])
async def test_changing_a_large_file_with_emoji_takes_a_small_multiple_of_its_size(tools, index):
    text = "".join(record(number) + f"# {'-' * 1500}\n" for number in range(3000))
    size = len(text.encode())
    file = tools.put("f", text)
    name, args = calls(1234, 2800)[index]
    tracemalloc.start()
    try:
        if index == 6:
            with pytest.raises(ToolError, match="nearest text, from line 6171"):
                await getattr(tools, name)(**args)
        else:
            await getattr(tools, name)(**args)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()

    assert peak < 3.5 * size
    assert (file.read_text() == text) == (index == 6)
