"""Imports an extension from its source, never from cached bytecode, under a name that no other load shares."""

import builtins
import importlib
import importlib.util
import itertools
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from lull_extensions.loading.sources import Source
from lull_runtime.errors import RegistrationError
from lull_runtime.system import files

Snapshot = dict[str, tuple[str, bytes]]  # path and source, by module name below the extension's own
_loads = itertools.count(1)


class _Loader(SourceFileLoader):
    def __init__(self, name: str, path: str, source: bytes, names: dict[str, Any] | None) -> None:
        super().__init__(name, path)
        self._source = source
        self._builtins = names

    def get_code(self, fullname: str | None) -> CodeType:
        wide = files.wide_encoding(self._source) not in (None, "utf-8-sig")
        return compile(files.decode(self._source) if wide else self._source, self.path, "exec", dont_inherit=True)

    def exec_module(self, module: ModuleType) -> None:
        if self._builtins:
            vars(module)["__builtins__"] = self._builtins
        super().exec_module(module)


class Importer:
    """A finder for one load. Given the `snapshot` of an earlier load, it imports that version again."""

    def __init__(self, source: Source, snapshot: Snapshot | None = None) -> None:
        self.snapshot = dict(snapshot or {})
        self.root = source.path
        self._source = source
        self._name = f"lull_extension_{next(_loads)}"
        self._public_name: str | None = None

    def load(self) -> Callable[[Any], object]:
        source = self._source
        if source.setup:
            return source.setup
        target, _, function = (source.entry_point or source.id).partition(":")
        if source.kind == "bundled":
            module = importlib.import_module(f"lull_extensions.bundled.{source.id}")
        else:
            top, dot, below = target.strip().partition(".") if source.entry_point else (source.id, "", "")
            importlib.invalidate_caches()
            self._locate(top)
            sys.meta_path.insert(0, self)
            module = importlib.import_module(self._name + dot + below)
        setup = getattr(module, function.strip() or "setup", None)
        if not callable(setup):
            raise RegistrationError(f"it has no {function or 'setup'} function; add: def setup(pi): ...")
        return setup  # type: ignore[no-any-return]

    def unload(self) -> None:
        if self in sys.meta_path:
            sys.meta_path.remove(self)
            for name in [name for name in sys.modules if name.partition(".")[0] == self._name]:
                del sys.modules[name]

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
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
            self.snapshot[below] = str(file), file.read_bytes()
        location, source = self.snapshot[below]
        names = vars(builtins) | {"__import__": self._import} if self._public_name else None
        return importlib.util.spec_from_file_location(name, location, loader=_Loader(name, location, source, names))

    def _locate(self, top: str) -> None:
        if not (self._source.entry_point or (self.root and self.root.is_dir())):
            return
        spec = importlib.util.find_spec(top) if top.isidentifier() else None
        origin = Path(spec.origin) if spec and spec.origin else None
        place = origin.parent if origin and origin.name == "__init__.py" else origin
        if self._source.entry_point:
            if place is None:
                raise RegistrationError(f'its entry point names the module "{top}", which is missing; install it again')
            self.root = place
        # A package may import itself by name, unless that name is some other library's.
        if place in (None, self.root):
            self._public_name = top

    def _import(self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> Any:
        top, dot, below = name.partition(".")
        own = level == 0 and top == self._public_name
        return __import__(self._name + dot + below if own else name, globals, locals, fromlist, level)
