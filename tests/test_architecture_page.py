import re
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_every_file_that_the_architecture_page_names_exists():
    folders = ("lull", "tui", "themes", "extensions", "runtime", "scripts")
    sources = [path.as_posix() for folder in folders for path in (ROOT / folder).rglob("*.py")]
    named = re.findall(r"`([a-z_/]+\.py)`", (ROOT / "docs/architecture.md").read_text("utf-8"))
    assert len(named) > 40
    assert [name for name in named if not any(source.endswith(f"/{name}") for source in sources)] == []


def test_the_architecture_page_names_every_bundled_extension():
    page = (ROOT / "docs/architecture.md").read_text("utf-8")
    found = (ROOT / "extensions/lull_extensions/bundled").glob("[a-z]*")
    names = [f"{path.name}/" if path.is_dir() else path.name for path in found]
    assert len(names) > 10
    assert [name for name in names if f"`{name}`" not in page] == []
