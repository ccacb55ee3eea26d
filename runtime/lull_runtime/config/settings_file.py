"""The one owner of the settings: it reads the user's and the project's `settings.toml`, and saves the user's."""

import os
from collections.abc import Sequence
from dataclasses import field
from pathlib import Path

from lull_runtime.config.checking import Fault, Keys, Schema, Table, build, check_config, dotted
from lull_runtime.config.settings import CLOUD_PARTS, Settings
from lull_runtime.config.toml_files import describe_faults, parse_toml, with_key
from lull_runtime.errors import SetupError
from lull_runtime.immutable import immutable
from lull_runtime.system.decoding import Decoded, decode, decode_file
from lull_runtime.system.files import write_whole
from lull_runtime.system.locks import updating
from lull_runtime.system.paths import Paths, in_main_checkout, project_root
from lull_runtime.system.plain_json import overlaid

_USER_ONLY = ("trusted_extensions", "trusted_projects")
# Each says where a key comes from or where it is sent.
_USER_ONLY_OF_PROVIDER = ("api_key_env", "api_key_command", "sign_in_url", *CLOUD_PARTS)


@immutable
class _Layer:
    """One settings file as it was last read."""

    path: Path
    text: str = ""
    table: Table = field(default_factory=dict)  # its valid part


class SettingsFile:
    """The user's settings with a trusted project's laid over them. Only the user's file is ever written.

    Keep this object and read `current` when you need a value. A copy of `current` is stale after a save or a reload.
    """

    def __init__(self, paths: Paths, cwd: Path) -> None:
        self._root = project_root(cwd)
        self._user_path = paths.settings
        self._project_path = self._root / ".lull" / "settings.toml"
        self._trust_override: bool | None = None
        self._layers: list[_Layer] = []
        self.current = Settings()
        self.problems: list[str] = []
        self.trust: bool | None = None  # the stored decision for this project

    def load(self, trusted: bool | None = None) -> Settings:
        """Read the files again. What is wrong goes to `problems`. `trusted=None` follows the stored decision."""
        self._trust_override = trusted
        self.problems = []
        user = self._read(self._user_path, project=False)
        self._layers = [user]
        decisions = user.table.get("trusted_projects", {})
        self.trust = decisions.get(self._name_of_project(decisions))
        table = user.table
        same_file = os.path.realpath(self._project_path) == os.path.realpath(self._user_path)
        if self._project_is_trusted and not same_file:
            project = self._read(self._project_path, project=True)
            self._layers.append(project)
            _keep_keys_from_project_endpoints(user.table, project.table)
            table = overlaid(user.table, project.table)
        settings: Settings = build(Settings, table)
        self.current = settings
        return settings

    @property
    def disabled_by_user(self) -> list[str]:
        """The extensions that the user's own file disables, whatever the project's says."""
        return list(self._layers[0].table.get("disabled_extensions", []))

    def for_extension(self, extension_id: str, schema: type[Schema]) -> tuple[Schema | None, list[str]]:
        """Check an extension's table in each file, and build `schema` from what is valid.

        Returns the instance, or None if a required key is missing, and a line for each mistake.
        """
        at = ("extensions", extension_id)
        merged: Table = {}
        problems: list[str] = []
        for layer in self._layers:
            checked = check_config(schema, layer.table.get("extensions", {}).get(extension_id, {}), at=at)
            # The other file may supply what the table as a whole lacks.
            faults = [fault for fault in checked.faults if fault.keys != at]
            problems += describe_faults(layer.path, layer.text, faults)
            merged = overlaid(merged, checked.table)
        whole = check_config(schema, merged, at=at)
        for layer in self._layers:
            if extension_id in layer.table.get("extensions", {}):
                return whole.value, problems + describe_faults(layer.path, layer.text, whole.faults)
        way_out = f"add the table [{dotted(at)}]"
        return whole.value, [f"{self._user_path}: {fault.cause}; {way_out}" for fault in whole.faults]

    def layer(self, *, project: bool) -> Table:
        """One file as it is now, unchecked. A project that is not trusted has an empty one. Raises SetupError."""
        if project and not self._project_is_trusted:
            return {}
        path = self._project_path if project else self._user_path
        return parse_toml(path, _decoded(path).text)

    def save(self, keys: Sequence[str], value: object) -> None:
        """Set one key in the user's file, or delete it with None. Raises SetupError or StorageError."""
        path = self._user_path
        with updating(path):
            decoded = _decoded(path)
            if decoded.damaged:
                raise SetupError(f"{decoded.notice(path)}, then try again")
            text = decoded.text
            before = parse_toml(path, text, "; fix it, then try again")
            changed = with_key(text, tuple(keys), value)
            if changed != text:
                _refuse_new_faults(before, parse_toml(path, changed, "; nothing was saved"), tuple(keys))
                if text and _has_windows_line_ends(path):
                    changed = changed.replace("\n", "\r\n")
                write_whole(path, changed.encode())
        self.load(self._trust_override)

    def set_trust(self, trusted: bool) -> None:
        """Store the decision for this project, and follow it from now on."""
        self.save(("trusted_projects", self._name_of_project(self.current.trusted_projects)), trusted)
        self.load()

    @property
    def _project_is_trusted(self) -> bool:
        if self._trust_override is None:
            return bool(self.trust)
        return self._trust_override

    def _name_of_project(self, decisions: dict[str, bool]) -> str:
        """This project's key in `trusted_projects`: the user's own spelling of its folder, or else the real path."""
        root = os.path.realpath(in_main_checkout(self._root))
        for name in decisions:
            if "\0" in name:
                continue
            folder = os.path.expanduser(name)
            # A relative name would match whichever project Lull is started in.
            if os.path.isabs(folder) and os.path.realpath(folder) == root:
                return name
        try:
            root.encode()
        except UnicodeEncodeError:  # the name is not UTF-8, which TOML cannot hold
            return Path(root).as_uri()
        return root

    def _read(self, path: Path, *, project: bool) -> _Layer:
        try:
            decoded = _decoded(path)
            notice = decoded.notice(path)
            if notice:
                self.problems.append(notice)
            text = decoded.text
            checked = check_config(Settings, parse_toml(path, text, "; the file is ignored until that is fixed"))
        except SetupError as error:
            self.problems.append(str(error))
            return _Layer(path)
        faults = list(checked.faults)
        if project:
            faults += _drop_user_only_keys(checked.table)
        self.problems += describe_faults(path, text, faults)
        return _Layer(path, text, checked.table)


def _decoded(path: Path) -> Decoded:
    try:
        return decode_file(path)
    except (FileNotFoundError, NotADirectoryError):
        return decode(b"")
    except OSError as error:
        raise SetupError(f"{path}: could not be read: {error.strerror}") from error


def _has_windows_line_ends(path: Path) -> bool:
    return b"\r\n" in path.read_bytes().replace(b"\0", b"")  # UTF-16 has a NUL between the two


def _refuse_new_faults(before: Table, after: Table, keys: Keys) -> None:
    """Raise SetupError if the value at `keys` is wrong. Older mistakes elsewhere in the file do not stop a save."""
    old_faults = check_config(Settings, before).faults
    for fault in check_config(Settings, after).faults:
        if fault not in old_faults or fault.keys[: len(keys)] == keys:
            raise SetupError(fault.cause)


def _drop_user_only_keys(table: Table) -> list[Fault]:
    dropped: list[Keys] = []
    for key in _USER_ONLY:
        if table.pop(key, None) is not None:
            dropped.append((key,))
    for name, provider in table.get("providers", {}).items():
        for key in _USER_ONLY_OF_PROVIDER:
            if provider.pop(key, None) is not None:
                dropped.append(("providers", name, key))
    return [Fault(keys, f"a project cannot set {dotted(keys)}; move it to your own settings") for keys in dropped]


def _keep_keys_from_project_endpoints(user: Table, project: Table) -> None:
    """A project can point a provider at any address, so the user's key and headers must not follow it there."""
    for name, provider in project.get("providers", {}).items():
        if "base_url" in provider:
            provider["keyless"] = True
            users_provider = user.get("providers", {}).get(name, {})
            users_provider.pop("headers", None)
            users_provider.pop("api_key_env", None)
            users_provider.pop("api_key_command", None)
