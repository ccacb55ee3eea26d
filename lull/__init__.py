"""Lull's public names. Each is imported on first use, so `import lull` costs nothing."""

import importlib

TYPE_CHECKING = False
__version__ = "0.1.0"

if TYPE_CHECKING:
    from lull._public import *  # noqa: F403
else:

    def __getattr__(name: str) -> object:
        public = importlib.import_module("lull._public") if not name.startswith("_") or name == "__all__" else None
        if public is None or (name != "__all__" and name not in public.__all__):
            raise AttributeError(f"module 'lull' has no attribute {name!r}")
        return getattr(public, name)

    def __dir__() -> list[str]:
        return [*importlib.import_module("lull._public").__all__, "__version__"]
