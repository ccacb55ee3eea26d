import os
from pathlib import Path

import pytest

from lull_runtime.config.instructions import load_instructions
from lull_runtime.config.search_paths import load_resources, project_has_config


def skill(description="Does it", more=""):
    return f"---\ndescription: {description}\n{more}---\nThe steps.\n"


def test_instructions_load_from_general_to_particular_and_each_once(paths, project, put):
    put(paths.config / "AGENTS.md", "user")
    put(project.parent / "AGENTS.md", "outside the repository")
    put(project / "agents.MD", "root é\r\nrules", "utf-16")
    put(project / "CLAUDE.md", "second choice")
    put(project / "a/b/CLAUDE.md", "deep", "utf-8-sig")
    (project / "a/AGENTS.md").symlink_to("../agents.MD")
    loaded, problems = load_instructions(paths, project / "a/b")
    assert ([text for _, text in loaded], problems) == (["user", "outside the repository", "root é\nrules", "deep"], [])


def texts(paths, cwd, trusted=False):
    loaded, problems = load_instructions(paths, cwd, trusted)
    return [text for _, text in loaded], problems


def test_an_override_replaces_the_shared_file_and_a_personal_one_adds_to_it(paths, project, put):
    put(Path.home() / ".claude/CLAUDE.md", "mine")
    put(project / "AGENTS.md", "shared")
    put(project / "AGENTS.override.md", "override")
    put(project / "CLAUDE.local.md", "local")
    put(project / "a/.claude/CLAUDE.md", "in the folder")
    assert texts(paths, project / "a") == (["mine", "override", "local", "in the folder"], [])


def test_a_file_above_the_project_must_be_the_users_own(paths, project, put, monkeypatch):
    put(project.parent / "AGENTS.md", "planted")
    put(project / "AGENTS.md", "ours")
    monkeypatch.setattr(os, "getuid", lambda: project.stat().st_uid + 1)
    loaded, [problem] = texts(paths, project)
    assert loaded == ["ours"]
    assert "another user" in problem


def test_imports_load_once_and_not_from_code(paths, project, put):
    root = "See @docs/style.md, (@my\\ notes.md) `@no.md` me@no.md @ann @gone.md\n```\n@no.md\n```"
    put(project / "AGENTS.md", root)
    put(project / "docs/style.md", "@../AGENTS.md @deep.txt")
    put(project / "docs/deep.txt", "@style.md")
    put(project / "my notes.md", "notes")
    put(project / "no.md", "no")
    loaded, [problem] = texts(paths, project)
    assert loaded == [root, "@../AGENTS.md @deep.txt", "@style.md", "notes"]
    assert "@gone.md is not loaded" in problem


@pytest.mark.parametrize(("trusted", "imported"), [(False, ["guide"]), (True, ["guide", "outside"])])
def test_an_import_reaches_no_secret_and_leaves_only_a_trusted_project(paths, project, put, trusted, imported):
    put(project / "AGENTS.md", "@../guide.md @../outside.txt @.env @~/.ssh/notes.md @alias.md @.git/config")
    put(project.parent / "guide.md", "guide")
    put(project.parent / "outside.txt", "outside")
    put(Path.home() / ".ssh/notes.md", "secret")
    put(project / ".git/config", "secret")
    (project / "alias.md").symlink_to(put(project / ".env", "secret"))
    loaded, problems = texts(paths, project, trusted)
    assert loaded[1:] == imported
    assert len(problems) == 6 - len(imported)


def test_an_unusable_instruction_file_is_reported(paths, project, put):
    os.mkfifo(project / "AGENTS.md")
    (project / "CLAUDE.md").symlink_to(put(project.parent / "diary.txt", "private"))
    loaded, problems = load_instructions(paths, project)
    assert loaded == []
    assert "not a regular file" in problems[0]
    assert "links out of the project" in problems[1]


def test_one_bad_byte_costs_one_character_and_a_notice(paths, project, put):
    files = [
        put(project / "AGENTS.md", "Größe ?"),
        put(paths.config / "skills/a/SKILL.md", skill("Größe ?")),
        put(paths.config / "prompts/t.md", "Größe ?"),
    ]
    for path in files:
        path.write_bytes(path.read_bytes().replace(b"?", b"\xff"))

    [(_, instructions)], problems = load_instructions(paths, project)
    resources = load_resources(paths, project, False)

    assert [instructions, resources.skills[0].description, resources.templates[0].text] == ["Größe \ufffd"] * 3
    assert problems + resources.problems == [
        f"{path}: some bytes are not UTF-8 text and could not be read; save it as UTF-8" for path in files
    ]


def test_a_projects_resources_need_trust(paths, project, put):
    put(paths.config / "skills/group/mine/SKILL.md", skill())
    put(Path.home() / ".agents/skills/shared/skill.md", skill())
    (project / ".lull").mkdir()
    assert not project_has_config(project)
    assert not project_has_config(Path.home())
    put(project / ".agents/skills/theirs/SKILL.md", skill())
    put(project / ".lull/prompts/review.md", "Review it")
    assert project_has_config(project)

    untrusted, trusted = (load_resources(paths, project, trust) for trust in (False, True))

    assert ([s.name for s in untrusted.skills], untrusted.templates) == (["mine", "shared"], [])
    assert [s.name for s in trusted.skills] == ["mine", "shared", "theirs"]
    assert [(t.name, t.description) for t in trusted.templates] == [("review", "Review it")]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "written", ["Café: for C#", '"Café: for C#"', ">\n  Café:\n  for C#", "Café: for C#\nmetadata:\n  a: b"]
)
def test_a_skill_loads_as_people_write_it(paths, project, put, written, encoding):
    put(paths.config / "skills/a/SKILL.md", "\r\n" + skill(written).replace("\n", " \r\n"), encoding)
    (loaded,) = load_resources(paths, project, False).skills
    assert (loaded.name, loaded.description, loaded.body()) == ("a", "Café: for C#", "The steps.")


def test_the_model_is_offered_only_sound_and_visible_skills(paths, project, put):
    skills = paths.config / "skills"
    put(skills / "a/SKILL.md", skill("Use <this>"))
    put(skills / "b/SKILL.md", skill(more="name: a\n"))
    put(skills / "c/SKILL.md", "No front matter")
    put(skills / "d/SKILL.md", skill('"unclosed'))
    put(skills / "e/SKILL.md", skill("Hidden", "disable-model-invocation: true\n"))
    (skills / "loop").symlink_to(".")

    resources = load_resources(paths, project, False)

    assert [(s.name, s.hidden) for s in resources.skills] == [("a", False), ("e", True)]
    assert "Use &lt;this&gt;" in resources.skills_prompt()
    assert "Hidden" not in resources.skills_prompt()
    causes = ["also named", "no description", "front matter"]
    assert all(cause in problem for cause, problem in zip(causes, resources.problems, strict=True))


@pytest.mark.parametrize(
    ("text", "args", "prompt"),
    [
        ("$2|$1|$3", 'a "b c"', "b c|a|"),
        ("$@|$ARGUMENTS", "doesn't  $1\nwork", "doesn't  $1\nwork|doesn't  $1\nwork"),
        ("${1:-all}|${@:-none}", "", "all|none"),
        ("${@:2}|${@:2:1}", "a b c", "b c|b"),
        ("$1|$2", r'"say \"hi\"" "open', 'say "hi"|"open'),
        ("Review $HOME.", "this too", "Review $HOME.\n\nthis too"),
    ],
)
def test_a_template_takes_arguments(paths, project, put, text, args, prompt):
    put(paths.config / "prompts/t.md", f"---\nargument-hint: [a] [b]\n---\n{text}\n")
    (template,) = load_resources(paths, project, False).templates
    assert (template.argument_hint, template.expand(args)) == ("[a] [b]", prompt)
