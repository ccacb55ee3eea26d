"""Where Lull keeps its files."""

import os
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Paths:
    config: Path  # what the user writes: settings, extensions, skills, prompts, themes
    data: Path  # what Lull writes: sessions, logs, installed extensions

    @classmethod
    def locate(cls, home: str | os.PathLike[str] | None = None) -> "Paths":
        """Everything under `home` or `LULL_HOME` if either is set, else the platform's usual folders."""
        if chosen := home or os.environ.get("LULL_HOME"):
            folder = Path(chosen).expanduser().absolute()
            return cls(folder, folder)
        import platformdirs

        return cls(platformdirs.user_config_path("lull"), platformdirs.user_data_path("lull"))

    @property
    def settings(self) -> Path:
        return self.config / "settings.toml"

    @property
    def auth(self) -> Path:
        return self.config / "auth.json"

    @property
    def extensions(self) -> Path:
        return self.config / "extensions"

    @property
    def themes(self) -> Path:
        return self.config / "themes"

    @property
    def sessions(self) -> Path:
        return self.data / "sessions"

    @property
    def logs(self) -> Path:
        return self.data / "logs"

    @property
    def output(self) -> Path:
        """Tool output that was too long for the model."""
        return self.data / "output"


def project_root(cwd: Path) -> Path:
    """The root of the repository that holds `cwd`, or `cwd` outside one."""
    return next((folder for folder in (cwd, *cwd.parents) if os.path.exists(folder / ".git")), cwd)
