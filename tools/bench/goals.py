"""What the op-bound workload must show. Each ratio is taken within a round."""

import statistics

from bench import Run, spread
from scale import Scale

Goal = tuple[str, list[float], float]  # the values, and the most that their median may be


def goals_of_windows(rounds: list[dict[str, Run]]) -> list[Goal]:
    goals: list[Goal] = []
    for way, share in ("agent", 20), ("agent, all", 10), ("probes", 2), ("probes, all", 3):
        theirs = "torch.profiler, all" if "all" in way else "torch.profiler"
        pairs = [(runs[way], runs[theirs]) for runs in rounds]
        lost = [a.time_lost() / b.time_lost() for a, b in pairs]
        export = [a.facts["export"] / b.facts["export"] for a, b in pairs]
        goals += [
            (f"{way}: time lost / torch's", lost, 1 / share),
            (f"{way}: time to the file / torch's", export, 1 / 10),
            (f"{way}: longest stall, ms", [a.longest_stall() / 1e6 for a, _ in pairs], 10),
            (f"{way}: armed, ms", [a.facts["armed"] / 1e6 for a, _ in pairs], 200),
        ]
    losses = sum(run.facts.get("lost", 0) for runs in rounds for run in runs.values())
    return [*goals, ("lost events", [losses], 0)]


def goals_of_turns(rounds: list[dict[str, float]]) -> list[Goal]:
    shares = [
        ("agent", "torch.profiler", 1 / 4),
        ("agent, all", "torch.profiler, all", 1),
        ("probes", "empty probes", 1.15),
    ]
    noise = 100 * max(abs(costs["nothing"]) for costs in rounds)
    goals: list[Goal] = [
        (f"added time: {a} / {b}", [costs[a] / costs[b] for costs in rounds], most)
        for a, b, most in shares
    ]
    for way in "waiting", "after probes", "after the agent":
        goals.append((f"added time: {way}, %", [100 * costs[way] for costs in rounds], noise))
    return goals


def goals_of_scale(source: str, rounds: list[Scale]) -> list[Goal]:
    return [
        (f"{source}, 10 M events: lost", [sum(one.lost for one in rounds)], 0),
        (
            f"{source}, 10 M events: resident MB",
            [one.resident_bytes / 2**20 for one in rounds],
            128,
        ),
        (f"{source}, 10 M events: time each / 1 M's", [one.growth for one in rounds], 1.25),
    ]


def check(goals: list[Goal]) -> bool:
    print("\nGoals")
    verdicts = [statistics.median(values) <= most for _, values, most in goals]
    for (name, values, most), met in zip(goals, verdicts):
        shown = spread(values, digits=0 if most >= 100 else 1 if most >= 10 else 3)
        print(f"{name:46}{shown:>28}   at most {most:<7.3g}{'met' if met else 'MISSED'}")
    return all(verdicts)
