"""What a reply cost. List prices come from the data inside genai-prices, and nothing is fetched."""

import json
import os
from contextlib import suppress
from datetime import UTC, datetime
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from lull_runtime.errors import StorageError
from lull_runtime.messages import Cost, Json, Usage
from lull_runtime.models import Model, Price
from lull_runtime.system import files

# Periods, of which the last that applies counts. Each has "rates", a list of [prompt tokens above which, price] for
# each kind of token, and may have "from" (a date) or "hours" (two times of day in UTC).
Schedule = list[Json]
_KINDS = ("input", "output", "cache_read", "cache_write")


def cost(usage: Usage, price: Price) -> Cost:
    read = price.input if price.cache_read is None else price.cache_read
    write = price.input if price.cache_write is None else price.cache_write
    parts = usage.input * price.input, usage.output * price.output, usage.cache_read * read, usage.cache_write * write
    return Cost(*(dollars / 1e6 for dollars in (*parts, sum(parts))))


def price_at(schedule: Schedule, usage: Usage, when: datetime) -> Price | None:
    rates: Json = next((period["rates"] for period in reversed(schedule) if _applies(period, when.astimezone(UTC))), {})
    prompt = usage.total - usage.output
    found = {kind: [price for start, price in tiers if prompt > start][-1] for kind, tiers in rates.items()}
    return Price(**found) if "input" in found and "output" in found else None


class PriceList:
    """Loading genai-prices is slow, so each model's prices are kept in a file for as long as its data is the same."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def schedule(self, model: Model) -> Schedule:
        """Empty if the price is unknown. Blocks."""
        spec = find_spec("genai_prices")
        if spec is None or spec.origin is None:
            return []
        data = os.stat(Path(spec.origin).with_name("data.py"))
        version, kept = f"1 {data.st_size} {data.st_mtime_ns}", {}
        with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
            kept = dict(json.loads(files.read_text(self._path))[version])
            price_at(kept[model.name], Usage(), datetime.now(UTC))  # a damaged entry is looked up again
            return list(kept[model.name])
        schedule = kept[model.name] = _look_up(model)
        with suppress(StorageError):
            files.write_whole(self._path, json.dumps({version: kept}).encode(), sync=False)
        return schedule


def _applies(period: Json, when: datetime) -> bool:
    if "hours" in period:
        (start, end), now = period["hours"], f"{when:%H:%M:%S}"
        return bool(start <= now < end if start <= end else now >= start or now < end)
    return bool(period.get("from", "") <= f"{when:%Y-%m-%d}")


def _look_up(model: Model) -> Schedule:
    from genai_prices import types
    from genai_prices.data_snapshot import get_snapshot

    try:
        prices = get_snapshot().find_provider_model(model.id, None, model.provider, None)[1].prices
    except LookupError:
        return []
    schedule = []
    for entry in prices if isinstance(prices, list) else [types.ConditionalPrice(None, prices=prices)]:
        found = {kind: getattr(entry.prices, f"{kind}_mtok") for kind in _KINDS}
        period: Json = {"rates": {kind: _tiers(rate) for kind, rate in found.items() if rate is not None}}
        if isinstance(rule := entry.constraint, types.StartDateConstraint):
            period["from"] = rule.start_date.isoformat()
        elif rule is not None:
            period["hours"] = [f"{rule.start_time:%H:%M:%S}", f"{rule.end_time:%H:%M:%S}"]
        schedule.append(period)
    return schedule


def _tiers(rate: Any) -> list[list[float]]:
    steps = [[tier.start, float(tier.price)] for tier in getattr(rate, "tiers", ())]
    return [[-1, float(getattr(rate, "base", rate))], *steps]
