"""Works out what a reply cost. List prices and windows come from the data inside genai-prices; nothing is fetched."""

from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lull_runtime.messages import Cost, Json, Usage
from lull_runtime.models import Model, Price
from lull_runtime.providers.cache_files import read_cache, write_cache

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo

# Periods, of which the last that applies counts. Each has "rates", a list of [prompt tokens above which, price] for
# each kind of token, and may have "from" (a date) or "hours" (two times of day in UTC). It is plain JSON, to be cached.
Schedule = list[Json]
_TOKEN_KINDS = ("input", "output", "cache_read", "cache_write")
_MILLION = 1e6
# Models that are newer than the data, and the older ones whose prices they kept.
_PRICED_AS = {"claude-opus-5-6": "claude-opus-5-5", "claude-sonnet-5-6": "claude-sonnet-5-5"}


def with_cost(usage: Usage, price: Price | None) -> Usage:
    """Return the usage with its cost at `price`. It is unchanged if there is no price, or no count to apply it to."""
    if price is None:
        return usage
    is_free = not price.input and not price.output
    if usage.total or is_free:
        return replace(usage, cost=_cost(usage, price))
    return usage


def price_at(schedule: Schedule, usage: Usage, when: datetime) -> Price | None:
    """Find the price for a prompt of this size at this time, if the schedule has one."""
    rates: Json = {}
    for period in schedule:
        if _applies(period, when.astimezone(UTC)):
            rates = period["rates"]
    prompt_tokens = usage.total - usage.output
    found = {}
    for kind, tiers in rates.items():
        reached = [price for start, price in tiers if prompt_tokens > start]
        found[kind] = reached[-1]
    if "input" in found and "output" in found:
        return Price(**found)
    return None


class PriceList:
    """Looks up list prices. Loading genai-prices is slow, so they are cached in a file while its data is the same."""

    def __init__(self, cache_path: Path) -> None:
        self._cache_path = cache_path

    def schedule(self, model: Model) -> Schedule:
        """The model's prices, or an empty list if they are unknown. Blocks."""
        version = _data_version()
        if version is None:
            return []
        cached = read_cache(self._cache_path, version)
        with suppress(ValueError, LookupError, TypeError, AttributeError):
            price_at(cached[model.name], Usage(), datetime.now(UTC))  # raises for a damaged entry
            return list(cached[model.name])
        schedule = _look_up(model)
        write_cache(self._cache_path, version, cached | {model.name: schedule})
        return schedule


class WindowList:
    """Looks up context windows in the same data, and caches them in the same way."""

    def __init__(self, cache_path: Path) -> None:
        self._cache_path = cache_path

    @cached_property
    def _windows(self) -> Json:
        """By the model's name; None for a model that the data lacks."""
        if not self._cache_path.exists():
            return {}
        return read_cache(self._cache_path, _data_version() or "")

    def has(self, name: str) -> bool:
        """Whether the model has been looked up."""
        return name in self._windows

    def get(self, name: str) -> int | None:
        """The model's window, if it has been looked up and found."""
        window = self._windows.get(name)
        return window if isinstance(window, int) and window > 0 else None

    def look_up(self, models: list[Model]) -> None:
        """Find these models' windows. Blocks."""
        version = _data_version()
        if version:
            self._windows.update({model.name: _window(model.provider, model.id) for model in models})
            write_cache(self._cache_path, version, dict(self._windows))


def _cost(usage: Usage, price: Price) -> Cost:
    read_price = price.input if price.cache_read is None else price.cache_read
    write_price = price.input if price.cache_write is None else price.cache_write
    parts = (
        usage.input * price.input,
        usage.output * price.output,
        usage.cache_read * read_price,
        usage.cache_write * write_price,
    )
    uncached, output, cache_read, cache_write = (part / _MILLION for part in parts)
    return Cost(uncached, output, cache_read, cache_write, total=sum(parts) / _MILLION)


def _data_version() -> str | None:
    """A text that changes whenever the data of genai-prices does, found without importing it."""
    spec = find_spec("genai_prices")
    if spec is None or spec.origin is None:
        return None
    status = Path(spec.origin).with_name("data.py").stat()
    return f"2 {status.st_size} {status.st_mtime_ns}"


def _applies(period: Json, when: datetime) -> bool:
    if "hours" not in period:
        return bool(period.get("from", "") <= f"{when:%Y-%m-%d}")
    start, end = period["hours"]
    now = f"{when:%H:%M:%S}"
    if start > end:  # it runs past midnight
        return bool(now >= start or now < end)
    return bool(now >= start and now < end)


def _window(provider: str, model_id: str) -> int | None:
    """The model's context window in the data: at this provider, or else at its maker."""
    for found in (_find(provider, model_id), _find(None, model_id.rpartition("/")[2])):
        if found and found.context_window:
            return found.context_window
    return None


def _find(provider: str | None, model_id: str) -> "ModelInfo | None":
    from genai_prices.data_snapshot import get_snapshot

    try:
        return get_snapshot().find_provider_model(model_id, None, provider, None)[1]
    except LookupError:
        return None


def _look_up(model: Model) -> Schedule:
    from genai_prices import types

    found = _find(model.provider, model.id)
    if found is None and model.id in _PRICED_AS:
        found = _find(model.provider, _PRICED_AS[model.id])
    if found is None:
        return []
    if not isinstance(found.prices, list):
        return [{"rates": _rates(found.prices)}]
    schedule = []
    for entry in found.prices:
        period: Json = {"rates": _rates(entry.prices)}
        constraint = entry.constraint
        if isinstance(constraint, types.StartDateConstraint):
            period["from"] = constraint.start_date.isoformat()
        elif constraint is not None:
            period["hours"] = [f"{constraint.start_time:%H:%M:%S}", f"{constraint.end_time:%H:%M:%S}"]
        schedule.append(period)
    return schedule


def _rates(prices: object) -> Json:
    rates = {}
    for kind in _TOKEN_KINDS:
        rate = getattr(prices, f"{kind}_mtok")
        if rate is not None:
            rates[kind] = _tiers(rate)
    return rates


def _tiers(rate: Any) -> list[list[float]]:
    """A rate is a number, or has a base price and tiers above it."""
    base = float(getattr(rate, "base", rate))
    higher = [[tier.start, float(tier.price)] for tier in getattr(rate, "tiers", ())]
    return [[-1, base], *higher]
