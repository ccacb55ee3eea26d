"""`lull ext`, as typed."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from support.command import launch, lull

pytestmark = pytest.mark.process


def extension(name, answer='"hi"', *, needs=(), imports="os"):
    header = f"# /// script\n# dependencies = {list(needs)}\n# ///\n"
    return f"{header}import {imports}\ndef setup(pi):\n    pi.register_command('{name}', lambda args, ctx: {answer})\n"


def wheel(folder, name, version, code="", needs=(), entry=False):
    info = f"{name}-{version}.dist-info"
    files = {
        f"{name}.py": code or f"VERSION = '{version}'",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        + "".join(f"Requires-Dist: {need}\n" for need in needs),
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/entry_points.txt": f"[lull.extensions]\n{name} = {name}\n" * entry,
    }
    with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as archive:
        for path, text in (files | {f"{info}/RECORD": "".join(f"{path},,\n" for path in files)}).items():
            archive.writestr(path, text)


def ext(*arguments):
    done = lull("ext", *arguments)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def refused(*arguments):
    before = stored()
    done = lull("ext", *arguments)
    assert done.returncode in (1, 2), done.stdout + done.stderr
    assert done.stderr.count("\n") == 1, done.stdout + done.stderr
    assert stored() == before
    return done.stderr


def home():
    return Path(os.environ["LULL_HOME"])


def stored():
    return {path: path.is_file() and path.read_bytes() for path in home().rglob("*") if "__pycache__" not in path.parts}


def packages():
    return sorted(path.stem for path in home().glob("packages/*/*.dist-info"))


def answer(command):
    done = lull("-p", "--no-session", command)
    return (done.stdout or done.stderr).strip()


def test_a_new_extension_is_typed_passes_its_test_and_can_be_kept(project):
    told = ext("new", "word-count")

    command = next(line.partition(":")[2] for line in told.split("\n") if "Test it" in line)
    assert "1 passed" in subprocess.run(shlex.split(command), capture_output=True, text=True).stdout
    assert "exists" in refused("new", "word_count")
    assert "choose another" in refused("new", "json")
    assert "commands: /word_count" in ext("check", "word_count")
    ext("install", "word_count")
    shutil.rmtree("word_count")
    assert answer("/word_count") == "Runs so far: 0"

    ext("disable", "word_count")
    assert "unknown command" in answer("/word_count")
    assert ["word_count", "disabled", "installed"] in [line.split()[:3] for line in ext("list").split("\n")]
    ext("enable", "word_count")
    assert answer("/word_count") == "Runs so far: 0"
    assert 'did you mean "word_count"' in refused("remove", "wordcount")
    assert "lull ext disable reload" in refused("remove", "reload")
    ext("remove", "word_count")
    assert "word_count" not in ext("list")


def test_a_new_extension_passes_a_strict_type_check(project):
    ext("new", "typed")
    root = Path(__file__).parents[3]
    folders = os.pathsep.join(str(root / name) for name in ("", "tui", "themes", "extensions", "runtime"))
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", "--no-site-packages", "typed"]

    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"MYPYPATH": folders})

    assert done.returncode == 0, done.stdout


def test_dependencies_are_shared_and_go_with_their_last_user(project, wheels):
    wheel(wheels, "shared", "1.0", needs=["httpx"])
    code = extension("packed", "shared.VERSION", imports="shared")
    wheel(wheels, "packed", "3.0", code, ["shared", "lull-agent"], entry=True)
    ext("install", "packed")
    wheel(wheels, "shared", "2.0")
    saved_on_windows = extension("loose", "shared.VERSION", needs=["Shared"], imports="shared").replace("\n", "\r\n")
    Path("loose.py").write_bytes(saved_on_windows.encode("utf-8-sig"))
    ext("install", "loose.py")
    assert packages() == ["packed-3.0", "shared-1.0"]  # neither Lull nor what it brings
    assert answer("/packed") == "1.0"

    Path("picky.py").write_text(extension("picky", needs=["shared>=2"]))
    assert "another extension uses shared 1.0" in refused("install", "picky.py")

    ext("remove", "packed")
    assert packages() == ["shared-1.0"]
    assert answer("/loose") == "1.0"
    ext("remove", "loose")
    assert packages() == []


@pytest.mark.parametrize(
    ("need", "cause"),
    [("httpx<0.2", "Lull runs with httpx"), ("lull", "another project"), ("--index-url=x", "is no requirement")],
)
def test_a_dependency_that_cannot_be_had_changes_nothing(project, wheels, need, cause):
    wheel(wheels, "httpx", "0.1")
    wheel(wheels, "lull", "9.0")
    Path("needy.py").write_text(extension("needy", needs=[need]))

    assert cause in refused("install", "needy.py")


def test_a_git_url_installs_and_a_broken_update_keeps_what_works(project):
    def commit(text):
        (repository / "greeter.py").write_text(text)
        for step in (["init"], ["add", "."], ["commit", "-m", "x"]):
            subprocess.run(["git", "-c", "user.name=a", "-c", "user.email=a@b", *step], cwd=repository, check=True)

    (repository := project / "lull-greeter.git").mkdir()
    commit(extension("greet", "'one'"))
    subprocess.run(["git", "tag", "v1"], cwd=repository, check=True)
    commit("def setup(pi):\n    pi.on('tool_cal', print)\n")

    ext("install", f"git+{repository.as_uri()}@v1")
    assert 'greeter.py:2: unknown event "tool_cal"' in refused("install", repository.as_uri())
    assert "git could not fetch" in refused("install", f"{repository.as_uri()}@v2")
    assert answer("/greet") == "one"

    commit(extension("greet", "'two'"))
    assert "Updated greeter" in ext("install", repository.as_uri())
    assert answer("/greet") == "two"


def test_a_project_is_built_and_a_stopped_build_leaves_nothing(project, wheels, tmp_path):
    wheel(tmp_path, "built", "1.0", extension("built"), entry=True)
    (folder := project / "built").mkdir()
    (folder / "pyproject.toml").write_text(
        '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
        '[project]\nname = "built"\nversion = "1.0"\n[project.entry-points."lull.extensions"]\nbuilt = "built"\n'
    )
    os.mkfifo(building := tmp_path / "building")
    (folder / "backend.py").write_text(f"import time\nheld = open({str(building)!r}, 'w')\ntime.sleep(600)\n")
    with launch("ext", "install", "built") as process, building.open() as held:
        process.terminate()
        held.read()  # it ends when the build's process does
    assert process.returncode == 130
    assert not home().exists()

    (folder / "backend.py").write_text(
        "import os, shutil\ndef build_wheel(out, config_settings=None, metadata_directory=None):\n"
        f"    return os.path.basename(shutil.copy({str(next(tmp_path.glob('*.whl')))!r}, out))\n"
    )

    ext("install", "built")

    assert answer("/built") == "hi"


def test_one_in_the_users_folder_gets_its_dependencies_and_no_copy(project, wheels):
    wheel(wheels, "needed", "1.0")
    (home() / "extensions").mkdir(parents=True)
    (file := home() / "extensions" / "mine.py").write_text(extension("mine", needs=["needed"], imports="needed"))

    ext(*shlex.split(answer("/mine").partition("lull ext")[2]))

    assert answer("/mine") == "hi"
    assert not (home() / "installed").exists()
    assert "is taken by" in refused("install", shutil.copy(file, project))


def test_what_is_no_extension_is_refused(project, wheels):
    wheel(wheels, "plain", "1.0")
    (wheels / "undeclared.py").write_text(extension("undeclared", imports="plain"))
    for source, cause in [
        (wheels / "undeclared.py", "No module named 'plain'; declare it"),
        ("--target=x", "no existing path"),
        ("ssh://-oProxyCommand=x/y", "no existing path"),
        (f"{project.as_uri()}@--orphan", "names no repository"),
        ("missing.py", "no existing path"),
        ("Lull", "another project"),
        (".", "holds no extension"),
        ("plain", "no Lull extension"),
    ]:
        assert cause in refused("install", "--", source)


@pytest.mark.parametrize(
    ("body", "told"),
    [
        ("while True: pass", "still busy after 1 s, in the setup of bad"),
        ("import os; os._exit(7)", "ended the process with status 7"),
        ("(pi.data_dir / 'x').touch(); pi.on('session_start', lambda e, c: 1 / 0)", "bad.py:2: ZeroDivisionError"),
        ("pi.register_command('todo', lambda args, ctx: None)", "/todo is taken by todo"),
    ],
)
def test_check_names_the_mistake_and_touches_nothing(project, body, told):
    Path("bad.py").write_text(f"def setup(pi):\n    {body}\n")

    done = lull("ext", "check", "bad.py", "--timeout", 1 if "busy" in told else 60)

    assert done.returncode == 1
    assert told in done.stdout
    assert not home().exists()


def test_check_names_a_mistake_in_the_extensions_settings(project):
    schema = "from dataclasses import dataclass\n@dataclass\nclass Own:\n    items: int = 0\n"
    Path("own.py").write_text(f"{schema}def setup(pi): pi.register_settings(Own)\n")
    home().mkdir()
    (home() / "settings.toml").write_text("# mine\n[extensions.own]\nitmes = 1\n")

    done = lull("ext", "check", "own.py")

    assert done.returncode == 1
    assert f'{home()}/settings.toml:3: unknown key extensions.own.itmes; did you mean "items"?' in done.stdout


def test_install_names_the_users_file_and_line_for_a_missing_setting(project):
    schema = "from dataclasses import dataclass\n@dataclass\nclass Own:\n    url: str\n"
    Path("own.py").write_text(f"{schema}def setup(pi): pi.register_settings(Own)\n")
    home().mkdir()
    (home() / "settings.toml").write_text("# mine\n\n[extensions.own]\n")

    assert f"{home()}/settings.toml:3: extensions.own needs url" in refused("install", "./own.py")


def test_check_lists_all_that_is_registered_and_names_a_skipped_extension_as_list_does(project):
    folder = home() / "extensions"
    (folder / "own/prompts").mkdir(parents=True)
    (folder / "own/prompts/where.md").write_text("Where is it?")
    (folder / "own/__init__.py").write_text(
        "def setup(pi):\n"
        "    pi.register_call_renderer('ls', lambda args, expanded: None)\n"
        "    pi.register_completion('#', lambda prefix: [])\n"
    )
    (folder / "test_watch.py").write_text(extension("watch"))

    done = lull("ext", "check")

    assert done.stdout == "own: ok\n  renderers: ls (call)\n  completions: #\n  templates: /where\n"
    assert "test_watch.py: not loaded" in done.stderr
    assert "test_watch.py: not loaded" in lull("ext", "list").stderr


def test_packages_of_another_python_are_reported_and_a_damaged_index_is_kept(project):
    home().mkdir()
    shutil.copy(Path(__file__).with_name("installed-v1.json"), home() / "installed.json")
    assert "install it again: lull ext install /src/old.py" in lull("ext", "list").stderr

    (home() / "installed.json").write_text("{")
    Path("fine.py").write_text(extension("fine"))
    assert "is damaged" in refused("install", "fine.py")


@pytest.mark.parametrize(
    ("change", "told"),
    [
        ({"copy": "../settings.toml"}, "installed.copy"),
        ({"packages": "all"}, "installed.packages must be a list"),
    ],
)
def test_a_wrong_entry_in_the_list_is_named_and_nothing_is_removed(project, change, told):
    document = json.loads(Path(__file__).with_name("installed-v1.json").read_text())
    document["installed"][0].update(change)
    home().mkdir()
    (home() / "installed.json").write_text(json.dumps(document))

    assert told in refused("remove", document["installed"][0]["name"])
