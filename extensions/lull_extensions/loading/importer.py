"""Imports an extension from its source, never from cached bytecode, under a name that no other load shares."""

import builtins
import importlib
import importlib.util
import itertools
import sys
import traceback
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, FrameType, ModuleType
from typing import Any, NamedTuple

from lull_extensions.loading.sources import CORE, Source
from lull_runtime.errors import RegistrationError
from lull_runtime.system.decoding import decode

_loads = itertools.count(1)
_MODULE_PREFIX = "lull_extension_"


def is_extension_frame(frame: FrameType) -> bool:
    """Whether the frame runs the code of an extension that is not bundled."""
    return str(frame.f_globals.get("__name__")).startswith(_MODULE_PREFIX)


def place_in_extension(error: BaseException) -> str:
    """The innermost `file:line` of the error's traceback that is an extension's, or nothing."""
    place = ""
    for frame, line in traceback.walk_tb(error.__traceback__):
        if is_extension_frame(frame):
            place = f"{Path(frame.f_code.co_filename).name}:{line}"
    return place


class ModuleSource(NamedTuple):
    """A module's file, and the bytes that were read from it."""

    path: str
    data: bytes


Snapshot = dict[str, ModuleSource]  # by module name below the extension's own


class _Loader(SourceFileLoader):
    """Compiles the bytes that it is given, so that neither cached bytecode nor a later edit is used."""

    def __init__(self, name: str, path: str, source: bytes, names: dict[str, Any] | None) -> None:
        super().__init__(name, path)
        self._source = source
        self._builtins = names

    def get_code(self, fullname: str | None) -> CodeType:
        """Compile the source. Python reads UTF-8 and coding lines itself, but not UTF-16."""
        decoded = decode(self._source)
        source = self._source if decoded.encoding == "utf-8" else decoded.text
        return compile(source, self.path, "exec", dont_inherit=True)

    def exec_module(self, module: ModuleType) -> None:
        """Run the module, with the extension's own `__import__` if it has one."""
        if self._builtins:
            vars(module)["__builtins__"] = self._builtins
        super().exec_module(module)


class Importer:
    """A finder for one load. Given the `snapshot` of an earlier load, it imports that version again."""

    def __init__(self, source: Source, snapshot: Snapshot | None = None) -> None:
        self.snapshot = dict(snapshot or {})
        self.root = source.path
        self._source = source
        self._name = f"{_MODULE_PREFIX}{next(_loads)}"
        self._public_name: str | None = None

    def load(self) -> Callable[[Any], object]:
        """Import the extension, and return its `setup` function."""
        source = self._source
        if source.setup:
            return source.setup
        module_name, _, function = (source.entry_point or "").partition(":")
        function = function.strip() or "setup"
        if source.kind == "core":
            module = importlib.import_module(f"lull_extensions.bundled.{CORE}")
        elif source.kind == "bundled":
            module = importlib.import_module(f"lull_extensions.bundled.{source.id}")
        elif source.entry_point:
            top, dot, below = module_name.strip().partition(".")
            module = self._import_afresh(top, dot + below)
        else:
            module = self._import_afresh(source.id, "")
        setup: Callable[[Any], object] | None = getattr(module, function, None)
        if not callable(setup):
            raise RegistrationError(f"it has no {function} function; add: def setup(pi): ...")
        return setup

    def unload(self) -> None:
        """Forget the modules of this load."""
        if self not in sys.meta_path:
            return
        sys.meta_path.remove(self)
        for name in list(sys.modules):
            if name.partition(".")[0] == self._name:
                del sys.modules[name]

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        """Answer Python's import system for the modules of this load, and for no others."""
        top, _, below = name.partition(".")
        if top != self._name:
            return None
        if below not in self.snapshot:
            if below:
                found = PathFinder.find_spec(name, path)
                if found is None or not isinstance(found.loader, SourceFileLoader):
                    return found
                file = Path(found.loader.path)
            else:
                assert self.root is not None
                file = self.root / "__init__.py" if self.root.is_dir() else self.root
            self.snapshot[below] = ModuleSource(str(file), file.read_bytes())
        source = self.snapshot[below]
        names = None
        if self._public_name:
            names = vars(builtins) | {"__import__": self._import}
        loader = _Loader(name, source.path, source.data, names)
        return importlib.util.spec_from_file_location(name, source.path, loader=loader)

    def _import_afresh(self, top: str, submodule: str) -> ModuleType:
        importlib.invalidate_caches()
        self._locate(top)
        sys.meta_path.insert(0, self)
        return importlib.import_module(self._name + submodule)

    def _locate(self, top: str) -> None:
        """Find an entry point's code, and decide whether `import top` inside the extension means the extension."""
        is_package = self.root is not None and self.root.is_dir()
        if not (self._source.entry_point or is_package):
            return
        place = _installed_at(top)
        if self._source.entry_point:
            if place is None:
                raise RegistrationError(f'its entry point names the module "{top}", which is missing; install it again')
            self.root = place
        # A package may import itself by name, unless that name is some other library's.
        if place in (None, self.root):
            self._public_name = top

    def _import(self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> Any:
        """The extension's `__import__`, which maps its own name to this load."""
        top, dot, below = name.partition(".")
        if level == 0 and top == self._public_name:
            name = self._name + dot + below
        return __import__(name, globals, locals, fromlist, level)


def _installed_at(name: str) -> Path | None:
    """The file or package folder that a plain `import name` would load."""
    spec = importlib.util.find_spec(name) if name.isidentifier() else None
    if spec is None or not spec.origin:
        return None
    origin = Path(spec.origin)
    return origin.parent if origin.name == "__init__.py" else origin
