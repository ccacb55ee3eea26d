"""What a server says of its models, and the copy of that which is kept on disk."""

import time
import zlib
from contextlib import suppress
from dataclasses import field, replace
from pathlib import Path

from lull_runtime.immutable import immutable
from lull_runtime.messages import Json
from lull_runtime.models import Model, Price
from lull_runtime.providers.cache_files import read_cache, write_cache

_VERSION = "1"
_FRESH_SECONDS = 24 * 3600


@immutable
class Facts:
    """What a server says of one model. None: it does not say."""

    context_window: int | None = None
    max_output: int | None = None
    thinking: bool | None = None
    images: bool | None = None
    tools: bool | None = None
    window_is_guess: bool = False  # a local server settles on the window only when it loads the model


@immutable
class Listing:
    """A server's chat models, by id."""

    models: dict[str, Facts] = field(default_factory=dict)
    software: str | None = None  # of a local server that was recognised
    fetched: float = 0.0  # seconds since 1970; 0 if the server has never answered

    @property
    def is_fresh(self) -> bool:
        """Whether it is too recent to be worth asking for again."""
        return abs(time.time() - self.fetched) < _FRESH_SECONDS

    def find(self, model_id: str) -> Facts | None:
        """The facts of the model that the server would answer with, if asked for `model_id`."""
        if self.software == "llamacpp" and len(self.models) == 1:  # it answers to any name
            return next(iter(self.models.values()))
        return self.models.get(model_id) or self.models.get(f"{model_id}:latest")

    def apply(self, model: Model) -> Model:
        """Return the model with what this listing says of it."""
        facts = self.find(model.id) or Facts()
        return replace(
            model,
            context_window=facts.context_window or model.context_window,
            max_output=facts.max_output or model.max_output,
            thinking=model.thinking if facts.thinking is None else facts.thinking,
            images=model.images if facts.images is None else facts.images,
            price=Price(0, 0) if self.software else model.price,
        )


class ListingCache:
    """The last listing of each server, in a file of its own."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._read: dict[str, Listing | None] = {}

    def get(self, address: str) -> Listing | None:
        """The server's listing, or None if it has never been asked."""
        if address not in self._read:
            saved = read_cache(self._path(address), _VERSION)
            self._read[address] = _decode(saved) if saved.get("address") == address else None
        return self._read[address]

    def put(self, address: str, listing: Listing) -> None:
        """Keep a listing, for this run and later ones."""
        self._read[address] = listing
        models = {model_id: vars(facts) for model_id, facts in listing.models.items()}
        write_cache(self._path(address), _VERSION, vars(listing) | {"address": address, "models": models})

    def _path(self, address: str) -> Path:
        return self._folder / f"{zlib.crc32(address.encode(errors='replace')):08x}.json"


def _decode(saved: Json) -> Listing | None:
    with suppress(LookupError, TypeError, ValueError, AttributeError):
        models = {}
        for model_id, facts in saved["models"].items():
            if not all(value is None or isinstance(value, int) for value in facts.values()):
                return None
            models[model_id] = Facts(**facts)
        return Listing(models, saved["software"], float(saved["fetched"]))
    return None
