"""`make bench`: what each way of profiling costs a trainer, in interleaved rounds."""

import argparse
import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Optional

WINDOW_STEPS = {"op-bound": 200, "transformer": 30}
HEADER_KEYS = (b"baseTimeNanoseconds", b"lost_events")


def pipe(stream: Optional[IO[str]]) -> IO[str]:
    assert stream is not None
    return stream


@dataclass
class Run:
    """One stretch of training, as the trainer timed it. Times are in nanoseconds."""

    began: int
    edges: list[int]
    ended: int
    torch: str
    window: tuple[float, float] = (0, float("inf"))
    facts: dict[str, float] = field(default_factory=dict)

    def step(self) -> float:
        first, last = self.window
        pairs = zip(self.edges, self.edges[1:])
        return statistics.median(b - a for a, b in pairs if first <= a and b <= last)

    def longest_stall(self, usual: float) -> float:
        marks = [self.began, *self.edges, self.ended]
        return max(b - a for a, b in zip(marks, marks[1:])) - usual

    def time_lost(self, usual: float) -> float:
        return self.ended - self.began - usual * (len(self.edges) - 1)


class Bench:
    def __init__(self, build: Path, name: str, scratch: Path) -> None:
        self.build, self.steps, self.trace = build, WINDOW_STEPS[name], scratch / "trace.json"
        command = [sys.executable, str(Path(__file__).with_name("workload.py")), name]
        self.trainer = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
        )

    def send(self, request: str) -> None:
        print(request, file=pipe(self.trainer.stdin), flush=True)

    def ask(self, request: str) -> Run:
        self.send(request)
        return Run(**json.loads(pipe(self.trainer.stdout).readline()))

    def unprofiled(self) -> Run:
        return self.ask(f"steps {self.steps}")

    def torch_profiler(self, request: str = "torch") -> Run:
        return self.ask(f"{request} {self.steps} {self.trace}")

    def empty_probes(self) -> Run:
        command = [str(self.build / "tools/bench/empty_probes"), str(self.trainer.pid)]
        with subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        ) as probes:
            if not pipe(probes.stdout).readline():
                sys.exit("empty_probes failed")
            return self.unprofiled()

    def profbpf(self, *options: str) -> Run:
        command = [
            str(self.build / "profbpf"),
            f"--pid={self.trainer.pid}",
            "--wait=0",
            "--warmup=0",
        ]
        command += [f"--active={self.steps}", f"--json-trace-path={self.trace}", *options]
        self.send("free")
        launched = time.time_ns()
        subprocess.run(command, check=True, capture_output=True, env={})
        run = self.ask("")

        text = self.trace.read_bytes()  # too large to be worth parsing
        base, lost = (int(re.findall(rb'"%s": (\d+)' % key, text[:9999])[0]) for key in HEADER_KEYS)
        first, last = (
            base + 1000 * int(ts) for ts in re.findall(rb'"ts": (\d+)', text[-999:])[-2:]
        )
        run.window = (first, last)
        run.facts = {
            "operators": text.count(b'"name": "aten::') / self.steps,
            "recording_after": first - launched,
            "lost": lost,
        }
        return run


def spread(values: list[float], scale: float = 1, digits: int = 0) -> str:
    low, middle, high = (f(values) / scale for f in (min, statistics.median, max))
    return f"{middle:.{digits}f} ({low:.{digits}f}-{high:.{digits}f})"


def print_costs(rounds: list[dict[str, Run]], operators: float) -> None:
    row = "{:22}{:>22}{:>20}{:>22}{:>20}{:>20}".format
    print(row("", "step, ms", "slowdown", "ns per operator", "time lost, ms", "worst stall, ms"))
    usual = [runs["unprofiled"].step() for runs in rounds]
    for way in rounds[0]:
        pairs = [(runs[way], base) for runs, base in zip(rounds, usual)]
        cells = [
            spread([run.step() for run, _ in pairs], 1e6, 2),
            spread([run.step() / base for run, base in pairs], 1, 2),
            spread([run.step() - base for run, base in pairs], operators),
            spread([run.time_lost(base) for run, base in pairs], 1e6),
            spread([run.longest_stall(base) for run, base in pairs], 1e6),
        ]
        shown = {"unprofiled": 1, "empty probes": 3}.get(way, len(cells))
        print(row(way, *cells[:shown], *["-"] * (len(cells) - shown)))


def check_goals(rounds: list[dict[str, Run]]) -> bool:
    def added(runs: dict[str, Run], way: str) -> float:
        return runs[way].step() - runs["unprofiled"].step()

    def lost_time(runs: dict[str, Run], way: str) -> float:
        return runs[way].time_lost(runs["unprofiled"].step())

    ratios = [added(runs, "profbpf") / added(runs, "empty probes") for runs in rounds]
    delays = [runs["profbpf"].facts["recording_after"] / 1e9 for runs in rounds]
    lost = [runs["profbpf"].facts["lost"] + runs["profbpf, all"].facts["lost"] for runs in rounds]
    shares = [
        lost_time(runs, "profbpf, all") / lost_time(runs, "torch.profiler, all") for runs in rounds
    ]
    goals = [
        ("command to first recorded step, s", spread(delays, 1, 2), statistics.median(delays), 1.0),
        ("operator's cost / two empty hits", spread(ratios, 1, 2), statistics.median(ratios), 1.3),
        ("time lost / torch's, all options", spread(shares, 1, 2), statistics.median(shares), 1.0),
        ("lost events", spread(lost), max(lost), 0),
    ]
    for name, shown, value, most in goals:
        print(f"{name:36}{shown:>20}   at most {most:<5}{'met' if value <= most else 'MISSED'}")
    return all(value <= most for _, _, value, most in goals)


def measure(bench: Bench, count: int) -> list[dict[str, Run]]:
    ways: dict[str, Callable[[], Run]] = {
        "unprofiled": bench.unprofiled,
        "empty probes": bench.empty_probes,
        "profbpf": bench.profbpf,
        "torch.profiler": bench.torch_profiler,
        "profbpf, all": lambda: bench.profbpf("--all"),
        "torch.profiler, all": lambda: bench.torch_profiler("all"),
    }
    try:
        return [{name: way() for name, way in ways.items()} for _ in range(count + 1)][1:]
    finally:
        bench.trainer.kill()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("--rounds", type=int, default=5, help="after one that is thrown away")
    args = parser.parse_args()

    met = True
    for name, steps in WINDOW_STEPS.items():
        with tempfile.TemporaryDirectory() as scratch:
            rounds = measure(Bench(args.build, name, Path(scratch)), args.rounds)
        first = rounds[0]["profbpf"]
        print(f"\n{name}: torch {first.torch}, {first.facts['operators']:.0f} operators a step,")
        print(f"windows of {steps} steps, median (range) of {args.rounds} rounds")
        print_costs(rounds, first.facts["operators"])
        if name == "op-bound":
            met = check_goals(rounds)
    sys.exit(0 if met else 1)


if __name__ == "__main__":
    main()
