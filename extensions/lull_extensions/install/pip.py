"""Installs packages into a scratch folder with pip or uv, so that they fit those that are there already.

A package that Lull can import already would shadow an extension's copy of it. So each such package is offered to the
resolver as a stand-in: a wheel with its metadata and no files. It is never downloaded, and a need for another version
of it is a conflict.
"""

import importlib.util
import os
import re
import shutil
import sys
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import field
from functools import cached_property
from importlib.metadata import Distribution
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from lull_extensions.install.installed import packages_in
from lull_runtime.errors import LullError, SetupError
from lull_runtime.immutable import immutable
from lull_runtime.system.decoding import decode
from lull_runtime.system.programs import run_program

Packages = Mapping[str, Distribution]  # by canonical name

LULL_PACKAGE = "lull-agent"
UNRELATED_PACKAGE = "lull"
NOT_LULL = f'the package "{UNRELATED_PACKAGE}" is another project; Lull is "{LULL_PACKAGE}"'
_EXTENSION = "the-extension"  # the stand-in that requires what the extension does
_PIP_INSTALL = [
    *("-P", "-m", "pip", "install", "--no-input", "--no-compile", "--disable-pip-version-check", "--no-user"),
    "--no-warn-conflicts",  # it would compare the stand-ins with the real packages
]
_EXTRA_MARKER = re.compile(r"""extra\s*==\s*["']([^"']+)""")
_NAME_BEFORE_VERSION = re.compile(r"([\w-]+)(?:\[\S*\])? ?[<>=~!]=?\d")
_OUTPUT_BYTES = 20_000  # the end of the output, where the cause of a failure is


def without_passwords(text: str) -> str:
    """Take the user name and password out of each URL in the text."""
    return re.sub(r"(https?://)[^/\s]*@", r"\1", text)


@immutable
class Resolution:
    """The packages that an extension needs beyond Lull's own environment."""

    needed: list[str] = field(default_factory=list)  # the names of all of them
    new: list[Distribution] = field(default_factory=list)  # those that no other extension has brought


class Pip:
    """Runs pip, or uv in its place. It writes only into `scratch`."""

    def __init__(self, scratch: Path, extension_packages: Path, lull_version: str) -> None:
        self._scratch = scratch
        self._lull_version = lull_version
        own_folders = [folder for folder in sys.path if folder != str(extension_packages)]
        self.environment = packages_in(*own_folders)  # the packages that Lull itself runs with

    def install_alone(self, requirement: str) -> Distribution:
        """Install one package without its dependencies."""
        target = self._scratch / "project"
        self._install(target, ["--no-deps"], requirement)
        installed = list(packages_in(target).values())
        if not installed:
            raise LullError("the installer reported success and installed nothing")
        return installed[0]

    def resolve(
        self, requirements: Sequence[str], kept: Packages, *, python: str | None = None, extras: Sequence[str] = ()
    ) -> Resolution:
        """Install what `requirements` need beyond Lull's environment and the `kept` packages, whose versions stay."""
        stand_ins = self._stand_ins({**kept, **self.environment})
        # These are requirements and not constraints, as pip mishandles a constraint on a package that is asked for
        # with an extra. The two files are named without their folder, as uv splits these arguments at spaces.
        lines = [f"{name} @ {wheel.as_uri()}\n" for name, wheel in stand_ins.items()]
        (self._scratch / "present.txt").write_text("".join(lines))
        unrelated = self._write_stand_in(UNRELATED_PACKAGE, "0", [])  # so that the real one is never downloaded
        (self._scratch / "unrelated.txt").write_text(f"{UNRELATED_PACKAGE} @ {unrelated.as_uri()}\n")

        extension = self._write_stand_in(_EXTENSION, "0", requirements, python)
        wanted = f"{_EXTENSION}[{','.join(extras)}]" if extras else _EXTENSION
        target = self._scratch / "dependencies"
        try:
            self._install(target, ["-r", "present.txt", "-c", "unrelated.txt"], f"{wanted} @ {extension.as_uri()}")
        except LullError as error:
            raise LullError(f"{error}{self._conflict_hint(str(error), kept)}") from None

        new = packages_in(target)
        for name in (*stand_ins, _EXTENSION):
            new.pop(name, None)
        if UNRELATED_PACKAGE in new:
            raise SetupError(f"it depends on {UNRELATED_PACKAGE}, but {NOT_LULL}; its author should name that instead")
        reached = _all_dependencies(requirements, {**self.environment, **kept, **new})
        needed = new.keys() | (reached & kept.keys())
        return Resolution(sorted(needed), list(new.values()))

    def _stand_ins(self, packages: Packages) -> dict[str, Path]:
        """Write a stand-in for Lull and for each of `packages`. Returns their wheels by name."""
        wheels = {LULL_PACKAGE: self._write_stand_in(LULL_PACKAGE, self._lull_version, [])}
        for name, package in packages.items():
            if name in (LULL_PACKAGE, UNRELATED_PACKAGE):
                continue
            try:
                version = Version(package.version)
            except InvalidVersion:  # no installer would take such a wheel
                continue
            # Its plain requirements are there already. Those of its extras may not be.
            optional = [requirement for requirement in package.requires or () if _EXTRA_MARKER.search(requirement)]
            wheels[name] = self._write_stand_in(name, str(version), optional)
        return wheels

    def _write_stand_in(self, name: str, version: str, requirements: Sequence[str], python: str | None = None) -> Path:
        fields = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
        if python:
            fields.append(f"Requires-Python: {python}")
        extras = set(_EXTRA_MARKER.findall("\n".join(requirements)))
        fields += [f"Provides-Extra: {extra}" for extra in extras]
        fields += [f"Requires-Dist: {requirement}" for requirement in requirements]
        # A line break inside a value would start a field of its own.
        metadata = "".join(" ".join(line.split()) + "\n" for line in fields)

        stem = f"{name.replace('-', '_')}-{version}"
        path = self._scratch / "stand-ins" / f"{stem}-py3-none-any.whl"
        path.parent.mkdir(exist_ok=True)
        with zipfile.ZipFile(path, "w") as wheel:
            wheel.writestr(f"{stem}.dist-info/METADATA", metadata)
            wheel.writestr(f"{stem}.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
            wheel.writestr(f"{stem}.dist-info/RECORD", "")
        return path

    def _conflict_hint(self, complaint: str, kept: Packages) -> str:
        """Say who holds each package that the installer's complaint names with a version."""
        named = {canonicalize_name(name) for name in _NAME_BEFORE_VERSION.findall(complaint)}
        reasons = []
        for name in named:
            if name in self.environment:
                reasons.append(f"Lull runs with {name} {self.environment[name].version}")
            if name in kept:
                reasons.append(f"another extension uses {name} {kept[name].version}")
            if name == UNRELATED_PACKAGE:
                reasons.append(NOT_LULL)
        if not reasons:
            return ""
        return f" ({'; '.join(sorted(reasons))}; use a version of the extension that fits)"

    def _install(self, target: Path, options: list[str], requirement: str) -> None:
        command = [*self._install_command, "--target", str(target), *options, "--", requirement]
        # TMPDIR, because a pip that is killed leaves its temporary files.
        env = {**os.environ, "NO_COLOR": "1", "UV_NO_WRAP": "1", "TMPDIR": str(self._scratch)}
        result = run_program(command, cwd=self._scratch, env=env, merge_stderr=True)
        if not result.ok:
            output = decode(result.stdout[-_OUTPUT_BYTES:]).text
            raise LullError(_summarise_failure(output, self._scratch))

    @cached_property
    def _install_command(self) -> list[str]:
        """Lull's own pip, else uv, else a pip in a temporary environment. Those of pipx and uv have no pip."""
        if importlib.util.find_spec("pip"):
            return [sys.executable, *_PIP_INSTALL]
        uv = shutil.which("uv")
        if uv:
            return [uv, "pip", "install", "--python", sys.executable, "--link-mode", "copy"]
        if run_program([sys.executable, "-P", "-m", "venv", "with-pip"], cwd=self._scratch).ok:
            return [str(self._scratch / "with-pip" / "bin" / "python"), *_PIP_INSTALL]
        raise SetupError("installing packages needs pip, uv or Python's venv module, and none is here; install uv")


def _all_dependencies(requirements: Sequence[str], packages: Packages) -> set[str]:
    """The names of the `packages` that `requirements` lead to. Markers are ignored, which at worst keeps one longer."""
    reached: set[str] = set()
    waiting = list(requirements)
    while waiting:
        try:
            name = canonicalize_name(Requirement(waiting.pop().strip()).name)
        except InvalidRequirement:  # old metadata can be malformed
            continue
        if name in packages and name not in reached:
            reached.add(name)
            waiting += packages[name].requires or ()
    return reached


def _summarise_failure(output: str, scratch: Path) -> str:
    """The installer's own words as one line, from its first error on, without its advice and our scratch files."""
    first_error = re.search(r"^\s*(ERROR|error|×|x )", output, re.MULTILINE)
    text = output[first_error.start() :] if first_error else output[-600:]
    text = re.split("To fix this you could|Additionally, some", text)[0]

    scratch_paths = rf"\(from (file:|/)\S*\)|(@ )?(file://)?{re.escape(str(scratch))}\S*"
    decoration = r"ERROR: |error: |[×╰─▶├│]"
    text = re.sub(f"{scratch_paths}|{decoration}", " ", text)
    traceback = r"Traceback \(most.*?\n\s*(?=\w+(Error|Exception)\b)"
    text = re.sub(f"{traceback}|note: This error originates.*", "", text, flags=re.DOTALL)
    text = re.sub(rf"{_EXTENSION}(==0| 0)?", "the extension", text)

    line = " ".join(without_passwords(text).split())
    if len(line) >= 900:
        line = f"{line[:300]} … {line[-600:]}"
    return line.rstrip(".") or "the installer failed silently"
