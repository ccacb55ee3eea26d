import pytest


@pytest.fixture(autouse=True)
def _no_desktop(monkeypatch):
    """No test touches the clipboard of whoever runs it."""
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "TERMUX_VERSION"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("SSH_CONNECTION", "test")  # which keeps macOS's out of reach
