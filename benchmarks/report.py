"""Samples as Markdown tables of medians, each beside its target. `python report.py FILE...` reprints saved JSON."""

import json
import statistics
import sys
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

# The most that Lull may take, as a multiple of what pi takes in the same run.
RATIOS = {
    ("launch", "to first key echo, ms"): 0.8,
    ("launch", "to first request, ms"): 1.0,
    ("oneshot", "wall, ms"): 0.7,
    ("idle", "RSS, MB"): 0.7,
    ("stream", "CPU, s"): 0.35,
    ("stream", "key echo p99, ms"): 1.5,
    ("burst", "request to last word, s"): 0.8,
    ("resume10k", "to usable, ms"): 0.33,
    ("resume10k", "RSS, MB"): 0.4,
    ("resume10k", "key echo p50, ms"): 0.4,
    ("resume10k", "Enter to request, ms"): 0.4,
    ("tools", "wall per step, ms"): 1.0,
    ("flood", "call to final reply, s"): 0.7,
    ("flood", "peak RSS, MB"): 0.5,
    ("repo15k", "first edit, ms"): 3.0,
    ("repo15k", "later edits, ms"): 1.0,
    ("repo15k", "command, ms"): 2.0,
    ("repo60k", "first edit, ms"): 3.0,
    ("repo60k", "later edits, ms"): 1.0,
    ("repo60k", "command, ms"): 2.0,
}
# The most that Lull may take, whatever pi does.
CEILINGS = {
    ("idle", "CPU, % of a core"): 0.5,
    ("repo15k", "stored, MB"): 25,
    ("repo60k", "stored, MB"): 25,
    ("sandbox", "added to a command, ms"): 20,
}
# The most that a cost may grow from the small size to the large one, where that is less than the size grows.
GROWTH = {("compacted", "to usable, ms"): 2.0}
ECHO_MS = 100  # the longest wait for a key that still feels immediate
NOISE = 1.25  # by how much a cost may seem to outgrow its size


@dataclass
class Sample:
    """The measurements of one agent in one run of one scenario."""

    agent: str
    scenario: str
    metrics: dict[str, float] = field(default_factory=dict)
    failure: str | None = None
    load: float = 0.0  # one-minute load average when the sample ended
    harness_cpu: float = 0.0  # seconds used by the driver and the mock together
    size: int | None = None  # of a scaling scenario


def number(value: float | None) -> str:
    """A figure as the tables show it."""
    if value is None:
        return "–"
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def median(samples: list[Sample], metric: str) -> float | None:
    """The median of a metric over the samples that did not fail."""
    values = [sample.metrics[metric] for sample in samples if metric in sample.metrics and not sample.failure]
    return statistics.median(values) if values else None


def metrics(samples: list[Sample]) -> list[str]:
    """The names of the metrics, in the order in which they were taken."""
    return list(dict.fromkeys(metric for sample in samples for metric in sample.metrics))


def by_scenario(samples: list[Sample]) -> dict[str, list[Sample]]:
    """Group samples by scenario."""
    groups: dict[str, list[Sample]] = {}
    for sample in samples:
        groups.setdefault(sample.scenario, []).append(sample)
    return groups


def judged(value: float | None, most: float | None, unit: str) -> list[str]:
    """Two cells: the target, and whether `value` meets it."""
    if most is None:
        return ["", ""]
    target = f"{number(most)}{unit}"
    if value is None:
        return [target, "–"]
    return [target, "yes" if value <= most else "NO"]


def comparison(samples: list[Sample]) -> list[list[str]]:
    """The table that sets Lull beside pi."""
    rows = [["Scenario", "Metric", "Lull", "pi", "Ratio", "At most", "Holds"]]
    for scenario, taken in by_scenario(samples).items():
        for metric in metrics(taken):
            lull = median([sample for sample in taken if sample.agent == "lull"], metric)
            pi = median([sample for sample in taken if sample.agent == "pi"], metric)
            ratio = lull / pi if lull is not None and pi else None
            key = (scenario, metric)
            verdict = judged(ratio, RATIOS.get(key), " x")
            if key in CEILINGS:
                verdict = judged(lull, CEILINGS[key], "")
            shown_ratio = "–" if ratio is None else f"{ratio:.2f}"
            rows.append([scenario, metric, number(lull), number(pi), shown_ratio, *verdict])
    return rows


def growth(samples: list[Sample]) -> list[list[str]]:
    """The table of how each cost grows from the small size to the large one."""
    rows = [["Scenario", "Metric", "Small", "Large", "Growth", "At most", "Holds"]]
    for scenario, taken in by_scenario(samples).items():
        least = min(s.size or 1 for s in taken)
        most = max(s.size or 1 for s in taken)
        rows.append([scenario, "size", number(least), number(most), f"{most / least:.1f}", "", ""])
        for metric in metrics(taken):
            small = median([sample for sample in taken if sample.size == least], metric)
            large = median([sample for sample in taken if sample.size == most], metric)
            grown = large / small if small and large is not None else None
            if "key echo" in metric:
                slowest = None if large is None else max(small or 0, large)
                cells = ["", *judged(slowest, ECHO_MS, " ms")]
            else:
                limit = GROWTH.get((scenario, metric), most / least * NOISE)
                cells = ["–" if grown is None else f"{grown:.1f}", *judged(grown, limit, " x")]
            rows.append(["", metric, number(small), number(large), *cells])
    return rows


def markdown(rows: list[list[str]]) -> str:
    """Rows as a Markdown table whose first row is the heading."""
    rows = [rows[0], ["---", "---", *["---:"] * (len(rows[0]) - 2)], *rows[1:]]
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def report(samples: list[Sample]) -> int:
    """Print the tables, and return the exit status."""
    tables = [comparison([s for s in samples if not s.size]), growth([s for s in samples if s.size])]
    for rows in tables:
        if len(rows) > 1:
            print(markdown(rows))
    loads = [sample.load for sample in samples]
    print(f"Load average: median {statistics.median(loads):.1f}, highest {max(loads):.1f}.")
    failures = Counter(f"{s.agent} {s.scenario}: {s.failure}" for s in samples if s.failure)
    for failure, count in failures.items():
        print(f"Failed, and left out of the figures: {failure} (x{count})")
    missed = any(row[-1] == "NO" for rows in tables for row in rows)
    return 1 if failures or missed else 0


if __name__ == "__main__":
    sys.exit(report([Sample(**row) for name in sys.argv[1:] for row in json.loads(Path(name).read_text())]))
