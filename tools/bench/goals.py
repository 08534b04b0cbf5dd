"""What the op-bound workload must show. Each ratio is taken within a round."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass, field

from bench import Run, spread
from scale import Scale

EVICTED_BYTES = 50 << 20
MOST_GROWTH = 1.25


@dataclass
class Goal:
    name: str
    values: list[float]
    most: float  # that their median may be
    floor: list[float] = field(default_factory=list)  # the same measure, without profbpf
    is_machines_doing: bool = False  # by other evidence than a floor

    def verdict(self) -> str:
        """Where the floor itself misses, what profbpf adds to it must still meet the goal."""
        if statistics.median(self.values) <= self.most:
            return "met"
        if self.is_machines_doing:
            return "physical"
        if not self.floor or max(self.floor) <= self.most:
            return "MISSED"
        own = statistics.median(value - floor for value, floor in zip(self.values, self.floor))
        return "physical" if own <= self.most else "MISSED"


def goals_of_way(rounds: list[dict[str, Run]], way: str, most_lost: float) -> list[Goal]:
    options = ", all" if way.endswith(", all") else ""
    bare = {"agent": "bare callback", "probes": "empty probes"}.get(way)
    is_probed = way.startswith("probes")

    def over_torch(of: str, measure: Callable[[Run], float]) -> list[float]:
        return [measure(runs[of]) / measure(runs[f"torch.profiler{options}"]) for runs in rounds]

    def export(run: Run) -> float:
        return run.facts["export"]

    def armed(of: str) -> list[float]:
        return [runs[of].facts["armed"] / 1e6 for runs in rounds]

    return [
        Goal(
            f"{way}: time lost / torch's",
            over_torch(way, Run.time_lost),
            most_lost,
            over_torch(bare, Run.time_lost) if bare else [],
        ),
        Goal(f"{way}: time to the file / torch's", over_torch(way, export), 1 / 10),
        Goal(f"{way}: longest stall, ms", [runs[way].longest_stall() / 1e6 for runs in rounds], 10),
        Goal(f"{way}: armed, ms", armed(way), 200, armed("empty probes") if is_probed else []),
    ]


def goals_of_windows(rounds: list[dict[str, Run]]) -> list[Goal]:
    shares = ("agent", 20), ("agent, all", 10), ("probes", 2), ("probes, all", 3)
    goals = [goal for way, share in shares for goal in goals_of_way(rounds, way, 1 / share)]
    losses = sum(run.facts.get("lost", 0) for runs in rounds for run in runs.values())
    return [*goals, Goal("lost events", [losses], 0)]


def goals_of_turns(rounds: list[dict[str, float]]) -> list[Goal]:
    def share(ours: str, theirs: str, most: float, bare: str = "") -> Goal:
        values = [costs[ours] / costs[theirs] for costs in rounds]
        floor = [costs[bare] / costs[theirs] for costs in rounds if bare]
        return Goal(f"added time: {ours} / {theirs}", values, most, floor)

    def percent(way: str) -> list[float]:
        return [100 * costs[way] for costs in rounds]

    noise = max(map(abs, percent("nothing")))
    return [
        share("agent", "torch.profiler", 1 / 4, "bare callback"),
        share("agent, all", "torch.profiler, all", 1),
        share("probes", "empty probes", 1.15),
        Goal(
            "added time: waiting, %", percent("waiting"), noise, percent("empty probes for steps")
        ),
        *(
            Goal(f"added time: {way}, %", percent(way), noise)
            for way in ("after probes", "after the agent")
        ),
    ]


def goals_of_scale(source: str, rounds: list[Scale]) -> list[Goal]:
    """A machine that takes page cache away undoes a large trace's head start, not a small one's."""
    name = f"{source}, 10 M events"
    was_evicted = all(
        one.reread_bytes > EVICTED_BYTES for one in rounds if one.growth > MOST_GROWTH
    )
    growths = [one.growth for one in rounds]
    return [
        Goal(f"{name}: lost", [sum(one.lost for one in rounds)], 0),
        Goal(f"{name}: resident MB", [one.resident_bytes / 2**20 for one in rounds], 128),
        Goal(f"{name}: time each / 1 M's", growths, MOST_GROWTH, is_machines_doing=was_evicted),
        Goal(f"{name}: the same in user time", [one.own_growth for one in rounds], MOST_GROWTH),
    ]


def check(goals: list[Goal]) -> bool:
    row = "{:46}{:>26}{:>9}{:>26}   {}".format
    print("\n" + row("Goals", "measured", "at most", "floor", ""))
    for goal in goals:
        digits = 0 if goal.most >= 100 else 1 if goal.most >= 10 else 3
        shown = spread(goal.values, digits=digits)
        floor = spread(goal.floor, digits=digits) if goal.floor else "-"
        print(row(goal.name, shown, f"{goal.most:.3g}", floor, goal.verdict()))
    return all(goal.verdict() != "MISSED" for goal in goals)
