"""Runs Lull beside pi in a terminal, against a scripted server, and prints how they compare. Needs Linux.

It moves itself into private network (loopback only) and PID namespaces, warms each agent once, and restores that
warmed state before every sample. PEERS is the folder that holds pi, LULL the command to measure.
Exit status: 1 if a target is missed or a sample fails.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Collection, Iterator
from dataclasses import asdict
from itertools import product
from pathlib import Path

import fixtures
import procs
from agents import AGENTS, Agent
from mock_server import Mock
from report import Sample, number, report
from repositories import CHANGING, commit_all
from scaling import SCALING
from scenarios import SCENARIOS, Harness, Scenario, one_shot, warm_up
from terminal import Failure

COMPARED = SCENARIOS | CHANGING


def names_from(known: Collection[str]) -> Callable[[str], list[str]]:
    """An argparse type for a comma-separated list of known names."""

    def parse(text: str) -> list[str]:
        unknown = [name for name in text.split(",") if name not in known]
        if unknown:
            raise argparse.ArgumentTypeError(f"unknown: {', '.join(unknown)}; choose from {', '.join(known)}")
        return text.split(",")

    return parse


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--agents", type=names_from(AGENTS), default=list(AGENTS), help=",".join(AGENTS))
    known = [*COMPARED, *SCALING]
    parser.add_argument("--scenarios", type=names_from(known), default=known, help=",".join(known))
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--timeout", type=float, default=300, help="seconds allowed for one sample")
    parser.add_argument("--json", type=Path, help="save every sample here, as it is taken")
    parser.add_argument("--screens", type=Path, help="save each sample's last screen in this folder")
    return parser.parse_args()


def isolate() -> None:
    """Restart as PID 1 of new namespaces: agents reach only the mock and cannot outlive us."""
    if os.environ.get("BENCH_ISOLATED") is None or os.getpid() != 1:
        unshare = ["unshare", "--net", "--pid", "--fork", "--mount-proc", "--kill-child"]
        if os.geteuid() != 0:
            unshare.append("--map-root-user")
        os.execvpe("unshare", [*unshare, sys.executable, *sys.argv], os.environ | {"BENCH_ISOLATED": "1"})
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)


def take(sample: Sample, scenario: Scenario, harness: Harness, screens: Path | None, grace: float = 0.0) -> Sample:
    """Run one scenario, stop the agent, and fill `sample` in."""
    cpu = time.process_time()
    try:
        for metric, value in scenario(harness):
            sample.metrics[metric] = value
    except Failure as failure:
        sample.failure = str(failure)
    finally:
        sample.harness_cpu = time.process_time() - cpu
        sample.load = os.getloadavg()[0]
        procs.stop_all(grace)
        if harness.terminal:
            harness.terminal.close()
    if screens and harness.terminal:
        screens.mkdir(parents=True, exist_ok=True)
        (screens / f"{sample.agent}-{sample.scenario}.txt").write_text(harness.terminal.screen())
    outcome = [f"{metric} = {number(value)}" for metric, value in sample.metrics.items()]
    if sample.failure:
        outcome.append(f"FAILED: {sample.failure}")
    size = f" {sample.size:,}" if sample.size else ""
    print(f"{sample.agent} {sample.scenario}{size}: {'; '.join(outcome)}", file=sys.stderr)
    return sample


def prepare(name: str, agent: Agent, mock: Mock, args: argparse.Namespace) -> None:
    """Give the agent a repository and settings, run it once each way, and keep the resulting state."""
    for folder in (agent.home, agent.project, agent.tmp):
        folder.mkdir(parents=True)
    (agent.project / "AGENTS.md").write_text(fixtures.INSTRUCTIONS)
    (agent.project / "main.py").write_text(fixtures.code(2_000))
    commit_all(agent, agent.project)
    agent.configure()
    for scenario in (warm_up, one_shot):
        take(Sample(name, "warmup"), scenario, Harness(agent, mock, args.timeout), args.screens, grace=3.0)
    subprocess.run(["cp", "-a", agent.state, agent.scratch / "warm"], check=True)


def cases(agent: str, name: str) -> Iterator[tuple[Sample, Scenario]]:
    """The samples to take for one scenario. Scaling scenarios have two, and are for Lull alone."""
    if name in COMPARED:
        yield Sample(agent, name), COMPARED[name]
    elif agent == "lull":
        scenario, sizes = SCALING[name]
        for size in sizes:
            yield Sample(agent, name, size=size), lambda harness, size=size: scenario(harness, size)


def restore(agent: Agent) -> None:
    """Put back the state that `prepare` kept."""
    shutil.rmtree(agent.state)
    subprocess.run(["cp", "-a", agent.scratch / "warm", agent.state], check=True)


def main() -> None:
    """Take every sample, and exit with the report's status."""
    args = parse_args()
    isolate()
    sys.setswitchinterval(0.0005)  # keep the mock's thread from delaying the terminal's timestamps
    mock = Mock()
    samples: list[Sample] = []
    with tempfile.TemporaryDirectory(prefix="bench-") as scratch:
        agents: dict[str, Agent] = {}
        for name in args.agents:
            agent = AGENTS[name](Path(scratch, name), mock.url)
            if not shutil.which(agent.interactive()[0]):
                sys.exit(f"{name}: there is no {agent.interactive()[0]}; set PEERS or LULL, or run scripts/benchmark")
            prepare(name, agent, mock, args)
            agents[name] = agent
        # Agents vary fastest, so that a noisy minute falls on all of them.
        for _, chosen, (name, agent) in product(range(args.runs), args.scenarios, agents.items()):
            for sample, scenario in cases(name, chosen):
                restore(agent)
                samples.append(take(sample, scenario, Harness(agent, mock, args.timeout), args.screens))
            if args.json:
                args.json.write_text(json.dumps([asdict(sample) for sample in samples], indent=1))
    sys.exit(report(samples))


if __name__ == "__main__":
    main()
