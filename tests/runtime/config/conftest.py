import pytest

from lull_runtime.system.paths import Paths


@pytest.fixture
def paths():
    return Paths.locate()


@pytest.fixture
def project(tmp_path):
    (tmp_path / "project/.git").mkdir(parents=True)
    return tmp_path.resolve() / "project"


@pytest.fixture
def put():
    def write(path, text, encoding="utf-8"):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode(encoding))
        return path

    return write
