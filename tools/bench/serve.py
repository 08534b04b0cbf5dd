"""What watching costs a trainer, and what `serve` costs a node. It sees only its own trainers."""

import argparse
import re
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from bench import pipe

TENANTS, SHORT_JOBS, AT_ONCE, STEP_NS, SCRAPE_SECONDS = 32, 500, 10, 50e6, 15
TURNS = 300


class Node:
    """tenants.py, which forks the trainers."""

    def __init__(self, process: "subprocess.Popen[str]") -> None:
        self.process = process

    def ask(self, request: str) -> float:
        print(request, file=pipe(self.process.stdin), flush=True)
        return float(pipe(self.process.stdout).readline())


class Service:
    def __init__(self, port: str) -> None:
        self.url = f"http://127.0.0.1:{port}/metrics"

    def values(self, name: str) -> list[float]:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(self.url) as page:
            text = page.read().decode()
        return [float(v) for v in re.findall(rf"^\w*{name}(?:{{.*}})? (\S+)$", text, re.M)]

    def total(self, name: str) -> float:
        return sum(self.values(name))

    def await_stepping(self, count: int, steps: int = 1) -> None:
        until(lambda: sum(seen >= steps for seen in self.values("steps_total")) == count)


def until(condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + 120
    while not condition():
        if time.monotonic() > deadline:
            sys.exit("the service did not see its trainers come or go")
        time.sleep(0.1)


@contextmanager
def serving(build: Path, pid: int) -> Iterator[Service]:
    with tempfile.TemporaryDirectory() as scratch, Path(scratch, "log").open("w") as log:
        options = [f"--pid={pid}", "--listen=0", "--capture-listen=off", "-o", f"{scratch}/store"]
        with subprocess.Popen([build / "profbpf", "serve", *options], stderr=log) as process:
            try:
                until(lambda: "serving" in Path(log.name).read_text())
                yield Service(re.findall(r":(\d+)/metrics", Path(log.name).read_text())[0])
            finally:
                process.terminate()


def cost_of_a_hit(build: Path, node: Node) -> float:
    """In a loop that does little else, in short turns with an unwatched twin."""

    def turns() -> tuple[float, float]:
        pairs = [(node.ask("time 0"), node.ask("time 1")) for _ in range(TURNS)]
        return statistics.median(a / b for a, b in pairs), statistics.median(b for _, b in pairs)

    pid = int(node.ask("idle 0"))
    node.ask("idle 1")
    alone = turns()[0]
    with serving(build, pid) as service:
        until(lambda: node.ask("time 0") > 0 and service.total("steps_total") > 200)
        before = service.total("probe_hits_total")
        watched, twin_ns = turns()
        hits = (service.total("probe_hits_total") - before) / TURNS
    node.ask("end")
    return (watched - alone) * twin_ns / hits


def cost_of_watching(build: Path, node: Node, rounds: int) -> dict[str, list[float]]:
    results = {"ns a hit": [cost_of_a_hit(build, node) for _ in range(rounds)]}
    for layers in 1, 100:
        node.ask(f"start 1 {layers}")
        with serving(build, node.process.pid) as service:
            service.await_stepping(1, 40)
            hits, steps = service.total("probe_hits_total"), service.total("steps_total")
            service.await_stepping(1, 240)
            hits = service.total("probe_hits_total") - hits
            results[f"hits a step, {layers} layers"] = [
                hits / (service.total("steps_total") - steps)
            ]
        node.ask("end")
    results["% of a 50 ms step"] = [
        100 * each * results["hits a step, 100 layers"][0] / STEP_NS for each in results["ns a hit"]
    ]
    return results


def cost_of_tenants(service: Service, node: Node, rounds: int) -> dict[str, list[float]]:
    def process_seconds() -> float:
        return service.total("cpu_seconds_total")

    node.ask(f"start {TENANTS} 1")
    service.await_stepping(TENANTS, 40)
    marks = [(process_seconds(), time.monotonic())]
    for _ in range(rounds):
        time.sleep(SCRAPE_SECONDS)
        marks.append((process_seconds(), time.monotonic()))
    results = {
        "% of a core": [100 * (b[0] - a[0]) / (b[1] - a[1]) for a, b in zip(marks, marks[1:])],
        "resident MB": [service.total("resident_memory_bytes") / 2**20],
    }
    node.ask("end")
    return results


def growth_over_short_jobs(service: Service, node: Node) -> dict[str, list[float]]:
    def after(jobs: int) -> tuple[float, float]:
        for _ in range(jobs // AT_ONCE):
            node.ask(f"start {AT_ONCE} 1")
            service.await_stepping(AT_ONCE)
            node.ask("end")
            until(lambda: not service.values("trainer_info"))
        time.sleep(SCRAPE_SECONDS)  # the kernel takes probes out slowly
        return service.total("resident_memory_bytes") / 2**20, service.total("open_fds")

    early, late = after(AT_ONCE), after(SHORT_JOBS)
    return {"MB gained": [late[0] - early[0]], "descriptors gained": [late[1] - early[1]]}


GOALS = {
    "% of a 50 ms step": 0.1,
    "% of a core": 1,
    "resident MB": 64,
    "MB gained": 1,
    "descriptors gained": 0,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("--rounds", type=int, default=5)
    args, missed = parser.parse_args(), False

    command = [sys.executable, str(Path(__file__).with_name("tenants.py"))]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as forks:
        node = Node(forks)
        results = cost_of_watching(args.build, node, args.rounds)
        with serving(args.build, forks.pid) as service:
            results |= cost_of_tenants(service, node, args.rounds)
            results |= growth_over_short_jobs(service, node)

    print(f"\nserve: {TENANTS} trainers, then {SHORT_JOBS} short jobs; median (range)")
    for name, values in results.items():
        middle, goal = statistics.median(values), GOALS.get(name)
        verdict = "" if goal is None else f"at most {goal}: {'met' if middle <= goal else 'MISSED'}"
        missed |= "MISSED" in verdict
        print(f"  {name:26}{middle:10.3f} ({min(values):.3f}-{max(values):.3f})  {verdict}")
    sys.exit(missed)


if __name__ == "__main__":
    main()
