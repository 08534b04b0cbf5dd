"""Costs that are smaller than the drift in a machine's speed, taken in short turns.

Each turn of a trainer is held against the turn before it of a twin that nothing touches.
"""

import statistics
from pathlib import Path

from bench import AGENT, Bench, window

TURNS = 30
STEPS = 10
ENDLESS = 10**6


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


def measure_in_turns(build: Path, scratch: Path) -> dict[str, float]:
    twin, ours, other = (Bench(build, "op-bound", scratch) for _ in range(3))
    with twin, ours, other:
        turns = Turns(twin, ours, other)
        costs = {"nothing": turns.idle_cost(ours)}
        with ours.under_profbpf(f"--wait={ENDLESS}"):
            costs["waiting"] = turns.idle_cost(ours)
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
