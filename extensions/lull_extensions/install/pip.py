"""Installs distributions into a scratch folder with pip or uv, next to those that are there already.

Whatever Lull can import already shadows an extension's copy of it. So each such distribution is offered to the
resolver as a wheel with its metadata and no files: it is never downloaded, and another version is a conflict.
"""

import importlib.util
import re
import shutil
import sys
import zipfile
from collections.abc import Mapping, Sequence
from functools import cached_property
from importlib.metadata import Distribution
from pathlib import Path

from lull import __version__
from lull_extensions.install.installed import canonical, packages_in
from lull_extensions.install.programs import run_program
from lull_runtime.errors import LullError, SetupError

OURS, STRANGER = "lull-agent", "lull"
NOT_OURS = f'the package "{STRANGER}" is another project; Lull is "{OURS}"'
_ROOT = "the-extension"
_VERSION = re.compile(r"(\d+!)?\d+(\.\d+)*(\.?(a|b|rc|post|dev)\d+)*(\+[\w.]+)?")


def without_passwords(text: str) -> str:
    return re.sub(r"(https?://)[^/\s]*@", r"\1", text)


class Installer:
    def __init__(self, scratch: Path, own_packages: Path) -> None:
        self._scratch = scratch
        self.environment = packages_in(*(folder for folder in sys.path if folder != str(own_packages)))

    def one(self, requirement: str) -> Distribution:
        """Without its dependencies."""
        self._install(target := self._scratch / "project", ["--no-deps"], requirement)
        if not (found := list(packages_in(target).values())):
            raise LullError("the installer reported success and installed nothing")
        return found[0]

    def resolve(
        self, needs: Sequence[str], python: str | None, extras: str, kept: Mapping[str, Distribution]
    ) -> tuple[list[str], dict[str, Distribution]]:
        """The names of all that `needs` takes beyond Lull's environment, and of these the ones that are new."""
        present = {OURS: self._wheel(OURS, __version__, [])}
        for name, package in {**kept, **self.environment}.items():
            if name not in (OURS, STRANGER) and _VERSION.fullmatch(package.version):
                # What it needs is there too, but for its extras.
                optional = [need for need in package.requires or () if re.search(r";.*\bextra\b", need)]
                present[name] = self._wheel(name, package.version, optional)
        # As requirements, since pip mishandles a constraint on a package that is asked for with an extra. The files'
        # names are relative, since uv splits these arguments at spaces.
        (self._scratch / "present.txt").write_text("".join(f"{n} @ {w.as_uri()}\n" for n, w in present.items()))
        (self._scratch / "stranger.txt").write_text(f"{STRANGER} @ {self._wheel(STRANGER, '0', []).as_uri()}\n")
        root, target = self._wheel(_ROOT, "0", needs, python), self._scratch / "dependencies"
        try:
            self._install(target, ["-r", "present.txt", "-c", "stranger.txt"], f"{_ROOT}{extras} @ {root.as_uri()}")
        except LullError as error:
            raise LullError(f"{error}{self._hint(str(error), kept)}") from None
        new = {name: package for name, package in packages_in(target).items() if name not in (*present, _ROOT)}
        if STRANGER in new:
            raise SetupError(f"it depends on {STRANGER}, but {NOT_OURS}; its author should name that instead")
        return sorted({*new, *_closure(needs, {**kept, **new}, self.environment)}), new

    def _hint(self, complaint: str, kept: Mapping[str, Distribution]) -> str:
        named = {name.lower().replace("_", "-") for name in re.findall(r"([\w-]+)(?:\[\S*\])? ?[<>=~!]=?\d", complaint)}
        held = [f"Lull runs with {name} {self.environment[name].version}" for name in named & self.environment.keys()]
        held += [f"another extension uses {name} {kept[name].version}" for name in named & kept.keys()]
        held += [NOT_OURS] * (STRANGER in named)
        return f" ({'; '.join(sorted(held))}; use a version of the extension that fits)" if held else ""

    def _install(self, target: Path, options: list[str], requirement: str) -> None:
        command = [*self._command, "--target", str(target), *options, "--", requirement]
        env = {"NO_COLOR": "1", "UV_NO_WRAP": "1", "TMPDIR": str(self._scratch)}  # a killed pip leaves its files
        status, output = run_program(command, self._scratch, env=env)
        if status != 0:
            raise LullError(_cause(output, self._scratch))

    @cached_property
    def _command(self) -> list[str]:
        """The environments of pipx and uv have no pip of their own."""
        pip = ["-P", "-m", "pip", "install", "--no-input", "--no-compile", "--disable-pip-version-check", "--no-user"]
        pip.append("--no-warn-conflicts")  # it would compare the stand-ins with the real ones
        if importlib.util.find_spec("pip"):
            return [sys.executable, *pip]
        if uv := shutil.which("uv"):
            return [uv, "pip", "install", "--python", sys.executable, "--link-mode", "copy"]
        if run_program([sys.executable, "-P", "-m", "venv", "with-pip"], self._scratch)[0] == 0:
            return [str(self._scratch / "with-pip" / "bin" / "python"), *pip]
        raise SetupError("installing packages needs pip, uv or Python's venv module, and none is here; install uv")

    def _wheel(self, name: str, version: str, needs: Sequence[str], python: str | None = None) -> Path:
        stem = f"{name.replace('-', '_')}-{version}"
        extras = {extra for need in needs for extra in re.findall(r"""extra\s*==\s*["']([^"']+)""", need)}
        lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
        lines += [f"Requires-Python: {python}"] if python else []
        lines += [*(f"Provides-Extra: {extra}" for extra in extras), *(f"Requires-Dist: {need}" for need in needs)]
        (folder := self._scratch / "stand-ins").mkdir(exist_ok=True)
        with zipfile.ZipFile(path := folder / f"{stem}-py3-none-any.whl", "w") as wheel:
            wheel.writestr(f"{stem}.dist-info/METADATA", "".join(" ".join(line.split()) + "\n" for line in lines))
            wheel.writestr(f"{stem}.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
            wheel.writestr(f"{stem}.dist-info/RECORD", "")
        return path


def _closure(needs: Sequence[str], ours: Mapping[str, Distribution], others: Mapping[str, Distribution]) -> list[str]:
    """Those of `ours` that `needs` leads to. Markers are ignored, which at worst keeps a package for longer."""
    seen: set[str] = set()
    waiting = list(needs)
    while waiting:
        name = canonical(re.split(r"[^\w.-]", waiting.pop().strip())[0])
        if name not in seen and (package := ours.get(name) or others.get(name)):
            seen.add(name)
            waiting += package.requires or ()
    return sorted(seen & ours.keys())


def _cause(output: str, scratch: Path) -> str:
    """The installer's own words, from its first error on, as one line."""
    start = re.search(r"^\s*(ERROR|error|×|x )", output, re.MULTILINE)
    told = re.split("To fix this you could|Additionally, some", output[start.start() if start else -600 :])[0]
    told = re.sub(
        rf"\(from (file:|/)\S*\)|(@ )?(file://)?{re.escape(str(scratch))}\S*|ERROR: |error: |[×╰─▶├│]", " ", told
    )
    told = re.sub(r"(?s)Traceback \(most.*?\n\s*(?=\w+(Error|Exception)\b)|note: This error originates.*", "", told)
    line = " ".join(without_passwords(re.sub(rf"{_ROOT}(==0| 0)?", "the extension", told)).split())
    return (line if len(line) < 900 else f"{line[:300]} … {line[-600:]}").rstrip(".") or "the installer failed silently"
