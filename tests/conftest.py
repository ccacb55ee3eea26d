import os

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "lull", derandomize=True, deadline=None, database=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("lull")

_CLOUD_PREFIXES = ("AWS_", "AZURE_", "GOOGLE_CLOUD_", "ANTHROPIC_", "HF_TOKEN")


@pytest.fixture(autouse=True)
def _no_real_setup(monkeypatch, tmp_path_factory):
    """No test sees the keys, proxies, colours or files of whoever runs it."""
    for name in list(os.environ):
        is_secret = name.upper().endswith(("_API_KEY", "_PROXY")) or name.startswith(_CLOUD_PREFIXES)
        if is_secret or name in ("NO_COLOR", "EDITOR", "VISUAL", "TMUX"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("BROWSER", "true")  # a program that opens nothing
    user = tmp_path_factory.mktemp("user")
    monkeypatch.setenv("HOME", str(user))
    monkeypatch.setenv("LULL_HOME", str(user / "lull"))
