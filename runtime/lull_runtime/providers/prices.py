"""Works out what a reply cost. List prices come from the data inside genai-prices, and nothing is fetched."""

import json
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from lull_runtime.errors import StorageError
from lull_runtime.messages import Cost, Json, Usage
from lull_runtime.models import Model, Price
from lull_runtime.system import files

# Periods, of which the last that applies counts. Each has "rates", a list of [prompt tokens above which, price] for
# each kind of token, and may have "from" (a date) or "hours" (two times of day in UTC). It is plain JSON, to be cached.
Schedule = list[Json]
_TOKEN_KINDS = ("input", "output", "cache_read", "cache_write")
_MILLION = 1e6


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
        cached: dict[str, Schedule] = {}
        with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
            cached = dict(json.loads(self._cache_path.read_bytes())[version])
            price_at(cached[model.name], Usage(), datetime.now(UTC))  # raises for a damaged entry
            return list(cached[model.name])
        cached[model.name] = _look_up(model)
        with suppress(StorageError):
            files.write_whole(self._cache_path, json.dumps({version: cached}).encode(), sync=False)
        return cached[model.name]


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
    return f"1 {status.st_size} {status.st_mtime_ns}"


def _applies(period: Json, when: datetime) -> bool:
    if "hours" not in period:
        return bool(period.get("from", "") <= f"{when:%Y-%m-%d}")
    start, end = period["hours"]
    now = f"{when:%H:%M:%S}"
    if start > end:  # it runs past midnight
        return bool(now >= start or now < end)
    return bool(now >= start and now < end)


def _look_up(model: Model) -> Schedule:
    from genai_prices import types
    from genai_prices.data_snapshot import get_snapshot

    try:
        _, found = get_snapshot().find_provider_model(model.id, None, model.provider, None)
    except LookupError:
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
