import os

import pytest

from support.command import project  # noqa: F401


@pytest.fixture(autouse=True)
def wheels(tmp_path, monkeypatch):
    """The only place in which an installer can find packages."""
    (folder := tmp_path / "wheels").mkdir()
    (scratch := tmp_path / "scratch").mkdir()
    variables = {"PIP_CONFIG_FILE": os.devnull, "PIP_NO_INDEX": "1", "PIP_FIND_LINKS": folder, "TMPDIR": scratch}
    for name, value in (variables | {"UV_OFFLINE": "1", "UV_NO_CONFIG": "1", "UV_FIND_LINKS": folder}).items():
        monkeypatch.setenv(name, str(value))
    yield folder
    assert not list(scratch.glob("lull-*")) + list(scratch.glob("pip-*"))
