"""Kills a busy Lull at random points, reopens it, and reports what was lost: python benchmarks/crash --points 500"""

import argparse
import itertools
import json
import multiprocessing
import shutil
import sys
import tempfile
import time
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "tests"))

from chain import Chain
from detached_chain import DetachedChain
from processes import adopt_orphans
from sandbox_chain import SandboxChain
from subagent_chain import SubagentChain
from undo_chain import UndoChain

from support.servers import APIS, FakeServer

POINTS_PER_PROJECT = 20
MOST_AGE = 1.0  # seconds
CHAINS = {"work": Chain, "sandbox": SandboxChain, "subagents": SubagentChain, "undo": UndoChain}
ROTATION = ("work", "sandbox", "subagents", "undo", "work")  # five, so that each meets all four API formats
FAULTS = (
    *("lost", "duplicated", "unopenable", "damaged lines", "half undone", "torn files", "calls run again"),
    *("unasked requests", "rejected requests", "unexplained results", "crashed", "hung", "logged errors"),
    *("leftover files", "orphans", "no sandbox", "ended with the terminal"),
)


def run_chain(kind, lull, seed, index, points, disk):
    """Run one chain of kills in a fresh project. Returns its faults, counts and ages."""
    folder = Path(tempfile.mkdtemp(prefix="lull-crash-")).resolve()
    if disk:
        disk = Path(tempfile.mkdtemp(dir=disk)).resolve()
    with FakeServer(APIS[index % len(APIS)]) as server:
        chain = kind(lull, server, folder, f"{seed} {index}", disk)
        chain.run(points)
    if disk:
        for socket in Path(disk).glob("home/live/*.sock"):  # of a killed process; it cannot be copied
            socket.unlink()
        shutil.move(disk, folder / "disk")
    if any(chain.faults.values()):
        print(f"{folder} is kept:", {kind: found for kind, found in chain.faults.items() if found}, file=sys.stderr)
    else:
        shutil.rmtree(folder)
    return Counter({kind: len(found) for kind, found in chain.faults.items()}), chain.counts, chain.ages


def kinds_of_chain(options):
    """The classes of the chains to run, in turn."""
    if options.detached:
        return [DetachedChain]
    if options.disk:
        return [Chain]
    return [CHAINS[name] for name in ([options.only] if options.only else ROTATION)]


def main():
    """Run all chains, print the report, and return the exit status."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--points", type=int, default=500)
    parser.add_argument("--seed", type=int, default=1, help="fixes the moments, signals and keys, not the scheduling")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--disk", help="a small file system to work on, which is filled up before each kill")
    parser.add_argument("--detached", action="store_true", help="end the terminal, the client or the detached process")
    parser.add_argument("--only", choices=CHAINS, help="kill in this alone")
    parser.add_argument("--lull", default=str(Path(sys.executable).with_name("lull")))
    parser.add_argument("flags", nargs="*", help="for Lull, after --")
    options = parser.parse_args()
    if options.disk and (options.jobs > 1 or shutil.disk_usage(options.disk).total > 100_000_000):
        parser.error("--disk takes one job, and a file system of its own of at most 100 MB")
    if sum(map(bool, (options.disk, options.detached, options.only))) > 1:
        parser.error("give only one of --disk, --detached and --only")
    if sys.platform != "linux":
        parser.error("it needs Linux to find orphans")
    began = time.monotonic()
    faults = Counter()
    counts = Counter()
    ages = defaultdict(list)
    # Forked, as a fresh interpreter cannot import the __main__ of a folder.
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("fork"), adopt_orphans) as pool:
        sizes = [min(POINTS_PER_PROJECT, left) for left in range(options.points, 0, -POINTS_PER_PROJECT)]
        lull = [options.lull, *options.flags]
        kinds = itertools.cycle(kinds_of_chain(options))
        chains = [
            pool.submit(run_chain, next(kinds), lull, options.seed, index, points, options.disk)
            for index, points in enumerate(sizes)
        ]
        for work in chains:
            its_faults, its_counts, its_ages = work.result()
            faults += its_faults
            counts += its_counts
            for what, seconds in its_ages.items():
                ages[what] += seconds
            print(f"{counts['points']} points, {faults.total()} faults", file=sys.stderr)
    report = {
        "faults": {kind: faults[kind] for kind in FAULTS},
        "seconds behind": {what: {"kills": len(found), "worst": round(max(found), 2)} for what, found in ages.items()},
        "covered": dict(sorted(counts.items())),
        "seconds": round(time.monotonic() - began),
    }
    print(json.dumps(report, indent=2))
    late = any(max(found) > MOST_AGE for found in ages.values()) and not options.disk  # a full disk takes neither
    return 1 if faults.total() or late else 0


if __name__ == "__main__":
    sys.exit(main())
