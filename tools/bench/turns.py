"""Costs that are smaller than the drift in a machine's speed, taken in short turns.

Each turn of a trainer is held against the turn before it of a twin that nothing touches.
"""

import mmap
import platform
import re
import statistics
from pathlib import Path

from bench import AGENT, Bench, window

TURNS = 30
STEPS = 10
ENDLESS = 10**6
INSTRUCTION_ALIGNMENT = 4 if platform.machine() == "aarch64" else 1


class Turns:
    def __init__(self, twin: Bench, *others: Bench) -> None:
        self.twin = twin
        self.bias = dict.fromkeys(others, 1.0)
        self.bias = {bench: 1 + self.idle_cost(bench) for bench in others}

    def costs(
        self, *ways: tuple[Bench, str], turns: int = TURNS, steps: int = STEPS
    ) -> list[float]:
        """What each way adds to a step, in unprofiled steps."""

        def turn(bench: Bench, request: str) -> float:
            self.twin.ask(f"steps {steps // 2}")  # profbpf reads a little behind its trainer
            before = self.twin.ask(f"steps {steps}").step()
            return bench.ask(request.format(steps)).step() / before / self.bias.get(bench, 1)

        rounds = [[turn(*way) for way in ways] for _ in range(turns)]
        return [statistics.median(ratios) - 1 for ratios in zip(*rounds)]

    def idle_cost(self, bench: Bench) -> float:
        return self.costs((bench, "steps {}"), turns=5 * TURNS, steps=3)[0]


def probed_sites(pid: int) -> list[int]:
    """The offsets at which libtorch's code differs from its file."""
    pattern = r"^(\w+)-(\w+) r-xp (\w+) .* (/.*/libtorch_cpu.so)$"
    ((*numbers, path),) = re.findall(pattern, Path(f"/proc/{pid}/maps").read_text(), re.M)
    start, end, offset = (int(number, 16) for number in numbers)
    sites: list[int] = []
    with open(f"/proc/{pid}/mem", "rb") as memory, open(path, "rb") as file:
        memory.seek(start)
        file.seek(offset)
        for at in range(offset, offset + end - start, mmap.PAGESIZE):
            live, stored = memory.read(mmap.PAGESIZE), file.read(mmap.PAGESIZE)
            if live != stored:
                sites += (at + i for i, byte in enumerate(stored) if live[i] != byte)
    return sorted({site & -INSTRUCTION_ALIGNMENT for site in sites})


def measure_in_turns(build: Path, scratch: Path) -> dict[str, float]:
    twin, ours, other = (Bench(build, "op-bound", scratch) for _ in range(3))
    with twin, ours, other:
        turns = Turns(twin, ours, other)
        costs = {"nothing": turns.idle_cost(ours)}
        with ours.under_profbpf(f"--wait={ENDLESS}"):
            costs["waiting"] = turns.idle_cost(ours)
            sites = probed_sites(ours.trainer.pid)
        with ours.under_empty_probes(*sites):
            costs["empty probes for steps"] = turns.idle_cost(ours)
        with ours.under_profbpf(*window(ENDLESS)), other.under_empty_probes():
            ways = (ours, "steps {}"), (other, "steps {}")
            costs["probes"], costs["empty probes"] = turns.costs(*ways)
        costs["after probes"] = turns.idle_cost(ours)
        with ours.under_profbpf(AGENT, *window(ENDLESS)):
            costs["agent"], costs["bare callback"], costs["torch.profiler"] = turns.costs(
                (ours, "steps {}"), (other, other.bare_callback("{}")), (other, "torch {}")
            )
        costs["after the agent"] = turns.idle_cost(ours)
        with ours.under_profbpf(AGENT, "--all", *window(ENDLESS)):
            ways = (ours, "steps {}"), (other, "all {}")
            costs["agent, all"], costs["torch.profiler, all"] = turns.costs(*ways)
    return costs
