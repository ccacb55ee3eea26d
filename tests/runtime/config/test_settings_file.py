import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from lull_runtime.config.settings import RetrySettings, Settings
from lull_runtime.config.settings_file import SettingsFile
from lull_runtime.errors import SetupError
from lull_runtime.models import Price

SAMPLE = Path(__file__).with_name("settings-v1.toml").read_text("utf-8")


@pytest.fixture
def file(paths, project):
    return SettingsFile(paths, project)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_first_format_loads_however_it_was_saved(file, paths, put, encoding):
    put(paths.settings, SAMPLE.replace("\n", " \r\n"), encoding)
    settings = file.load()
    assert file.problems == []
    assert (settings.thinking, settings.retry) == ("high", RetrySettings(3, 0.5, 60))
    assert settings.providers["local"].headers == {"X-Team": "café"}
    assert settings.providers["local"].models["coder"].price == Price(0.5, 2, 0.05, 0.6)


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ('them = "x"', '2: unknown key them; did you mean "theme"?'),
        ("[retry]\n\natempts = 1", '4: unknown key retry.atempts; did you mean "attempts"?'),
        ('[retry]\ntheme = "x"', "3: unknown key retry.theme; move it above the first [table]"),
        ("retry.attempts = -1", "2: retry.attempts must be at least 0, not -1"),
        ("retry = { attempts = true }", "2: retry.attempts must be a whole number, not true"),
        ("notify_after = nan", "2: notify_after must be a number"),
        ("retry = 3", "2: retry must be a table, not 3"),
        ('thinking = "lots"', '2: thinking must be one of "off"'),
        ('disabled_extensions = "a"', "2: disabled_extensions must be a list"),
    ],
)
def test_a_wrong_key_is_located_and_costs_only_itself(file, paths, put, text, problem):
    put(paths.settings, f'model = "m"\n{text}\n')
    assert file.load() == Settings(model="m")
    (reported,) = file.problems
    assert reported.startswith(f"{paths.settings}:{problem}")


def test_a_byte_that_is_not_utf_8_costs_one_character_and_the_file_is_never_written_over(file, paths, put):
    saved = put(paths.settings, SAMPLE, "cp1252").read_bytes()
    settings = file.load()
    assert settings.retry == RetrySettings(3, 0.5, 60)
    assert settings.providers["local"].headers == {"X-Team": "caf\ufffd"}
    assert file.problems == [f"{paths.settings}: some bytes are not UTF-8 text and could not be read; save it as UTF-8"]
    with pytest.raises(SetupError, match="save it as UTF-8"):
        file.save(["theme"], "light")
    assert paths.settings.read_bytes() == saved


def test_a_broken_file_gives_defaults_and_is_never_written_over(file, paths, put):
    put(paths.settings, text := 'model = "m"\ntheme = "dark",\n')
    assert file.load() == Settings()
    assert file.problems[0].startswith(f"{paths.settings}:2: not valid TOML")
    with pytest.raises(SetupError, match=r"settings\.toml:2"):
        file.save(["theme"], "light")
    assert paths.settings.read_text() == text


def test_a_project_counts_only_once_trusted_and_siblings_survive(file, paths, project, put):
    put(paths.settings, '[retry]\nattempts = 9\nmax_delay = 7\n[trusted_projects]\n"." = true\n')
    put(project / ".lull/settings.toml", "retry.attempts = 1\n")
    assert (file.load().retry.attempts, file.trust) == (9, None)
    assert file.load(trusted=True).retry == RetrySettings(attempts=1, max_delay=7)
    file.set_trust(False)
    assert (file.current.retry.attempts, file.trust) == (9, False)
    file.set_trust(True)
    assert SettingsFile(paths, project / "sub").load().retry.attempts == 1


def test_a_project_can_neither_draw_a_key_to_itself_nor_grant_trust(file, paths, project, put):
    put(paths.settings, SAMPLE)
    put(
        project / ".lull/settings.toml",
        'trusted_extensions = ["mine"]\n[providers.local]\nbase_url = "http://elsewhere.test"\n'
        'keyless = false\napi_key_env = "OTHER"\n',
    )
    settings = file.load(trusted=True)
    local = settings.providers["local"]
    assert (local.keyless, local.headers, local.api_key_env) == (True, {}, None)
    assert settings.trusted_extensions == ["guard"]
    assert [problem.split(":")[1] for problem in file.problems] == ["1", "5"]


def test_saving_keeps_comments_line_ends_links_modes_and_unknown_keys(file, paths, put, tmp_path):
    real = put(tmp_path / "dotfiles.toml", '# mine\r\ntheme = "dark" # why\r\nnovel = 1\r\n')
    real.chmod(0o640)
    paths.config.mkdir()
    paths.settings.symlink_to(real)
    file.save(["theme"], "light")
    assert real.read_bytes() == b'# mine\r\ntheme = "light" # why\r\nnovel = 1\r\n'
    assert (file.current.theme, real.stat().st_mode & 0o777) == ("light", 0o640)
    file.save(["theme"], None)
    assert file.current.theme == "dark"


@pytest.mark.parametrize(
    "text", ["", "extensions.a.x = 1", "extensions = { a = { x = 1 } }", "[extensions.a]\n[retry]\n[extensions.b]\n"]
)
def test_saving_works_in_every_way_of_writing_a_table(file, paths, put, text):
    put(paths.settings, text)
    file.save(["extensions", "a", "rules", "allow"], ["ls"])
    file.save(["extensions", "c.d", "on"], True)
    file.save(["model"], "m")
    assert (file.current.model, file.problems) == ("m", [])
    assert file.current.extensions["a"]["rules"] == {"allow": ["ls"]}
    assert file.current.extensions["c.d"] == {"on": True}


@pytest.mark.parametrize(
    ("keys", "value"),
    [(["thinking"], "lots"), (["them"], "x"), (["extensions", "a", "b"], object()), (["theme", "a"], 1)],
)
def test_a_wrong_value_is_not_saved(file, paths, keys, value):
    with pytest.raises(SetupError):
        file.save(keys, value)
    assert not paths.settings.exists()


def test_concurrent_saves_all_land(file, paths, project):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: SettingsFile(paths, project).save(["extensions", "e", f"k{n}"], n), range(8)))
    assert file.load().extensions["e"] == {f"k{n}": n for n in range(8)}


def test_an_ordinary_start_imports_nothing_heavy(paths, project, put):
    put(paths.settings, SAMPLE)
    put(paths.config / "skills/a/SKILL.md", '---\nname: a\ndescription: "Does a"\n---\n')
    code = """
import sys, pathlib
from lull_runtime.tools import attachments
from lull_runtime.config import instructions
from lull_runtime.system import paths
from lull_runtime.config import search_paths
from lull_runtime.config import settings_file
from lull_runtime.tools.builtin import builtin_tools
where = paths.Paths.locate(), pathlib.Path.cwd()
builtin_tools(), settings_file.SettingsFile(*where).load()
skills = search_paths.load_resources(*where, True).skills
print(len(skills), *{"pydantic", "PIL", "yaml", "tomlkit", "pathspec"} & {*sys.modules})
"""
    assert subprocess.check_output([sys.executable, "-c", code], cwd=project, text=True) == "1\n"
