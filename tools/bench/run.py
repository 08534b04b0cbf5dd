"""`make bench`: what each way of profiling costs a trainer, in interleaved rounds."""

import argparse
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from bench import AGENT, WINDOW_STEPS, Bench, Run, spread, window
from goals import Goal, check, goals_of_scale, goals_of_turns, goals_of_windows
from scale import measure_scale
from turns import measure_in_turns

WORKLOADS = ["op-bound", "cnn", "transformer"]
PARTS = [*WORKLOADS, "turns", "scale"]
COLUMNS = ["step, ms", "slowdown", "time lost, ms", "longest stall, ms", "to the file, ms"]


def ways_of(bench: Bench, py_spy: Path) -> dict[str, Callable[[], Run]]:
    long = window(WINDOW_STEPS)
    return {
        "unprofiled": bench.unprofiled,
        "py-spy": lambda: bench.py_spy(py_spy),
        "agent": lambda: bench.profbpf(*long, AGENT),
        "probes": lambda: bench.profbpf(*long),
        "torch.profiler": lambda: bench.torch_profiler("torch"),
        "agent, all": lambda: bench.profbpf(*long, AGENT, "--all"),
        "probes, all": lambda: bench.profbpf(*long, "--all"),
        "torch.profiler, all": lambda: bench.torch_profiler("all"),
        "agent, 3 steps": lambda: bench.profbpf(AGENT),
        "probes, 3 steps": bench.profbpf,
        "probes, used, 3 steps": lambda: bench.profbpf("--only-used-operators"),
        "torch.profiler, 3 steps": lambda: bench.torch_profiler("schedule", 3),
    }


def floors_of(bench: Bench) -> dict[str, Callable[[], Run]]:
    """What the agent and the probes would cost if profbpf's own code took no time."""
    return {
        "bare callback": lambda: bench.ask(bench.bare_callback(WINDOW_STEPS)),
        "empty probes": bench.empty_probes,
    }


def print_windows(rounds: list[dict[str, Run]]) -> None:
    row = ("{:24}" + "{:>24}" * len(COLUMNS)).format
    print(row("", *COLUMNS))
    for way in rounds[0]:
        runs = [one[way] for one in rounds]
        is_saved = "export" in runs[0].facts
        cells = [
            spread([run.usual + run.added() for run in runs], 1e6, 1),
            spread([1 + run.added() / run.usual for run in runs], 1, 2),
            spread([run.time_lost() for run in runs], 1e6),
            spread([run.longest_stall() for run in runs], 1e6),
            spread([run.facts["export"] for run in runs], 1e6) if is_saved else "-",
        ]
        print(row(way, *cells), flush=True)


def measure_windows(args: argparse.Namespace, name: str, scratch: Path) -> list[Goal]:
    with Bench(args.build, name, scratch) as bench:
        bench.torch_profiler("all", 3)  # it imports much at its first use
        bench.profbpf("--all")
        bench.profbpf()
        loading = bench.profbpf(AGENT)
        operators = bench.count_in_trace(b'"name": "aten::') / 3
        has_goals = name == "op-bound"
        ways = ways_of(bench, args.py_spy) | (floors_of(bench) if has_goals else {})
        rounds = [
            {way: bench.between_baselines(run) for way, run in ways.items()}
            for _ in range(args.rounds)
        ]
    print(f"\n{name}: torch {loading.torch}, {operators:.0f} operators a step")
    print(f"longest stall while the agent was first loaded: {loading.longest_stall() / 1e6:.0f} ms")
    print_windows(rounds)
    return goals_of_windows(rounds) if has_goals else []


def measure_turns(args: argparse.Namespace, scratch: Path) -> list[Goal]:
    rounds = [measure_in_turns(args.build, scratch) for _ in range(args.rounds)]
    print("\nAdded to an op-bound step, in short turns, %")
    for way in rounds[0]:
        print(f"{way:24}{spread([costs[way] for costs in rounds], 0.01, 1):>28}", flush=True)
    return goals_of_turns(rounds)


def measure_scales(args: argparse.Namespace, scratch: Path) -> list[Goal]:
    sources, goals = {"agent": [AGENT], "probes": []}, []
    with Bench(args.build, "op-bound", scratch) as bench:
        rounds = [
            {source: measure_scale(bench, *options) for source, options in sources.items()}
            for _ in range(min(args.rounds, 3))
        ]
    print("\nOne large window")
    for source in sources:
        scales = [one[source] for one in rounds]
        seconds = spread([one.export_ns for one in scales], 1e9, 1)
        print(f"{source:8}{scales[0].events:>12,.0f} events, to the file in {seconds} s")
        for one in scales:
            evicted = f"{one.reread_bytes / 2**20:.0f} MB had left the page cache"
            print(f"{one.growth:12.2f} times as long for each as with 1 M; {evicted}")
        goals += goals_of_scale(source, scales)
    return goals


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("py_spy", type=Path)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", choices=PARTS, action="append")
    args, goals = parser.parse_args(), []

    print(f"Median (range) of {args.rounds} rounds; windows of {WINDOW_STEPS} steps unless said")
    for part in args.only or PARTS:
        with tempfile.TemporaryDirectory(dir="/var/tmp") as scratch:
            if part in WORKLOADS:
                goals += measure_windows(args, part, Path(scratch))
            else:
                goals += (measure_turns if part == "turns" else measure_scales)(args, Path(scratch))
    sys.exit(0 if check(goals) else 1)


if __name__ == "__main__":
    main()
