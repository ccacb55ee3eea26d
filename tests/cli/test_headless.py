import base64
import io
import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

from support.agents import write
from support.command import LULL, events, launch, lull, wait_for
from support.servers import APIS, FakeServer, call, fail, say
from support.terminal import Terminal


def prompt_of(request):
    content = request.json["messages"][-1]["content"]
    return content if isinstance(content, str) else content[0]["text"]


@pytest.mark.parametrize("api", APIS)
def test_print_makes_a_tool_round_trip_and_continue_needs_no_flags(api, project):
    write(project / "notes.txt", "the notes")
    with FakeServer(api) as server:
        reading = say("", thinking="hm", calls=[("read", {"path": "notes.txt"})])
        server.script(reading, say("It says so."), say("Again."))

        first, second = lull(*server.flags, "-p", "Read", "it"), lull("-c", "-p", "Once more")

    assert (first.returncode, first.stdout, first.stderr) == (0, "It says so.\n", "")
    assert (second.stdout, second.stderr) == ("Again.\n", "")
    assert not server.rejected
    assert "the notes" in server.requests[2].results[0]
    assert b"Read it" in server.requests[2].raw


def test_a_session_without_a_model_names_no_window(project):
    assert re.search(r"^Context +[\d,]+ tokens$", lull("-p", "/session").stdout, re.MULTILINE)


def test_a_session_can_change_provider_and_format_in_mid_conversation(project, server):
    providers = "".join(f'[providers.p{n}]\napi = "{api}"\nbase_url = "{server.url}"\n' for n, api in enumerate(APIS))
    write(project / "home/settings.toml", providers)
    for number, _ in enumerate(APIS):
        server.script(say("", thinking="hm", calls=[("ls", {})]), say("ok"))
        done = lull("-c", "--model", f"p{number}/fake", "-p", "go", env=os.environ | {"LULL_HOME": "home"})
        assert done.stdout == "ok\n", done.stderr

    assert [request.api for request in server.requests[::2]] == list(APIS)
    assert len(server.requests[-1].results) == 4


def test_json_mode_is_one_typed_event_a_line(project, server):
    server.script(call("bash", command="printf 'a\\342\\200\\250b'"), say("Done."))

    done = lull(*server.flags, "--mode", "json", "--permissions", "all", "go")

    stream = [json.loads(line) for line in done.stdout.splitlines()]
    ended = next(event for event in stream if event["type"] == "tool_execution_end")
    assert "a\u2028b" in ended["result"]["content"][0]["text"]
    assert "".join(event["delta"] for event in stream if event.get("kind") == "text") == "Done."
    assert stream[-1] == {"type": "result", "text": "Done.", "outcome": "done", "error": None}


def test_files_images_and_piped_input_join_the_prompt(project, server):
    write(project / "a.txt", "from the file")
    Image.new("RGB", (8, 8)).save(picture := io.BytesIO(), "PNG")
    (project / "b.png").write_bytes(picture.getvalue())
    server.default = say("ok")

    lull(*server.flags, "-p", "- explain", "@a.txt", "@b.png", stdin="from the pipe")
    lull(*server.flags, "-p", stdin="!touch piped")
    lull(*server.flags, "-p", "--", "--not-a-flag")

    assert prompt_of(server.requests[0]).startswith("- explain\n\nfrom the pipe\n\n")
    assert b"from the file" in server.requests[0].raw
    assert base64.b64encode(picture.getvalue()) in server.requests[0].raw
    assert [prompt_of(request) for request in server.requests[1:]] == ["!touch piped", "--not-a-flag"]


@pytest.mark.parametrize("name", ["the piped input", "notes.txt"])
@pytest.mark.parametrize(
    ("data", "sent", "damaged"),
    [
        ("Größe ".encode() + b"\xff" + " Maß".encode(), "Größe \ufffd Maß", True),
        ("Größe\r\nMaß".encode("utf-8-sig"), "Größe\nMaß", False),
        ("Größe\r\nMaß".encode("utf-16"), "Größe\nMaß", False),
    ],
    ids=["one bad byte", "utf-8 from windows", "utf-16"],
)
def test_a_bad_byte_in_the_input_costs_that_character_and_a_notice(project, server, name, data, sent, damaged):
    (project / "notes.txt").write_bytes(data)
    server.script(say("ok"))
    command = [LULL, *server.flags, "-p", "go"]

    if name == "notes.txt":
        done = subprocess.run([*command, "@notes.txt"], input=b"", capture_output=True)
    else:
        done = subprocess.run(command, input=data, capture_output=True)

    assert done.stdout == b"ok\n"
    assert sent in prompt_of(server.requests[0])
    if damaged:
        assert done.stderr.decode().startswith(f"lull: {name}: some bytes are not UTF-8")
    else:
        assert done.stderr == b""


def test_what_is_printed_cannot_reorder_the_terminals_text(project, server):
    server.script(fail(401, "that key is \u202edekover"))

    done = lull(*server.flags, "-p", "a \u202etpmorp")

    assert "that key is \ufffddekover" in done.stderr
    assert "a \ufffdtpmorp" in lull("sessions").stdout


@pytest.mark.parametrize(
    ("arguments", "told"),
    [
        (["--thinkng", "low"], 'unknown flag --thinkng; did you mean "--thinking"?'),
        (["--thinking", "lots"], "--thinking"),
        (["--max-steps", "0"], "at least 1"),
        (["--permissions", "some"], "read-only, ask, edits, auto, all"),
        (["--scopes", "root"], "unknown scope"),
        (["--model", "claude-opus-55"], "did you mean"),
        (["--model", "anthropic/claude-opus-5-5"], "ANTHROPIC_API_KEY"),
        (["--base-url", "ftp://127.0.0.1"], "http"),
        (["--api", "gemini"], "--base-url"),
        (["--session", "nothing"], "lull sessions"),
        (["-c", "--no-session"], "not allowed with"),
        (["-e", "missing.py"], "does not exist"),
        (["@missing.txt"], "missing.txt"),
        ([], "lull --demo"),
    ],
)
def test_wrong_usage_gets_one_line_and_status_2(project, arguments, told):
    done = lull("-p", *arguments, "hello")

    assert (done.returncode, done.stdout) == (2, "")
    assert told in done.stderr
    assert done.stderr.count("\n") == 1


@pytest.mark.parametrize(("prompt", "told"), [([], "there is no prompt"), (["/compcat"], 'did you mean "/compact"')])
def test_a_missing_prompt_or_an_unknown_command_sends_nothing(project, server, prompt, told):
    done = lull(*server.flags, "-p", *prompt)

    assert done.returncode == 2
    assert told in done.stderr
    assert not server.requests


def test_a_broken_settings_file_is_named_and_left_alone(project, server):
    settings = write(project / "home/settings.toml", 'thinking = "low"\ntheme = dark\n')
    server.script(say("ok"))
    options = {"env": os.environ | {"LULL_HOME": "home"}}

    done, saving = lull(*server.flags, "-p", "go", **options), lull(*server.flags, "-p", "/trust", **options)

    assert done.stdout == "ok\n"
    assert "settings.toml:2" in done.stderr
    assert done.stderr.count("\n") == 1
    assert saving.returncode == 1
    assert settings.read_text() == 'thinking = "low"\ntheme = dark\n'


def test_a_failed_run_is_told_once_in_the_providers_words(project, server):
    server.script(fail(429, "slow down", headers={"retry-after": "0"}), fail(401, "that key is \x1b[2Jrevoked"))

    done = lull(*server.flags, "-p", "go")

    assert (done.returncode, done.stdout, len(server.requests)) == (1, "", 2)
    assert "retry 1 of 5" in done.stderr
    assert done.stderr.count("revoked") == 1
    assert "\x1b" not in done.stderr


def test_a_limit_is_status_1(project, server):
    server.default = call("ls")

    done = lull(*server.flags, "--max-steps", "2", "-p", "go")

    assert (done.returncode, len(server.requests)) == (1, 2)
    assert "--max-steps 2" in done.stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_stores_the_partial_reply(project, server, number):
    server.script(say("first half, second half", fault="stall"))
    with launch(*server.flags, "--mode", "json", "go") as process:
        wait_for(process, "message_update")
        process.send_signal(number)
        process.communicate()

    assert process.returncode == 128 + number
    assert "first ha" in lull("export").stdout


def test_sessions_are_listed_named_forked_and_exported(project, server):
    server.default = say("an <b>answer</b>")
    lull(*server.flags, "-p", "the first prompt")
    assert lull("-c", "-p", "/name my work").stdout == "This session is named my work.\n"
    (first,) = json.loads(lull("sessions", "--json").stdout)
    lull(*server.flags, "--fork", first["id"][:8], "-p", "in the fork")
    lull(*server.flags, "--no-session", "-p", "forgotten")
    lull("export", first["id"], "-o", "page.html")

    assert [line.split("messages  ")[1] for line in lull("sessions").stdout.splitlines()] == [
        "my work (copy)",
        "my work",
    ]
    assert "in the fork" in lull("export").stdout
    assert "&lt;b&gt;answer" in (project / "page.html").read_text()
    assert lull("export", "-o", "page.html").returncode == 2


def test_in_a_terminal_each_listed_session_keeps_to_one_row(project, server):
    server.default = say("ok")
    lull(*server.flags, "-p", "word " * 40)
    terminal = Terminal([LULL, "sessions"], project, {"COLUMNS": ""})
    try:
        assert terminal.exit_status() == 0
    finally:
        terminal.close()
    (row,) = terminal.text.strip().split("\n")
    assert row.endswith("…")


def test_a_fork_remembers_the_server_but_someone_elses_file_cannot_name_one(project, server):
    server.default = say("ok")
    started = events(lull(*server.flags, "--mode", "json", "one").stdout)[0]
    theirs = project / "theirs.jsonl"
    theirs.write_text(Path(json.loads(lull("sessions", "--json").stdout)[0]["path"]).read_text())

    assert lull("--fork", started["session_id"], "-p", "/clone").returncode == 0
    assert lull("-c", "-p", "two").stdout == "ok\n"
    assert [lull(flag, theirs, "-p", "three").returncode for flag in ("--session", "--fork")] == [2, 2]
    assert len(server.requests) == 2


def test_a_session_goes_on_in_its_own_folder(project, server, tmp_path):
    server.script(say("ok"), call("write", path="made.txt", content=""), say("ok"))
    started = events(lull(*server.flags, "--mode", "json", "one").stdout)[0]

    lull("--session", started["session_id"], "-p", "two", cwd=tmp_path)

    assert (project / "made.txt").exists()


def test_list_models_reads_them_from_the_server(project, server):
    assert lull("--base-url", server.url, "--list-models").stdout.split()[:2] == ["custom/fake", "128,000"]


def test_the_demo_fixes_its_bug_with_real_tools(project):
    stream = events(lull("--demo", "--mode", "json").stdout)

    results = [event["result"] for event in stream if event["type"] == "tool_execution_end"]
    assert [(result["name"], result["is_error"]) for result in results] == [
        ("bash", True), ("read", False), ("edit", False), ("bash", False),
    ]  # fmt: skip
    assert "scripted" in stream[-1]["text"]
    assert not list(project.iterdir())


def test_print_mode_loads_nothing_that_it_does_not_need(project, server):
    server.script(call("ls"), say("ok"))

    done = subprocess.run(
        [sys.executable, "-X", "importtime", LULL, *server.flags, "-p", "go"], input=b"", capture_output=True
    )

    loaded = {line.rpartition("|")[2].strip().partition(".")[0] for line in done.stderr.decode().splitlines()}
    heavy = {"textual", "rich", "pydantic", "mcp", "acp", "PIL", "genai_prices", "pygments", "markdown_it", "tomlkit"}
    assert done.stdout == b"ok\n"
    assert "httpx" in loaded
    assert loaded & heavy == set()


def test_a_problem_that_a_command_lists_is_not_also_printed_as_a_warning(server):
    write(Path(os.environ["LULL_HOME"]) / "mcp.json", '{"mcpServers": {"x": {"command": "no-such-program"}, "y": {}}}')
    listed = lull(*server.flags, "-p", "/mcp")
    assert '"no-such-program" could not be run' in listed.stdout
    assert 'it needs either a "command" or a "url"' in listed.stdout
    assert listed.stderr == ""

    for prompt in ("/mcp tools x", "/mcp nonsense", "hello"):
        server.script(say("Hello."))
        assert lull(*server.flags, "-p", prompt).stderr.count('"y": it needs either') == 1


def test_one_message_is_listed_in_the_singular(project, server):
    lull(*server.flags, "-p", "!true")

    assert " 1 message " in lull("sessions").stdout
